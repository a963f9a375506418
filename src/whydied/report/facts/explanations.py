"""The sentences for each kind of bug: what the code does, what shows it, and what to try."""

from typing import NamedTuple

from whydied.diagnose.attribution import called
from whydied.diagnose.bug import block_of, describe_source, is_by_canary, is_mapping, is_miscounted, may_be_reused
from whydied.diagnose.readings import ADVICE
from whydied.diagnose.readings.calls import name_of, place_of
from whydied.diagnose.run.builds import describe_build
from whydied.model import explanations as facts
from whydied.model.build import minor_of
from whydied.model.death import Death
from whydied.model.facts import Compared, Dropped
from whydied.model.stack import base_name
from whydied.model.wording import count
from whydied.read.symbols import readable
from whydied.report.facts import growth
from whydied.report.facts.notes import describe_flaw, of


class Sentences(NamedTuple):
    """What is said of one explanation."""

    does: str
    """The rest of a sentence that begins with the name of the code."""
    evidence: tuple[str | None, ...] = ()
    advice: str | None = None
    who: str = "Native code"
    """For when no code can be named."""
    misuse: str | None = None
    """The whole sentence for a package that is only misused, with `{}` for its name."""


def sentences(found: facts.Explanation, death: Death) -> Sentences:
    # A reading is worded as a lead. Its first sentence is the observation.
    seen = found.reading.sentence.partition(". ")[0].rstrip(".") + "." if found.reading else None
    match found:
        case facts.Killed():
            return _killed(found, death)
        case facts.Exhausted():
            return _exhausted(death)
        case facts.Hoard():
            return Sentences(growth.does(found), tuple(growth.evidence(found)), growth.advice(found), who="The suite")
        case facts.Confessed(kind="race"):
            return Sentences(
                "is called from several threads at once", (f"It printed: {found.message}",), _ONE_AT_A_TIME
            )
        case facts.Confessed():
            return Sentences("writes past the end of a fixed buffer", (f"It printed: {found.message}",))
        case facts.WithoutGil():
            checked = None if found.reading in death.readings else "With PYTHONMALLOC=debug, Python stopped that call."
            return Sentences("calls Python's C API without holding the GIL", (seen, checked), ADVICE["no-gil"])
        case facts.SmashedStack():
            return Sentences("writes over its own stack, up to a return address", (seen,), ADVICE["smashed-stack"])
        case facts.Uncaught():
            return _uncaught(found)
        case facts.MemoryBug():
            return _memory(found)
        case facts.Complained():
            return _complained(found)
        case facts.LostReferences():
            does = f"gives away references to {found.subject} that it does not own, until there are none"
            lost = f"That test lost {found.lost:,} references to {found.subject} that no object had held."
            others = (
                f"{count(found.other_tests, 'other test')} lost at least half as many." if found.other_tests else None
            )
            return Sentences(does, (f"Python said: {death.said[-1]}", lost if found.lost else None, others))
        case facts.Lifetime():
            return _lifetime(found, death)
        case facts.OutOfBounds(proof=Compared(flaw=flaw)) if flaw:
            return Sentences(
                "indexes out of bounds, in a function that is compiled with no checks",
                (f"With its indexes checked, {describe_flaw(flaw)}.",),
                "Correct the index.",
                who="Compiled code",
            )
        case facts.Race():
            inside = f", in {name_of(found.inside)}" if found.inside and found.inside.function else ""
            misuse = "Your code calls {} from several threads at once, and no release that was tried bears that"
            does = f"is not safe to call from several threads at once{inside}"
            return Sentences(does, (seen,), _ONE_AT_A_TIME, misuse=misuse)
        case facts.PoolRace():
            return Sentences(
                "has a race between the native threads that share the work of one call",
                (f"{found.threads} threads were in that code as it died, and a native pool's was at work.",),
                "Look for what the threads of the parallel part all write to. Give each its own, or take a lock.",
            )
        case facts.UnsafeFork():
            fails = "waits for ever" if death.cause == "hang" else "fails"
            threads = f"{count(found.threads, 'other Python thread')} ran at the fork." if found.threads else None
            return Sentences(
                f"{fails} in a forked child, which inherits its state and not its threads",
                (seen, threads),
                'Start the children with "spawn" or "forkserver", or fork before any thread starts.',
                misuse=f"Your code forks while {{}} is in use, which then {fails} in the child",
            )
        case facts.Deadlock(holds_gil=True):
            advice = "The native code should release the GIL before it waits."
            return Sentences("keeps the GIL while it waits, and another thread needs the GIL", (seen,), advice)
        case facts.Deadlock():
            return Sentences(
                "waits for something that can never come",
                (seen, found.awaited and f"It waits for {found.awaited}."),
                "Find what should have ended each wait, and take locks in one order everywhere.",
                who="A thread",
            )
        case facts.AtShutdown():
            return _at_shutdown(found, seen)
        case facts.Mismatch():
            sign = {
                "requirement": f"It requires {found.quote}, and {found.installed} is installed.",
                "warning": f"It had warned: {found.quote}",
                "numpy-1": f"{found.quote} was built for NumPy 1, and NumPy {found.installed} is installed.",
            }
            does = f"was built for another release of {found.dependency} than {found.installed}"
            return Sentences(does, (sign[found.sign],))
        case facts.BadBuild():
            does = "dies as it was built from source, and not as the wheel of the same release"
            return Sentences(does, (describe_build(found.build),))
        case facts.NewerPython():
            python = f"Python 3.{minor_of(found.python)}"
            cure = f"{found.supported_in} is the first release that survives, and the first tried that lists {python}."
            does = f"was built from source for {python}, which that release does not list as supported"
            return Sentences(does, (describe_build(found.build, found.python), found.supported_in and cure))
        case facts.Clash():
            return _clash(found)
    fails = {"hang": "never returns", "stack-overflow": "recurses until the stack runs out"}.get(death.cause, "crashes")
    return Sentences(f"{fails} on some input", (seen,), "Check the input before that call.")


_ONE_AT_A_TIME = "Give each thread its own objects, or hold a lock round the call."


def _uncaught(found: facts.Uncaught) -> Sentences:
    what = found.what + (f' ("{found.text}")' if found.text else "")
    thread = " in a thread of its own" if found.is_in_thread else ""
    advice = "Catch it in the thread, and pass it to the caller, as with std::exception_ptr." if thread else None
    evidence = (found.reading.sentence if found.reading else None,)
    return Sentences(f"throws {what}{thread}, and nothing catches it", evidence, advice or ADVICE["uncaught"])


def _clash(found: facts.Clash) -> Sentences:
    library, rival, what = base_name(found.library.path), base_name(found.rival.path), found.runtime or "a library"
    other, number = found.rival.distribution or "the environment", len(found.symbols)
    example = readable(found.symbols[0])
    symbols = example + (" and other symbols" if number > 1 else "")
    if found.is_bound:
        sign = f"The loader bound {symbols} of {library} to {rival}, in place of its own."
        return Sentences(f"runs {other}'s copy of {what} in place of its own", (sign,))
    sign = f"{library} and {rival} both define {count(number, 'symbol')}, such as {example}."
    return Sentences(f"and {other} each load a copy of {what}", (sign,))


def _killed(found: facts.Explanation, death: Death) -> Sentences:
    if death.sender and death.sender.in_run:
        whom = "its own process" if death.sender.pid == death.pid else "another process of the run"
        advice = "See why that line signals this process." if found.lines else None
        return Sentences(f"sends {death.signal} to {whom}", death.evidence[:1], advice, who="The suite")
    does = f"did not crash. {death.summary.replace('Sent', 'It was sent', 1)}"
    return Sentences(does, death.evidence[:1], death.advice, who="The process")


def _exhausted(death: Death) -> Sentences:
    if death.full_file_system:
        does = f"at {death.full_file_system} had no room for a mapped file"
        return Sentences(does, (f"{death.summary}.",), death.advice, who="The file system")
    resource = death.limit.resource if death.limit else death.cause.removesuffix("-exhaustion").removeprefix("out-of-")
    resource = "GPU memory" if death.cause == "gpu-out-of-memory" else resource.replace("-", " ")
    does = f"uses up the {resource} that the process may have"
    return Sentences(does, (f"{death.summary}.", death.blame), death.advice, who="The suite")


def _memory(found: facts.MemoryBug) -> Sentences:
    bug, block = found.bug, block_of(found.bug) if found.bug.size is not None else "a block"
    where = "after that test" if is_by_canary(bug) else "there"
    stopped = f"The memory checker stopped it {where}"
    evidence = [
        f"{stopped} in {of(found.seen_in.count)} trials." if found.seen_in else f"A memory checker stopped it {where}."
    ]
    if found.seen_in and found.is_shown and not found.proof:
        evidence.append("The process had died in that very call.")
    if bug.allocated and may_be_reused(bug):
        evidence.append(f"The block was allocated in {bug.allocated.test}, and a pool may have passed it on since.")
    misuse = advice = None
    if bug.kind == "uninitialized" and bug.allocated:
        evidence.append(describe_source(bug))
    if found.miscount and found.miscount.kind == "native":
        does = f"uses a borrowed reference to {block} after the owner has dropped it"
        evidence.append(f"It borrows the reference at {place_of(found.miscount)}, and does not count it.")
        advice = f"Call Py_INCREF after {place_of(found.miscount)}, and Py_DECREF after the last use."
    elif found.miscount:
        does = f"loses count of a reference, so {block} is freed while in use"
        evidence.append(f"The call at {place_of(found.miscount)} left it with more references than it had counted.")
        advice = "Look for a missing Py_INCREF, or one Py_DECREF too many, in the native function that is called there."
    elif found.kind == "refcount":
        does = f"releases a reference that it does not own, so {block} is freed while in use"
        advice = "Look for a missing Py_INCREF, or one Py_DECREF too many, in native code that handled this object."
    elif found.kind == "shutdown":
        does = f"uses {block} that the shutdown has freed"
    elif bug.kind == "invalid-free":
        does = f"frees {block} twice" if bug.freed and not bug.offset else "frees a pointer that is no block's start"
    elif bug.kind == "uninitialized":
        does = "uses a value that was never written"
        advice = "Set every field after malloc, realloc or new, or use calloc."
    elif bug.kind == "overflow":
        verb = {"read": "reads", "write": "writes"}.get(bug.access or "", "reaches")
        does = f"{verb} {'before the start' if (bug.offset or 0) < 0 else 'past the end'} of {block}"
    elif bug.freed_by in ("drop", "collector") and not bug.object:
        does = f"goes on using {block} after the object that owned it is gone"
        misuse = f"Your code drops the owner of {block}, and {{}} then uses the block"
        advice = "Keep the object that owns the block alive for as long as the block is used."
    elif is_miscounted(bug) and not called(bug.freed.stack if bug.freed else ()):
        does = f"goes on using {block} after Python has dropped the last counted reference to it"
        advice = "Look for a missing Py_INCREF where the native code gets or keeps this object."
    elif _only_uses(found):
        does = f"goes on using {block} after it has been {'unmapped' if is_mapping(bug) else 'freed'}"
        advice = "Copy the data before that, or release it only after its last use."
    else:
        does = f"{'unmaps' if is_mapping(bug) else 'frees'} {block} that is still in use"
    return Sentences(does, tuple(evidence), advice, misuse=misuse)


def _only_uses(found: facts.MemoryBug) -> bool:
    """Whether the package that is named was seen to use the block, and not to free it."""
    name, sites = found.owner.distribution if found.owner else None, (found.bug.used, found.bug.freed)
    uses, frees = (site is not None and any(frame.distribution == name for frame in site.stack) for site in sites)
    return name is not None and uses and not frees


def _complained(found: facts.Complained) -> Sentences:
    complaint, bug = found.complaint, found.complaint.bug
    where = "" if complaint.tool == "valgrind" else ", on a scratch build of your project"
    seen = f"{complaint.tool} reported it there{where}: {complaint.message.rstrip('.')}."
    if bug is None and found.kind == "race":
        advice = "Give each thread its own copy of what those lines touch, or hold a lock round them."
        return Sentences("lets two threads touch the same memory at once, with no lock", (seen,), advice)
    if bug is None:
        return Sentences(f"has undefined behaviour ({complaint.message})", (seen,))
    name = f"the variable {complaint.variable}" + (f" ({count(bug.size, 'byte')})" if bug.size else "")
    does = _memory(facts.MemoryBug(kind=found.kind, bug=bug)).does
    if complaint.variable and bug.kind == "use-after-free":
        does = f"uses {name} after its scope has ended"
    elif complaint.variable:
        does = f"{does.partition(' of ')[0]} of {name}"
    return Sentences(does, (seen,))


def _lifetime(found: facts.Lifetime, death: Death) -> Sentences:
    dropped = found.dropped
    what = f"{'an' if dropped.type[0] in 'AEIOaeio' else 'a'} {dropped.type}"
    advice = f"Keep the {dropped.type} alive for as long as that. If nothing should need it, look at its finalizer."
    when = "while native code still needs it, or something that goes with it"
    if found.is_in_finalizer:
        when = "while its finalizer still has to wait" if death.cause == "hang" else "while it is still in use"
        advice = f"Stop or close what uses the {dropped.type} before it is dropped, or keep a reference until then."
    if found.is_in_finalizer and dropped.is_on_other_thread:
        when = "on another thread than the one that made it"
        advice = f"Close the {dropped.type} and drop it on the thread that made it, and keep it out of cycles."
    said = f"It printed: {death.said[-1]}" if death.cause == "failed-check" and death.said else None
    does = f"lets {what} be finalized {when}"
    return Sentences(does, (said,), advice, misuse=f"Your code lets {what} of {{}} be finalized {when}")


def describe_drop(dropped: Dropped) -> str:
    how = {
        "scope": f"when {dropped.function}() returned",
        "temporary": "at the end of that statement, since nothing kept it",
        "del": "by a del",
        "rebinding": "when what held it was given another value",
        "collector": "by the garbage collector",
        "shutdown": "as Python shut down",
        "release": "when its last reference went",
    }[dropped.by]
    place = f", at {place_of(dropped.at)}" if dropped.at and dropped.by != "temporary" else ""
    thread = ", on another thread" if dropped.is_on_other_thread else ""
    cycle = f" A cycle had held it: {dropped.cycle}." if dropped.cycle else ""
    return f"The {dropped.type} made at {place_of(dropped.made)} was finalized {how}{place}{thread}.{cycle}"


def _at_shutdown(found: facts.Explanation, seen: str | None) -> Sentences:
    match found.reading.kind if found.reading else None:
        case "daemon-at-shutdown":
            return Sentences(
                "is still running in a thread when the process shuts down",
                (seen, found.test and "That test started the thread."),
                "Stop that thread and join it before the process exits, as in a fixture's teardown."
                if any(line.role == "started" for line in found.lines)
                else "Let that work finish, or cancel it and wait for it, before the test ends.",
            )
        case "after-python":
            return Sentences("uses Python at the exit, after Python has gone", (seen,), ADVICE["after-python"])
        case "exit-hook":
            advice = "Look at the code that registered the hook, and at what was closed before it ran."
            return Sentences("fails in an exit hook, while the process shuts down", (seen,), advice)
        case "finalizer":
            advice = "Close that object in the test that makes it, and do not leave it to the shutdown."
            return Sentences("fails in a finalizer, while the process shuts down", (seen,), advice)
    return Sentences("fails while the process shuts down", ("Every test had ended.",))
