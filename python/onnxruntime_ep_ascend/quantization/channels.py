"""What the graph tells of an activation and its channels before any run."""

import numpy as np
import onnx_ir as ir

from ..rewrite.constants import Array, constant_tensor
from ..rewrite.graphs import attribute, optional_input, varies_only_along
from ..rewrite.products import is_product, weight_count

# The inputs that hold a norm's gain and bias.
_NORMS = {
    "LayerNormalization": (1, 2),
    "SimplifiedLayerNormalization": (1,),
    "RMSNormalization": (1,),
    "SkipLayerNormalization": (2, 3),
    "SkipSimplifiedLayerNormalization": (2,),
    "EmbedLayerNormalization": (5, 6),
    "Normalize": (1, 2),
}
_KEEPS_CHANNELS = {"Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather"}
_LONGEST_CHAIN = 8
_STEPS_TO_ATTENTION = 12  # rotary embeddings, a cache and grouped heads lie between


def _origin(value: ir.Value) -> ir.Value:
    """The value before the steps that only pick or regroup tokens."""
    for _ in range(_LONGEST_CHAIN):
        node = value.producer()
        if node is None or node.op_type not in _KEEPS_CHANNELS or node.inputs[0] is None:
            break
        if node.op_type == "Gather" and attribute(node, "axis", 0) == -1:
            break
        value = node.inputs[0]
    return value


def is_model_input(value: ir.Value) -> bool:
    return _origin(value).is_graph_input()


def feeds_attention(value: ir.Value) -> bool:
    """Whether the value goes on into a product of two activations, without meeting a weight first."""
    values = {value}
    for _ in range(_STEPS_TO_ATTENTION):
        readers = {node for value in values for node in value.consumers() if node.op_type != "Shape"}
        if any(is_product(node) and not weight_count(node) for node in readers):
            return True
        values = {output for node in readers if not is_product(node) for output in node.outputs}
    return False


def channel_sizes(value: ir.Value | None, k: int, depth: int = 0) -> Array | None:
    """The expected magnitude of each channel, if the value comes from a norm, whether one operator or spelled out."""
    node = None if value is None or depth > _LONGEST_CHAIN else (value := _origin(value)).producer()
    if node is None or value is not node.outputs[0]:
        return None
    if node.op_type in _NORMS:
        vectors = [_vector(optional_input(node, index), k) for index in _NORMS[node.op_type]]
        known = [vector for vector in vectors if vector is not None]
        return None if vectors[0] is None else np.hypot.reduce(known, initial=0)
    if node.op_type not in ("Mul", "Add"):
        return None
    for source, operand in node.inputs, node.inputs[::-1]:
        if (vector := _vector(operand, k)) is None:
            continue
        sizes = channel_sizes(source, k, depth + 1)
        if node.op_type == "Mul":
            return vector if sizes is None else vector * sizes
        return None if sizes is None else np.hypot(vector, sizes)
    return None


def _vector(value: ir.Value | None, k: int) -> Array | None:
    tensor = constant_tensor(value)
    if value is None or tensor is None or tensor.size != k or not varies_only_along(value, -1):
        return None
    magnitudes: Array = np.abs(tensor.numpy().astype(np.float64)).reshape(k)
    return magnitudes if np.isfinite(magnitudes).all() else None
