import pytest
from receipts import Layout


def printed(layout, *rows):
    for row in rows:
        layout.add(row)
    return layout.render()


def test_default_width():
    assert printed(Layout(), "x" * 50) == ["x" * 40]


def test_narrow_paper():
    assert printed(Layout(6), "coffee 2.40", "tea") == ["coffee", "tea"]


def test_email_copy():
    assert printed(Layout(-1), "x" * 200) == ["x" * 200]


def test_only_text():
    with pytest.raises(ValueError):
        Layout().add(3)
