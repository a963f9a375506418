"""The options of the memory checker. Any of them turns it on."""

import re
from typing import Any

import click
from msgspec import UNSET, UnsetType

from whydied.cli.options import Count, option_group, under
from whydied.model.spec import MemoryCheck

_LARGEST = 1 << 47
_BYTES = Count(1, _LARGEST)


def _size_range(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([0-9]{1,15})(?:(-)([0-9]{1,15})?)?", text):
        smallest, largest = int(match[1]), int(match[3] or (_LARGEST if match[2] else match[1]))
        if smallest <= largest and largest > 0:
            return smallest, largest
    raise click.BadParameter(f"{text!r} is not a number of bytes or a range of them, such as 936, 512-4096 or 512-.")


def _import_names(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise click.BadParameter(f"{name!r} is not a name that can be imported, such as sklearn or scipy.ndimage.")
    return names


_option = under("Find a memory bug (each turns --check-memory on)")

memory_options = option_group(
    _option("--check-memory", is_flag=True, help="Stop at the first overflow, use after free or bad free."),
    _option("--check-light", is_flag=True, help="Go faster, by leaving out Python's small objects."),
    _option(
        "--check-only-test",
        multiple=True,
        metavar="ID",
        help="Check only the memory that this test, class, file or folder allocates.",
    ),
    _option(
        "--check-only-package",
        multiple=True,
        callback=_import_names,
        metavar="NAME",
        help="Check only the memory that is allocated in calls into this package.",
    ),
    _option("--check-only-sizes", callback=_size_range, metavar="MIN-MAX", help="Check only blocks of these sizes."),
    _option("--check-underflow", is_flag=True, help="Catch an access before a block's start, not past its end."),
    _option(
        "--check-size", type=_BYTES, metavar="BYTES", help="Catch even a one-byte overflow of blocks of this size."
    ),
    _option("--check-no-slack", is_flag=True, help="Catch even a one-byte overflow of any native block."),
    _option(
        "--check-tolerate",
        type=click.Choice(["reads", "all"]),
        metavar="WHAT",
        help="With reads, let reads past a block's end pass. With all, pad every block and never stop.",
    ),
    _option(
        "--check-spare",
        type=_BYTES,
        multiple=True,
        metavar="BYTES",
        help="Pad blocks of this size and never free them.",
    ),
)


def take_memory_check(options: dict[str, Any]) -> MemoryCheck | UnsetType:
    try:
        check = MemoryCheck(
            underflow=options.pop("check_underflow"),
            exact=options.pop("check_size"),
            no_slack=options.pop("check_no_slack"),
            light=options.pop("check_light"),
            tests=tuple(test.removeprefix("./").rstrip("/") for test in options.pop("check_only_test")),
            sizes=options.pop("check_only_sizes"),
            packages=options.pop("check_only_package"),
            tolerate=options.pop("check_tolerate"),
            spare=options.pop("check_spare"),
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return check if options.pop("check_memory") or check != MemoryCheck() else UNSET
