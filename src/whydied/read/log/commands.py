"""The command lines in a log: after a prompt, in a shell's trace, or as a build tool or a debugger repeats them."""

import re
import shlex
from collections.abc import Iterable, Sequence

from whydied.read.facts import Command, Fact, Reader
from whydied.read.pages import Page

_LONGEST = 1_500
_PROMPT = re.compile(
    r"""
    (?:\([\w./ -]{1,60}\)\ ?)?(?:
        PS\ [^>]{1,200}>\ ? | [A-Z]:\\[^>]{0,200}>\ ? | \++[ ] | \[command\] | (?:\#\#\[group\])?Run\ (?=[a-z]|\w+=)
      | (?:\[[^\]]{1,100}\]|[\w.-]{1,40}@[\w.-]{1,60}(?:[: ][^$\#%]{0,200})?|[\w~/.:-]{0,100}\ ?)[$\#%\u276f➜»]\ +
      | [\w.-]{1,60}(?::|\ run-?test:)\ commands\[\d+\](?:\ [^\s>]*>|>|\ \|)[ ] | nox\ >[ ]
      | [\w.-]{1,60}:\ exit\ .{0,300}>[ ] | ERROR:\ InvocationError\ for\ command[ ]
      | ==\d+==\ Command:[ ] | Command\ Line:[ ] | Starting\ program:[ ] | Core\ was\ generated\ by\ `
      | I:\ pybuild\ \S+[ ] | (?:\#\d+\ |Step\ \S+\ :\ )?(?:\[[^\]]{1,80}\]\ )?RUN[ ]
    )
    """,
    re.VERBOSE,
)
_AFTERTHOUGHT = re.compile(r" pid=\d+$|'\.$| \(exited with code .*")
_BAZEL = re.compile(r"=+ Test output for (@?//[\w./:+-]+?)(?: \(.*\))?:$")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[dtmw]?|py")
_RUNNERS = {"pytest", "py.test", "nosetests", "nose2", "trial", "stestr", "django-admin", "green"}
_TOOLS = {"tox", "nox", "make", "gmake", "ctest", "bazel", "hatch", "spin", "meson"}
_WRAPPERS = {"env", "xvfb-run", "uv", "uvx", "poetry", "pdm", "pipenv", "pixi", "conda", "coverage", "timeout", "nice"}
_WRAPPERS |= {"mpirun", "mpiexec", "torchrun", "taskset", "dbus-run-session"}
_OWN_SCRIPT = re.compile(
    r"(?:.*[/\\])?[\w.-]*(?:test|check)[\w-]*\.(?:sh|bat|ps1)|\./.*\.py|(?:.*/)?run_?tests(?:\.py)?"
)
_NO_TESTS = re.compile(r"-m (?:pip|venv|build|installer|ensurepip|compileall)\b|\b(?:install|add|sync|--version|-V)$")


def program_of(word: str) -> str:
    """Distributions add the version of Python to a runner's name."""
    return re.sub(r"\.exe$|-[23][\d.]*$", "", re.split(r"[/\\]", word)[-1])


def is_python(word: str) -> bool:
    return _PYTHON.fullmatch(program_of(word)) is not None


def without_settings(words: Sequence[str]) -> Sequence[str]:
    """From the program on, past `env` and any `NAME=value`."""
    for index, word in enumerate(words):
        is_envs = index and words[0] == "env" and (word.startswith("-") or words[index - 1] == "-u")
        if not (is_envs or program_of(word) == "env" or _ASSIGNMENT.match(word)):
            return words[index:]
    return ()


def words_of(line: str) -> tuple[str, ...] | None:
    """Of the command in a shell line that runs Python or tests. Empty if a shell would have to expand them."""
    commands: list[list[str]] = [[]]
    try:
        for word in _split(re.sub(r" \d?>&?\s*\S+", "", line[:_LONGEST])):
            commands.append([]) if word and not word.strip(";|&") else commands[-1].append(word)
    except ValueError:
        return None
    words = next(
        filter(_runs_tests, (each[each[:1] in (["time"], ["exec"], ["sudo"]) :] for each in reversed(commands))), None
    )
    if words is None:
        return None
    if re.match(r"~/|\$\{?PYTHON\w*\}?$", words[0]):
        words[0] = program_of(words[0]) if words[0].startswith("~") else "python"
    if len(line) > _LONGEST or any(re.search(r"\$[\w{(@*?#]|`|^\.\.\.$|%\w+%|^[<~]", word) for word in words):
        return ()
    return ("env", *words) if _ASSIGNMENT.match(words[0]) else tuple(words)


def _split(line: str) -> Iterable[str]:
    if not re.search(r"""['"\\#]""", line):  # shlex takes ten times as long
        return re.findall(r"[;|&]+|[^\s;|&]+", line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";|&")
    lexer.whitespace_split, lexer.escape = True, "" if re.search(r"\w\\\w", line) else "\\"
    return lexer


def _runs_tests(words: Sequence[str]) -> bool:
    words = without_settings(words)
    if not words or any(_NO_TESTS.search(" ".join(words[:length])) for length in (2, 3, 4)):
        return False
    program = program_of(words[0])
    if program in _WRAPPERS:
        return program in ("coverage", "torchrun") or any(_runs_tests([word, "-"]) for word in words[1:])
    if is_python(program) or program.strip("${}") == "PYTHON":
        return len(words) > 1 and (words[1].startswith("-") or words[1].endswith(".py"))
    if program in ("make", "gmake", "bazel", "meson", "hatch", "spin"):
        return any(re.search("test|check", word) for word in words[1:])
    script = words[1] if program in ("bash", "sh") and len(words) > 1 else words[0]
    return program in _RUNNERS | _TOOLS or _OWN_SCRIPT.fullmatch(script) is not None


def command_in(line: str) -> tuple[str, ...] | None:
    if bazel := _BAZEL.match(line):
        return ("bazel", "run", bazel[1])
    line = line[1:-1] if line.count("`") == 2 and line[0] == line[-1] == "`" else line
    prompt = _PROMPT.match(line)
    words = words_of(_AFTERTHOUGHT.sub("", line[prompt.end() if prompt else 0 :]))
    if not words or (prompt and not line.startswith("# ")):
        return words
    # make repeats its commands with no prompt. A sentence or a list of packages may begin with "pytest" too.
    rest = _past_wrappers(without_settings(words))[1:]
    is_prose = rest and not any(re.search(r"^-\w|^--\w|/|\.py\b|^tests?$", word) for word in rest[:2])
    return None if is_prose or (not rest and len(words) == 1) else words


def _past_wrappers(words: Sequence[str]) -> Sequence[str]:
    """From `pytest` on, in `uv run --frozen pytest` or `timeout 600 pytest`."""
    for index, word in enumerate(words):
        if program_of(word) in _RUNNERS or is_python(word):
            return words[index:]
        if not (
            program_of(word) in _WRAPPERS or re.fullmatch(r"run|-.+|\d+[smh]?", word) or words[index - 1][:1] == "-"
        ):
            break
    return words


def is_prompted(line: str) -> bool:
    return line.startswith(("$ ", "+ ", "PS ")) or command_in(line) is not None


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    words = command_in(page.line(start))
    return (None if words is None else Command(words=words)), start


READER = Reader(
    (
        re.compile(rb"pytest(?:-3[\d.]*|\.exe)?(?: [^\d\s]|\r?\n)"),
        re.compile(rb"python[\d.]{0,5}[dtm]?(?:\.exe)? +(?:-[a-zA-Z]|[^\s.]{0,200}+\.py)"),
        *(b"py.test", b"nosetests", b"coverage run", b"./manage.py", b"django-admin", b"Test output for"),
        *(b"$ tox", b"$ nox", b"$ make ", b"Run tox", b"Run nox", b"Run make ", b"+ tox", b"+ make "),
        *(b"$ ./", b"+ ./", b"Run ./", b"$ bash ", b"+ bash ", b"Run bash ", b"runtests", b"run_tests"),
    ),
    read,
    unless=re.compile(rb"::|\b(?:DEBUG|INFO|WARNING)\b"),
)
