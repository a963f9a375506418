"""Turns the facts of one death, from a run or from a log, into its explanation."""

from msgspec.structs import replace

from whydied.diagnose.causes import find_cause
from whydied.diagnose.clues import Clues
from whydied.diagnose.fingerprint import fingerprint
from whydied.diagnose.frames import library
from whydied.diagnose.messages import quote, recognise, spoken_lines
from whydied.diagnose.readings import ADVICE, read_stacks
from whydied.model.death import Death
from whydied.model.signals import FAULTS
from whydied.read.crash.asan import read_bug


def explain(clues: Clues) -> Death:
    lines = spoken_lines(clues.death.last_words)
    heard = recognise(lines)
    bug = clues.death.bug or read_bug(clues.death.last_words)
    clues = replace(clues, heard=heard, death=replace(clues.death, said=quote(lines, heard), bug=bug))
    verdict = find_cause(clues)
    said, evidence = quote(lines, verdict.heard), list(verdict.evidence)
    came_without_warning = clues.signal in FAULTS or verdict.cause in ("killed", "hang", "out-of-memory")
    if clues.shared_words and came_without_warning and not verdict.heard:
        said = ()  # the lines are just the runner's or a neighbour's
    if clues.shared_words and said and clues.death.role != "main":
        evidence.append("Other processes write to the same stderr, so the last words may be theirs.")
    if heard and not verdict.heard and heard.line not in said:
        evidence.append(f"Shortly before, this was printed: {heard.line}")
    if clues.signal != clues.death.signal:
        evidence.append(f"The first signal was {clues.signal}. The final status came while a handler was running.")
    death = replace(
        clues.death,
        cause=verdict.cause,
        summary=verdict.summary,
        advice=verdict.advice,
        limit=verdict.limit,
        said=said,
        library=library(clues.death.stack),
        evidence=(*evidence, *clues.death.evidence),
    )
    is_exact = bool(verdict.heard or bug or death.full_file_system)
    death = _with_readings(replace(clues, death=death), keep_advice=is_exact and bool(verdict.advice))
    return replace(death, fingerprint=fingerprint(death, verdict.heard))


def _with_readings(clues: Clues, *, keep_advice: bool) -> Death:
    """The advice for a known message is more exact than that for a kind of stack."""
    death, readings = clues.death, read_stacks(clues)
    if death.bug:  # the checker saw what these only infer
        readings = tuple(each for each in readings if each.kind not in ("earlier-damage", "freed-object"))
    return replace(
        death,
        readings=readings,
        evidence=(*death.evidence, *(reading.sentence for reading in readings)),
        advice=ADVICE[readings[0].kind] if readings and not keep_advice else death.advice,
    )
