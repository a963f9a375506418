"""Opens an experiment: its target, budget, executor and trial log. The commands and the Python API both start here."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.run import diagnose
from whydied.experiment import pooling
from whydied.experiment.commands import pasteable
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.pooling import Pool, of_one_death, require_writable
from whydied.experiment.recreation import Recreation, require_checkout
from whydied.experiment.since import side_here
from whydied.experiment.target import Target, in_order_of, target_from_command, target_from_leak, target_from_run
from whydied.experiment.trials.jobs import MOST_JOBS
from whydied.experiment.trials.lab import Budget, Display, Lab, design_of
from whydied.experiment.trials.local import Executor, LocalExecutor
from whydied.experiment.trials.run import slim
from whydied.model import InputError, codec
from whydied.model.run import Evidence, Launched
from whydied.model.spec import RunSpec
from whydied.model.trial import Findings, Known, Trial, TrialSpec
from whydied.model.wording import count, some
from whydied.probe.secrets import is_secret
from whydied.search.comparison import ErrorBudget
from whydied.store.masking import masked
from whydied.store.run import latest_runs, load_run, run_and_death
from whydied.store.sides import load_side, one_log
from whydied.store.store import Store
from whydied.store.trial_log import Origin, TrialLog, known_about
from whydied.supervise.host.environment import record_environment

_OF_THE_PLACE = re.compile(r"_|SHLVL|(OLD)?PWD|HOSTNAME|COLUMNS|LINES|\w*(SESSION|TERM|WINDOW|SSH|TMUX|TTY)\w*")
_DEBUGINFOD = "DEBUGINFOD_URLS"


@dataclass(frozen=True, kw_only=True)
class Session:
    """All that the user asked of one experiment, and the means of talking to them."""

    run: str | None
    """A stored run or a bundle; by default, the latest with a death. Beside `command`, a log with the tests' order."""
    command: Target | None
    wishes: RunSpec
    """The options given now, which win over a stored run's."""
    store: Store
    confidence: float
    budget: Budget
    jobs: int | None
    cluster: str | None
    fresh: bool
    downloads: bool
    consent: Callable[[str, list[str]], None]
    """Given a sentence and the lines that would be taken from a bundle, it returns, or raises InputError."""
    display: Callable[[], AbstractContextManager[Display]]
    """Entered before the first trial, and left before the last ones are ended."""
    other_runs: tuple[str, ...] = ()
    """More bundles of the same death, whose trials are pooled."""
    output: Path | None = None
    """Where to write a bundle with every trial so far."""

    @cached_property
    def pool(self) -> Pool:
        names = () if self.command is not None or self.run is None else (self.run, *self.other_runs)
        places = (self.store.find(run_and_death(name)[0]) for name in names)
        return Pool([place for place in places if place.is_file()])

    def target(self, *, or_leak: bool = False) -> Target:
        if self.command is not None:
            return self.command if self.run is None else in_order_of(one_log(self.run), self.command)
        if self.run is None:
            return target_from_run(self._latest_death(), self.wishes)
        targets = {name: self._target_of(name, or_leak) for name in (self.run, *self.other_runs)}
        target = of_one_death(targets)
        if target.foreign:
            require_checkout(target)
            name, tests = next(name for name in targets if targets[name] is target), target.spec.replay.tests
            order = [f"with only these tests, in this order: {some(tests)}"] if tests else []
            self.consent(f"{name} would have this run, here:", [pasteable(target.trial(), target), *order])
        return target

    def _target_of(self, name: str, or_leak: bool) -> Target:
        run, number = run_and_death(name)
        place = self.store.find(run)
        evidence = load_run(place)
        if not evidence.last(Launched) and self.pool.has_trials(place):
            return target_from_command(evidence, self.wishes)
        leak = target_from_leak(evidence, self.wishes) if or_leak else None
        return leak or target_from_run(evidence, self.wishes, self.pool.death_of(place) if run == name else number)

    def consent_to_side(self, name: str | None) -> None:
        """Asks, if this side of a comparison is a bundle."""
        if not (name and os.path.isfile(name) and self.store.is_run(name)):
            return
        side = load_side(name, self.store)
        settings = side.environment.values if side.environment else {}
        packages = " ".join(f"{package}=={version}" for package, version in (side.packages or {}).items())
        lines = [*(f"{variable}={shlex.quote(value)}" for variable, value in settings.items()), packages]
        self.consent(f"Trials may use these settings and install these packages from {name}:", lines)

    def conduct(
        self,
        name: str,
        topic: object,
        target: Target,
        ask: Callable[[Inquiry], Findings],
        script: Path | None = None,
        *,
        share: float = 0.9,
        recreates: bool = False,
    ) -> Findings:
        """`name` is the command's. `topic` is whatever else, beside the target and its code, makes it the same one.

        `script` is a file that it writes, which is no change to that code. `share` is the part of the remaining chance
        of error that each comparison takes. `recreates` makes up for how this machine differs from a bundle's.
        """
        if self.output:
            require_writable(self.output)
        recreation = None
        if target.foreign and target.death:
            recreation = Recreation(target, downloads=self.downloads, is_local=not self.cluster)
            if recreates and not target.is_leak and (lines := recreation.downloads):
                what = "Unless it dies here as it is, or with --no-downloads, these would be fetched and run:"
                self.consent(what, [" ".join(lines)])
        with ExitStack() as stack:
            executor, local = self._executors(target, stack)
            display = stack.enter_context(self.display())
            for note in recreation.notes if recreation else ():
                display.say(note)
            log, remarks = self._log((name, topic, self.confidence), target, script, display)
            lab = Lab(executor, local, log, display, self.budget, ErrorBudget(self.confidence, share))
            lab.keep_core_in = str(self.store.root) if self.wishes.keep_core else None
            inquiry = Inquiry(lab, self.store, target, self.downloads, earlier=self._known(target))
            inquiry.is_width_free = self.jobs is None and not self.cluster
            inquiry.study(target)
            try:
                if recreation and recreates and not target.is_leak:
                    recreation.carry_out(inquiry)
                result = ask(inquiry)
            except InputError:
                if self.output and log.added:  # a CI job's store is gone with the job
                    pooling.write(self.output, inquiry.target, log, self.store, self.pool)
                raise
        if recreation:
            checked = sum(trial.guarded is not None for trial in log.added)
            remarks = [*recreation.about_system(checked), *recreation.notes, *remarks]
        result = _close(inquiry, result, remarks)
        if recreation:
            result = recreation.with_advice(result, has_died=inquiry.known.reproducer is not None)
        if recreation and recreation.hint:
            hint = (recreation.hint,)
            result = replace(result, open=(*result.open, *hint)) if result.conclusion else _with_caveats(result, hint)
        if self.output:
            pooling.write(self.output, inquiry.target, log, self.store, self.pool)
        return masked(result)

    def _executors(self, target: Target, stack: ExitStack) -> tuple[Executor, Executor]:
        """For any trial, and for those that must run on this machine."""
        executor: Executor
        local: Executor
        executor = local = stack.enter_context(closing(LocalExecutor(self.jobs or MOST_JOBS)))
        if self.cluster:
            from whydied.experiment.trials.cluster import ClusterExecutor

            cluster = ClusterExecutor(self.cluster, target.directory, target.python, target.checkout)
            executor = stack.enter_context(closing(cluster))
        if not self.downloads:
            local = _Offline(local)
            executor = _Offline(executor) if self.cluster else local
        return executor, local

    def _log(self, asked: object, target: Target, script: Path | None, display: Display) -> tuple[TrialLog, list[str]]:
        """With what the result must say of the bundles' trials."""
        checkout, directory, written = target.checkout, target.directory, script and os.path.abspath(script)
        files = {name: was for name, was in (checkout.files or {}).items() if os.path.join(directory, name) != written}
        run, settings = target.report.run if target.report else None, _settings(directory)
        public = {name: value for name, value in settings.items() if not is_secret(name, value)}
        side = side_here(target, record_environment(public, (), b""))
        origin = Origin(
            question=_digest(asked),
            code=_digest(files),
            whydied=checkout.whydied,
            side=side,
            directory=directory,
            death=target.number,
        )
        remarks: list[str] = []
        pooled = [] if self.fresh else self.pool.like(origin, remarks.append)
        if script:  # it is made of what trials saw, and then run
            pooled = [replace(s, trials=tuple(t for t in s.trials if not t.trial.observations)) for s in pooled]
        # A trial is known by a digest of its command, against which a weak password could be guessed.
        has_secret = masked((asked, target.trial())) != (asked, target.trial())
        if has_secret and self.output:
            remarks.append(f"These trials are left out of {self.output}, since their command has a secret.")
        log = TrialLog(
            self.store,
            _digest(checkout.whydied, files, checkout.python, checkout.packages, settings),
            _digest(asked, design_of(target.trial()), run and run.start),
            display.say,
            directory=directory,
            fresh=self.fresh,
            builds=[path for path in checkout.builds if path != written],
            origin=replace(origin, is_private=has_secret),
            pooled=pooled,
        )
        if run:  # now, so that `pack` finds the trials of a job that ran out of time
            log.about(run.name, run.start)
        for remark in remarks:
            display.say(remark)
        if log.resumed:
            display.say(f"Resuming after {count(len(log.resumed), 'trial')}. --fresh starts anew.")
        return log, remarks

    def investigation_of(self, command: Target) -> tuple[Target, Known] | None:
        """The latest stored run of that command for which a reproducer is known."""
        ours = command.spec.command, command.directory
        for evidence in latest_runs(self.store, lambda started: (started.spec.command, started.directory) == ours):
            with suppress(InputError):
                target = target_from_run(evidence, self.wishes)
                if known := self._known(target):
                    return target, known
        return None

    def _known(self, target: Target) -> Known | None:
        if self.fresh or not (target.death and target.report and target.report.run):
            return None
        return known_about(self.store, target.report.run.start, target.death.fingerprint) or self.pool.known_about(
            target
        )

    def _latest_death(self) -> Evidence:
        for evidence in latest_runs(self.store):
            if diagnose(evidence).deaths:
                return evidence
        raise InputError(f"No run with a death is stored in {self.store.root}. Give a command after --.")


class _Offline:
    """Hides debuginfod only as a trial starts, so that printed commands and stored trials do not show the change."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self.width = executor, executor.width

    def submit(self, spec: TrialSpec) -> Future[Trial]:
        return self._executor.submit(replace(spec, variables={**spec.variables, _DEBUGINFOD: None}))

    def check(self) -> None:
        self._executor.check()

    def close(self) -> None:
        self._executor.close()


def _with_caveats(result: Findings, caveats: tuple[str, ...]) -> Findings:
    findings = tuple(replace(finding, notes=(*finding.notes, *caveats)) for finding in result.findings)
    conclusion = result.conclusion and replace(result.conclusion, shown=(*result.conclusion.shown, *caveats))
    return replace(result, findings=findings, conclusion=conclusion)


def _digest(*values: object) -> str:
    return hashlib.blake2b(codec.encode(values, order="deterministic"), digest_size=6).hexdigest()


def _settings(directory: str) -> dict[str, str]:
    """Any variable may steer the tests, except those that only say where they run."""
    return {
        name: value.replace(directory, ".") for name, value in os.environ.items() if not _OF_THE_PLACE.fullmatch(name)
    }


def _close(inquiry: Inquiry, result: Findings, remarks: list[str]) -> Findings:
    """Stores the findings, and adds what they are about."""
    if result.conclusion:  # which is printed together with its findings
        conclusion = replace(result.conclusion, shown=(*result.conclusion.shown, *remarks))
        result, remarks = replace(result, conclusion=conclusion), []
    caveats = (*remarks, *inquiry.lab.caveats())
    if not inquiry.downloads and os.environ.get(_DEBUGINFOD):
        caveats += ("Debug files were not fetched, because of --no-downloads.",)
    result = _with_caveats(result, caveats)
    lab, target, findings, best = inquiry.lab, inquiry.target, result.findings, inquiry.known.reproducer
    run = target.report.run if target.report else None
    if run:
        lab.log.about(run.name, run.start)
    known = None
    if best and target.death and (result.conclusion or not inquiry.earlier):
        cured = inquiry.known.curing_releases
        releases = {each.name: each.good for each in cured.cure.change.culprits} if cured and cured.cure else {}
        known = Known(
            fingerprint=target.death.fingerprint,
            workload=best.workload,
            death=slim(best.death),
            count=inquiry.count(best),
            releases=releases,
        )
    lab.log.conclude(findings, result.conclusion, known, finished=lab.stopped is None)
    is_cut = any(finding.verdict == "inconclusive" for finding in findings)
    is_settled = bool(findings) and not is_cut and findings[-1].question in ("tests", "fix", "shrink", "commits")
    is_settled &= result.conclusion is None or result.conclusion.fix is not None
    return replace(
        result,
        death=None if target.is_leak else target.death,
        run=run.name if run else None,
        stopped=None if is_settled else lab.stopped,
        trials=lab.spent,
    )
