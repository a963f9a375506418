"""The requirements that a run's installed packages break."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from whydied.diagnose.frames import Owners, layer
from whydied.model.death import Death
from whydied.model.requirement import BrokenRequirement
from whydied.model.run import Ending, Evidence, Interpreter, Machine
from whydied.model.stack import Frame


def broken_requirements(
    evidence: Evidence, packages: Iterable[str], executable: str | None = None
) -> tuple[BrokenRequirement, ...]:
    """The unmet requirements of the named distributions, and those of others on them.

    `executable` chooses among the run's Pythons. Requirements are recorded only for one that had a death. A package
    that is missing does not count: that ends in an ImportError, and conda installs many without their metadata.
    """
    names: set[str] = {canonicalize_name(name) for name in packages}
    pythons = {python.executable: python for python in evidence.all(Interpreter)}
    chosen = [pythons[executable]] if executable in pythons else pythons.values()
    found = (broken for python in chosen for broken in _broken(python, evidence.started.machine, names))
    return tuple(dict.fromkeys(found))


def on_the_stack(death: Death, ending: Ending, evidence: Evidence, executable: str) -> tuple[BrokenRequirement, ...]:
    """What a package asks of one on the stack matters only if its own native code was loaded."""
    names = {frame.distribution for frame in death.stack if frame.distribution and layer(frame) == "code"}
    if not (found := broken_requirements(evidence, names, executable) if names else ()):
        return ()
    owners = Owners(package for python in evidence.all(Interpreter) for package in python.packages)
    loaded = owners.annotate(tuple(Frame("native", module=path) for path in ending.libraries))
    involved = names | {frame.distribution for frame in loaded}
    return tuple(broken for broken in found if broken.package in involved)


def _broken(python: Interpreter, machine: Machine, names: set[str]) -> Iterator[BrokenRequirement]:
    versions = {package.name: package.version for package in python.packages}
    environment = {
        "python_version": ".".join(python.version.split(".")[:2]),
        "python_full_version": python.version.rstrip("+"),
        "implementation_version": python.version.rstrip("+"),
        "sys_platform": "win32" if machine.system == "windows" else machine.system,
        "platform_system": machine.system.capitalize(),
        "platform_machine": machine.architecture,
        "os_name": "nt" if machine.system == "windows" else "posix",
        "extra": "",
    }
    for package in python.packages:
        for line in package.requires:
            with suppress(ValueError, LookupError):  # it does not parse, or what it names is missing
                requirement = Requirement(line)
                name = canonicalize_name(requirement.name)
                if names.isdisjoint((package.name, name)):
                    continue
                if requirement.specifier.contains(Version(versions[name]), prereleases=True):
                    continue
                if requirement.marker is None or requirement.marker.evaluate(environment):
                    yield BrokenRequirement(
                        package=package.name,
                        version=package.version,
                        requirement=f"{name}{requirement.specifier}",
                        dependency=name,
                        installed=versions[name],
                    )
