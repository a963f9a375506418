"""Does it need a fork?"""

from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import racing_lines
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.settings import spawning
from whydied.model.explanations import UnsafeFork
from whydied.model.facts import Change, Fact, Reproducer
from whydied.model.watch import Watch


def steps(inquiry: Inquiry) -> Iterator[Step]:
    death, best = inquiry.death, inquiry.known.plain_reproducer
    has_child = any(each.role == "child" for each in inquiry.target.deaths)
    is_busy = inquiry.reading("spinning") or (racing_lines(death) and not has_child)
    is_stuck = death.cause == "hang" and (death.role == "child" or not is_busy)
    is_forked = death.role == "child" and not death.command and death.cause not in BYSTANDER_CAUSES
    if best and (is_stuck or is_forked or death.cause == "unsafe-fork"):
        seconds = inquiry.seconds_to_compare(best) if has_child else inquiry.seconds(inquiry.spec_of(best))
        yield Step("fork", partial(_look, inquiry, best), 3 if has_child else 0.2, seconds, "Looking at what it forks.")


def _look(inquiry: Inquiry, best: Reproducer) -> Iterator[Fact]:
    target, trial = inquiry.target, inquiry.watch(best, Watch(origins=True))
    if not (forks := [each for each in trial.observations if each.kind == "forked"]):
        return
    fork = next((each for each in reversed(forks) if each.test == inquiry.death.test), forks[-1])
    children = [each for each in (*target.deaths, *trial.deaths) if each.role == "child"]
    wait = next((each for child in children for each in child.readings if each.kind == "forked-wait"), None)
    child = next((each for each in children if each.readings), children[0] if children else None)
    stack = child.stack if child else ()
    explain = partial(
        UnsafeFork,
        kind="unsafe-fork",
        threads=fork.number,
        owner=target.owner(stack),
        where="project",
        test=fork.test,
        lines=attribution.with_roles(
            ("started", attribution.own_lines(fork.stack)),
            ("waits" if wait else "called", attribution.own_lines(stack)),
        ),
        inside=attribution.inside(stack),
        reading=wait,
    )
    if wait:  # a child with one thread that waits for a lock can only have inherited it
        yield explain()
    if any("/multiprocessing/" in frame.path for frame in fork.stack):
        inquiry.lab.say("It forks, so: does it die with spawn?")
        setting = spawning(inquiry.spec_of(best))
        yield (result := inquiry.compare(Change("spawn", (setting.culprit,), setting.apply), best))
        if result.verdict == "cured":
            yield explain(proof=result)
