"""What the report says of the target: the casts that a chip needs, or that a chip would not run the CPU's forms."""

import onnx_ir as ir

from .. import chips
from ..rewrite.graphs import DOMAIN, attribute, produced_by, required_input
from ..rewrite.resolver import call_of
from .recipes import TARGETS

_FLOAT32 = ir.DataType.FLOAT


def target_notes(products: list[ir.Node], target: str) -> list[str]:
    if target != "cpu":
        on_host = [node for node in _quantizers(products) if chips.place(target, *call_of(node)).route == "cpu"]
        note = f"{len(on_host)} activations are quantized on the CPU: the {target}'s DynamicQuantV3 has no MX scales."
        return [note] if on_host else []
    refusing = {
        chip: count
        for chip in TARGETS[1:]
        if (count := sum(chips.place(chip, *call_of(node)).route == "cpu" for node in products))
    }
    counts = ", ".join(f"{count} on the {chip}" for chip, count in refusing.items())
    if refusing:
        return [f"Products in these forms will not run on an NPU ({counts}). --target writes forms that do."]
    rotated = sum(bool(attribute(node, "hadamard_size", 0)) for node in _quantizers(products))
    note = f"The rotated quantizations ({rotated}) will not run on an NPU, only their products. --target avoids them."
    return [note] if rotated else []


def _quantizers(products: list[ir.Node]) -> list[ir.Node]:
    found = (produced_by(node.inputs[0], "DynamicQuantV3", domain=DOMAIN) for node in products)
    return [node for node in dict.fromkeys(found) if node is not None]


def describe_casts(name: str, products: list[ir.Node], x: ir.Value, result: ir.Value) -> dict[ir.Value, str]:
    """The casts around a site's products, each under a value that is the same for the sites that share it."""
    quantized, *residuals = (required_input(node, 0) for node in _quantizers(products))
    steps = [(quantized, "input", x.dtype, quantized.dtype)]
    for residual in residuals:
        codes = required_input(products[0], 0)
        steps += [(codes, "codes", codes.dtype, _FLOAT32), (residual, "residual", _FLOAT32, residual.dtype)]
    steps += [(product.outputs[0], "output", product.outputs[0].dtype, result.dtype) for product in products]
    return {
        value: f"{name}: {what} from {before.numpy()} to {after.numpy()}"
        for value, what, before, after in steps
        if before and after and before != after
    }
