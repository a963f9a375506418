"""Follows the secrets that this process is given or sets, and tells the supervisor of them."""

from __future__ import annotations

import os

from ..protocol import SCRATCH, SECRETS_PIPE
from . import Secrets, may_hold_secret

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from ..descriptors import Opener

__unittest = __tracebackhide__ = True  # unittest and pytest leave the frames of such a module out of tracebacks
_MOST = 1000
"""A property test may set new ones without end."""


class OwnSecrets:
    """A wrapper script, tox, a conftest or a test may add to those that the supervisor began with."""

    def __init__(self, files: Opener, command: Iterable[str]) -> None:
        self._files, self._write = files, os.write
        self._pipe = os.path.join(os.environ.get(SCRATCH, os.devnull), SECRETS_PIPE)
        self._flags = os.O_RDWR | getattr(os, "O_NONBLOCK", 0)  # as a reader too, so that it never gets SIGPIPE
        self.in_ids = self.in_text = Secrets({})
        self.testing = False
        """From the first test on, ids are masked as before, or a test's name would depend on those that ran earlier."""
        self._told = 0
        self.learn(os.environ, command)
        self._watch_environ()

    def learn(self, environ: Mapping[str, str], command: Iterable[str] = ()) -> None:
        if self._told >= _MOST:
            return
        if self.testing and self.in_text is self.in_ids:
            self.in_text = self.in_ids.copy()
        self.in_text.learn(environ, command)
        news, self._told = list(self.in_text.variables)[self._told :], len(self.in_text.variables)
        if news:
            self._tell(news)

    def mask_message(self, text: str) -> str:
        """For a failure's message, before it is cut: a part of a secret could not be found."""
        text = self.in_text.mask(text)
        try:
            from .shapes import mask_shapes
        except Exception:  # the test may have left imports broken
            return text
        return mask_shapes(text)

    def _tell(self, news: list[tuple[str, str]]) -> None:
        """Through a named pipe, so that they are never on a disk."""
        try:
            descriptor = self._files.open(self._pipe, self._flags)
            try:
                for name, value in news:
                    self._write(descriptor, f"\0{name}={value}\0".encode("utf-8", "surrogateescape"))
            finally:
                self._files.close(descriptor)
        except OSError:
            pass

    def _watch_environ(self) -> None:
        environ: Any = type(os.environ)
        set_item = environ.__setitem__

        def __setitem__(mapping: Any, key: Any, value: Any) -> None:
            set_item(mapping, key, value)
            if key.__class__ is str and key != "PYTEST_CURRENT_TEST":  # which is set three times for each test
                try:
                    if may_hold_secret(key, value):
                        self.learn({key: value})
                except Exception:  # whatever the test has mocked, its assignment stands
                    pass

        if environ is not dict:
            environ.__setitem__ = __setitem__
