"""A bundle is someone else's data, so an experiment shows what it would take from one, and asks."""

import shlex
from contextlib import suppress

import click

from whydied.experiment.commands import pasteable
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.side import Side
from whydied.model.wording import some
from whydied.report.text import printable


def confirm_target(name: str, target: Target, *, yes: bool) -> None:
    tests = target.spec.replay.tests
    order = [f"with only these tests, in this order: {some(tests)}"] if tests else []
    _confirm(f"{name} would have this run, here:", [pasteable(target.trial(), target), *order], yes)


def confirm_side(name: str, side: Side, *, yes: bool) -> None:
    settings = side.environment.values if side.environment else {}
    packages = " ".join(f"{package}=={version}" for package, version in (side.packages or {}).items())
    lines = [*(f"{variable}={shlex.quote(value)}" for variable, value in settings.items()), packages]
    _confirm(f"Trials may use these settings and install these packages from {name}:", lines, yes)


def _confirm(what: str, lines: list[str], yes: bool) -> None:
    click.echo(printable(f"whydied: A bundle is someone else's data. {what}"), err=True)
    for line in lines:
        click.echo(f"    {printable(line)}", err=True)
    with suppress(click.Abort):
        if yes or click.confirm("Go on?", err=True):
            return
    raise InputError("Nothing was run. --yes runs it without asking.")
