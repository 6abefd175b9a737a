"""Names the provider's groups in a profile, where ONNX Runtime only numbers them."""

import json
from pathlib import Path
from typing import Any

import onnxruntime as ort

from . import get_ep_name
from .provider import config_entry

_RECORD = "session.record_ep_graph_assignment_info"


def record_groups(options: ort.SessionOptions) -> None:
    """Makes a session that profiles remember which nodes each group holds."""
    if options.enable_profiling and config_entry(options, _RECORD) is None:
        options.add_session_config_entry(_RECORD, "1")


def read_profile(path: str) -> list[dict[str, Any]]:
    """The events. ONNX Runtime writes nodes' names as they are, with any control characters."""
    events: list[dict[str, Any]] = json.loads(Path(path).read_text(errors="replace"), strict=False)
    return events


def end_profiling(session: ort.InferenceSession) -> str:
    """`session.end_profiling()` for a session from `create_session`, with each group named after its operators.

    In a group's events, `op_name` reads like `DynamicQuantV3+QuantMatmulV5` and `nodes` lists the nodes' names.
    """
    path: str = session.end_profiling()
    if not path:
        raise ValueError("the session is not profiling: set enable_profiling in its options")
    groups = [
        part.get_nodes() for part in session.get_provider_graph_assignment_info() if part.ep_name == get_ep_name()
    ]
    events = read_profile(path)
    for event in events:
        details = event.get("args", {})
        if details.get("provider") == get_ep_name():
            # A group's name ends in its place among the assignments.
            nodes = groups[int(event["name"].removesuffix("_kernel_time").rpartition("_")[2])]
            details["op_name"] = "+".join(node.op_type for node in nodes)
            details["nodes"] = [node.name for node in nodes]
    Path(path).write_text(json.dumps(events))
    return path
