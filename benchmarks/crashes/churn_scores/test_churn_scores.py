"""Scoring customers with one saved model for each region."""

from multiprocessing import Pool

import lightgbm
import numpy as np
import pytest

CUSTOMERS = np.random.default_rng(0).random((400, 3))
LEFT = CUSTOMERS[:, 0] > 0.7


def train(path):
    settings = {"objective": "binary", "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(CUSTOMERS, LEFT), num_boost_round=5).save_model(path)
    return path


def score(path):
    return lightgbm.Booster(model_file=path).predict(CUSTOMERS)


def score_regions(paths):
    with Pool(2) as pool:
        return pool.map(score, paths)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [train(folder / f"{region}.txt") for region in ("north", "south")]


def test_scores_are_probabilities(models):
    assert 0 < score(models[0]).min() < score(models[0]).max() < 1


def test_nightly_batch(models):
    assert [len(scores) for scores in score_regions(models)] == [400, 400]


def test_leavers_score_higher(models):
    scores = score(models[1])
    assert scores[LEFT].mean() > scores[~LEFT].mean()
