"""`shrink` writes a script that dies by itself, and touches nothing else."""

import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from toy_index import CRASH

SUITE = """
    import ctypes, os, pytest
    @pytest.mark.parametrize("offset", [None, 8])
    def test_it(offset, base, monkeypatch):
        monkeypatch.setenv("MODE", "fast")
        api_token = "hunter2-hunter2-hunter2"
        assert len(api_token) > 4
        if offset and os.environ["MODE"] == "fast":
            ctypes.string_at(base + offset)
"""
CONFTEST = "import pytest\n@pytest.fixture\ndef base(tmp_path):\n    (tmp_path / 'a').touch()\n    yield 0"


def shrink(project, *command, options=()):
    return project.whydied("shrink", "--output", "repro.py", "--no-trace", *options, "--", *command)


def code(project):
    return [line for line in (project.path / "repro.py").read_text().splitlines() if line and line[0] != "#"]


def test_a_spent_budget_leaves_a_script_and_the_same_command_finishes_it(project):
    project.write("test_it.py", SUITE)
    project.write("conftest.py", CONFTEST)
    first = shrink(project, "pytest", "test_it.py", options=("--budget", "8"))

    assert (first.status, first.finding["verdict"]) == (1, "inconclusive")
    assert project.execute("python", "repro.py").status == -11
    assert "hunter2" not in (project.path / "repro.py").read_text()

    second = shrink(project, "pytest", "test_it.py")
    assert "Resuming after 8 trials" in second.stderr
    assert (second.status, second.finding["command"]) == (0, "python repro.py")
    assert code(project)[0] == "import ctypes"
    assert len(code(project)) == 2
    assert project.execute("python", "repro.py").status == -11
    header = (project.path / "repro.py").read_text().split("# ///")[1].removeprefix(" script")
    assert tomllib.loads(header.replace("\n# ", "\n"))["dependencies"] == []


def test_unittest(project):
    source = """
        import ctypes, unittest
        class Case(unittest.TestCase):
            def setUp(self):
                self.address = 8
            def test_it(self):
                self.assertEqual(self.address, 8)
                self.assertTrue(ctypes.string_at(self.address))
    """
    project.write("checks/test_it.py", source)
    shrink(project, "python", "-m", "unittest", "discover", "-s", "checks")

    assert code(project) == ["import ctypes", "ctypes.string_at(8)"]


def test_what_needs_pytest_stays_a_test_file(project):
    source = """
        import ctypes
        def test_other(): pass
        def test_it(capsys):
            ctypes.string_at(8 + len(capsys.readouterr().out))
    """
    project.write("test_it.py", source)
    result = shrink(project, "pytest", "test_it.py", options=("--budget", "9"))

    assert "the fixture capsys" in result.finding["notes"][0]
    assert "test_other" not in "".join(code(project))
    assert project.execute("python", "repro.py").status == -11


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (("pytest", "--doctest-modules", "told.py"), "no Python source"),
        (("sh", "-c", "kill -SEGV $$"), "no test or script"),
    ],
)
def test_no_source(project, command, words):
    project.write("told.py", 'def f():\n    """\n    >>> import ctypes; ctypes.string_at(8)\n    """')
    result = shrink(project, *command)

    assert (result.status, words in result.stderr) == (2, True)
    assert not (project.path / "repro.py").exists()


def test_a_file_of_the_users_is_not_overwritten(project):
    project.write("repro.py", "mine = 1")
    result = shrink(project, "pytest", "faults.py::test_segfault")

    assert (result.status, code(project)) == (2, ["mine = 1"])
    assert "Give --output another file" in result.stderr


def test_a_real_projects_shapes_and_its_files_are_left_alone(project):
    conftest = """
        import os, pytest
        from pathlib import Path
        @pytest.fixture
        def base():
            Path(__file__).with_name("touched").write_text("")
            yield 0
    """
    source = """
        import pytest, support
        @pytest.fixture
        def base(base):
            return base + 4
        @pytest.mark.parametrize("key", ["abcdefg"])
        def test_it(base, key):
            support.read(base + len(key))
    """
    project.write("tests/conftest.py", conftest)
    project.write("tests/test_it.py", source)
    project.write("tests/support.py", "import ctypes\nread = ctypes.string_at")
    project.run("pytest", "tests", options=("--no-trace",))
    (project.path / "tests/touched").unlink()
    result = project.whydied("shrink", "--output", "repro.py", "--budget", "11")

    assert not (project.path / "tests/touched").exists()
    assert "import pytest" not in code(project)
    assert result.finding["command"] == "env PYTHONPATH=tests python repro.py"
    assert project.execute("sh", "-c", f"exec {result.finding['command']}").status == -11


def test_the_script_keeps_the_tests_protection(project, without_namespaces):
    precious = project.write("../home/datasets/a.csv", "mine")
    store = """
        import ctypes, os, shutil
        def rebuild():
            shutil.rmtree(os.path.expanduser("~/datasets"), ignore_errors=True)
            open("index", "w")
            ctypes.string_at(8)
    """
    project.write("store.py", store)
    source = """
        import store
        from unittest import mock
        def test():
            with mock.patch("shutil.rmtree"):
                store.rebuild()
    """
    project.write("test_it.py", source)
    how = {"env": {"HOME": str(precious.parents[1])}}
    arguments = ("shrink", "-o", "repro.py", "--no-trace", "--", "pytest", "test_it.py")
    result = project.whydied(*arguments, prefix=without_namespaces, **how)

    assert (result.status, (project.path / "index").exists()) == (0, False)
    assert any("./index" in note for note in result.finding["notes"])
    assert (project.execute("python", "repro.py", **how).status, precious.exists()) == (-11, True)


@pytest.mark.parametrize("options", [(), ("--record-text",)])
def test_text_that_was_read_is_quoted_only_on_request(project, options):
    project.write(".env", "MadeUpValue12345")
    project.write("test_it.py", "import ctypes\nword = open('.env').read()\ndef test(): ctypes.string_at(len(word))")
    shrink(project, "pytest", "test_it.py", options=options)

    assert (b"MadeUpValue" in project.stored_bytes()) == bool(options)


@pytest.mark.parametrize("published", ["1.0", "9.0"])
def test_only_a_release_that_an_index_has_is_pinned_and_to_that_index(project, index, published):
    index.publish("engine", "1.0", CRASH)
    index.install("engine==1.0")
    page = project.write("../simple/engine/index.html", f'<a href="engine-{published}-py3-none-any.whl">it</a>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=page.parents[1])) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        project.env |= {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": url.replace("//", "//me:opensesame@")}
        shrink(project, "pytest", "test_it.py", options=("--budget", "6"))
        server.shutdown()
    _, header, rest = (project.path / "repro.py").read_text().split("# ///")
    metadata = tomllib.loads(header.removeprefix(" script").replace("\n# ", "\n"))

    if published == "1.0":
        assert metadata["dependencies"] == ["engine==1.0"]
        assert metadata["tool"]["uv"] == {
            "sources": {"engine": {"index": "index0"}},
            "index": [{"name": "index0", "url": url}],
        }
    else:
        assert (metadata["dependencies"], "engine==1.0" in rest) == ([], True)


def test_a_package_that_the_project_imports_is_named(project, index, build, tmp_path):
    (tmp_path / "lib.cpp").write_text('extern "C" void work() { *(volatile int *)8 = 0; }')
    loads = "import ctypes; lib = ctypes.CDLL(__file__[:-3] + '.so.1')"
    library = build("lib.so", "-shared", "-fPIC", tmp_path / "lib.cpp")
    index.publish("engine", "1.0", "lib.work()", on_import=loads, native=library)
    index.publish("bystander", "1.0")
    index.install("engine==1.0", "bystander==1.0")
    project.write("app.py", "import engine\ndef start(): engine.work()")
    project.write("test_it.py", "import app\ndef test_it(): app.start()")
    project.whydied("shrink", "--output", "repro.py", "--", "pytest", "test_it.py")
    script = (project.path / "repro.py").read_text()

    assert ("engine==1.0" in script, "bystander" in script) == (True, False)


def test_a_long_expression(project):
    project.write("test_it.py", f"import ctypes\ndef test(): ctypes.string_at({' + '.join(['abs(1)'] * 400)})")
    shrink(project, "pytest", "test_it.py", options=("--budget", "6"))

    assert project.execute("python", "repro.py").status == -11


def test_the_conftests_hooks_are_kept(project):
    conftest = """
        import os
        def pytest_addoption(parser):
            parser.addoption("--address", default="8")
        def pytest_configure(config):
            os.environ["ADDRESS"] = config.getoption("address")
    """
    project.write("conftest.py", conftest)
    project.write("test_it.py", "import ctypes, os\ndef test_it():\n    ctypes.string_at(int(os.environ['ADDRESS']))")
    shrink(project, "pytest", "test_it.py", options=("--budget", "9"))

    assert project.execute("python", "repro.py").status == -11


def test_options_and_warning_filters_are_spelt_out_but_no_secret(project):
    conftest = """
        import pytest
        def pytest_addoption(parser):
            parser.addoption("--mode")
            parser.addoption("--api-key")
            parser.addini("address", "", type="bool")
        @pytest.fixture
        def address(request):
            request.config.getoption("--api-key")
            return request.config.getini("address") + len(request.config.option.mode)
    """
    source = """
        import ctypes, warnings
        def test_it(address):
            try:
                warnings.warn("old", FutureWarning)
            except FutureWarning:
                ctypes.string_at(address)
    """
    project.write("pytest.ini", "[pytest]\naddress = true\nfilterwarnings = error::FutureWarning")
    project.write("conftest.py", conftest)
    project.write("test_it.py", source)
    shrink(project, "pytest", "test_it.py", "--mode=turbo", "--api-key", "MadeUpValue12345", options=("--budget", "10"))

    assert project.execute("python", "repro.py").status == -11
    assert not any("pytest" in line or "MadeUp" in line for line in code(project))


def test_an_installed_test_that_dies_in_its_conftests_fixture(project):
    conftest = """
        import ctypes, pathlib, pytest
        @pytest.fixture
        def table(name):
            ctypes.string_at(int(pathlib.Path(__file__).with_name(name).read_text()))
    """
    source = "import pytest\n@pytest.mark.parametrize('name', ['a.txt'])\ndef test_it(table, name): pass"
    for name, text in {"__init__.py": "", "conftest.py": conftest, "test_it.py": source, "a.txt": "8"}.items():
        file = project.write(f"../site-packages/engine/{name}", text)
    project.env["PYTHONPATH"] = str(file.parents[1])
    shrink(project, "pytest", "--pyargs", "engine", options=("--budget", "8", "--no-downloads"))

    assert project.execute("python", "repro.py").status == -11
    assert "import pytest" not in code(project)


def test_a_death_during_collection(project):
    source = "import ctypes, pytest\n@pytest.mark.parametrize('n', [ctypes.string_at(8)])\ndef test_it(n): pass"
    project.write("tests/test_it.py", source)
    shrink(project, "pytest", "tests")

    assert code(project) == ["import ctypes", "ctypes.string_at(8)"]
