"""The operators' resolver and CPU kernels. A refusal is a ValueError, or a TypeError where a type is wrong."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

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

def survey_npus() -> tuple[int, str, str, str, str, str]:
    """The number of NPUs, their chip and SoC name, CANN's version and library, and why there is no NPU."""

def npu_modes() -> list[tuple[str, str]]:
    """The operator and name of each mode that the NPUs take."""

def try_npu_mode(npu: int, mode: int, m: int, k: int, n: int, timed_runs: int, /) -> tuple[str, str, float, float]:
    """The outcome of a mode's known case, its details, and the seconds on the NPU and on the CPU."""

def describe_node(op_type: str, attributes: dict[str, Any]) -> tuple[dict[str, int | float | str], list[str]]:
    """Check a node's attributes. Returns them as a file holds them, and the names of the operator's inputs."""

def hifloat8_values() -> list[float]:
    """The value of each of the 256 codes."""

def available_isas() -> list[str]:
    """The instruction sets that this processor runs, slowest first."""

def selected_isa() -> str:
    """ORT_ASCEND_ISA if it is set, else the fastest instruction set."""

def as_array(value: ArrayLike) -> NDArray[Any]:
    """An input as the functions below read it: Python's own numbers become float32 and int32."""

def run(
    op_type: str, attributes: dict[str, Any], inputs: Sequence[ArrayLike | None], threads: int | None
) -> tuple[NDArray[Any], ...]:
    """Run one operator on the CPU, without the GIL."""

class CompiledOperator:
    """An operator whose constants are packed once. Each slot is in `constants`, in `fed`, or None in both."""

    def __init__(
        self,
        op_type: str,
        attributes: dict[str, Any],
        constants: Sequence[ArrayLike | None],
        fed: Sequence[_Input | None],
    ) -> None: ...
    def run(self, inputs: Sequence[ArrayLike | None], threads: int | None) -> tuple[NDArray[Any], ...]:
        """Run it on the fed inputs, by slot."""
