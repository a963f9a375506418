"""The sentences for a build of the user's project, and for what a sanitizer or valgrind said of it."""

from collections.abc import Iterator

from whydied.diagnose.frames import module_name
from whydied.diagnose.readings.calls import place_of
from whydied.model.facts import BuildKind, Rebuilt
from whydied.model.finding import Verdict

BUILDS: dict[BuildKind, str] = {
    "debug": "debug information",
    "address": "AddressSanitizer and UBSan",
    "thread": "ThreadSanitizer",
}
_TO_KEEP_SYMBOLS = {
    "mesonpy": "install it with -Csetup-args=-Dbuildtype=debugoptimized",
    "scikit_build_core": "install it with -Ccmake.build-type=RelWithDebInfo -Cinstall.strip=false",
    "maturin": "set debug = true and strip = false under [profile.release] in Cargo.toml, and leave out --strip",
    "setuptools": "build it with CFLAGS=-g CXXFLAGS=-g, and take any -g0 or -s out of its flags",
}
_BY_HAND = {"debug": "-g", "address": "-g -fsanitize=address", "thread": "-g -fsanitize=thread"}
_TO_RUN = {
    "address": "LD_PRELOAD=$(cc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0",
    "thread": "LD_PRELOAD=$(cc -print-file-name=libtsan.so)",
}


def verdict(fact: Rebuilt) -> Verdict:
    return "found" if fact.lines else "inconclusive" if fact.error or fact.complaint else "no-effect"


def summary(fact: Rebuilt) -> str:
    if fact.error:
        return f"Your project could not be tried with {BUILDS[fact.kind]}: {fact.error.rstrip('.')}."
    built = f"On a copy built with {BUILDS[fact.kind]}"
    if fact.lines:
        return f"{built}, it stops at {place_of(fact.lines[0])}."
    if fact.complaint:
        return f"{built}, {fact.complaint.tool} reports something that is not shown to cause this death."
    if fact.count.deaths:
        return f"{built}, it dies too, and that shows no line of yours to be at fault."
    return f"{built}, it does not die, and nothing is reported."


def notes(fact: Rebuilt) -> Iterator[str]:
    if fact.has_run_valgrind:
        yield f"It ran under valgrind instead, which saw {'a' if fact.complaint else 'no'} bug in your code."
    if fact.error and fact.command is None and (fact.kind != "debug" or not fact.is_stripped):
        yield f"To build it by hand, compile and link it with {_BY_HAND[fact.kind]}."
    if fact.error and fact.kind in _TO_RUN:
        yield f"Tests run on such a build only with {_TO_RUN[fact.kind]}."
    if fact.is_stripped:
        is_rust = any((line.file or "").endswith(".rs") for line in fact.lines)
        backend = "maturin" if is_rust else (fact.backend or "").partition(".")[0]
        how = _TO_KEEP_SYMBOLS.get(backend, "compile it with -g, and do not strip it")
        yield f"Your {module_name(fact.library)} has no debug information. To keep it, {how}."
