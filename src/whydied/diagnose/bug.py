"""What a memory checker saw, in the user's words."""

from itertools import takewhile

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from whydied.diagnose.clues import Clues, Verdict
from whydied.diagnose.frames import Owners, follows_the_type, layer
from whydied.model.bug import Bug
from whydied.model.death import Cause
from whydied.model.spec import MemoryCheck
from whydied.model.stack import Frame, base_name
from whydied.model.wording import count
from whydied.read.node_ids import bare_name

_POOLED_BYTES = 1024
POOLED = frozenset({"tuple", "list", "dict", "float", "slice", "Context"})
"""CPython keeps dead objects of these types for reuse, so their blocks pass from owner to owner without a free."""


def checked_memory(clues: Clues) -> Verdict | None:
    if (bug := clues.death.bug) is None:
        return None
    cause: Cause = (
        "memory-fault" if clues.signal in ("SIGSEGV", "SIGBUS") and not clues.matched_message else "heap-corruption"
    )
    return Verdict(cause, describe(bug), (*_why_freed(bug), *_caveats(bug)), _advice(bug), clues.matched_message)


def describe(bug: Bug) -> str:
    if bug.kind == "uninitialized":
        return "Use of a pointer that was never written"
    what = {"read": "Read", "write": "Write", "free": "Free", "call": "Call", None: "Access"}[bug.access]
    if bug.size is None or bug.offset is None:
        return f"{what} of memory that belongs to no live block" if bug.kind != "overflow" else f"{what} out of bounds"
    block = block_of(bug)
    if bug.kind == "invalid-free":
        if bug.freed and bug.offset == 0:
            return f"Second free of {block}"
        return f"Free of a pointer that is {count(abs(bug.offset), 'byte')} from the start of {block}"
    if bug.kind == "use-after-free":
        ended = "unmapped" if is_mapping(bug) else "freed"
        return f"{what} at offset {bug.offset:,} of {block}, after it was {ended}"
    if bug.offset < 0:
        return f"{what} {count(-bug.offset, 'byte')} before the start of {block}"
    beyond = bug.offset - bug.size
    return f"{what} {count(beyond, 'byte') if beyond > 0 else 'just'} past the end of {block}"


def block_of(bug: Bug) -> str:
    size = count(bug.size or 0, "byte")
    if bug.generated_code:
        return f"generated machine code ({size})"
    if is_mapping(bug):
        return f"a mapping of {base_name(bug.file or 'shared memory')} ({size})"
    return f"an object of type {bug.object} ({size})" if bug.object else f"a block of {size}"


def describe_source(bug: Bug) -> str:
    """For a value that was never written. Which block it was read from is inferred, and not seen."""
    return f"Of its own blocks that the code pointed to, only {block_of(bug)} still had unwritten parts."


def is_mapping(bug: Bug) -> bool:
    freed = bug.freed.stack[:1] if bug.freed else ()
    return bool(bug.file or bug.generated_code) or any(frame.function in ("munmap", "mremap") for frame in freed)


def is_by_canary(bug: Bug) -> bool:
    return bug.kind == "overflow" and bug.access == "write" and not (bug.used and bug.used.stack)


def exact_check(bug: Bug, check: MemoryCheck | UnsetType = UNSET) -> MemoryCheck:
    """`check`, with the layout in which a write that only a canary showed would fault."""
    check = check or MemoryCheck()
    if (bug.offset or 0) < 0:
        return replace(check, underflow=True, exact=None, no_slack=False, tolerate=None)
    return replace(check, underflow=False, exact=bug.size)


def is_miscounted(bug: Bug) -> bool:
    """A Python object was freed because its count reached zero, and it was still in use.

    What passes through libffi, such as a callback, is a bare address. No count was ever due for that.
    """
    callers = takewhile(lambda frame: frame.kind == "native", bug.used.stack if bug.used else ())
    return bug.kind == "use-after-free" and bug.object is not None and not any("libffi" in f.path for f in callers)


def is_broken_object(bug: Bug) -> bool:
    """Python took some block for an object or its type, and so read past its end. That block is not to blame."""
    innermost = bug.used.stack[:1] if bug.used else ()
    return bug.kind == "overflow" and bug.access == "read" and any(map(follows_the_type, innermost))


def may_be_reused(bug: Bug) -> bool:
    """A small block that one test's own body allocated, and another overran. NumPy and Python keep such in pools."""
    made, used = bug.allocated, bug.used
    if not (bug.kind == "overflow" and made and made.test and used and used.test and made.test != used.test):
        return False
    function = bare_name(made.test)
    is_in_body = any((frame.function or "").rpartition(".")[2] == function for frame in made.stack)
    return is_in_body and (bug.size or 0) < _POOLED_BYTES


def _why_freed(bug: Bug) -> tuple[str, ...]:
    """An object's own free says nothing of who lost a reference to it."""
    if bug.kind != "use-after-free" or bug.object or bug.freed_by not in ("drop", "collector"):
        return ()
    if bug.freed_by == "drop":
        return ("The project's own Python dropped the object that owned it, while its address was still in use.",)
    return ("The garbage collector or a finalizer disposed of the object that owned it.",)


def _caveats(bug: Bug) -> tuple[str, ...]:
    if bug.kind == "uninitialized":
        fill = "The pointer holds the checker's own fill. Without the checker it holds whatever was there before."
        return (fill, describe_source(bug)) if bug.allocated else (fill,)
    if is_by_canary(bug):
        when = "during this test" if bug.used and bug.used.test else "outside any test"
        when = when if bug.used else "in one of the last 16 tests"
        return (f"The write was {when}. It fell short of the guard page, so it was found only afterwards.",)
    if is_broken_object(bug):
        return ("Python followed a broken object there, most likely a freed one. The block may be a stranger's.",)
    if bug.file:
        return (f"The file was {bug.file}.",)
    if bug.object in POOLED:
        return (f"Python reuses a dead {bug.object} without freeing it, so the free may be a later owner's.",)
    if may_be_reused(bug):
        return ("A library's pool may have reused the block, so the allocation may be an earlier owner's.",)
    if is_miscounted(bug):
        return ("Its reference count reached zero while it was still in use.",)
    if bug.size is None:
        return ("The checker cannot tell which block was meant.",)
    return ()


def _advice(bug: Bug) -> str | None:
    if is_miscounted(bug) and bug.object not in POOLED:
        return "Look for a missing Py_INCREF, or one Py_DECREF too many, in native code that handled this object."
    if bug.kind == "uninitialized":
        return "Look for a field or an element that is not set after malloc, realloc or new."
    if _why_freed(bug):
        return "Keep a reference to the owner for as long as anything uses its memory."
    return None


def with_owners(bug: Bug | None, owners: Owners) -> Bug | None:
    return bug and bug.with_stacks(owners.annotate)


def identity(bug: Bug) -> list[Frame]:
    """The frames that tell one bug from another. Whoever next touches a freed block is only a witness."""
    site = bug.freed or (bug.allocated if is_by_canary(bug) else bug.used)
    return [frame for frame in (site.stack if site else ()) if layer(frame) == "code"][:1]
