"""Package lists, as tools write them and as people save them."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whydied.diagnose.changes import changes
from whydied.model import InputError
from whydied.read.packages import find_entries, read_list, side_from
from whydied.store.sides import load_side
from whydied.store.store import Store

PACKAGES = {"jaxlib": "0.4.25", "PyYAML": "6.0.1", "typing_extensions": "4.9.0"}
NORMALISED = {"jaxlib": "0.4.25", "pyyaml": "6.0.1", "typing-extensions": "4.9.0"}
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def lines(head, row):
    return lambda packages: head + "".join(row.format(*package) + "\n" for package in packages.items())


def as_json(**more):
    return lambda packages: json.dumps([{"name": n, "version": v, **more} for n, v in packages.items()], indent=1)


LOCKED = 'name = "{}"\nversion = "{}"\n'
FORMATS = {
    "pip list": lines("Package    Version\n---------- -------\n", "{:<10} {}"),
    "pip list -v": lines("Package Version Location Installer\n--- --- --- ---\n", "{} {} /v/lib/site-packages pip"),
    "pip list as JSON": as_json(),
    "pip freeze": lines("", "{}=={}"),
    "compiled": lines("--index-url https://a.example\n", "{}[all]=={} ; os_name != 'x' \\\n  --hash=sha256:0a\n # via"),
    "conda list": lines("# packages in environment at /e:\n#\n# Name Version Build Channel\n", "{} {} py_0 main"),
    "conda list --export": lines("# platform: linux-64\n", "{}={}=py312h1_0"),
    "conda list --json": as_json(build_string="py_0", channel="main"),
    "conda env export": lines("name: e\nchannels:\n  - main\ndependencies:\n", "  - {}={}=py312h1_0"),
    "conda env export, by pip": lines("dependencies:\n  - pip:\n", "      - {}=={}"),
    "uv.lock": lines("version = 1\n", "[[package]]\n" + LOCKED + 'source = {{ registry = "https://a.example" }}'),
    "poetry.lock": lines("", "[[package]]\n" + LOCKED + "markers = {{ main = \"os_name != 'x'\" }}\n[package.extras]"),
    "pylock.toml": lines('lock-version = "1.0"\n', "[[packages]]\n" + LOCKED),
}
SAVINGS = {
    "clean": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "notices": lambda text: f"$ pip list\nWARNING: old\n{text}\n\n[notice] A new release of pip is out\n".encode(),
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.split("\n")).encode(),
    "folded": lambda text: f"<details>\n<summary>Packages</summary>\n\n```\n{text}\n```\n</details>\n".encode(),
    "timestamps": lambda text: "".join(f"2024-03-01T10:00:00.1234567Z {x}\n" for x in text.split("\n")).encode(),
}


def side(text):
    return side_from("list", read_list(text, "list").entries)


def differences(good, bad):
    return [(change.name, change.good, change.bad) for change in changes(side(good), side(bad))]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("style", FORMATS)
def test_every_format_reads_the_same_however_it_was_saved(tmp_path, style, saving):
    file = tmp_path / "list"
    file.write_bytes(SAVINGS[saving](FORMATS[style](PACKAGES)))
    loaded = load_side(str(file), Store(tmp_path))
    assert (loaded.packages, loaded.local, loaded.notes) == (NORMALISED, frozenset(), ())


names = st.from_regex(r"x[a-z0-9]{0,6}(-[a-z0-9]{1,4})?", fullmatch=True)
versions = st.from_regex(r"[0-9]{1,4}(\.[0-9]{1,2}){0,3}(rc1|\.post2|\.dev3)?(\+cu121)?", fullmatch=True)


@given(st.dictionaries(names, versions, min_size=1, max_size=6), st.sampled_from(list(FORMATS)))
def test_a_list_gives_back_what_was_written(packages, style):
    assert side(FORMATS[style](packages)).packages == packages


@given(st.sampled_from(list(FORMATS)), st.integers(0, 300), st.integers(0, 40), st.text(max_size=8))
def test_a_garbled_list_is_read_or_refused(style, start, length, garbage):
    text = FORMATS[style](PACKAGES)
    with suppress(InputError):
        side(text[:start] + garbage + text[start + length :])


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (f"-e git+https://a.example/other.git@{COMMIT}#egg=My_App&subdirectory=src", ""),
        ("# Editable install with no version control (my-app==1.2)\n-e /home/me/app", "1.2"),
        ("my-app @ file:///croot/app_1700/work", ""),
        ("my-app @ https://a.example/my_app-1.2%2Bcpu-py3-none-any.whl#sha256=0a", "1.2+cpu"),
        ("./dist/my_app-1.2.tar.gz", "1.2"),
        ("Package Version Editable project location\nmy-app 1.2 C:\\My Code\\app", "1.2"),
        ('[{"name": "my-app", "version": "1.2", "editable_project_location": "/app"}]', "1.2"),
        ('[[package]]\nname = "my-app"\nsource = { editable = "." }', ""),
        ('[[packages]]\nname = "my-app"\ndirectory = { path = "." }', ""),
    ],
)
def test_a_package_from_outside_an_index_is_local(text, version):
    assert (side(text).packages, side(text).local) == ({"my-app": version}, {"my-app"})


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("Zope.Interface==1.0", "zope_interface==1.0.0"),
        ("a==1.0", "a>=0.5"),
        ("a 1.0 /home/one", "a 1.0 /home/other"),
        ("a @ file:///one", "a @ file:///other"),
        ("a 1.0\npip 24.0\nsetuptools 69.0", "a==1.0"),
        ("a 1.0\napp 1.0 /app", "a==1.0\n-e ."),
        ("a 1.0\napp 1.0", "a==1.0\n-e file:///src/app"),
        ("a=1.0=py_0\nzlib=1.3=h4a_0\npython=3.12.1=h4a_0_cpython", "a==1.0"),
    ],
)
def test_what_is_no_change(good, bad):
    assert differences(good, bad) == differences(bad, good) == []


def test_the_options_of_a_requirements_file(monkeypatch):
    monkeypatch.setenv("HOST", "b.example")
    text = "-i https://a.example --pre  # -f no\n--no-index --extra-index-url='https://${HOST}/s'\n-f 'open\na==1"
    [indexes] = side(text).indexes

    assert [place.url for place in indexes.defaults + indexes.extras] == ["https://a.example", "https://b.example/s"]
    assert indexes.is_closed


def test_another_commit_is_a_change():
    line = "a @ git+https://a.example/a@"
    assert differences(line + COMMIT, line + "f" * 40) == [("a", "@0123456789ab", "@ffffffffffff")]


def test_two_conda_lists_compare_python_and_system_libraries():
    found = differences("a=1=py_0\npython=3.11.1=h_0\nmkl=2023.1=h_0", "a=1=py_0\npython=3.12.1=h_0")
    assert found == [("mkl", "2023.1", None), ("python", "3.11.1", "3.12.1")]


def test_of_several_versions_the_one_for_this_machine_is_taken_openly():
    forked = side("a==2.0; python_version < '3'\na==1.0; python_version >= '3'")
    assert forked.packages == {"a": "1.0"}
    assert "several versions" in forked.notes[0]


def test_included_files_are_read_once(tmp_path):
    (tmp_path / "dev.txt").write_text("-r base.txt\na==1\n")
    (tmp_path / "base.txt").write_text("--requirement=dev.txt\nb==2\n")
    assert load_side(str(tmp_path / "dev.txt"), Store(tmp_path)).packages == {"a": "1", "b": "2"}


def test_a_list_is_found_among_the_lines_of_a_log():
    log = [
        "Collecting six==1.0",
        "done",
        "Package Version",
        "------- ---",
        "jax 0.4",
        "tzdata 2024",
        "ran it",
        "exit 1",
    ]
    found = find_entries(f"test\tInstall\t2024-03-01T10:00:00Z {line}" for line in log)
    assert [(entry.name, entry.version) for entry in found] == [("jax", "0.4"), ("tzdata", "2024")]


@pytest.mark.parametrize(("last", "version"), [("prefix: /e", "2.1"), ("", "")])
def test_a_short_version_in_a_conda_file_is_exact_only_if_it_was_exported(last, version):
    entries = read_list(f"dependencies:\n  - main::scipy=1.14.1\n  - numpy=2.1\n{last}\n", "e.yml").entries
    assert [(entry.name, entry.version) for entry in entries] == [("scipy", "1.14.1"), ("numpy", version)]
