"""The manual links to what exists, shows commands that exist, and leaves none out."""

import re
import shlex
from typing import get_args

import click
import pytest
from paths import ROOT
from surface import commands

import whydied
from whydied.model.conclusion import Kind
from whydied.model.death import Cause
from whydied.model.reading import ReadingKind

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md"]
COMMANDS = dict(commands())
FENCED = re.compile(r"(?s)```.*?```")


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def options(command):
    return [each for each in command.params if isinstance(each, click.Option)]


def command_lines(page):
    """The words of each, up to the user's own command."""
    blocks = [line for block in FENCED.findall(page.read_text()) for line in block.splitlines()]
    for text in [*blocks, *re.findall(r"`([^`]+)`", prose(page))]:
        if line := re.search(r"(?:^|\$ |\| |&& |: |  )whydied ([a-z].*?)(?: --(?!\w)| # | [|>&;]|$)", text):
            yield shlex.split(line[1])


@each_of([*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("benchmarks/*/README.md"))])
def test_links_lead_somewhere(page):
    broken = [
        link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]

    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for _, file, _ in links(MANUAL[0])} == {MANUAL[0]}


@each_of(PAGES)
def test_commands_and_their_options_exist(page):
    for words in command_lines(page):
        command = COMMANDS.get(tuple(words[:2])) or COMMANDS[words[0],]
        flags = {flag for option in options(command) for flag in option.opts + option.secondary_opts}

        assert {word for word in words if word.startswith("--")} <= flags | {"--help"}, words


@each_of([ROOT / "docs/architecture.md", ROOT / "CONTRIBUTING.md"])
def test_source_paths_exist(page):
    paths = re.findall(r"`(\w+/[\w/]*(?:\.\w+)?)`", prose(page))
    roots = ROOT, ROOT / "src/whydied", ROOT / "src/whydied/supervise"

    assert {path for path in paths if not any((root / path).exists() for root in roots)} <= {"dist/"}


def test_nothing_is_left_out():
    manual = "".join(page.read_text() for page in MANUAL)
    names = {*whydied.__all__, *get_args(Cause), *get_args(ReadingKind), *get_args(Kind)} - {"__version__"}
    spellings = [[f"`{name}"] for name in names] + [[f"whydied {' '.join(words)}"] for words in COMMANDS]
    for command in COMMANDS.values():
        spellings += [each.opts + each.secondary_opts for each in options(command) if not each.hidden]

    assert [each for each in spellings if not any(re.search(rf"{way}(?![\w-])", manual) for way in each)] == []


def test_make_targets_exist():
    targets = {
        target for page in PAGES for target in re.findall(r"(?m)(?:^|`)make ([\w-]+)(?:`|  |$)", page.read_text())
    }

    assert "example" in targets
    assert targets <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
