"""Logs in files and archives, however large or cut short."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest
from log_samples import BEGUN, PASSED, dump, read

import whydied
from whydied.read import pages as text
from whydied.read.log import sources
from whydied.store.logs import read_logs

CRASH = BEGUN + dump()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def opened(path, content=None):
    if content is not None:
        path.write_bytes(content)
    errors = []
    return [len(log.deaths) for log in read_logs([str(path)], errors.append)], " ".join(map(str, errors))


def test_an_actions_archive_has_each_death_once(tmp_path):
    files = {"0_test (3.12).txt": CRASH, "test (3.12)/4_Run.txt": CRASH, "lint/1_Run.txt": PASSED, "a.bin": b"\1" * 99}
    assert opened(tmp_path / "logs.zip", zipped(files)) == ([1, 0], "")
    zipfile.ZipFile(tmp_path / "logs.zip").extractall(tmp_path / "logs")
    assert opened(tmp_path / "logs") == ([1, 0], "")


@pytest.mark.parametrize("packer", [gzip, lzma, bz2])
def test_compressed_even_if_unfinished(tmp_path, packer):
    packed = packer.compress(CRASH.encode())
    assert opened(tmp_path / "whole", packed) == ([1], "")
    assert opened(tmp_path / "unfinished", packed[:-4]) == ([1], "")
    assert "Cannot read" in opened(tmp_path / "damaged", packed[:10] + b"\xff" * 200)[1]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tar_even_if_cut_short(tmp_path, mode):
    with tarfile.open(path := tmp_path / "logs.tar", mode) as archive:
        for name, content in {"a.log": CRASH, "core": "\1" * 999, "b.log": PASSED * 999}.items():
            (tmp_path / name).write_text(content)
            archive.add(tmp_path / name, f"logs/{name}")

    assert opened(path) == ([1, 0], "")
    found, error = opened(path, path.read_bytes()[: path.stat().st_size - (50 if "gz" in mode else 20_000)])
    assert (found[0], "cut short" in error) == (1, True)


def test_limits(tmp_path, monkeypatch):
    nested = CRASH.encode()
    for _ in range(sources.MOST_NESTING + 1):
        nested = zipped({"inner": nested})
    assert "nested" in opened(tmp_path / "deep.zip", nested)[1]
    assert "cut short" in opened(tmp_path / "cut.zip", nested[:-30])[1]
    assert "times its size" in opened(tmp_path / "bomb.zip", zipped({"a": b"\n" * (70 << 20)}))[1]
    monkeypatch.setattr(text, "LONGEST_LINE", 2 << 20)
    assert "has a line of more" in opened(tmp_path / "wide.log", b"x" * (4 << 20))[1]


def test_output_between_the_opening_words_and_the_signal():
    header = "=== test session starts ===\n2 workers [1 item]\n\ntests/test_a.py::test_it "
    torn = dump().replace("error: ", f"error: {header}").rstrip()
    execnet = '  File "/env/site-packages/execnet/gateway_base.py", line 1273 in serve'
    ending = "[gw0] node down: Not properly terminated\n=== 1 failed in 1.06s ==="
    (death,) = read(f"{torn}\n{execnet}\n\n{ending}\n").deaths

    assert (death.signal, death.library) == ("SIGSEGV", "brisk")


def test_a_message_glued_to_a_very_long_line():
    assert read("." * (3 << 20) + dump()).deaths[0].library == "brisk"


def test_the_api_gives_the_notes_too(tmp_path):
    (tmp_path / "cut.log").write_text(BEGUN)

    assert "Was the log cut" in whydied.read_log(tmp_path / "cut.log").notices[0]
