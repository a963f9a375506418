"""Tells GitHub Actions what died, in its own terms."""

import os
import sys
from collections.abc import Iterable

from whydied.model.conclusion import Conclusion
from whydied.model.death import Report
from whydied.report.github import annotations, conclusion_annotation
from whydied.report.markdown import conclusion_markdown, to_markdown
from whydied.supervise.context import warn


def tell_github(report: Report) -> None:
    _tell(annotations(report, _workspace()), to_markdown(report))


def tell_github_of(conclusion: Conclusion) -> None:
    _tell([conclusion_annotation(conclusion, os.getcwd(), _workspace())], conclusion_markdown(conclusion, os.getcwd()))


def _workspace() -> str:
    return os.environ.get("GITHUB_WORKSPACE") or os.getcwd()


def _tell(commands: Iterable[str], markdown: str) -> None:
    for line in commands:
        print(line, file=sys.stderr, flush=True)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"\n{markdown}")
        except OSError as error:
            warn(f"cannot write the job summary to {summary}: {error.strerror}.")
