"""Turns questions about a death into trials, and trials into findings."""
