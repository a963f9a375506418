"""Windows's exceptions and statuses, in the words that diagnosis has for every system."""

from typing import NamedTuple

from whydied.model.run import Delivery
from whydied.read.exit_codes import ACCESS_VIOLATION

BREAKPOINT, BREAKPOINT_32_BIT = 0x80000003, 0x4000001F
FOR_DEBUGGERS = (0xC0000008, 0x406D1388)
"""Raised only under one: by CloseHandle where it would just fail, and to name a thread."""
CONTROL_C_EXIT = 0xC000013A
_IN_PAGE_ERROR = 0xC0000006
_FAIL_FAST, _FAIL_FAST_ABORT = 0xC0000409, 7
_EXECUTE = 8
_NO_ADDRESS = 2**64 - 1
_NOT_MAPPED, _PROTECTED = 1, 2
"""As `Delivery.code` has them."""


class Fault(NamedTuple):
    """An exception that nothing handled."""

    code: int
    parameters: tuple[int, ...]

    @property
    def address(self) -> int | None:
        """The address of the memory that could not be used."""
        has_one = self.code in (ACCESS_VIOLATION, _IN_PAGE_ERROR) and len(self.parameters) > 1
        return self.parameters[1] if has_one and self.parameters[1] != _NO_ADDRESS else None

    @property
    def signal(self) -> str | None:
        """None if its status says it better."""
        if self.code == _FAIL_FAST and self.parameters[:1] == (_FAIL_FAST_ABORT,):
            return "SIGABRT"
        return {ACCESS_VIOLATION: "SIGSEGV", _IN_PAGE_ERROR: "SIGBUS"}.get(self.code)

    def delivery(self, *, is_committed: bool) -> Delivery | None:
        if self.signal not in ("SIGSEGV", "SIGBUS"):
            return None
        return Delivery(
            signal=self.signal,
            code=_PROTECTED if is_committed or self.signal == "SIGBUS" else _NOT_MAPPED,
            address=self.address,
            bad_jump=self.parameters[:1] == (_EXECUTE,),
        )


def is_failure_of_the_system(status: int) -> bool:
    """True for a status such as a missing DLL's, and false for the -1 that programs exit with."""
    return status >> 16 == 0xC000 and status != CONTROL_C_EXIT
