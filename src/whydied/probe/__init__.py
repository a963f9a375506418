"""Runs inside the tested Python, 3.8 or newer, where whydied need not be installed.

It is loaded under the name `_whydied_probe`, so its imports are relative, and of the standard library only.
It starts no threads, and its journal (docs/formats.md) is all that the rest of whydied knows of it.
"""
