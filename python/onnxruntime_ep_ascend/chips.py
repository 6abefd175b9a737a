"""Where a call runs on each kind of Ascend chip. Asking needs neither CANN nor an NPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from . import _native

TARGETS = ("a2", "a3", "950", "310p")


@dataclass(frozen=True)
class Placement:
    route: str
    """`native`; `int32`, multiplied on the NPU and finished on the host; or `cpu`."""
    mode: str
    """The form that the chip runs. Empty on the CPU."""
    reason: str
    """Why the route is not the best one."""
    fallback: bool
    """The CPU stands in for the chip, as opposed to doing work that is always the host's."""

    def __str__(self) -> str:
        where = {"native": f"NPU, {self.mode}", "int32": "NPU, int32 sums finished on the host", "cpu": "CPU"}
        return where[self.route] + (f" ({self.reason})" if self.reason else "")


def place(
    target: str,
    op_type: str,
    attributes: Mapping[str, int | float | str],
    inputs: Sequence[tuple[str, Sequence[int | None] | None] | None],
) -> Placement:
    """Where a node of the domain runs on `target`, which is one of TARGETS or a SoC name.

    Inputs go by slot: None for an absent one, else a type in ml_dtypes' spelling and a shape. A shape or any of its
    dimensions may be None, and is then taken to fit. An invalid call is a ValueError or TypeError.
    """
    return Placement(*_native.place(target, op_type, dict(attributes), inputs))
