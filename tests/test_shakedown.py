"""Kills, crowds and full disks. benchmarks/shakedown.py does the same at length."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from click.testing import CliRunner
from harness import functions, needs, needs_root

from whydied.cli.group import cli
from whydied.store import run as stored_run
from whydied.store.store import EVENTS, Store

FILLS = """
    import contextlib, os, pytest
    FILLER = "small/filler"

    @pytest.mark.parametrize("n", range(120))
    def test_it(n):
        if n == 1:
            with contextlib.suppress(OSError), open(FILLER, "wb") as file:
                file.write(bytes(2 << 20))
        if n == int(os.environ.get("FREED_AT", -1)):
            os.unlink(FILLER)
        if n == 115:
            os.abort()
"""


class Killed(BaseException):
    pass


def kill(*_, **__):
    raise Killed


class TestStore:
    def test_a_run_has_its_first_event_when_it_appears(self, tmp_path):
        store = Store(tmp_path)
        with ThreadPoolExecutor(8) as pool:
            made = [pool.submit(store.new_run, b"first\n") for _ in range(200)]
            while not all(run.done() for run in made):
                assert all((run / EVENTS).read_bytes() == b"first\n" for run in store.runs()[-8:])

        assert sorted(int(run.result().name) for run in made) == list(range(1, 201))

    def test_first_runs_agree_on_the_key(self, tmp_path):
        store, barrier = Store(tmp_path), Barrier(8)
        store.prepare()

        def key(_):
            barrier.wait()
            return store.key()

        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(key, range(8)))) == 1

    def test_pruning_that_is_killed_leaves_no_half_run(self, tmp_path, monkeypatch):
        store = Store(tmp_path)
        runs = [store.new_run() for _ in range(3)]
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(shutil, "rmtree", kill)
            store.prune(keep_runs=1)
        assert store.runs() == runs[2:]

        store.prune()
        assert sorted(os.listdir(tmp_path / "runs")) == [".gitignore", "3"]

    def test_list_passes_over_a_run_that_was_just_pruned(self, tmp_path, monkeypatch):
        monkeypatch.setattr(Store, "runs", lambda _: [tmp_path / "runs/1"])

        assert "No runs are stored" in CliRunner().invoke(cli, ["list"]).output

    def test_a_run_that_ends_while_it_is_read_was_not_cut_short(self, project, monkeypatch):
        project.run("true")
        marker, read = Path(project.store, "runs/1/recording"), stored_run.read_events
        marker.write_text(str(os.getpid()))
        monkeypatch.setattr(stored_run, "read_events", lambda *args: (read(*args), marker.unlink())[0])

        assert stored_run.load_run(marker.parent).live


def test_a_kept_suite_does_not_wait_for_a_killed_supervisor(project):
    project.write("test_it.py", "import os\ndef test_dies(): input('waiting'); os.abort()\ndef test_next(): pass")
    with project.start("run", "--keep-going", "--", "pytest", "-s", "test_it.py") as run:
        run.expect("waiting")
        run.process.kill()
        run.send("\n")
        killed = time.monotonic()

        assert "1 failed, 1 passed" in run.finish().stdout
        assert time.monotonic() - killed < 14  # it would wait 15 s for an explanation


@needs_root
@needs("unshare", "mount")
class TestFullDisk:
    @pytest.fixture
    def fill(self, project):
        project.write("test_fills.py", FILLS)
        (small := project.path / "small").mkdir()
        prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs small && exec "$@"', "sh"]
        if project.execute(*prefix, "true").status:
            pytest.skip("needs a private mount namespace")

        def fill(variable, *options, runner=(), **env):
            command = ("pytest", "--capture=sys", *runner, "test_fills.py")
            return project.run(*command, options=options, prefix=prefix, env={variable: str(small), **env})

        return fill

    def test_stacks_need_no_disk(self, fill):
        assert {"abort", "test_it"} <= set(functions(fill("TMPDIR").death["stack"]))

    def test_no_test_runs_twice_once_there_is_room_again(self, fill):
        assert "1 failed, 119 passed" in fill("TMPDIR", "--keep-going", FREED_AT="110").stdout

    def test_a_kept_suite_says_why_it_stops(self, fill):
        result = fill("WHYDIED_DIR", "--keep-going")

        assert result.status == 134
        assert "the suite cannot go on" in result.stderr
        assert "never ran: test_fills.py::test_it[119]" in result.stderr

    def test_xdist_runs_the_victim_once(self, fill):
        result = fill("WHYDIED_DIR", "--keep-going", runner=["-n1"])

        assert "1 failed, 119 passed" in result.stdout
        assert len(result.deaths) == 1
