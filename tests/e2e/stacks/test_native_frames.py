import json
import os
import shutil

import pytest
from harness import functions, needs

pytestmark = needs("g++")

GRID = """
    #include <string>
    #include <vector>
    struct Grid { double *cells; int columns; long api_key; };
    static inline __attribute__((always_inline)) double at(Grid *grid, int row) {
      return grid->cells[row * grid->columns + grid->api_key % 1];
    }
    extern "C" double corner(int rows, const char *title, const char *password) {
      Grid grid{nullptr, 5, 918273645};
      std::string copy(title, 9);
      std::vector<int> sizes(3);
      const char *rest = password + 2;
      double found = at(&grid, rows - 1);
      int later = rest[0];
      return found + later;
    }
    """
CORNER = "import ctypes; ctypes.CDLL('./libgrid.so').corner(4, b'quarter'.upper() + b' one', b'k7Qw'[::-1] * 3)"


def compile_in(project, name, source, library="libgrid.so", *flags):
    """From another folder, as a build system would, so that the library has a relative path to its source."""
    project.write(name, source)
    (project.path / "build").mkdir(exist_ok=True)
    (project.path / library).parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-g", "-shared", "-fPIC", *flags, f"../{name}", "-o", f"../{library}"]
    assert project.execute("sh", "-c", 'cd build && exec "$@"', "sh", *command).status == 0


def edit_later(file):
    file.write_text("// A new first line\n" + file.read_text())
    os.utime(file, (file.stat().st_mtime + 5,) * 2)


@needs("gdb")
def test_code_and_values_without_text_or_secrets(project):
    compile_in(project, "my src/grid.cpp", GRID, "libgrid.so")

    result = project.run("python", "-c", CORNER)

    inner, outer = result.death["stack"][:2]
    assert (inner["function"], inner["file"], inner["line"]) == ("at", str(project.path / "my src/grid.cpp"), 5)
    assert inner["code"].startswith("return grid->cells[")
    expected = {"row": "3", "grid->cells": "NULL", "grid->columns": "5", "grid->api_key": "<secret:grid->api_key>"}
    assert expected.items() <= inner["values"].items()
    assert {"rows": "4", "copy": "std::string[9]", "sizes": "std::vector[3]"}.items() <= outer["values"].items()
    assert "later" not in outer["values"]
    assert "my src/grid.cpp:5 in libgrid.so" in result.stderr
    assert result.stderr.count("in libgrid.so") == 1
    assert not any(text in project.stored_bytes() for text in (b"QUARTER", b"wQ7k", b"918273645"))


@needs("gdb")
def test_recorded_text_has_no_part_of_a_secret(project):
    compile_in(project, "grid.cpp", GRID)

    values = project.run("python", "-c", CORNER, options=["--record-text"]).death["stack"][1]["values"]

    assert (values["title"], values["password"]) == ("'QUARTER one'", "<secret:password>")
    assert b"7kwQ" not in project.stored_bytes()


def test_without_gdb_it_says_how_to_get_values(project):
    compile_in(project, "grid.cpp", GRID)

    death = project.run("python", "-c", CORNER, env={"PATH": str(project.python.parent)}).death

    assert death["stack"][0]["code"]
    assert not death["stack"][0]["values"]
    assert any("gdb" in fact for fact in death["evidence"])


def test_a_source_that_is_newer_than_its_library_is_not_quoted(project):
    compile_in(project, "grid.cpp", GRID)
    assert project.run("python", "-c", CORNER).death["warnings"] == []
    edit_later(project.path / "grid.cpp")

    death = project.run("python", "-c", CORNER).death

    assert [frame["code"] for frame in death["stack"][:2]] == [None, None]
    (warning,) = death["warnings"]
    assert warning.startswith("grid.cpp is newer than libgrid.so")


@pytest.mark.parametrize(("directive", "edited"), [("", False), ("", True), ('#line 2 "hist/_core.pyx"', False)])
def test_cython_has_the_line_and_name_of_its_source(project, directive, edited):
    source = project.write("src/hist/_core.pyx", "def fill_all(int k):\n    counts[k] += 1\n")
    generated = """
        extern "C" {
        static void __pyx_pf_4hist_5_core_2fill_all(int *__pyx_v_counts, int __pyx_v_k) {
          int __pyx_t_1 = __pyx_v_k;
          /* "hist/_core.pyx":2
         * def fill_all(int k):
         *     counts[k] += 1             # <<<<<<<<<<<<<<
        */
          DIRECTIVE
          __pyx_v_counts[__pyx_t_1] += 1;
        }
        void __pyx_pw_4hist_5_core_3fill_all() { __pyx_pf_4hist_5_core_2fill_all(0, 7); }
        }
        """
    compile_in(project, "build/_core.cpp", generated.replace("DIRECTIVE", directive), "core.so")
    if edited:
        edit_later(source)

    result = project.run(
        "python", "-c", "import ctypes; ctypes.CDLL('./core.so')['__py' 'x_pw_4hist_5_core_3fill_all']()"
    )

    frame = result.death["stack"][0]
    assert (frame["function"], frame["file"], frame["line"]) == ("fill_all", str(source), 2)
    assert frame["code"] == (None if edited else "counts[k] += 1")
    assert frame["values"] == ({"counts": "NULL", "k": "7"} if shutil.which("gdb") else {})
    assert "__pyx_" not in result.stderr


SHAPES = """
    #include <algorithm>
    #include <vector>
    extern "C" int *make() { return new int[400]; }
    extern "C" void drop(int *block) { delete[] block; }
    extern "C" long largest(int *block, int size) {
      return std::max_element(block, block + size) - block;
    }
    """
TEST_SHAPES = """
    import ctypes

    def test_largest():
        library = ctypes.CDLL("site-packages/shapes/_core.abi3.so")
        library.make.restype = ctypes.c_void_p
        block = ctypes.c_void_p(library.make())
        library.drop(block)
        library.largest(block, 400)
    """


def install(project, origin):
    """As `pip install ORIGIN` leaves it."""
    compile_in(project, f"{origin}/shapes.cpp", SHAPES, "site-packages/shapes/_core.abi3.so")
    project.write("site-packages/shapes-1.0.dist-info/RECORD", "shapes/__init__.py,,\nshapes/_core.abi3.so,,\n")
    direct_url = {"url": (project.path / origin).resolve().as_uri(), "dir_info": {}}
    project.write("site-packages/shapes-1.0.dist-info/direct_url.json", json.dumps(direct_url))
    project.write("test_shapes.py", TEST_SHAPES)
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    return project.run("pytest", "test_shapes.py", options=["--check-memory"])


def test_the_conclusion_leads_with_the_projects_native_lines(project):
    report = install(project, ".")
    result = project.whydied("investigate", "--no-downloads", "--budget", "1")

    assert any("max_element" in (name or "") for name in functions(report.death["stack"]))
    assert "stl_algo" not in report.stderr
    assert "shapes.cpp:6 in shapes._core" in report.stderr
    conclusion = result.json["conclusion"]
    assert (conclusion["where_to_fix"], conclusion["package"]) == ("project", None)
    lines = [(line["role"], line["function"], line["line"]) for line in conclusion["lines"]]
    assert lines == [("used", "largest", 6), ("freed", "drop", 4), ("allocated", "make", 3)]
    assert "Inside" not in result.stdout + result.stderr


def test_a_package_from_another_checkout_is_not_the_projects(project):
    install(project, "../elsewhere")

    conclusion = project.whydied("investigate", "--no-downloads", "--budget", "1").json["conclusion"]

    assert conclusion["package"] == "shapes"
    assert {line["kind"] for line in conclusion["lines"]} == {"python"}
    assert conclusion["inside"]["function"] == "drop"
