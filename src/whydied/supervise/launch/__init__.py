"""Starts the command, with the probe, the memory checker and the limits that were asked for."""
