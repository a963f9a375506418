"""How the native packages on a death's stack came to be."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from whydied.diagnose.frames import is_interpreter_module, is_system_module, layer
from whydied.model.build import Build, minor_of
from whydied.model.death import Death
from whydied.model.run import Ending, Interpreter
from whydied.model.stack import base_name
from whydied.model.wording import some


def builds_on_the_stack(death: Death, ending: Ending, python: Interpreter) -> Iterator[Build]:
    """Innermost first, each with the files that the loader found for the libraries that it needs."""
    builds = {package.name: package.build for package in python.packages}
    for name in dict.fromkeys(frame.distribution for frame in death.stack if layer(frame) == "code"):
        if name and (build := builds.get(name)):
            yield replace(build, libraries=tuple(_loaded(each, ending.libraries) for each in build.libraries))


def _loaded(name: str, libraries: tuple[str, ...]) -> str:
    """The kernel names the file that a soname links to, as libxml2.so.2.9.14 for libxml2.so.2."""
    found = [path for path in libraries if f"{os.path.basename(path)}.".startswith(f"{name}.")]
    return found[0] if len(found) == 1 else name


def describe_build(build: Build, python: str | None = None) -> str:
    """Of a local build. Every library needs the C library and its like, so those are left out."""
    libraries = [
        base_name(each) for each in build.libraries if not is_system_module(each) and not is_interpreter_module(each)
    ]
    compiler = f" with {build.compilers[0]}" if build.compilers else ""
    linked = f", against {some(libraries, 4)}" if libraries else ""
    sentence = f"{build.package} {build.version} was built from source{compiler}{linked}."
    if python and build.predates(python):
        sentence += f" It lists Python up to {build.newest_python}, and this is 3.{minor_of(python)}."
    return sentence
