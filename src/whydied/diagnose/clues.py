"""What a rule is given, and what it answers."""

import re
from typing import NamedTuple

from msgspec import Struct

from whydied.diagnose.frames import layer
from whydied.diagnose.messages import MatchedMessage
from whydied.model.death import Cause, Death
from whydied.model.limit import Limit
from whydied.model.run import Delivery, Stall
from whydied.model.stack import Stack


class Clues(Struct, frozen=True):
    """A death before it is explained, with the facts that its report has no key for."""

    death: Death
    delivery: Delivery | None = None
    matched_message: MatchedMessage | None = None
    shared_words: bool = False
    limits: tuple[Limit, ...] = ()
    stall: Stall | None = None
    timed_out_by: str | None = None
    """The plugin that ended it for taking too long."""
    oom_report: str | None = None
    """The line of a log in which a kernel or a scheduler says that it killed for lack of memory."""
    machine_lost: bool = False
    forked: bool = False
    """It came from a fork, and never called exec."""
    collecting: bool = False
    """faulthandler said that garbage was being collected."""
    interrupted_signal: str | None = None
    """faulthandler was answering this one when it faulted itself."""
    presumed: bool = False
    """Nobody saw it die: the record stops near the memory limit in `limits`, or as its group is sent SIGKILL."""
    loaded: str = ""
    """The paths of its libraries and the names of its extension modules, as far as they were seen."""
    lacks_gil: bool = False
    """The thread that died was seen not to hold the GIL."""
    smashed: Stack | None = None
    """If a return address was overwritten: the frame that it belongs to, unless that is gone."""
    thrown: Stack = ()
    """Where its C++ exception was thrown, if the memory checker saw that."""

    def advice_for_message(self) -> str | None:
        """Advice about one package is given only if the process had loaded the package."""
        if self.matched_message is None:
            return None
        message, death = self.matched_message.known, self.death
        paths = (frame.path for stack in (death.stack, *(each.stack for each in death.threads)) for frame in stack)
        has_it = message.package and re.search(rf"[/\\ ]{message.package}(lib)?[/\\.]", " ".join([self.loaded, *paths]))
        return " ".join(filter(None, [message.advice, message.package_advice if has_it else None])) or None

    @property
    def signal(self) -> str | None:
        """The signal that began the death: a handler may have turned a fault into an abort or an exit."""
        return self.delivery.signal if self.delivery else self.interrupted_signal or self.death.signal

    def calls(self, pattern: str | re.Pattern[str]) -> bool:
        """Whether such a function is among the innermost frames, inside the C and C++ runtimes."""
        for frame in self.death.stack:
            if layer(frame) != "system":
                return False
            if re.match(pattern, frame.function or ""):
                return True
        return False


class Verdict(NamedTuple):
    """A rule's answer: the cause, in a sentence, and what shows it."""

    cause: Cause
    summary: str
    evidence: tuple[str, ...] = ()
    advice: str | None = None
    matched_message: MatchedMessage | None = None
    """The message that it rests on."""
    limit: Limit | None = None
