"""The file of the victim, which may be known when its name is not."""

from whydied.diagnose.frames import layer, test_frame
from whydied.model.death import Death
from whydied.model.stack import Frame, Stack


def victim_file(death: Death, root: str | None) -> str | None:
    """The path as pytest's ids spell it: from `root`, if it is below that."""
    if death.test and "::" in death.test:
        return death.test.partition("::")[0] or None
    stacks = [death.stack, *(thread.stack for thread in death.threads)]
    find = _being_imported if death.phase == "collection" else test_frame
    frame = next(filter(None, map(find, stacks)), None)
    if frame is None or frame.path.startswith("<"):
        return None
    path = frame.path.replace("\\", "/")
    return path.removeprefix(root.replace("\\", "/").rstrip("/") + "/") if root else path


def _being_imported(stack: Stack) -> Frame | None:
    """The outermost module that the runner imported. A script that starts the runner lies beyond its frames."""
    last = max((index for index, frame in enumerate(stack) if layer(frame) == "runner"), default=0)
    modules = [frame for frame in stack[:last] if frame.function == "<module>" and layer(frame) == "code"]
    return next((frame for frame in reversed(modules) if not frame.path.endswith(("__init__.py", "__main__.py"))), None)
