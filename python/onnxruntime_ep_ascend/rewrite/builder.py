"""Adds nodes to a graph. Each new value gets its type and shape, and our own nodes are put to the resolver."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from .constants import Array, Tensor, constant_tensor
from .graphs import DOMAIN, produced_by, static_shape
from .shapes import infer_node

_LARGEST_SHARED_CONSTANT = 16  # elements


class Builder:
    """One serves a whole pass over a model, so that equal nodes and constants are made once.

    with builder.at(node):
        replace_value(node.outputs[0], builder.op("Relu", builder.cast(x, ir.DataType.FLOAT)))
    """

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.opset = model.opset_imports.get("", 1)
        self._anchor: ir.Node | None = None
        self._added: list[ir.Node] = []
        self._shared_nodes: dict[Hashable, ir.Node] = {}
        self._constants: dict[Hashable, ir.Value] = {}
        self._suffixes: Counter[str] = Counter()

    @contextmanager
    def at(self, anchor: ir.Node) -> Iterator["Builder"]:
        """New nodes go before `anchor` and are named after it. If the block raises, they are taken out again."""
        outer = self._anchor, self._added
        self._anchor, self._added = anchor, []
        try:
            yield self
        except Exception:
            for node in reversed(self._added):
                assert node.graph is not None
                node.graph.remove(node, safe=True)
            raise
        finally:
            self._anchor, self._added = outer

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: dict[str, Any] | None = None,
        *,
        domain: str = "",
        outputs: int = 1,
        shared: bool = False,
    ) -> ir.Node:
        """Adds a node; with `shared`, an equal one made earlier serves. Attributes that are None are left out."""
        anchor = self._anchor
        assert anchor is not None and anchor.graph is not None, "nodes are added inside `with builder.at(node)`"
        inputs = [self.folded(value) if value is not None and domain == DOMAIN else value for value in inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {name: value for name, value in (attributes or {}).items() if value is not None}
        key = anchor.graph, domain, op_type, tuple(inputs), repr(attributes), outputs
        if shared and (earlier := self._shared_nodes.get(key)) is not None and earlier.graph is not None:
            return earlier

        name = f"{anchor.name}/{op_type}"
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs, name=name)
        for index, value in enumerate(node.outputs):
            value.name = f"{name}_output_{index}"
        anchor.graph.insert_before(anchor, node)
        self._added.append(node)
        infer_node(node, self.opset)
        if shared:
            self._shared_nodes[key] = node
        return node

    def op(self, op_type: str, *inputs: ir.Value | None, domain: str = "", **attributes: Any) -> ir.Value:
        """The output of a new node."""
        return self.node(op_type, inputs, attributes, domain=domain).outputs[0]

    def shared_op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """The output of a standard node that other products may read too. It must not replace a value."""
        return self.node(op_type, inputs, attributes, shared=True).outputs[0]

    def constant(self, content: Array | np.generic | Tensor, name: str = "constant", key: Hashable = None) -> ir.Value:
        """An initializer of the main graph. Give a large one as `constants.lazy_tensor`.

        Small constants with equal content, and large ones with an equal `key`, are stored once.
        """
        tensor: Tensor = ir.Tensor(np.asarray(content)) if isinstance(content, np.ndarray | np.generic) else content
        if tensor.size <= _LARGEST_SHARED_CONSTANT:
            key = tensor.dtype, tuple(tensor.shape.numpy()), tensor.tobytes()
        key = key or id(tensor)
        if (earlier := self._constants.get(key)) is not None and earlier.is_initializer():
            return earlier

        graph = self.model.graph
        stem = name
        while name in graph.initializers:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        graph.initializers.add(value)
        self._constants[key] = value
        return value

    def folded(self, value: ir.Value) -> ir.Value:
        """An initializer in place of a value that nodes compute from constants; any other value itself."""
        tensor = constant_tensor(value)
        if tensor is None:
            return value
        while (node := produced_by(value, "Identity", "Cast", "Reshape")) is not None:
            source = node.inputs[0]
            if source is None or constant_tensor(source) is not tensor:
                break
            value = source
        if value.producer() is None or produced_by(value, "Constant"):
            return value
        return self.constant(tensor, f"{value.name}/folded")

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if value.dtype == dtype else self.shared_op("Cast", value, to=int(dtype))

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if static_shape(value) == tuple(shape):
            return value
        return self.shared_op("Reshape", value, self.integers(*shape))

    def reshape_to(self, value: ir.Value, shape: ir.Value, shared: bool = False) -> ir.Value:
        """To a computed shape. A 0 in it copies that dimension unless Reshape is told not to, from opset 14."""
        attributes = {"allowzero": 1 if self.opset >= 14 else None}
        return self.node("Reshape", [value, shape], attributes, shared=shared).outputs[0]

    def with_axes(
        self, op_type: str, value: ir.Value, axes: Sequence[int], shared: bool = True, **attributes: Any
    ) -> ir.Value:
        """Squeeze, Unsqueeze or a reduction, whose `axes` are an attribute in old opsets and an input in new ones."""
        if self.opset >= (13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.node(op_type, [value, self.integers(*axes)], attributes, shared=shared).outputs[0]
        return self.node(op_type, [value], {"axes": list(axes), **attributes}, shared=shared).outputs[0]

    def zero_point(self, dtype: ir.DataType, shape: Sequence[int] = ()) -> ir.Value:
        """Zeros, for a node that must be given what another left out."""
        return self.constant(np.zeros(shape, dtype.numpy()), "zero_point")

    def integers(self, *numbers: int) -> ir.Value:
        return self.constant(np.array(numbers, np.int64), "integers")
