"""`placement`: where the nodes of a session on an NPU run, and why."""

import ctypes
from dataclasses import dataclass

import onnxruntime as ort

from . import get_library_path
from .chips import Placement
from .provider import provider_option

_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_char_p] * 5, ctypes.c_int)


@dataclass(frozen=True)
class NodePlacement(Placement):
    node: str
    op_type: str

    def __str__(self) -> str:
        return f"{self.op_type} {self.node!r}: {super().__str__()}"


def placement(session: ort.InferenceSession) -> list[NodePlacement]:
    """Where each `ascend.quant` node of a session from `create_session` runs. Empty for a session on the CPU.

    A node gets a further entry when a run finds that it must go another way, as when the chip refuses a shape.
    """
    options = session.get_session_options()
    if provider_option(options, "device") == "cpu":
        return []
    if (report := provider_option(options, "report")) is None:
        raise ValueError("the session keeps no placements: make it with create_session, or set the option `report`")
    found = []

    def visit(_: int, node: bytes, op_type: bytes, route: bytes, mode: bytes, reason: bytes, fallback: int) -> None:
        way = route.decode(), mode.decode(), reason.decode(errors="replace"), bool(fallback)
        found.append(NodePlacement(*way, node.decode(errors="replace"), op_type.decode()))

    ctypes.CDLL(get_library_path()).OrtAscendPlacements(report.encode(), _Visitor(visit), None)
    return found
