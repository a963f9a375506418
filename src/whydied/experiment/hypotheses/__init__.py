"""One file for each kind of bug: the evidence that suggests it, the trials that test it, and its verdict."""
