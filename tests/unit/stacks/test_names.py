"""Linker symbols to the names that programmers wrote."""

import pytest

from whydied.stacks.libdw import readable


@pytest.mark.parametrize("part", ["cold", "warm", "org.0", "cold.1"])
def test_the_parts_of_uvs_evaluation_loop_are_one_function(part):
    assert readable(f"_PyEval_EvalFrameDefault.{part}") == "_PyEval_EvalFrameDefault"
