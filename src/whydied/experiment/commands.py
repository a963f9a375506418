"""Trials as lines that a user can paste."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.experiment.target import Target
from whydied.model import powershell, shell
from whydied.model.options import spell_options
from whydied.model.spec import Replay
from whydied.model.trial import TrialSpec
from whydied.probe.plan import without_group
from whydied.store.masking import Masker, secrets_of

_MOST_IDS, _MOST_FILES = 6, 500
_XDIST_OPTION = re.compile(r"(-n|--numprocesses|--dist|--maxprocesses|--max-worker-restart)(=?(.+))?")
_FLAG = re.compile(r"-[qvxsl]+|--(quiet|verbose|exitfirst|pyargs)|-[a-zA-Z]\S+|--\S+=.*")
"""Options of pytest that never take the next word as their value."""
_DECISIVE = re.compile(r"PYTHON(MALLOC|DEVMODE|HASHSEED|_GIL)|MALLOC_(CHECK|PERTURB)_|GLIBC_TUNABLES")
"""These decide whether damaged memory kills. They are spelt out though set, since the line is pasted elsewhere."""
_ULIMITS = {"NOFILE": ("-n", 1), "AS": ("-v", 1024), "DATA": ("-d", 1024), "STACK": ("-s", 1024)}


def pasteable(trial: TrialSpec, target: Target, tests_file: Path | None = None) -> str:
    """It goes through `whydied run` only if it needs one of its options. `tests_file` may get written."""
    tests = trial.run.replay.tests
    if tests is not None and trial.run.command != target.spec.command:
        # A command that names its tests needs no list. Nor does one that dies before any test.
        is_named = not tests or (_can_be_named(tests) and collecting(target, tests) == trial.run.command)
        trial = replace(trial, run=replace(trial.run, replay=Replay())) if is_named else trial
    run, imitation = trial.run, trial.run.imitation
    is_traced = run.trace or not target.spec.trace  # --no-trace is named only where the trial differs by it
    options = spell_options(replace(run, hang_timeout=target.spec.hang_timeout, trace=is_traced))
    if run.replay.tests is not None and tests_file is not None:
        with suppress(OSError):
            tests_file.write_text("".join(f"{test}\n" for test in run.replay.tests), "utf-8", "surrogateescape")
        is_here = trial.directory == os.getcwd()
        options += ["--tests", os.path.relpath(tests_file) if is_here else str(tests_file.absolute())]
    is_hidden = target.death is not None and target.report is not None and _exited_zero(target)
    command, changed = _seeded(trial)
    if replica := target.replica:  # the report names it once, and the line then holds for any such environment
        changed = {name: value for name, value in changed.items() if (name, value) not in replica.variables.items()}
        command = tuple(word.removeprefix(f"{replica.folder}/bin/") for word in command)
    variables = {name: value for name, value in sorted(os.environ.items()) if _DECISIVE.fullmatch(name)} | changed
    words = [*(["whydied", "run", *options, "--"] if options or is_hidden else []), *command]
    unset = [word for name, value in variables.items() if value is None for word in ("-u", name)]
    assigned = [f"{name}={value}" for name, value in variables.items() if value is not None]
    if shell.IS_POWERSHELL:
        elsewhere = trial.directory if trial.directory != os.getcwd() else None
        line = powershell.in_setting(shell.join(words), variables, elsewhere)
        return Masker(secrets_of(words + assigned)).shell_line(line)
    line = shlex.join([*(["env", *unset, *assigned] if unset or assigned else []), *words])
    before = [f"ulimit {_ULIMITS[n][0]} {soft // _ULIMITS[n][1]}" for n, soft in imitation.rlimits.items()]
    if trial.directory != os.getcwd():
        before.insert(0, f"cd {shlex.quote(trial.directory)}")
    return Masker(secrets_of(words + assigned)).shell_line(f"({' && '.join([*before, line])})" if before else line)


def with_arguments(trial: TrialSpec, *arguments: str) -> TrialSpec:
    """More options for pytest. Behind a script they go through its variable, where the script's own win."""
    command = trial.run.command
    if (start := pytest_position(command)) is not None:
        end = (*command, "--").index("--", start)
        return replace(trial, run=replace(trial.run, command=(*command[:end], *arguments, *command[end:])))
    before = value_in(trial, "PYTEST_ADDOPTS") or ""
    return with_variables(trial, {"PYTEST_ADDOPTS": f"{before} {shlex.join(arguments)}".strip()})


def with_variables(trial: TrialSpec, variables: Mapping[str, str | None]) -> TrialSpec:
    return replace(trial, variables={**trial.variables, **variables})


def value_in(trial: TrialSpec, name: str) -> str | None:
    return trial.variables.get(name, os.environ.get(name))


def slowed(trial: TrialSpec, factor: int) -> TrialSpec:
    """Raises the hang timeout of a trial that is made slower, so that it does not pass for a hang."""
    patience = trial.run.hang_timeout
    return replace(trial, run=replace(trial.run, hang_timeout=patience and patience * factor))


def _seeded(trial: TrialSpec) -> tuple[tuple[str, ...], dict[str, str | None]]:
    """The command and variables, with the seeds that the probe sets in a trial spelt out."""
    seeds = [word for word in _seed_options(trial.run.replay.seeds) if word not in trial.run.command]
    seeded = with_arguments(trial, *seeds) if seeds else trial
    return seeded.run.command, seeded.variables


def _seed_options(seeds: Mapping[str, object]) -> list[str]:
    # pytest-random-order makes up a "default:" seed when it is idle, and naming any seed would turn it on.
    return [f"--{name.replace('_', '-')}={seed}" for name, seed in seeds.items() if "default:" not in str(seed)]


def _exited_zero(target: Target) -> bool:
    """Then the bare command would show nothing."""
    return bool(target.report and target.report.run and target.report.run.status == 0)


def collecting(target: Target, tests: Sequence[str], files: Sequence[str] = ()) -> tuple[str, ...] | None:
    """The command, made to collect only these tests and files. None where that cannot be spelt.

    A few tests are named themselves, so that the command needs no list beside it. More are named by their files.
    """
    are_named = _can_be_named(tests)
    files = sorted({*files, *(() if are_named else filter(None, map(target.files.get, tests)))})
    named = [test for test in tests if are_named and target.files.get(test) not in files]
    spell = {"pytest": _pytest, "unittest": _unittest}.get((target.journal and target.journal.runner) or "")
    return spell(target, named, files) if spell and 0 < len(named) + len(files) <= _MOST_FILES else None


def _can_be_named(tests: Sequence[str]) -> bool:
    """The runner would not know an id in which a secret is masked."""
    return len(set(tests)) == len(tests) <= _MOST_IDS and not re.search(shell.PLACEHOLDER, " ".join(tests))


def pytest_position(command: tuple[str, ...]) -> int | None:
    """Where pytest's own arguments begin, if the command starts it directly."""
    return next((i + 1 for i, word in enumerate(command) if _program(word) in ("pytest", "py.test")), None)


def _program(word: str) -> str:
    name = os.path.basename(word)
    return name.lower().removesuffix(".exe") if os.name == "nt" else name


def _pytest(target: Target, tests: Sequence[str], files: Sequence[str]) -> tuple[str, ...] | None:
    assert target.journal is not None
    start, invocation = pytest_position(target.spec.command), target.journal.invocation
    if start is None or (options := _without_paths(target.spec.command[start:], invocation.paths)) is None:
        return None
    arguments, words, had_workers = [], iter(options), False
    for word in words:
        if option := _XDIST_OPTION.fullmatch(word):
            had_workers |= option[1] in ("-n", "--numprocesses")
            if option[2] is None:
                next(words, None)
        elif word != "--pyargs":
            arguments.append(word)
    if target.journal.worker and not had_workers:  # they come from addopts
        arguments.append("-n0")
    seeds = {name: seed for name, seed in invocation.seeds.items() if name != "random_order_seed"}
    arguments += [word for word in _seed_options(seeds) if word not in arguments]
    if "randomly_seed" in invocation.seeds:
        arguments.append("--randomly-dont-reorganize")
    root, parts = invocation.root or target.directory, (without_group(test).partition("::") for test in tests)
    ids = [os.path.relpath(os.path.join(root, file), target.directory) + colons + name for file, colons, name in parts]
    if "--pyargs" in options and not all(Path(target.directory, each.partition("::")[0]).is_file() for each in ids):
        return None  # outside pytest's root, an id does not tell where its file is
    ids = sorted([*ids, *files]) if files else ids  # the order in which a whole run imports them
    if "--pyargs" in options and (modules := [_as_installed(each) for each in ids]) != ids:
        arguments, ids = [*arguments, "--pyargs"], modules
    is_hungry = bool(arguments) and _may_take_a_value(arguments[-1])  # a bare --cov would swallow the first id
    return (*target.spec.command[:start], *([*ids, *arguments] if is_hungry else [*arguments, *ids]))


def _as_installed(argument: str) -> str:
    """Names an installed file by its module. Its path would lead a trial of other releases back to this environment."""
    file, colons, name = argument.partition("::")
    inside = re.fullmatch(r".*/(?:site|dist)-packages/(.+)\.py", file)
    return inside[1].replace("/", ".") + colons + name if inside else argument


def _without_paths(arguments: tuple[str, ...], paths: tuple[str, ...]) -> list[str] | None:
    """A word that is spelt like a path may be an option's value, as in `--cov pkg pkg`. None if we cannot tell."""
    dropped: set[int] = set()
    for path in set(paths):
        places = [index for index, word in enumerate(arguments) if word == path]
        if len(places) > paths.count(path):
            places = [index for index in places if index == 0 or not _may_take_a_value(arguments[index - 1])]
            if len(places) != paths.count(path):
                return None
        dropped.update(places)
    return [word for index, word in enumerate(arguments) if index not in dropped]


def _may_take_a_value(word: str) -> bool:
    return word.startswith("-") and word != "--" and not _FLAG.fullmatch(word)


def _unittest(target: Target, tests: Sequence[str], files: Sequence[str]) -> tuple[str, ...] | None:
    command = target.spec.command
    if any(name.startswith("__main__.") for name in (*tests, *files)) or not os.path.basename(command[0]).startswith(
        "python"
    ):
        return None
    names = sorted([*tests, *map(module_of, files)]) if files else tests
    return (command[0], "-m", "unittest", *names)


def module_of(file: str) -> str:
    return file.removesuffix(".py").replace(os.sep, ".")
