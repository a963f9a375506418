import pytest
from resample import downsample


@pytest.mark.parametrize("length", [5, 7, 8, 9])
def test_constant_signal(length):
    assert set(downsample([1.0] * length, 4)) == {1.0}
