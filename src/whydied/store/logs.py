"""Opens whatever a user names as a log."""

from collections.abc import Callable, Iterator, Sequence

from whydied.diagnose.log import diagnose_log
from whydied.model import InputError
from whydied.model.log import Log
from whydied.read.log.sources import find_sources
from whydied.read.log.text import NoLog


def read_logs(names: Sequence[str], on_error: Callable[[InputError], None]) -> Iterator[Log]:
    """Each name is a file, a folder, a gzip or zip archive, or `-`. What cannot be read goes to `on_error`."""
    for name in names:
        yield from _read(name, on_error)


def _read(name: str, on_error: Callable[[InputError], None]) -> Iterator[Log]:
    answered = False

    def report(error: InputError) -> None:
        nonlocal answered
        answered = True
        on_error(error)

    for source in find_sources(name, report):
        try:
            log = diagnose_log(source.name, source.chunks)
        except NoLog as error:
            if source.name in (name, "stdin"):  # in a folder or an archive, other files are to be expected
                report(error)
        except InputError as error:
            report(error)
        else:
            answered = True
            yield log
    if not answered:
        on_error(InputError(f"{name} holds no log: every file in it is empty or binary."))
