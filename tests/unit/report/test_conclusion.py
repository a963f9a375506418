"""A conclusion says of a package only what it was seen to do."""

import pytest
from msgspec.structs import replace
from simulator import line, native
from worlds import crash

from whydied.model.bug import Bug, Site
from whydied.model.explanations import MemoryBug
from whydied.model.facts import AlsoSeen
from whydied.model.knowledge import Knowledge
from whydied.model.reading import Reading
from whydied.report.facts.conclusion import conclude

CULPRIT, VICTIM = "test_it.py::test_culprit", "test_it.py::test_victim"


def use_after_free(freed_by):
    used, freed = (Site(CULPRIT, (native(name, "work"), line(CULPRIT))) for name in ("alpha", freed_by))
    bug = Bug(kind="use-after-free", access="read", size=64, used=used, freed=freed)
    return MemoryBug(kind="use-after-free", bug=bug, owner=used.stack[0], test=CULPRIT)


def damaged(test):
    return crash(test, "beta", test, readings=(Reading("earlier-damage", ""),))


@pytest.mark.parametrize("freed_by", ["alpha", "beta"])
def test_a_package_is_said_to_free_only_what_it_freed(freed_by):
    conclusion = conclude(Knowledge([use_after_free(freed_by)]), damaged(VICTIM), "/project", ())

    assert conclusion.package == "alpha"
    assert ("frees" in conclusion.summary) == (freed_by == "alpha")


@pytest.mark.parametrize(
    ("other", "is_lead"),
    [
        pytest.param(damaged(CULPRIT), False, id="the culprit meets its own damage"),
        pytest.param(replace(crash(CULPRIT), cause="killed", signal="SIGKILL"), True, id="it dies of something else"),
    ],
)
def test_the_same_bug_is_no_lead_beside_itself(other, is_lead):
    conclusion = conclude(Knowledge([use_after_free("alpha"), AlsoSeen(death=other)]), damaged(VICTIM), "/project", ())

    assert [lead.test for lead in conclusion.leads] == [CULPRIT] * is_lead
