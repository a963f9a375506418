"""Finding the samples at which each electrode fired."""

import numpy as np
from numba import njit, prange


@njit
def onsets(trace, threshold):
    found = np.empty(len(trace), np.int64)
    count = 0
    for sample in range(1, len(trace)):
        if trace[sample - 1] < threshold <= trace[sample]:
            found[count] = sample
            count += 1
    return found[:count]


@njit(parallel=True)
def onsets_of_all(traces, threshold):
    trains = []
    for electrode in prange(len(traces)):
        trains.append(onsets(traces[electrode], threshold))
    return trains


def pulses(electrodes, samples=200):
    traces = np.zeros((electrodes, samples))
    traces[:, 10::50] = 1
    return traces


def test_silence():
    assert len(onsets(np.zeros(100), 0.5)) == 0


def test_regular_firing():
    assert list(onsets(pulses(1)[0], 0.5)) == [10, 60, 110, 160]


def test_whole_array():
    for _ in range(3):
        assert onsets_of_all(pulses(64), 0.5)


def test_threshold_too_high():
    assert len(onsets(pulses(1)[0], 2.0)) == 0
