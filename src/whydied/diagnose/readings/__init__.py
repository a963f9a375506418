"""Small rules from a death's stacks to what they show. Unlike causes, several may apply.

A rule is given clues whose death has its cause already. The stacks may be a log's, with no native frames.
"""

from collections.abc import Callable

from whydied.diagnose.clues import Clues
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.readings.cleanup import after_python, daemon_at_shutdown, exit_hook, finalizer
from whydied.diagnose.readings.damage import earlier_damage, freed_object
from whydied.diagnose.readings.held_locks import held_lock
from whydied.diagnose.readings.mistakes import no_gil, smashed_stack, uncaught
from whydied.diagnose.readings.progress import deadlock, endless_recursion, forked_wait, spinning
from whydied.diagnose.readings.shared_call import shared_call
from whydied.model.reading import Reading, ReadingKind

RULES: tuple[Callable[[Clues], Reading | None], ...] = (
    forked_wait,
    deadlock,
    endless_recursion,
    smashed_stack,
    daemon_at_shutdown,
    after_python,
    no_gil,
    shared_call,
    uncaught,
    earlier_damage,
    freed_object,
    finalizer,
    exit_hook,
    spinning,
    held_lock,
)
"""Those that say most about the reason come first, and the first reading gives the advice."""

ADVICE: dict[ReadingKind, str] = {
    "forked-wait": 'Start the children with "spawn" or "forkserver", or fork before any thread starts.',
    "deadlock": "Find what should have ended each wait, and take locks in one order everywhere.",
    "endless-recursion": "Look at the input that drives the recursion, and at the condition that should end it.",
    "daemon-at-shutdown": "Stop that thread and join it before the process exits, as in a fixture's teardown.",
    "smashed-stack": "Look for a write past the end of a local array. A build with -fsanitize=address stops at it.",
    "after-python": "Release the Python object before the exit, as in the module's m_free, or never release it.",
    "no-gil": "Take the GIL for that call, with Py_BLOCK_THREADS or PyGILState_Ensure, or make the call later.",
    "uncaught": "Catch it in that thread or before it leaves native code, and raise a Python exception in its place.",
    "shared-call": "Try one thread. If that cures it, give each thread its own objects, or hold a lock round the call.",
    "earlier-damage": "Look for the code that did the damage. --check-memory may stop it in the act.",
    "freed-object": "Look for the code that freed the object too early. --check-memory shows where it was freed.",
    "finalizer": "Close that object in the test that makes it, and do not leave it to the collector.",
    "exit-hook": "Look at the code that registered the hook, and at what was closed before it ran.",
    "spinning": "Look at the input of that call. If the work is only slow, raise --hang-timeout.",
    "held-lock": "Look at the thread that holds the lock, and at why it does not let go.",
}


def read_stacks(clues: Clues) -> tuple[Reading, ...]:
    if clues.death.cause in BYSTANDER_CAUSES:
        return ()
    return tuple(reading for rule in RULES if (reading := rule(clues)))
