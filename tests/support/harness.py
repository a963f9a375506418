"""Runs the real command in a throwaway project. e2e/conftest.py turns this into fixtures."""

import fcntl
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import termios
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest
from paths import SUITES

WHYDIED = (sys.executable, "-m", "whydied")
TIMEOUT = 180
"""Only ever reached by a hang, so it is generous."""

_INHERITED = ("HOME", "LD_LIBRARY_PATH", "PATH")
"""Anything else, PYTEST_*, WHYDIED_* and DEBUGINFOD_URLS above all, would let the outer run steer the inner one."""


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def functions(stack, kind=None):
    """The names on a stack from the JSON, innermost first."""
    return [frame["function"] for frame in stack if kind in (None, frame["kind"])]


def pick(document, *keys):
    return tuple(document[key] for key in keys)


@dataclass(repr=False)
class Result:
    status: int
    stdout: str
    stderr: str
    json: dict | None = None

    def __repr__(self):
        return f"<exit {self.status}>"

    @property
    def deaths(self):
        assert self.json is not None, "no JSON was written"
        return self.json["deaths"]

    @property
    def death(self):
        """The only one."""
        assert len(self.deaths) == 1
        return self.deaths[0]

    @property
    def finding(self):
        """The only one."""
        assert self.json is not None, "no JSON was written"
        (finding,) = self.json["findings"]
        return finding

    @property
    def leaks(self):
        return self.json["leaks"]


class Project:
    """A folder with the files of suites/, in which `python` and `pytest` know nothing of whydied."""

    def __init__(self, path, python, library):
        self.path = path / "project"
        self.store = self.path / ".whydied"
        self.tmp = path / "tmp"
        self.python = python
        self.command = WHYDIED
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.env["PATH"] = f"{python.parent}{os.pathsep}{self.env['PATH']}"
        self.env |= {"TMPDIR": str(self.tmp), "LC_ALL": "C.UTF-8", "TERM": "xterm"}
        self.env["WHYDIED_FORKS"] = "never"  # or a busy machine would choose the way of searching
        self.env |= {"UV_PYTHON_DOWNLOADS": "never", "PYENV_ROOT": str(path / "pyenv")}  # no other Pythons to try
        # Where suites count their trials, and the FIFOs through which they signal.
        self.env["WHYDIED_SHARED"] = f"starts:{self.tmp / 'starts'}:trials:alive:reached"
        self._json = path / "result.json"
        self._processes = []
        self.tmp.mkdir()
        shutil.copytree(SUITES, self.path, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(library, self.path)

    def write(self, name, source):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return file

    def whydied(self, *args, prefix=(), json=True, **how):
        """Run `whydied ARGS` to its end, behind the words of `prefix`. Takes the keywords of `execute` too."""
        result = self.execute(*prefix, *self._command_line(args, json), **how)
        result.json = self._read_json()
        return result

    def run(self, *command, options=(), **how):
        """Short for `whydied run OPTIONS -- COMMAND`."""
        return self.whydied("run", *options, "--", *command, **how)

    def execute(self, *command, env=None, input="", stdout=subprocess.PIPE, stderr=subprocess.PIPE):
        """Run any command to its end, without whydied."""
        process = self._spawn(command, env, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)
        try:
            output = process.communicate(input.encode(), TIMEOUT)
        except subprocess.TimeoutExpired as hang:
            pytest.fail(f"{command} hung after writing:\n{_text(hang.stdout)}{_text(hang.stderr)}")
        result = Result(process.returncode, *map(_text, output))
        print("$", *command, f"\n{result.stdout}{result.stderr}{result}")  # pytest shows it if the test fails
        return result

    def start(self, *args, prefix=(), json=True, **how):
        """Start `whydied ARGS`, to talk to it while it runs. Takes the keywords of `converse` too."""
        return self.converse(*prefix, *self._command_line(args, json), **how)

    def converse(self, *command, env=None, terminal=False):
        """Start any command, on pipes or on a controlling terminal, with stderr merged into stdout."""
        if terminal:
            reading, stdout = os.openpty()
            termios.tcsetwinsize(reading, (30, 111))
            stdin, writing = os.dup(stdout), os.dup(reading)
        else:
            (reading, stdout), (stdin, writing) = os.pipe(), os.pipe()
        process = self._spawn(command, env, stdin=stdin, stdout=stdout, stderr=stdout)
        os.close(stdin)
        os.close(stdout)
        return Conversation(process, reading, writing, self._read_json)

    def stored_bytes(self):
        """Everything in the store, for searching."""
        return b"\n".join(file.read_bytes() for file in self.store.rglob("*") if file.is_file())

    def close(self):
        for process in self._processes:
            if process.returncode is None:  # not reaped, so its id is still ours
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _command_line(self, args, json):
        self._json.unlink(missing_ok=True)
        end = args.index("--") if "--" in args else len(args)
        return [*self.command, *args[:end], *(["--json", self._json] if json else []), *args[end:]]

    def _read_json(self):
        with suppress(FileNotFoundError):
            return json.loads(self._json.read_bytes() or b"null")

    def _spawn(self, command, env, **streams):
        process = subprocess.Popen(
            command, cwd=self.path, env=self.env | (env or {}), start_new_session=True, preexec_fn=settle, **streams
        )
        self._processes.append(process)
        return process


class Conversation:
    """A running command. Leaving the `with` block closes its input, which lets any leftover process end."""

    def __init__(self, process, reading, writing, read_json):
        self.process = process
        self._reading, self._writing, self._read_json = reading, writing, read_json
        self._output = b""
        self._seen = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._reading)
        os.close(self._writing)
        print(_text(self._output))

    def send(self, text):
        os.write(self._writing, text.encode())

    def expect(self, text):
        """Wait until it has written `text`, after whatever was expected before."""
        deadline = time.monotonic() + TIMEOUT
        while (found := self._output.find(text.encode(), self._seen)) < 0:
            if not self._read(deadline):
                pytest.fail(f"the output ended without {text!r}")
        self._seen = found + len(text.encode())

    def wait(self):
        """The status of the command itself, whatever its descendants still do."""
        return self.process.wait(TIMEOUT)

    def finish(self):
        """Wait for the end of the output and of the command."""
        deadline = time.monotonic() + TIMEOUT
        while self._read(deadline):
            pass
        return Result(self.wait(), _text(self._output), "", self._read_json())

    def _read(self, deadline):
        if not select.select([self._reading], [], [], max(0, deadline - time.monotonic()))[0]:
            pytest.fail(f"{self.process.args} hung")
        try:
            data = os.read(self._reading, 1 << 16)
        except OSError:  # a terminal's way of saying that the last writer has gone
            data = b""
        self._output += data
        return bool(data)


def settle():
    """Start as from a login shell, however this suite was started, and leave no kernel core dumps."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY)


def _text(data):
    return (data or b"").decode(errors="replace")
