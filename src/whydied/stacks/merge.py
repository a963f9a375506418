"""Puts each Python frame where the interpreter was evaluating it."""

from whydied.diagnose.frames import is_evaluator, one_per_evaluation
from whydied.model.stack import Frame

Activation = list[Frame]
"""The Python frames that one call of the C evaluation loop was running, innermost first."""


def merge(native: list[Frame], activations: list[Activation]) -> list[Frame]:
    """Pairs from the inside out, so the frames near the fault are right even if unwinding stopped early."""
    merged: list[Frame] = []
    pending = iter(activations)
    for frame in one_per_evaluation(native):
        activation = next(pending, None) if is_evaluator(frame) else None
        merged += [frame] if activation is None else activation
    return merged + [frame for activation in pending for frame in activation]


def merge_across_gap(inner: list[Frame], outer: list[Frame], activations: list[Activation]) -> list[Frame]:
    """For a stack that lacks frames in the middle. Those beyond the gap are paired from the outside in."""
    split = max(len(activations) - sum(map(is_evaluator, one_per_evaluation(outer))), 0)
    return merge(inner, activations[:split]) + merge(outer, activations[split:])
