"""A run's options, as they are spelt on the command line."""

from msgspec.structs import asdict

from whydied.model.spec import MemoryCheck, RunSpec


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
        **(_checker_options(spec.check_memory) if spec.check_memory else {}),
        "no_trace": not spec.trace,
    }
    del given["explain"]  # only the pytest plugin sets it
    words = []
    for name, value in given.items():
        for each in value if isinstance(value, tuple) else filter(None, [value]):
            words += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
    return words


def _checker_options(check: MemoryCheck) -> dict[str, object]:
    return {
        "check_memory": True,
        "check_light": check.light,
        "check_only_test": check.tests,
        "check_only_package": check.packages,
        "check_only_sizes": check.sizes and "{}-{}".format(*check.sizes),
        "check_underflow": check.underflow,
        "check_size": check.exact,
        "check_no_slack": check.no_slack,
        "check_tolerate": check.tolerate,
        "check_spare": check.spare,
    }


def rerun(spec: RunSpec, *more: str) -> list[str]:
    """The same run again, with more options."""
    return ["whydied", "run", *spell_options(spec), *more, "--", *spec.command]
