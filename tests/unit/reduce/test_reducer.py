"""The reducer and its passes, with a script's "death" played by an exception."""

import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whydied.reduce.flatten import Call, Suite, drafts
from whydied.reduce.reducer import Reducer


class Died(BaseException):
    pass


def dies(source):
    def crash(width):
        if width == 16:
            raise Died

    try:
        with suppress(Exception, SystemExit):
            exec(source, {"crash": crash, "__name__": "__main__"})
    except Died:
        return True
    return False


def reduced(source):
    source = textwrap.dedent(source)
    assert dies(source)
    return Reducer(source, dies).run()


def test_helpers_branches_and_data_go():
    source = """
        import json, math
        SIZES = {"small": 2, "large": 16}
        def unused(): pass
        def smooth(levels, width, label="x"):
            total = sum(levels)
            if total > 0:
                return crash(width)
        def test(kind):
            levels = [1, 2, 3]
            with memoryview(b""):
                smooth(levels, SIZES[kind])
            print(math.pi)
        test("large")
    """

    assert reduced(source) == "crash(16)\n"


def test_a_class_with_one_instance_is_dissolved():
    source = """
        class Case:
            def setUp(self):
                self.width = 16
            def test(self):
                self.check()
            def check(self):
                crash(self.width)
        case = Case()
        case.setUp()
        case.test()
    """

    assert reduced(source) == "crash(16)\n"


NOISE = ["a = b + 1", "b = [a, a][0]", "c = str(a)", "for _ in range(3): c = b", "if a: b = a"]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(NOISE), max_size=3))
def test_every_accepted_script_dies(noise):
    source = "\n".join(["a = b = c = 1", "width = 16", *noise, "crash(width)", *noise]) + "\n"
    reducer = Reducer(source, dies)

    assert reducer.run() == "crash(16)\n"
    assert all(map(dies, reducer.history))


def test_fixtures_and_parameters_become_plain_calls(tmp_path):
    conftest, module = tmp_path / "conftest.py", tmp_path / "test_it.py"
    conftest.write_text(
        "import pytest\n@pytest.fixture(params=[4])\ndef side(request):\n    yield request.param\n    gone()"
    )
    source = """
        import pytest
        class TestIt:
            @pytest.mark.parametrize("scale,unit", [(int("1"), "mm"), pytest.param(int("4"), "cm", id="big")])
            def test_it(self, side, scale, unit, monkeypatch):
                monkeypatch.setitem({}, "unit", unit)
                with pytest.raises(KeyError):
                    {}[0]
                assert side == pytest.approx(5)
                crash(side * scale)
    """
    module.write_text(textwrap.dedent(source))
    calls = [
        Call("fixture", "side", str(conftest), "side", {"param": "4"}),
        Call("builtin", "monkeypatch"),
        Call("test", "TestIt.test_it", str(module), "TestIt.test_it", {"scale": "#1.0", "unit": "'cm'"}),
    ]
    first, *_, last = drafts(calls, Suite("pytest", str(tmp_path)))

    assert (dies(first.source), first.reason, "pytest" in first.source) == (True, None, False)
    assert "pytest.main(" in last.source
    assert last.reason


def drafts_of(tmp_path, source, *tests, fixtures=(), conftest=""):
    (tmp_path / "conftest.py").write_text(textwrap.dedent(conftest))
    (tmp_path / "test_it.py").write_text(textwrap.dedent(source))
    calls = [*fixtures, Call("conftest", "", str(tmp_path / "conftest.py"))]
    calls += [Call("test", test, str(tmp_path / "test_it.py"), test) for test in tests]
    return list(drafts(calls, Suite("pytest", str(tmp_path))))


def test_a_draft_makes_all_the_preparations_that_pytest_made(tmp_path):
    conftest = """
        steps = ["import"]
        def pytest_configure(config):
            config.addinivalue_line("markers", "slow")
            steps.append("configure")
    """
    source = """
        def setup_module(module): steps.append("module")
        def setup_function(): steps.append("function")
        def test_fails(): assert not steps
        class Base:
            @classmethod
            def setup_class(cls): steps.append("class")
            def setup_method(self, method): steps.append(method.__name__)
        class TestIt(Base):
            def test_it(self):
                crash(16 * (steps == ["import", "configure", "module", "function", "class", "test_it"]))
    """

    assert dies(drafts_of(tmp_path, source, "test_fails", "TestIt.test_it", conftest=conftest)[0].source)


@pytest.mark.parametrize("check", ["assert 1 == {}", "self.assertEqual(1, {})"])
def test_an_assertion_still_guards_what_follows(tmp_path, check):
    source = f"class TestIt:\n    def test_it(self):\n        {check}\n        crash(16)"

    assert [dies(drafts_of(tmp_path, source.format(n), "TestIt.test_it")[0].source) for n in (1, 2)] == [True, False]


@pytest.mark.parametrize(("parameter", "is_plain"), [("fs", False), ("", True)])
def test_a_plugins_fixture_is_kept_if_the_test_asks_for_it(tmp_path, parameter, is_plain):
    source = f"def test_it({parameter}):\n    crash(16)"
    first, *_ = drafts_of(tmp_path, source, "test_it", fixtures=[Call("fixture", "fs")])

    assert ("pytest.main" not in first.source) == is_plain
