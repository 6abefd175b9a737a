"""The operators' resolver and CPU kernels. A refusal is a ValueError, or a TypeError where a type is wrong."""

from collections.abc import Sequence
from typing import Any, TypeAlias

# A type in ml_dtypes' spelling and a shape. None stands for an unknown dimension or rank.
_Input: TypeAlias = tuple[str, Sequence[int | None] | None]
_Output: TypeAlias = tuple[str, tuple[int | None, ...] | None]

DOMAIN: str
DOMAIN_VERSION: int

def resolve(op_type: str, attributes: dict[str, Any], inputs: Sequence[_Input | None]) -> tuple[str, list[_Output]]:
    """Check a call as far as its types and shapes are known. Inputs go by slot, with None for an absent one.

    Returns the mode of a QuantMatmulV5, such as "K-C" (empty for other operators), and the outputs.
    """

def place(
    target: str, op_type: str, attributes: dict[str, Any], inputs: Sequence[_Input | None], /
) -> tuple[str, str, str, bool]:
    """The fields of a `chips.Placement`."""
