"""Imposes another machine's cores, limits and load on the command."""
