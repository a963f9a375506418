"""Command lines are taken apart and put together without loss."""

import shlex

import pytest

from whydied.cli.shell import target_from_line
from whydied.experiment.commands import collecting, pasteable
from whydied.experiment.target import Target
from whydied.model.journal import Invocation, Journal
from whydied.model.spec import Imitation, RunSpec
from whydied.model.trial import TrialSpec


def test_a_reproducer_names_the_allocator_that_it_ran_under(monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")
    target = target_from_line("pytest -q", RunSpec(command=()))

    assert "PYTHONMALLOC=debug" in shlex.split(pasteable(target.trial(), target))


class TestCommandLines:
    @pytest.mark.parametrize("program", ["whydied", "python -m whydied"])
    def test_a_nested_runs_options_join_ours(self, program):
        wishes = RunSpec(command=(), imitation=Imitation(cpus=8, max_threads=50))
        spec = target_from_line(f"{program} run --cpus 1 --recycle-every 3 -- pytest -q", wishes).trial().run

        assert (spec.command, spec.imitation) == (("pytest", "-q"), Imitation(cpus=1, max_threads=50))
        assert spec.survival.recycle_every == 3

    @pytest.mark.parametrize(
        ("given", "expected"),
        [
            ("--cov pkg pkg", "--cov pkg pkg/t.py::t"),
            ("-q pkg --cov pkg", "-q --cov pkg pkg/t.py::t"),
            ("pkg --cov", "pkg/t.py::t --cov"),
            ("--odd pkg --cov pkg", None),
        ],
    )
    def test_a_reproducer_keeps_an_options_value(self, given, expected):
        journal = Journal(1, [], 0, "", "", [], [], runner="pytest", invocation=Invocation(paths=("pkg",)))
        target = Target(
            TrialSpec(run=RunSpec(command=("pytest", *given.split())), directory="/project"), journal=journal
        )
        command = collecting(target, ("pkg/t.py::t",))

        assert (command and shlex.join(command[1:])) == expected

    @pytest.mark.parametrize(("case", "named"), [("<secret:DATABASE_URL>", "t.py"), ("<b>", "t.py::t[<b>]")])
    def test_a_test_with_a_masked_id_is_collected_by_its_file(self, case, named):
        journal = Journal(1, [], 0, "", "", [], [], runner="pytest", invocation=Invocation())
        target = Target(TrialSpec(run=RunSpec(command=("pytest",)), directory="/project"), journal=journal)
        vars(target)["files"] = {f"t.py::t[{case}]": "t.py"}

        assert collecting(target, (f"t.py::t[{case}]",)) == ("pytest", named)
