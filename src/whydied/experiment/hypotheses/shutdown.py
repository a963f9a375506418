"""Who left the thread or the hook that died as the process shut down?"""

import linecache
import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.identity import may_be_damage, strikes_anyone
from whydied.diagnose.run.lingering_threads import started_by_hand
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import AtShutdown
from whydied.model.facts import Order, Reproducer
from whydied.model.run import Survivor, Survivors
from whydied.model.stack import Frame, Stack
from whydied.model.watch import Watch
from whydied.stacks.source import Sources

_MAKES_A_THREAD = re.compile(r"(Thread|Timer)\w*\(|daemon")
_LOOK_BACK = 12


def steps(inquiry: Inquiry) -> Iterator[Step]:
    death, best = inquiry.death, inquiry.known.reproducer
    if inquiry.reading("daemon-at-shutdown"):
        order = inquiry.known.latest(Order)
        yield Step("shutdown", lambda: [_in_a_thread(inquiry, order)], detail=order and order.culprits)
    # The interpreter's own shutdown also meets whatever a test has broken, so the checker goes first.
    is_in_code = inquiry.reading("exit-hook", "finalizer") or attribution.inside(death.stack)
    is_own_doing = is_in_code and not strikes_anyone(death) and death.cause != "hang"
    if best and death.phase == "shutdown" and is_own_doing and not inquiry.known.explanation:
        seconds = inquiry.seconds(inquiry.spec_of(best), inquiry.tries_to_die(best))
        run = partial(_in_a_hook, inquiry, best)
        yield Step("shutdown", run, 0.05 if may_be_damage(death) else 0.2, seconds, detail="hook")


def _in_a_thread(inquiry: Inquiry, order: Order | None) -> AtShutdown:
    """The tracer saw each thread start. But a library's thread works for any test, so only a search can blame one."""
    death, target = inquiry.death, inquiry.target
    is_bystander = death.thread == death.pid  # it met what another thread had left half done
    test, creator = _left_running(inquiry) if is_bystander else thread_origin(inquiry)
    is_needed = order is not None and (order.verdict == "alone" if test is None else test in order.culprits)
    is_blamed = is_needed or started_by_hand(creator) is not None
    started = attribution.own_line(creator) if is_blamed else None
    starts = Sources().with_code(attribution.distinct([started and _maker(started), started]))
    return AtShutdown(
        kind="shutdown",
        owner=target.owner(death.stack) or target.owner(creator),
        where="project" if is_bystander and started else attribution.whose(death.stack, target.directory),
        test=test if is_blamed else None,
        lines=attribution.with_roles(("started", starts), ("called", attribution.own_lines(death.stack))),
        inside=attribution.inside(death.stack),
        reading=inquiry.reading("daemon-at-shutdown"),
    )


def _in_a_hook(inquiry: Inquiry, best: Reproducer) -> Iterator[AtShutdown]:
    death, reading, hook = inquiry.death, inquiry.reading("exit-hook", "finalizer"), None
    if reading and reading.kind == "exit-hook":
        inquiry.lab.say("Looking for the line that registered the hook.")
        trial = inquiry.watch(best, Watch(origins=True))
        hook = next((each for each in reversed(trial.observations) if each.kind == "hook" and trial.deaths), None)
    registered = attribution.own_lines(hook.stack if hook else ())
    yield AtShutdown(
        kind="shutdown",
        owner=inquiry.target.owner(death.stack),
        where=attribution.whose(death.stack, inquiry.target.directory),
        test=hook.test if hook else None,
        lines=attribution.with_roles(("started", registered), ("called", attribution.own_lines(death.stack))),
        inside=attribution.inside(death.stack),
        reading=reading,
    )


def thread_origin(inquiry: Inquiry) -> tuple[str | None, Stack]:
    """The test in which the thread that died was started, and the stack that started it."""
    return next((origin for thread, origin in _origins(inquiry) if thread.id == inquiry.death.thread), (None, ()))


def _left_running(inquiry: Inquiry) -> tuple[str | None, Stack]:
    """The same for the threads that the project's code left running into the exit, if all have one origin."""
    tests = inquiry.target.journal.tests if inquiry.target.journal else []
    last = max((test.end or 0 for test in tests), default=0)
    left = {
        origin for thread, origin in _origins(inquiry) if (thread.ended or last) >= last and started_by_hand(origin[1])
    }
    return left.pop() if len(left) == 1 else (None, ())


def _origins(inquiry: Inquiry) -> Iterator[tuple[Survivor, tuple[str | None, Stack]]]:
    target = inquiry.target
    for event in target.evidence.all(Survivors) if target.evidence else ():
        for thread in event.threads if event.pid == inquiry.death.pid else ():
            test = target.journal.position(thread.born).test if target.journal else None
            creator = event.creators[thread.creator] if thread.creator is not None else ()
            yield thread, (test.id if test else None, target.owners.annotate(creator))


def _maker(started: Frame) -> Frame | None:
    """The line that made the thread says whether it is a daemon, and is seldom far above the one that starts it."""
    last = started.line or 0
    lines = range(last, max(last - _LOOK_BACK, 0), -1)
    number = next((n for n in lines if _MAKES_A_THREAD.search(linecache.getline(started.path, n))), None)
    return replace(started, line=number, code=None, values={}) if number else None
