"""Each kind of real test gives a draft that dies, with `os._exit` for the death."""

import subprocess
import sys
import textwrap

import pytest

from whydied.model.spec import Conditions
from whydied.reduce.flatten import Call, Suite, drafts, drafts_of_import, drafts_of_script
from whydied.reduce.reducer import Reducer

DIED = 86


@pytest.fixture
def write(tmp_path):
    def write(name, source=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return str(path)

    return write


@pytest.fixture
def dies(tmp_path, write):
    def dies(source, path="."):
        variables = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, write("repro.py", source)]
        return subprocess.run(command, cwd=tmp_path, env=variables, timeout=60).returncode == DIED

    return dies


def drafted(directory, file, *before, options=(), **conditions):
    calls = [Call("module", "", file), *before, Call("test", "test_it", file, "test_it")]
    return list(drafts(calls, Suite("pytest", str(directory), options, Conditions(**conditions))))


@pytest.mark.parametrize("root", ["src", "lib/site-packages"])
@pytest.mark.parametrize(
    "reading",
    [
        "Path(__file__).with_name('status').read_text()",
        "(request.path.parent / 'status').read_text()",
        "importlib.resources.files(__package__).joinpath('status').read_text()",
        "pkgutil.get_data(__name__, 'status')",
    ],
)
def test_a_data_file_is_found(tmp_path, write, dies, root, reading):
    write(f"{root}/tests/__init__.py")
    write(f"{root}/tests/status", str(DIED))
    imports = "import importlib.resources, os, pkgutil\nfrom pathlib import Path"
    file = write(f"{root}/tests/test_it.py", f"{imports}\ndef test_it(request): os._exit(int({reading}))")
    first, *_ = drafted(tmp_path, file)

    assert dies(first.source, root)
    assert "site-packages" not in first.source


def test_a_script_finds_the_files_beside_it(tmp_path, write, dies):
    write("tools/status", str(DIED))
    file = write("tools/it.py", "import os\nos._exit(int(open(os.path.dirname(__file__) + '/status').read()))")

    assert [dies(each.source) for each in drafts_of_script(file, str(tmp_path))] == [False, True]


def test_what_only_a_library_calls_is_kept(tmp_path, write, dies):
    source = f"""
        import ast, os
        class Visitor(ast.NodeVisitor):
            def visit_Module(self, node): os._exit({DIED})
        def test_other(): pass
        def test_it():
            print("noise")
            Visitor().visit(ast.parse(""))
    """
    first, *_ = drafted(tmp_path, write("test_it.py", source))
    result = Reducer(first.source, dies).run()

    assert dies(result)
    assert ("test_other" in first.source, "noise" in result) == (False, False)


@pytest.mark.parametrize(
    "test", ["async def test_it(): {}", "@mock.patch('os.getcwd')\ndef test_it(getcwd): getcwd.called or {}"]
)
def test_a_test_that_is_not_simply_called(tmp_path, write, dies, test):
    file = write("test_it.py", f"import os\nfrom unittest import mock\n{test.format(f'os._exit({DIED})')}")

    assert dies(drafted(tmp_path, file)[0].source)


def test_a_loop_is_written_out_and_still_ends_after_shrinking(tmp_path, write, dies):
    source = f"""
        import os
        rounds = []
        def test_it():
            rounds.append(1)
            len(rounds) < 20 or os._exit({DIED})
    """
    file = write("test_it.py", source)
    result = Reducer(drafted(tmp_path, file, loop=0.1)[0].source, dies).run()

    assert (dies(drafted(tmp_path, file)[0].source), dies(result)) == (False, True)
    assert not dies(result.replace("os._exit", "abs"))


@pytest.mark.parametrize(("decorator", "is_shared"), [("", True), ("@pytest.mark.thread_unsafe", False)])
def test_threads_are_written_out(tmp_path, write, dies, decorator, is_shared):
    source = f"""
        import os, pytest
        calls = []
        {decorator}
        def test_it():
            calls.append(1)
            len(calls) < 4 or os._exit({DIED})
    """

    assert dies(drafted(tmp_path, write("test_it.py", source), parallel_threads=4)[0].source) == is_shared


def test_the_arguments_of_a_decorator_are_worked_out_as_in_collection(tmp_path, write, dies):
    source = f"import os, pytest\n@pytest.mark.parametrize('n', [os._exit({DIED})])\ndef test_it(n): pass"
    first, *_ = drafts_of_import(write("test_it.py", source), [], Suite("pytest", str(tmp_path)))

    assert (dies(first.source), "pytest" in first.source) == (True, False)


def test_two_conftests_keep_their_options(tmp_path, write, dies):
    hook = "def pytest_addoption(parser): parser.addoption('--{}', type=int)"
    write("tests/__init__.py")
    files = write("conftest.py", hook.format("a")), write("tests/conftest.py", hook.format("b"))
    source = "import os\ndef test_it(pytestconfig): os._exit(sum(map(pytestconfig.getoption, 'ab')))"
    conftests = [Call("conftest", "", file) for file in files]
    *_, last = drafted(tmp_path, write("tests/test_it.py", source), *conftests, options=["--a=80", "--b=6"])

    assert dies(last.source)
