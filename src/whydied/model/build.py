"""How a native package came to be. These values are JSON that users read, so their keys never change."""

from typing import Literal

from msgspec import Struct

Origin = Literal["wheel", "conda", "system", "source", "checkout", "unknown"]
"""`source` is a release that its installer had to build, and `checkout` a build from a folder or a repository."""


class Build(Struct, frozen=True, kw_only=True):
    """The native code of one installed distribution."""

    package: str
    version: str
    origin: Origin
    tag: str | None = None
    """Of its wheel, such as `cp312-cp312-manylinux_2_28_x86_64`."""
    compilers: tuple[str, ...] = ()
    """Of a local build, as its libraries name them."""
    libraries: tuple[str, ...] = ()
    """Those outside the package that a local build is linked against. In a death, the files that were loaded."""
    newest_python: str | None = None
    """The newest that the release lists as supported."""

    def predates(self, python: str) -> bool:
        """Whether that Python is newer than any that the release lists."""
        return self.newest_python is not None and minor_of(python) > minor_of(self.newest_python)


def minor_of(python: str) -> int:
    """12 for 3.12.1."""
    minor = python.partition(".")[2].partition(".")[0]
    return int(minor) if minor.isdecimal() else 0
