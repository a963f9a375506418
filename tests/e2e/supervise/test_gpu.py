"""GPU memory, through the real nvidia-ml-py and a stand-in for the driver's library."""

import os
import shutil

import pytest
from harness import SUITES

LEAKY = """
    import card, pytest
    def test_tidy():
        card.take(3)
        card.take(-3)
    @pytest.mark.parametrize("n", range({tests}))
    def test_leak(n):
        card.take(2.5)
"""
PREALLOCATING = """
    import card, os, time
    def start():
        card.take(1 if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == "false" else 12)
    def test_model(worker_id):
        if worker_id == "gw0":
            start()
            while not os.path.exists("second") or os.path.exists("/proc/" + open("second").read() + "/fd/0"):
                time.sleep(0.01)
            return
        while not card.in_use():
            time.sleep(0.01)
        with open("draft", "w") as file:
            file.write(str(os.getpid()))
        os.rename("draft", "second")
        start()
"""


@pytest.fixture(scope="session")
def driver(build):
    pytest.importorskip("pynvml")
    library = build("libnvidia-ml.so.1", "-shared", "-fPIC", SUITES / "nvml.c")
    shutil.copy(library, library.with_name("libcuda.so.1"))
    return library.parent


@pytest.fixture
def gpu(project, driver, tmp_path):
    (card := tmp_path / "card").mkdir()
    path = os.pathsep.join(filter(None, [str(driver), project.env.get("LD_LIBRARY_PATH")]))
    project.env |= {"CARD": str(card), "LD_LIBRARY_PATH": path}
    return project


def leaking(result):
    return sorted(leak["test"] for leak in result.leaks if leak["resource"] == "gpu-memory")


def test_earlier_tests_are_the_suspects(gpu, mode):
    gpu.write("test_a.py", LEAKY.format(tests=7))
    result = gpu.run("pytest", "test_a.py", options=mode)
    death, earlier = result.death, [f"test_a.py::test_leak[{n}]" for n in range(6)]
    assert (death["cause"], death["limit"]["source"]) == ("gpu-out-of-memory", "GPU 0")
    assert sorted(suspect["test"] for suspect in death["suspects"]) == leaking(result) == earlier
    assert death["blame"] == "Probably not this test. 6 earlier tests had left 15.0 GiB of GPU memory."
    assert "limit 16.0 GiB (GPU 0)" in gpu.whydied("show", "--format", "html", json=False).stdout


@pytest.mark.parametrize("pids", ["host", "unsupported", "wddm"])
def test_the_total_stands_in_where_processes_are_hidden(gpu, pids):
    gpu.write("test_a.py", LEAKY.format(tests=4))
    result = gpu.run("pytest", "test_a.py", env={"CARD_PIDS": pids})
    assert leaking(result) == [f"test_a.py::test_leak[{n}]" for n in range(4)]
    assert "growth of the device's total" in " ".join(result.stderr.split())
    assert "16.0 GiB (GPU 0) after about 2 more tests" in result.stderr


def test_recycling_keeps_a_leaking_suite_alive(gpu):
    gpu.write("test_a.py", LEAKY.format(tests=8))
    result = gpu.run("pytest", "test_a.py", options=["--recycle"])
    assert (result.status, result.deaths) == (0, [])
    assert "of GPU memory (to stay under GPU 0)" in result.json["remarks"][0]


def test_a_pool_is_neither_a_leak_nor_a_reason_to_recycle(gpu):
    gpu.write("test_a.py", "import card\ndef test_a(): card.take(0.5)\ndef test_b(): card.take(14)\ndef test_c(): pass")
    result = gpu.run("pytest", "test_a.py", options=["--recycle"])
    assert (result.status, result.leaks, result.json["remarks"]) == (0, [], [])


@pytest.mark.parametrize(("pids", "blame"), [("own", "to worker gw0 at once"), ("host", "no test can be named")])
def test_a_sibling_that_preallocated_is_blamed(gpu, pids, blame):
    gpu.write("test_a.py", PREALLOCATING)
    death = gpu.run(
        "pytest", "-n2", "--dist=each", "--max-worker-restart=0", "test_a.py", env={"CARD_PIDS": pids}
    ).death
    assert blame in death["blame"]
    assert (death["worker"], death["suspects"]) == ("gw1", [])


def test_another_program_is_named(gpu):
    gpu.write("test_a.py", "import card\ndef test_a(): card.take(1)\ndef test_b(): card.take(4)")
    with gpu.converse("python", "-c", "import card; card.take(13, watched=False); print('held'); input()") as other:
        other.expect("held")
        result = gpu.run("pytest", "test_a.py")
    assert f"Another program, python (pid {other.process.pid}), held 13.0 GiB" in result.death["blame"]
    assert (result.death["suspects"], result.leaks) == ([], [])


def test_a_renderer_that_a_test_started_is_no_outsider(gpu):
    source = """
        import card, subprocess, sys
        RENDER = "import card, os; (card.CARD / 'renderer').write_text(str(os.getpid()))"
        RENDER += "; card.take(13); print(); input()"
        def test_a():
            card.take(1)
            test_a.child = subprocess.Popen([sys.executable, "-uc", RENDER], stdin=-1, stdout=-1, stderr=-3)
            test_a.child.stdout.readline()
        def test_b(): card.take(4)
    """
    gpu.write("test_a.py", source)
    death = gpu.run("pytest", "test_a.py").death
    assert "Held by: this process 14.0 GiB." in death["evidence"]


def test_investigate_tries_the_frameworks_switches(gpu):
    source = """
        import card, os
        def test_a():
            card.take(1 if os.environ.get("XLA_PYTHON_CLIENT_" + "PREALLOCATE") == "false" else 12, watched=False)
            card.take(6, watched=False)
    """
    gpu.write("test_a.py", source)
    gpu.run("pytest", "test_a.py")
    conclusion = gpu.whydied("investigate").json["conclusion"]
    assert "uses up the GPU memory" in conclusion["summary"]
    assert conclusion["command"] == "env XLA_PYTHON_CLIENT_PREALLOCATE=false pytest test_a.py"


@pytest.mark.parametrize("nvml", ["missing", "without a driver"])
def test_without_a_driver_nothing_is_said(project, driver, nvml):
    env = {"PYTHONPROFILEIMPORTTIME": "1"} if nvml == "missing" else {"LD_LIBRARY_PATH": str(driver)}
    result = project.run("sleep", "0.5", env=env)
    assert [line for line in result.stderr.splitlines() if "nvml" in line or not line.startswith("import time")] == []
    assert b'"gpu-memory"' not in project.stored_bytes()
