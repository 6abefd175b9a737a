from .console import JsonOption, OutputOption, progress
from .reports import (
    ExcludeOption,
    IncludeOption,
    LayersOption,
    SourceArgument,
    StrictOption,
    TargetOption,
    print_report,
)


def fuse(
    source: SourceArgument,
    output: OutputOption,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    layers: LayersOption = True,
    target: TargetOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Rewrite a quantized model for this provider, keeping its arithmetic."""
    with progress("Starting") as update:
        from .. import fusion

        report = fusion.fuse(
            source,
            output,
            include=include,
            exclude=exclude,
            layers=layers,
            target=target,
            strict=strict,
            progress=update,
        )
    print_report(report, as_json)
