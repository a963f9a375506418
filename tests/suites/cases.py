"""One way to die under unittest for each class."""

import unittest

from native import lib


class Call(unittest.TestCase):
    def test_a_passes(self):
        self.assertEqual(lib.bucket_mean(6, 3), 2)

    def test_it(self):
        lib.parse_block(8)


class SetUp(unittest.TestCase):
    def setUp(self):
        lib.parse_block(8)

    def test_it(self):
        pass


class SetUpClass(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        lib.parse_block(8)

    def test_it(self):
        pass


class TearDown(unittest.TestCase):
    def tearDown(self):
        lib.parse_block(8)

    def test_it(self):
        pass


class TearDownClass(unittest.TestCase):
    @classmethod
    def tearDownClass(cls):
        lib.parse_block(8)

    def test_it(self):
        pass


class Exit(unittest.TestCase):
    def test_it(self):
        lib.solver_stop()
