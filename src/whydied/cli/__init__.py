"""The command line. Our start and exit are added to every run, so this module loads nothing that it can do without."""

import atexit
import gc
import os
import sys


def main() -> None:
    for descriptor in (0, 1, 2):  # a closed one would be taken by the first file that we open
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    gc.set_threshold(50_000)  # collecting while modules load, or at exit, finds nothing
    atexit.register(gc.freeze)
    from whydied.cli.group import cli

    sys.exit(cli(prog_name="whydied"))
