"""What became of each matrix product of a model, and why."""

from dataclasses import asdict, dataclass, field
from typing import Any

import onnx_ir as ir

from .graphs import (
    DOMAIN,
    attribute,
    has_one_element,
    is_copy,
    optional_input,
    rank_of,
    static_dim,
    type_name,
)
from .products import convolution_weight_count, is_weight, second_operand, stored_source, weight_count
from .selection import is_excluded
from .slots import Slot, group_size_of


@dataclass
class ProductReport:
    name: str
    op_type: str  # in the source model
    mode: str  # activation x weight, as in "uint8 dynamic per-tensor x int8 per-channel"
    weights: int  # 0 for a product of two activations
    fused: bool
    reason: str = ""  # why it was left, or a remark on how it was fused
    excluded: bool = False
    error: float | None = None  # after `quantize` with calibration data: the relative error on that data
    share: float = 0  # of the weights of all products and convolutions
    placement: str = ""  # with a target: "npu" or "cpu"
    placement_detail: str = ""


@dataclass
class Report:
    products: list[ProductReport] = field(default_factory=list)
    convolution_weights: int = 0
    target: str | None = None
    notes: list[str] = field(default_factory=list)
    casts: list[str] = field(default_factory=list)  # those that `quantize` added for a target
    changed: bool = False  # whether the graph differs from its source

    def __post_init__(self) -> None:
        self._nodes: list[ir.Node] = []

    def add(self, source: ir.Node, result: ir.Node | None = None, *, mode: str = "", reason: str = "") -> ProductReport:
        """Records a product of the source, with the QuantMatmulV5 that replaces it or the reason why none does."""
        entry = ProductReport(
            name=source.name or "",
            op_type=source.op_type,
            mode=mode or (describe_mode(result) if result else describe_source_mode(source)),
            weights=weight_count(source),
            fused=result is not None,
            reason=reason,
            excluded=is_excluded(source),
        )
        self.products.append(entry)
        self._nodes.append(result or source)
        self.changed |= result is not None and result is not source
        return entry

    def release_nodes(self) -> list[tuple[ProductReport, ir.Node]]:
        """Each entry with its node. The report then no longer keeps the model in memory."""
        nodes, self._nodes = self._nodes, []
        return list(zip(self.products, nodes, strict=True))

    def weigh(self, model: ir.Model) -> None:
        self.convolution_weights = convolution_weight_count(model)
        total = self.convolution_weights + sum(product.weights for product in self.products)
        for product in self.products:
            product.share = product.weights / total if total else 0
        if 2 * self.convolution_weights > total:
            self.notes.append(
                f"This model is mostly convolutions ({self.convolution_weights / total:.0%} of its weights). "
                "They stay with ONNX Runtime, so this provider will not help it much."
            )

    @property
    def fused(self) -> list[ProductReport]:
        return [product for product in self.products if product.fused]

    @property
    def unfused(self) -> list[ProductReport]:
        return [product for product in self.products if not product.fused]

    def require_all_fused(self) -> None:
        """Raises ValueError if a product with weights is left that the user did not exclude."""
        left = [product for product in self.unfused if product.weights and not product.excluded]
        if left:
            raise ValueError(f"products left unfused: {len(left)}. The first is {left[0].name!r}: {left[0].reason}")
        if not self.fused:
            raise ValueError("no product was fused")

    def summary(self) -> str:
        if not self.products:
            return "The model has no matrix products."
        share = sum(product.share for product in self.fused)
        return f"Fused {len(self.fused)} of {len(self.products)} matrix products, with {share:.0%} of the weights."

    def to_dict(self) -> dict[str, Any]:
        return {"summary": self.summary(), "fused": len(self.fused), "unfused": len(self.unfused), **asdict(self)}


def describe_mode(product: ir.Node) -> str:
    """The formats and granularities of a QuantMatmulV5's operands."""
    group = group_size_of(product).k
    sides = []
    for side, lines in enumerate(("per-token", "per-channel")):
        codes, scale = product.inputs[side], optional_input(product, Slot.X1_SCALE + side)
        words = ["hifloat8" if attribute(product, "hifloat8", 0) else type_name(codes)]
        source = None if codes is None else codes.producer()
        if source is not None and source.op_identifier()[:2] == (DOMAIN, "DynamicQuantV3"):
            granularity = attribute(source, "quant_mode", "pertoken").replace("per", "per-", 1)
            words.append("dynamic rotated" if attribute(source, "hadamard_size", 0) else "dynamic")
        elif scale is None or has_one_element(scale):
            granularity = "per-tensor"
        else:
            several = (rank_of(scale) or 0) > 1 and (side or static_dim(scale, -1) != 1)
            granularity = "per-group" if group and several else lines
        if type_name(scale) in ("uint8", "float8_e8m0fnu"):
            granularity = "MX"
        words.append(f"groups of {group}" if granularity == "per-group" else granularity)
        sides.append(" ".join(words))
    return " x ".join(sides)


def describe_source_mode(product: ir.Node) -> str:
    """The formats in which a product of another domain gets its operands."""
    first = optional_input(product, 0)
    if product.op_type == "MatMulNBits":
        return f"{type_name(first)} x int{attribute(product, 'bits', 4)} groups of {attribute(product, 'block_size')}"
    return f"{_stored_format(first)} x {_stored_format(second_operand(product))}"


def _stored_format(value: ir.Value | None) -> str:
    source = value
    while source is not None and (node := source.producer()) is not None and node.inputs:
        source = node.inputs[0]
        if node.op_type.endswith("DequantizeLinear"):
            return type_name(source)
        if node.op_type not in ("Cast", "Transpose", "Reshape") and not is_copy(node):
            break
    return type_name(stored_source(value) if is_weight(value) else value)
