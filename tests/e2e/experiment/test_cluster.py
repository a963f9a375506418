"""Experiments on a real Dask scheduler and workers, all on loopback."""

import json
import os
import socket
import sys
from contextlib import ExitStack

import pytest

UNITTEST = ("python", "-m", "unittest", "ordered")
DASK = (sys.executable, "-m", "dask")
GATE = """
import os, signal
with open("trials", "a") as trials:
    print(os.environ["DASK_NAME"], file=trials)
if os.environ["DASK_NAME"] == "doomed":
    open("reached", "w").close()
    signal.pause()
"""


@pytest.fixture
def cluster(project):
    """`cluster(*names)` starts a worker for each name, and returns the address and the workers."""
    with ExitStack() as stack:

        def start(*names, prefix=()):
            file = project.tmp / "scheduler.json"
            on_loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            scheduler = project.converse(*DASK, "scheduler", "--port", "0", "--scheduler-file", file, *on_loopback)
            stack.enter_context(scheduler)
            # The nanny would set these, and they can hide a bug.
            command = (*prefix, *DASK, "worker", "--scheduler-file", file, "--nthreads", "1", "--no-nanny")
            workers = [
                project.converse(*command, *on_loopback, env={"DASK_NAME": n, "OMP_NUM_THREADS": "1"}) for n in names
            ]
            for worker in workers:
                stack.enter_context(worker).expect("Registered to")
            return json.loads(file.read_text())["address"], workers

        yield start


def test_losing_a_worker_in_mid_trial_changes_nothing(project, cluster):
    project.run(*UNITTEST)
    suite = project.path / "ordered.py"
    suite.write_text(suite.read_text() + GATE)
    os.mkfifo(project.path / "reached")
    project.write("trials", "")
    address, (doomed, _) = cluster("doomed", "steady")
    with project.start("bisect", "tests", "--confidence", "0.8", "--cluster", address) as bisect:
        (project.path / "reached").read_text()
        doomed.process.kill()
        finding = bisect.finish().finding

    assert [culprit["name"] for culprit in finding["culprits"]] == ["ordered.Steps.test_3"]
    trials = (project.path / "trials").read_text().split()
    assert (trials.count("doomed"), trials.count("steady")) == (1, finding["spent"])
    assert set((project.path / "starts").read_text().split()) == {"None"}


def test_a_worker_with_other_packages_is_named(project, cluster):
    project.write("elsewhere/extra-1.0.dist-info/METADATA", "")
    address, _ = cluster("odd", prefix=("env", f"PYTHONPATH={project.path / 'elsewhere'}"))
    result = project.whydied("repro", "--cluster", address, "--", *UNITTEST)

    assert (result.status, result.json) == (2, None)
    assert "extra is 1.0 there and missing here" in result.stderr


def test_unreachable_cluster(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = project.whydied("repro", "--cluster", address, "--", *UNITTEST)

    assert (result.status, result.json) == (2, None)
    assert f"Cannot reach a Dask scheduler at {address}" in result.stderr
