"""What is given for a pasted log, beyond the keys of its deaths."""

import html
import json
import re

import pytest
from log_samples import BEGUN, CORE, GOES_ON, HEADER, SITE, TWO, dump, read, stack
from pasted_samples import ASAN, CASES, CORE_INFO, HARMLESS, NEXT

from whydied.read.symbols import readable


@pytest.mark.parametrize("text", NEXT, ids=NEXT.values())
def test_next_step_is_the_logs_own_command(text):
    (death,) = read(text).deaths
    assert death.next[0].partition("  # ")[0] == f"whydied run -- {NEXT[text]}"


def test_a_kill_is_met_again_with_the_whole_suite_first():
    whole, alone = read(BEGUN + "Killed\n").deaths[0].next
    assert TWO not in whole and TWO in alone


@pytest.mark.parametrize("start", [CASES, f"$ pytest -sv\n{BEGUN}"])
def test_no_word_of_capture_where_there_was_none(start):
    (death,) = read(start + "Aborted (core dumped)\n").deaths
    assert "capture" not in " ".join(death.unknowns) and "so does pytest" not in death.next[0]


def test_a_core_without_a_signal_is_not_taken_for_a_kill():
    (death,) = read(CORE_INFO.replace("Signal: 11 (SEGV)", "")).deaths
    assert "core" in death.summary and not any("OOM" in line for line in death.unknowns)


@pytest.mark.parametrize(("collected", "is_early"), [("", True), ("2 workers [9 items]\n", False)])
def test_a_worker_that_is_lost_before_collection_ends_had_no_test(collected, is_early):
    (death,) = read(f"created: 2/2 workers\n{collected}[gw0] node down: Not properly terminated\n").deaths
    assert (bool(death.evidence), any("Which test" in line for line in death.unknowns)) == (is_early, not is_early)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: re.sub(r'"(.*)"', r"“\1”", text),
        lambda text: "".join(json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in text.splitlines(True)),
        lambda text: '<failure message="{}"/>'.format(html.escape(text).replace("\n", "&#10;")),
    ],
    ids=["word-processor", "docker", "junit"],
)
def test_a_log_inside_another_format(save):
    (plain,), (saved,) = (read(text).deaths for text in (BEGUN + dump(), save(BEGUN + dump())))
    assert (saved.test, saved.stack) == (plain.test, plain.stack)


def test_the_command_is_found_between_floods_of_others():
    building, children = (f"$ python {name}.py\n" * 500 for name in ("generate", "child"))
    (death,) = read(f"{building}$ pytest -x\n{BEGUN}\n{children}{CORE}").deaths
    assert death.next[0].startswith(f"whydied run -- pytest -x {TWO}")


@pytest.mark.parametrize(("function", "is_doubted"), [("kill", True), ("strlen", False)])
def test_a_segfault_inside_kill_may_have_been_sent(function, is_doubted):
    (death,) = read(f"Program received signal SIGSEGV\n#0  0x01 in {function} () from /lib/libc.so.6\n").deaths
    assert bool(death.evidence) == is_doubted


def test_the_closest_thing_to_a_death_is_named():
    assert "only quotes it" in read(HARMLESS["quoted-dump"]).closest
    assert "line 7" in read(f"{BEGUN}Timeout (0:01:00)!\n{stack(header='Thread 0x01')}{GOES_ON}").closest
    assert read(BEGUN + GOES_ON).closest is None


def test_a_sanitizers_report_gives_its_three_stacks():
    bug = read("".join(f"10:00:00 {line}\n" for line in (BEGUN + ASAN).splitlines())).deaths[0].bug
    assert [site.stack[0].function for site in (bug.used, bug.freed, bug.allocated)] == ["mix", "drop", "make"]
    assert (bug.size, bug.offset, bug.used.stack[0].package) == (16, 8, "brisk")


def test_frames_that_were_left_out_count_as_recursion():
    (death,) = read(BEGUN + dump().replace("in solve\n", "in solve\n  [Previous line repeated 95 more times]\n")).deaths
    assert death.stack[0].repeats == 96
    frames = "".join(f"#{n}  0x01 in walk (n=1) at a.c:3\n" for n in (0, 1, 2, 9000))
    assert read(f"Program received signal SIGSEGV\n{frames}").deaths[0].cause == "stack-overflow"


@pytest.mark.parametrize(
    ("note", "repeats"), [("[these two lines repeat 45 times]", 47), ("(90 more frames)", 47), ("... and many more", 4)]
)
def test_a_note_in_place_of_frames_continues_their_cycle(note, repeats):
    cycle = '  File "/src/a.py", line 3 in visit\n  File "/src/a.py", line 9 in walk\n'
    (death,) = read(f"{dump().partition('  File')[0]}{cycle * 2}  {note}\n").deaths
    assert (death.stack[0].cycle, death.stack[0].repeats) == (2, repeats)
    assert "recurs" in death.evidence[0]
    assert len(read(f"{dump()}  (90 more frames)\n").deaths[0].stack) == 4


@pytest.mark.parametrize(("outermost", "cause"), [(50_000, "stack-overflow"), (120, "memory-fault")])
def test_the_number_of_the_outermost_frame_tells_a_recursion(outermost, cause):
    frames = {0: "visit", 1: "walk", 2: "visit", outermost: "main"}
    text = "".join(f"#{number}  0x01 in {name} (n=1) at a.c:3\n" for number, name in frames.items())
    assert read(f"Program received signal SIGSEGV\n{text}").deaths[0].cause == cause


@pytest.mark.parametrize("chunk", [3_000, 1 << 20])
def test_a_stack_longer_than_a_page_stays_whole(chunk):
    frames = "".join(f"#{n}  0x01 in walk () from {SITE}/brisk/_core.so\n" for n in range(3_000))
    text = f"Program received signal SIGSEGV\n{frames}#3000  0x02 in start () at a.c:1\n"
    first, second = read(text + BEGUN + dump("Bus error"), chunk).deaths
    assert [(frame.function, frame.repeats) for frame in first.stack] == [("walk", 3_000), ("start", 0)]
    assert second.lines["signal"] == (3_009, 3_009)


def test_a_death_in_a_flood_of_statuses_is_found():
    flood = "helper exited with code -15\n" * 2_000
    log = read(f"{flood}{HEADER}tests/test_a.py .  [ 11%]\n{flood}{TWO} {CORE}{flood}")
    assert ("SIGSEGV", TWO) in [(death.signal, death.test) for death in log.deaths]
    assert "passed over" in log.notes[0]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z3mixPKci", "mix"),
        ("_ZN5brisk4PlanD2Ev", "brisk::Plan::~Plan"),
        ("_ZNKSt6vectorIiSaIiEE2atEm", "std::vector::at"),
        ("_ZSt9terminatev", "std::terminate"),
        ("_ZN5brisk4nameB5cxx11Ev", "brisk::name"),
        ("_ZN12_GLOBAL__N_14StepclEv", "(anonymous namespace)::Step::operator()"),
        ("_ZN5brisk4pick17h0123456789abcdefE", "brisk::pick"),
        ("_ZN3foolsERSoi", "foo::operator<<"),
        (
            "_ZN3std2rt10lang_start28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
            "std::rt::lang_start::{{closure}}",
        ),
        ("_RINvNtC3std3mem8align_ofjE", "std::mem::align_of"),
        ("_RNvMsr_NtCs3ssYzQotkvD_3std4pathNtB5_7PathBuf3newCs15kBYyAo9fc_7mycrate", "std::path::PathBuf::new"),
        ("_RNvX", "_RNvX"),
        ("_ZN99cut", "_ZN99cut"),
    ],
)
def test_symbols(symbol, name):
    assert readable(symbol) == name
