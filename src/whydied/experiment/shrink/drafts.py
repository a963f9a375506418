"""The first drafts of a script that does what a reproducer does."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.frames import is_installed, layer
from whydied.experiment.checkout import sources
from whydied.experiment.shrink.trials import Trials
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.watch import Watch
from whydied.probe.secrets import is_secret
from whydied.probe.secrets.shapes import MASK
from whydied.reduce.flatten import Call, Draft, drafts, import_root
from whydied.reduce.trees import rewritten, spelt
from whydied.store.masking import Masker

_MOST_TESTS = 20


def drafts_of(trials: Trials, *, record_text: bool) -> tuple[list[Draft], list[str]]:
    """With the folders that their imports need on the path."""
    target, journal = trials.target, trials.target.journal
    tests = trials.reproducer.run.replay.tests
    if not tests or journal is None:
        file = _program(target)
        found = [Draft(spelt(ast.parse(Path(file).read_bytes())))]
        files = [file]
    elif len(tests) > _MOST_TESTS:
        raise InputError(f'It takes {len(tests)} tests to die, too many for a script. Try "whydied investigate".')
    else:
        watch = Watch(outline=True, text=record_text)
        calls = list(_pytests_calls(trials, watch) if journal.runner == "pytest" else _unittests_calls(target, tests))
        if not any(call.role == "test" for call in calls):
            calls.append(Call("test", tests[-1]))
        if missing := [call.name for call in calls if call.role == "test" and not call.file]:
            raise InputError(
                f"{missing[0] or tests[-1]} has no Python source of the project's, as with a doctest or a generated "
                "test. Put its code in a script, and shrink that: whydied shrink --output FILE -- python SCRIPT"
            )
        found, files = (
            list(drafts(calls, journal.runner or "", target.directory)),
            [call.file for call in calls if call.file],
        )
    scripts = os.path.dirname(journal.executable) if journal else None  # first on the path of the `pytest` script
    own = [
        entry
        for entry in (journal.path if journal else ())
        if entry.startswith(target.directory) and "-packages" not in entry and entry != scripts
    ]
    path = list(dict.fromkeys([*map(import_root, files), *own, target.directory]))
    return list(dict.fromkeys(each._replace(source=_without_secrets(each.source)) for each in found)), path


def _program(target: Target) -> str:
    """The script that was run, or the module whose import died."""
    assert target.death is not None
    frames = [each for each in target.death.stack if each.kind == "python" and layer(each) == "code"]
    modules = [each.path for each in frames if each.function == "<module>" and not is_installed(each)]
    named = [] if target.journal else [os.path.join(target.directory, word) for word in target.spec.command[1:]]
    for file in (*named, *reversed(modules)):
        if file.endswith(".py") and os.path.isfile(file):
            return file
    raise InputError(
        "It dies only as the whole command, and in no test or script that we have the source of. "
        '"whydied investigate" may find what it needs.'
    )


def _pytests_calls(trials: Trials, watch: Watch) -> Iterator[Call]:
    for seen in trials.run(replace(trials.reproducer, watch=watch))[0].observations:
        role, _, name = seen.text.partition(" ")
        file, function = (seen.stack[0].path, seen.stack[0].function or "") if seen.stack else ("", "")
        yield Call(role, name, file, function, seen.parameters)


def _unittests_calls(target: Target, tests: tuple[str, ...]) -> Iterator[Call]:
    assert target.journal is not None
    for test in tests:
        *module, owner, method = ["", *test.split(".")]
        folders = [target.directory, *target.journal.path]
        files = [f"{os.path.join(folder, *module)}.py" for folder in folders]
        files += [os.path.join(target.directory, word) for word in target.spec.command if "__main__" in module]
        ending = f"{os.path.join(os.sep, *module)}.py"  # discovery puts its start on the path only later
        files += [
            path
            for name in sources(target.directory)
            if (path := os.path.join(target.directory, name)).endswith(ending)
        ]
        file = next((each for each in files if each.endswith(".py") and os.path.isfile(each)), "")
        yield Call("test", f"{owner}.{method}", file, f"{owner}.{method}")


def _without_secrets(source: str) -> str:
    mask = Masker.of().text

    def masked(node: ast.AST) -> None:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = mask(node.value)
        elif isinstance(node, ast.Constant) and isinstance(node.value, bytes):
            node.value = mask(node.value.decode("latin-1")).encode("latin-1")
        for name, value in _labelled(node):
            if isinstance(value, ast.Constant) and isinstance(value.value, str) and is_secret(name, value.value):
                value.value = MASK

    return spelt(rewritten(ast.parse(source), masked))


def _labelled(node: ast.AST) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.Dict):
        return [(str(getattr(key, "value", "")), value) for key, value in zip(node.keys, node.values, strict=True)]
    if isinstance(node, ast.keyword):
        return [(node.arg or "", node.value)]
    return [(ast.unparse(node.targets[0]), node.value)] if isinstance(node, ast.Assign) else []
