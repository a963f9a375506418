"""`investigate` tries what an installed package offers short of another release: its switches."""

from harness import pick
from toy_index import CRASH, FAST


def conclusion_of(project):
    return project.whydied("investigate", *FAST, "--", "pytest", "test_it.py").json["conclusion"]


def install_with_switch(index, name, variable, instead):
    index.publish(name, "1.0", f"if os.environ.get({variable!r}) == '1': {instead}\n    {CRASH}", on_import="import os")
    index.install(f"{name}==1.0")
    index.project.write("test_it.py", f"import {name}\ndef test_it():\n    {name}.work()")


def test_a_bounds_check_shows_an_overflow(index):
    install_with_switch(index, "numba", "NUMBA_BOUNDSCHECK", "raise IndexError('index is out of bounds')")

    assert pick(conclusion_of(index.project), "kind", "test") == ("overflow", "test_it.py::test_it")


def test_an_extension_that_can_be_turned_off(index):
    install_with_switch(index, "multidict", "MULTIDICT_NO_EXTENSIONS", "return")

    assert conclusion_of(index.project)["workaround"].startswith("Set MULTIDICT_NO_EXTENSIONS=1")


def test_a_library_that_detects_concurrent_access_is_believed_and_its_switch_tried(index):
    words = b"Numba workqueue threading layer is terminating: Concurrent access has been detected.\n"
    work = f"os.environ.get('NUMBA_THREADING_LAYER') == 'threadsafe' or os.write(2, {words!r}) and os.abort()"
    index.publish("numba", "1.0", work, on_import="import os")
    index.install("numba==1.0")
    index.project.write("test_it.py", "import numba\ndef test_it():\n    numba.work()")
    conclusion = conclusion_of(index.project)

    assert pick(conclusion, "kind", "package") == ("race", "numba")
    assert conclusion["workaround"].startswith(
        "Set NUMBA_THREADING_LAYER=threadsafe, which chooses a thread-safe layer."
    )
