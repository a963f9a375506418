"""How `--help` is laid out: the options that most people need, the others under headings, and the exit statuses."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

Rows = Sequence[tuple[str, str]]

COMMON, OTHER = "Common options", "Other options"
_WIDEST_TERM = 26


class Option(click.Option):
    """One that is listed under a heading."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    """`common` names the options to list first. `statuses` says when it exits with each."""

    def __init__(self, *args: Any, statuses: Mapping[str, str], common: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.statuses, self.common = statuses, common

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option) and not each.hidden]
        by_flag = {flag: option for option in options for flag in option.opts}
        common = [by_flag[flag] for flag in self.common]
        sections = {COMMON: [_row(option, ctx) for option in common]}
        for option in sorted(options, key=lambda option: not isinstance(option, Option)):
            if option not in common:
                heading = getattr(option, "heading", OTHER) if common else "Options"
                sections.setdefault(heading, []).append(_row(option, ctx))
        write_sections(formatter, sections)
        write_sections(formatter, {"Exit status": list(self.statuses.items())})


def statuses(success: str, failure: str | None = None) -> dict[str, str]:
    """Those of every command but `run`, whose own must stand apart from the ones that it passes on."""
    return {"0": success, **({"1": failure} if failure else {}), "2": "Bad options or input, or an error of ours."}


def write_sections(formatter: click.HelpFormatter, sections: Mapping[str, Rows]) -> None:
    """With their second columns in line."""
    width = max(len(term) for rows in sections.values() for term, _ in rows if len(term) <= _WIDEST_TERM)
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)


def _row(option: click.Option, ctx: click.Context) -> tuple[str, str]:
    """Of `--trace/--no-trace`, only the one that changes the default."""
    term, text = option.get_help_record(ctx) or ("", "")
    return option.secondary_opts[0] if option.secondary_opts and option.default is True else term, text
