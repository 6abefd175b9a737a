from .console import progress
from .options import ExcludeOption, IncludeOption, JsonOption, LayersOption, SourceArgument, StrictOption, TargetOption
from .reports import print_report


def inspect(
    source: SourceArgument,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    layers: LayersOption = True,
    target: TargetOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """List a model's matrix products, and what `fuse` would do with each."""
    with progress("Starting") as update:
        from .. import fusion

        report = fusion.inspect(source, include=include, exclude=exclude, layers=layers, target=target, progress=update)
    print_report(report, as_json)
    if strict:
        report.require_all_fused()
