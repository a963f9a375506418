"""A package's origin, from what installers leave behind."""

import pytest

from whydied.supervise.host.packages import list_packages

LOCAL = "Tag: cp312-cp312-linux_x86_64"


def build_of(site, files, version="1.0", library="x/_x.so"):
    info = site / f"x-{version}.dist-info"
    info.mkdir()
    for name, text in {"RECORD": f"{library},,", "INSTALLER": "pip", **files}.items():
        (info / name).write_text(text)
    return list_packages([str(site)], with_roots=True)[0].build


@pytest.mark.parametrize(
    ("origin", "files", "more"),
    [
        ("wheel", {"WHEEL": "Tag: cp312-cp312-manylinux_2_28_x86_64"}, {}),
        ("wheel", {"WHEEL": LOCAL}, {"version": "1.0+cpu"}),
        ("wheel", {"WHEEL": LOCAL}, {"library": "x/lib/libgomp-a34b3233.so.1"}),
        ("source", {"WHEEL": LOCAL}, {}),
        ("source", {"WHEEL": "Tag: cp312-cp312-macosx_14_0_arm64", "uv_build.json": "{}"}, {}),
        ("unknown", {"WHEEL": "Tag: cp312-cp312-macosx_14_0_arm64"}, {}),
        ("conda", {"WHEEL": LOCAL, "INSTALLER": "conda", "direct_url.json": '{"dir_info": {}}'}, {}),
        ("system", {"WHEEL": LOCAL, "INSTALLER": "rpm"}, {}),
        ("checkout", {"WHEEL": LOCAL, "direct_url.json": '{"dir_info": {}}'}, {}),
    ],
)
def test_origins(tmp_path, origin, files, more):
    assert build_of(tmp_path, files, **more).origin == origin


def test_a_package_in_pure_python_has_no_build(tmp_path):
    assert build_of(tmp_path, {}, library="x/sound.py") is None


@pytest.mark.parametrize("data", [b"", b"text", b"\x7fELF\x02\x01" + b"\xff" * 90])
def test_a_library_that_cannot_be_read(tmp_path, data):
    (tmp_path / "x.so").write_bytes(data)

    assert build_of(tmp_path, {"WHEEL": LOCAL}, library="x.so").compilers == ()


def test_pythons_are_compared_as_numbers(tmp_path):
    listed = "".join(f"Classifier: Programming Language :: Python :: {each}\n" for each in ("3", "3.11", "3.9"))
    build = build_of(tmp_path, {"METADATA": listed})

    assert [build.predates(python) for python in ("3.8.1", "3.11.9", "3.12.0rc1")] == [False, False, True]
