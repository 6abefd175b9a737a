"""Ways to run a call, and to compare what comes back."""

import numpy as np

import onnxruntime_ep_ascend as oea
from onnxruntime_ep_ascend import _native, nodes
from tests.sessions import options

THREAD_COUNTS = (1, 2, 7)
WEIGHT_INPUTS = ("x2", "x2_scale", "x2_zero_point", "x2_offset", "y_scale", "y_offset", "bias")
WEIGHT_ATTRIBUTES = ("transpose_x2", "group_size", "hifloat8", "x2_format", "n")


def multiply(call, threads=1):
    return oea.quant_matmul(**call.inputs, **call.attributes, threads=threads)


def multiply_packed(call, threads=1):
    arguments = call.inputs | call.attributes
    of_weight = {name: arguments.pop(name) for name in WEIGHT_INPUTS + WEIGHT_ATTRIBUTES if name in arguments}
    return oea.quant_matmul(x2=oea.PackedWeight(**of_weight), **arguments, threads=threads)


def run_operator(op_type, inputs, operands=(), threads=1, **attributes):
    """Any operator, with its inputs by name."""
    slots = [inputs.get(name) for name in _native.describe_node(op_type, attributes)[1]]
    return _native.run(op_type, attributes, [*slots, *operands], threads)


def create_session(model, threads=1):
    settings = options(intra_op_num_threads=threads)
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return oea.create_session(model, settings, device="cpu")


def run_graph(graph_nodes, feeds, constants, outputs, threads=1):
    """Runs nodes in a session that learns the sizes of its inputs only at the run."""
    inputs = {name: (array.dtype, [None] * array.ndim) for name, array in feeds.items()}
    return oea.run(create_session(nodes.make_model(graph_nodes, inputs, outputs, constants), threads), feeds)


def assert_same_bits(got, want, context=""):
    got, want = (value if isinstance(value, tuple | list) else [value] for value in (got, want))
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), str(context)
        assert np.ascontiguousarray(a).tobytes() == np.ascontiguousarray(b).tobytes(), f"bits differ: {context}"
