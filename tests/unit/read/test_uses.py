"""Which modules a test uses, from its source."""

from textwrap import dedent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whydied.read.uses import read_definitions, use_of

CONFTEST = """
    import lmdb, zmq
    def helper(): zmq.Context()
    @fixture
    def store(tmp_path): return lmdb.open(tmp_path)
"""
TESTS = """
    import numpy as np, os.path
    from scipy import (
        ndimage,  # and not linalg
        sparse as sp,
    )
    torch = pytest.importorskip("torch")
    GRID = np.zeros(3)

    def helper(): return sp.eye(1) + helper()

    def test_plain():
        pass  # np is only in a comment

    @pytest.mark.parametrize("n", np.arange(3))
    async def test_direct(n, *, m=1):
        def inner(): pass
        ndimage.label(os.path.sep)

    def test_indirect(store): helper(GRID)

    class TestIt:
        def make(self): return torch.ones(1)
        def test_method(self): self.make()
"""


@pytest.mark.parametrize(
    ("function", "modules", "arguments"),
    [
        ("test_plain", (), ()),
        ("test_direct", ("os.path", "scipy.ndimage"), ("m", "n")),
        ("test_indirect", ("lmdb", "numpy", "scipy.sparse"), ("store", "tmp_path")),
        ("test_method", ("torch",), ()),
    ],
)
@pytest.mark.parametrize("indent", ["    ", "\t"])
def test_helpers_variables_and_fixtures_are_followed(function, modules, arguments, indent):
    use = use_of(function, [read_definitions(dedent(each).replace("    ", indent)) for each in (TESTS, CONFTEST)])

    assert (use.modules, use.arguments) == (modules, arguments)


@given(st.lists(st.sampled_from([*"\n\t (),.=:@#ab", "def ", "class ", "import ", "from ", " as "])).map("".join))
def test_any_text_can_be_read(source):
    definitions = read_definitions(source)

    assert [use_of(name, [definitions]).function for name in definitions] == list(definitions)
