"""Cutouts of the sky, and the area that they cover."""

from functools import lru_cache

import numpy as np
import pytest


class Cutout:
    def __init__(self, latitude, pixels=1400, degrees=2.0):
        self.latitude, self.pixels, self.degrees = latitude, pixels, degrees

    @lru_cache
    def pixel_areas(self):
        rows = self.latitude + np.linspace(-self.degrees / 2, self.degrees / 2, self.pixels)
        return np.outer(np.cos(np.radians(rows)), np.full(self.pixels, (self.degrees / self.pixels) ** 2))

    def area(self):
        return self.pixel_areas().sum()


def test_equator():
    assert Cutout(0, pixels=100).area() == pytest.approx(4, rel=1e-3)


def test_survey_strip():
    areas = [Cutout(latitude).area() for latitude in range(0, 80, 5)]
    assert areas == sorted(areas, reverse=True)


def test_hemispheres_match():
    assert Cutout(30, pixels=100).area() == pytest.approx(Cutout(-30, pixels=100).area())


def test_mosaic():
    mosaic = np.tile(Cutout(10).pixel_areas(), (3, 3))
    assert mosaic.shape == (4200, 4200)
