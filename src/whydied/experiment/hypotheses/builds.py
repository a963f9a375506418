"""Is a package that was built from source at fault only as it was built here?"""

import dataclasses
from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.experiment.candidates import candidates
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.fixes.releases import DOWNLOAD_SECONDS, is_worth_fixing
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.build import Build
from whydied.model.explanations import BadBuild, NewerPython
from whydied.model.facts import Fact, Releases, Reproducer
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame


def steps(inquiry: Inquiry) -> Iterator[Step]:
    """The wheel comes before newer releases. Those are wheels too, and would take the credit for curing a bad build."""
    known, target, best = inquiry.known, inquiry.target, inquiry.known.reproducer
    local = {name: each.build for name, each in target.packages.items() if each.build and each.build.origin == "source"}
    if best is None or not local or not is_worth_fixing(inquiry) or any(each.is_shown for each in known.all(BadBuild)):
        return
    python = target.report.run.python if target.report and target.report.run else None
    cured = known.curing_releases
    for rank, package in enumerate(candidates(target, known)):
        if (build := local.get(name := str(package.distribution))) is None:
            continue
        if inquiry.downloads:
            says = f"{name} was built from source, so: does its wheel die too?"
            run, seconds = partial(_try_the_wheel, inquiry, best, package, build), inquiry.seconds_to_compare(best)
            yield Step("builds", run, 3 / (1 + rank), DOWNLOAD_SECONDS + seconds, says, name)
        cure = cured if cured and cured.is_newer and cured.package.distribution == name else None
        is_too_new = python and build.predates(python) and not known.has_wheel(name)
        if python and is_too_new and inquiry.death.signal in CRASHES and (cure or rank == 0):
            run = partial(_is_too_new, inquiry, package, build, python, cure)
            yield Step("builds", run, detail=(name, "python", bool(cure)))


def _try_the_wheel(inquiry: Inquiry, best: Reproducer, package: Frame, build: Build) -> Iterator[Fact]:
    if inquiry.catalog.left_alone(build.package):
        return
    try:
        change = inquiry.catalog.wheel(build.package)
    except Unavailable as error:  # which is mostly why it was built from source
        inquiry.lab.say(f"No wheel can be tried: {error}.")
        return
    yield (result := inquiry.compare(change, best, package=package))
    if result.verdict == "cured":
        death, found = inquiry.death, inquiry.known.explanation
        yield BadBuild(
            kind="abi-mismatch",
            proof=result,
            owner=package,
            where="environment",
            build=next((each for each in death.builds if each.package == build.package), build),
            test=found.test if found else None,
            lines=found.lines if found else attribution.with_roles(("called", attribution.dying_lines(death))),
            inside=found.inside if found else attribution.inside(death.stack),
        )


def _is_too_new(inquiry: Inquiry, package: Frame, build: Build, python: str, cure: Releases | None) -> Iterator[Fact]:
    """Many releases run on a Python that they do not list. So it is a lead, until the cure and the support coincide."""
    death, found = inquiry.death, inquiry.known.explanation
    lead = NewerPython(
        kind="abi-mismatch",
        is_shown=False,
        owner=package,
        build=build,
        python=python,
        lines=attribution.with_roles(("called", attribution.dying_lines(death))),
        inside=attribution.inside(death.stack),
    )
    if cure is None or cure.cure is None:
        yield lead
    elif found is None or found.kind == "bad-input":
        release, lists = str(cure.cure.change.culprits[0].good), partial(inquiry.catalog.lists, build.package)
        if lists(release, python) and not lists(str(cure.neighbour), python):
            yield dataclasses.replace(lead, is_shown=True, proof=cure.cure, supported_in=release)
