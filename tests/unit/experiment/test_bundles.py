"""What is settled about a bundle before any trial."""

import json
import os
import zipfile
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from paths import SAMPLES

import whydied
from whydied.experiment.commands import collecting
from whydied.experiment.pooling import Pool, of_one_death
from whydied.experiment.target import target_from_run
from whydied.model import FORMAT
from whydied.model.death import Death
from whydied.model.run import Environment
from whydied.model.spec import RunSpec
from whydied.store.bundle import load_bundle, load_series

BUNDLE = SAMPLES / "b24fe85/bundle.zip"
WITH_TRIALS = SAMPLES / "trials/bundle.zip"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return tmp_path


def edited(source, **members):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("edited.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, members.get(name.partition(".")[0], old.read(name)))
    return "edited.zip"


class TestBadInput:
    def test_different_deaths_are_both_named(self):
        with pytest.raises(whydied.InputError, match=r"different deaths.*test_cache\.py.*test_resample\.py"):
            whydied.repro([BUNDLE, SAMPLES / "format-1/bundle.zip"], trust_bundles=True)

    def test_damage_in_two_suites_is_two_deaths(self):
        def damaged(test, *command):
            death = Death(cause="heap-corruption", test=test, fingerprint=test)
            return SimpleNamespace(death=death, spec=RunSpec(command=command))

        first = damaged("test_a.py::test_a", "pytest")
        assert of_one_death({"a": first, "b": damaged("test_b.py::test_b", "pytest")}) is first
        with pytest.raises(whydied.InputError, match="different deaths"):
            of_one_death({"a": first, "b": damaged("test_b.py::test_b", "pytest", "other")})

    def test_a_newer_format(self):
        newer = edited(WITH_TRIALS, whydied=json.dumps({"format": FORMAT + 1}), trials="{}")
        with pytest.raises(whydied.InputError, match=rf"edited\.zip is in format {FORMAT + 1}"):
            whydied.repro([WITH_TRIALS, newer], trust_bundles=True)

    @pytest.mark.parametrize("trials", ["{}", '{"origin":', "\0"])
    def test_damaged_trials(self, trials):
        with pytest.raises(whydied.InputError, match=r"edited\.zip.*damaged"):
            whydied.repro(edited(WITH_TRIALS, trials=trials), trust_bundles=True)

    def test_another_projects_folder(self):
        with pytest.raises(whydied.InputError, match=r"test_cache\.py, which is not in this folder"):
            whydied.investigate(BUNDLE, trust_bundles=True)

    def test_an_output_that_cannot_be_written(self, checkout):
        (checkout / "file").touch()
        with pytest.raises(whydied.InputError, match=r"Cannot write file/out\.zip"):
            whydied.repro(command="true", bundle="file/out.zip")


class TestLikeness:
    @pytest.fixture
    def origin(self, checkout):
        (series,), _ = load_series(WITH_TRIALS)
        return replace(series.origin, directory=str(checkout))

    def counted(self, origin):
        remarks = []
        trials = [
            each.trial for series in Pool([WITH_TRIALS] * 2).like(origin, remarks.append) for each in series.trials
        ]
        return trials, " ".join(remarks)

    def test_stored_trials_open_whole_and_in_this_checkout(self, origin, checkout):
        trials, remarks = self.counted(origin)

        assert (len(trials), remarks) == (2, "")
        assert all(str(checkout / "test_it.py") in [frame.file for frame in each.deaths[0].stack] for each in trials)

    @pytest.mark.parametrize(
        ("kind", "name", "is_like"),
        [("cpu", "cores", False), ("interpreter", "python", False), ("platform", "kernel", True)],
    )
    def test_another_machine(self, origin, kind, name, is_like):
        facts = {**origin.side.facts, kind: {**origin.side.facts[kind], name: "99"}}
        trials, remarks = self.counted(replace(origin, side=replace(origin.side, facts=facts)))

        assert (bool(trials), name in remarks) == (is_like, not is_like)

    def test_other_packages(self, origin):
        trials, remarks = self.counted(replace(origin, side=replace(origin.side, packages={"pytest": "1.0"})))

        assert (trials, "2 trials" in remarks) == ([], True)

    def test_an_edited_file(self, origin, checkout):
        (checkout / "test_it.py").write_text("def test_it(): pass")
        trials, remarks = self.counted(origin)

        assert (trials, "test_it.py" in remarks) == ([], True)


class TestPaths:
    def target(self, directory="/project", command=("pytest",), paths=(), **values):
        evidence = load_bundle(BUNDLE)
        spec = replace(evidence.started.spec, command=command)
        evidence.started = replace(evidence.started, directory=directory, spec=spec, environment=Environment(values))
        for journal in evidence.journals:
            journal.invocation = replace(journal.invocation, paths=paths)
        return target_from_run(evidence, RunSpec(command=()))

    def test_a_reproducer_names_nothing_of_the_other_machine(self):
        target = self.target(command=("/opt/ci/bin/pytest", "-c", "/project/ci.ini", "/project"), paths=("/project",))

        assert collecting(target, target.victim) == ("pytest", "-c", "./ci.ini", *target.victim)

    def test_only_the_checkouts_part_of_a_search_path_comes_along(self, checkout):
        (checkout / "src").mkdir()
        target = self.target(PYTHONPATH="/project/src:/usr/lib:/project/../etc", LD_PRELOAD="/project/src/lib.so")

        assert target.given.variables["PYTHONPATH"] == str(checkout / "src")
        assert "LD_PRELOAD" not in target.given.variables

    @pytest.mark.parametrize("start", [".", "build"])
    def test_a_command_that_ran_below_the_root_does_so_again(self, checkout, start):
        (checkout / "build").mkdir()
        os.chdir(start)
        target = self.target("/project/build")

        assert (target.directory, target.journal.invocation.root) == (str(checkout / "build"), str(checkout))

    def test_a_root_above_the_checkout_leaves_no_trace_in_the_ids(self, checkout):
        evidence = load_bundle(BUNDLE)
        for journal in evidence.journals:
            journal.invocation = replace(journal.invocation, root="/")
            for test in journal.tests:
                test.id = f"project/{test.id}"
        target = target_from_run(evidence, RunSpec(command=()))

        assert (target.victim, target.history) == (self.target().victim, self.target().history)
        assert target.given.variables["PYTEST_ADDOPTS"] == "--rootdir=."

    @pytest.mark.parametrize("has_its_own", [False, True])
    def test_a_configuration_above_this_checkout_is_not_taken_for_its_root(self, checkout, has_its_own):
        (checkout / "pytest.ini").touch()
        (checkout / "app").mkdir()
        (checkout / "app" / ("pytest.ini" if has_its_own else "README")).touch()
        os.chdir("app")

        assert bool(self.target().given.variables.get("PYTEST_ADDOPTS")) != has_its_own
