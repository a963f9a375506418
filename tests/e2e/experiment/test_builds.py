"""How a native package was built, which other library it clashes with, and the Python behind compiled code."""

import pytest
from harness import pick
from toy_index import FAST

FAULT = "*(volatile int *)8 = 0;"


def investigate(project, *options):
    return project.whydied("investigate", *FAST, *options, "--", "pytest", "test_it.py").json["conclusion"]


@pytest.fixture
def compiled(build, tmp_path):
    """A source file in the project's folder would make the library the project's own."""

    def compiled(source, *flags):
        (tmp_path / "lib.cpp").write_text(f'extern "C" {{ {source} }}')
        return build("lib.so", "-shared", "-fPIC", tmp_path / "lib.cpp", *flags)

    return compiled


def publish(index, name, version, library, mode="RTLD_LOCAL", **more):
    loads = f"import ctypes; lib = ctypes.CDLL(__file__[:-3] + '.so.1', ctypes.{mode})"
    index.publish(name, version, "lib.work()", on_import=loads, native=library, **more)


def test_only_a_build_from_source_is_news(index, compiled):
    publish(index, "engine", "1.0", compiled(f"void work() {{ {FAULT} }}", "-Wl,--no-as-needed", "-lm"))
    index.install("engine==1.0")
    (wheel,) = index.project.whydied("run", "--", "pytest", "test_it.py").json["deaths"]
    index.built_from_source("engine")
    (local,) = index.project.whydied("run", "--", "pytest", "test_it.py").json["deaths"]
    (build,) = local["builds"]

    assert [pick(each, "package", "origin", "tag") for each in wheel["builds"]] == [("engine", "wheel", "py3-none-any")]
    assert (len(wheel["warnings"]), len(local["warnings"]), build["origin"]) == (0, 1, "source")
    assert build["compilers"][0] in local["warnings"][0]
    assert any(path.startswith("/") and "/libc." in path for path in build["libraries"])


def test_a_bad_build_is_cured_by_its_wheel_and_not_by_an_upgrade(index, compiled):
    sound = compiled("void work() {}")
    for version in ("1.0", "1.1"):
        publish(index, "engine", version, sound)
    index.install("engine==1.0")
    index.built_from_source("engine", compiled(f"void work() {{ {FAULT} }}"))
    conclusion = investigate(index.project)

    assert pick(conclusion, "package", "where_to_fix", "fixed_in") == ("engine", "environment", None)
    assert "--force-reinstall --no-deps --only-binary=engine engine==1.0 && " in conclusion["command"]


@pytest.mark.parametrize(("has_wheel", "kind"), [(False, "abi-mismatch"), (True, "unknown")])
def test_a_build_for_a_python_that_the_release_predates(index, compiled, has_wheel, kind):
    """A release with a wheel for this Python supports it, whatever it lists."""
    publish(index, "engine", "1.0", compiled(f"void work() {{ {FAULT} }}"), python="3.5")
    publish(index, "engine", "1.1", compiled("void work() {}"), python="3.99")
    index.install("engine==1.0")
    index.built_from_source("engine")
    if not has_wheel:
        (index.folder / "engine-1.0-py3-none-any.whl").rename(index.folder / "engine-1.0-cp35-cp35m-linux_x86_64.whl")

    assert pick(investigate(index.project), "kind", "where_to_fix", "fixed_in") == (kind, "package", "1.1")


def test_the_package_to_upgrade_lies_beneath_the_one_on_the_stack(index, compiled):
    for version, size in (("1.0", 8), ("1.1", 0)):
        publish(index, "fiber", version, compiled(f"int work() {{ return {size}; }}"))
    work = "(size := fiber.lib.work()) and ctypes.string_at(size)"
    index.publish("engine", "1.0", work, requires=["fiber"], on_import="import ctypes, fiber")
    index.install("engine==1.0", "fiber==1.0")

    assert pick(investigate(index.project), "package", "fixed_in") == ("fiber", "1.1")


def install_rivals(index, compiled, engine, rival):
    """ctypes has calls bound at loading, so engine keeps its own helper only if it is imported first."""
    publish(index, "engine", "1.0", compiled(engine))
    publish(index, "rival", "1.0", compiled(rival), "RTLD_GLOBAL")
    index.install("engine==1.0", "rival==1.0")
    index.project.write("test_it.py", "import rival, engine\ndef test_it():\n    engine.work()")


def test_a_symbol_bound_into_another_packages_library(index, compiled):
    install_rivals(index, compiled, "void helper() {} void work() { helper(); }", f"void helper() {{ {FAULT} }}")
    conclusion = investigate(index.project, "--no-downloads")

    assert pick(conclusion, "kind", "package") == ("abi-mismatch", "engine")
    assert conclusion["fix"].startswith("Import engine before rival")


def test_a_clash_that_leaves_no_frame_and_ends_in_a_hang(index, compiled):
    engine = "int pause(); int is_ready() { return 1; } void work() { if (!is_ready()) pause(); }"
    install_rivals(index, compiled, engine, "int is_ready() { return 0; }")
    conclusion = investigate(index.project, "--no-downloads", "--hang-timeout", "2")

    assert pick(conclusion, "kind", "package") == ("abi-mismatch", "engine")
    assert any("is_ready" in sentence for sentence in conclusion["shown"])


def test_a_binding_that_does_no_harm_is_not_blamed(index, compiled):
    install_rivals(index, compiled, f"void helper() {{}} void work() {{ helper(); {FAULT} }}", "void helper() {}")

    assert pick(investigate(index.project, "--no-downloads"), "kind", "leads") == ("unknown", [])


NUMBA = """
import ctypes, mmap, os
class njit:
    def __init__(self, function):
        self.py_func = function
    def __call__(self, *arguments):
        if os.environ.get("NUMBA_DISABLE_JIT"):
            return self.py_func(*arguments)
        page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
lib = ctypes.CDLL(__file__[:-3] + '.so.1')
"""
"""It runs zeros as code, which faults, and has no checks of its own, as with a function from Numba's cache."""


def test_the_line_inside_a_compiled_function(index, compiled):
    index.publish("numba", "1.0", on_import=NUMBA, native=compiled(""))
    index.install("numba==1.0")
    index.project.write("kernels.py", "import numba\n@numba.njit\ndef last(row):\n    return row[len(row)]")
    index.project.write("test_it.py", "import kernels\ndef test_it():\n    kernels.last([1])")
    conclusion = investigate(index.project, "--no-downloads")

    assert pick(conclusion, "kind", "package", "where_to_fix") == ("overflow", None, "project")
    assert [each["code"] for each in conclusion["lines"]] == ["return row[len(row)]", "kernels.last([1])"]
