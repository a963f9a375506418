"""What was released stays: names of the API, commands and options, JSON keys, and the tags of what is stored."""

import pytest
from paths import SAMPLES
from surface import PARTS, stored_records

UNRELEASED_TAGS = {
    "journal again",
    "journal looped",
    "journal shared",
    "event crash-report",
    "event gpu-memory",
    "event uses",
    "journal checked",
    "journal kills",
    "event concluded",
    "event built",
    "event learned",
    "event pressure",
}


def released(part):
    lines = [line for file in SAMPLES.glob("*/surface.txt") for line in file.read_text().splitlines()]
    return {line.removeprefix(f"{part}: ") for line in lines if line.startswith(f"{part}: ")}


@pytest.mark.parametrize("part", PARTS)
def test_nothing_is_removed_or_renamed(part):
    assert released(part)
    assert sorted(released(part) - set(PARTS[part]())) == []


def test_every_stored_tag_is_pinned():
    def tags(lines):
        return {" ".join(line.split()[:2]) for line in lines}

    assert tags(stored_records()) == tags(released("stored")) | UNRELEASED_TAGS
