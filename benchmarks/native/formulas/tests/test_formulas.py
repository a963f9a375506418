import pytest
from formulas import evaluate, last_error


def test_sum():
    assert evaluate("1 2 +") == 3


def test_yearly_total():
    weeks = [1.5] * 52
    assert evaluate(" ".join(map(str, weeks)) + " +" * 51) == 78


def test_product():
    assert evaluate("2 3 4 + *") == 14


def test_missing_operand():
    with pytest.raises(ValueError):
        evaluate("1 +")
    assert last_error() == "too few operands"
