"""A wind rose: hours of wind for each class of speed and each direction."""

import numpy as np
from numba import njit


@njit
def fill(table, speeds, directions, fastest):
    classes, sectors = table.shape
    for hour in range(len(speeds)):
        table[int(speeds[hour] / fastest * classes), int(directions[hour] / 360 * sectors)] += 1


def rose(speeds, directions, fastest=None):
    table = np.zeros((10, 16), np.int64)
    fill(table, speeds, directions, fastest or speeds.max())
    return table


def weather(hours):
    random = np.random.default_rng()
    return random.uniform(0, 25, hours), random.uniform(0, 360, hours)


def test_steady_easterly():
    assert rose(np.full(5, 3.0), np.full(5, 90.0), fastest=30.0)[1, 4] == 5


def test_every_hour_counts():
    assert rose(*weather(24), fastest=30.0).sum() == 24


def test_seasonal_charts():
    charts = [rose(*weather(2160)) for _ in range(4)]
    assert all(chart.any() for chart in charts)


def test_year():
    charts = [rose(*weather(168), fastest=30.0) for _ in range(52)]
    assert np.sum(charts) == 52 * 168
