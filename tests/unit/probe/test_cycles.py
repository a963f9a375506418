"""What the probe says of the references to an object."""

import ctypes

from whydied.probe.watch.cycles import cycle_around, is_miscounted


class Node:
    def visit(self):
        pass


def test_an_objects_own_cycle():
    node = Node()
    node.callback = node.visit

    assert cycle_around(node, []) == "Node.callback -> method -> Node"


def test_a_cycle_that_is_only_held_by_the_object_does_not_count():
    node, ring = Node(), []
    ring.append(ring)
    node.ring = ring

    assert cycle_around(node, []) is None


def test_a_reference_that_was_given_away():
    kept = [Node()] * 10
    address = ctypes.c_void_p(id(kept[0]))
    before = is_miscounted(kept, 0)
    ctypes.pythonapi.Py_DecRef(address)
    after = is_miscounted(kept, 0)
    ctypes.pythonapi.Py_IncRef(address)

    assert (before, after) == (False, True)
