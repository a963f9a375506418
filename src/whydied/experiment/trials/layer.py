"""A throwaway layer over the user's files: overlay mounts at the same paths, in the trial's own mount namespace."""

import ctypes
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from whydied.experiment.trials import cleanup
from whydied.version import IMPORT_ROOT

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE, _MNT_DETACH = 0x1000, 0x4000, 0x80000, 2
_KERNELS = ("/proc", "/sys", "/dev", "/run")
_SHARED_MEMORY = "/dev/shm"
_ABSOLUTE_PATH = re.compile(r"(?<![\w./])/[^\s:=,;'\"]+")
_SMALL = 1 << 30
_ROOMY = "/var/tmp"
_LAYERS = "layers"


@cache
def is_available(directory: str) -> bool:
    """Whether trials in this directory each get a layer on this machine, and so cannot see each other's files."""
    if not _is_wanted():
        return False
    code = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import _try; _try(*sys.argv[2:])"
    folder = trial_folder()
    try:
        command = [sys.executable, "-I", "-S", "-c", code, IMPORT_ROOT, str(folder), directory]
        return subprocess.run(command, capture_output=True).returncode == 0
    finally:
        cleanup.remove(folder)


def trial_folder() -> Path:
    """For a trial's records and layers. They keep off a small temporary disk, which the tests may fill."""
    is_cramped = _is_small(tempfile.gettempdir()) and os.access(_ROOMY, os.W_OK) and not _is_small(_ROOMY)
    return Path(tempfile.mkdtemp(prefix="whydied-trial-", dir=_ROOMY if is_cramped else None)).resolve()


def _try(folder: str, directory: str) -> None:
    with throwaway(Path(folder), os.path.realpath(directory), tempfile.gettempdir(), (), ()) as covered:
        sys.exit(not covered)


def _is_wanted() -> bool:
    return sys.platform == "linux" and os.environ.get("WHYDIED_LAYERS") != "never"


def is_under(path: str, folders: Iterable[str]) -> bool:
    return os.path.join(path, "").startswith(tuple(os.path.join(folder, "") for folder in folders))


@contextmanager
def throwaway(
    folder: Path, directory: str, temporary: str, words: Iterable[str], shared: Sequence[str]
) -> Iterator[list[str]]:
    """Yields the folders that are covered, which are none unless `directory` can be. This process must have one thread.

    `words` may name more places that will be written to. The trial's `folder` and the `shared` paths stay real.
    """
    with ExitStack() as mounts:
        covered: list[str] = []
        with suppress(OSError):
            if _is_wanted():
                _enter_namespace()
                roots = _roots(directory, temporary, words)
                covered = _cover(folder, roots, [directory, temporary], [str(folder), *shared], mounts)
        if not (covered and _is_protected(directory, covered)):
            mounts.close()
            covered = []
        yield covered


@contextmanager
def only_over(roots: list[str], folder: Path) -> Iterator[None]:
    """A layer, kept in `folder`, over these folders alone, where the kernel allows one."""
    with ExitStack() as mounts:
        with suppress(OSError):
            if roots and _is_wanted():
                _enter_namespace()
                _cover(folder, roots, [], [], mounts)
        yield


def _is_protected(directory: str, covered: list[str]) -> bool:
    if not os.access(directory, os.W_OK):
        return True
    with suppress(OSError):
        if is_under(directory, covered):
            os.utime(directory)  # in a user namespace, a layer cannot take what another user or group owns
            return True
    return False


def _enter_namespace() -> None:
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        if os.geteuid() == 0 or not re.search(r"CapEff:\s+0+\n", Path("/proc/self/status").read_text()):
            raise  # in a user namespace the tests would have other privileges than they have now
        # Ubuntu grants the namespace and then refuses its set-up, and there is no way back. So a child tries first.
        if (child := os.fork()) == 0:
            try:
                _enter_user_namespace()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            raise
        _enter_user_namespace()
    else:
        _mount("none", "/", flags=_MS_REC | _MS_SLAVE)


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    _mount("none", "/", flags=_MS_REC | _MS_SLAVE)


def _roots(directory: str, temporary: str, words: Iterable[str]) -> list[str]:
    """For each place, the highest folder above it that we can write to. An overlay would hide any mount within it."""
    lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines()
    points = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4]) for line in lines]
    above_a_mount = {Path("/"), *(parent for point in points for parent in Path(point).parents)}
    named = {*_ABSOLUTE_PATH.findall(" ".join(words).replace("\0", " ")), *(f"/{name}" for name in os.listdir("/"))}
    others = [path for path in map(os.path.realpath, sorted(named)) if not is_under(path, _KERNELS)]

    @cache
    def can_cover(path: Path) -> bool:
        return path not in above_a_mount and os.access(path, os.W_OK) and os.path.isdir(path)

    places = map(Path, (directory, temporary, *others, os.path.realpath(_SHARED_MEMORY)))
    highest = (next(filter(can_cover, (*reversed(place.parents), place)), None) for place in places)
    return list(dict.fromkeys(str(root) for root in highest if root))


def _cover(folder: Path, roots: list[str], places: list[str], shared: list[str], mounts: ExitStack) -> list[str]:
    with ExitStack() as descriptors:

        def pinned(path: str | Path) -> str:
            """A name that no later mount hides, and that needs no quoting among a mount's options."""
            descriptors.callback(os.close, descriptor := os.open(path, os.O_PATH))
            return f"/proc/self/fd/{descriptor}"

        options, real, covered = {}, {}, []
        (folder / _LAYERS).mkdir()
        for number, root in enumerate(roots):
            with suppress(OSError):
                upper, work = _make_layer(folder, str(number), root, places)
                layers = f"lowerdir={pinned(root)},upperdir={pinned(upper)},workdir={pinned(work)}"
                options[root] = f"{layers},volatile,{_marking(work)}"  # without volatile, unmounting syncs the disk
        for path in (*shared, *_sockets()):
            with suppress(OSError):
                real[path] = pinned(path)
        for root, text in options.items():
            with suppress(OSError):
                _mount("overlay", root, kind="overlay", options=text)
                mounts.callback(_call, "umount2", os.fsencode(root), _MNT_DETACH)
                covered.append(root)
        for path, source in real.items():
            if is_under(path, covered):
                _mount(source, path, flags=_MS_BIND)
        return covered


def _make_layer(folder: Path, name: str, root: str, places: list[str]) -> tuple[Path, Path]:
    """A small disk holds its own layer, so that it fills up as it would have.

    So does shared memory, which must go on counting as memory.
    """
    home = cleanup.folder_in(root, folder) if _is_small(root) or root == _SHARED_MEMORY else folder
    upper, work = home / f"upper{name}", home / f"work{name}"
    work.mkdir()
    # In a user namespace the kernel cannot copy another user's folder into the layer, even on the way to our own.
    above = {parent for place in places for parent in Path(place).parents if parent.is_relative_to(root)}
    for path in sorted({Path(root), *above}):
        copy, original = upper / path.relative_to(root), path.stat()
        copy.mkdir()
        copy.chmod(stat.S_IMODE(original.st_mode))
        with suppress(OSError):
            os.chown(copy, original.st_uid, original.st_gid)
    (folder / _LAYERS / f"{name}.root").symlink_to(root)
    (folder / _LAYERS / f"{name}.upper").symlink_to(upper)
    return upper, work


def _is_small(path: str) -> bool:
    return shutil.disk_usage(path).free < _SMALL


def _marking(work: Path) -> str:
    """Overlayfs marks replaced folders with extended attributes. Without them it mounts, and fails the tests later."""
    try:
        os.setxattr(work, "trusted.whydied", b"")
    except OSError:
        os.setxattr(work, "user.whydied", b"")
        return "userxattr"
    return "redirect_dir=on"


def _sockets() -> set[str]:
    """A server cannot be reached through the overlay's stand-in for its socket."""
    rows = (line.split(maxsplit=7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines())
    paths = {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}
    return {os.path.realpath(path) for path in paths if os.path.exists(path)}


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _layers(folder: Path) -> list[tuple[Path, Path]]:
    return [(link.with_suffix(".root").readlink(), link.readlink()) for link in folder.glob(f"{_LAYERS}/*.upper")]


def version_in(folder: Path, path: str) -> Path | None:
    """The file as the trial left it, if the trial changed it in a layer."""
    found = (upper / os.path.relpath(path, root) for root, upper in _layers(folder) if is_under(path, [str(root)]))
    return next(filter(os.path.isfile, found), None)


def keep_bytecode(folder: Path) -> None:
    """Copies out what Python compiled from unchanged sources, or every trial would compile it again."""
    for root, upper in _layers(folder):
        for parent, folders, files in os.walk(upper):
            real = root / os.path.relpath(parent, upper)
            folders[:] = [name for name in folders if name == "__pycache__" or os.path.isdir(real / name)]
            for name in files if real.name == "__pycache__" else ():
                source = f"../{name.partition('.')[0]}.py"
                is_unchanged = os.path.isfile(os.path.normpath(real / source)) and not Path(parent, source).exists()
                if name.endswith(".pyc") and is_unchanged and os.path.isfile(Path(parent, name)):
                    with suppress(OSError):
                        real.mkdir(exist_ok=True)
                        os.replace(shutil.copy(Path(parent, name), real / f"{name}.{folder.name}"), real / name)
