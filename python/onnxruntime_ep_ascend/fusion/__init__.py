"""`fuse` and `inspect`: the quantized products of a model become our operators, with the model's own arithmetic."""

import os
from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from ..progress import Progress, no_progress
from ..rewrite.builder import Builder
from ..rewrite.cleanup import prepare
from ..rewrite.constants import constant_tensor
from ..rewrite.dialects import respell_quantizer
from ..rewrite.emission import Plain, Quantized
from ..rewrite.files import ModelSource, check_destination, load_model, save_model
from ..rewrite.graphs import DOMAIN, Unfusable
from ..rewrite.matching import read_product
from ..rewrite.opsets import raise_opset
from ..rewrite.products import is_product, is_weight, second_operand
from ..rewrite.replacement import Product, replace_product
from ..rewrite.report import Report
from ..rewrite.selection import Patterns, select_nodes
from ..rewrite.shapes import refresh_outputs
from ..rewrite.spelled_out import recover_weight
from ..rewrite.tensorrt import standard_opset
from .finishing import check_target, finish


def fuse(
    src: ModelSource,
    dst: str | os.PathLike[str],
    *,
    include: Patterns = None,
    exclude: Patterns = None,
    layers: bool = True,
    target: str | None = None,
    strict: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Writes `src` to `dst` with its quantized products fused, and reports on every matrix product.

    Args:
        src: A path or an `onnx.ModelProto`. It is never changed.
        dst: Where to write. The file appears whole or not at all.
        include: Fuse only these products: names, shell-style wildcards or operator types.
        exclude: Leave these nodes as they are.
        layers: Also fuse attention, norms and activations around the products.
        target: A chip, such as "a2", "a3" or "950", for which the report says where each product would run.
        strict: Raise ValueError, and write nothing, if a product with weights is left that was not excluded.
        progress: Called with a description, the steps done and the steps in all.
    """
    progress("Reading", 0, None)
    model = load_model(src)
    check_destination(model, dst)
    report = fuse_model(model, include=include, exclude=exclude, layers=layers, target=target, progress=progress)
    if strict:
        report.require_all_fused()
    save_model(model, dst, progress)
    return report


def inspect(
    src: ModelSource,
    *,
    include: Patterns = None,
    exclude: Patterns = None,
    layers: bool = True,
    target: str | None = None,
    progress: Progress = no_progress,
) -> Report:
    """The report that `fuse` would give, without writing anything."""
    progress("Reading", 0, None)
    model = load_model(src)
    return fuse_model(model, include=include, exclude=exclude, layers=layers, target=target, progress=progress)


def fuse_model(
    model: ir.Model,
    *,
    include: Patterns = None,
    exclude: Patterns = None,
    layers: bool = True,
    target: str | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Fuses a loaded model in place."""
    check_target(target)
    builder, report = begin(model, include, exclude), Report()
    for node in walk_products(builder, report, progress):
        fuse_product(builder, node, report)
    finish(model, report, layers=layers, target=target, progress=progress)
    return report


def begin(model: ir.Model, include: Patterns = None, exclude: Patterns = None) -> Builder:
    raise_opset(model, standard_opset(model), required=False)
    prepare(model)
    select_nodes(model, include, exclude)
    return Builder(model)


def walk_products(builder: Builder, report: Report, progress: Progress = no_progress) -> Iterator[ir.Node]:
    """The products in execution order. Other tools' quantizers are respelled on the way to each."""
    nodes = list(builder.model.graph.all_nodes())
    for done, node in enumerate(nodes):
        refresh_outputs(node, builder.opset)
        if is_product(node):
            progress("Fusing products", done, len(nodes))
            yield node
        else:
            report.changed |= respell_quantizer(builder, node)


def fuse_product(builder: Builder, node: ir.Node, report: Report) -> None:
    """Replaces one product if its arithmetic can be kept, and reports on it either way."""
    if node.domain == DOMAIN:
        report.add(node, node, reason="already fused")
        return
    try:
        with builder.at(node):
            product = _fusable(builder, read_product(builder, node))
            report.add(node, replace_product(builder, product), reason=_remark(product))
    except Unfusable as refusal:
        report.add(node, reason=str(refusal))


def _fusable(builder: Builder, product: Product) -> Product:
    """Refuses a product that fusing would not speed up, or could not keep exact."""
    x1, x2 = product.x1, product.x2
    fed_weight = isinstance(x2, Quantized) and x2.codes.is_graph_input()
    if not is_weight(second_operand(product.node)) and not fed_weight:
        on_left = is_weight(product.node.inputs[0])
        raise Unfusable("its weight is the first operand" if on_left else "both operands are activations")
    for operand in x2, x1:
        if isinstance(operand, Plain) and operand.reason:
            raise Unfusable(operand.reason)
    if isinstance(x1, Plain):
        what = "it is not quantized" if isinstance(x2, Plain) else "only its weight is quantized"
        raise Unfusable(f"{what}; see `ort-ascend quantize`")
    if isinstance(x2, Plain):
        recovered = recover_weight(builder, x2.value, x2.transposed)
        if recovered is None:
            raise Unfusable("only its activation is quantized; see `ort-ascend quantize`")
        return replace(product, x2=recovered)
    return product


def _remark(product: Product) -> str:
    constant = isinstance(product.x2, Quantized) and constant_tensor(product.x2.codes) is not None
    return "" if constant else "its weight can be fed as an input, so it is packed in every run"
