"""What a release has stored still opens, whole."""

import gzip
import json
import shutil

import msgspec
import pytest
from click.testing import CliRunner
from paths import SAMPLES

import whydied
from whydied.cli.group import cli
from whydied.store.trial_log import Tried, _read

MAY_IMPROVE = {".deaths.summary", ".deaths.advice", ".deaths.next", ".run.name"}
"""Our wording and advice, and a name that depends on how the run is reached. Only their keys must stay."""


@pytest.mark.parametrize("name", ["1", "bundle.zip"])
def test_format_1_still_opens(tmp_path, name):
    store = shutil.copytree(SAMPLES / "format-1", tmp_path / "store")
    report = whydied.load_run(name if name == "1" else store / name, store=store)

    (death,) = report.deaths
    assert (death.test, death.cause, death.worker) == (
        "test_resample.py::test_constant_signal[8]",
        "failed-check",
        "gw0",
    )
    assert "resample::window_mean" in [(frame.function or "").partition("(")[0] for frame in death.stack]
    assert (report.notices, report.run.tests) == ((), {"passed": 3})
    assert [(finding.question, finding.deaths) for finding in report.findings] == [("rate", 2)]


def differences(old, new, path=""):
    """Where `new` lacks or contradicts what `old` says. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}.{key} is gone"
            elif f"{path}.{key}" not in MAY_IMPROVE:
                yield from differences(value, new[key], f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from differences(*pair, path)
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


class TestFirstRelease:
    """A kept-alive run with leaks and a death, an interrupted `bisect tests` on it, and its bundle."""

    @pytest.fixture
    def store(self, tmp_path, monkeypatch):
        monkeypatch.setenv("WHYDIED_DIR", str(tmp_path / "store"))
        return shutil.copytree(SAMPLES / "0.1.0", tmp_path / "store")

    @pytest.mark.parametrize("name", ["runs/1", "bundle.zip"])
    def test_all_that_it_showed_is_still_shown(self, store, tmp_path, name):
        then = json.loads(gzip.decompress((store / "shown.json.gz").read_bytes()))
        arguments = ["show", str(store / name), "--json", str(tmp_path / "now.json")]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)

        assert list(differences(then, json.loads((tmp_path / "now.json").read_bytes()))) == []
        assert "test_store.py::test_reads_the_cache" in result.output
        assert "narrowed to 7 of 7" in result.output


class TestInvestigatedRun:
    """A run, its finished investigation and its bundle, as commit b24fe85 wrote them."""

    @pytest.mark.parametrize("name", ["runs/1", "bundle.zip"])
    def test_all_that_it_showed_is_still_shown(self, tmp_path, monkeypatch, name):
        store = shutil.copytree(SAMPLES / "b24fe85", tmp_path / "store")
        monkeypatch.setenv("WHYDIED_DIR", str(store))
        then = json.loads(gzip.decompress((store / "shown.json.gz").read_bytes()))
        arguments = ["show", str(store / name), "--json", str(tmp_path / "now.json")]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)

        assert (len(then["deaths"]), len(then["conclusions"]), bool(then["findings"])) == (1, 1, True)
        assert list(differences(then, json.loads((tmp_path / "now.json").read_bytes()))) == []
        assert "test_cache.py::test_clears_the_cache" in result.output


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("**/experiments/*.jsonl")), ids=lambda file: file.parts[-3])
def test_every_stored_trial_opens_whole(file):
    tried = [record for record in map(json.loads, file.read_bytes().splitlines()) if record["event"] == "tried"]
    opened = [json.loads(msgspec.json.encode(entry)) for entry in _read(file) if isinstance(entry, Tried)]

    assert tried
    assert list(differences(tried, opened)) == []
