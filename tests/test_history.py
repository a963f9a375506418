"""Leads from many runs, and none where the runs give none."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from whydied.history.factors import factors
from whydied.history.precursors import precursors
from whydied.model.history import Record
from whydied.model.side import Side
from whydied.store.run import load_run

FILES = [[f"test_{file}.py::test_{n}" for n in range(10)] for file in range(100)]
TESTS = [test for file in FILES for test in file]
CULPRIT = "test_40.py::test_5"


def dies_at(order, position):
    position = min(position, len(order) - 1)
    return order[:position], order[position]


def by_file(rng):
    return [test for file in rng.sample(FILES, len(FILES)) for test in file]


class TestPrecursors:
    def test_culprit_comes_first(self):
        rng = Random(0)
        orders = [rng.sample(TESTS, len(TESTS)) for _ in range(4)]
        first, *_ = precursors(dies_at(order, order.index(CULPRIT) + rng.randint(1, 15)) for order in orders)

        assert first.test == CULPRIT
        assert first.probability > 0.9

    def test_files_that_move_whole_are_named_as_files(self):
        rng = Random(0)
        orders = [by_file(rng) for _ in range(6)]
        first, *_ = precursors(dies_at(order, order.index(CULPRIT) + rng.randint(6, 30)) for order in orders)

        assert first.test == "test_40.py"

    def test_unrelated_deaths_name_none(self):
        rng = Random(0)

        assert precursors(dies_at(rng.sample(TESTS, len(TESTS)), rng.randrange(1, 1000)) for _ in range(12)) == []

    def test_one_order_is_no_evidence_however_often_it_is_repeated(self):
        assert precursors(dies_at(TESTS, position) for position in (400, 401, 405, 403, 400)) == []

    def test_a_victims_own_neighbours_are_not_suspects(self):
        rng = Random(0)
        orders = [by_file(rng) for _ in range(8)]

        assert precursors(dies_at(order, order.index(CULPRIT)) for order in orders) == []

    @given(st.lists(st.lists(st.sampled_from(TESTS[:40]), max_size=30), max_size=40))
    def test_probabilities_are_probabilities(self, orders):
        named = precursors((order, None) for order in orders)

        assert sum(each.probability for each in named) <= 1.003
        assert all(any(test.startswith(each.test) for order in orders for test in order) for each in named)


def records(*versions):
    return [Record(name=f"{v}.log", time=None, side=Side(name="", packages={"lib": v, "six": "1"})) for v in versions]


class TestFactors:
    def test_versions_from_one_on(self):
        (factor,) = factors(records("3", "4", "5", "3"), records("1", "2", "2", "1"))

        assert (factor.name, factor.value, factor.deaths, factor.other_deaths) == ("lib", ">=3", 4, 0)
        assert factor.next.startswith("whydied bisect deps --good 1.log --bad 3.log -- COMMAND")

    def test_too_few_runs_give_no_lead(self):
        assert factors(records("2"), records("1", "1")) == []


def test_stored_runs_and_logs_are_grouped_together(project):
    for test in ("test_segfault", "test_passes", "test_failed_check", "test_segfault"):
        project.run("pytest", f"faults.py::{test}")
    bare = project.execute("sh", "-c", "pytest -vv faults.py::test_segfault > job.log 2>&1")
    result = project.whydied("history", "--stored", "job.log", "missing.log")

    assert (bare.status, result.status, result.json["runs"]) == (139, 2, 5)
    assert [(group["count"], *group["victims"]) for group in result.json["groups"]] == [
        (3, "faults.py::test_segfault"),
        (1, "faults.py::test_failed_check"),
    ]
    assert "missing.log" in result.stderr


def test_no_runs(project):
    result = project.whydied("history")

    assert (result.status, result.json["groups"]) == (0, [])


def test_a_brief_reading_has_the_same_tests(project):
    project.write("test_it.py", "import pytest\n@pytest.mark.parametrize('n', 'a\"é')\ndef test_it(n): assert n != 'é'")
    project.run("pytest", "test_it.py", "faults.py::test_passes", "faults.py::test_segfault")
    whole, brief = (load_run(project.store / "runs/1", brief=each).journals[-1].tests for each in (False, True))

    assert len(whole) == 5
    assert [(t.id, t.start, t.end, t.outcome) for t in brief] == [(t.id, t.start, t.end, t.outcome) for t in whole]


def test_a_log_supplies_the_order_for_bisect(project):
    project.write(
        "test_it.py",
        """
        from native import lib
        STATE = []
        def test_victim(): STATE and lib.parse_block(8)
        def test_idle(): pass
        def test_polluter(): STATE.append(1)
        """,
    )
    ids = " ".join(f"test_it.py::test_{name}" for name in ("polluter", "idle", "victim"))
    project.execute("sh", "-c", f"pytest -vv {ids} > job.log 2>&1")
    result = project.whydied("bisect", "tests", "--confidence", "0.8", "job.log", "--", "pytest", "test_it.py")

    assert [culprit["name"] for culprit in result.finding["culprits"]] == ["test_it.py::test_polluter"]


def test_a_log_is_a_side_of_diff(project):
    for name, version in (("good.log", "0.1.67"), ("bad.log", "0.1.68")):
        lines = ["Run pip install .", f"Successfully installed jaxlib-{version} six-1.16.0", "== 3 passed in 1.0s =="]
        project.write(name, "".join(f"2025-01-01T10:00:00.0000000Z {line}\n" for line in lines))
    (change,) = project.whydied("diff", "good.log", "bad.log").json["changes"]

    assert (change["name"], change["good"], change["bad"]) == ("jaxlib", "0.1.67", "0.1.68")
