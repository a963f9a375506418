import posters
import pytest


@pytest.mark.parametrize("side", [16, 64, 256])
def test_square(side):
    assert posters.coverage(side, side, side // 4, 200) == 0.25


def test_blank():
    assert posters.coverage(100, 50, 10, 0) == 0


def test_billboard():
    assert posters.coverage(16384, 65537, 8, 90) < 0.001


def test_banner_taller_than_the_page():
    assert posters.coverage(20, 10, 99, 255) == 1
