"""The mistakes that maintainers of extensions make, in a run's report and in a conclusion."""

import os
import platform
import shutil
import subprocess

import pytest
from harness import SUITES, functions, needs, pick
from toy_index import FAST

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm keeps a return address below the locals")
EVENT = "class Event:\n    name = 'e'"


@pytest.fixture(scope="session")
def extension(build, python):
    ask = [python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"]
    headers = subprocess.check_output(ask, text=True).strip()
    if not os.path.exists(f"{headers}/Python.h"):
        pytest.skip("needs Python's headers")
    # So that its source is found in each test's own project.
    relative = (f"-fdebug-prefix-map={folder}=." for folder in (os.getcwd(), SUITES))
    return build("mistakes.so", "-shared", "-fPIC", f"-I{headers}", *relative, SUITES / "mistakes.cpp")


@pytest.fixture
def suite(project, extension):
    """`suite(*lines)` writes test_it.py, and returns the project."""
    shutil.copy(extension, project.path)

    def write(*lines):
        project.write("test_it.py", "\n".join(["import mistakes", *lines]))
        return project

    return write


def death_of(suite, call, **how):
    return suite("def main():", f"    mistakes.{call}", "main()").run("python", "test_it.py", **how).death


def investigate(suite, *lines):
    return (
        suite(*lines).whydied("investigate", *FAST, "--no-downloads", "--", "pytest", "test_it.py").json["conclusion"]
    )


def lines_of(conclusion):
    return [pick(line, "role", "code") for line in conclusion["lines"]]


@pytest.mark.parametrize(
    ("call", "kind", "function"),
    [
        ("raise_without_gil(0)", "no-gil", "raise_without_gil"),
        pytest.param("smash(b'a' * 300)", "smashed-stack", "unprotected", marks=on_x86),
        pytest.param("smash(bytes(300))", "smashed-stack", None, marks=on_x86),
        ("smash_guarded(b'a' * 300)", "smashed-stack", "guarded"),
        ("throw_in_thread(0)", "uncaught", "parse"),
        ("throw_through_noexcept(0)", "uncaught", None),
        ("remember(main)", "after-python", "Cache::~Cache"),
    ],
)
def test_a_run_reads_the_mistake(suite, call, kind, function):
    death = death_of(suite, call)

    (reading,) = death["readings"]
    assert reading["kind"] == kind
    if function is None:
        assert reading["frames"] == []
    else:
        assert any(name.startswith(function) for name in functions(reading["frames"]))


@pytest.mark.parametrize(
    "call",
    [
        "null_without_gil(0)",
        "bad_lock_without_gil(0)",
        "null_with_gil(0)",
        "call_null(0)",
        "forget_thread(0)",
        "break_cache(0)",
    ],
)
def test_a_crash_that_only_looks_like_one_is_not_read_so(suite, call):
    kinds = {reading["kind"] for reading in death_of(suite, call)["readings"]}

    assert not kinds & {"no-gil", "smashed-stack", "uncaught", "after-python"}


def test_pythons_own_message_shows_a_call_without_the_gil(suite, mode):
    death = death_of(suite, "allocate_without_gil(0)", options=mode, env={"PYTHONMALLOC": "debug"})

    assert [reading["kind"] for reading in death["readings"]] == ["no-gil"]


@on_x86
def test_the_stack_beyond_a_smashed_frame_is_recovered(suite):
    names = functions(death_of(suite, "smash(b'a' * 300)")["stack"])

    assert names[0].startswith("unprotected")
    assert names.index("main") < names.index("<module>") < names.index("Py_RunMain")


def test_an_unwritten_pointer_is_traced_to_its_block_and_not_to_a_lists_spare_room(suite):
    project = suite("def test_it(): mistakes.use_unwritten(0)")
    bug = project.run("pytest", "test_it.py", options=["--check-memory"]).death["bug"]

    assert pick(bug, "kind", "size") == ("uninitialized", 608)
    assert any("malloc(sizeof(Parser))" in (frame["code"] or "") for frame in bug["allocated"]["stack"])


def test_the_conclusion_has_the_call_without_the_gil(suite):
    conclusion = investigate(suite, "def test_it(): mistakes.raise_without_gil(0)")

    assert pick(conclusion, "kind", "where_to_fix", "test") == ("gil", "project", "test_it.py::test_it")
    assert conclusion["lines"][0]["code"].startswith("PyErr_Format(")


def test_the_conclusion_has_the_throw_and_the_start_of_its_thread(suite):
    conclusion = investigate(suite, "def test_it(): mistakes.throw_in_thread(0)")

    assert pick(conclusion, "kind", "where_to_fix") == ("uncaught-exception", "project")
    assert "std::invalid_argument" in conclusion["summary"]
    throw, start, _ = lines_of(conclusion)
    assert "std::stod(cell)" in throw[1]
    assert start == ("started", 'std::thread worker([] { parse("n/a"); });')


def test_a_throw_that_was_unwound_is_found_again(suite):
    conclusion = investigate(suite, "def test_it(): mistakes.throw_through_noexcept(0)")

    assert "std::stod(cell)" in conclusion["lines"][0]["code"]


def test_the_call_that_miscounted_is_named_and_not_one_that_lets_go_rightly(suite):
    conclusion = investigate(
        suite,
        EVENT,
        "def test_it():",
        "    events = [Event()]",
        "    mistakes.hide(events[0])",
        "    mistakes.hide(None)",
        "    first = mistakes.first_uncounted(events)",
        "    del first",
        "    filler = [b'%040d' % n for n in range(2000)]",
        "    assert events[0].name",
    )

    assert pick(conclusion, "kind", "where_to_fix") == ("refcount", "project")
    assert lines_of(conclusion)[:2] == [("called", "first = mistakes.first_uncounted(events)"), ("freed", "del first")]


def test_the_line_that_borrowed_a_reference_is_told_from_those_that_free_and_use_it(suite):
    body = ("events = [Event()]", "events.append(lambda: events.pop(0) and None)", "mistakes.use_borrowed(events)")
    project = suite(EVENT, "def test_it():", *(f"    {line}" for line in body))
    project.run("pytest", "test_it.py", options=["--check-memory"])
    conclusion = project.whydied("investigate", *FAST, "--no-downloads", "--budget", "2").json["conclusion"]

    assert lines_of(conclusion) == [
        ("called", "PyObject *event = PyList_GET_ITEM(argument, 0);"),
        ("used", 'return PyObject_GetAttrString(event, "name");'),
        ("freed", body[1]),
    ]


@needs("rustc")
@pytest.mark.parametrize("strategy", ["unwind", "abort"])
def test_a_panic_has_its_text_and_line_without_debug_information(project, strategy):
    project.write("lib.rs", '#[no_mangle]\npub extern "C" fn check() {\n    panic!("no rows");\n}\n')
    project.write("test_it.py", "import ctypes\ndef test_it(): ctypes.CDLL('./librows.so').check()")
    project.execute("rustc", "--crate-type=cdylib", f"-Cpanic={strategy}", "-Cstrip=symbols", "-olibrows.so", "lib.rs")
    result = project.whydied("investigate", *FAST, "--no-downloads", "--budget", "3", "--", "pytest", "test_it.py")

    assert result.json["conclusion"]["kind"] == "uncaught-exception"
    assert "no rows" in result.json["conclusion"]["summary"]
    assert result.json["conclusion"]["lines"][0]["code"] == 'panic!("no rows");'


def test_the_line_of_a_parallel_loop_is_found_behind_what_was_inlined_into_it(project, build):
    source = project.write(
        "loop.cpp",
        """
        static inline void add(volatile int *total, int i) { *total = i; }
        extern "C" void sum(volatile int *total) {
        #pragma omp parallel for
          for (int i = 0; i < 100; i++)
            add(total, i);
        }
        """,
    )
    library = build("libloop.so", "-shared", "-fPIC", "-fopenmp", "-O2", source)
    stack = project.run("python", "-c", f"import ctypes; ctypes.CDLL({str(library)!r}).sum(None)").death["stack"]

    assert [frame["line"] for frame in stack[:2]] == [1, 5]
