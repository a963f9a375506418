"""Which of faulthandler's dumps on Windows explains a process's end."""

import pytest

from whydied.supervise.backends.left_behind import final_dump

THREAD = 'thread 0x00000001 (most recent call first):\n  File "a.py", line 1 in {}\n'
FAULT = f"Windows fatal exception: access violation\n\n{THREAD.capitalize()}\nCurrent {THREAD}"
EXIT = f"Current {THREAD}"
ABORT = f"Fatal Python error: Aborted\n\nCurrent {THREAD}"


@pytest.mark.parametrize(
    ("last", "status"), [(FAULT, 0xC0000005), (EXIT, 3), (ABORT, 3), ("", 0), ("", 3), ("", 0xFFFFFFFF)]
)
def test_a_handled_fault_is_left_out(last, status):
    assert final_dump((FAULT + last).replace("\n", "\r\n"), status) == last
