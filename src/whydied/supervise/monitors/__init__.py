"""The work that the supervisor does at each tick, or once the command has ended."""
