"""The lines that Windows users paste."""

import pytest

from whydied.model import powershell
from whydied.model.shell import PLACEHOLDER, variable_for


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["pytest", "-n2", "--tb=no", "--", r"a\b.py::c"], r"pytest -n2 --tb=no -- a\b.py::c"),
        ([r"C:\Program Files\python.exe", "-c", "'$x'"], r"& 'C:\Program Files\python.exe' -c '''$x'''"),
        (["a", "t[1,2]", "@b", "-k.x", "1e3", "007"], "a 't[1,2]' '@b' '-k.x' '1e3' '007'"),
    ],
)
def test_words_are_quoted_where_it_would_read_them(words, line):
    assert powershell.join(words) == line


def test_variables_and_the_directory_are_put_back():
    assert powershell.in_setting("pytest", {"A": "1", "B": None}, r"C:\x") == (
        r"Push-Location -LiteralPath 'C:\x'; $was = $env:A, $env:B; $env:A = '1'; $env:B = $null; pytest; "
        "$env:A, $env:B = $was; Pop-Location"
    )


def test_a_secret_becomes_a_variable():
    line = powershell.join(["pytest", "--url=it's $<secret:TOKEN>", "a b"])
    assert powershell.with_variables(line, PLACEHOLDER, variable_for) == """pytest "--url=it's `$${env:TOKEN}" 'a b'"""


def test_a_line_break_becomes_an_escape():
    line = powershell.join(["python", "-c", "a = '$'\nb\x1b", "c d"])
    assert powershell.with_escapes(line, "[\n\x1b]") == """python -c "a = '`$'`nb$([char]27)" 'c d'"""
