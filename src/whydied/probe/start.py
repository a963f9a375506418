"""Sets the probe up as the interpreter starts."""

from __future__ import annotations

import atexit
import os

from .imports import ImportWatcher
from .journal import Journal
from .variables import JOURNALS, SCRATCH, UNTRACED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def start() -> None:
    journal = Journal(os.environ[JOURNALS])
    atexit.register(journal.close_session)

    witness = None
    if os.environ.get(UNTRACED):
        from .untraced import Witness

        witness = Witness(journal, os.environ[SCRATCH])

    def watch_pytest(config: ModuleType) -> None:
        from .pytest_hooks import install

        install(config, journal, witness)

    def watch_unittest(unittest: ModuleType) -> None:
        from .unittest_hooks import install

        install(unittest, journal)

    def watch_doctest(doctest: ModuleType) -> None:
        from .unittest_hooks import install_doctest

        install_doctest(doctest, journal)

    ImportWatcher({"_pytest.config": watch_pytest, "unittest": watch_unittest, "doctest": watch_doctest})
