"""Starts the preloaded memory checker, and tells it whose code is whose and which test is running.

`native/guard/guard.h` describes each function that is called here.
"""

from __future__ import annotations

import atexit
import ctypes
import dis
import errno
import json
import os
import sys

from . import layouts
from .protocol import CHECK_MEMORY, LineKind, is_chosen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .journal import JournalWriter

_GUARDED, _OVER_BUDGET, _TOO_LARGE = range(3)
_LIBRARY, _STDLIB, _RUNNER, _IMPORT = range(2, 6)
_CHOSEN = 8
_TOOLS = ("_pytest", "pluggy", "xdist", "execnet", "coverage", "pygments", "pip", "setuptools", "tox", "virtualenv")
_CALL_THROUGH = ("/_pytest/python_api.py", "/_pytest/raises.py", "/_pytest/recwarn.py", "/_pytest/monkeypatch.py")
"""As in pytest.raises(Error, function), where the function is the test's."""
_DROPS = (
    *(f"{verb}_{kind}" for verb in ("STORE", "DELETE") for kind in ("FAST", "DEREF", "NAME", "GLOBAL")),
    *("POP_TOP", "POP_EXCEPT", "POP_ITER", "END_FOR", "RETURN_VALUE", "RETURN_CONST"),
)
"""How the names begin of the opcodes that let go of a reference and call nothing."""


class MemoryChecker:
    """Notes in the journal how much was guarded, and whatever weakens the check."""

    def __init__(self, journal: JournalWriter) -> None:
        try:
            with open(os.environ[CHECK_MEMORY], encoding="utf-8") as file:
                wanted = json.load(file)
        except OSError:  # a daemon has outlived the run, or has become another user
            journal.note(LineKind.CHECKED, 0, 0, 0, "unloaded")
            return
        self._journal, self._tests = journal, frozenset(map(journal.mask, wanted["tests"]))
        self._guard: Any = ctypes.PyDLL(None)
        self._is_first = True
        if not hasattr(self._guard, "whydied_guard_start"):
            journal.note(LineKind.CHECKED, 0, 0, 0, "unloaded")
            return
        settings = wanted["settings"]
        if error := self._guard.whydied_guard_start((ctypes.c_uint64 * len(settings))(*settings)):
            if error != errno.EALREADY:  # as in a subinterpreter
                journal.note(LineKind.CHECKED, 0, 0, 0, "other-allocator" if error == errno.ENOTSUP else "refused")
            return
        self._guard.whydied_guard_count.restype = ctypes.c_int64
        self._name_owners(wanted["packages"])
        self._sees_imports = self._read_frames()  # without frames, an import looks like any other code
        self._problem: str | None = None if self._sees_imports else "frames"
        if "t" in sys.abiflags:
            self._problem = "mimalloc" if self._sees_imports else "free-threaded"
        uses_malloc = os.environ.get("PYTHONMALLOC") in ("malloc", "malloc_debug") and not sys.flags.ignore_environment
        if not (self._problem or uses_malloc or wanted["light"]):
            self._problem = "pymalloc"
        self._note()
        journal.watchers.append(self)
        atexit.register(self._finish)
        self._guard.whydied_guard_arm(self._sees_imports)

    def test_begins(self, test: str) -> None:
        if self._is_first:  # damage from the collection is not this test's
            self._is_first = False
            self._guard.whydied_guard_sweep(True)
        self._guard.whydied_guard_set_test(test.encode(errors="replace"))
        self._guard.whydied_guard_arm(not self._tests or is_chosen(test, self._tests))

    def test_ends(self) -> None:
        self._guard.whydied_guard_sweep(False)
        self._guard.whydied_guard_set_test(None)
        self._guard.whydied_guard_arm(self._sees_imports and not self._tests)
        guarded, *unguarded = self._counts()
        if unguarded != self._noted[1:] or guarded > 2 * self._noted[0]:  # a worker may leave without exit hooks
            self._note()

    def _finish(self) -> None:
        self._guard.whydied_guard_sweep(True)
        self._note()

    def _counts(self) -> list[int]:
        return [self._guard.whydied_guard_count(which) for which in (_GUARDED, _OVER_BUDGET, _TOO_LARGE)]

    def _note(self) -> None:
        self._noted = self._counts()
        self._journal.note(LineKind.CHECKED, *self._noted, self._problem)

    def _name_owners(self, packages: list[str]) -> None:
        library = os.path.dirname(os.__file__)
        owners = [
            *((text, _IMPORT) for text in ("<frozen importlib", "<frozen zipimport", "<frozen site")),
            *((text, _STDLIB) for text in _CALL_THROUGH),
            (os.path.join(os.path.dirname(__file__), ""), _RUNNER),
            *((f"-packages/{tool}/", _RUNNER) for tool in _TOOLS),
            ("-packages/", _LIBRARY),
            (f"{library}/importlib/_bootstrap", _IMPORT),
            (f"{library}/test/", _LIBRARY),
            (f"{library}/", _STDLIB),
            ("<", _STDLIB),  # generated code, as for a dataclass
            *((f"/{name.replace('.', '/')}{end}", _CHOSEN) for name in packages for end in "/."),
        ]
        for text, owner in owners:
            self._guard.whydied_guard_add_owner(os.fsencode(text), owner)

    def _read_frames(self) -> bool:
        """Returns whether the checker can."""
        try:
            self._guard.whydied_guard_read_python(_guard_layout())
        except (LookupError, ValueError):
            return False
        if not (is_right := self._sees_own_frames()):
            self._guard.whydied_guard_read_python(None)
        return is_right

    def _sees_own_frames(self) -> bool:
        sees, own, caller = self._guard.whydied_guard_sees_frame, sys._getframe(), sys._getframe(1)
        file = os.fsencode(own.f_code.co_filename)
        sees_caller = sees(1, file, caller.f_code.co_name.encode(), caller.f_lineno)
        return bool(sees_caller and sees(0, file, own.f_code.co_name.encode(), own.f_lineno))


def _guard_layout() -> bytes:
    def runtime_word(offset: int) -> int:
        runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
        return ctypes.c_uint64.from_address(runtime + offset).value

    known, header = layouts.layout_of(sys.version_info[:2], runtime_word), object.__basicsize__
    lacks_gil = header > layouts.HEADER
    offsets = (
        *(known.frame, -1 if known.frame_holder is None else known.frame_holder),
        *(known.caller, known.code, known.instruction, known.index_scale, known.bytecode, known.file, known.name),
        *(header - layouts.WORD, header + layouts.TYPE_FLAGS, header + layouts.BYTES_DATA),
        *(header + layouts.TEXT_LENGTH, header + layouts.TEXT_STATE, known.ascii_text, known.other_text),
        6 if lacks_gil and sys.version_info >= (3, 14) else 0,  # `interned` has a whole byte there
        *(lacks_gil, known.first_line, known.lines, known.copy_index, known.copies),
    )
    opcodes = getattr(dis, "_all_opmap", dis.opmap)  # from 3.11, the first has the specialised forms too
    drops = {number for name, number in opcodes.items() if name.startswith(_DROPS)}
    return bytes((ctypes.c_int64 * len(offsets))(*offsets)) + bytes(number in drops for number in range(256))
