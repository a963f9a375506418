import pytest

from whydied.diagnose.attribution import is_own_native, native_line, own_line
from whydied.diagnose.frames import is_glue, module_name
from whydied.model.stack import Frame
from whydied.report.stack import folded_rows

SITE = "/p/.venv/lib/python3.12/site-packages"


def native(function, file=None, module="/p/pkg/_core.abi3.so", **more):
    return Frame("native", function, file, file and 7, module, **more)


@pytest.mark.parametrize(
    ("function", "file", "expected"),
    [
        ("std::default_delete<Circle>::operator()", "/usr/include/c++/12/bits/unique_ptr.h", True),
        ("operator()", f"{SITE}/pybind11/include/pybind11/pybind11.h", True),
        ("nanobind::detail::inst_dealloc", f"{SITE}/nanobind/src/nb_type.cpp", True),
        ("Py_DECREF", "/usr/include/python3.12/object.h", True),
        ("core::ptr::read", "/rustc/90b35a62/library/core/src/ptr/mod.rs", True),
        ("pyo3::impl_::trampoline::trampoline", "/h/.cargo/registry/src/x/pyo3-0.22.1/src/impl_/trampoline.rs", True),
        ("pkg::__pyfunction_parse", "/p/src/lib.rs", True),
        ("void std::vector<int>::_M_realloc_insert<int>", None, True),
        ("std::hash<Circle>::operator()", "/p/src/core.cpp", False),
        ("__pyx_pw_4hist_5_core_3fill", None, False),
        ("core::Parser::next", "/p/src/core.cpp", False),
        ("std::string describe<Circle>", None, False),
        ("void draw<std::string>", None, False),
    ],
)
def test_glue(function, file, expected):
    assert is_glue(native(function, file)) is expected


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (native("f", module="/p/build/cp312/_core.abi3.so"), True),
        (native("f", module=f"{SITE}/pkg/_core.abi3.so", in_project=True), True),
        (native("f", "/p/src/core.c", f"{SITE}/pkg/_core.abi3.so", code="f();"), True),
        (native("f", "/p/src/built_in_a_folder_of_that_name.c", f"{SITE}/other/_core.abi3.so"), False),
        (native("f", module="/p/.pixi/envs/default/lib/libhdf5.so"), False),
        (native("f", module="/project/libother.so"), False),
    ],
)
def test_whose_native_code(frame, expected):
    assert is_own_native(frame, "/p") is expected


def test_module_names():
    assert module_name(native("f", module=f"{SITE}/a/b/_c.cpython-312-x86_64-linux-gnu.so", package="a")) == "a.b._c"
    assert module_name(native("f", module="/p/build/cp312/_c.abi3.so", package="a")) == "a._c"
    assert module_name(native("f", module=f"{SITE}/a.abi3.so", package="a")) == "a"
    assert module_name(native("f", module=f"{SITE}/a/libb.so.1", package="a")) == "libb.so.1"


def test_the_projects_frame_is_not_folded_among_many():
    others = [native(f"solve{number}", "/p/build/_deps/eigen/core.h") for number in range(20)]
    own = native("fit", "/p/src/fit.cpp", code="solve(a);")
    stack = (*others[:10], own, *others[10:], Frame("python", "test", "/p/test_a.py", 3))

    assert native_line(stack, "/p") == own
    assert ("fit", "src/fit.cpp:7", "solve(a);") in [(r.function, r.where, r.code) for r in folded_rows(stack, "/p")]


def test_generated_python_is_the_users_line_only_when_there_is_no_other():
    generated, written = Frame("python", "concatenate", "<generated>", 5), Frame("python", "load", "/p/load.py", 3)
    packages = Frame("python", "mean", f"{SITE}/pandas/window.py", 9)

    assert own_line((generated, packages, written)) == written
    assert own_line((packages, generated)) == generated
