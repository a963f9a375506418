"""`run --check-memory` stops at the misuse itself, and says how much it did not check."""

import subprocess
import sys

import pytest
from harness import functions, pick

pytestmark = pytest.mark.usefixtures("either_method")

CHECK = ("--check-memory",)
LOOKS_ONCE_MORE = """
from whydied.cli import main
from whydied.supervise.backends.capture import RunCapture
finish = RunCapture.finish
RunCapture.finish = lambda self: (self.tick(), finish(self))
main()
"""
"""A supervisor that finds its command gone before it has the status, as happens on a busy machine."""


def check(project, *tests, options=CHECK, **how):
    return project.run("pytest", *(f"misuse.py::test_{test}" for test in tests), options=options, **how)


def code(site):
    return next(frame["code"] for frame in site["stack"] if (frame["file"] or "").endswith("misuse.py"))


@pytest.mark.parametrize(
    ("test", "bug", "words"),
    [
        ("overflow", ("overflow", "write", 64, 64), "Write just past the end of a block of 64 bytes"),
        ("overread", ("overflow", "read", 20_000, None), "past the end of a block of 20,000 bytes"),
        ("realloc", ("use-after-free", "write", 32, 0), "after it was freed"),
        ("double_free", ("invalid-free", "free", 72, 0), "Second free of a block of 72 bytes"),
        ("inner_free", ("invalid-free", "free", 72, 16), "16 bytes from the start"),
        ("in_a_thread", ("overflow", "write", 64, 64), "It was allocated in misuse.py::test_in_a_thread"),
        ("in_a_child", ("overflow", "write", 64, 64), "child process"),
        ("frees_what_the_import_made", ("use-after-free", "write", 48, 0), "It was allocated outside any test"),
    ],
)
def test_each_misuse(project, test, bug, words):
    result = check(project, test)

    seen = result.death["bug"]
    assert pick(seen, "kind", "access", "size") == bug[:3]
    assert bug[3] in (None, seen["offset"])
    assert seen["used"]["test"] == f"misuse.py::test_{test}"
    assert "malloc(" in code(seen["allocated"])
    assert words in result.stderr


def test_the_free_and_the_use_each_have_their_test_and_line(project):
    bug = check(project, "frees", "innocent", "uses").death["bug"]

    assert [bug[site]["test"][16:] for site in ("used", "freed", "allocated")] == ["uses", "frees", "frees"]
    assert code(bug["freed"]) == 'libc.free(kept["block"])'
    assert code(bug["used"]) == 'ctypes.string_at(kept["block"] + 8, 1)'
    assert functions(bug["freed"]["stack"])[0] == "free"


@pytest.mark.parametrize(
    ("test", "offset", "option"),
    [("overflow_into_the_slack", 100, "--check-size 100"), ("underflow", -8, "--check-underflow")],
)
def test_a_canary_names_the_test_and_its_next_step_names_the_line(project, test, offset, option):
    first = check(project, test, "innocent")
    assert pick(first.death["bug"], "offset", "used") == (offset, {"test": f"misuse.py::test_{test}", "stack": []})
    assert any(option in step for step in first.death["next"])

    assert "ctypes.memset(" in code(check(project, test, options=option.split()).death["bug"]["used"])


@pytest.mark.parametrize(("distance", "kind"), [(1 << 25, "overflow"), (1 << 30, None)])
def test_an_address_far_from_every_block_is_no_overflow(project, distance, kind):
    source = f"import ctypes, misuse\ndef test_it(): ctypes.string_at(misuse.libc.malloc(300_000) + {distance}, 1)"
    project.write("test_it.py", source)
    death = project.run("pytest", "test_it.py", options=CHECK).death

    assert (death["cause"], (death.get("bug") or {}).get("kind")) == ("memory-fault", kind)


def test_an_unmapped_file_is_named(project):
    result = check(project, "unmapped")

    assert result.death["bug"]["file"].endswith("table.bin")
    assert "It was unmapped in misuse.py::test_unmapped" in result.stderr


def test_a_freed_object_is_named_by_its_type(project):
    result = check(project, "loses_a_reference", "reads_the_policy")

    assert result.death["bug"]["object"] == "Policy"
    assert "Py_DecRef" in code(result.death["bug"]["freed"])


def test_under_xdist(project):
    result = project.run("pytest", "-n1", "misuse.py::test_overflow", options=CHECK)

    assert (result.death["role"], result.death["bug"]["access"]) == ("worker", "write")


def test_under_unittest_with_names_that_are_not_ascii(project):
    source = """
        import unittest
        from misuse import libc
        class T(unittest.TestCase):
            def test_größe(self): libc.free(libc.malloc(9) + 1)
    """
    project.write("prüf/test_大.py", source)
    bug = project.run("python", "-m", "unittest", "prüf/test_大.py", options=CHECK).death["bug"]

    (frame,) = (each for each in bug["allocated"]["stack"] if each["function"] == "test_größe")
    assert frame["file"].endswith("prüf/test_大.py")
    assert bug["allocated"]["test"].endswith("T.test_größe")


def test_a_clean_run_says_what_it_means(project):
    result = check(project, "innocent")

    assert (result.status, result.deaths) == (0, [])
    assert "saw no bad access in" in result.stderr
    assert "unguarded" not in result.stderr


def test_blocks_that_went_unguarded_are_owned_up_to(project):
    assert "went unguarded" in check(project, "innocent", env={"WHYDIED_GUARD_BLOCKS": "50"}).stderr


def test_a_python_that_was_not_checked_is_owned_up_to(project):
    assert "never started" in project.run("python", "-I", "-c", "", options=CHECK).stderr


@pytest.mark.parametrize(
    ("prefix", "options", "words"),
    [
        (("prlimit", f"--as={8 << 30}"), CHECK, "ulimit -v"),
        (("env", "LD_PRELOAD=libjemalloc.so.2"), CHECK, "another allocator"),
        ((), (*CHECK, "--no-trace"), "--no-trace"),
    ],
)
def test_it_is_refused_before_the_command_starts(project, prefix, options, words):
    result = project.run("touch", "ran", options=options, prefix=prefix)

    assert result.status == 125
    assert words in result.stderr
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize("status_comes_late", [False, True])
def test_a_sanitizers_report_is_kept(project, build, status_comes_late):
    if status_comes_late:
        project.command = (sys.executable, "-c", LOOKS_ONCE_MORE)
    runtime = subprocess.run(["c++", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if "/" not in runtime:
        pytest.skip("needs libasan")
    source = """
        #include <stdlib.h>
        extern "C" char *open_row() { return (char *)malloc(40); }
        extern "C" void close_row(char *row) { free(row); }
        extern "C" int peek() { char *row = open_row(); close_row(row); return row[4]; }
    """
    library = build("librow.so", "-shared", "-fPIC", "-fsanitize=address", project.write("row.cpp", source))
    program = f"import ctypes; ctypes.CDLL({str(library)!r}).peek()"
    bug = project.run("env", f"LD_PRELOAD={runtime}", "python", "-c", program).death["bug"]

    assert pick(bug, "kind", "access", "size", "offset") == ("use-after-free", "read", 40, 4)
    assert [functions(bug[site]["stack"])[0] for site in ("used", "freed", "allocated")] == [
        "peek",
        "close_row",
        "open_row",
    ]


def test_in_a_large_heap_old_damage_is_not_pinned_on_the_test_that_finds_it(project):
    source = """
        import ctypes, misuse
        CROWD, OLD = [object() for _ in range(40_000)], misuse.libc.malloc(100)
        def test_guilty(): ctypes.memset(OLD + 100, 1, 1)
        def test_innocent(): misuse.libc.free(OLD)
    """
    project.write("test_it.py", source)
    result = project.run("pytest", "test_it.py", options=CHECK)

    if "went unguarded" in result.stderr:
        pytest.skip("needs the larger budget of Linux 6.13")
    assert pick(result.death["bug"], "size", "used") == (100, None)
    assert "--check-size 100" in result.stderr
