import json

import ballots


class Candidate:
    def __init__(self, name):
        self.name = name


OFFICES = {office: Candidate(f"sitting {office}") for office in ("chair", "treasurer")}


def test_count():
    assert ballots.count("abca") == {"a": 2, "b": 1, "c": 1}


def test_majority():
    assert ballots.winner(["red", "blue", "red"]) == ("red", 2)


def test_nobody_voted():
    name, votes = ballots.winner([], OFFICES["chair"])
    assert (name.name, votes) == ("sitting chair", 0)


def test_many_districts():
    results = [ballots.winner([f"list {n % 7}"] * 3) for n in range(500)]
    assert len(json.loads(json.dumps(results))) == 500


def test_minutes():
    assert [holder.name for holder in OFFICES.values()] == ["sitting chair", "sitting treasurer"]
