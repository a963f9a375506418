"""`investigate` names the line that takes the memory or the descriptors, and what holds them."""

import pytest
from harness import needs, pick

SECRET = "customer-4711"
SUITE = """
    import pytest, app
    @pytest.fixture(scope="session")
    def seen():
        return []
    @pytest.mark.parametrize("number", range(150))
    def test_it(number, seen):
        app.work(number, seen)
"""
EXTENSION = r"""
    #include <Python.h>
    #include <vector>
    static PyObject *forgets(PyObject *, PyObject *) {
      PyObject *lost = PyBytes_FromStringAndSize(nullptr, 2000000);
      memset(PyBytes_AS_STRING(lost), 1, 2000000);
      Py_RETURN_NONE;
    }
    static PyObject *loops(PyObject *, PyObject *) {
      for (int i = 0; i < 500; i++) {
        char *row = new char[4000];
        memset(row, 1, 4000);
      }
      Py_RETURN_NONE;
    }
    static PyMethodDef methods[] = {{"forgets", forgets, METH_NOARGS}, {"loops", loops, METH_NOARGS}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", nullptr, -1, methods};
    PyMODINIT_FUNC PyInit_fast() { return PyModule_Create(&module); }
"""


def investigate(project, *prefix, options=(), command=("pytest", "-q", "test_it.py")):
    if not (project.path / "test_it.py").exists():
        project.write("test_it.py", SUITE)
    result = project.whydied("investigate", "--no-downloads", "--budget", "90", *options, "--", *prefix, *command)
    (finding,) = [each for each in result.json["findings"] if each["question"] == "holders"]
    return result, result.json["conclusion"], finding["growth"]["sites"][0]


@pytest.fixture
def until_killed(project, cgroup):
    cgroup("memory", 1 << 30)  # skips where no limit can be set
    return lambda **how: investigate(project, options=("--max-memory", "200M"), **how)


def lines(conclusion):
    return [(line["role"], line["code"]) for line in conclusion["lines"]]


def names(site):
    return [link["name"] for link in site["holder"]["chain"]]


def test_a_cache_on_a_method_is_named_with_its_chain(project, until_killed):
    source = f"""
        import functools
        class Survey:
            def __init__(self):
                self.samples = {{"{SECRET[::-1]}"[::-1]: bytearray(b"x") * 2_000_000}}
            @functools.lru_cache(maxsize=None)
            def total(self, name):
                return len(self.samples)
        def work(number, seen):
            Survey().total("a")
    """
    project.write("app.py", source)
    result, conclusion, site = until_killed()

    assert pick(conclusion, "kind", "where_to_fix", "package", "test") == ("exhaustion", "project", None, None)
    assert [(role, code[:12]) for role, code in lines(conclusion)] == [
        ("allocated", "self.samples"),
        ("holds", "@functools.l"),
    ]
    assert names(site)[:2] == ["app.Survey", ".total"]
    assert names(site)[-2:] == [".samples", "[...]"]
    assert "bytearray" in site["types"]
    assert SECRET not in str(result.json)
    assert result.json["trials"] == 2


def test_a_cache_that_stops_growing_is_not_blamed_beside_a_fixture(project, until_killed):
    source = """
        import functools
        @functools.lru_cache(maxsize=20)
        def table(number):
            return b"t" * 4_000_000
        def work(number, seen):
            table(number)
            seen.append(b"s" * 1_000_000)
    """
    project.write("app.py", source)
    _, conclusion, site = until_killed()

    assert lines(conclusion)[0] == ("allocated", 'seen.append(b"s" * 1_000_000)')
    assert not any("4_000_000" in code for _, code in lines(conclusion))
    assert names(site) == ["the fixture seen", "[...]"]


def test_a_packages_own_store_is_not_the_projects_to_fix(project, until_killed):
    project.write("site-packages/lib.py", "KEPT = []\ndef show(data):\n    KEPT.append(data)\n")
    source = """
        import os, sys
        sys.path.append(os.path.abspath("site-packages"))
        from lib import KEPT, show
        def work(number, seen):
            show(b"x" * 2_000_000)
    """
    project.write("app.py", source)
    _, conclusion, site = until_killed()

    assert conclusion["where_to_fix"] is None
    assert lines(conclusion) == [("allocated", 'show(b"x" * 2_000_000)'), ("holds", "KEPT = []")]
    assert names(site)[0] == "lib.KEPT"


@needs("g++")
@pytest.mark.parametrize(
    ("function", "code", "types"), [("forgets", "PyObject *lost =", ["bytes"]), ("loops", "char *row = new", [])]
)
def test_native_code_that_loses_blocks_gets_its_line(project, until_killed, function, code, types):
    project.write("fast.cpp", EXTENSION)
    asked = project.execute("python", "-c", "import sysconfig; print(sysconfig.get_path('include'))")
    if project.execute(
        "g++", "-g", "-shared", "-fPIC", f"-I{asked.stdout.strip()}", "fast.cpp", "-o", "fast.so"
    ).status:
        pytest.skip("needs Python's headers")
    project.write("app.py", f"import fast\ndef work(number, seen):\n    fast.{function}()\n")
    _, conclusion, site = until_killed()

    assert conclusion["where_to_fix"] == "project"
    assert lines(conclusion)[0][1].startswith(code)
    assert lines(conclusion)[1] == ("allocated", f"fast.{function}()")
    assert (site["is_unheld"], site["holder"], list(site["types"])) == (True, None, types)


@pytest.mark.parametrize(
    "line", ['rows = [b"x" * (100_000 + n) for n in range(9_000)]', 'rows = b"x" * (900_000_000 + len(small))']
)
def test_one_test_that_takes_too_much_gets_its_line(project, until_killed, line):
    project.write("test_it.py", f"def test_a(): pass\ndef test_it():\n    small = bytes(999)\n    {line}\n")
    result = project.whydied("investigate", "--no-downloads", "--max-memory", "200M", "--", "pytest", "test_it.py")

    assert result.json["conclusion"]["test"] == "test_it.py::test_it"
    assert lines(result.json["conclusion"]) == [("allocated", line)]


def test_sockets_in_a_list(project):
    source = """
        import os, socket
        CLIENTS = []
        def work(number, seen):
            if number < 60:
                open(__file__).close()
            try:
                CLIENTS.append(socket.socket())
            except OSError:
                os.abort()
    """
    project.write("app.py", source)
    _, conclusion, site = investigate(project, "sh", "-c", 'ulimit -n 120 && exec "$@"', "sh")

    assert conclusion["where_to_fix"] == "project"
    assert lines(conclusion) == [("allocated", "CLIENTS.append(socket.socket())"), ("holds", "CLIENTS = []")]
    assert list(site["types"]) == ["socket"]
    assert site["holder"]["chain"][-1]["type"] == "socket.socket"


def test_a_leak_that_killed_nothing_is_traced_too(project):
    project.write("app.py", "kept = []\ndef work(number, seen):\n    kept.append(b'x' * 2_000_000)")
    project.write("test_it.py", SUITE)
    project.run("pytest", "-q", "test_it.py")
    result = project.whydied("investigate", "1")

    assert (result.status, result.json["death"]) == (0, None)
    assert ("allocated", "kept.append(b'x' * 2_000_000)") in lines(result.json["conclusion"])


def test_an_attribute_that_was_named_at_run_time_stays_out_of_the_chain(project):
    source = """
        import pathlib, types
        sessions, token = types.SimpleNamespace(), pathlib.Path("token").read_text()
        def work(number, seen): vars(sessions).setdefault(token, []).append(b"x" * 2_000_000)
    """
    project.write("app.py", source)
    project.write("token", "Zq7hunter99Plum")
    project.write("test_it.py", SUITE)
    project.run("pytest", "-q", "test_it.py")
    result = project.whydied("investigate", "1")

    assert "app.sessions" in result.json["conclusion"]["summary"]
    assert b"hunter" not in result.stdout.encode() + project.stored_bytes()


def test_a_bounded_cache_that_has_filled_is_no_leak(project):
    source = (
        "import functools\n@functools.lru_cache(80)\ndef table(n): return b'x' * 2_000_000\ndef work(n, _): table(n)"
    )
    project.write("app.py", source)
    project.write("test_it.py", SUITE)

    assert project.run("pytest", "-q", "test_it.py").leaks == []
