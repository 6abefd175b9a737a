"""The rewriter's view of a QuantMatmulV5 node is the operator's own."""

import onnx_ir as ir

from onnxruntime_ep_ascend import _native, operands
from onnxruntime_ep_ascend.rewrite.slots import Slot, group_size_of


def test_slots_are_the_operators_inputs_in_order():
    assert [Slot[name.upper()] for name in _native.describe_node("QuantMatmulV5", {})[1]] == list(range(len(Slot)))


def test_group_size_is_read_as_it_is_packed():
    node = ir.node("QuantMatmulV5", [], {"group_size": operands.group_size(m=1, n=128, k=65535)})
    assert group_size_of(node)._asdict() == {"m": 1, "n": 128, "k": 65535}
