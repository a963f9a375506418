"""A death is put down to what the evidence shows, and advice comes only where its premise holds."""

import os
import platform
import signal

import pytest
from harness import pick

PYTEST = ("pytest", "test_it.py")


def sending_line(death):
    return next(frame["code"] for frame in death["sender"]["stack"] if frame["file"].endswith("test_it.py"))


class TestKills:
    def test_a_test_that_kills_its_own_worker(self, project, mode):
        project.write("test_it.py", "import os\ndef test_it():\n    os.kill(os.getpid(), 9)")

        death = project.run(*PYTEST, "-n1", "--max-worker-restart=0", options=mode).death

        assert pick(death["sender"], "pid", "in_run") == (death["pid"], True)
        assert (death["cause"], sending_line(death), death["advice"]) == ("killed", "os.kill(os.getpid(), 9)", None)

    def test_a_child_that_kills_the_runner(self, project, mode):
        child = "import os; os.kill(os.getppid(), 9)"
        project.write("test_it.py", f"import subprocess\ndef test_it(): subprocess.run(['python', '-c', {child!r}])")

        death = project.run(*PYTEST, options=mode).death

        assert (death["sender"]["in_run"], child in death["sender"]["command"]) == (True, True)

    def test_native_code_that_kills_its_own_process(self, project):
        project.write("test_it.py", "import ctypes, os\ndef test_it():\n    ctypes.CDLL(None).kill(os.getpid(), 9)")

        assert sending_line(project.run(*PYTEST).death) == "ctypes.CDLL(None).kill(os.getpid(), 9)"

    @pytest.mark.parametrize("number", [9, 15])
    def test_a_test_that_kills_its_process_group_and_whydied_with_it(self, project, number):
        project.write("test_it.py", f"import os, time\ndef test_it():\n    os.killpg(0, {number})\n    time.sleep(60)")
        project.run(*PYTEST)  # in a session of its own

        death = project.whydied("show").death

        assert pick(death, "cause", "test") == ("killed", "test_it.py::test_it")
        assert sending_line(death) == f"os.killpg(0, {number})"
        assert "CI" not in str(pick(death, "summary", "evidence", "advice"))

    def test_a_kill_from_outside_is_not_put_down_to_a_test_that_killed_its_child(self, project):
        project.write(
            "test_it.py",
            """
            import os, subprocess
            def test_it():
                os.kill(subprocess.Popen(["sleep", "60"]).pid, 9)
                with open("pid", "w") as file: file.write(str(os.getpid()))
                input("ready")
            """,
        )
        with project.start("run", "--", *PYTEST, "-s") as run:
            run.expect("ready")
            os.kill(int((project.path / "pid").read_text()), signal.SIGKILL)

            assert [death["sender"] for death in run.finish().deaths if death["role"] == "main"] == [None]


@pytest.mark.parametrize(("step", "is_full"), [("pass", True), ("file.truncate(0)", False)], ids=["full", "truncated"])
def test_a_mapped_file_without_room(project, small_shm, step, is_full):
    project.write(
        "it.py",
        f"""
        import ctypes, mmap
        file = open("disk/mapped", "w+b")
        file.truncate(4 << 20)
        memory = mmap.mmap(file.fileno(), 0)
        {step}
        ctypes.memset((ctypes.c_char * 1).from_buffer(memory), 1, 4 << 20)
        """,
    )
    mount = ["sh", "-c", 'mkdir disk && mount -t tmpfs -o size=512k tmpfs disk && exec "$@"', "sh"]

    death = project.run("python", "it.py", prefix=[*small_shm, *mount]).death

    assert pick(death, "cause", "full_file_system") == ("bus-error", str(project.path / "disk") if is_full else None)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86-64")
@pytest.mark.parametrize(
    ("code", "kind"),
    [("0f0b", "trap"), ("06", "invalid"), ("62f2fd48c8c0", "unsupported")],
    ids=["ud2", "junk", "vexp2pd"],
)
def test_only_an_instruction_that_the_cpu_lacks_gets_advice_about_cpus(project, code, kind):
    project.write(
        "it.py",
        f"""
        import ctypes, mmap
        memory = mmap.mmap(-1, 4096, prot=7)
        memory.write(bytes.fromhex("{code}c3"))  # only Xeon Phi had vexp2pd
        ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(memory)))()
        """,
    )

    death = project.run("python", "it.py").death

    assert (death["instruction"], "newer CPU" in (death["advice"] or "")) == (kind, kind == "unsupported")


@pytest.mark.parametrize("loads", [False, True])
def test_advice_about_a_package_needs_that_package(project, loads):
    (project.path / "matplotlib").mkdir()
    (project.path / "libnative.so").rename(project.path / "matplotlib/_path.so")
    load = "ctypes.CDLL('matplotlib/_path.so')" if loads else "pass"
    message = b"Tcl_AsyncDelete: async handler deleted by the wrong thread\n"

    death = project.run("python", "-c", f"import ctypes, os; {load}; os.write(2, {message!r}); os.abort()").death

    assert (death["cause"], "Matplotlib" in death["advice"]) == ("failed-check", loads)
