"""A package index of our own making."""

import zipfile

from harness import pick

FAST = ("--confidence", "0.8")
QUICK = ("--no-trace", *FAST)
"""Reading native stacks is most of a trial's time, and these questions do not need them."""
CRASH = "import ctypes; ctypes.string_at(8)"


class Index:
    """A folder of wheels, each with one module whose `work` does what it is told."""

    def __init__(self, project, tmp_path):
        self.project, self.folder = project, tmp_path / "wheels"
        self.folder.mkdir()
        project.env |= {"PIP_CONFIG_FILE": "/dev/null", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.folder)}
        project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        project.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "UV_NO_CONFIG": "1"}
        project.write("test_it.py", "import engine\ndef test_it():\n    engine.work()")

    def publish(self, name, version, work="pass", requires=(), on_import="", native=None, python=None):
        info = f"{name}-{version}.dist-info"
        metadata = [
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
            *([f"Classifier: Programming Language :: Python :: {python}"] if python else []),
        ]
        files = {
            f"{name}.py": f"VERSION = {version!r}\n{on_import}\ndef work():\n    {work}\n",
            f"{info}/METADATA": "\n".join(metadata) + "\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files |= {f"{name}.so.1": native.read_bytes()} if native else {}
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)

    def install(self, *pins):
        """Into an environment of this test's own, which also has the runner."""
        folder, site = self.folder.with_name("env"), next(self.project.python.parents[1].glob("lib/*/site-packages"))
        self.project.execute(self.project.python, "-m", "venv", "--without-pip", folder)
        own = next(folder.glob("lib/*/site-packages"))
        for entry in site.iterdir():
            (own / entry.name).symlink_to(entry)
        for pin in pins:
            with zipfile.ZipFile(self.folder / f"{pin.replace('==', '-')}-py3-none-any.whl") as wheel:
                wheel.extractall(own)
        script = f"#!{folder}/bin/python\nimport sys, pytest\nsys.exit(pytest.console_main())"
        self.project.write(folder / "bin/pytest", script).chmod(0o755)
        self.project.env["PATH"] = f"{folder}/bin:{self.project.env['PATH']}"

    def built_from_source(self, name, native=None):
        """Makes an installed package look as pip leaves one that it had to build, perhaps with another library."""
        site = next(self.folder.with_name("env").glob("lib/*/site-packages"))
        info = next(site.glob(f"{name}-*.dist-info"))
        (info / "WHEEL").write_text("Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
        (info / "INSTALLER").write_text("pip\n")
        if native:
            (site / f"{name}.so.1").write_bytes(native.read_bytes())

    def bisect(self, good, bad, *command, **how):
        self.project.write("good.txt", good.replace(" ", "\n"))
        self.project.write("bad.txt", bad.replace(" ", "\n"))
        options = ["--good", "good.txt", "--bad", "bad.txt", *QUICK]
        return self.project.whydied("bisect", "deps", *options, "--", *(command or ["pytest", "test_it.py"]), **how)


def culprits(finding):
    return [pick(culprit, "name", "good", "bad") for culprit in finding["culprits"]]
