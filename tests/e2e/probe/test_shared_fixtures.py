"""The journal tells which tests share a fixture."""

import pytest

from whydied.read.journal import JournalReader

SUITE = """
    import os, pytest

    @pytest.fixture(scope="session")
    def pool(): pass

    @pytest.fixture(scope="module")
    def table(): pass

    @pytest.fixture
    def row(pool): pass

    def test_alone(request): pass

    @pytest.mark.parametrize("number", [1, 2], scope="module")
    def test_through_another(row, number): pass

    def test_alone_again(): pass

    class TestOverride:
        @pytest.fixture
        def table(self, table): pass

        @pytest.fixture
        def pool(self): pass

        def test_it(self, table, pool): pass

    def test_dies(table, row): os.abort()
"""


@pytest.mark.parametrize("arguments", [(), ("-n1",)], ids=["alone", "xdist"])
def test_every_test_names_its_wider_fixtures(project, arguments):
    project.write("test_it.py", SUITE)
    project.run("pytest", *arguments, "test_it.py")

    written = b"".join(path.read_bytes() for path in project.store.rglob("[0-9]*.jsonl"))
    assert written.count(b'["shared"') == 4
    for reader in (JournalReader(), JournalReader(brief=True)):
        reader.feed(written)
        tests = [test for journal in reader.journals for test in journal.tests]
        assert {test.id.partition("::")[2]: test.shared_fixtures for test in tests} == {
            "test_alone": (),
            "test_through_another[1]": ("pool",),
            "test_through_another[2]": ("pool",),
            "test_alone_again": (),
            "TestOverride::test_it": ("table",),
            "test_dies": ("pool", "table"),
        }
