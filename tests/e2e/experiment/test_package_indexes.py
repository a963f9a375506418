"""`bisect deps` tries the releases that it says it does, from the indexes that they really come from."""

import base64
import os
import shutil
import subprocess
import threading
import venv
import zipfile
from contextlib import contextmanager
from datetime import date
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import needs, pick

from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.index import Index, Release
from whydied.experiment.deps.installation import Installation
from whydied.experiment.deps.pages import PUBLIC_URL
from whydied.experiment.deps.uv import Unavailable
from whydied.model import InputError
from whydied.read.packages import read_list, side_from

CRASH = "import os; os.abort()"
PASSWORD = "opensesame"
FAULT = 'extern "C" void work() { *(volatile int *)8 = 0; }'


class Shelf:
    """An index in a folder."""

    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()
        folder.mkdir()

    def publish(self, name, *versions, source=None, files=None, yanked=False):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        for version in versions:
            info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
            contents = {
                f"{name}/__init__.py": f"# {self.folder.name} {version}\n{source or ''}",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                **(files or {}),
            }
            contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
            with zipfile.ZipFile(folder / file, "w") as wheel:
                for path, content in contents.items():
                    wheel.writestr(path, content)
            with open(folder / "index.html", "a") as page:
                page.write(f'<a href="{file}" {"data-yanked=broken" * yanked}>{file}</a>\n')


class World:
    """A project with an empty environment, a default index and a private one."""

    def __init__(self, project, tmp_path, monkeypatch):
        self.project, self.write, self.cache = project, project.write, tmp_path / "cache"
        self.public, self.private = Shelf(tmp_path / "public"), Shelf(tmp_path / "private")
        self.prefix, self._monkeypatch = tmp_path / "env", monkeypatch
        venv.create(self.prefix, symlinks=True)
        self.python, self.site = str(self.prefix / "bin/python"), next(self.prefix.glob("lib/*/site-packages"))
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        self.set(PIP_CONFIG_FILE=os.devnull, PIP_INDEX_URL=self.public.url, XDG_CACHE_HOME=str(self.cache))
        self.set(XDG_CONFIG_HOME=str(tmp_path / "config"), XDG_CONFIG_DIRS=str(tmp_path / "config"))

    def set(self, **variables):
        self.project.env |= variables
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def install(self, name, version):
        self.index().install(name, version, draft := self.prefix.with_name(f"draft-{name}"))
        for path in [*draft.glob("lib/*/site-packages/*"), *draft.glob("lib/*.so")]:
            path.rename(self.prefix / path.relative_to(draft))

    def side(self, text, name="list.txt"):
        return side_from(name, read_list(text, str(self.project.path / name)).entries)

    def index(self, *sides):
        return Index(Installation(self.python), str(self.project.path), sides)

    def environments(self, *sides):
        return Environments(self.python, str(self.project.path), *sides, say=print, downloads=True)

    def fetch(self, name, version, *sides):
        """The index and the version that it turns out to be from."""
        release = self.environments(*sides).fetch(name, version)
        return release.locate_file(f"{name}/__init__.py").read_text().splitlines()[0].removeprefix("# ")

    def bisect(self, good, bad, code, **how):
        self.write("good.txt", good)
        self.write("bad.txt", bad)
        options = ["--good", "good.txt", "--bad", "bad.txt", "--no-trace", "--confidence", "0.8"]
        return self.project.whydied("bisect", "deps", *options, "--", self.python, "-c", code, **how)


@pytest.fixture
def world(project, tmp_path, monkeypatch):
    return World(project, tmp_path, monkeypatch)


def versions(releases):
    return [release.version for release in releases]


def culprits(result):
    return [pick(culprit, "name", "good", "bad") for culprit in result.finding["culprits"]]


class TestListing:
    def test_the_build_is_the_one_that_the_user_has(self, world):
        world.public.publish("x", *(f"1.{minor}+{label}" for minor in range(4) for label in ("cpu", "cu121")))

        assert versions(world.index().releases("x", "1.0+cpu", "1.3+cpu")) == ["1.1+cpu", "1.2+cpu"]
        assert versions(world.index().releases("x", "1.3+cu121", "1.0+cu121")) == ["1.2+cu121", "1.1+cu121"]

    def test_a_label_is_added_only_where_there_is_no_plain_build(self, world):
        world.public.publish("x", "1.0", "1.0+cpu", "1.1+cpu")

        assert (world.fetch("x", "1.0"), world.fetch("x", "1.1")) == ("public 1.0", "public 1.1+cpu")

    def test_yanked_releases_post_releases_and_pre_releases(self, world):
        world.public.publish("x", "1.0", "1.0.post1", "1.4", "1.6rc1", "1.6", "1.7")
        world.public.publish("x", "1.1", "1.2", "1.3", "1.5", yanked=True)
        index, yanked = world.index(), partial(Release, is_yanked=True)

        expected = [Release("1.0.post1"), *map(yanked, ("1.1", "1.2", "1.3")), Release("1.4"), yanked("1.5")]
        assert index.releases("x", "1.0", "1.6") == expected
        assert versions(index.releases("x", "1.5", previews=True)) == ["1.6rc1", "1.6", "1.7"]

    @pytest.mark.parametrize(
        "setting",
        [
            'override-dependencies = ["x==1.3"]',
            'constraint-dependencies = ["x>=1.2"]',
            'pip = {resolution = "lowest", require-hashes = true}',
        ],
    )
    def test_what_steers_the_projects_own_resolution_is_ignored(self, world, setting):
        world.public.publish("x", "1.0", "1.1", "1.2", "1.3")
        world.write("pyproject.toml", f"[tool.uv]\n{setting}")
        world.set(UV_OVERRIDE=str(world.write("overrides.txt", "x==1.3")))

        assert versions(world.index().releases("x", "1.0", "1.3")) == ["1.1", "1.2"]
        assert world.fetch("x", "1.0") == "public 1.0"

    def test_only_what_suits_the_tested_python(self, world):
        world.public.publish("x", "1.0", "1.4")
        with open(world.public.folder / "x/index.html", "a") as page:
            page.write('<a href="x-1.1-cp27-cp27m-win32.whl"></a><a href="x-1.3.tar.gz"></a>')
            page.write('<a href="x-1.2-py3-none-any.whl" data-requires-python="&gt;=4"></a>')
        wheels = Index(Installation(world.python), str(world.project.path), wheels_only=True)

        assert versions(world.index().releases("x", "1.0")) == ["1.3", "1.4"]
        assert versions(wheels.releases("x", "1.0")) == ["1.4"]


SOURCES = '[tool.uv.sources]\nacme = {{index = "own"}}\n[[tool.uv.index]]\nname = "own"\nurl = "{}"\nexplicit = true'
UV_LOCK = '[[package]]\nname = "acme"\nversion = "2.0"\nsource = {{registry = "{}"}}'
POETRY_LOCK = '[[package]]\nname = "acme"\nversion = "2.0"\nsource = {{type = "legacy", url = "{}"}}'
PYLOCK = 'lock-version = "1.0"\n[[packages]]\nname = "acme"\nversion = "2.0"\nindex = "{}"'


class TestPrivateIndex:
    @pytest.fixture(autouse=True)
    def _namesakes(self, world):
        world.private.publish("acme", "1.0", "1.2", "2.0")
        world.public.publish("acme", "1.0", "1.1")
        world.public.publish("other", "1.0")

    def check(self, world, *sides):
        sides = sides or [world.side("acme==2.0")]
        assert versions(world.index(*sides).releases("acme", "1.0", "2.0")) == ["1.2"]
        assert world.fetch("acme", "1.0", *sides) == "private 1.0"

    @pytest.mark.parametrize(
        ("file", "text"),
        [
            ("pyproject.toml", SOURCES),
            ("pyproject.toml", '[[tool.uv.index]]\nurl = "{}"'),
            ("uv.toml", 'extra-index-url = ["{}"]'),
            ("uv.lock", UV_LOCK),
            ("requirements.txt", "--extra-index-url {}\nacme>=1"),
        ],
    )
    def test_named_by_the_project(self, world, file, text):
        world.write(file, text.format(world.private.url))

        self.check(world)
        assert world.fetch("other", "1.0") == "public 1.0"

    @pytest.mark.parametrize("text", [UV_LOCK, POETRY_LOCK, PYLOCK, "-i {}\nacme==2.0", "--index-url={}\nacme==2.0"])
    def test_named_by_a_side(self, world, text):
        self.check(world, world.side(text.format(world.private.url)))

    def test_named_beside_the_public_one_for_pip(self, world):
        world.set(PIP_INDEX_URL=world.private.url, PIP_EXTRA_INDEX_URL=world.public.url)

        self.check(world)

    def test_a_namesake_that_was_cached_is_not_reused(self, world):
        assert world.fetch("acme", "1.0") == "public 1.0"

        self.check(world, world.side(UV_LOCK.format(world.private.url)))

    def test_a_release_that_only_the_namesake_has(self, world):
        world.write("pyproject.toml", SOURCES.format(world.private.url))

        with pytest.raises(Unavailable):
            world.fetch("acme", "1.1")

    def test_a_lock_from_the_public_index_leaves_the_mirror_in_use(self, world):
        side = world.side(UV_LOCK.format(PUBLIC_URL))
        world.public.publish("acme", "2.0")
        world.set(UV_OFFLINE="1")

        assert world.fetch("acme", "1.1", side) == "public 1.1"

    def test_a_package_from_an_unknown_index_is_left_alone(self, world):
        world.write("pyproject.toml", '[tool.uv.sources]\nacme = {index = "own"}')
        result = world.bisect("acme==1.0", "acme==1.1", CRASH)

        assert result.finding["verdict"] == "inconclusive"
        assert "did not come from an index that we know, or have no version: acme" in result.finding["notes"][0]

    def test_its_password_is_used_and_kept_nowhere(self, world):
        class Guarded(SimpleHTTPRequestHandler):
            def do_GET(self):
                is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(credentials.encode()).decode()}"
                return super().do_GET() if is_known else self.send_error(401)

            def do_HEAD(self):
                self.send_error(405)

        credentials = f"me:{PASSWORD}"
        world.private.publish("acme", "2.1", source=CRASH)
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=world.private.folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            address = f"127.0.0.1:{server.server_port}"
            world.write("pyproject.toml", SOURCES.format(f"http://{credentials}@{address}"))
            found = world.bisect("acme==1.2", "acme==2.1", "import acme")
            server.shutdown()
        world.write("pyproject.toml", "")
        line = f"-i http://{credentials}@{address}\nacme==1.0"
        refused = world.bisect(line, "acme==2.1", "import acme", env={"UV_HTTP_RETRIES": "0"})

        assert culprits(found) == [("acme", "2.0", "2.1")]
        assert f"--index-url http://{address} " in found.finding["command"]
        assert "Cannot reach the package index" in refused.stderr
        cached = b"".join(file.read_bytes() for file in (world.cache / "whydied").rglob("*.json"))
        assert PASSWORD.encode() not in cached + world.project.stored_bytes()
        assert PASSWORD not in f"{found.stdout}{found.stderr}{found.json}{refused.stdout}{refused.stderr}"


def test_the_first_bad_release_has_a_label_and_was_yanked(world):
    world.public.publish("x", "1.0+cpu", "1.1+cpu", "1.2rc1+cpu")
    world.public.publish("x", "1.2+cpu", source=CRASH, yanked=True)
    world.public.publish("x", "1.3+cpu", "1.4+cpu", source=CRASH)
    result = world.bisect("x==1.0+cpu", "x==1.3+cpu", "import x")

    assert (culprits(result), result.finding["pin"]) == ([("x", "1.1+cpu", "1.2+cpu")], "x<=1.1")
    assert "Pre-releases before it were not tried: 1.2rc1+cpu." in result.finding["summary"]
    assert "Yanked from the index, and searched all the same: x 1.2+cpu." in result.finding["notes"]


def test_a_second_change_that_is_enough_too_is_not_passed_over(world):
    for name in "xy":
        world.public.publish(name, "1.0")
        world.public.publish(name, "2.0", source=CRASH)
    result = world.bisect("x==1.0\ny==1.0", "x==2.0\ny==2.0", "import x, y")

    assert (result.finding["verdict"], result.finding["pin"], result.finding["command"]) == ("found", None, None)
    assert any("it still died" in note for note in result.finding["notes"])


@contextmanager
def serving(folder, status=lambda request: None):
    """An index on loopback. It yields its address and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            asked.append(self.path)
            return self.send_error(code) if (code := status(self)) else super().send_head()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


class TestStrangers:
    @pytest.fixture(autouse=True)
    def _installed_from_a_private_index(self, world):
        world.private.publish("acme", "1.4", "1.5")
        with zipfile.ZipFile(world.private.folder / "acme/acme-1.4-py3-none-any.whl") as wheel:
            wheel.extractall(world.site)
        world.public.publish("acme", "1.0", "9.0")

    @pytest.mark.parametrize("installer", ["pip", "conda"])
    def test_no_path_leads_to_a_namesake(self, world, installer):
        world.write(world.site / "acme-1.4.dist-info/INSTALLER", installer)
        environments = world.environments()
        index = environments.index

        assert "acme 1.4" in index.why_left_alone("acme")
        assert (index.find("acme", ""), index.releases("acme", "1.4"), index.earlier("acme", "1.4", 5)) == (
            None,
            [],
            [],
        )
        assert index.as_of(date.today(), {"acme": "1.4"}) == {}
        for refused in (partial(index.resolve, ["acme>1.4"]), partial(environments.make, {"acme": "9.0"})):
            with pytest.raises(Unavailable):
                refused()

    def test_a_good_list_does_not_vouch_for_a_namesake(self, world):
        result = world.bisect("acme==1.0", "acme==1.4", CRASH)

        assert (result.finding["verdict"], list(world.cache.rglob("acme*"))) == ("inconclusive", [])

    def test_a_conda_package_that_the_index_has_is_tried(self, world):
        world.write(world.site / "acme-1.4.dist-info/INSTALLER", "conda")
        world.write(world.site / "acme-1.4.dist-info/direct_url.json", '{"url": "file:///build"}')
        world.set(PIP_INDEX_URL=world.private.url)

        assert world.fetch("acme", "1.5") == "private 1.5"

    def test_the_newest_is_not_the_namesakes(self, world):
        world.set(PIP_EXTRA_INDEX_URL=world.private.url)

        assert world.environments().index.resolve(["acme>1.4"]) == {"acme": "1.5"}

    @pytest.mark.parametrize(
        ("file", "text"),
        [
            ("pyproject.toml", '[[tool.pdm.source]]\nname = "own"\nurl = "{}"'),
            ("pyproject.toml", '[[tool.pdm.source]]\nname = "own"\nurl = "{}/acme"\ntype = "find_links"'),
            ("pyproject.toml", '[[tool.poetry.source]]\nname = "own"\nurl = "{}"'),
            ("Pipfile", '[[source]]\nname = "own"\nurl = "{}"'),
            ("pixi.toml", '[pypi-options]\nextra-index-urls = ["{}"]'),
        ],
    )
    def test_another_tools_index_wins_even_over_the_same_version(self, world, file, text):
        world.public.publish("acme", "1.4")
        world.write(file, text.format(world.private.url))

        assert versions(world.environments().index.releases("acme", "1.4")) == ["1.5"]

    def test_a_new_dependency_with_a_namesake_is_not_fetched(self, world):
        world.set(PIP_EXTRA_INDEX_URL=world.private.url)
        world.private.publish("core", "1.0")
        world.private.publish("mirrored", "1.0")
        world.public.publish("core", "9.0")
        world.public.publish("mirrored", "1.0", "2.0")

        assert world.fetch("mirrored", "2.0") == "public 2.0"
        with pytest.raises(Unavailable):
            world.fetch("core", "9.0")

    def test_an_explicit_default_index_removes_the_public_one(self, world):
        world.public.publish("other", "1.0")
        world.write("pyproject.toml", SOURCES.format(world.private.url) + "\ndefault = true")

        assert world.fetch("acme", "1.5") == "private 1.5"
        assert world.index().find("other", "") is None

    def test_an_index_that_is_exempt_from_the_cutoff(self, world):
        with serving(world.private.folder) as (url, _):
            cutoff = '[tool.uv]\nexclude-newer = "2020-01-01"\n'
            world.write("pyproject.toml", cutoff + SOURCES.format(url))
            with pytest.raises(Unavailable):
                world.fetch("acme", "1.5")
            world.write("pyproject.toml", cutoff + SOURCES.format(url) + "\nexclude-newer = false")

            assert world.environments().index.resolve(["acme>1.4"]) == {"acme": "1.5"}
            assert world.fetch("acme", "1.5") == "private 1.5"

    @pytest.mark.parametrize(("status", "words"), [(401, "credentials"), (403, "credentials"), (503, "Cannot reach")])
    def test_an_index_that_refuses_is_not_taken_for_empty(self, world, status, words):
        world.public.publish("acme", "1.4")
        with serving(world.private.folder, lambda _: status) as (url, _):
            world.set(PIP_EXTRA_INDEX_URL=url)
            with pytest.raises(InputError, match=words):
                world.fetch("acme", "9.0")

    def test_a_bucket_that_forbids_what_it_lacks(self, world):
        with serving(world.public.folder, lambda request: 403 if request.path != "/" else None) as (url, _):
            world.set(PIP_EXTRA_INDEX_URL=url, PIP_INDEX_URL=world.private.url)

            assert world.fetch("acme", "1.5") == "private 1.5"

    def test_credentials_by_the_name_of_the_index(self, world):
        with serving(world.private.folder, lambda request: None if request.headers["Authorization"] else 401) as (
            url,
            _,
        ):
            world.write("pyproject.toml", SOURCES.format(url))
            world.set(UV_INDEX_OWN_USERNAME="me", UV_INDEX_OWN_PASSWORD=PASSWORD)

            assert world.fetch("acme", "1.5") == "private 1.5"


def test_a_download_is_announced_before_it_starts(world):
    world.public.publish("x", "1.0")
    with serving(world.public.folder) as (url, asked):
        world.set(PIP_INDEX_URL=url)
        said = []
        environments = Environments(
            world.python, str(world.project.path), say=lambda text: said.append((text, [*asked])), downloads=True
        )
        environments.fetch("x", "1.0")

    [(text, asked_by_then)] = said
    assert all(word in text for word in ("x 1.0", url.removeprefix("http://"), "--no-downloads"))
    assert asked_by_then == ["/x/"] != asked


def test_no_downloads(index, build):
    library = build("libfault.so", "-shared", "-fPIC", "-s", "-Wl,--build-id", index.project.write("f.cpp", FAULT))
    loads = "import ctypes; lib = ctypes.CDLL(__file__[:-3] + '.so.1')"
    index.publish("engine", "1.0", "lib.work()", on_import=loads, native=library)
    index.install("engine==1.0")
    index.project.write("pyproject.toml", "[tool.whydied]\nno-downloads = true")
    command = ("--confidence", "0.8", "--", "pytest", "test_it.py")
    with serving(index.folder) as (url, asked):
        index.project.env |= {"PIP_FIND_LINKS": url, "DEBUGINFOD_URLS": url}
        result = index.project.whydied("investigate", *command)
        refused = index.project.whydied("bisect", "deps", "--newer", *command)
        assert asked == []
        index.project.whydied("repro", "--downloads", "--trials", "1", *command)
        assert asked

    assert any("--no-downloads" in line for line in result.json["open"])
    assert "bisect deps" not in result.stdout
    assert (refused.status, "--no-downloads" in refused.stderr) == (2, True)


def test_a_trial_cannot_write_to_the_users_files_or_spoil_a_later_environment(world):
    names = ("x/table.txt", "x/parsetab.py", "x/liblarge.so", "x/__pycache__/kernel.nbi", "../../data/table.txt")
    for name in names:
        world.write(world.site / name, "mine" * (1 << 20 if "lib" in name else 1))
    (world.site / "x/linked.txt").symlink_to("table.txt")
    world.public.publish("y", "1.0")
    environments = world.environments()
    before = {name: (world.site / name).read_text() for name in names}
    site = next(environments.make({}).glob("lib/*/site-packages"))
    for name in (*names, "x/linked.txt", "x/__pycache__/new.nbi"):
        (site / name).write_text("written by a trial")
    later = next(environments.make({"y": "1.0"}).glob("lib/*/site-packages"))

    for folder in (world.site, later):
        assert {name: (folder / name).read_text() for name in names} == before
    assert not (world.site / "x/__pycache__/new.nbi").exists()


def test_an_environment_that_would_fill_the_disk_is_not_copied(world):
    with open(world.site / "sparse.bin", "wb") as file:
        file.truncate(shutil.disk_usage(world.site).free)

    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        world.environments().make({})


class TestLoaded:
    def test_a_package_that_a_checkout_hides_is_left_out(self, world):
        world.public.publish("x", "1.0", "2.0")
        world.install("x", "2.0")
        world.public.publish("y", "1.0")
        world.public.publish("y", "2.0", source=CRASH)
        checkout = world.write("x/__init__.py", "")
        result = world.bisect("x==1.0\ny==1.0", "x==2.0\ny==2.0", "import x, y")

        assert culprits(result) == [("y", "1.0", "2.0")]
        assert f"x could not be tried, since it loaded {checkout} in place of x 1.0." in result.finding["notes"]

    def frame_and_runtime(self, world, place, rpath):
        """`frame` never changes. Its runtime, which the user has in 2.0, aborts from that release on."""

        def library(name, source, *flags):
            command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", name, *flags]
            subprocess.run(command, input=source.encode(), cwd=world.project.tmp, check=True)
            return (world.project.tmp / name).read_bytes()

        for version, body in (("1.0", ""), ("2.0", "abort();")):
            content = library("librun.so", f"#include <stdlib.h>\nvoid run(void) {{ {body} }}")
            world.public.publish("runtime", version, files={f"{place.format(version)}/librun.so": content})
        source = "void run(void); void go(void) { run(); }"
        content = library("libframe.so", source, "-L.", "-lrun", f"-Wl,--enable-new-dtags,-rpath,{rpath}")
        loader = (
            "import ctypes, pathlib\ngo = ctypes.CDLL(pathlib.Path(__file__).with_name('libframe.so').as_posix()).go"
        )
        world.public.publish("frame", "1.0", source=loader, files={"frame/libframe.so": content})
        world.install("frame", "1.0")
        world.install("runtime", "2.0")
        return "frame==1.0\nruntime==1.0", "frame==1.0\nruntime==2.0"

    @needs("cc")
    @pytest.mark.parametrize(
        ("place", "rpath"),
        [("runtime/lib", "$ORIGIN/../runtime/lib"), ("runtime-{}.data/data/lib", "$ORIGIN/../../..")],
    )
    def test_a_library_behind_a_relative_rpath_is_swapped(self, world, place, rpath):
        result = world.bisect(*self.frame_and_runtime(world, place, rpath), "import frame; frame.go()")

        assert culprits(result) == [("runtime", "1.0", "2.0")]

    @needs("cc")
    @pytest.mark.parametrize("is_users_own", [True, False])
    def test_a_library_from_elsewhere(self, world, is_users_own):
        folder = (world.site / "runtime/lib" if is_users_own else world.project.tmp).resolve()
        good, _ = self.frame_and_runtime(world, "runtime/lib", folder)
        world.write("good.txt", good)
        command = ["--good", "good.txt", "--", world.python, "-c", "import frame; frame.go()"]
        result = world.project.whydied("bisect", "deps", *command)

        assert result.finding["verdict"] == "inconclusive"
        assert f"it loaded {folder}/librun.so in place of runtime 1.0" in result.finding["notes"][0]

    def test_a_file_that_the_user_replaced_is_not_remembered(self, world):
        world.public.publish("x", "1.0")
        world.install("x", "1.0")

        def seen():
            folder = world.environments().make({})
            return next(folder.glob("lib/*/site-packages/x/__init__.py")).read_text()

        seen()
        world.write("new.py", "rebuilt").replace(world.site / "x/__init__.py")
        assert seen() == "rebuilt"
