"""The command that would meet a log's death again: the log's own where it shows one, else its runner's plainest."""

import re
from collections.abc import Sequence

from whydied.diagnose.frames import layer
from whydied.diagnose.log.case import Case
from whydied.diagnose.log.victim import PYTHONS_OWN, still_running, test_on_stacks
from whydied.model.death import Death
from whydied.model.stack import base_name
from whydied.read.log.commands import command_in, is_python, program_of, without_settings, words_of
from whydied.read.log.session import Runner
from whydied.read.node_ids import bare_name

UNKNOWN = ("COMMAND",)
_QUOTED = re.compile(r"""(?:[Tt]he command|process) ["'](?:/bin/sh -c )?(.+?)["'] |Command (.+?) failed with exit""")
_PYTESTS = {"pytest", "py.test"}
_FLAG = re.compile(
    r"-[vqsxl]+|-[rnpkmW].+|--[\w-]+=.*|--(?:verbose|quiet|exitfirst|showlocals|forked|strict[\w-]*|no-[\w-]+|lf|ff"
    r"|disable-[\w-]+|doctest-modules|full-trace|cov-append|cov-branch|run-?slow)"
)
"""An option of pytest that the next word does not belong to."""
_TAKES_A_PATH = re.compile(r"-[cop]|--(?:cov[\w-]*|ignore[\w-]*|deselect|[\w-]*dir|junit-?xml|basetemp|config-file)")


def runner_of(case: Case, death: Death) -> Runner | None:
    """pytest runs the test cases of the others too, so any sign of it decides."""
    stacks = [death.stack, *(thread.stack for thread in death.threads)]
    paths = [frame.path.replace("\\", "/") for stack in stacks for frame in stack]
    if case.down or any(re.search(r"/(?:_pytest|pluggy|xdist)/", path) for path in paths):
        return "pytest"
    program = case.stop.command if case.stop else case.status.command if case.status else ""
    if _pytest_at(program.split()) is not None:
        return "pytest"
    if case.session.runner == "pytest" or (case.dump and case.dump.kind == "pytest-timeout"):
        return "pytest"
    if any(path.endswith("/absltest.py") for path in paths):
        return "absltest"
    return case.session.runner or ("unittest" if any("/unittest/" in path for path in paths) else None)


def whole_command(case: Case, death: Death) -> tuple[str, ...]:
    runner = runner_of(case, death)
    if not (case.dump or case.child) and (unfinished := still_running(case.first.before)):
        return ("python", "-m", "test", *unfinished)
    shown = [words for words in _shown(case) if _fits(words, runner) or _is_main_script(words, death)]
    if shown:
        # The shell that reports the death names only what it started, and not the wrapper that started the shell.
        return next((words for words in shown[1:2] if words[-len(shown[0]) :] == shown[0]), shown[0])
    if case.status and case.status.leads:
        name = case.status.command
        return ("ctest", "-V", "-R", f"^{name}$") if case.status.leads == "ctest" else ("bazel", "run", name)
    if runner != "pytest" and (own := PYTHONS_OWN.search(_test_path(death))):
        return ("python", "-m", "test", own[1])
    outermost = death.stack[-1] if death.stack else None
    if runner != "pytest" and outermost and outermost.function == "<module>" and not outermost.package:
        is_script = layer(outermost) == "code" and outermost.path.endswith(".py")
        if is_script and death.role == "main":
            return ("python", outermost.path, *(["test"] if outermost.path.endswith("manage.py") else []))
    if runner == "unittest" and not (death.test or "").startswith("__main__."):
        return ("python", "-m", "unittest")
    return ("pytest",) if runner == "pytest" or (runner is None and (death.test or death.test_file)) else UNKNOWN


def _test_path(death: Death) -> str:
    frame = test_on_stacks([death.stack, *(thread.stack for thread in death.threads)])
    return frame.path.replace("\\", "/") if frame else ""


def _shown(case: Case) -> list[tuple[str, ...]]:
    """The nearest first. What a running test printed is the command of a child."""
    status, session = case.status, case.session
    told: list[tuple[str, ...] | None] = []
    if status and case.role == "main":
        quoted = _QUOTED.search(status.text)
        told = [words_of(status.command or (quoted and (quoted[1] or quoted[2])) or ""), command_in(status.text)]
    end = session.start or session.collected or case.end
    before = [each.words for each in reversed(session.commands) if each.line <= end and not each.running]
    return [words for words in (*told, *before[: 1 if not session.runner else 3]) if words]


def _fits(words: Sequence[str], runner: Runner | None) -> bool:
    program = without_settings(words)[0]
    if _pytest_at(words) is not None:
        return runner in ("pytest", None)
    if "unittest" in words or "-c" in words[:3]:
        return runner is None or ("unittest" in words and runner != "pytest")
    return runner is None or not is_python(program) or any(re.search("test|check", word) for word in words[1:])


def _is_main_script(words: Sequence[str], death: Death) -> bool:
    """A project's own script may start any runner."""
    scripts = {base_name(word) for word in words[:3] if word.endswith(".py")}
    if scripts - {"setup.py"} and (death.test or "").startswith("__main__."):
        return True
    return any(frame.function == "<module>" and base_name(frame.path) in scripts for frame in death.stack[-3:])


def _pytest_at(words: Sequence[str]) -> int | None:
    places = (index for index, word in enumerate(words) if program_of(word) in _PYTESTS or word == "-mpytest")
    return next((index for index in places if not index or words[index - 1] != "--with"), None)


def narrowed(command: tuple[str, ...], death: Death, *, is_exact: bool) -> tuple[str, ...]:
    """To the victim, or to its file. A name that comes from a stack lacks its class, so it is only searched for."""
    test = (death.test or "").removeprefix("__main__.")
    if test.startswith("-") or (death.test_file or "").startswith("-"):
        return command
    if (at := _pytest_at(command)) is not None:
        return (*command[: at + 1], *_pytest_arguments(command[at + 1 :], death, is_exact=is_exact))
    if test and command[1:3] == ("-m", "test") and test not in command:
        return (*command, "-m", re.split(r"::|\.", test)[-1])
    if not test or "::" in test:
        name = test.rpartition("::")[2]
        is_plain = command[-2:] == ("-m", "unittest") or "discover" in command
        return (*command, "-k", name) if name and is_plain and "-k" not in command else command
    if "unittest" in command:
        at = command.index("unittest") + 1
        if "discover" in command:
            return (*command, "-k", test)
        return (*command[:at], *(word for word in command[at:] if re.fullmatch(r"-[vqbfc]+", word)), test)
    if command[:2] == ("bazel", "run"):
        return (*command, "--", test)
    if command[-1].endswith(".py") and test.count(".") == 1:
        return (*command, test)
    if any(program_of(word) in ("manage.py", "django-admin") for word in command) and "-k" not in command:
        return (*command, "-k", test)
    return command


def _pytest_arguments(arguments: Sequence[str], death: Death, *, is_exact: bool) -> list[str]:
    test, file = death.test or "", death.test_file
    name = bare_name(test)
    is_by_package = "--pyargs" in arguments or not file
    if is_exact and "::" in test and not is_by_package:
        return [*_options(arguments, file or ""), test]
    installed = re.search(r"/(?:site|dist)-packages/([\w/]+)\.py$", _test_path(death))
    targets = ["--pyargs", installed[1].replace("/", ".")] if installed else [file or ""]
    kept = list(arguments) if is_by_package else [*_options(arguments, file or ""), *targets]
    return [*kept, "-k", name] if name.isidentifier() else kept


def _options(arguments: Sequence[str], file: str) -> list[str]:
    """Without the paths of tests. A word after an unknown option is its value, unless the victim lies below it."""
    kept = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        may_be_value = before.startswith("-") and not _FLAG.fullmatch(before)
        holds_victim = file.startswith(word.removeprefix("./").partition("::")[0]) or word == "."
        is_value = may_be_value and (not holds_victim or _TAKES_A_PATH.fullmatch(before) or before in ("-k", "-m"))
        if word.startswith("-") or is_value:
            kept.append(word)
    return kept
