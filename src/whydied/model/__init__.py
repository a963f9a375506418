"""The values that every other layer exchanges."""

FORMAT = 1
"""The version of the store's files and of every JSON document."""


class InputError(Exception):
    """The user asked for something impossible. The message names the cause and what to do."""
