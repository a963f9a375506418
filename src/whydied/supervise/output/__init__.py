"""Reads what the processes of a live run write: stderr, journals and log records."""
