"""Was an extension built for another release of what it uses?"""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from whydied.diagnose import attribution
from whydied.diagnose.frames import is_installed
from whydied.experiment.candidates import imported
from whydied.experiment.deps.index import is_version
from whydied.experiment.fixes.releases import DOWNLOAD_SECONDS, try_release
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import Mismatch
from whydied.model.facts import Fact, Reproducer
from whydied.model.signals import CRASHES
from whydied.model.stack import base_name

_SIZE_CHANGED = re.compile(r"(\w+)[\w.]* size changed.*Expected \d+ from C header, got \d+")
_OLD_NUMPY, _NEW_NUMPY = re.compile(rb"numpy\.core\.(multiarray|_multiarray_umath)\0"), b"numpy._core"
_LARGEST_READ = 256 << 20


def steps(inquiry: Inquiry) -> Iterator[Step]:
    if inquiry.death.signal not in CRASHES:
        return
    yield Step("binaries", lambda: {each.dependency: each for each in reversed([*_signs(inquiry)])}.values())
    if (best := inquiry.known.plain_reproducer) is None:
        return
    signs = inquiry.known.all(Mismatch)
    for sign in signs if inquiry.downloads and not any(each.is_shown for each in signs) else ():
        says = f"A package expects {sign.dependency}{sign.wanted}, so: does it die with that?"
        seconds = DOWNLOAD_SECONDS + inquiry.seconds_to_compare(best)
        yield Step("binaries", partial(_try_a_fit, inquiry, sign, best), 8, seconds, says, sign.dependency)


def _signs(inquiry: Inquiry) -> Iterator[Mismatch]:
    """Each is a lead until a release that fits cures the death."""
    target, death = inquiry.target, inquiry.death
    frames = [frame for frame in attribution.called(death.stack) if frame.distribution and is_installed(frame)]
    frames = [frame for frame in frames if not attribution.is_carrier(frame)] or imported(target, inquiry.known)[:1]
    installed = target.report.run.packages if target.report and target.report.run else {}
    lines = attribution.with_roles(("called", attribution.dying_lines(death)))
    lead = partial(Mismatch, kind="abi-mismatch", is_shown=False, lines=lines, inside=attribution.inside(death.stack))
    for broken in death.broken_requirements:
        user = next((frame for frame in frames if frame.distribution == broken.package), None)
        if user and (name := broken.dependency) in target.native_packages:
            wanted, has = str(Requirement(broken.requirement).specifier), installed.get(name, "")
            yield lead(
                owner=user, dependency=name, installed=has, wanted=wanted, sign="requirement", quote=broken.requirement
            )
    for record in death.lost_output:
        if frames and (changed := _SIZE_CHANGED.search(record.text)):
            for used in target.owners.of_module(changed[1])[:1]:
                if (name := str(used.distribution)) != frames[0].distribution and is_version(has := used.version or ""):
                    wanted = f"<{Version(has).major}.{Version(has).minor}"
                    yield lead(
                        owner=frames[0],
                        dependency=name,
                        installed=has,
                        wanted=wanted,
                        sign="warning",
                        quote=record.text,
                    )
    if is_version(has := installed.get("numpy", "")) and Version(has).major >= 2:
        for frame in (frame for frame in frames if frame.kind == "native" and _predates_numpy_2(frame.path)):
            yield lead(
                owner=frame, dependency="numpy", installed=has, wanted="<2", sign="numpy-1", quote=base_name(frame.path)
            )


@cache
def _predates_numpy_2(path: str) -> bool:
    """Code that was built for NumPy 2 looks for its C interface under the new name too."""
    with suppress(OSError), Path(path).open("rb") as file:
        data = file.read(_LARGEST_READ)
        return _NEW_NUMPY not in data and _OLD_NUMPY.search(data) is not None
    return False


def _try_a_fit(inquiry: Inquiry, sign: Mismatch, best: Reproducer) -> Iterator[Fact]:
    name = sign.dependency
    if version := inquiry.catalog.find(name, sign.wanted):
        yield (result := try_release(inquiry, best, "requirement", name, version, sign.owner, pin=name + sign.wanted))
        if result.verdict == "cured" and not result.flaw:
            where = "environment" if sign.sign == "requirement" else None
            yield dataclasses.replace(sign, is_shown=True, proof=result, where=where)  # type: ignore[arg-type]
