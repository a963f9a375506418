import pytest
from harness import SUITES


@pytest.fixture(params=[{}, {"WHYDIED_GUARD_MPROTECT": "1"}], ids=["default", "mprotect"])
def either_method(request, project):
    """Runs a test with this kernel's way to close a page, and again with that of kernels before 6.13."""
    project.env |= request.param


@pytest.fixture(scope="session")
def blind(build):
    return build("libblind.so", "-O2", "-shared", "-fPIC", "-x", "c", SUITES / "blind.c")


@pytest.fixture
def checked(project, blind):
    """`checked(source, *options)` runs a script under the checker, with `libc` and with blind.c as `lib`."""

    def checked(source, *options, **how):
        script = project.write("script.py", source)
        start = f"import ctypes, os, sys; from misuse import libc; lib = ctypes.CDLL({str(blind)!r})\n"
        script.write_text(start + script.read_text())
        return project.run("python", "script.py", options=("--check-memory", *options), **how)

    return checked
