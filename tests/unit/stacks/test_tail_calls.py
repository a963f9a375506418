"""The native stacks of a tail-calling interpreter, in which each opcode is a function."""

import pytest

from whydied.model.stack import Frame
from whydied.stacks.merge import merge

LOOP = "_PyEval_EvalFrameDefault"


@pytest.mark.parametrize(
    "evaluation",
    [[LOOP], ["_TAIL_CALL_CALL", LOOP], ["_TAIL_CALL_CALL.llvm.42"], ["_TAIL_CALL_error", "_TAIL_CALL_CALL", LOOP]],
    ids=["plain", "tail calls", "the loop is inlined", "an opcode is inlined"],
)
def test_each_evaluation_gives_its_place_to_its_python_frames(evaluation):
    native = ["crash", *evaluation, "builtin_sorted", *evaluation, "main"]
    activations = [[Frame("python", "key")], [Frame("python", "work"), Frame("python", "<module>")]]

    merged = merge([Frame("native", name) for name in native], activations)

    assert [each.function for each in merged] == ["crash", "key", "builtin_sorted", "work", "<module>", "main"]


@pytest.mark.parametrize("evaluation", [[LOOP], ["_TAIL_CALL_CALL", LOOP]])
def test_an_evaluation_that_another_calls_directly_is_its_own(evaluation):
    native = [Frame("native", name) for name in (*evaluation, *evaluation, "main")]

    merged = merge(native, [[Frame("python", "inner")], [Frame("python", "outer")]])

    assert [each.function for each in merged] == ["inner", "outer", "main"]
