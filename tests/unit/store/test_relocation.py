"""Paths follow the checkout, and their look-alikes stay."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whydied.model.death import Death
from whydied.model.stack import Frame
from whydied.store.relocation import Relocation


@pytest.mark.parametrize(
    ("old", "text", "expected"),
    [
        ("/ci/app", "/ci/app", "/home/me"),
        ("/ci/app", "--rootdir=/ci/app/tests", "--rootdir=/home/me/tests"),
        ("/ci/app", "/ci/app/src:/opt/lib:/ci/app", "/home/me/src:/opt/lib:/home/me"),
        ("/ci/app", '  File "/ci/app/t.py", line 3', '  File "/home/me/t.py", line 3'),
        ("/ci/app", "/ci/app-data /ci/app.old /ci/apple /mnt/ci/app", None),
        ("/", "/usr/lib/libc.so", None),
        (r"D:\a\app", r"d:\a\app\my tests\t.py::test[\n]", r"/home/me/my tests/t.py::test[\n]"),
        (r"D:\a\app", "D:/a/app/t.py", "/home/me/t.py"),
        (r"D:\a\app", r"D:\a\apple\t.py", None),
        ("D:\\", r"D:\Python\python.exe", None),
    ],
)
def test_text(old, text, expected):
    assert Relocation(old, "/home/me")(text) == (expected or text)


def test_an_id_and_a_line_of_source_stay():
    frame = Frame("python", file="/app/t.py", code="get('/app/users')")
    moved = Relocation("/app", "/me")(Death(cause="unknown", test="t.py::test[/app/users]", stack=(frame,)))

    assert (moved.test, moved.stack[0].file, moved.stack[0].code) == ("t.py::test[/app/users]", "/me/t.py", frame.code)


folders = st.lists(st.text("ab.é +\\(", min_size=1, max_size=3), min_size=1, max_size=3).map("/".join)


@given(folders, folders)
def test_any_folder_can_be_left_and_entered(old, new):
    assert Relocation(f"/{old}", f"/{new}")([f"/{old}/x.py"]) == [f"/{new}/x.py"]
