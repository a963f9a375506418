"""A death under the lock rules out a race only if every call of the package took its turn."""

import runpy
import threading

import pytest

from whydied.probe.watch import serial

PACKAGE = """
class Table:
    def hold(self, inside, go_on):
        inside.set()
        go_on.wait()
    def __neg__(self): pass
"""
PROJECT = """
def hold(table, inside, go_on):
    table.hold(inside, go_on)
def negate(table):
    -table
def count(table):
    len([])
"""


class Notes(list):
    def add(self, kind, text):
        self.append(kind)


@pytest.mark.parametrize(("meanwhile", "noted"), [("negate", ["failed"]), ("count", [])])
def test_a_call_out_of_turn_is_noted(tmp_path, meanwhile, noted):
    package, project = tmp_path / "site-packages/engine.py", tmp_path / "project.py"
    package.parent.mkdir()
    package.write_text(PACKAGE)
    project.write_text(PROJECT)
    table, functions = runpy.run_path(str(package))["Table"](), runpy.run_path(str(project))
    notes, inside, go_on = Notes(), threading.Event(), threading.Event()
    holder = threading.Thread(target=functions["hold"], args=(table, inside, go_on))

    turnstile = serial.Turnstile(notes, [[str(project), 3]], ["engine"], is_locked=True)
    try:
        holder.start()
        inside.wait()
        functions[meanwhile](table)
    finally:
        turnstile.stop()
        go_on.set()
        holder.join()

    assert notes == noted
