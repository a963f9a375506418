"""What is the smallest script that dies in the same way?"""

import ast
import math
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.identity import fault_of, is_same_elsewhere
from whydied.experiment.shrink.dependencies import Dependencies
from whydied.experiment.shrink.drafts import drafts_of
from whydied.experiment.shrink.script_file import ScriptFile
from whydied.experiment.shrink.trials import Rejected, Trials
from whydied.experiment.trials.box import SCRIPT, why_unavailable
from whydied.model import InputError
from whydied.model.death import Death
from whydied.model.finding import Finding, Tally
from whydied.model.options import spell_options
from whydied.model.spec import Conditions, Replay, RunSpec, Survival
from whydied.model.trial import Sandbox, Trial, TrialSpec
from whydied.model.watch import Watch
from whydied.model.wording import count, some
from whydied.reduce.flatten import Draft
from whydied.reduce.passes import runs_tests
from whydied.reduce.reducer import Reducer
from whydied.search.statistics import fisher

_LARGEST_FILE = 4 << 30
_LEAST_PATIENCE = 10.0
_DEEPEST = 10_000
"""Python's recursion limit meanwhile. A sum is a tree as deep as it is long, and each level takes several calls."""
_SURE = 3
_SAMPLE = 12
_CONFIRMATION = 5
_PROOF, _DOUBT = math.log(20), math.log(1 / 5)
"""A flaky script is taken or dropped at these odds that it dies as often as the first, and not a third as often."""
_SUSPICIOUS = 0.1
"""A fall in the rate that luck would explain this seldom is not accepted."""


def require_sandbox(directory: str) -> None:
    if reason := why_unavailable(directory):
        raise InputError(
            f"shrink runs code that it has cut and nobody has read, and has no sandbox for that here: {reason}. "
            "Give --no-sandbox to go on where such code can do no harm, as in a throwaway container."
        )


def shrink(trials: Trials, file: ScriptFile, *, sandbox: bool, record_text: bool) -> Finding:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEEPEST))
    try:
        return _Shrinking(trials, file, sandbox=sandbox, record_text=record_text).run()
    except RecursionError:
        raise InputError("An expression in the tests is nested too deeply to be shrunk. Shorten it by hand.") from None
    finally:
        sys.setrecursionlimit(limit)


class _Shrinking:
    """Turns the reproducer into a script, cuts that down, and confirms the result on fresh trials."""

    def __init__(self, trials: Trials, file: ScriptFile, *, sandbox: bool, record_text: bool) -> None:
        self._trials, self._target, self._file, self._record_text = trials, trials.target, file, record_text
        self._reproducer, self._death = trials.reproducer, trials.death
        self._sandbox = Sandbox(mode="enforced" if sandbox else "off")
        self._dependencies = Dependencies(trials.target, trials.say, downloads=trials.downloads)
        self._fault: object = None
        """How the tests die as a script, if that is always the same."""
        self._notes: list[str] = []
        self._fix_note: str | None = None
        self._path: list[str] = []
        self._inside: TrialSpec | None = None
        """The setting of the earlier scripts, if the last has another."""
        self._written: tuple[str, Tally] | None = None
        self._escapes: dict[str, set[str]] = {}
        """Those of each script that has been run."""
        self._tests_escapes: dict[Sandbox, set[str]] = {}

    def run(self) -> Finding:
        trials = self._trials
        with trials.until_stopped():
            first = self._begin()
            reducer = Reducer(first, self._accepts, cache(self._values))
            trials.say("Making the script smaller.")
            trials.show(lambda: f"{_lines(reducer.history[-1])} lines, trying to {reducer.doing}")
            reducer.run()
            trials.show(lambda: f"{_lines(reducer.history[-1])} lines")
            self._leave_the_checkout(reducer.history[-1])
            self._confirm(reducer.history)
        return self._finding()

    def _begin(self) -> str:
        """Finds a draft that dies, and the setting in which it does."""
        self._trials.say("Writing its tests out as a script.")
        drafts, path = drafts_of(self._trials, record_text=self._record_text)
        for base, draft in product(self._settings(path), drafts):
            self._base, tried = base, list[Trial]()
            with suppress(Rejected):
                while not self._is_hopeless(tried):
                    tried += self._run(self._trial(draft.source))
                    if self._death_in(tried[-1]):
                        return self._adopt(draft, tried)
        if escapes := sorted(set().union(*self._escapes.values())):
            raise InputError(
                f"As a script, its tests do not die within the sandbox, or do more than they did. They tried to "
                f"{some(escapes)}. If they need a service or a file out there, give --no-sandbox, at your own risk."
            )
        raise InputError(
            "Its tests do not die when they are run from one file in another folder. They may need a plugin or "
            'a secret. "whydied bisect tests" gives the shortest command that does die.'
        )

    def _is_hopeless(self, tried: list[Trial]) -> bool:
        """A draft that fails each time is most likely broken."""
        is_broken = len(tried) > 1 and all(map(_failure, tried)) and not self._trials.tests_fail
        has_died = any(trial.deaths for trial in tried)  # one race can kill in several ways
        return is_broken or len(tried) >= max(self._trials.tries_to_die(), _CONFIRMATION * has_died)

    def _death_in(self, trial: Trial) -> Death | None:
        return next(filter(self._is_the_bug, trial.deaths), None)

    def _run(self, spec: TrialSpec, times: int = 1) -> list[Trial]:
        """The script's reader has no sandbox. So this raises Rejected if it tries anything that the tests do not."""
        assert spec.script and spec.sandbox
        trials = self._trials.run(spec, times)
        escapes = self._escapes[spec.script] = {each for trial in trials for each in trial.escapes}
        if escapes and (new := escapes - self._escapes_of_tests(spec.sandbox)):
            raise Rejected(f"Unlike its tests, the script tried to {some(sorted(new))}.")
        return trials

    def _escapes_of_tests(self, sandbox: Sandbox) -> set[str]:
        """They are the user's own code, so they are only watched, with the same kind of HOME as the script has."""
        if sandbox not in self._tests_escapes:
            self._tests_escapes[sandbox] = set()
            watched = sandbox if sandbox.mode == "off" else replace(sandbox, mode="watched")
            run = replace(self._reproducer.run, conditions=Conditions())
            with suppress(Rejected):
                # A script that survives gets further than tests that die.
                for _ in range(1 if self._trials.is_steady else _SURE):
                    (trial,) = self._trials.run(replace(self._reproducer, run=run, without=(SCRIPT,), sandbox=watched))
                    self._tests_escapes[sandbox].update(trial.escapes)
                    if not trial.deaths:
                        break
        return self._tests_escapes[sandbox]

    def _settings(self, path: list[str]) -> Iterator[TrialSpec]:
        """Empty folders if those will do, and otherwise a copy of the checkout and a view of the user's home."""
        target, run = self._target, self._reproducer.run
        usual = max(_LEAST_PATIENCE * (5 if run.check_memory else 1), round(3 * self._trials.seconds))
        patience = target.spec.hang_timeout if self._death.cause == "hang" else usual
        limits = replace(run.imitation, rlimits={"FSIZE": _LARGEST_FILE, **run.imitation.rlimits})
        run = replace(
            run,
            command=(str(target.python), SCRIPT),
            replay=Replay(),
            survival=Survival(),
            hang_timeout=patience,
            imitation=limits,
        )
        before = self._reproducer.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH")) or ""
        entries = filter(None, [*path, *before.split(os.pathsep)])
        path = [os.path.normpath(os.path.join(target.directory, entry)) for entry in entries]
        inside = [
            os.path.relpath(each, target.directory) for each in path if Path(each).is_relative_to(target.directory)
        ]
        outside = [each for each in path if not Path(each).is_relative_to(target.directory)]
        self._path = list(dict.fromkeys(inside))
        search = os.pathsep.join([*self._path, *outside])  # relative, so that it leads into the copy or nowhere
        variables = {**self._reproducer.variables, **_assignments(target.spec), "PYTHONPATH": search}
        base = TrialSpec(run=run, directory=target.directory, variables=variables, sandbox=self._sandbox)
        yield base
        yield replace(base, without=(SCRIPT,), sandbox=replace(self._sandbox, sees_home=True))

    def _trial(self, source: str) -> TrialSpec:
        return replace(self._base, script=source, run=_for_script(self._base.run, source))

    def _adopt(self, draft: Draft, tried: list[Trial]) -> str:
        spec, tally, first = self._trial(draft.source), self._trials.tally, self._death_in(tried[-1])
        assert first is not None
        self._first, self._endings = first, {_ending(first)}
        self._notes += [f"It still needs the runner, because {draft.reason}."] if draft.reason else []
        self._save(draft.source, tally("", 1, len(tried)))
        since = len(tried) - 1
        tried += self._run(spec, _SURE - 1)
        self._is_steady = self._trials.is_steady and all(map(self._death_in, tried))
        if not self._is_steady:
            tried += self._run(spec, since + _SAMPLE - len(tried))
        deaths = list(filter(None, map(self._death_in, tried)))
        self._baseline = tally("the tests as a script", len(deaths), len(tried))
        self._endings.update(map(_ending, deaths))
        self._usual_failures = {None, *map(_failure, tried)}
        if first.cause != "hang":  # a cut that leaves a script waiting must not cost much more than the draft
            patience = max(_LEAST_PATIENCE / 2, math.ceil(3 * max(trial.seconds for trial in tried)))
            run = replace(self._base.run, hang_timeout=min(patience, self._base.run.hang_timeout or patience))
            self._base = replace(self._base, run=run)
        faults = set(map(fault_of, deaths))
        # Where it always dies in one way, a script that dies in another has found another bug.
        self._fault = faults.pop() if len(faults) == 1 else None
        self._save(draft.source, self._baseline)
        return draft.source

    def _is_the_bug(self, death: Death) -> bool:
        return fault_of(death) == self._fault if self._fault else is_same_elsewhere(self._death, death)

    def _accepts(self, source: str) -> bool:
        """Where the death comes only sometimes, this is a sequential test. Most cuts just break the script."""
        rate = min(self._baseline.deaths / self._baseline.trials, 0.9)
        odds, deaths, trials = 0.0, 0, 0
        with suppress(Rejected):
            while _DOUBT < odds < _PROOF:
                (trial,) = self._run(self._trial(source))
                has_died = self._death_in(trial) is not None
                deaths, trials = deaths + has_died, trials + 1
                if self._is_steady or (not deaths and _failure(trial) not in self._usual_failures):
                    odds = _PROOF if has_died else _DOUBT
                else:
                    odds += math.log(3 if has_died else (1 - rate) / (1 - rate / 3))
        if odds >= _PROOF:
            self._save(source, self._trials.tally("", deaths, trials))
        return odds >= _PROOF

    def _values(self, source: str) -> dict[tuple[str, int], str]:
        watch = Watch(variables=True, text=self._record_text)
        with suppress(Rejected):
            seen = self._trials.run(replace(self._trial(source), watch=watch))[0].observations
            return {(name, each.number): text for each in seen for name, text in each.values.items()}
        return {}

    def _leave_the_checkout(self, source: str) -> None:
        """What needed it may have gone by now."""
        empty = replace(self._trial(source), without=None)
        with suppress(Rejected):
            if self._base.without and self._death_in(self._run(empty)[0]):
                self._base, self._inside = replace(self._base, without=None), self._base

    def _all_notes(self) -> list[str]:
        notes = [*self._notes, *filter(None, [self._fix_note])]
        if self._base.without:
            notes.append("It needs files of the checkout, so run it from there.")
        if self._written and (escapes := self._escapes[self._written[0]]):
            notes.append(f"Like its tests, it will {some(sorted(escapes))}.")
        return notes

    def _confirm(self, history: list[str]) -> None:
        """The trials that chose a script flatter it. If its rate has fallen, an earlier script takes its place."""
        seen, back = self._baseline, 1
        self._trials.say("Confirming it on fresh trials.")
        trials = _CONFIRMATION if self._is_steady else _SAMPLE
        while True:
            source = history[max(0, len(history) - back)]
            try:
                deaths = sum(bool(self._death_in(each)) for each in self._run(self._trial(source), trials))
            except Rejected:
                if source == history[0]:
                    raise
                deaths = 0
            has_fallen = (
                deaths < trials - 1
                if self._is_steady
                else fisher(seen.deaths, seen.trials, deaths, trials) < _SUSPICIOUS
            )
            is_sound = deaths and not has_fallen and not self._dies_with_the_fix(source, trials)
            if is_sound or source == history[0]:
                self._save(source, self._trials.tally("fresh trials", deaths, trials), is_final=True)
                return
            back, self._base = 2 * back, self._inside or self._base

    def _dies_with_the_fix(self, source: str, trials: int) -> bool:
        """The script then shows another bug than the one that the fix cures in the tests."""
        fixed, is_another = self._trials.with_the_fix(self._trial(source)), False
        self._fix_note = None
        with suppress(Rejected):
            if fixed:
                is_another = any(trial.deaths for trial in self._trials.run(fixed, trials))
                self._fix_note = (
                    f"With the releases that fix the tests, it {'still dies' if is_another else 'survives'}."
                )
        return is_another

    def _save(self, source: str, seen: Tally, *, is_final: bool = False) -> None:
        """While earlier trials are being recalled, the file is already ahead."""
        self._written, earlier = (source, seen), self._file.earlier
        if is_final or not (self._trials.is_resumed and earlier and len(earlier) < len(source)):
            how = f"It {' or '.join(sorted(self._endings))}".replace("or dies with", "or")
            command = self._command(self._file.path.name, source)  # it is read on another machine
            remarks = [f"{how} in {seen.deaths} of {count(seen.trials, 'run')}{self._under()}. {self._summary()}."]
            remarks += [f"Run it with: {command}"] * (not command.startswith("python"))
            assert self._target.report is not None and self._target.report.run is not None
            run, needs = self._target.report.run, self._dependencies.of(source)
            seen_with = f"Seen with Python {run.python} on {run.machine.system} {run.machine.architecture}."
            self._file.write(source, needs.metadata, [*remarks, *self._all_notes(), seen_with, *needs.remarks])

    def _under(self) -> str:
        return " under the memory checker" if self._reproducer.run.check_memory else ""

    def _summary(self) -> str:
        """Without sizes and paths, which are those of one trial."""
        return (
            f"The memory checker finds: {self._first.bug.kind}"
            if self._first.bug
            else self._first.summary.partition(": /")[0]
        )

    def _command(self, script: str, source: str) -> str:
        run = _for_script(self._reproducer.run, source)
        run = replace(run, hang_timeout=self._target.spec.hang_timeout, survival=Survival(), trace=True)
        provoking = dict(self._reproducer.variables.items() - self._target.given.variables.items())
        options = spell_options(run)
        words = ["python", script]
        assigned = [f"{name}={value}" for name, value in sorted((_assignments(self._target.spec) | provoking).items())]
        is_beside = self._file.path.absolute().parent == Path(self._target.directory)
        path = [folder for folder in self._path if self._base.without and not (folder == "." and is_beside)]
        assigned += [f"PYTHONPATH={os.pathsep.join(path)}"] * bool(path)
        words = ["env", *assigned, *words] if assigned else words
        return shlex.join(["whydied", "run", *options, "--", *words] if options else words)

    def _finding(self) -> Finding:
        if self._written is None:
            return Finding(question="shrink", verdict="inconclusive", summary="No script has been seen to die yet.")
        (source, seen), script = self._written, None
        size = count(_lines(source), "line")
        with suppress(OSError):
            script = self._file.path.read_text(encoding="utf-8", errors="replace")
        return Finding(
            question="shrink",
            verdict="inconclusive" if self._trials.is_stopped or not seen.deaths else "found",
            summary=f"{self._file.path} has {size} of code, and dies{self._under() or ' in the same way'}.",
            trials=seen.trials,
            deaths=seen.deaths,
            rate=seen.rate,
            command=self._command(str(self._file.path), source),
            confidence=self._trials.confidence,
            spent=self._trials.spent,
            tallies=(seen,),
            notes=tuple(self._all_notes()),
            script=script,
        )


def _for_script(run: RunSpec, source: str) -> RunSpec:
    """A script that starts no runner has the loop and the threads in its own code."""
    if runs_tests(ast.parse(source)):
        return run
    return replace(run, conditions=replace(run.conditions, loop=None, parallel_threads=None))


def _ending(death: Death) -> str:
    return "hangs" if death.cause == "hang" else f"dies with {death.signal or f'status {death.exit_code}'}"


def _failure(trial: Trial) -> str | None:
    """How a script went wrong, if it neither finished nor crashed."""
    if trial.status is None or any(death.cause == "hang" for death in trial.deaths):
        return "stuck"
    return "error" if trial.status and not trial.deaths else None


def _assignments(spec: RunSpec) -> dict[str, str]:
    """Those of a command that begins with `env`."""
    words = spec.command[1:] if spec.command[0] == "env" else ()
    end = next((index for index, word in enumerate(words) if "=" not in word), 0)
    return dict(word.split("=", 1) for word in words[:end])


def _lines(source: str) -> int:
    return sum(map(bool, ast.unparse(ast.parse(source)).splitlines()))
