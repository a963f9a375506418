"""Reads the limits that processes run under, and imposes those of another machine."""
