"""Which depots serve an address, with an index that is cached on disk."""

import pickle

from shapely.geometry import Point
from shapely.strtree import STRtree


def build_index(count):
    return STRtree([Point(10 * number, 0).buffer(6) for number in range(count)])


def cached_index(path, count):
    if not path.exists():
        path.write_bytes(pickle.dumps(build_index(count)))
    return pickle.loads(path.read_bytes())


def serving(index, x, y):
    return len(index.query(Point(x, y)))


def test_next_to_a_depot():
    assert serving(build_index(3), 0, 1) == 1


def test_between_two():
    assert serving(build_index(3), 5, 0) == 2


def test_national_network(tmp_path):
    assert serving(cached_index(tmp_path / "index", 50), 105, 0) == 2


def test_out_of_reach():
    assert serving(build_index(3), 0, 99) == 0
