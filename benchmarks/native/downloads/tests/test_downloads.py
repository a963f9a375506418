import json

from downloads import checksum


def test_small():
    assert checksum(b"abc") == 294


def test_large():
    assert checksum(b"\1" * 2**20) == 2**20


def test_progress():
    events = []
    checksum(bytes(8192), events.append)
    assert [event["done"] for event in events] == [4096, 8192]


def test_installer_log():
    log = []
    checksum(bytes(2**26), lambda event: log.append(json.dumps(event)))
    assert len(log) == 16384


def test_empty():
    assert checksum(b"") == 0
