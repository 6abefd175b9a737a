"""The REST endpoints. Those for health, metadata and metrics are kserve's; its load and unload are left out."""

import asyncio
import re
import zlib
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from kserve.protocol.rest.server import metrics_handler
from kserve.protocol.rest.v2_endpoints import V2Endpoints
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from .errors import RequestError, quoted
from .model import Catalog
from .rest_messages import JSON_LENGTH_HEADER, RestExchange

STALLED_BODY_SECONDS = 60

_INFER_PATH = re.compile("/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


class RestApp:
    """An ASGI application. Inference bypasses FastAPI, whose routing and validation cost as much as a small model."""

    def __init__(self, catalog: Catalog, max_request_bytes: int) -> None:
        self._catalog = catalog
        self._max_bytes = max_request_bytes
        self._other_endpoints = _other_endpoints(catalog)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = _INFER_PATH.fullmatch(scope["path"])
        if match is None or scope["method"] != "POST":
            await self._other_endpoints(scope, receive, send)
            return
        try:
            model = self._catalog.find(match[1], match[2])
            with model.admit("rest"):
                headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
                body = await self._read_body(headers, receive)
                response = await model(RestExchange(body, headers.get(JSON_LENGTH_HEADER)))
                await response(scope, receive, send)
        except RequestError as error:
            await _error_response(error.status, str(error))(scope, receive, send)
        except asyncio.CancelledError:  # by uvicorn, once a shutdown has run out of time
            await _error_response(HTTPStatus.SERVICE_UNAVAILABLE, "the server has shut down")(scope, receive, send)

    async def _read_body(self, headers: dict[str, str], receive: Receive) -> bytes:
        self._check_size(int(headers.get("content-length", 0)))
        chunks, size, more = [], 0, True
        while more:
            try:
                async with asyncio.timeout(STALLED_BODY_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise RequestError(f"no data came for {STALLED_BODY_SECONDS} s", HTTPStatus.REQUEST_TIMEOUT) from None
            if message["type"] == "http.disconnect":
                raise RequestError("the client left before it had sent the whole body")
            chunks.append(message["body"])
            size, more = size + len(chunks[-1]), message["more_body"]
            self._check_size(size)
        return self._decompress(b"".join(chunks), headers.get("content-encoding", "identity").lower())

    def _decompress(self, body: bytes, encoding: str) -> bytes:
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            message = f"the content encoding is {quoted(encoding)}, not gzip or deflate"
            raise RequestError(message, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        stream = zlib.decompressobj(_ZLIB_OR_GZIP)
        try:
            body = stream.decompress(body, self._max_bytes + 1)
        except zlib.error as error:
            raise RequestError(f"the body is not valid {encoding}: {error}") from None
        self._check_size(len(body))
        if not stream.eof:
            raise RequestError(f"the {encoding} body is cut short")
        return body

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            message = f"the request is larger than the limit of {self._max_bytes} bytes"
            raise RequestError(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _error_response(status: int, message: str) -> Response:
    headers = {"retry-after": "1"} if status == HTTPStatus.TOO_MANY_REQUESTS else None
    return JSONResponse({"error": message}, status, headers)


def _other_endpoints(catalog: Catalog) -> FastAPI:
    app = FastAPI(openapi_url=None)
    endpoints = V2Endpoints(catalog)
    app.get("/")(catalog.live)
    app.get("/metrics")(metrics_handler)
    app.get("/v2")(endpoints.metadata)
    app.get("/v2/health/live")(endpoints.live)
    app.get("/v2/health/ready")(endpoints.ready)
    app.get("/v2/models")(endpoints.models)

    @app.get("/v2/models/{name}")
    @app.get("/v2/models/{name}/versions/{version}")
    async def model_metadata(name: str, version: str | None = None) -> Any:
        return await endpoints.model_metadata(catalog.find(name, version).name)

    @app.get("/v2/models/{name}/ready")
    @app.get("/v2/models/{name}/versions/{version}/ready")
    async def model_ready(name: str, version: str | None = None) -> Any:
        return await endpoints.model_ready(catalog.find(name, version).name)

    @app.exception_handler(RequestError)
    async def refused(_: Request, error: RequestError) -> Response:
        return _error_response(error.status, str(error))

    @app.exception_handler(HTTPException)
    async def not_routed(request: Request, error: HTTPException) -> Response:
        return _error_response(error.status_code, f"{error.detail}: {request.method} {quoted(request.scope['path'])}")

    return app
