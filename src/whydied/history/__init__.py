"""Leads from many runs: which deaths are the same, which tests precede them, and which facts go with them."""
