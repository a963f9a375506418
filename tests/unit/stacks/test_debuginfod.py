"""Only a whole debug file enters the cache that gdb shares, and no server can hold a report up."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from whydied.stacks import debuginfod

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs an ELF file")
OK = b"HTTP/1.0 200 OK\r\n"


@pytest.fixture
def elf():
    return Path("/bin/true").read_bytes()


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """`fetch(parts)` asks a server on loopback that answers with these. It gives the contents of the cache."""

    def answer(server, parts):
        with suppress(OSError), server.accept()[0] as connection:
            connection.recv(4096)
            for part in parts:
                connection.sendall(part)

    def fetch(parts):
        with socket.create_server(("127.0.0.1", 0)) as server:
            threading.Thread(target=answer, args=(server, parts), daemon=True).start()
            monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.getsockname()[1]}")
            found = debuginfod.Debuginfod().fetch("ab12")
        cached = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert list(map(str, cached)) == ([found] if found else [])
        assert "DEBUGINFOD_URLS" not in os.environ, "libdw would ask the servers itself"
        return [path.read_bytes() for path in cached]

    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    debuginfod._take_servers.cache_clear()
    yield fetch
    debuginfod._take_servers.cache_clear()


def test_a_whole_file_replaces_a_cut_one(fetch, elf, tmp_path):
    (tmp_path / "ab12").mkdir()
    (tmp_path / "ab12/debuginfo").write_bytes(elf[:1000])

    assert fetch([OK, b"Content-Length: %d\r\n\r\n" % len(elf), elf]) == [elf]


def test_a_reply_that_is_shorter_than_it_promised(fetch, elf):
    assert fetch([OK, b"Content-Length: %d\r\n\r\n" % (len(elf) + 1), elf]) == []


def test_a_cut_reply_that_promised_no_length(fetch, elf):
    assert fetch([OK, b"\r\n", elf[:1000]]) == []


def test_a_login_page(fetch):
    assert fetch([OK, b"\r\n", b"<html>Sign in</html>" * 10]) == []


def test_headers_that_never_end(fetch, monkeypatch):
    def trickle():
        yield OK
        for _ in range(600):
            time.sleep(0.05)
            yield b"x"

    monkeypatch.setattr(debuginfod, "PATIENCE", 0.2)
    began = time.monotonic()

    assert fetch(trickle()) == []
    assert time.monotonic() - began < 15
