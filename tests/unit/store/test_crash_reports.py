"""Matching macOS's crash reports to deaths, and what they add."""

import pytest
from crash_reports import CALLERS, HANDLER, ips

from whydied.diagnose.run import diagnose
from whydied.model.run import Ending, Environment, Evidence, Launched, Machine, Started
from whydied.model.spec import RunSpec
from whydied.store.crash_reports import CrashReports

NOW = 1_700_000_000
DUMP = """Fatal Python error: Segmentation fault

Current thread 0x01 (most recent call first):
  File "/p/a.py", line 2 in inner
  File "/p/a.py", line 5 in outer
"""


@pytest.fixture
def death(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "Library/Logs/DiagnosticReports/Retired"
    folder.mkdir(parents=True)

    def death(text, signal="SIGSEGV", system="darwin"):
        (folder / "Python.ips").write_text(text)
        machine = Machine(system=system, release="24", architecture="arm64")
        facts = {"format": 1, "whydied": "0", "directory": str(tmp_path), "environment": Environment()}
        started = Started(time=NOW - 60, spec=RunSpec(command=("python",)), machine=machine, **facts)
        evidence = Evidence("1", started, [Ending(time=NOW, id=1, pid=7, born=NOW - 30, signal=signal, dump=DUMP)])
        evidence.events.append(Launched(time=NOW - 30, pid=7, traced=False))
        evidence.events += CrashReports(evidence).collect()
        (death,) = diagnose(evidence).deaths
        return death

    return death


def names(stack):
    return [frame.function for frame in stack]


def test_native_frames_and_the_address_are_merged(death):
    found = death(ips(7, NOW))
    assert names(found.stack) == ["mix", "cfunction_call", "inner", "outer", "Py_RunMain"]
    assert (found.cause, found.fault_address) == ("memory-fault", "0x10")
    assert [thread.name for thread in found.threads] == ["pool"]


def test_a_stray_address_after_the_trampoline_is_no_frame(death):
    found = [death(ips(7, NOW, frames=[*HANDLER, *stray, "core:mix", *CALLERS])) for stray in ([], ["nowhere:7f10"])]
    assert found[0].stack == found[1].stack


def test_a_jump_to_nowhere_stays_without_a_trampoline(death):
    assert names(death(ips(7, NOW, frames=["nowhere:7f10", "core:mix", *CALLERS])).stack)[:2] == [None, "mix"]


def test_frames_interleave_when_each_has_an_evaluation(death):
    found = death(ips(7, NOW, frames=["core:mix", CALLERS[1], "core:calls_back", CALLERS[1]]))
    assert names(found.stack) == ["mix", "inner", "calls_back", "outer"]


@pytest.mark.parametrize(
    "text",
    [
        ips(8, NOW),
        ips(7, NOW - 50),
        ips(7, NOW + 100, launched=NOW + 90),
        ips(7, NOW, bug_type="288"),
        ips(7, NOW, isSimulated=True),
        ips(7, NOW)[:-200],
        ips(7, NOW, captureTime="soon"),
        ips(7, NOW, threads=3),
    ],
    ids=["other-pid", "pid-used-before", "pid-used-after", "no-crash", "simulated", "cut", "bad-time", "bad-shape"],
)
def test_other_reports_are_passed_over(death, text):
    found = death(text)
    assert names(found.stack) == ["inner", "outer"]
    assert any("no crash report so far" in line for line in found.evidence)


def test_other_systems_look_for_none(death):
    assert not any("macOS" in line for line in death(ips(7, NOW), system="linux").evidence)


def test_a_bus_error_on_macos_may_be_protected_memory_or_the_stack(death):
    exception = {"type": "EXC_BAD_ACCESS", "signal": "SIGBUS", "subtype": "KERN_PROTECTION_FAILURE at 0x16f603ff0"}
    assert "protected memory" in death(ips(7, NOW, exception=exception), "SIGBUS").summary
    regions = "0x16f603ff0 is in 0x16be00000-0x16f604000\n--->  STACK GUARD  16be00000-16f604000 [ 56.0M] ---/rwx"
    frames = [*HANDLER, *["core:descend"] * 500]
    found = death(ips(7, NOW, exception=exception, vmRegionInfo=regions, frames=frames), "SIGBUS")
    assert (found.cause, found.stack[0].repeats) == ("stack-overflow", 500)


def test_what_only_the_system_was_told_is_shown(death):
    asi = {"libsystem_malloc.dylib": ["malloc: *** error for object 0x1: pointer being freed was not allocated"]}
    found = death(ips(7, NOW, exception={"type": "EXC_CRASH", "signal": "SIGABRT"}, asi=asi), "SIGABRT")
    assert (found.cause, found.fault_address) == ("heap-corruption", None)
    exception = {"type": "EXC_BAD_ACCESS", "signal": "SIGKILL (Code Signature Invalid)"}
    termination = {"namespace": "CODESIGNING", "code": 2, "indicator": "Invalid Page"}
    found = death(ips(7, NOW, exception=exception, termination=termination), "SIGKILL")
    assert any("CODESIGNING: Invalid Page" in line for line in found.evidence)
