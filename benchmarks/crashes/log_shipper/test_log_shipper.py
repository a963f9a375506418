"""Packing batches of log lines for upload."""

from concurrent.futures import ThreadPoolExecutor

import zstd


def batch(host, lines):
    return b"".join(b"%s GET /item/%d 200\n" % (host, number * 7919 % 10007) for number in range(lines))


def pack(text):
    return zstd.compress2(text, 3, 1)


def ship(batches, uploaders=2):
    with ThreadPoolExecutor(uploaders) as pool:
        return list(pool.map(pack, batches))


def test_round_trip():
    text = batch(b"web1", 10)
    assert zstd.decompress(pack(text)) == text


def test_packing_saves_space():
    text = batch(b"web1", 1000)
    assert len(pack(text)) < len(text) / 3


def test_whole_fleet():
    assert len(ship([batch(b"web%d" % number, 4000 * number) for number in range(1, 9)])) == 8


def test_one_host():
    assert len(ship([batch(b"db", 50)])) == 1
