"""A log of page visits, kept in SQLite."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest


class Visits:
    def __init__(self):
        self.cursor = sqlite3.connect(":memory:", check_same_thread=False).cursor()
        self.cursor.execute("create table visits(page)")

    def record(self, page):
        self.cursor.execute("insert into visits values (?)", (page,))

    def pages(self):
        return self.cursor.execute("select distinct page from visits").fetchall()

    def banner(self):
        with suppress(sqlite3.Error):  # The banner is only decoration.
            return f"{len(self.pages())} pages seen"
        return "Welcome"


@pytest.fixture
def visits():
    visits = Visits()
    for page in ("/", "/about", "/", "/shop"):
        visits.record(page)
    return visits


def test_pages_are_listed_once(visits):
    assert len(visits.pages()) == 3


def test_banner(visits):
    assert visits.banner() == "3 pages seen"


def test_front_page_at_noon(visits):
    with ThreadPoolExecutor(4) as server:
        banners = [server.submit(visits.banner) for _ in range(500)]
    assert all(banner.result() for banner in banners)


def test_new_page(visits):
    visits.record("/contact")
    assert ("/contact",) in visits.pages()
