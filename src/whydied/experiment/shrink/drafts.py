"""The first drafts of a script that does what a reproducer does."""

import ast
import os
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from whydied.diagnose.frames import is_installed, is_test_code, layer
from whydied.experiment.checkout import sources
from whydied.experiment.commands import collecting, pytest_position
from whydied.experiment.shrink.trials import Trials
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.spec import Conditions
from whydied.model.watch import Watch
from whydied.probe.secrets import is_secret
from whydied.probe.secrets.shapes import MASK
from whydied.reduce.flatten import Call, Draft, Suite, drafts, drafts_of_import, drafts_of_script
from whydied.reduce.sources import import_root
from whydied.reduce.trees import rewritten, spelt
from whydied.store.masking import Masker

_MOST_TESTS, _MOST_FILES = 20, 3
_SELECTION = re.compile(r"(-[km]|--deselect|--ignore|--ignore-glob)(.*)", re.DOTALL)
_COSMETIC = re.compile(r"-[qvx]+|-r\w+")


def drafts_of(trials: Trials, *, record_text: bool) -> tuple[list[Draft], list[str]]:
    """With the folders that their imports need on the path."""
    target, journal = trials.target, trials.target.journal
    tests = trials.reproducer.run.replay.tests
    if tests is None and len(target.history) < _MOST_TESTS:  # no part of the command was seen to die
        tests = (*target.history, *target.victim)
    if journal is None or not journal.runner:
        files = [_program(target)]
        found = drafts_of_script(files[0], target.directory)
    elif tests and len(tests) > _MOST_TESTS:
        raise InputError(f'It takes {len(tests)} tests to die, too many for a script. Try "whydied investigate".')
    else:
        is_pytest = journal.runner == "pytest"
        calls = _pytests_calls(trials, record_text) if is_pytest else list(_unittests_calls(target, tests or ()))
        options = _options(target, calls) if is_pytest else []
        suite = Suite(journal.runner, target.directory, options, trials.reproducer.run.conditions)
        if tests:
            calls = _of_tests(calls, tests, trials)
            found = drafts(calls, suite)
        else:
            calls = _within_reach([*calls, Call("module", "", _program(target))], target.directory)
            found = drafts_of_import(calls[-1].file, calls[:-1], suite)
        files = [call.file for call in calls if call.file]
    scripts = os.path.dirname(journal.executable) if journal else None  # first on the path of the `pytest` script
    own = [each for each in (journal.path if journal else ()) if each.startswith(target.directory) and each != scripts]
    path = [each for each in (*map(import_root, files), *own, target.directory) if "-packages" not in each]
    masker = Masker.of(target.evidence.started if target.evidence else None)
    masker.secrets.learn({}, target.spec.command)
    masked = (each._replace(source=_without_secrets(each.source, masker.text)) for each in found)
    return list(dict.fromkeys(masked)), list(dict.fromkeys(path))


def _program(target: Target) -> str:
    """The script that was run, or the file whose import or collection died."""
    assert target.death is not None
    frames = [each for each in target.death.stack if each.kind == "python" and layer(each) == "code"]
    modules = [f.path for f in frames if is_test_code(f) or (f.function == "<module>" and not is_installed(f))]
    named = [] if target.journal else [os.path.join(target.directory, word) for word in target.spec.command[1:]]
    is_in_test = target.death.test and target.journal and target.journal.runner
    for file in () if is_in_test else (*named, *reversed(modules)):
        if file.endswith(".py") and os.path.isfile(file):
            return file
    raise InputError(
        "It dies only as the whole command, and in no test or script that we have the source of. "
        '"whydied investigate" may find what it needs.'
    )


def _pytests_calls(trials: Trials, record_text: bool) -> list[Call]:
    """Of one plain round, which need not die."""
    run = replace(trials.reproducer.run, conditions=Conditions())
    (trial,) = trials.run(replace(trials.reproducer, run=run, watch=Watch(outline=True, text=record_text)))
    calls = []
    for seen in trial.observations:
        role, _, name = seen.text.partition(" ")
        file, function = (seen.stack[0].path, seen.stack[0].function or "") if seen.stack else ("", "")
        calls.append(Call(role, name, file, function, seen.parameters))
    return calls


def _of_tests(calls: list[Call], tests: tuple[str, ...], trials: Trials) -> list[Call]:
    last = next((call for call in reversed(calls) if call.role in ("setup", "test")), Call("test", tests[-1]))
    if last.role == "setup" or last not in calls:  # it died in a fixture
        calls = [*calls, last._replace(role="test")]
    if missing := [call.name for call in calls if call.role == "test" and not call.file]:
        raise InputError(
            f"{missing[0] or tests[-1]} has no Python source of the project's, as with a doctest or a generated "
            "test. Put its code in a script, and shrink that: whydied shrink --output FILE -- python SCRIPT"
        )
    imported = [Call("module", "", trials.target.path_of(file)) for file in trials.imported[:_MOST_FILES]]
    return _within_reach([*imported, *calls], trials.target.directory)


def _within_reach(calls: list[Call], directory: str) -> list[Call]:
    """Without the conftests of other folders, and with pytest's root as a setting."""
    files = [call.file for call in calls if call.role == "module"]
    kept = []
    for call in calls:
        if call.role == "root":
            root = {"value": f"Path({os.path.relpath(call.file, directory)!r}).resolve()"}
            kept += [Call("setting", name, values=root) for name in ("rootpath", "rootdir")]
        elif call.role != "conftest" or any(file.startswith(call.file.removesuffix("conftest.py")) for file in files):
            kept += [call] * (call.role != "ini")
    return kept


def _options(target: Target, calls: list[Call]) -> list[str]:
    """The command's options for pytest, without those that select tests."""
    command = collecting(target, (), [os.devnull]) or ()
    words, options = (word for word in command[pytest_position(command) :] if word != os.devnull), []
    for word in words:
        if not (selection := _SELECTION.fullmatch(word)):
            options += [] if _COSMETIC.fullmatch(word) else [word]
        elif not selection[2]:
            next(words, None)
    ini = next((os.path.relpath(call.file, target.directory) for call in calls if call.role == "ini"), "")
    is_below = os.sep in ini and not ini.startswith(os.pardir)  # any other is found from the script's folder
    return [*options, *["-c", ini] * is_below]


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


def _without_secrets(source: str, mask: Callable[[str], str]) -> str:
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
