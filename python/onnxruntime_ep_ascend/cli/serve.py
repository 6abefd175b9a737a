"""`ort-ascend serve`"""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..serving.settings import Settings
from .console import print_json, print_line, print_table, progress
from .options import DeviceOption, JsonOption

if TYPE_CHECKING:
    from ..serving.model import ServedModel
    from ..serving.server import Addresses


def serve(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL", help="ONNX files, fused or not.")],
    name: Annotated[
        list[str] | None, typer.Option(help="A name for each model, in order.", show_default="the file's stem")
    ] = None,
    host: Annotated[str, typer.Option(help="The address for both protocols.")] = Settings.host,
    http_port: Annotated[
        int, typer.Option(min=0, max=65535, help="For REST and metrics; 0 picks a free port.")
    ] = Settings.http_port,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = Settings.grpc_port,
    device: DeviceOption = Settings.device,
    threads: Annotated[
        int, typer.Option(min=0, max=1024, help="Threads within one run; 0 is one for each core.")
    ] = Settings.threads,
    workers: Annotated[int, typer.Option(min=1, max=1024, help="Runs of a model at one time.")] = Settings.workers,
    max_batch: Annotated[
        int, typer.Option(min=0, help="Join waiting requests, up to this many rows; 1 is off.")
    ] = Settings.max_batch,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Requests that a model holds at once; more get 429.")
    ] = Settings.max_queue,
    max_request_mib: Annotated[
        int, typer.Option(min=1, max=2047, help="The size of a request; larger ones get 413.")
    ] = Settings.max_request_mib,
    shutdown_seconds: Annotated[
        int, typer.Option(min=0, help="How long a shutdown waits for accepted requests.")
    ] = Settings.shutdown_seconds,
    stock: Annotated[bool, typer.Option("--stock", help="Run on ONNX Runtime alone, for comparison.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Serve models over the Open Inference Protocol, on REST and gRPC."""
    if stock and device not in ("auto", "cpu"):
        raise ValueError(f"--stock runs on the CPU, not on --device {device}")
    if find_spec("kserve") is None:
        raise RuntimeError("serving needs the extra [serve]: run pip install '.[serve]' in the project's folder")
    from ..serving import loading, server

    settings = Settings(
        host=host,
        http_port=http_port,
        grpc_port=grpc_port,
        device=device,
        stock=stock,
        threads=threads,
        workers=workers,
        max_batch=max_batch,
        max_queue=max_queue,
        max_request_mib=max_request_mib,
        shutdown_seconds=shutdown_seconds,
    )
    served: list[ServedModel] = []
    with progress("Loading") as update:
        for model_name, path in loading.name_models(models, name or []).items():
            update(f"Loading {path}", len(served), len(models))
            served.append(loading.load_model(model_name, path, settings))
    server.serve(served, settings, lambda addresses: _announce(served, addresses, as_json))


def _announce(models: "list[ServedModel]", addresses: "Addresses", as_json: bool) -> None:
    if as_json:
        print_json({"http": addresses.http, "grpc": addresses.grpc, "models": [model.name for model in models]})
    else:
        for model in models:
            sides = {"input": model.get_input_types(), "output": model.get_output_types()}
            rows = [(side, *tensor.values()) for side, tensors in sides.items() for tensor in tensors]
            print_table(model.name, ["", "name", "datatype", "shape"], rows)
        print_line(f"Ready: REST on http://{addresses.http}, gRPC on {addresses.grpc}")
    sys.stdout.flush()
