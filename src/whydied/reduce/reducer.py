"""Applies the passes until none helps. It asks only one question: does this script still die in the same way?"""

import ast
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from whydied.reduce import inlining, passes
from whydied.reduce.trees import spelt, undefined

Pass = Callable[[ast.Module], Iterator[ast.Module]]
Values = Callable[[str], Mapping[tuple[str, int], str]]


class Reducer:
    """`history` has each script that was accepted. The last is the best so far."""

    def __init__(self, source: str, dies: Callable[[str], bool], values: Values = lambda _: {}) -> None:
        self.history = [source]
        self.doing = ""
        self._dies, self._values = dies, values
        self._tried = {source}

    def run(self) -> str:
        """The passes that drop most for each trial come first, and again after the finer ones."""
        coarse = [passes.drop_the_unused, inlining.dissolve_classes, inlining.inline_calls]
        coarse += [passes.drop_the_unused, passes.drop_statements]
        fine = [passes.unwrap, self._use_values, inlining.inline_variables, passes.simplify]
        while True:
            length = len(self.history)
            for each in (*coarse, *fine):
                self._apply(each)
            if len(self.history) == length and not self._apply(passes.lower_constants):
                return self.history[-1]

    def _use_values(self, tree: ast.Module) -> Iterator[ast.Module]:
        return passes.use_values(tree, self._values(self.history[-1]))

    def _apply(self, candidates: Pass) -> bool:
        """After a success it goes on from the same place, since those before it have just failed."""
        self.doing, length, position = candidates.__name__.strip("_").replace("_", " "), len(self.history), 0
        while True:
            tree = ast.parse(self.history[-1])
            for candidate in islice(candidates(tree), position, None):
                if self._accepts(candidate, tree):
                    break
                position += 1
            else:
                return len(self.history) > length

    def _accepts(self, candidate: ast.Module, tree: ast.Module) -> bool:
        source = spelt(candidate)
        if source in self._tried:
            return False
        self._tried.add(source)
        try:
            parsed = ast.parse(source)
            compile(parsed, "<candidate>", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return False
        is_flatter = _definitions(parsed) < _definitions(tree)
        is_smaller = is_flatter or (_definitions(parsed) == _definitions(tree) and _size(parsed) < _size(tree))
        if not (is_smaller and undefined(parsed) <= undefined(tree) and self._dies(source)):
            return False
        self.history.append(source)
        return True


def _definitions(tree: ast.Module) -> int:
    """To inline a function may take more lines at first."""
    return sum(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in ast.walk(tree))


def _size(tree: ast.Module) -> tuple[int, int, int, int]:
    nodes = list(ast.walk(tree))
    numbers = sum(node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int)
    blocks = sum(isinstance(node, ast.stmt) + hasattr(node, "orelse") for node in nodes if isinstance(node, ast.stmt))
    return blocks, sum(isinstance(node, ast.Name) for node in nodes), len(spelt(tree)), numbers
