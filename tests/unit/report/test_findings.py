"""A report leaves out what tells its reader nothing."""

import pytest

from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.trial import Findings
from whydied.report.findings import finding_lines, investigation_lines
from whydied.search.statistics import rate_of


@pytest.mark.parametrize(("deaths", "trials", "is_shown"), [(1, 2, False), (0, 2, False), (4, 4, True), (3, 60, True)])
def test_an_interval_is_shown_only_if_it_narrows_things_down(deaths, trials, is_shown):
    rate = rate_of(deaths, trials, 0.95)
    finding = Finding(question="rate", verdict="reproduced", summary="", deaths=deaths, trials=trials, rate=rate)
    text = "\n".join(map(str, finding_lines(finding)))

    assert f"in {trials} trials" in text
    assert ("%" in text) == is_shown


@pytest.mark.parametrize(
    ("question", "verdict", "more", "label"),
    [
        ("python", "inconclusive", {"notes": ("Could not try it.",)}, None),
        ("upgrade", "inconclusive", {}, None),
        ("upgrade", "inconclusive", {"spent": 3}, "Open"),
        ("upgrade", "no-effect", {}, "Shown"),
        ("python", "no-effect", {"spent": 1}, "Shown"),
    ],
)
def test_a_search_is_told_only_if_it_learned_something(question, verdict, more, label):
    finding = Finding(question=question, verdict=verdict, summary="The search.", **more)
    lines = investigation_lines(Findings(findings=(finding,), conclusion=Conclusion(summary="A bug.")))

    assert [line.label for line in lines if line.text == "The search."] == ([label] if label else [])
