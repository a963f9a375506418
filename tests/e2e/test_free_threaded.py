"""Stacks, the memory checker and the test with the GIL, where the tested Python is free-threaded."""

import subprocess

import pytest
import tested
from harness import functions, pick

pytestmark = pytest.mark.skipif(
    b"t" not in subprocess.check_output([tested.EXECUTABLE, "-c", "import sys; print(sys.abiflags)"]),
    reason="needs a free-threaded WHYDIED_TEST_PYTHON, as from .ci/releases free-threaded",
)


def frame_of(stack, function):
    return next(frame for frame in stack if frame["function"] == function)


@pytest.mark.parametrize("name", ["decode", "décode"])
def test_a_thread_has_its_lines_and_values_among_the_native_frames(project, name):
    project.write(
        "script.py",
        f"""
        import threading
        from native import lib

        def {name}(width, label):
            levels = [0] * 8
            lib.parse_block(8)

        def work():
            sorted([16], key=lambda width: {name}(width, "abc"))

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        """,
    )
    stack = project.run("python", "script.py").death["stack"]

    names = functions(stack)
    assert names.index("parse_block") < names.index(name) < names.index("builtin_sorted") < names.index("work")
    assert pick(frame_of(stack, name), "line", "values") == (6, {"width": "16", "label": "str[3]", "levels": "list[8]"})


def test_the_checker_gives_the_python_lines_of_other_threads(project):
    project.write(
        "test_it.py",
        """
        import ctypes
        from concurrent.futures import ThreadPoolExecutor

        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        block = libc.malloc(48)

        def release():
            for pointer in [
                ctypes.c_void_p(block),
            ]:
                libc.free(pointer)

        def test_it():
            ThreadPoolExecutor().submit(release).result()
            ctypes.memset(block, 1, 4)
        """,
    )
    result = project.run("pytest", "test_it.py", options=["--check-memory"])

    bug = result.death["bug"]
    places = ("allocated", "<module>"), ("freed", "release"), ("used", "test_it")
    assert [frame_of(bug[site]["stack"], function)["line"] for site, function in places] == [6, 12, 16]
    assert result.json["run"]["guarded"]["left_out"] == ["small-objects"]


def test_a_race_is_shown_by_the_gil_which_is_then_a_workaround(project, build):
    source = """
        #include <atomic>
        #include <unistd.h>
        static std::atomic<int> inside;
        extern "C" void draw() { inside++; usleep(20000); if (inside > 1) *(volatile int *)0 = 1; inside--; }
        """
    library = build("libdraw.so", "-shared", "-fPIC", project.write("draw.cpp", source))
    project.write(
        "test_it.py",
        f"""
        import ctypes
        from concurrent.futures import ThreadPoolExecutor

        library = ctypes.PyDLL({str(library)!r})

        def draw(number):
            library.draw()

        def test_it():
            list(ThreadPoolExecutor(3).map(draw, range(9)))
        """,
    )
    result = project.whydied("investigate", "--no-downloads", "--confidence", "0.8", "--", "pytest", "test_it.py")

    (setting,) = (each for each in result.json["findings"] if each["question"] == "env")
    assert pick(result.json["conclusion"], "kind", "test") == ("race", "test_it.py::test_it")
    assert (setting["verdict"], setting["culprits"][0]["name"]) == ("found", "PYTHON_GIL")
