"""Experiments through the Python API, on real processes."""

import os
import signal

import pytest

import whydied

SUITE = """
    import os
    STATE = []
    def test_idle(): pass
    def test_polluter(): STATE.append(1)
    def test_victim():
        if STATE and not os.environ.get("OMP_NUM_THREADS"): os.abort()
"""
PYTEST = ["pytest", "test_it.py"]


@pytest.fixture
def inside(project, monkeypatch):
    """This process stands where the project's commands would."""
    project.write("test_it.py", SUITE)
    monkeypatch.chdir(project.path)
    for name in os.environ.keys() - project.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    return project


def test_repro_prints_nothing_and_leaves_signals_alone(inside, capfd):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    result = whydied.repro(command=PYTEST, trials=2)

    assert isinstance(result, whydied.Findings)
    assert [(each.verdict, each.deaths, each.trials) for each in result.findings] == [("reproduced", 2, 2)]
    assert capfd.readouterr() == ("", "")
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_a_spent_budget_is_resumed(inside):
    said = []
    assert "budget" in whydied.repro(command=PYTEST, trials=2, max_trials=1).stopped

    result = whydied.repro(command=PYTEST, trials=2, max_trials=1, progress=said.append)

    assert (result.stopped, result.findings[0].deaths) == (None, 2)
    assert said[0].startswith("Resuming after 1 trial")


def test_bisect_tests(inside):
    result = whydied.bisect_tests(command=PYTEST, confidence=0.8)

    assert [culprit.name for culprit in result.findings[0].culprits] == ["test_it.py::test_polluter"]
    assert result.death.test == "test_it.py::test_victim"


def test_bisect_env_and_deps_compare_with_a_good_run(inside):
    inside.run(*PYTEST)
    inside.run(*PYTEST, env={"PYTHONHASHSEED": "1"})
    with pytest.raises(whydied.InputError, match="not a good run"):
        whydied.bisect_env(2, good=1)

    assert [(each.question, each.verdict) for each in whydied.bisect_deps(2, good=1).findings] == [
        ("deps", "no-effect")
    ]


def test_verify_reads_a_nested_run(inside):
    result = whydied.verify(PYTEST, "whydied run --threads 1 -- pytest test_it.py", rarer=1, confidence=0.8)

    assert result.findings[0].verdict == "fixed"


def test_investigate_says_what_is_left_open(inside):
    result = whydied.investigate(command=PYTEST, max_trials=1)

    assert result.run == "1" and "budget" in result.stopped
    assert result.open and "--budget" in result.conclusion.next[0]


def test_a_bundle_needs_consent(inside):
    inside.run(*PYTEST)
    inside.whydied("pack", "--output", "bundle.zip", json=False)

    with pytest.raises(whydied.InputError, match=r"(?s)trust_bundles=True.*pytest test_it\.py"):
        whydied.repro("bundle.zip", trials=1)
    assert not (inside.store / "experiments").exists()
    assert whydied.repro("bundle.zip", trials=1, trust_bundles=True).findings[0].deaths == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "No run with a death"),
        ({"command": []}, "empty"),
        ({"command": "pytest 'open"}, "shell line"),
        ({"command": "whydied run --nonsense -- pytest"}, "--nonsense"),
        ({"confidence": 95}, "confidence is 95"),
        ({"jobs": 0}, "jobs is 0"),
        ({"trials": 3, "amplify": True}, "own number of trials"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    with pytest.raises(whydied.InputError, match=message):
        whydied.repro(store=tmp_path, **arguments)


def test_a_misspelt_keyword():
    with pytest.raises(TypeError, match="max_trails"):
        whydied.repro(max_trails=3)
