"""Do two loaded libraries get in each other's way, since they define the same symbols?

Most scientific environments have such pairs and are healthy. So a pair is the cause only if the order of imports
decides the death.
"""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise, takewhile

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import is_installed, layer
from whydied.experiment.candidates import candidates
from whydied.experiment.commands import with_variables
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.bindings import LISTING
from whydied.model.explanations import Clash
from whydied.model.facts import FIXES, Change, Compiled, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.stack import Frame, Stack, base_name
from whydied.model.watch import Watch
from whydied.model.wording import some
from whydied.stacks.elf import definitions, needed

_RUNTIMES = {
    "LLVM": re.compile(r"LLVM|_ZN\w?4llvm"),
    "OpenMP": re.compile(r"GOMP_|omp_|__kmpc_"),
    "protobuf": re.compile(r"_ZN\w?6google8protobuf"),
    "Abseil": re.compile(r"_ZN\w?4absl"),
    "the C++ library": re.compile(r"__cxa_throw|_ZN\w?St\d+(locale|ios_base)|_ZNSt\w+2idE$|_ZGVNSt\w+2idE$"),
}
_IN_EVERY_LIBRARY = re.compile(r"_(init|fini|end|edata|etext)$|__bss_|_+end_+$|_bss_end|PyInit_|__pyx_")
_FEWEST_OF_A_COPY = 10
"""Strong symbols that two libraries must share, to count as copies of one."""
_MOST_PAIRS = 3
_SYMPTOMS = ("deadlock", "shutdown", "bad-input")
"""A clash can look like any of these."""

_definitions = cache(definitions)


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known, death, best = inquiry.known, inquiry.death, inquiry.known.reproducer
    if best is None or death.cause in BYSTANDER_CAUSES or death.full_file_system:
        return
    if known.latest(Compiled) or (known.remedy and known.remedy.change.kind in FIXES):
        return
    is_open = known.explanation is None or known.explanation.kind in _SYMPTOMS
    if _crossings(inquiry):
        says, worth = "One package's native code called another's, so: which library serves its symbols?", 0.5
    elif is_open and any(_shared(inquiry)):
        says, worth = "Two loaded libraries define the same symbols, so: does the order of imports decide it?", 0.15
    else:
        return
    worth *= 4 if death.cause == "duplicate-runtime" or death.phase == "collection" else 1
    seconds = inquiry.seconds(inquiry.spec_of(best), 1 + inquiry.tries_to_die(best))
    yield Step("clashes", partial(_look, inquiry, best), worth, seconds, says)


def _look(inquiry: Inquiry, best: Reproducer) -> Iterator[Fact]:
    on_stack = {frame.path for stack in _stacks(inquiry) for frame in stack}
    crossings = {(caller.path, callee.path) for caller, callee in _crossings(inquiry)}
    clashes: dict[str | None, Clash] = {}
    suspects = [*_bound(inquiry), *(each for each in _copies(inquiry) if not on_stack.isdisjoint(_paths(each)))]
    for clash in sorted(suspects, key=lambda each: (_paths(each) not in crossings, on_stack.isdisjoint(_paths(each)))):
        clashes.setdefault(clash.owner.distribution if clash.owner else None, clash)
    lead = None
    for clash in list(clashes.values())[:_MOST_PAIRS]:
        yield (result := inquiry.compare(_import_first(inquiry, clash), best, package=clash.owner))
        if result.verdict == "cured":
            left = _bindings(inquiry, result.change).get(_paths(clash), []) if clash.is_bound else []
            if not set(clash.symbols) <= set(left):  # otherwise the order helps for another reason
                yield dataclasses.replace(clash, is_shown=True, proof=result)
            return
        # Either order may die. A copy on the stack, or a call from one into the other, is then still worth a look.
        is_telling = _paths(clash) in crossings or not clash.is_bound
        lead = lead or (clash if is_telling else None)
    yield from [lead] if lead else []


def _stacks(inquiry: Inquiry) -> list[Stack]:
    """In a hang, the thread that is at fault need not be the test's."""
    death = inquiry.death
    others = [each.stack for each in death.threads if death.cause == "hang" and attribution.own_line(each.stack)]
    return [death.stack, *others]


def _crossings(inquiry: Inquiry) -> list[tuple[Frame, Frame]]:
    """Each native call from one package straight into another: the caller, and the callee."""
    calls = ((outer, inner) for stack in _stacks(inquiry) for inner, outer in pairwise(stack))
    native = (pair for pair in calls if all(each.kind == "native" and each.distribution for each in pair))
    return [
        (a, b) for a, b in native if a.distribution != b.distribution and not any(map(attribution.is_carrier, (a, b)))
    ]


def _involved(inquiry: Inquiry) -> dict[str | None, Frame]:
    packages = candidates(inquiry.target, inquiry.known)
    return {each.distribution: each for each in packages if not attribution.is_carrier(each)}


def _shared(inquiry: Inquiry) -> Iterator[tuple[Frame, Frame, tuple[str, ...]]]:
    """Each library of a package that bears on the death, another from outside it, and the symbols that both define."""
    involved = _involved(inquiry)
    libraries = [each for each in inquiry.target.libraries if layer(each) == "code" or "c++" in base_name(each.path)]
    for own in (each for each in libraries if each.distribution in involved and is_installed(each)):
        for other in (each for each in libraries if each.distribution != own.distribution):
            if symbols := _in_both(own.path, other.path):
                yield own, other, symbols


@cache
def _in_both(one: str, other: str) -> tuple[str, ...]:
    symbols = _definitions(one).keys() & _definitions(other).keys()
    return tuple(sorted(each for each in symbols if not _IN_EVERY_LIBRARY.match(each)))


def _copies(inquiry: Inquiry) -> Iterator[Clash]:
    """Each pair comes in both orders, since either copy may be the one that has to be loaded first."""
    for own, other, symbols in _shared(inquiry):
        strong = [each for each in symbols if _definitions(own.path)[each] and _definitions(other.path)[each]]
        if len(strong) >= _FEWEST_OF_A_COPY:
            pairs = [(own, other), (other, own)] if other.distribution and is_installed(other) else [(own, other)]
            yield from (_clash(inquiry, one, one, rival, strong, is_bound=False) for one, rival in pairs)


def _bindings(inquiry: Inquiry, change: Change | None = None) -> dict[tuple[str, str], list[str]]:
    """The symbols that a library has itself and got from another, by the real paths of the two."""
    best = inquiry.known.plain_reproducer or inquiry.known.reproducer
    assert best is not None
    spec, pairs = with_variables(inquiry.spec_of(best), LISTING), defaultdict(list)
    for user, symbol, server in inquiry.lab.look(change.apply(spec) if change else spec).bindings:
        if not _IN_EVERY_LIBRARY.match(symbol):
            pairs[os.path.realpath(user), os.path.realpath(server)].append(symbol)
    return pairs


def _bound(inquiry: Inquiry) -> Iterator[Clash]:
    """The package at work may be the one that was served, or the one whose state a stranger's calls have changed."""
    involved = _involved(inquiry)
    loaded = {each.path: each for each in (*inquiry.target.libraries, *inquiry.death.stack)}
    for paths, symbols in sorted(_bindings(inquiry).items(), key=lambda pair: -len(pair[1])):
        files = [Frame("native", module=path) for path in paths]
        library, rival = (loaded.get(each.path, each) for each in inquiry.target.owners.annotate(tuple(files)))
        # A library of the system's is loaded by the package that needs it.
        users = (each for each in involved.values() if each.distribution != rival.distribution)
        owner = library if library.distribution else next(users, None) if rival.distribution in involved else None
        is_across = owner and owner.distribution != rival.distribution
        if owner and is_across and involved.keys() & {owner.distribution, rival.distribution}:
            yield _clash(inquiry, owner, library, rival, symbols, is_bound=True)


def _clash(
    inquiry: Inquiry, owner: Frame, library: Frame, rival: Frame, symbols: list[str], *, is_bound: bool
) -> Clash:
    death = inquiry.death
    functions = {frame.function for stack in _stacks(inquiry) for frame in stack}
    counts = {name: sum(bool(pattern.match(each)) for each in symbols) for name, pattern in _RUNTIMES.items()}
    runtime = max(counts, key=counts.__getitem__)
    return Clash(
        kind="abi-mismatch",
        is_shown=False,
        owner=owner,
        library=library,
        rival=rival,
        runtime=runtime if counts[runtime] >= _FEWEST_OF_A_COPY else None,
        symbols=tuple(sorted(symbols, key=lambda each: (each not in functions, len(each)))),
        is_bound=is_bound,
        lines=attribution.with_roles(("called", attribution.dying_lines(death))),
        inside=attribution.inside(death.stack),
    )


def _paths(clash: Clash) -> tuple[str, str]:
    return clash.library.path, clash.rival.path


def _import_first(inquiry: Inquiry, clash: Clash) -> Change:
    """A package may load a library only with one of its subpackages."""
    assert clash.owner is not None
    folders = clash.owner.path.rpartition("-packages/")[2].split("/")[:-1]
    public = takewhile(lambda name: name.isidentifier() and not name.startswith("_"), folders)
    module = ".".join(public) if re.search(r"\.(cpython-|abi3\.)", base_name(clash.owner.path)) else ""
    first = Watch(first=(module or str(clash.owner.package),))
    culprits = Culprit(first.first[0]), Culprit(clash.rival.package or _users_of(inquiry, clash))
    return Change("import-order", culprits, lambda spec: replace(spec, watch=first))


def _users_of(inquiry: Inquiry, clash: Clash) -> str:
    """The other packages that are linked against a rival which is no package's own."""
    name, own = base_name(clash.rival.path), clash.owner.package if clash.owner else None
    others = (each for each in inquiry.target.libraries if each.package not in (None, own))
    users = {str(each.package) for each in others if name.startswith(tuple(needed(each.path)))}
    return some(sorted(users)) if users else f"whatever loads {name}"
