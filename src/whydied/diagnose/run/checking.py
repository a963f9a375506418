"""How much a run under the memory checker did check, so that a clean one means no more than it should."""

from collections import Counter
from collections.abc import Iterator

from whydied.model.bug import Gap, Guarded, LeftOut
from whydied.model.death import Death
from whydied.model.journal import Checked
from whydied.model.run import Ending, Evidence, Launched, Stacks
from whydied.model.wording import count
from whydied.probe.protocol import is_chosen

_PROBLEMS = {
    "unloaded": "The memory checker was not preloaded in {}, so nothing was checked there. "
    "Was LD_PRELOAD cleared, or has that Python a sanitizer?",
    "refused": "The memory checker could not reserve its addresses in {}, so nothing was checked there.",
    "other-allocator": "Another allocator serves malloc in {}, so nothing was checked there.",
    "pymalloc": "Python's own objects were not guarded in {}, because PYTHONMALLOC was changed or ignored.",
    "frames": "The memory checker cannot read the frames of this Python. In {}, it guarded blocks only during tests, "
    "and knows only their native stacks.",
    "mimalloc": "Python is free-threaded in {}, and keeps its objects and PyMem_Malloc's blocks from malloc. "
    "The memory checker guarded only native blocks there.",
    "free-threaded": "Python is free-threaded in {}. The memory checker guarded only native blocks there, "
    "only during tests, and knows only their native stacks.",
}
_UNSEEN: dict[LeftOut, str] = {
    "small-objects": "Python's small objects",
    "outside-tests": "what was allocated outside tests",
    "other-tests": "what other tests allocated",
    "other-sizes": "blocks of other sizes",
    "other-packages": "what other packages allocated",
    "spared": "the blocks that it spared",
}


def guarded_in(evidence: Evidence) -> Guarded | None:
    check = evidence.started.spec.check_memory
    if not check:
        return None
    checked = _processes(evidence)
    problems, blocks = {each.problem for each in checked}, sum(each.guarded for each in checked)
    tests = (test.id for journal in evidence.journals for test in journal.tests)
    ran_chosen_test = not check.tests or any(is_chosen(test, frozenset(check.tests)) for test in tests)
    gaps: dict[Gap, bool] = {
        "not-started": not checked,
        "untraced": not any(launched.traced for launched in evidence.all(Launched)),
        "unloaded": "unloaded" in problems,
        "refused": "refused" in problems,
        "other-allocator": "other-allocator" in problems,
        "over-budget": any(each.over_budget for each in checked),
        "too-large": any(each.too_large for each in checked),
        "nothing-chosen": not ran_chosen_test or bool((check.sizes or check.packages) and not blocks),
        "misaligned": bool(check.no_slack or check.exact) and _has_alignment_fault(evidence),
    }
    left_out: dict[LeftOut, object] = {
        "small-objects": check.light or problems & {"pymalloc", "mimalloc", "free-threaded"},
        "outside-tests": problems & {"frames", "free-threaded"},
        "other-tests": check.tests,
        "other-sizes": check.sizes,
        "other-packages": check.packages,
        "spared": check.spare or check.tolerate == "all",
    }
    return Guarded(
        blocks=blocks,
        gaps=tuple(gap for gap, holds in gaps.items() if holds),
        left_out=tuple(kind for kind, holds in left_out.items() if holds),
    )


def _processes(evidence: Evidence) -> list[Checked]:
    """A journal's counts are from the end of a test, so those read from a dying process replace them."""
    at_death = {ending.pid: ending.checked for ending in evidence.all(Ending) if ending.checked}
    processes = []
    for journal in evidence.journals:
        if noted := journal.checked:
            last = at_death.pop(journal.pid, noted)
            processes.append(Checked(last.guarded, last.over_budget, last.too_large, noted.problem))
    return [*processes, *at_death.values()]


def checking_remarks(evidence: Evidence, deaths: list[Death]) -> Iterator[str]:
    check, guarded = evidence.started.spec.check_memory, guarded_in(evidence)
    if not check or not guarded:
        return
    if "not-started" in guarded.gaps:
        yield "No Python loaded our probe (python -I or -E?), so the memory checker never started."
        return
    if "untraced" in guarded.gaps:
        yield 'Nothing could be traced, so what the memory checker saw could not be read. See "whydied doctor".'
        return
    checked = _processes(evidence)
    problems = Counter(each.problem for each in checked)
    for problem, text in _PROBLEMS.items():
        if problems[problem]:
            yield text.format(count(problems[problem], "process", "processes"))
    if over_budget := sum(each.over_budget for each in checked):
        yield (
            f"{count(over_budget, 'block')} went unguarded, because too many were live at once or the program had "
            "limited its memory. A bug may hide in those. Guard fewer blocks, or run fewer tests at a time."
        )
    if too_large := sum(each.too_large for each in checked):
        yield f"{count(too_large, 'block')} went unguarded, because of a very large size or alignment."
    if "misaligned" in guarded.gaps:
        yield "Blocks without slack lose their alignment. Code that counts on it dies with a fault like this one."
    if "nothing-chosen" in guarded.gaps:
        yield "Nothing that ran was among what the memory checker was to guard."
    elif check.tolerate == "all":
        yield f"The memory checker padded {count(guarded.blocks, 'block')}, and looked for no bad access."
    elif problems.keys() - set(guarded.gaps) and not any(death.bug for death in deaths):
        among = "" if deaths else f" in {count(guarded.blocks, 'guarded block')}"
        unseen = [
            *(_UNSEEN[kind] for kind in guarded.left_out),
            *([] if check.underflow else ["reads before a block (--check-underflow)"]),
            *(["reads past a block's end"] if check.underflow or check.tolerate else []),
        ]
        yield (
            f"The memory checker saw no bad access{among}. "
            f"It cannot see {', '.join(unseen)}, the stack, a library's own pools, or what imports allocated."
        )


def _has_alignment_fault(evidence: Evidence) -> bool:
    """x86-64 gives a SIGSEGV with no address for a misaligned access, and Arm gives a SIGBUS."""
    explained = {stacks.ending for stacks in evidence.all(Stacks) if stacks.bug}
    faults = (each.delivery for each in evidence.all(Ending) if each.delivery and each.id not in explained)
    return any(fault.signal == "SIGBUS" or (fault.signal, fault.address) == ("SIGSEGV", None) for fault in faults)
