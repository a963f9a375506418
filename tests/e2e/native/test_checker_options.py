"""Narrower and more tolerant checks, the misuses that are hardest to see, and why a block was freed."""

import platform

import pytest
from harness import functions, pick

pytestmark = pytest.mark.usefixtures("either_method")

OVERREAD = "ctypes.string_at(libc.malloc(64), 100)"
OVERWRITE = "ctypes.memset(libc.malloc(80), 1, 81)"
STALE = "libc.free(block := libc.malloc(96)); ctypes.string_at(block, 1)"
RETURN = {"x86_64": b"\xc3", "aarch64": b"\xc0\x03\x5f\xd6"}.get(platform.machine())
CALLS_UNMAPPED_CODE = f"""
    libc.mmap.restype, address = ctypes.c_void_p, ctypes.c_void_p
    code = libc.mmap(None, 8192, 3, 0x22, -1, ctypes.c_long(0))
    ctypes.memmove(code, {RETURN!r}, {len(RETURN or "")})
    libc.mprotect(address(code), 4096, 5)
    libc.munmap(address(code), 8192)
    ctypes.CFUNCTYPE(None)(code)()
"""


def bug_of(result, *keys):
    return pick(result.death["bug"], *keys)


def guarded(result):
    return pick(result.json["run"]["guarded"], "gaps", "left_out")


def test_a_light_check_sees_native_blocks_and_leaves_small_objects(checked):
    result = checked(f"[str(number) for number in range(20_000)]; {STALE}", "--check-light")

    assert bug_of(result, "kind", "size") == ("use-after-free", 96)
    assert result.json["run"]["guarded"]["blocks"] < 2000
    assert guarded(result) == ([], ["small-objects"])


def test_only_chosen_tests(project):
    def run(chosen):
        tests = [f"misuse.py::test_{name}" for name in ("overflow_into_the_slack", "frees", "uses")]
        return project.run("pytest", *tests, options=("--check-only-test", chosen))

    assert bug_of(run("misuse.py::test_frees"), "kind", "size") == ("use-after-free", 72)
    assert guarded(run("misuse.py::test_free")) == (["nothing-chosen"], ["other-tests"])


def test_only_chosen_sizes(checked):
    result = checked(f"{OVERREAD}; {STALE}", "--check-only-sizes", "90-99")

    assert bug_of(result, "size") == (96,)
    assert guarded(result) == ([], ["other-sizes"])


@pytest.mark.parametrize(("package", "size"), [("maker", 48), ("libblind", 100)])
def test_only_chosen_packages(project, checked, package, size):
    project.write("maker/__init__.py", "from misuse import libc\ndef make(): return libc.malloc(48)")
    source = (
        f"import maker; {STALE}; block = maker.make(); libc.free(block); ctypes.string_at(block, 1); lib.read_slack()"
    )

    assert bug_of(checked(source, "--check-only-package", package, "--check-no-slack"), "size") == (size,)


def test_tolerated_reads_pass_and_a_write_still_stops(checked):
    source = f"{OVERREAD}; {OVERWRITE}"
    first = checked(source, "--check-tolerate", "reads")
    assert bug_of(first, "access", "size", "offset") == ("write", 80, 80)
    assert any("--check-size 80 --check-tolerate reads" in step for step in first.death["next"])

    second = checked(source, "--check-tolerate", "reads", "--check-size", "80")
    assert "memset(" in next(frame["code"] for frame in second.death["bug"]["used"]["stack"] if frame["code"])


def test_a_spared_size_lets_the_next_bug_show(checked):
    result = checked(f"{OVERREAD}; {OVERWRITE}; {STALE}", "--check-spare", "64", "--check-spare", "80")

    assert bug_of(result, "size") == (96,)


def test_tolerating_all_makes_every_misuse_harmless(checked):
    source = f"""{CALLS_UNMAPPED_CODE}
    {OVERREAD}; {OVERWRITE}; {STALE}; libc.free(block)
    ctypes.memmove(old := libc.malloc(8), b"original", 8)
    assert ctypes.string_at(libc.realloc(old, 5000), 8) == ctypes.string_at(old, 8) == b"original"
    """
    result = checked(source, "--check-tolerate", "all")

    assert (result.status, result.deaths, guarded(result)) == (0, [], ([], ["spared"]))


def test_a_budget_that_ran_out_in_the_dying_test_is_a_gap(checked):
    result = checked("kept = [libc.malloc(8) for _ in range(3000)]; os.abort()", env={"WHYDIED_GUARD_BLOCKS": "2000"})

    assert guarded(result) == (["over-budget"], [])


def test_a_hit_is_told_while_the_run_goes_on(project):
    script = "python -c 'import misuse; misuse.test_overflow()'; read line"
    with project.start("run", "--check-memory", "--", "sh", "-c", script) as running:
        running.expect("past the end of a block of 64 bytes")
        running.send("\n")
        assert bug_of(running.finish(), "size") == (64,)


@pytest.mark.parametrize(
    ("call", "options", "bug"),
    [
        ("add_to_slack", (), ("overflow", "write", 1608)),
        ("read_slack", ("--check-no-slack",), ("overflow", "read", 100)),
        ("follow_pointer_from_slack", (), ("overflow", "read", None)),
        ("follow_unwritten", (), ("uninitialized", "read", 9016)),
        ("call_unwritten", (), ("uninitialized", "read", 9016)),
        ("follow_wild", (), None),
    ],
)
def test_misuses_that_no_guard_page_shows(checked, call, options, bug):
    seen = checked(f"lib.{call}()", *options).death["bug"]

    assert (seen and pick(seen, "kind", "access", "size")) == bug


def test_unmapped_generated_code(checked):
    result = checked(CALLS_UNMAPPED_CODE)

    assert bug_of(result, "kind", "access", "generated_code") == ("use-after-free", "call", True)
    assert functions(result.death["bug"]["freed"]["stack"])[0] == "munmap"


@pytest.mark.parametrize(
    ("ending", "freed_by"),
    [
        ("del owner", "drop"),
        ("table = {1: owner}; del owner; del table[1]", "drop"),
        ("holder = package.Holder(owner); del owner, holder", "drop"),
        ("holder = package.Holder(owner); del owner; holder.close()", "call"),
        ("owner.extend(bytes(9000))", "call"),
        ("cycle = [owner]; cycle.append(cycle); del owner, cycle; gc.collect()", "collector"),
    ],
)
def test_why_a_block_was_freed(project, checked, ending, freed_by):
    holder = """
        class Holder:
            def __init__(self, owner): self.owner = owner
            def close(self): self.owner = None
            def __del__(self): self.close()
    """
    project.write("site-packages/package.py", holder)
    result = checked(f"""
        sys.path.append(os.path.abspath("site-packages"))
        import gc, package
        owner = bytearray(2000)
        address = ctypes.addressof(ctypes.c_char.from_buffer(owner))
        {ending}
        ctypes.string_at(address, 1)
    """)

    assert bug_of(result, "size", "freed_by") == (2001, freed_by)


@pytest.mark.parametrize(
    "options",
    [
        ("--check-only-sizes", "9-1"),
        ("--check-only-package", "scikit-learn"),
        ("--check-underflow", "--check-no-slack"),
    ],
)
def test_bad_options_are_refused(project, options):
    result = project.run("touch", "ran", options=options)

    assert options[0] in result.stderr
    assert "Traceback" not in result.stderr
    assert not (project.path / "ran").exists()


def test_without_slack_a_block_may_be_aligned_by_hand(checked):
    result = checked("lib.align_by_hand()", "--check-no-slack")

    assert (result.status, guarded(result)) == (0, ([], []))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an instruction that demands alignment")
def test_a_death_of_lost_alignment_is_no_bug(checked):
    result = checked("lib.count_on_alignment()", "--check-no-slack")

    assert (result.death["bug"], guarded(result)) == (None, (["misaligned"], []))
