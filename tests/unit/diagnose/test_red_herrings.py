"""Words and frames that are near a death without being its cause."""

import pytest

from whydied.diagnose.frames import layer
from whydied.diagnose.messages import recognise
from whydied.model.stack import Frame

WARNING = "OSError: [Errno 24] Too many open files"


def test_a_survivable_message_does_not_outrank_a_later_fatal_one():
    assert recognise([WARNING, "free(): double free detected in tcache 2"]).known.cause == "heap-corruption"


@pytest.mark.parametrize("name", ["core::panicking::panic_fmt", "std::process::abort", "rust_panic", "__asan::Die"])
def test_panic_plumbing_is_not_the_librarys_own_code(name):
    frames = [Frame("native", function, module="/lib/tokenizer.so") for function in (name, "encode")]

    assert list(map(layer, frames)) == ["system", "code"]
