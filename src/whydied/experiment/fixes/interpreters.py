"""Does another release or build of Python survive, with the same packages?"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, get_args

from msgspec.structs import replace
from packaging.version import Version

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import is_installed, layer
from whydied.diagnose.identity import may_be_damage, strikes_anyone
from whydied.experiment.deps.pythons import Python
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.fixes.releases import DOWNLOAD_SECONDS, is_worth_fixing
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.lab import Invalid
from whydied.model.facts import FIXES, PYTHONS, AlsoSeen, Change, CleanCheck, Compared, Flaw, Reproducer
from whydied.model.finding import Culprit
from whydied.model.side import Side
from whydied.model.signals import CRASHES
from whydied.model.spec import MOST_SPARED, MemoryCheck
from whydied.model.stack import base_name
from whydied.read.packages.entry import parse_version

Choice = Literal["patch", "gil", "next", "previous"]
"""The newest patch release, the same release with the GIL, and the minor releases on either side."""
_OLDEST_MINOR = 8
_FAULTS = ("memory-fault", "failed-check", "stack-overflow", "arithmetic-fault")


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known, best, report = inquiry.known, inquiry.known.reproducer, inquiry.target.report
    version = parse_version((report.run.python or "").rstrip("+")) if report and report.run else None
    found = known.explanation
    if not (best and version and is_worth_fixing(inquiry)) or (found and found.where):
        return
    if any(each.change.kind in PYTHONS and each.verdict == "cured" for each in known.all(Compared)):
        return
    has_fix = known.remedy and known.remedy.change.kind in FIXES
    is_inside = _is_in_interpreter(inquiry) and not (found and found.kind in ("shutdown", "race"))
    is_young = version.micro == 0
    worths: dict[Choice | Version, float] = {}
    if (good := _good_version(inquiry)) and good != version and not known.curing_releases:
        worths[good] = 1.2
    if is_inside or (is_young and not has_fix):
        worths["patch"] = 2 if is_inside and is_young else 1
    elif not (found or has_fix or inquiry.death.cause in BYSTANDER_CAUSES or _is_projects(inquiry)):
        worths["patch"] = 0.03
    if not has_fix and (version.is_prerelease or (is_inside and not found)):
        worths |= {"next": 0.12, "previous": 0.1}
    if inquiry.target.is_free_threaded and not known.remedy:
        worths["gil"] = 0.1
    seconds = DOWNLOAD_SECONDS + inquiry.seconds_to_compare(best)
    is_provoked = bool(best.workload.provokers)  # a comparison that was too slow may then be quick
    for choice, worth in worths.items():
        yield Step("python", partial(_try_choice, inquiry, best, choice), worth, seconds, detail=(choice, is_provoked))


def among(inquiry: Inquiry, best: Reproducer, given: Sequence[Python]) -> Iterator[Compared]:
    """Tries each of those that the user gave, or else the usual ones until one cures it."""
    with inquiry.lab.until_stopped():
        for python in given:
            yield _try(inquiry, best, python)
        for choice in () if given else get_args(Choice):
            for result in _try_choice(inquiry, best, choice):
                yield result
                if result.verdict == "cured":
                    return


def _good_version(inquiry: Inquiry) -> Version | None:
    side = inquiry.good.side if inquiry.good else None
    facts = side.facts.get("interpreter", {}) if isinstance(side, Side) else {}
    return parse_version(facts.get("python", "").rstrip("+"))


def _is_projects(inquiry: Inquiry) -> bool:
    return attribution.whose(inquiry.death.stack, inquiry.target.directory) == "project"


def _is_in_interpreter(inquiry: Inquiry) -> bool:
    """Whether the fault lies in the code of CPython or of its standard library, and is not just found there."""
    death = inquiry.death
    frame = next((each for each in death.stack if layer(each) != "system"), None)
    is_inside = frame is not None and frame.kind == "native" and layer(frame) in ("interpreter", "stdlib")
    return is_inside and death.cause in _FAULTS and not strikes_anyone(death) and not _is_projects(inquiry)


def _try_choice(inquiry: Inquiry, best: Reproducer, choice: Choice | Version) -> Iterator[Compared]:
    """The first interpreter of that kind with which the tests can be run, and why those before it could not."""
    own = inquiry.other_python
    step = {"next": 1, "previous": -1}.get(str(choice), 0)
    minor = choice.minor if isinstance(choice, Version) else own.version.minor + step
    if minor < _OLDEST_MINOR or (choice == "gil" and not own.is_free_threaded):
        return
    release = str(choice) if isinstance(choice, Version) and minor == own.version.minor else f"3.{minor}"
    release = str(own.version) if choice == "gil" else release
    is_free_threaded = own.is_free_threaded and choice != "gil"
    name, is_listed = release + "t" * is_free_threaded, False
    for python in own.find(release, is_free_threaded=is_free_threaded):
        is_listed = True
        if isinstance(python, Unavailable):
            yield _untried(inquiry, best, name, str(python))
        elif choice != "patch" or python.version > own.version:
            yield (result := _try(inquiry, best, python))
            if result.verdict != "invalid":
                return
    if not is_listed and choice != "patch":
        reason = "no download of it is offered" if inquiry.downloads else "--no-downloads forbids fetching it"
        yield _untried(inquiry, best, name, f"it is not installed, and {reason}")


def _try(inquiry: Inquiry, best: Reproducer, python: Python) -> Compared:
    own = inquiry.other_python
    inquiry.lab.say(f"Trying Python {python.name}.")
    start = inquiry.lab.clock()
    try:
        move = own.mover(python)
    except Unavailable as error:
        return _untried(inquiry, best, python.name, str(error))
    inquiry.lab.pause_at += inquiry.lab.clock() - start  # a download is no sign of a step that overruns
    doubt, culprit = _doubt(inquiry, python), Culprit("python", python.name, own.name)
    install, whole = own.for_the_user(python, inquiry.target.trial())
    result = inquiry.compare(Change("other-python" if doubt else "python", (culprit,), move, doubt, install), best)
    if result.verdict == "cured" and not doubt and _may_hide_damage(inquiry, best):
        result = dataclasses.replace(result, change=result.change._replace(kind="other-python", name="other-heap"))
    return dataclasses.replace(result, command=result.command and f"{install} && {inquiry.command(whole)}")


def _untried(inquiry: Inquiry, best: Reproducer, name: str, reason: str) -> Compared:
    change = Change("other-python", (Culprit("python", name, inquiry.other_python.name),), lambda spec: spec)
    return Compared(change=change, verdict="invalid", workload=best.workload, flaw=Flaw("unusable", detail=reason))


def _doubt(inquiry: Inquiry, python: Python) -> str | None:
    """Why a cure by this Python would not show the bug to be the interpreter's, as the kind of a note."""
    own = inquiry.other_python
    if own.is_free_threaded and not python.is_free_threaded:
        return "gil-hides"
    if not _runs_other_native_code(inquiry):
        return None
    if not own.has_same_abi(python):
        return "other-builds"
    return "other-layout" if inquiry.death.signal in CRASHES and not _is_in_interpreter(inquiry) else None


def _runs_other_native_code(inquiry: Inquiry) -> bool:
    """Where the libraries were not seen, it may."""
    libraries, directory = inquiry.target.libraries, inquiry.target.directory
    return not libraries or any(
        is_installed(each) or attribution.is_own_native(each, directory) or "_ctypes." in base_name(each.path)
        for each in libraries
    )


def _may_hide_damage(inquiry: Inquiry, best: Reproducer) -> bool:
    """Another interpreter has another heap layout. The checker sees damage even in a trial that survives it."""
    known = inquiry.known
    is_checked = best.workload.check or known.latest(CleanCheck)
    if is_checked or not (may_be_damage(inquiry.death) and _runs_other_native_code(inquiry)):
        return False
    if not inquiry.target.spec.trace:
        return True
    harmless = {each.death.bug.size for each in known.all(AlsoSeen) if each.death.bug}
    check = MemoryCheck(spare=tuple(sorted(filter(None, harmless)))[:MOST_SPARED])
    inquiry.lab.say("Running it under the memory checker, since another Python may only hide damage.")
    inquiry.lab.pause_at = math.inf
    try:
        trial = inquiry.lab.look(inquiry.spec(replace(best.workload, check=check)))
    except Invalid:
        return True
    return not trial.guarded or bool(trial.guarded.gaps) or any(death.bug for death in trial.deaths)
