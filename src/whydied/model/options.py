"""A run's options, as they are spelt on the command line."""

from msgspec.structs import asdict

from whydied.model.spec import RunSpec


def spell_options(spec: RunSpec) -> list[str]:
    """Those that bear on whether and how the command dies. A list of tests needs a file, and is left out."""
    imitation = spec.imitation
    given: dict[str, object] = {
        "cpus": imitation.cpus,
        "max_threads": imitation.max_threads,
        "max_memory": imitation.max_memory and f"{-(-imitation.max_memory >> 20)}M",
        "hang_timeout": spec.hang_timeout and f"{spec.hang_timeout:g}",
        "threads": spec.threads,
        **asdict(spec.conditions),
        "loop": spec.conditions.loop and f"{spec.conditions.loop:.1f}".removesuffix(".0"),
        **asdict(spec.survival),
        "check_memory": bool(spec.check_memory),
        "check_underflow": spec.check_memory and spec.check_memory.underflow,
        "check_size": spec.check_memory and spec.check_memory.exact,
        "no_trace": not spec.trace,
    }
    del given["explain"]  # only the pytest plugin sets it
    words = []
    for name, value in given.items():
        if value:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def rerun(spec: RunSpec, *more: str) -> list[str]:
    """The same run again, with more options."""
    return ["whydied", "run", *spell_options(spec), *more, "--", *spec.command]
