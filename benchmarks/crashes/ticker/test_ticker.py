"""A price feed that knows which symbols have an audience."""

import threading
from contextlib import suppress

import pytest
import zmq


class Feed:
    def __init__(self, context):
        self.socket = context.socket(zmq.XPUB)
        self.socket.bind("inproc://prices")
        self.wanted = set()
        self.open = True

    def note_audience(self, milliseconds=20):
        if self.socket.poll(milliseconds):
            with suppress(zmq.Again):
                self.wanted.add(self.socket.recv(zmq.NOBLOCK)[1:])

    def keep_noting(self):
        while self.open:
            self.note_audience()

    def publish(self, symbol, price):
        self.socket.send(b"%s %d" % (symbol, price))


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


def listener(context, symbol):
    socket = context.socket(zmq.SUB)
    socket.connect("inproc://prices")
    socket.subscribe(symbol)
    return socket


def test_audience(context):
    feed = Feed(context)
    with feed.socket, listener(context, b"ACME"):
        feed.note_audience(1000)
    assert feed.wanted == {b"ACME"}


def test_trading_day(context):
    feed = Feed(context)
    clerk = threading.Thread(target=feed.keep_noting)
    clerk.start()
    for number in range(300):
        with listener(context, b"S%d" % number):
            for price in range(50):
                feed.publish(b"S%d" % number, price)
    feed.open = False
    clerk.join()
    feed.socket.close()
    assert feed.wanted


def test_only_the_chosen_symbol(context):
    feed = Feed(context)
    with feed.socket, listener(context, b"ACME") as trader:
        feed.note_audience(1000)
        feed.publish(b"OTHER", 1)
        feed.publish(b"ACME", 2)
        assert trader.recv() == b"ACME 2"
