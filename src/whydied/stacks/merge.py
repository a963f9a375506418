"""Puts each Python frame where the interpreter was evaluating it."""

from whydied.model.stack import Frame

Activation = list[Frame]
"""The Python frames that one call of the C evaluation loop was running, innermost first."""


def merge(native: list[Frame], activations: list[Activation]) -> list[Frame]:
    """Pairs from the inside out, so the frames near the fault are right even if unwinding stopped early."""
    merged: list[Frame] = []
    pending = iter(activations)
    for frame in native:
        activation = next(pending, None) if frame.function == "_PyEval_EvalFrameDefault" else None
        merged += [frame] if activation is None else activation
    return merged + [frame for activation in pending for frame in activation]
