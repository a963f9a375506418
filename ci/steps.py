"""The steps of whydied's GitHub Action and GitLab template: `python steps.py install|test|investigate|keep...`

Its inputs are the variables WHYDIED_CI_*, and no shell reads them. It runs under the job's own Python, 3.8 or newer.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 11)
UNITS = {"s": 1, "m": 60, "h": 3600}
OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


class InputError(Exception):
    pass


def given(name: str) -> str:
    return os.environ.get(f"WHYDIED_CI_{name.upper().replace('-', '_')}", "").strip()


def words_of(name: str) -> list[str]:
    """Split at spaces, with a shell's quotes and none of its other powers."""
    text = given(name).replace("\\\n", " ")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"the input {name} cannot be split into words: {error}.") from None
    is_several_lines = "".join(words).count("\n") < text.count("\n")  # a quoted line end is part of its word
    if name == "run" and words and (OPERATORS.intersection(words) or is_several_lines or re.match(r"\w+=", words[0])):
        raise InputError("the input run is one command, and no shell reads it. Name a script, or write sh -c '...'.")
    return words


def seconds_of(name: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh])|0|", given(name))):
        raise InputError(f"the input {name} is {given(name)!r}, and not a time such as 90s, 10m or 2h.")
    return float(match[1]) * UNITS[match[2]] if match[1] else 0


def program(environment: Path, name: str) -> str:
    return str(environment / ("Scripts" if os.name == "nt" else "bin") / name)


def append(variable: str, text: str) -> None:
    """To a file that GitHub names."""
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)


class Job:
    """Each step is a method that returns its status. whydied and its store stay outside the project, and off PATH."""

    def __init__(self) -> None:
        self.is_gitlab = os.environ.get("GITLAB_CI") == "true"
        if self.is_gitlab:
            self.home = Path(os.environ["CI_BUILDS_DIR"], f"whydied-{os.environ['CI_JOB_ID']}")
            self.results = Path(os.environ["CI_PROJECT_DIR"], "whydied-results")  # artifacts must lie in the project
        elif os.environ.get("GITHUB_ACTIONS") == "true":
            self.home = Path(os.environ["RUNNER_TEMP"], "whydied")
            self.results = self.home / "results"
        else:
            raise InputError("this is neither GitHub Actions nor GitLab CI.")
        self.venv, self.store, self.bundle = self.home / "venv", self.home / "store", self.results / "death.zip"
        self.is_cancelled = False
        self._child: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._cancel)

    def install(self) -> int:
        python, pip = program(self.venv, "python"), ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        commands = [[sys.executable, "-m", "venv", "--clear", str(self.venv)]]
        if sys.version_info < OLDEST_PYTHON:  # uv finds or fetches a newer one
            tools, wanted = self.home / "tools", ">={}.{}".format(*OLDEST_PYTHON)
            commands = [
                [sys.executable, "-m", "venv", "--clear", str(tools)],
                [program(tools, "python"), *pip, "uv"],
                [program(tools, "uv"), "venv", "--no-project", "--clear", "--seed", "--python", wanted, str(self.venv)],
            ]
        for command in [*commands, [python, *pip, f"{CHECKOUT}[deps]"]]:
            if status := self._call(command):
                return status
        return 0

    def test(self) -> int:
        """With `hunt`, again and again until something dies. A test that merely fails does not end that."""
        command, options, deadline = words_of("run"), words_of("options"), time.monotonic() + seconds_of("hunt")
        seconds_of("budget")  # better refused now than after a rare death
        if bool(command) == bool(given("bundles")):
            raise InputError("give one of the inputs run and bundles.")
        for folder in (self.store, self.results):  # a job may run us twice
            shutil.rmtree(folder, ignore_errors=True)
        self.results.mkdir(parents=True)
        if not command:
            return 0
        limit = [f"--hang-timeout={given('hang-timeout')}"] if seconds_of("hang-timeout") else []
        junit = [f"--junit={self.results / 'junit.xml'}"] if self.is_gitlab else []
        run = ["run", *limit, *junit, *options, "--", *command]
        worst = status = self._whydied(*run)
        while time.monotonic() < deadline and status in (0, 1) and not self.is_cancelled and not self._has_died():
            worst = max(worst, status := self._whydied(*run))
        return worst

    def investigate(self) -> int:
        """Whether it finds an answer has no bearing on the job's status."""
        bundles = self._gather_bundles() if given("bundles") else []
        if not seconds_of("budget") or not (bundles or self._has_died()):
            return 0
        status = self._whydied(
            "investigate", f"--budget={given('budget')}", f"--output={self.bundle}", "--yes", *bundles
        )
        return status if status > 1 and bundles else 0

    def keep(self) -> int:
        """Also after a cancel or a timeout, which may have ended the other steps at any point."""
        report = self._report()
        if report and (report["deaths"] or report["run"]["status"] is None) and not self.bundle.exists():
            self._whydied("pack", f"--output={self.bundle}")
        has_died = self.bundle.exists()
        for style, name in (("html", "death.html"), ("markdown", "death.md")) if has_died else ():
            (self.results / name).write_bytes(self._output("show", f"--format={style}", str(self.bundle)))
        append("GITHUB_OUTPUT", f"died={str(has_died).lower()}\nresults={self.results}\nid={os.urandom(4).hex()}\n")
        return 0

    def _gather_bundles(self) -> list[str]:
        """Tells what they show together, and returns those of the commonest death."""
        paths = sorted(str(path.resolve()) for path in Path(given("bundles")).glob("**/death.zip"))
        by_death: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            for death in (self._report(path) or {}).get("deaths", [])[:1]:
                by_death[death["fingerprint"]].append(path)
        if not by_death:
            print(f"whydied: no bundle in {given('bundles')} has a death.", file=sys.stderr)
            return []
        history = self._output("history", *paths).decode(errors="replace")
        print(history, flush=True)
        append("GITHUB_STEP_SUMMARY", f"\n### All the jobs together\n\n{textwrap.indent(history, '    ')}\n")
        commonest = max(by_death.values(), key=len)
        shutil.copy(commonest[0], self.bundle)  # until the investigation writes a better one
        return commonest

    def _has_died(self) -> bool:
        return bool((self._report() or {}).get("deaths"))

    def _report(self, *bundle: str) -> dict[str, Any] | None:
        """By default, of the latest run."""
        if not bundle and not any(self.store.glob("runs/*")):
            return None
        report: dict[str, Any] | None = json.loads(self._output("show", "--format=json", *bundle) or "null")
        return report

    def _whydied(self, *arguments: str) -> int:
        return self._call([program(self.venv, "whydied"), *arguments])

    def _output(self, *arguments: str) -> bytes:
        command = [program(self.venv, "whydied"), *arguments]
        return subprocess.run(command, env=self._variables(), stdout=subprocess.PIPE).stdout

    def _variables(self) -> dict[str, str]:
        return {**os.environ, "WHYDIED_DIR": str(self.store)}

    def _call(self, command: list[str]) -> int:
        if self.is_cancelled:
            return 1
        self._child = subprocess.Popen(command, env=self._variables())
        status = self._child.wait()
        return 128 - status if status < 0 else status

    def _cancel(self, number: int, frame: object) -> None:
        """GitHub signals only the step's own process. On Windows the whole console has had the signal already."""
        self.is_cancelled = True
        if self._child and os.name != "nt":
            self._child.send_signal(number)


def main(steps: list[str]) -> int:
    """The status is that of the first step to fail."""
    try:
        job = Job()
        methods = {method.__name__: method for method in (job.install, job.test, job.investigate, job.keep)}
        if not steps or not set(steps) <= methods.keys():
            raise InputError(f"the steps are {', '.join(methods)}.")
        return next(filter(None, [methods[step]() for step in steps if not job.is_cancelled]), 0)
    except (InputError, OSError) as error:
        print(f"whydied: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
