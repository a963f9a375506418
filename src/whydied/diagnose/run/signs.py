"""What only a recorded run can add to a death's leads: fixtures, native packages, failures and threads."""

from collections.abc import Iterator
from functools import cache, cached_property
from sys import stdlib_module_names

from msgspec.structs import replace

from whydied.diagnose.frames import Owners, is_projects_file, layer
from whydied.diagnose.kinship import Traits
from whydied.diagnose.leads import Sign, best_leads, can_have_leads, fixture_in_flight, rank
from whydied.diagnose.leaks.growth import module_of
from whydied.diagnose.readings.calls import place_of
from whydied.diagnose.readings.waits import state_of
from whydied.diagnose.roles import Whereabouts
from whydied.diagnose.run.lingering_threads import started_by_hand
from whydied.model.death import Death
from whydied.model.history import Ranked
from whydied.model.journal import Journal
from whydied.model.run import Ending, Evidence, Survivors, Use, Uses
from whydied.model.stack import Frame, base_name
from whydied.read.node_ids import bare_name

_IN_FLIGHT, _BUSY_THREAD, _OWN_THREAD, _LIBRARYS_THREAD, _FAILED = 5, 6, 3, 1, 1
"""Weights, on the scale of `kinship`."""
_FAILURES = {"failed": "failed", "xfailed": "failed as expected"}
_RUNNERS_FIXTURES = {
    *("tmp_path_factory", "tmpdir_factory", "pytestconfig", "doctest_namespace", "record_testsuite_property"),
    *("worker_id", "testrun_uid"),
}
_RAW_MEMORY = ("ctypes", "mmap")
"""The standard library's other modules count only when they are on the stack."""
_PROJECT = "the project"
_UNKNOWN = Use("", (), ())


class Signs:
    """Ranks the tests before each death of one run."""

    def __init__(self, evidence: Evidence, owners: Owners) -> None:
        self._evidence, self._owners = evidence, owners

    def with_leads(self, death: Death, ending: Ending, place: Whereabouts) -> Death:
        if fixture := fixture_in_flight(death):
            doing = "tearing down" if death.phase == "teardown" else "setting up"
            death = replace(death, evidence=(*death.evidence, f"It was {doing} the fixture {fixture}."))
        return replace(death, suspects=death.suspects or best_leads(self.ranking(death, ending, place)))

    def ranking(self, death: Death, ending: Ending, place: Whereabouts) -> list[Ranked]:
        history = [test for test in place.history(ending) if test != death.test] if can_have_leads(death) else []
        if not history or place.runner is None:
            return []
        tests = {test.id: test for test in place.runner.tests}
        history = [test for test in history if tests[test].outcome != "skipped"]
        native = _NativeCode(death, ending, self._owners, self._evidence.started.directory)

        everyones = set.intersection(*(set(test.shared_fixtures) for test in tests.values()))

        def traits(test: str) -> Traits:
            use, fixtures = self._use(test), tests[test].shared_fixtures if test in tests else ()
            unasked = _RUNNERS_FIXTURES | everyones.difference(use.arguments)  # as a plugin's autouse fixture is
            return Traits(
                module_of(test), [name for name in fixtures if name not in unasked], native.among(use.modules)
            )

        failed = {test: how for test in history if (how := _FAILURES.get(tests[test].outcome or ""))}
        signs = [Sign("outcome", _FAILED, failed)]
        if fixture := fixture_in_flight(death):
            users = [test for test in history if fixture in (*tests[test].shared_fixtures, *self._use(test).arguments)]
            is_shared = any(fixture in tests[test].shared_fixtures for test in users)
            reason = f"used the fixture {fixture}, in which it died"
            signs.append(Sign("fixture", _IN_FLIGHT, dict.fromkeys(users, reason), is_direct=is_shared))
        return rank(death, history, traits, [*signs, *self._threads(death, place.runner, set(history))])

    @cached_property
    def _uses(self) -> dict[tuple[str, str], Use]:
        return {(uses.file, use.function): use for uses in self._evidence.all(Uses) for use in uses.tests}

    def _use(self, test: str) -> Use:
        return self._uses.get((module_of(test), bare_name(test)), _UNKNOWN)

    def _threads(self, death: Death, runner: Journal, history: set[str]) -> Iterator[Sign]:
        """A pool's thread works for whoever comes next, and a fixture's for every test that uses it."""
        survivors = next((each for each in reversed(self._evidence.all(Survivors)) if each.pid == runner.pid), None)
        if survivors is None:
            return
        busy = Sign("thread", _BUSY_THREAD, {}, is_direct=True)
        own, librarys = Sign("thread", _OWN_THREAD, {}), Sign("thread", _LIBRARYS_THREAD, {})
        stacks, creators = death.stacks, dict(enumerate(survivors.creators))
        for thread in survivors.threads:
            position = runner.position(thread.born)
            if thread.ended is not None or position.test is None or position.test.id not in history:
                continue
            line = started_by_hand(creators.get(thread.creator, ())) if thread.creator is not None else None
            is_busy = state_of(stacks.get(thread.id, ())) in ("running", "gil")
            is_fixtures = position.phase == "setup" and position.test.call is not None
            # At exit every daemon thread is still alive, so one that sleeps there says nothing.
            if death.phase == "shutdown" and not is_busy and thread.id != death.thread:
                continue
            sign = librarys if line is None else busy if is_busy and not is_fixtures else own
            what = "the thread that died" if thread.id == death.thread else "a thread that was still alive"
            what = "a thread that was still at work" if is_busy and thread.id != death.thread else what
            sign.reasons[position.test.id] = f"started {what}" + (f", at {place_of(line)}" if line else "")
        yield from (busy, own, librarys)


class _NativeCode:
    """Tells which modules lead to native code that a dying process had loaded."""

    def __init__(self, death: Death, ending: Ending, owners: Owners, directory: str) -> None:
        self._owners = owners
        loaded = owners.annotate(tuple(Frame("native", module=path) for path in ending.libraries))
        self._loaded = {each.distribution for each in loaded}
        own = (each for each in loaded if not each.distribution and is_projects_file(each.path, directory))
        self._has_own = any(layer(each) == "code" for each in own)
        on_stack = (base_name(each.path) for each in death.stack if each.kind == "native" and layer(each) == "stdlib")
        self._standard = {*_RAW_MEMORY, *(name.lstrip("_").partition(".")[0] for name in on_stack)}
        self.among = cache(self._among)

    def _among(self, modules: tuple[str, ...]) -> list[str]:
        return sorted({name for module in modules for name in self._behind(module)})

    def _behind(self, module: str) -> list[str]:
        top = module.partition(".")[0]
        if top in stdlib_module_names:
            return [top] if top in self._standard else []
        if frames := self._owners.of_module(module):
            # Where the libraries were not seen, any package may have had some.
            names = (each.distribution for each in frames if each.distribution and layer(each) == "code")
            return [name for name in names if name in self._loaded or (not self._loaded and top != "pytest")]
        return [_PROJECT] if self._has_own else []
