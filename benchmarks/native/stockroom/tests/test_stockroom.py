import pytest
from stockroom import Stock


@pytest.fixture
def stock():
    stock = Stock()
    for item in range(30):
        stock.add(item, 10)
    yield stock
    stock.close()


def test_delivery(stock):
    assert stock.add(3, 5) == 15


def test_order(stock):
    assert stock.take(3, 4) == 6


def test_order_too_large(stock):
    with pytest.raises(LookupError):
        stock.take(3, 11)


def test_last_one(stock):
    assert stock.take(7, 10) == 0
