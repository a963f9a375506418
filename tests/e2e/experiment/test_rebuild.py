"""`investigate` builds a copy of a project with a C extension, to find the guilty line."""

import pytest
from harness import needs, pick
from toy_index import FAST

pytestmark = needs("gcc")

MODULE = """#include <Python.h>
#include <pthread.h>
{above}
static PyObject *work(PyObject *self, PyObject *argument) {{
    long n = PyLong_AsLong(argument);
    {body}
    return PyLong_FromLong(n);
}}
static PyMethodDef methods[] = {{{{"work", work, METH_O, NULL}}, {{NULL}}}};
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods}};
PyMODINIT_FUNC PyInit__core(void) {{ return PyModule_Create(&module); }}
"""
FILL = "for (long i = 0; i < n; i++) name[i] = 'x';"
SMASH = f"volatile char name[8];\n{FILL}"
NULL = "if (n > 100) *(volatile long *)self->ob_type->tp_as_buffer = n;"


class Extension:
    """A setuptools project whose extension is built in place."""

    def __init__(self, project, variables):
        self.project, self.variables = project, variables

    def build(self, body, flags, above=""):
        write = self.project.write
        write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"')
        modules = "[Extension('_core', ['core.c'])]"
        write("setup.py", f"from setuptools import *; setup(name='own', ext_modules={modules}, py_modules=[])")
        write("core.c", MODULE.format(above=above, body=body))
        write("use.py", "import _core\n_core.work(16)\n" * bool(above) + "import _core\n_core.work(200)")
        command = ("python", "setup.py", "-q", "build_ext", "--inplace")
        assert self.project.execute(*command, env=self.variables | {"CFLAGS": flags}).status == 0

    def investigate(self, **variables):
        """The conclusion, and the finding of the rebuild if there is one."""
        words = ("investigate", *FAST, "--no-downloads", "--", "python", "use.py")
        result = self.project.whydied(*words, env=self.variables | variables)
        finding = next((each for each in result.json["findings"] if each["question"] == "rebuild"), None)
        return result.json["conclusion"], finding

    def files(self):
        paths = (path for path in self.project.path.rglob("*") if not {".whydied", "__pycache__"} & set(path.parts))
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


@pytest.fixture
def extension(project, extras, tmp_path):
    return Extension(project, extras("setuptools") | {"XDG_CACHE_HOME": str(tmp_path / "cache")})


def test_a_sanitizer_finds_the_write_and_the_checkout_is_untouched(extension, project):
    extension.build(SMASH, "-g -O1 -fstack-protector-all")
    before = extension.files()
    conclusion, finding = extension.investigate()
    line = conclusion["lines"][0]

    assert (*pick(conclusion, "kind", "where_to_fix"), finding["verdict"]) == ("overflow", "project", "found")
    assert pick(line, "code", "file") == (FILL, str(project.path / "core.c"))
    assert line["module"].startswith(f"{project.path}/_core.")
    assert extension.files() == before
    assert conclusion["reproducer"] == "python use.py"
    assert "stack-buffer-overflow" in project.execute("sh", "-c", finding["command"]).stderr


def test_a_stripped_library_needs_only_debug_information(extension, tmp_path):
    extension.build(NULL, "-g0 -O1 -s")
    conclusion, finding = extension.investigate()

    assert conclusion["lines"][0]["code"] == NULL
    assert any("CFLAGS=-g" in note for note in finding["notes"])
    assert [path.name.partition("-")[0] for path in (tmp_path / "cache/whydied/rebuilds").iterdir()] == ["debug"]


def test_nothing_is_built_when_the_line_is_shown(extension):
    extension.build(NULL, "-g -O1")
    conclusion, finding = extension.investigate()

    assert (conclusion["lines"][0]["code"], finding) == (NULL, None)


def test_a_bug_in_another_call_is_only_a_lead(extension):
    peek = "if (n == 16) n = table[n];"
    extension.build(
        f"{peek}\n{SMASH.replace('i < n', 'n > 100 && i < n')}", "-g -O1 -fstack-protector-all", "char table[16];"
    )
    conclusion, finding = extension.investigate()

    assert finding["verdict"] == "inconclusive"
    assert peek not in [line["code"] for line in conclusion["lines"]]
    assert any("table" in lead["summary"] for lead in conclusion["leads"])


@pytest.mark.parametrize(
    ("setup", "variables", "reason"),
    [
        ("raise SystemExit('error: libfoo is missing')", {}, "libfoo is missing"),
        (None, {"CC": "no-such-cc"}, "no-such-cc"),
    ],
    ids=["failing-build", "no-compiler"],
)
def test_without_a_build_the_rest_of_the_answer_stands(extension, project, setup, variables, reason):
    extension.build(SMASH, "-g -O1 -fstack-protector-all")
    if setup:
        project.write("setup.py", setup)
    conclusion, finding = extension.investigate(**variables)

    assert pick(conclusion, "kind", "where_to_fix", "reproducer") == ("overflow", "project", "python use.py")
    assert finding["verdict"] == "inconclusive"
    assert reason in finding["summary"]
    assert "-fsanitize=address" in finding["command"]


@needs("valgrind")
def test_valgrind_stands_in_where_there_is_no_backend(extension, project):
    above = "void dirty() { volatile long x = 1L << 40; }\nlong peek() { long *volatile p;\nreturn *p; }"
    extension.build("dirty(); n = peek();", "-g -O0", above)
    for name in ("setup.py", "pyproject.toml"):
        (project.path / name).unlink()
    conclusion, finding = extension.investigate()

    assert (conclusion["kind"], conclusion["lines"][0]["code"]) == ("uninitialized", "return *p; }")
    assert "setup.py" in finding["summary"]


def test_threads_in_the_library_call_for_threadsanitizer(extension):
    spoil = "shared = (long *)(1L << 40); for (;;) usleep(1000); }"
    above = f"long fine, *volatile shared = &fine;\nvoid *spoil(void *_) {{\n{spoil}"
    body = "pthread_t other; pthread_create(&other, 0, spoil, 0); while (shared == &fine);\nn = *shared;"
    extension.build(body, "-g -O0", above)
    conclusion, _ = extension.investigate()

    assert conclusion["kind"] == "race"
    assert spoil in [line["code"] for line in conclusion["lines"]]


def test_an_overrun_in_an_earlier_test_counts_once_the_death_is_shown_to_need_that_test(extension, project):
    above = "char name[32] = {1}; long offset = 1; long values[2];"
    extension.build(f"{FILL}\nif (!n) n = values[offset];", "-g -O0 -fno-toplevel-reorder", above)
    project.write("test_it.py", "from _core import work\ndef test_fills(): work(36)\ndef test_reads(): work(0)")
    words = ("investigate", *FAST, "--no-downloads", "--", "pytest", "test_it.py")
    conclusion = project.whydied(*words, env=extension.variables).json["conclusion"]

    assert pick(conclusion, "kind", "test") == ("overflow", "test_it.py::test_fills")
    assert conclusion["lines"][0]["code"] == FILL
