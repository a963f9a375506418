"""Puts the facts of an experiment into words. Nothing reads these words back."""
