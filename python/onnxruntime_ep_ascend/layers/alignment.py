"""One list of steps that does, column by column, what several lists did to their own tensors."""

from collections.abc import Sequence

import numpy as np

from ..rewrite.graphs import Unfusable
from .steps import GRID_STEPS, Step, arithmetic, grid_step, signed

_NEUTRAL = {"add": 0.0, "mul": 1.0, "div": 1.0}


def side_by_side(lists: Sequence[Sequence[Step]], widths: Sequence[int]) -> list[Step]:
    """Each list starts on floats, and all end on floats or all on int8 codes."""
    kinds = [step.kind for step in max(lists, key=len)]
    if "lookup" in kinds or any(steps and steps[0].kind == "dequantize" for steps in lists):
        raise Unfusable("their steps do not start on floats")
    merged = []
    for steps in zip(*(_padded(steps, kinds) for steps in lists), strict=True):
        rows = []
        for parts in zip(*(step.constants for step in steps), strict=True):
            row = np.concatenate([np.broadcast_to(part, width) for part, width in zip(parts, widths, strict=True)])
            rows.append(row[:1].reshape(()) if np.all(row == row[0]) else row)
        kind = steps[0].kind
        merged.append(grid_step(kind, *rows) if kind in GRID_STEPS else Step(kind, tuple(rows)))
    return merged


def _padded(steps: Sequence[Step], kinds: Sequence[str]) -> list[Step]:
    """The same function with steps of these kinds. Rounding again to the grid that a value is on changes nothing."""
    waiting, padded = list(steps), []
    grid: Step | None = None
    is_code = False
    for kind in kinds:
        if waiting and waiting[0].kind == kind:
            step = waiting.pop(0)
            grid = signed(step) if kind in GRID_STEPS else None
            padded.append(grid or step)
        elif kind in _NEUTRAL and not is_code:
            padded.append(arithmetic(kind, _NEUTRAL[kind]))
        elif grid is not None and kind == ("dequantize" if is_code else "quantize"):
            padded.append(signed(grid, kind))
        else:
            raise Unfusable("their steps differ")
        is_code = kind == "quantize"
    if waiting or is_code != any(step.kind == "quantize" for step in steps[-1:]):
        raise Unfusable("their steps differ")
    return padded
