"""`bisect commits`, in real repositories."""

import os
import shutil
import signal
import subprocess
import sys
import venv

import psutil
import pytest
from harness import needs, settle
from toy_index import CRASH, QUICK

from whydied.experiment.trials import layer

pytestmark = needs("git")


class Repo:
    def __init__(self, project, tmp_path):
        self.project = project
        project.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "GIT_CONFIG_GLOBAL": "/dev/null"}
        project.env |= {
            f"GIT_{who}_{what}": "nobody@example.invalid"
            for who in ("AUTHOR", "COMMITTER")
            for what in ("NAME", "EMAIL")
        }
        project.write(
            "check_it.py", "import unittest, codec\nclass Case(unittest.TestCase):\n    def test(self): codec.decode()"
        )
        self.git("init", "--quiet", "--initial-branch=main")
        self.commit("start")

    def git(self, *arguments):
        result = self.project.execute("git", *arguments)
        assert result.status == 0
        return result.stdout.strip()

    def commit(self, subject, work="pass", file="src/codec.py"):
        self.project.write(file, f"# {subject}\ndef decode():\n    {work}")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", subject)
        self.git("tag", subject)

    def bisect(self, *options, **how):
        return self.project.whydied(
            "bisect", "commits", *QUICK, *options, "--", "python", "-m", "unittest", "check_it", **how
        )


@pytest.fixture
def repo(project, tmp_path):
    return Repo(project, tmp_path)


def subjects(result):
    return [culprit["name"] for culprit in result.finding["culprits"]]


def test_it_goes_into_a_merged_branch_and_leaves_the_checkout_alone(repo, tmp_path):
    repo.git("switch", "--quiet", "--create", "side")
    repo.commit("fine")
    repo.commit("guilty", CRASH)
    repo.commit("later", CRASH)
    repo.git("switch", "--quiet", "main")
    repo.commit("elsewhere", file="other.py")
    repo.git("merge", "--quiet", "--no-edit", "side")
    repo.project.write("src/codec.py", "def decode(): pass")
    before = repo.git("status", "--porcelain", "--branch", "--ignored"), repo.git("worktree", "list")
    result = repo.bisect("--good", "start", env={"PYTHONPATH": "src"})

    assert (result.status, subjects(result)) == (0, ["guilty"])
    assert result.finding["culprits"][0]["good"] == repo.git("rev-parse", "fine")
    after = repo.git("status", "--porcelain", "--branch", "--ignored").replace("\n!! .whydied/", "")
    assert (after, repo.git("worktree", "list")) == before
    assert not list(tmp_path.glob("cache/whydied/commits/*"))


def test_a_commit_that_does_not_build_is_listed_and_each_is_built_once(repo, tmp_path):
    repo.commit("broken", "(")
    repo.commit("guilty", CRASH)
    result = repo.bisect("--good", "start", "--build", f"pwd >>{tmp_path}/builds && python src/codec.py")

    assert subjects(result) == ["broken", "guilty"]
    builds = (tmp_path / "builds").read_text().splitlines()
    assert len(builds) == len(set(builds)) == 3


def test_the_last_good_run_gives_the_good_commit(repo):
    command, env = ("python", "-m", "unittest", "check_it"), {"PYTHONPATH": "src"}
    repo.project.run(*command, env=env)
    repo.commit("guilty", CRASH)
    repo.project.run(*command, env=env, options=("--no-trace",))

    assert "whydied bisect commits 2" in repo.project.whydied("investigate", *QUICK, env=env).stdout
    assert subjects(repo.project.whydied("bisect", "commits", *QUICK, env=env)) == ["guilty"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--good", "v9"), "v9 is not a commit"),
        ((), "Give one with --good"),
        (("--good", "one"), "dies at the good commit too"),
    ],
)
def test_bad_input(repo, options, words):
    repo.commit("one", CRASH)
    repo.commit("two", CRASH)
    result = repo.bisect(*options)

    assert (result.status, words in result.stderr) == (2, True)


def test_a_shallow_clone(repo):
    repo.commit("one", CRASH)
    repo.project.write(".git/shallow", repo.git("rev-parse", "HEAD") + "\n")

    assert "git fetch --unshallow" in repo.bisect("--good", "HEAD~1").stderr


def test_no_repository(project):
    result = project.whydied(
        "bisect", "commits", "--good", "v1", "--", "pytest", env={"GIT_CEILING_DIRECTORIES": "/tmp"}
    )

    assert (result.status, "is not in a git checkout" in result.stderr) == (2, True)


def test_a_test_that_was_renamed(repo):
    repo.project.write("check_it.py", (repo.project.path / "check_it.py").read_text().replace("test(", "test_it("))
    repo.commit("guilty", CRASH)

    assert subjects(repo.bisect("--good", "start")) == ["guilty"]


class TestEnvironment:
    @pytest.fixture
    def site(self, repo, tmp_path):
        venv.create(tmp_path / "env", symlinks=True)
        repo.project.env["PATH"] = f"{tmp_path}/env/bin:{repo.project.env['PATH']}"
        return next(tmp_path.glob("env/lib/*/site-packages"))

    @pytest.mark.parametrize("program", ["python", "{}/env/bin/python"])
    def test_a_build_installs_into_a_copy(self, repo, site, tmp_path, program):
        repo.git("mv", "src", "lib")
        script = "import os, site\nopen(site.getsitepackages()[0] + '/easy.pth', 'w').write(os.path.abspath('lib'))"
        repo.project.write("develop.py", script)
        repo.commit("moved", file="lib/codec.py")
        repo.commit("guilty", CRASH, file="lib/codec.py")
        (site / "easy.pth").write_text(mine := str(repo.project.path / "lib"))
        result = repo.bisect("--good", "moved", "--build", f"{program.format(tmp_path)} develop.py")

        assert (subjects(result), (site / "easy.pth").read_text()) == (["guilty"], mine)

    def test_a_build_script_that_names_the_users_environment(self, repo, site):
        if not layer.is_available(str(site)):
            pytest.skip("this machine allows no overlay")
        repo.commit("guilty", CRASH)
        script = repo.project.write(repo.project.tmp / "build.sh", f"pwd >{site}/easy.pth")

        assert subjects(repo.bisect("--good", "start", "--build", f"sh {script}")) == ["guilty"]
        assert not (site / "easy.pth").exists()

    def test_an_installed_copy_is_not_what_is_tested_and_a_stub_is_no_copy(self, repo, site):
        repo.git("rm", "-rq", "src")
        repo.project.write("stubs/helper/__init__.py", "")
        repo.project.write(site / "helper/__init__.py", "real = True")
        repo.commit("moved", "from helper import real", file="python/codec/__init__.py")
        repo.commit("guilty", CRASH, file="python/codec/__init__.py")
        shutil.copytree(repo.project.path / "python/codec", site / "codec")

        assert subjects(repo.bisect("--good", "moved")) == ["guilty"]

    def test_a_script_that_insists_on_the_installed_copy_is_refused(self, repo, site, tmp_path):
        repo.project.write("go.sh", f"{tmp_path}/env/bin/python -m unittest check_it")
        repo.git("rm", "-rq", "src")
        repo.commit("scripted", file="lib/codec.py")
        repo.commit("guilty", CRASH, file="lib/codec.py")
        shutil.copy(repo.project.path / "lib/codec.py", site)
        result = repo.project.whydied("bisect", "commits", *QUICK, "--good", "scripted", "--", "sh", "go.sh")

        assert (result.status, "did not test that commit" in result.stderr) == (2, True)


def test_a_stopped_search_keeps_its_builds_only_until_another_starts(repo, tmp_path):
    repo.commit("guilty", CRASH)
    repo.bisect("--good", "start", "--budget", "2")
    assert list(tmp_path.glob("cache/whydied/commits/*/*/check_it.py"))

    assert subjects(repo.bisect("--good", "start", "--fresh")) == ["guilty"]
    assert not list(tmp_path.glob("cache/whydied/commits/*"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "budget"])
def test_no_child_of_a_build_outlives_whydied(repo, tmp_path, ending):
    repo.commit("guilty", CRASH)
    os.mkfifo(fifo := tmp_path / "started")
    build = f"(setsid sh -c 'trap \"\" TERM INT; echo $$ >{fifo}; exec sleep 300' &); sleep 300"
    options = ["--good", "start", "--build", build, *(["--budget", "4s"] if ending == "budget" else [])]
    command = [sys.executable, "-m", "whydied", "bisect", "commits", *options, "--", "python", "check_it.py"]
    with subprocess.Popen(
        command, cwd=repo.project.path, env=repo.project.env, stdin=subprocess.DEVNULL, preexec_fn=settle
    ) as whydied:
        daemon = psutil.Process(int(fifo.read_text()))
        started = [daemon, *psutil.Process(whydied.pid).children(recursive=True)]
        if ending != "budget":
            whydied.send_signal(ending)
    _, alive = psutil.wait_procs(started, timeout=10)

    assert [each for each in alive if each.status() != "zombie"] == []


class TestCheckouts:
    def become_a_clone(self, repo, tmp_path, *options):
        shutil.move(repo.project.path, origin := tmp_path / "origin")
        repo.project.path.mkdir()
        repo.git("-C", origin, "config", "uploadpack.allowFilter", "true")
        repo.git("clone", "--quiet", *options, origin.as_uri(), ".")

    def state(self, repo):
        return {file: file.read_bytes() for file in (repo.project.path / ".git").rglob("*") if file.is_file()}

    def check_that_it_fetches(self, repo, good):
        before = self.state(repo)
        refused = repo.bisect("--good", good, "--no-downloads")
        result = repo.bisect("--good", good)

        assert (refused.status, "--no-downloads" in refused.stderr) == (2, True)
        assert (subjects(result), "Fetching" in result.stderr) == (["guilty"], True)
        assert self.state(repo) == before

    def test_a_partial_clone(self, repo, tmp_path):
        repo.commit("guilty", CRASH)
        self.become_a_clone(repo, tmp_path, "--filter=blob:none")

        self.check_that_it_fetches(repo, "start")

    @needs("git-lfs")
    def test_lfs_objects_that_were_never_fetched(self, repo, tmp_path):
        repo.git("lfs", "install", "--local")
        repo.git("lfs", "track", "src/codec.py")
        repo.commit("large")
        repo.commit("guilty", CRASH)
        self.become_a_clone(repo, tmp_path, "--no-checkout")
        repo.git("lfs", "install", "--local")
        repo.git("reset", "--quiet", "--hard")

        self.check_that_it_fetches(repo, "large")

    @pytest.mark.parametrize("options", [(), ("--build", "git submodule update --init")])
    def test_a_submodule_with_a_relative_url(self, repo, tmp_path, options):
        repo.git("clone", "--quiet", "--bare", ".", tmp_path / "library")
        repo.git("rm", "-rq", "src")
        repo.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", "../library", "src")
        for subject, work in (("vendored", "pass"), ("guilty", CRASH)):
            repo.project.write("src/codec.py", f"def decode():\n    {work}")
            repo.git("-C", "src", "add", "codec.py")
            repo.git("-C", "src", "commit", "--quiet", "--message", subject)
            repo.commit(subject, file="other.py")
        before = self.state(repo)

        assert subjects(repo.bisect("--good", "vendored", "--no-downloads", *options)) == ["guilty"]
        assert (self.state(repo), repo.git("status", "--porcelain", "-uno")) == (before, "")

    def test_where_bare_repositories_must_be_explicit_and_the_checkout_is_anothers(self, repo, tmp_path):
        repo.commit("guilty", CRASH)
        settings = f"[safe]\nbareRepository = explicit\ndirectory = {repo.project.path}"
        repo.project.env["GIT_CONFIG_GLOBAL"] = str(repo.project.write(tmp_path / "gitconfig", settings))
        if os.getuid() == 0:
            for folder in (repo.project.path, repo.project.path / ".git"):
                os.chown(folder, 12345, 12345)

        assert subjects(repo.bisect("--good", "start")) == ["guilty"]
