"""Finds out why a Python test process died. The command line is the interface; modules are private."""

__version__ = "0.1.0"
