"""Shift rosters, found by an answer set solver."""

import clingo
import pytest

RULES = """
day(1..{days}). nurse(ada; bo; cy).
1 {{ works(N, D) : nurse(N) }} 1 :- day(D).
:- works(N, D), works(N, D + 1).
#show works/2.
"""


class Planner:
    def __init__(self, days):
        self.control = clingo.Control(["0"])
        self.control.add(RULES.format(days=days))
        self.control.ground()
        self.seconds = None
        self.rosters = self._rosters()

    def _rosters(self):
        found = []
        self.control.solve(on_model=lambda model: found.append(sorted(map(str, model.symbols(shown=True)))))
        try:
            yield from found
        finally:
            self.seconds = self.control.statistics["summary"]["times"]["total"]


def test_one_day():
    assert len(list(Planner(1).rosters)) == 3


def test_any_roster_covers_the_week():
    assert len(next(Planner(7).rosters)) == 7


def test_time_is_recorded():
    planner = Planner(2)
    list(planner.rosters)
    assert planner.seconds >= 0


@pytest.mark.parametrize("days", [3, 6, 9])
def test_number_of_rosters(days):
    assert len(list(Planner(days).rosters)) == 3 * 2 ** (days - 1)
