"""One trial, inside the process that was made for it."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.attribution import own_line
from whydied.diagnose.frames import is_glue, layer
from whydied.diagnose.run import diagnose
from whydied.experiment.trials import bindings, checkers, cleanup, loaded, observations, validity
from whydied.experiment.trials.isolation import Isolation, isolated
from whydied.model import InputError
from whydied.model.death import Death
from whydied.model.run import Ending, Notice
from whydied.model.spec import Survival
from whydied.model.stack import Stack
from whydied.model.trial import Trial, TrialSpec
from whydied.probe.protocol import NO_SUMMARY, UNTIL_DEATH
from whydied.store.masking import Masker, masked, secrets_of
from whydied.store.store import Store
from whydied.supervise.launch.launcher import LaunchError
from whydied.supervise.output.last_words import file_tail
from whydied.supervise.recording import record

_MOST_DEATHS = 8
_MOST_THREADS = 4
_INNERMOST = 16


def conduct(spec: TrialSpec, folder: Path) -> Trial:
    """Our own stdout and stderr are already `folder/output`."""
    _set_variables(spec.variables)
    os.environ["WHYDIED_DIR"] = str(folder / "inner")  # a script's own `whydied run` must not fill the user's store
    try:
        with isolated(spec, folder) as isolation:
            try:
                if spec.first:
                    _run_first(spec.first, folder / "first")
                trial = _in_sandbox(spec, folder, isolation) if spec.sandbox else _observe(spec, folder)
                trial = replace(trial, rewritten=cleanup.rewritten(folder))
            finally:
                end_descendants(os.getpid())
    except (InputError, OSError) as error:
        return Trial(seconds=0.0, problem=str(error), lasting=True)
    if spec.keep_in and trial.deaths:
        with suppress(OSError, InputError):
            return replace(trial, kept=Store(Path(spec.keep_in)).adopt(Store(folder).find(None)).name)
    return trial


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _run_first(spec: TrialSpec, folder: Path) -> None:
    ours = {name: os.environ.get(name) for name in spec.variables}
    folder.mkdir()
    _set_variables(spec.variables)
    _observe(spec, folder)
    end_descendants(os.getpid())
    _set_variables(ours)


def _in_sandbox(spec: TrialSpec, folder: Path, isolation: Isolation) -> Trial:
    from whydied.experiment.trials.box import Box, Runaway, limited  # slow to import, and most trials need none

    box, start = Box(spec, folder, isolation), time.monotonic()
    try:
        with limited(spec) if spec.script else nullcontext():
            trial = _observe(spec, folder, box.enter)
    except Runaway:
        trial = Trial(seconds=time.monotonic() - start)
    end_descendants(os.getpid())
    return replace(trial, escapes=masked(box.close()))


def _observe(spec: TrialSpec, folder: Path, before_exec: Callable[[], None] | None = None) -> Trial:
    store, start = Store(folder), time.monotonic()
    try:
        os.environ.update(loaded.variables(folder))
        os.environ.update(observations.variables(spec.watch, folder) if spec.watch else {})
        os.environ.update(bindings.variables(spec, folder))
        is_one_enough = (spec.keep_in or spec.run.check_memory) and spec.run.survival == Survival()
        os.environ.update({UNTIL_DEATH: "1"} if is_one_enough else {})
        os.environ.update({NO_SUMMARY: "1"} if spec.victim and spec.run.replay.tests else {})
        run = spec.run if spec.keep_in or spec.run.native_values else replace(spec.run, native_values=False)
        if spec.has_checker_log:
            checkers.prepare(folder)
        evidence = record(run, store, before_exec, is_trial=True)
    except (LaunchError, InputError, OSError) as error:
        return Trial(seconds=time.monotonic() - start, problem=str(error), lasting=True)
    if spec.keep_in and evidence.name is None and evidence.last(Ending):
        reason = f"its records could not be written to {folder.parent}. Set TMPDIR to a disk with more room"
        return Trial(seconds=time.monotonic() - start, problem=reason, lasting=True)
    report = diagnose(evidence)
    assert report.run is not None
    trial = Trial(
        seconds=time.monotonic() - start,
        status=report.run.status,
        tests=sum(report.run.tests.values()),
        failed=report.run.tests.get("failed", 0),
        victim=validity.outcome_of(spec.victim, evidence) if spec.victim else None,
        untested=validity.untested(spec.watched, evidence),
        failing=validity.failing((*filter(None, [spec.victim]), *spec.watched), evidence),
        unprobed=not any(journal.tests for journal in evidence.journals),
        executable=report.run.executable,
        guarded=report.run.guarded,
        observations=masked(observations.read(folder, evidence), evidence) if spec.watch else (),
        bindings=bindings.read(folder),
        checker_log=masked(checkers.read(folder), evidence) if spec.has_checker_log else "",
        libraries=tuple(path for _, path in sorted(loaded.records(folder))) if spec.has_checker_log else (),
        approximations={each.approximates: each.text for each in evidence.all(Notice) if each.approximates},
    )
    if problem := validity.problem(spec, evidence, report):
        output = "" if problem.lasting or report.deaths else _last_lines(spec, folder / "output")
        return replace(trial, problem=f"{problem.text}{output}", lasting=problem.lasting)
    if broken := [each.text for each in trial.observations if each.kind == "broken"]:
        return replace(trial, problem=f"it could not be watched: {broken[0]}", lasting=True)
    if impostor := loaded.problem(spec, evidence, folder):
        return replace(trial, problem=impostor, lasting=True)
    if not report.deaths:
        return trial
    libraries = {*trial.libraries, *(library for ending in evidence.all(Ending) for library in ending.libraries)}
    return replace(trial, deaths=tuple(map(slim, report.deaths[:_MOST_DEATHS])), libraries=tuple(sorted(libraries)))


def _last_lines(spec: TrialSpec, output: Path) -> str:
    text = Masker(secrets_of(spec.run.command)).text(file_tail(output))
    lines = [line.strip()[:200] for line in text.splitlines() if line.strip()]
    return f". It ended with: {' | '.join(lines[-3:])}" if lines else ""


def slim(death: Death) -> Death:
    """Without its bulk. Of the other threads, those at a line of the project's tell a race and a moved hang."""
    bug = death.bug and death.bug.with_stacks(_telling)
    company = [replace(each, stack=_telling(each.stack)) for each in death.threads if own_line(each.stack)]
    bulk = {"threads": tuple(company[:_MOST_THREADS]), "last_words": "", "suspects": (), "next": (), "evidence": ()}
    return replace(death, stack=_telling(death.stack), bug=bug, **bulk)


def _telling(stack: Stack) -> Stack:
    """The innermost frames, and beyond them the first in each file that is not the runner's or the system's."""
    beyond = (frame for frame in reversed(stack[_INNERMOST:]) if layer(frame) in ("code", "stdlib"))
    outer = {(frame.path, is_glue(frame)): frame for frame in beyond}
    return (*stack[:_INNERMOST], *sorted(outer.values(), key=stack.index))


def end_descendants(pid: int) -> None:
    import psutil

    for _ in range(20):  # one may be forking as we look
        try:
            alive = [each for each in psutil.Process(pid).children(recursive=True) if each.status() != "zombie"]
        except psutil.Error:
            if not psutil.pid_exists(pid):
                return
            continue
        if not alive:
            return
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
