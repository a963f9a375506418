"""Runs on disk. docs/formats.md describes the files."""
