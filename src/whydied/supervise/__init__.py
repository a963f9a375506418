"""Runs a command and records what happens to its processes. Modules in `linux` are imported only to trace."""
