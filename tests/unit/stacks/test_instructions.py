"""Which kind of instruction a SIGILL struck."""

import pytest

from whydied.stacks.registers import instruction_kind


@pytest.mark.parametrize(
    ("word", "kind"),
    [(0x00000000, "trap"), (0x04BF5020, "unsupported"), (0x4E829420, "unsupported"), (0xFFFFFFFF, "invalid")],
    ids=["udf", "rdvl", "sdot", "ones"],
)
def test_arm(word, kind):
    assert instruction_kind(word.to_bytes(4, "little"), "aarch64") == kind
