"""Each tool's backtrace gives the same frames."""

import pytest
from log_samples import read

TEXTS = {
    "sanitizer": """\
==7==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000010
    #0 0x7f01 in brisk_sum /src/brisk.c:12:3
    #1 0x7f02 in brisk_call /src/brisk.c:40:3
""",
    "gdb": """\
Program received signal SIGSEGV, Segmentation fault.
#0  0x00007f01 in brisk_sum (n=1) at brisk.c:12
#1  0x00007f02 in brisk_call (n=1) at brisk.c:40
""",
    "glog": """\
*** SIGSEGV (@0x10) received by PID 7 (TID 0x7f00) from PID 16; stack trace: ***
    @     0x7f01 brisk_sum()
    @     0x7f02 brisk_call()
""",
}


@pytest.mark.parametrize("kind", TEXTS)
def test_frames(kind):
    text = "loading\n" + TEXTS[kind]
    [death] = read(text).deaths
    assert death.signal == "SIGSEGV"
    assert [frame.function for frame in death.stack] == ["brisk_sum", "brisk_call"]


def test_ordinary_output_has_no_crash():
    assert read("built with AddressSanitizer\n3 passed in 0.1s").deaths == ()
