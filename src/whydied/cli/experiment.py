"""What every experiment's command does: turn its options into a session, and print the result."""

import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from whydied.cli.help import Command
from whydied.cli.options import (
    SECONDS,
    Count,
    F,
    capture_option,
    hang_option,
    imitation_options,
    json_option,
    option_group,
    output_option,
    take_imitation,
    under,
)
from whydied.cli.output import is_stdout, save_json
from whydied.cli.progress import progress
from whydied.cli.shell import target_from_line
from whydied.experiment.session import Session
from whydied.experiment.trials.lab import Budget, Display
from whydied.model import InputError
from whydied.model.spec import RunSpec
from whydied.model.trial import Findings
from whydied.report import terminal
from whydied.report.death import StyledLine
from whydied.report.findings import experiment_lines
from whydied.report.text import printable
from whydied.store.run import run_and_death
from whydied.store.store import Store

_COMMAND = "whydied.command"


class TargetCommand(Command):
    """Takes a run, or a command. click drops the dashes before a command, so that is split off first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        start = self._first_argument(ctx, args)
        if start is not None and not ctx.resilient_parsing and _is_program(args[start], has_dashes="--" in args):
            args = [*args[:start], "--", *args[start:]]
        if "--" in args:
            args, ctx.meta[_COMMAND] = args[: args.index("--")], tuple(args[args.index("--") + 1 :])
        return super().parse_args(ctx, args)

    def _first_argument(self, ctx: click.Context, args: list[str]) -> int | None:
        """The place of the first word that is neither an option nor the value of one."""
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        takes_value = {flag: not option.is_flag for option in options for flag in option.opts + option.secondary_opts}
        words = enumerate(args)
        for index, word in words:
            if word == "-" or not word.startswith("-"):
                return index
            if word.partition("=")[0] not in takes_value:
                break  # the dashes, or a word for click to make sense of
            if takes_value.get(word):
                next(words, None)
        return None

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "[RUN | BUNDLE... | [--] COMMAND...]"]


def _is_program(word: str, *, has_dashes: bool) -> bool:
    """As against a run, a bundle, or the log that may stand before the dashes. Any of those may be executable."""
    name = run_and_death(word)[0] or word
    if Store().is_run(name) or (has_dashes and os.path.isfile(name)):
        return False
    if shutil.which(word) or re.match(r"\w+=", word):
        return True
    if has_dashes or os.path.exists(name):
        return False
    raise InputError(f'{word} is not a recorded run, nor a program that can be run. See "whydied list".')


def _budget(context: click.Context, parameter: click.Parameter, text: str | None) -> Budget:
    if text is None:
        return Budget()
    if trials := re.fullmatch(r"\s*([1-9]\d{0,8}) ?(trials?)?\s*", text):
        return Budget(trials=int(trials[1]))
    try:
        return Budget(seconds=SECONDS.convert(text if text[-1:].isalpha() else "", parameter, context))
    except click.BadParameter:
        raise click.BadParameter(f"{text!r} is neither a time, such as 30m, nor a number of trials.") from None


def _confidence(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if not 0.5 <= value < 1:
        raise click.BadParameter(f"{value} is not from 0.5 to below 1, such as 0.99.")
    return value


def is_bundle_name(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _bundle(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and not is_bundle_name(path):
        raise click.BadParameter(f"{path} is to be a bundle, so its name must end in .zip. For the result, use --json.")
    return path


_bundle_option = output_option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.zip",
    callback=_bundle,
    help="Write a bundle with every trial so far, to go on from or to pool.",
)


def experiment_options(budget: str | None = None, *, has_output: bool = False) -> Callable[[F], F]:
    """`has_output` is for a command with an `--output` of its own."""
    trial_option = under("Trials")
    return option_group(
        trial_option(
            "--budget",
            metavar="TIME|N",
            default=budget,
            show_default=True,
            callback=_budget,
            help="Stop after this long, as in 10m, or after this many trials.",
        ),
        trial_option("--jobs", type=Count(1, 1024), help="Run N trials at once.  [default: one a core]"),
        trial_option(
            "--confidence",
            type=float,
            metavar="P",
            default=0.95,
            show_default=True,
            callback=_confidence,
            help="How sure an answer must be.",
        ),
        trial_option("--fresh", is_flag=True, help="Start anew rather than resume an unfinished experiment."),
        trial_option("--downloads/--no-downloads", default=True, help="Fetch no releases and no debug files."),
        trial_option("--cluster", metavar="ADDRESS", help="Run the trials on this Dask scheduler's workers."),
        trial_option("--yes", "-y", is_flag=True, help="Run what a bundle names without asking."),
        hang_option,
        imitation_options,
        capture_option("--trace/--no-trace", default=True, help="Do without ptrace, and so without native frames."),
        capture_option("--keep-core", is_flag=True, help="Store the first trial that dies as a run, with its core."),
        json_option,
        *([] if has_output else [_bundle_option]),
    )


def session_from(options: dict[str, Any]) -> Session:
    """From the options above, and the target where the command takes one."""
    (run, *others), words = options.pop("run", ()) or [None], click.get_current_context().meta.get(_COMMAND)
    wishes = RunSpec(
        command=words or (),
        trace=options.pop("trace"),
        keep_core=options.pop("keep_core"),
        hang_timeout=options.pop("hang_timeout"),
        imitation=take_imitation(options),
    )
    store, consent = Store(), partial(confirm, yes=options.pop("yes"))
    names_stored_run = words and run is not None and (others or store.is_run(run))
    if words == () or names_stored_run:
        raise click.UsageError("Give either a run, or a command after --.")
    command = target_from_line(shlex.join(words), wishes) if words else None
    options["other_runs"] = tuple(others)
    return Session(run=run, command=command, wishes=wishes, store=store, consent=consent, display=_display, **options)


@contextmanager
def _display() -> Iterator[Display]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress() as display:
        yield display
        for number in (signal.SIGINT, signal.SIGTERM):  # a late one must not leave trials running, or lose the answer
            signal.signal(number, signal.SIG_IGN)


def finish(
    result: Findings,
    json_path: Path | None,
    *,
    answered: bool | None = None,
    render: Callable[[Findings], Iterable[StyledLine]] = experiment_lines,
) -> NoReturn:
    if not is_stdout(json_path):
        terminal.write(render(result), sys.stdout)
    save_json(json_path, result)
    sys.exit(not (all(finding.is_answer for finding in result.findings) if answered is None else answered))


def confirm(what: str, lines: list[str], *, yes: bool) -> None:
    click.echo(printable(f"whydied: A bundle is someone else's data. {what}"), err=True)
    for line in lines:
        click.echo(f"    {printable(line)}", err=True)
    with suppress(click.Abort):
        if yes or click.confirm("Go on?", err=True):
            return
    raise InputError("Nothing was run. --yes runs it without asking.")
