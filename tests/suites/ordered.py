"""The last test dies once NEEDED of the CULPRITS have run. Each start adds a line to `starts`."""

import os
import unittest

from native import lib

CULPRITS = set(os.environ.get("CULPRITS", "3").split())
NEEDED = int(os.environ.get("NEEDED", len(CULPRITS)))
ran = set()

with open("starts", "a") as starts:
    print(os.environ.get("OMP_NUM_THREADS"), file=starts)


class Steps(unittest.TestCase):
    def test_z_victim(self):
        if len(ran & CULPRITS) >= NEEDED:
            lib.parse_block(8)

    def test_y_fails(self):
        self.assertNotIn("FAIL", os.environ)


for number in "012345":
    setattr(Steps, f"test_{number}", lambda self, number=number: ran.add(number))
