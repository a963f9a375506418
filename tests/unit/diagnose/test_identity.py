"""One bug may kill in several ways, and two bugs in one test are still two."""

import pytest
from msgspec.structs import replace
from simulator import line, native
from worlds import crash, stopped

from whydied.diagnose.identity import fault_of, is_same_bug
from whydied.model.death import Death
from whydied.model.reading import Reading
from whydied.model.stack import Thread

TEST = "test_it.py::test_it"
WORKERS = tuple(Thread(number, stack=(native("alpha", "work"), line(TEST))) for number in (2, 3))
RACE = crash(TEST, thread=4, threads=WORKERS)
ABORT = {"signal": "SIGABRT", "cause": "failed-check"}


def hang(number, *threads):
    return Death(
        test=TEST, phase="call", cause="hang", stack=(line(TEST, number),), threads=threads, fingerprint="hang"
    )


def renamed(version, number=10):
    """The checker stops alpha in a library of another name."""
    death = stopped(TEST, "alpha", "fill", 16)
    stack = (replace(death.stack[0], module="/site-packages/alpha/core.so", version=version), line(TEST, number))
    return replace(death, bug=replace(death.bug, used=replace(death.bug.used, stack=stack)))


def damaged(test):
    return crash(test, "beta", test, readings=(Reading("earlier-damage", ""),))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        pytest.param(crash(TEST), crash(TEST, function="index"), id="elsewhere in one call"),
        pytest.param(crash(TEST), crash(TEST, function="query", **ABORT), id="an assertion in one call"),
        pytest.param(RACE, crash(TEST, function="index", number=12), id="a race, at another line"),
        pytest.param(RACE, hang(20, *WORKERS), id="a race that hangs"),
        pytest.param(damaged("one"), damaged("two"), id="damage that another test meets"),
        pytest.param(crash(None), crash(None, function="close", **ABORT), id="at shutdown"),
        pytest.param(hang(20), hang(20), id="a hang at one line"),
        pytest.param(stopped(TEST, "alpha", "fill", 8), stopped("other", "alpha", "fill", 16), id="one overflow"),
        pytest.param(stopped(TEST, "alpha", "fill", 8), renamed("2.0"), id="a release that renames its library"),
    ],
)
def test_one_bug(one, other):
    assert is_same_bug(one, other)
    assert is_same_bug(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        pytest.param(crash(TEST), crash(TEST, "beta", "parse"), id="another package"),
        pytest.param(crash(TEST), crash("other", function="index"), id="another test"),
        pytest.param(crash(TEST), crash(TEST, function="save", number=11), id="a second crash behind the first"),
        pytest.param(crash(TEST), crash(TEST, function="f", signal="SIGILL", cause="illegal-instruction"), id="SIGILL"),
        pytest.param(crash(TEST), crash(TEST, function="f", signal=None, cause="early-exit"), id="an exit"),
        pytest.param(crash(TEST), hang(10), id="a hang, and no sign of a race"),
        pytest.param(RACE, hang(20), id="a hang outside the racing call"),
        pytest.param(hang(20), hang(21), id="a hang that has moved"),
        pytest.param(hang(20, WORKERS[0]), hang(20, Thread(2, stack=(line(TEST, 11),))), id="its worker has moved"),
        pytest.param(stopped(TEST, "alpha", "fill", 8), stopped(TEST, "beta", "digest", 8), id="two overflows"),
        pytest.param(stopped(TEST, "alpha", "fill", 8), renamed("1.0"), id="two libraries of one release"),
        pytest.param(stopped(TEST, "alpha", "fill", 8), renamed("2.0", 11), id="another release, at another line"),
    ],
)
def test_two_bugs(one, other):
    assert not is_same_bug(one, other)
    assert not is_same_bug(other, one)


def test_a_script_must_fault_at_the_same_instruction_and_kind_of_address():
    def at(offset, address):
        return replace(crash(TEST, address=address), stack=(replace(native("alpha", "work"), offset=offset),))

    assert fault_of(at("0x10", "0x7f000000")) == fault_of(at("0x10", "0x7f100000"))
    assert fault_of(at("0x10", "0x7f000000")) != fault_of(at("0x10", "0x0"))
    assert fault_of(at("0x10", "0x0")) != fault_of(at("0x14", "0x0"))
