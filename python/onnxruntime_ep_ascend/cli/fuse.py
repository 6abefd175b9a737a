from .console import progress
from .options import (
    ExcludeOption,
    IncludeOption,
    JsonOption,
    LayersOption,
    OutputOption,
    SourceArgument,
    StrictOption,
    TargetOption,
)
from .reports import print_report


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
