"""Finds a workload that dies, and makes it small and certain."""
