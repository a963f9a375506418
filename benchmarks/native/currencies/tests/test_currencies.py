import currencies
import pytest


@pytest.mark.parametrize("code", ["EUR", "USD", "CHF"])
def test_default(code):
    assert currencies.display(code, 1205) == f"12.05 {code}"


def test_builtin_formatter():
    assert currencies.register("JPY", str)
    assert currencies.display("JPY", 300) == "300"


def test_own_formatter():
    assert currencies.register("GBP", lambda pence: f"{pence}p")
    assert currencies.display("GBP", 75) == "75p"


def test_amount_is_whole():
    with pytest.raises(TypeError):
        currencies.display("EUR", "1")
