"""Opens an experiment: its target, budget, executor and trial log. The commands and the Python API both start here."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.run import diagnose
from whydied.experiment.checkout import builds, survey
from whydied.experiment.commands import pasteable
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.target import Target, in_order_of, target_from_leak, target_from_run
from whydied.experiment.trials.jobs import MOST_JOBS
from whydied.experiment.trials.lab import Budget, Display, Lab, design_of
from whydied.experiment.trials.local import Executor, LocalExecutor
from whydied.experiment.trials.run import slim
from whydied.model import InputError, codec
from whydied.model.run import Evidence
from whydied.model.spec import RunSpec
from whydied.model.trial import Findings, Known, Trial, TrialSpec
from whydied.model.wording import count, some
from whydied.search.comparison import ErrorBudget
from whydied.store.masking import masked
from whydied.store.run import latest_runs, load_run, run_and_death
from whydied.store.sides import load_side, one_log
from whydied.store.store import Store
from whydied.store.trial_log import TrialLog, known_about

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

    def target(self, *, or_leak: bool = False) -> Target:
        if self.command is not None:
            return self.command if self.run is None else in_order_of(one_log(self.run), self.command)
        name, number = run_and_death(self.run)
        evidence = load_run(self.store.find(name)) if name else self._latest_death()
        leak = target_from_leak(evidence, self.wishes) if or_leak else None
        target = leak or target_from_run(evidence, self.wishes, number)
        if self.run and target.foreign:
            tests = target.spec.replay.tests
            order = [f"with only these tests, in this order: {some(tests)}"] if tests else []
            self.consent(f"{self.run} would have this run, here:", [pasteable(target.trial(), target), *order])
        return target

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
        output: Path | None = None,
        *,
        share: float = 0.9,
    ) -> Findings:
        """`name` is the command's. `topic` is whatever else, beside the target and its code, makes it the same one.

        `output` is a file that it writes, which is no change to that code. `share` is the part of the remaining chance
        of error that each comparison takes.
        """
        checkout, written = survey(target.directory, target.python), output and os.path.abspath(output)
        if written and checkout.files:
            checkout.files.pop(os.path.relpath(written, target.directory), None)
        began = target.report.run.start if target.report and target.report.run else None
        code = _digest(checkout, _settings(target.directory))
        question = _digest(name, topic, design_of(target.trial()), began, self.confidence)
        with ExitStack() as stack:
            executor: Executor
            local: Executor
            executor = local = stack.enter_context(closing(LocalExecutor(self.jobs or MOST_JOBS)))
            if self.cluster:
                from whydied.experiment.trials.cluster import ClusterExecutor

                cluster = ClusterExecutor(self.cluster, target.directory, target.python, checkout)
                executor = stack.enter_context(closing(cluster))
            if not self.downloads:
                local = _Offline(local)
                executor = _Offline(executor) if self.cluster else local
            display = stack.enter_context(self.display())
            built = [path for path in builds(target.directory, target.python) if path != written]
            log = TrialLog(
                self.store, code, question, display.say, directory=target.directory, fresh=self.fresh, builds=built
            )
            if log.resumed:
                display.say(f"Resuming after {count(len(log.resumed), 'trial')}. --fresh starts anew.")
            lab = Lab(executor, local, log, display, self.budget, ErrorBudget(self.confidence, share))

            lab.keep_core_in = str(self.store.root) if self.wishes.keep_core else None
            inquiry = Inquiry(lab, self.store, target, self.downloads, earlier=self._known(target))
            inquiry.is_width_free = self.jobs is None and not self.cluster
            inquiry.study(target)
            result = ask(inquiry)
        return masked(_close(inquiry, result))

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
        return known_about(self.store, target.report.run.start, target.death.fingerprint)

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


def _close(inquiry: Inquiry, result: Findings) -> Findings:
    """Stores the findings, and adds what they are about."""
    caveats = inquiry.lab.caveats()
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
