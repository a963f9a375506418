"""Turns the facts of one death, from a run or from a log, into its explanation."""

from msgspec.structs import replace

from whydied.diagnose.causes import find_cause
from whydied.diagnose.clues import Clues
from whydied.diagnose.fingerprint import fingerprint
from whydied.diagnose.frames import library
from whydied.diagnose.messages import recognise, stderr_excerpt, stderr_lines
from whydied.diagnose.readings import ADVICE, read_stacks
from whydied.model.death import Death
from whydied.model.signals import FAULTS
from whydied.read.crash.asan import read_bug


def explain(clues: Clues) -> Death:
    lines = stderr_lines(clues.death.last_words)
    matched_message = recognise(lines)
    bug = clues.death.bug or read_bug(clues.death.last_words)
    clues = replace(
        clues,
        matched_message=matched_message,
        death=replace(clues.death, said=stderr_excerpt(lines, matched_message), bug=bug),
    )
    verdict = find_cause(clues)
    excerpt, evidence = stderr_excerpt(lines, verdict.matched_message), list(verdict.evidence)
    came_without_warning = clues.signal in FAULTS or verdict.cause in ("killed", "hang", "out-of-memory")
    if clues.shared_words and came_without_warning and not verdict.matched_message:
        excerpt = ()  # the lines are just the runner's or a neighbour's
    if clues.shared_words and excerpt and clues.death.role != "main":
        evidence.append("Other processes write to the same stderr, so the last words may be theirs.")
    if matched_message and not verdict.matched_message and matched_message.line not in excerpt:
        evidence.append(f"Shortly before, this was printed: {matched_message.line}")
    if clues.signal != clues.death.signal:
        evidence.append(f"The first signal was {clues.signal}. The final status came while a handler was running.")
    death = replace(
        clues.death,
        cause=verdict.cause,
        summary=verdict.summary,
        advice=verdict.advice,
        limit=verdict.limit,
        said=excerpt,
        library=library(clues.death.stack),
        evidence=(*evidence, *clues.death.evidence),
    )
    is_exact = bool(verdict.matched_message or bug or death.full_file_system)
    death = _with_readings(replace(clues, death=death), keep_advice=is_exact and bool(verdict.advice))
    return replace(death, fingerprint=fingerprint(death, verdict.matched_message))


def _with_readings(clues: Clues, *, keep_advice: bool) -> Death:
    """The advice for a known message is more exact than that for a kind of stack."""
    death, readings = clues.death, read_stacks(clues)
    if death.bug or replace(death, readings=readings).shows_mistake:  # these only infer what has been seen
        readings = tuple(each for each in readings if each.kind not in ("earlier-damage", "freed-object"))
    return replace(
        death,
        readings=readings,
        evidence=(*death.evidence, *(reading.sentence for reading in readings)),
        advice=ADVICE[readings[0].kind] if readings and not keep_advice else death.advice,
    )
