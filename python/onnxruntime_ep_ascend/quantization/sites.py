"""The products that `quantize` rewrites, each brought to one form: a float activation times a matrix [n, k]."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ..rewrite.builder import Builder
from ..rewrite.codes import dequantize_linear
from ..rewrite.constants import Array, constant_array, constant_tensor
from ..rewrite.emission import Dynamic, Plain, Quantized
from ..rewrite.graphs import (
    DOMAIN,
    FLOAT_TYPES,
    Unfusable,
    attribute,
    last_axes_swapped,
    rank_of,
    required_input,
    static_shape,
)
from ..rewrite.matching import read_product
from ..rewrite.products import is_product, stored_source
from ..rewrite.replacement import Product
from ..rewrite.shapes import refresh_outputs


@dataclass(frozen=True, eq=False)
class Site:
    product: Product
    x: ir.Value
    weight: Plain | Quantized
    mirrored: bool = False  # the model has weight @ x, which is computed as its transpose

    @property
    def name(self) -> str:
        return self.product.node.name or ""

    @property
    def is_float(self) -> bool:
        return isinstance(self.weight, Plain)

    @property
    def stored(self) -> ir.Value:
        return self.weight.value if isinstance(self.weight, Plain) else self.weight.codes

    @cached_property  # a model that has been saved no longer knows the shapes that were inferred
    def shape(self) -> tuple[int, ...]:
        """[..., n, k]."""
        *batch, rows, columns = static_shape(self.stored) or ()
        return (*batch, rows, columns) if self.weight.transposed else (*batch, columns, rows)

    @property
    def k(self) -> int:
        return self.shape[-1]

    @property
    def weight_key(self) -> Hashable:
        """Equal for products that multiply by the same matrix."""
        value, transposed = self.stored, self.weight.transposed
        while (node := value.producer()) is not None and isinstance(self.weight, Plain):
            if node.op_type == "Transpose" and rank_of(value) == 2 and attribute(node, "perm", [1, 0])[0] == 1:
                transposed = not transposed
            elif node.op_type != "Identity":
                break
            value = required_input(node, 0)
        return value, transposed, None if isinstance(self.weight, Plain) else self.weight

    def matrix(self) -> Array:
        """The weight's values as [n, k], with the matrices of a batch one below the other."""
        values = constant_array(self.stored)
        assert values is not None
        if isinstance(weight := self.weight, Quantized):
            scale, zero_point = constant_array(weight.scale), constant_array(weight.zero_point)
            k_axis, n_axis = (-1, -2) if weight.transposed else (-2, -1)
            axis = k_axis if weight.group else n_axis
            values = dequantize_linear(values, np.ones(1) if scale is None else scale, zero_point, axis, weight.group)
        return (values if self.weight.transposed else values.swapaxes(-1, -2)).reshape(-1, self.k)

    def check_finite(self) -> None:
        numbers = [self.stored] if isinstance(self.weight, Plain) else [self.weight.scale, self.weight.zero_point]
        for value in numbers:
            check_finite(value, f"of {self.name!r}")


def check_finite(value: ir.Value | None, owner: str) -> None:
    array = constant_array(value)
    if value is not None and array is not None and not (finite := np.isfinite(array)).all():
        what = "NaN" if np.isnan(array[~finite]).any() else "infinity"
        name = (stored_source(value) or value).name
        raise ValueError(f"the weight {name!r} {owner} holds {what}: fix it, or exclude the node")


def find_sites(builder: Builder) -> tuple[list[Site], dict[ir.Node, str]]:
    """The sites in execution order, and why each other float product is none. The rest are for `fuse`."""
    sites, refusals = [], {}
    for node in list(builder.model.graph.all_nodes()):
        refresh_outputs(node, builder.opset)
        if not is_product(node) or node.domain == DOMAIN:
            continue
        product = None
        try:
            with builder.at(node):
                product = read_product(builder, node)
                if site := _read_site(builder, product):
                    sites.append(site)
        except Unfusable as refusal:
            if product is not None:
                refusals[node] = str(refusal)
    return sites, refusals


def _read_site(builder: Builder, product: Product) -> Site | None:
    x1, x2 = product.x1, product.x2
    if isinstance(x1, Plain) and isinstance(x2, Plain) and _is_constant(x1.value) and not _is_constant(x2.value):
        x = x2.value if x2.transposed else swap_last_axes(builder, x2.value)
        return _checked(Site(product, x, Plain(x1.value, transposed=True), mirrored=True))
    if not _is_usable(x2):
        return None
    if product.bias is not None and product.bias.dtype == ir.DataType.INT32:  # counted in the activation's old scale
        return None
    if isinstance(x1, Plain):
        x = x1.value
    elif isinstance(x1, Dynamic) and x1.dst_type in ("int8", "uint8") and x1.scale_type is None:
        x = x1.x if x1.smooth_scales is None else builder.shared_op("Mul", x1.x, x1.smooth_scales)
    elif isinstance(x2, Plain):  # the activation keeps the rounding that the model gives it
        x = required_input(product.node, 0)
        x = swap_last_axes(builder, x) if attribute(product.node, "transA", 0) else x
    else:
        return None
    return _checked(Site(product, x, x2))


def _is_usable(weight: Plain | Quantized) -> bool:
    if isinstance(weight, Plain):
        return _is_constant(weight.value)
    float_scale = weight.scale is None or weight.scale.dtype in FLOAT_TYPES
    parts = weight.codes, weight.scale, weight.zero_point
    return float_scale and not weight.hifloat8 and all(part is None or _is_constant(part) for part in parts)


def _is_constant(value: ir.Value) -> bool:
    return constant_tensor(value) is not None


def _checked(site: Site) -> Site:
    if site.product.out_type not in FLOAT_TYPES:
        raise Unfusable(f"it multiplies {site.product.out_type.name.lower()} values")
    shape = static_shape(site.stored)
    if shape is None or len(shape) < 2 or not math.prod(shape):
        raise Unfusable("its weight is a vector or is empty")
    site.x.dtype = site.x.dtype or site.product.out_type
    return site


def swap_last_axes(builder: Builder, value: ir.Value, shared: bool = True) -> ir.Value:
    rank = rank_of(value)
    if rank is None or rank < 2:
        raise Unfusable("its weight is the first operand, and the second is not known to be a matrix")
    return builder.node("Transpose", [value], {"perm": last_axes_swapped(rank)}, shared=shared).outputs[0]


def families(sites: list[Site]) -> list[list[int]]:
    """Indices of the sites that are linked by reading one activation or one weight, and so need one smoothing."""
    leaders = list(range(len(sites)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = index = leaders[leaders[index]]
        return index

    first_reader: dict[Hashable, int] = {}
    for index, site in enumerate(sites):
        for key in (site.x, site.k), site.weight_key:
            leaders[leader(index)] = leader(first_reader.setdefault(key, index))
    grouped: dict[int, list[int]] = {}
    for index in range(len(sites)):
        grouped.setdefault(leader(index), []).append(index)
    return list(grouped.values())
