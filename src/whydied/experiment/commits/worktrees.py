"""Each commit's checkout, environment and build, kept apart from the user's own."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import psutil
from msgspec.structs import replace

from whydied.experiment.checkout import is_environment
from whydied.experiment.commits.installed import InstalledCopy, installed_copy, is_installed_from
from whydied.experiment.commits.repository import Clones, GitError, Repository, without_git_variables
from whydied.experiment.deps.installation import Installation, activation, cache_folder, digest, is_unused, site_of
from whydied.experiment.trials.build import run_build
from whydied.model import InputError
from whydied.model.trial import Trial, TrialSpec
from whydied.model.watch import Watch
from whydied.model.wording import brief
from whydied.store.masking import Masker

_KEEP_DAYS = 7


class Worktrees:
    """The checkouts of one search. Each has a clone of the user's environment, for its build to install into."""

    def __init__(
        self,
        repository: Repository,
        search: str,
        python: str | None,
        imports: Iterable[str],
        build: str | None,
        *,
        say: Callable[[str], None],
        check: Callable[[], None],
        downloads: bool,
    ) -> None:
        """A `search` of the same name finds its builds again. `imports` are folders where modules were found."""
        self._root, self.build, self._check = repository.root, build, check
        self._folder = _claim(digest(self._root), search)
        self._repository, self._clones = repository, Clones(self._folder, say, downloads=downloads)
        self._python = Installation(python) if python and sys.platform != "win32" else None
        self._copy = installed_copy(repository, self._python) if self._python else InstalledCopy(set(), [])
        folders = (*imports, self._root, os.path.join(self._root, "src"))
        self._imports = [each for each in folders if Path(each).is_relative_to(self._root) and "-packages" not in each]

    def prepare(self, commit: str) -> str | None:
        """Checks it out and builds it, once. Returns why it cannot be tested."""
        tree = self._tree(commit)
        environment, outcome = tree.with_suffix(".env"), tree.with_suffix(".built")
        if not outcome.exists():
            for stale in (tree, environment):
                shutil.rmtree(stale, ignore_errors=True)
            try:
                self._clones.check_out(self._repository, commit, tree)
            except GitError as error:
                return f"it cannot be checked out: {brief(Masker.of().text(str(error)), 300)}"
            if self._python:
                self._python.clone(environment, self._folder / "copies", self._copy.files)
                paths = "".join(f"{tree / source}\n" for source in dict.fromkeys(self._copy.sources))
                (site_of(environment) / "whydied-commit.pth").write_bytes(os.fsencode(paths))
            outcome.write_text(self._run_build(self.build, tree) if self.build else "")
        return outcome.read_text() or None

    def _run_build(self, line: str, tree: Path) -> str:
        variables, log, protected = without_git_variables(), tree.with_suffix(".log"), []
        if self._python:
            environment = tree.with_suffix(".env")
            if is_environment(prefix := os.path.dirname(os.path.dirname(self._python.executable))):
                line = line.replace(f"{prefix}/bin/", f"{environment}/bin/")
                if not tree.is_relative_to(prefix := os.path.realpath(prefix)):
                    protected.append(prefix)  # a script may name it too
            variables = {
                name: value for name, value in (variables | activation(environment)).items() if value is not None
            }
        status = run_build(line, tree, variables, log, protected, self._check)
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        log.unlink()
        return f"its build exited {status}: {brief(Masker.of().text(last))}" if status else ""

    def trial(self, trial: TrialSpec, commit: str) -> TrialSpec:
        """The same trial of a commit that is prepared. A path into the checkout leads into that commit's."""
        root, tree, directory = self._root, self._tree(commit), trial.directory

        def moved(path: str) -> str:
            """What git does not track stays where it is."""
            whole = os.path.realpath(os.path.join(directory, path))
            there = os.path.normpath(os.path.join(tree, os.path.relpath(whole, root)))
            is_inside = Path(whole).is_relative_to(root) and os.path.exists(there.partition("::")[0])
            return there if is_inside else os.path.abspath(os.path.join(directory, path))

        own = [folder for folder in map(moved, self._imports) if Path(folder).is_relative_to(tree)]
        if self._python:
            trial = self._python.moved(trial, tree.with_suffix(".env"))
            installed = distributions(path=[str(site_of(tree.with_suffix(".env")))])
            if self.build and any(is_installed_from(each, tree) for each in installed):
                own = []  # the bare sources would hide what the build installed
        program, *arguments = trial.run.command
        words = [moved(word) if word.startswith(root) else word for word in arguments]
        given = trial.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH")) or ""
        path = dict.fromkeys([*map(moved, filter(None, given.split(os.pathsep))), *own])
        return replace(
            trial,
            run=replace(trial.run, command=(moved(program) if os.sep in program else program, *words)),
            directory=os.path.normpath(os.path.join(tree, os.path.relpath(os.path.realpath(directory), root))),
            variables={**trial.variables, "PYTHONPATH": os.pathsep.join(path)},
            watch=Watch(checkout=(root, str(tree))),
        )

    def require_tested(self, commit: str, trial: Trial) -> None:
        """Raises InputError if the trial ran the user's checkout or an installed copy in place of the commit."""
        strays = [each.text for each in trial.observations if each.kind == "failed"]
        if self._python and self._copy.files and trial.executable:
            is_users = os.path.dirname(trial.executable) == os.path.dirname(self._python.executable)
            strays += [f"it ran in {trial.executable}, where the project is installed"] if is_users else []
        if strays:
            raise InputError(
                f"A trial of commit {commit[:12]} did not test that commit: {strays[0]}. Give a command that takes "
                "Python from PATH, and the project from the current folder or from PYTHONPATH."
            )

    def _tree(self, commit: str) -> Path:
        return self._folder / commit[:12]

    def close(self, *, resumable: bool) -> None:
        (self._folder / "pid").unlink(missing_ok=True)
        if not resumable:
            shutil.rmtree(self._folder, ignore_errors=True)


def _claim(checkout: str, search: str) -> Path:
    """A search's folder. Those of stopped searches go if they are of the same checkout, or have long been left."""
    cache = Path(os.path.realpath(cache_folder("commits")))
    folder = cache / f"{checkout}-{search}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "pid").write_text(str(os.getpid()))
    except OSError as error:
        raise InputError(f"Cannot write to {cache}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    for other in cache.iterdir():
        with suppress(OSError):
            if (other.name.startswith(checkout) or is_unused(other, _KEEP_DAYS)) and not _is_running(other):
                shutil.rmtree(other)
    return folder


def _is_running(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return psutil.pid_exists(int((folder / "pid").read_text()))
    return False
