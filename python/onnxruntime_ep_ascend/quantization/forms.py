"""The nodes that carry out a plan, for the CPU or in a chip's native forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import onnx_ir as ir

from .. import chips, operands
from ..rewrite.builder import Builder
from ..rewrite.constants import Array, Tensor, lazy_tensor
from ..rewrite.emission import Dynamic, Quantized, emit_dynamic_quant, emit_product, product_behind
from ..rewrite.graphs import Unfusable, rank_of, required_input
from ..rewrite.products import stored_source
from ..rewrite.resolver import call_of
from ..rewrite.slots import Slot
from .planning import Plan
from .recipes import Recipe
from .sites import Site, swap_last_axes
from .weights import Encoded, Term, encode

_FLOAT32 = ir.DataType.FLOAT
# The vendor's A8W4 has k first.
_A8W4_PACKING: dict[str, tuple[Callable[[Array], Array], ir.DataType]] = {
    "codes": (lambda codes: operands.pack_int4(codes.T), ir.DataType.INT32),
    "scale": (lambda scale: operands.pack_scale(scale.T), ir.DataType.UINT64),
}


@dataclass(frozen=True)
class Emitted:
    result: ir.Value  # stands for the product's output
    products: list[ir.Node]


class Emitter:
    def __init__(self, builder: Builder, target: str, scratch: Path) -> None:
        self._builder, self._scratch = builder, scratch
        self._chip = None if target == "cpu" else target

    def emit(self, site: Site, plan: Plan) -> Emitted | None:
        """Uses the first recipe that the operators and the target take, and drops those before it from the plan."""
        while plan.recipes:
            try:
                with self._builder.at(site.product.node):
                    return self._emit(site, plan, plan.recipes[0])
            except Unfusable as refusal:
                plan.move_up(str(refusal))
        return None

    def _emit(self, site: Site, plan: Plan, recipe: Recipe) -> Emitted:
        builder, product = self._builder, site.product
        if recipe.reuses_weight:
            assert isinstance(site.weight, Quantized)
            weights, multipliers, drift = [site.weight], None, None
        else:
            encoded = self._encoded(site, plan, recipe)
            weights = [self._weight(site, recipe, term) for term in encoded.terms]
            multipliers, drift = plan.smoothing_for(recipe).multipliers, encoded.drift
        activation = self._activation(site, recipe, multipliers)
        pairs = [(activation, weight) for weight in weights]
        if recipe.activation_residual:
            pairs.append((self._residual(site.x, activation), weights[0]))

        # The model's bias joins the product's own where nothing comes between them.
        early = product.alpha == 1 and not site.mirrored
        bias = self._bias(product.bias if early else None, drift if len(site.shape) == 2 else None)
        out_type = plan.half_type if self._chip and recipe.activation == "int8" else product.out_type
        parts = [emit_product(builder, *pairs[0], None if recipe.packed else bias, out_type)]
        parts += [emit_product(builder, *pair, None, out_type) for pair in pairs[1:]]
        nodes = [product_behind(part) for part in parts]
        if recipe.packed:
            self._add_y_offset(nodes[0], site, recipe)
        for node in nodes:
            self._check_native(node)

        result = reduce(lambda a, b: builder.op("Add", a, b), (builder.cast(p, product.out_type) for p in parts))
        if recipe.packed:  # a mode without a bias
            result = self._plus(result, bias)
        if site.mirrored:
            result = swap_last_axes(builder, result, shared=False)
        if product.alpha != 1:
            result = builder.op("Mul", result, builder.constant(np.array(product.alpha, product.out_type.numpy())))
        result = self._plus(result, None if early else product.bias)
        return Emitted(product.epilogue(result) if product.epilogue else result, nodes)

    def _encoded(self, site: Site, plan: Plan, recipe: Recipe) -> Encoded:
        *batch, n, k = site.shape
        if recipe.packed and (batch or k % recipe.group or n % 8):
            raise Unfusable(f"the {self._chip}'s int4 needs a matrix with k a multiple of {recipe.group} and n of 8")
        if recipe.activation == "float4_e2m1fn" and k % 2:
            raise Unfusable("FP4 activations need an even k")
        if recipe not in plan.encodings:
            plan.encodings[recipe] = encode(site.matrix(), recipe, plan.smoothing_for(recipe), self._scratch)
        return plan.encodings[recipe]

    def _weight(self, site: Site, recipe: Recipe, term: Term) -> Quantized:
        *batch, n, k = site.shape
        group = recipe.group_for(k)
        stem = (stored_source(site.stored) or site.stored).name

        def constant(name: str, source: Tensor, shape: Sequence[int]) -> ir.Value:
            pack, dtype = _A8W4_PACKING[name] if recipe.packed else (np.asarray, source.dtype)
            tensor = lazy_tensor(lambda: pack(source.numpy()).reshape(shape), dtype, shape)
            return self._builder.constant(tensor, f"{stem}/{name}", id(source))

        if recipe.packed:
            codes, scale = constant("codes", term.codes, [k, n // 8]), constant("scale", term.scale, [k // group, n])
            return Quantized(codes, scale, group=group)
        grid = (*batch, n, *term.scale.shape.numpy()[1:]) if group or batch else (n,)
        codes, scale = constant("codes", term.codes, site.shape), constant("scale", term.scale, grid)
        zero_point = None if term.zero_point is None else constant("zero_point", term.zero_point, grid)
        return Quantized(codes, scale, zero_point, True, group, recipe.weight == "hifloat8")

    def _activation(self, site: Site, recipe: Recipe, multipliers: Array | None) -> Dynamic:
        on_chip = self._chip is not None and not recipe.microscaled
        group = 0 if on_chip else recipe.group_for(site.k)
        # A chip quantizes 16-bit values. bfloat16 cannot overflow, and its rounding is lost in that to 8 bits.
        x = self._builder.cast(site.x, ir.DataType.BFLOAT16) if on_chip and site.x.dtype == _FLOAT32 else site.x
        smooth_scales = None
        if multipliers is not None:
            stored = multipliers.astype(x.dtype.numpy()) if on_chip and x.dtype else multipliers
            smooth_scales = self._builder.constant(stored, f"{site.name}/smooth_scales", (x.dtype, id(multipliers)))
        return Dynamic(
            x,
            recipe.activation,
            recipe.symmetric,
            quant_mode="pergroup" if group else "pertoken",
            group=group,
            scale_type="float8_e8m0fnu" if recipe.microscaled else None,
            scale_rounding=recipe.scale_rounding,
            smooth_scales=smooth_scales,
            hadamard_size=recipe.hadamard_size_for(site.k),
        )

    def _residual(self, x: ir.Value, activation: Dynamic) -> Dynamic:
        """What quantizing per token leaves of the smoothed activation."""
        builder = self._builder
        if (rank_of(x) or 0) < 2:
            raise Unfusable("its activation is not known to be a matrix")
        quantized = emit_dynamic_quant(builder, activation)
        steps = builder.shared_op("Unsqueeze", quantized.scale, builder.integers(-1))
        rounded = builder.shared_op("Mul", builder.cast(quantized.codes, _FLOAT32), steps)
        exact = builder.cast(x, _FLOAT32)
        if activation.smooth_scales is not None:
            exact = builder.shared_op("Mul", exact, builder.cast(activation.smooth_scales, _FLOAT32))
        return Dynamic(builder.cast(builder.shared_op("Sub", exact, rounded), activation.x.dtype or _FLOAT32))

    def _bias(self, bias: ir.Value | None, drift: Array | None) -> ir.Value | None:
        bias = None if bias is None else self._builder.cast(bias, _FLOAT32)
        return bias if drift is None else self._plus(self._builder.constant(drift, "drift"), bias)

    def _plus(self, value: ir.Value, addend: ir.Value | None) -> ir.Value:
        if addend is None:
            return value
        return self._builder.op("Add", value, self._builder.cast(addend, value.dtype or _FLOAT32))

    def _add_y_offset(self, node: ir.Node, site: Site, recipe: Recipe) -> None:
        codes, scale = (required_input(node, index).const_value for index in (Slot.X2, Slot.X2_SCALE))
        assert codes is not None and scale is not None
        tensor = lazy_tensor(
            lambda: operands.y_offset(codes.numpy(), scale.numpy(), group_size=recipe.group), _FLOAT32, site.shape[:1]
        )
        node.resize_inputs(Slot.Y_OFFSET + 1)
        node.replace_input_with(
            Slot.Y_OFFSET, self._builder.constant(tensor, f"{site.name}/y_offset", (id(codes), "y_offset"))
        )

    def _check_native(self, node: ir.Node) -> None:
        if self._chip and (placement := chips.place(self._chip, *call_of(node))).route != "native":
            raise Unfusable(placement.reason)
