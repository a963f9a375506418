"""Loads the whydied probe into a Python that knows nothing of whydied, then gets out of the way.

This folder is first on PYTHONPATH during a run. Any interpreter may import this file, Python 2 included.
"""

import os
import sys


def _load_probe(folder):
    # type: (str) -> None
    probe = type(sys)("_whydied_probe")
    probe.__path__ = [folder]
    sys.modules[probe.__name__] = probe
    __import__("_whydied_probe.start")  # this skips the package's __init__.py, which is only its docstring
    probe.start.start()


def _is_main_interpreter():
    # type: () -> bool
    """Each subinterpreter imports this file again, and a second probe would take the journal and faulthandler over."""
    set_wakeup_fd = __import__("_signal").set_wakeup_fd
    try:
        set_wakeup_fd(set_wakeup_fd(-1))  # changes nothing, and only the main interpreter may call it
    except ValueError:
        return False
    return True


def _main():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 8) and os.environ.get("WHYDIED_PROBE"):
        try:
            if _is_main_interpreter():
                _load_probe(os.path.dirname(here))
        except Exception as error:
            sys.stderr.write("whydied: the probe did not start, so tests go unnamed: %r\n" % (error,))

    # Run the sitecustomize that this one shadows. If there is none, `site` swallows the ImportError.
    # The reference keeps Python 2 from clearing our globals meanwhile.
    ours = sys.modules.pop("sitecustomize")
    __import__(ours.__name__)


_main()
