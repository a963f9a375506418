"""Turns a reproducer into the smallest script that dies in the same way."""
