"""The user's repository, and its other commits, checked out where the user's own checkout never sees them."""

import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath

from whydied.experiment.deps.installation import digest
from whydied.model import InputError
from whydied.model.wording import brief
from whydied.read.packages.options import without_credentials

_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
"""A git hook sets these, and they would lead every command to the user's checkout."""
_OVERRIDES = "[core]\nbare = false\nsparseCheckout = false\nfsmonitor = false\n[gc]\nauto = 0\n"


class GitError(InputError):
    """git refused, in these words."""


def git(folder: str | Path, *arguments: str, online: bool = False, stdin: str = "") -> str:
    offline = [] if online else ["-c", f"lfs.url=file://{os.devnull}"]
    command = ["git", "-c", f"core.hooksPath={os.devnull}", *offline, "-C", str(folder), *arguments]
    variables = without_git_variables() | ({"GIT_TERMINAL_PROMPT": "0"} if online else {"GIT_ALLOW_PROTOCOL": "none"})
    try:
        ran = subprocess.run(command, input=os.fsencode(stdin), capture_output=True, env=variables)
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}. Install it, or put it on PATH.") from None
    if ran.returncode:
        raise GitError(without_credentials(ran.stderr.decode(errors="replace")).strip().removeprefix("fatal: "))
    return os.fsdecode(ran.stdout).strip()


def without_git_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}


class Repository:
    """The user's repository, which is only ever read."""

    def __init__(self, directory: str) -> None:
        try:
            self.root = git(directory, "rev-parse", "--show-toplevel")
        except GitError as error:
            raise InputError(f"{directory} is not in a git checkout that can be read ({brief(str(error))}).") from None
        self._is_shallow = git(self.root, "rev-parse", "--is-shallow-repository") == "true"

    def commit(self, ref: str) -> str:
        try:
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            raise InputError(f"{ref} is not a commit, branch or tag here.{self._advice('See git log.')}") from None

    def line(self, good: str, bad: str) -> list[str]:
        """From one to the other by first parents, so that a merged branch counts as one step."""
        if good == bad or git(self.root, "rev-list", "--max-count=1", f"{bad}..{good}"):
            advice = self._advice("Give a --good from before it, such as their merge base.")
            raise InputError(f"The good commit, {good[:12]}, is not an ancestor of the bad one, {bad[:12]}.{advice}")
        return [good, *git(self.root, "rev-list", "--first-parent", "--reverse", f"{good}..{bad}").split()]

    def _advice(self, otherwise: str) -> str:
        shallow = 'This is a shallow clone: run "git fetch --unshallow", or check out with fetch-depth: 0.'
        return f" {shallow if self._is_shallow else otherwise}"

    def parents(self, commit: str) -> list[str]:
        return git(self.root, "rev-parse", f"{commit}^@").split()

    def base(self, one: str, other: str) -> str:
        return git(self.root, "merge-base", one, other)

    def subject(self, commit: str) -> str:
        subject = git(self.root, "log", "--max-count=1", "--no-show-signature", "--format=%s", commit)
        return os.fsencode(subject).decode(errors="replace")

    def title(self, commit: str) -> str:
        return f"{commit[:12]} ({brief(self.subject(commit), 60)})"

    def python_files(self) -> list[PurePath]:
        return [PurePath(name) for name in git(self.root, "ls-files", "-z", "*.py").split("\0") if name]

    def is_dirty(self) -> bool:
        return bool(
            git(self.root, "--no-optional-locks", "status", "--porcelain", "--no-renames", "--untracked-files=no")
        )


class Clones:
    """Repositories that borrow the objects and the configuration of the user's, and of its submodules.

    With that configuration they reach the same remotes, so what a partial clone or LFS lacks is fetched into them.
    """

    def __init__(self, folder: Path, say: Callable[[str], None], *, downloads: bool) -> None:
        self._folder, self._say, self._downloads = folder, say, downloads

    def check_out(self, repository: Repository, commit: str, tree: Path) -> None:
        """With the submodules that the user has, and those that have since been removed. Raises GitError."""
        # A build's `git submodule update` records another work tree in the clone's configuration.
        in_clone = partial(git, self._clone(repository.root), "--work-tree=.")
        add = ("worktree", "add", "--quiet", "--force", "--detach", str(tree), commit)
        try:
            in_clone(*add)
        except GitError as error:
            self._before_fetching(f"commit {commit[:12]} of {repository.root}", error)
            try:
                in_clone("cat-file", "-e", commit)
            except GitError:  # a submodule's
                in_clone("fetch", "--quiet", "--no-tags", "origin", commit, online=True)
            in_clone(*add, online=True)
        current = _submodules(repository.root)
        for path, pinned in _submodules(tree).items():
            if path not in current:
                self._before_fetching(f"the submodule {path}", "the checkout no longer has it")
                git(tree, "submodule", "update", "--quiet", "--init", "--recursive", "--", path, online=True)
            elif os.path.exists(os.path.join(repository.root, path, ".git")):
                self.check_out(Repository(os.path.join(repository.root, path)), pinned, tree / path)

    def _before_fetching(self, what: str, reason: object) -> None:
        if not self._downloads:
            raise GitError(f"--no-downloads forbids fetching {what} ({reason})")
        self._say(f"Fetching what is missing of {what} from its remote. --no-downloads forbids this.")

    def _clone(self, root: str) -> Path:
        clone = self._folder / f"clone-{digest(root)}"
        if (ready := clone / "ready").exists():
            return clone
        shutil.rmtree(clone, ignore_errors=True)
        theirs = Path(root, git(root, "rev-parse", "--git-common-dir"))
        git(
            self._folder,
            "init",
            "--quiet",
            f"--object-format={git(root, 'rev-parse', '--show-object-format')}",
            clone.name,
        )
        (clone / ".git/objects/info/alternates").write_bytes(os.fsencode(theirs / "objects"))
        with suppress(FileNotFoundError):
            shutil.copy(theirs / "shallow", clone / ".git")
        # Included, and not copied, since it may hold a token. What follows the inclusion overrules it.
        git(clone, "config", "include.path", str(theirs / "config"))
        with open(clone / ".git/config", "a") as config:
            config.write(_OVERRIDES)
        tags = git(root, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
        git(clone, "update-ref", "--stdin", stdin=tags and f"{tags}\n")  # a build may take its version from them
        ready.touch()
        return clone


def _submodules(tree: str | Path) -> dict[str, str]:
    """The commit of each, by its path."""
    rows = (
        row.split("\t", 1) for row in git(tree, "ls-files", "--stage", "-z").split("\0") if row.startswith("160000")
    )
    return {path: fields.split()[1] for fields, path in rows}
