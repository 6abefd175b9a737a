"""The two listeners, from binding their ports to a shutdown that finishes accepted requests.

kserve's ModelServer is not used: it listens on every interface, lets any client unload a model, and unloads the
models on a signal while requests still need them.
"""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass

import grpc
import uvicorn
import uvloop
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server

from .grpc_service import GrpcService
from .model import Catalog, ServedModel
from .rest import RestApp
from .settings import Settings

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KEEP_ALIVE_SECONDS = 65  # longer than a proxy's usual 60, so that the proxy is the one to close


@dataclass(frozen=True)
class Addresses:
    http: str
    grpc: str


class _RestServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # one handler stops both listeners


def serve(models: Sequence[ServedModel], settings: Settings, on_ready: Callable[[Addresses], None]) -> None:
    """Serves until SIGINT or SIGTERM."""
    # What loading left behind is freed now; what stays need not be searched again in the middle of a request.
    gc.collect()
    gc.freeze()
    uvloop.run(_serve(models, settings, on_ready))


async def _serve(models: Sequence[ServedModel], settings: Settings, on_ready: Callable[[Addresses], None]) -> None:
    catalog = Catalog(models)
    stopping = _stop_on_signal()
    with ExitStack() as cleanup:
        http_socket = cleanup.enter_context(_listen(settings.host, settings.http_port, "--http-port"))
        host, http_port = http_socket.getsockname()[:2]
        grpc_server, grpc_port = _grpc_server(catalog, host, settings)
        rest_server = _rest_server(catalog, settings)
        for model in models:
            cleanup.callback(model.stop)
            model.start()

        await grpc_server.start()
        rest_task = asyncio.create_task(rest_server.serve([http_socket]))
        rest_task.add_done_callback(lambda _: stopping.set())
        try:
            on_ready(Addresses(_address(host, http_port), _address(host, grpc_port)))
            await stopping.wait()
        finally:
            rest_server.should_exit = True
            await asyncio.gather(rest_task, grpc_server.stop(settings.shutdown_seconds))


def _stop_on_signal() -> asyncio.Event:
    stopping = asyncio.Event()

    def stop() -> None:
        stopping.set()
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once

    for number in _SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    return stopping


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        # IPv4 first: it is where most clients look for "localhost".
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
    except OSError as error:
        raise OSError(f"cannot listen on --host {host!r}, {option} {port}: {error.strerror}") from error


def _rest_server(catalog: Catalog, settings: Settings) -> uvicorn.Server:
    config = uvicorn.Config(
        RestApp(catalog, settings.max_request_bytes),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.shutdown_seconds,
    )
    return _RestServer(config)


def _grpc_server(catalog: Catalog, host: str, settings: Settings) -> tuple[grpc.aio.Server, int]:
    _listen(host, settings.grpc_port, "--grpc-port").close()  # gRPC's own error does not say why it cannot bind
    options = {
        "grpc.max_receive_message_length": settings.max_request_bytes,
        "grpc.so_reuseport": 0,  # or a second server on this port would silently get some of the requests
    }
    server = grpc.aio.server(options=list(options.items()))
    add_GRPCInferenceServiceServicer_to_server(GrpcService(catalog), server)
    return server, server.add_insecure_port(_address(host, settings.grpc_port))
