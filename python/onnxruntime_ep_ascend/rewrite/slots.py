"""Where a QuantMatmulV5 node keeps each of its inputs, and the lengths of its groups."""

from enum import IntEnum
from typing import NamedTuple

import onnx_ir as ir

from .graphs import attribute

LONGEST_GROUP = 0xFFFF  # group_size packs each length in 16 bits


class Slot(IntEnum):
    X1 = 0
    X2 = 1
    X1_SCALE = 2
    X2_SCALE = 3
    Y_SCALE = 4
    X1_OFFSET = 5
    X2_OFFSET = 6
    Y_OFFSET = 7
    BIAS = 8
    X2_ZERO_POINT = 9


class GroupSize(NamedTuple):
    """The rows, columns and steps along k that share a scale. A 0 is left to the scales' shapes."""

    m: int
    n: int
    k: int


def group_size_of(product: ir.Node) -> GroupSize:
    packed = attribute(product, "group_size", 0)
    return GroupSize(*(packed >> shift & LONGEST_GROUP for shift in (32, 16, 0)))
