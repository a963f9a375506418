"""One death names a few earlier tests as leads, and several deaths sharpen them."""

import json
import re

import pytest

SUITE = {
    "conftest.py": """
        import ctypes, pytest
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        @pytest.fixture(scope="session")
        def blocks():
            made = sorted(libc.malloc(30_008) for _ in range(20))
            pair = next(pair for pair in zip(made, made[1:]) if pair[1] - pair[0] == 30_016)
            yield pair
            libc.free(ctypes.c_void_p(pair[1]))
        """,
    "a/test_fill.py": """
        import ctypes, pytest
        @pytest.mark.parametrize("more", [0, 1])
        def test_overruns(blocks, more):
            (ctypes.c_double * (3751 + more)).from_address(blocks[0])[-1] = 2.7
        """,
    "b/test_other.py": "".join(f"def test_{number}(tmp_path): pass\n" for number in range(20)),
}


def leads(death, key="suspects"):
    return {lead["test"]: lead["reason"] for lead in death[key]}


def run(project, source, *arguments):
    project.write("test_it.py", f"import ctypes, threading, pytest\nfrom native import lib\n{source}")
    return project.run("pytest", "test_it.py", *arguments)


def test_the_fixture_its_user_and_the_damaged_block_are_named_far_from_the_checkout(project):
    for name, source in SUITE.items():
        project.write(name, source)
    result = project.run("pytest", "a", "b")
    project.whydied("pack", "--output", "death.zip")
    (project.path / "a/test_fill.py").unlink()
    death = json.loads(project.whydied("show", "death.zip", "--format=json", json=False).stdout)["deaths"][0]

    assert (death["test"], death["blame"], death["suspects"]) == (
        "b/test_other.py::test_19",
        None,
        result.death["suspects"],
    )
    (first, reason), *others = leads(death).items()
    assert (first, len(others) < 5) == ("a/test_fill.py::test_overruns", True)
    assert "blocks" in reason
    assert "ctypes" in reason
    assert f"{first}  {reason}" in re.sub(r"\n +", " ", result.stderr)
    assert any("30,008 bytes" in fact and "2.7" in fact for fact in death["evidence"])


def test_a_double_free_shows_no_broken_chunk(project):
    source = "libc = ctypes.CDLL(None); libc.malloc.restype = ctypes.c_void_p\n"
    source += "def test(): block = ctypes.c_void_p(libc.malloc(64)); libc.free(block); libc.free(block)"
    death = run(project, source).death

    assert death["cause"] == "heap-corruption"
    assert not any("block of" in fact for fact in death["evidence"])


@pytest.mark.parametrize(("fixture", "named"), [("handle", ["test_it.py::test_closes"]), ("tmp_path", [])])
def test_a_null_pointer_has_no_lead_but_a_fixture_of_the_projects(project, fixture, named):
    source = "@pytest.fixture(scope='module')\ndef handle(): pass\n"
    source += "@pytest.fixture(scope='session', autouse=True)\ndef of_a_plugin(): pass\n"
    source += f"def test_closes({fixture}): pass\ndef test_near(): lib\ndef test_dies({fixture}): lib.parse_block(8)"

    assert list(leads(run(project, source).death)) == named


def test_a_thread_still_at_work_is_a_lead_and_an_idle_one_is_not(project):
    source = "def start(target): threading.Thread(target=target, daemon=True).start()\n"
    source += "def spin():\n    while True: pass\n"
    source += "def test_busy(): start(spin)\ndef test_idle(): start(idle.wait)\n"
    source += "idle = threading.Event()\ndef test_until_it_waits():\n    while not idle._cond._waiters: pass\n"
    source += "def test_dies(): lib.parse_block(8)"

    assert list(leads(run(project, source).death)) == ["test_it.py::test_busy"]


def test_history_puts_first_the_test_that_came_before_every_death(project):
    source = "".join(f"def test_{name}(): pass\n" for name in "abc")
    project.write("test_it.py", f"import ctypes\n{source}def test_dies(): ctypes.string_at(1 << 40)")
    for order in ("ab", "ac"):
        death = project.run("pytest", *(f"test_it.py::test_{name}" for name in (*order, "dies"))).death
        project.whydied("pack", "--output", f"{order}.zip")
        assert next(iter(leads(death))) == f"test_it.py::test_{order[-1]}"
    (group,) = project.whydied("history", "ab.zip", "ac.zip").json["groups"]

    assert next(iter(leads(group, "leads"))) == "test_it.py::test_a"
    assert "2 of 2" in group["leads"][0]["reason"]


def test_leads_tell_the_victims_other_cases_and_end_once_the_test_is_named(project):
    source = "def test_other(): pass\n@pytest.mark.parametrize('n', [0, 1, 2])\n"
    found = leads(run(project, source + "def test(n): n == 2 and ctypes.string_at(1 << 40, 1)").death)
    project.whydied("investigate", "--no-downloads", "--budget", "12")

    assert ["parameters" in found[f"test_it.py::{name}"] for name in ("test", "test_other")] == [True, False]
    assert leads(project.whydied("show").death) == {}
