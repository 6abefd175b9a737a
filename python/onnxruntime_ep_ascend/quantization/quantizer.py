"""`quantize`: calibrate, plan, measure, and write."""

import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..fusion import fuse_product, walk_products
from ..fusion.finishing import finish
from ..progress import Progress, no_progress
from ..rewrite.files import ModelSource, check_destination, save_model
from ..rewrite.graphs import replace_value
from ..rewrite.report import Report
from ..rewrite.selection import Patterns
from . import recipes
from .attention import round_attention
from .calibration import gather_statistics, measure_errors
from .channels import feeds_attention
from .embeddings import quantize_embeddings
from .forms import Emitted, Emitter
from .notes import describe_casts, target_notes
from .opening import Opened, open_model
from .planning import Plan, make_plans
from .samples import Calibration, Reservoir, read_samples
from .sites import Site

_SAMPLES_FOR_ERRORS = 16


def quantize(
    src: ModelSource,
    dst: str | os.PathLike[str],
    scheme: str = "w8a8",
    calibration: Calibration | None = None,
    *,
    target: str | None = "cpu",
    group_size: int | None = None,
    error_budget: float | None = None,
    embeddings: bool = False,
    float32_attention: bool = False,
    include: Patterns = None,
    exclude: Patterns = None,
    layers: bool = True,
    strict: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Writes `src` to `dst` with its weights and activations quantized, and reports on every matrix product.

    Args:
        src: A path or an `onnx.ModelProto`, float or already quantized. It is never changed.
        dst: Where to write. The file appears whole or not at all.
        scheme: "w8a8", "w4a8", "fp8", "hifloat8", "mxfp8" or "mxfp4".
        calibration: Feeds, .npz files or folders of them, singly or in an iterable; or a CalibrationDataReader.
        target: "cpu", or the chip whose native forms to write: "a2", "a3" or "950".
        group_size: How many elements along k share a scale, in w8a8 and w4a8 for the CPU. 0 is a whole row.
        error_budget: With calibration, the relative error past which a product goes to higher precision.
        embeddings: Also store embedding tables in 8 bits.
        float32_attention: Keep the products of attention in float32, where they would round to bfloat16.
        include: Quantize only these products: names, shell-style wildcards or operator types.
        exclude: Leave these nodes as they are.
        layers: Also fuse attention, norms and activations around the products.
        strict: Raise ValueError, and write nothing, if a product with weights is left that was not excluded.
        progress: Called with a description, the steps done and the steps in all.
    """
    target = target or "cpu"
    ladder = recipes.ladder(scheme, target, group_size)
    if error_budget is not None and calibration is None:
        raise ValueError("an error budget needs calibration data to measure the errors on")
    if error_budget is not None and not error_budget > 0:
        raise ValueError(f"the error budget is {error_budget}: give a positive fraction, such as 0.02")
    reopen = partial(open_model, src, _reusable(include), _reusable(exclude), target)

    progress("Reading", 0, None)
    opened = reopen(calibration is not None)
    check_destination(opened.builder.model, dst)
    for site in opened.sites:
        site.check_finite()

    # Beside the output, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(prefix=".ort-ascend-", dir=Path(dst).parent) as folder:
        scratch = Path(folder)
        if calibration is None:
            plans = make_plans(opened.sites, ladder, {}, progress)
        else:
            kept = Reservoir(scratch, _SAMPLES_FOR_ERRORS)
            samples = read_samples(calibration, opened.inputs)
            statistics = gather_statistics(opened.builder, opened.sites, samples, kept, scratch, progress)
            opened = reopen(False)
            plans = make_plans(opened.sites, ladder, statistics, progress)
            budgets = [error_budget or _default_budget(site, scheme, target) for site in opened.sites]
            _meet_budget(partial(reopen, True), plans, budgets, target, kept, scratch, progress)

        report = _rewrite(opened, plans, target, scratch, progress)
        if embeddings:
            report.notes.append(f"Embedding tables stored in 8 bits: {quantize_embeddings(opened.builder, scratch)}.")
        model = opened.builder.model
        finish(model, report, layers=layers, target=None if target == "cpu" else target, progress=progress)
        if opened.sites and not float32_attention:
            round_attention(model)
        if strict:
            report.require_all_fused()
        save_model(model, dst, progress)
    return report


def _reusable(patterns: Patterns) -> Patterns:
    return list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else patterns


def _default_budget(site: Site, scheme: str, target: str) -> float:
    if scheme == "w8a8" and target != "cpu" and feeds_attention(site.product.output):
        return recipes.ATTENTION_BUDGET_ON_CHIP
    return recipes.ERROR_BUDGETS[scheme]


def _meet_budget(
    reopen: Callable[[], Opened],
    plans: list[Plan],
    budgets: list[float],
    target: str,
    samples: Reservoir,
    scratch: Path,
    progress: Progress,
) -> None:
    """Measures every product, then again each one that had to go up a step, until all are within the budget."""
    indices = list(range(len(plans)))
    while indices:
        opened = reopen()
        pending = {index: (opened.sites[index], plans[index]) for index in indices}
        measure_errors(opened.builder, Emitter(opened.builder, target, scratch), pending, samples, scratch, progress)
        indices = []
        for index, (site, plan) in pending.items():
            # A quantized source is itself rough, so a difference from it is no measure of harm.
            if plan.error is not None and plan.error > budgets[index] and site.is_float:
                plan.move_up(f"its error in {plan.recipes[0]} was {plan.error:.1%}, over the budget")
                indices += [index] if plan.recipes else []


def _rewrite(opened: Opened, plans: list[Plan], target: str, scratch: Path, progress: Progress) -> Report:
    builder, report = opened.builder, Report(notes=list(opened.notes), changed=bool(opened.notes))
    emitter = Emitter(builder, target, scratch)
    outcomes: dict[object, tuple[Plan, Emitted | None]] = {}
    casts: dict[object, str] = {}
    # Backwards, because a site may read the output of the one before it, which is about to be replaced.
    for done, (site, plan) in enumerate(reversed(list(zip(opened.sites, plans, strict=True)))):
        progress("Quantizing", done, len(plans))
        emitted = emitter.emit(site, plan)
        outcomes[site.product.node] = plan, emitted
        if emitted:
            casts.update(reversed(describe_casts(site.name, emitted.products, site.x, emitted.result).items()))
            replace_value(site.product.output, emitted.result)
            emitted.products[0].name = site.name
            emitted.products[0].metadata_props.update(site.product.node.metadata_props)
    report.casts = list(reversed(casts.values()))

    products = [node for _, emitted in outcomes.values() if emitted for node in emitted.products]
    new = set(products)
    for node in walk_products(builder, report, progress):
        if node in outcomes:
            plan, emitted = outcomes[node]
            entry = report.add(node, emitted.products[0] if emitted else None, reason=plan.remark)
            entry.error = plan.error
            if emitted and len(emitted.products) > 1:
                entry.mode += f", {len(emitted.products)} products with residuals"
        elif node in opened.refusals:
            report.add(node, reason=opened.refusals[node])
        elif node not in new:
            fuse_product(builder, node, report)
    report.notes += target_notes(products, target)
    return report
