"""Properties of the folding of recursive stacks."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from whydied.diagnose.frames import collapse_recursion, layer
from whydied.model.stack import Frame


def stack_of(letters):
    return [Frame("native", letter) for letter in letters]


class TestCollapseRecursion:
    @given(st.lists(st.tuples(st.text("abc", min_size=1, max_size=4), st.integers(1, 9)), max_size=5))
    def test_loses_nothing(self, runs):
        stack = stack_of("".join(letters * repeats for letters, repeats in runs))

        rest, expanded = list(collapse_recursion(stack)), []
        while rest:
            cycle, repeats = rest[0].cycle or 1, rest[0].repeats or 1
            expanded += [replace(frame, cycle=0, repeats=0) for frame in rest[:cycle]] * repeats
            del rest[:cycle]

        assert expanded == stack

    @given(st.lists(st.sampled_from("abcdefgh"), min_size=1, unique=True), st.integers(4, 200))
    def test_keeps_one_round_of_a_cycle(self, cycle, repeats):
        collapsed = collapse_recursion(stack_of(["fault", *cycle * repeats, "main"]))

        assert [frame.function for frame in collapsed] == ["fault", *cycle, "main"]
        assert (collapsed[1].cycle, collapsed[1].repeats) == (len(cycle), repeats)


def test_a_checkout_that_is_named_like_a_plugin_is_the_users_code():
    assert layer(Frame("python", "late", "/src/flaky/conftest.py", 7)) == "code"
    assert layer(Frame("python", "call", "/venv/lib/python3.11/site-packages/flaky/plugin.py", 7)) == "runner"
