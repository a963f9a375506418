"""Matching addresses to the parcels of land that they stand on."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pygeos


def corners(side):
    return np.mgrid[:side, :side].reshape(2, -1)


def register(side):
    x, y = corners(side)
    return pygeos.STRtree(pygeos.box(x, y, x + 1, y + 1))


def addresses(side):
    return pygeos.points(corners(side).T + 0.5)


def match(parcels, points):
    return parcels.query_bulk(points, predicate="within")[1]


def match_in_batches(parcels, points, batches=4):
    with ThreadPoolExecutor(batches) as pool:
        return np.concatenate(list(pool.map(lambda batch: match(parcels, batch), np.array_split(points, batches))))


def test_hamlet():
    assert list(match(register(2), addresses(2))) == [0, 1, 2, 3]


def test_address_at_sea():
    assert len(match(register(2), pygeos.points([[-5, -5]]))) == 0


def test_county():
    assert match_in_batches(register(120), addresses(120)[::100]).any()


def test_village():
    assert len(set(match(register(10), addresses(10)))) == 100
