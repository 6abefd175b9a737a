"""A served model, and the set of them, as kserve's health and metadata endpoints expect them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

from kserve import ModelRepository
from kserve.model import InferenceModel
from kserve.protocol.dataplane import DataPlane

from ..feeds import Array
from .errors import RequestError, as_request_error, quoted
from .metrics import ModelMetrics
from .runner import Runner
from .scheduler import Scheduler
from .settings import Settings
from .signature import Signature, WireTensor

VERSION = "1"  # clients written for Triton often ask for it

Response = TypeVar("Response", covariant=True)


class Exchange(Protocol[Response]):
    """One request and its response, in either protocol."""

    def read(self) -> tuple[Iterable[WireTensor], Sequence[str]]:
        """The inputs, and the names of the outputs asked for."""

    def write(self, model_name: str, outputs: dict[str, Array]) -> Response: ...


class ServedModel(InferenceModel):
    def __init__(self, name: str, signature: Signature, runner: Runner, settings: Settings) -> None:
        super().__init__(name)
        self.signature = signature
        self._metrics = ModelMetrics(name)
        self._scheduler = Scheduler(runner, self._metrics, workers=settings.workers, max_batch=settings.max_batch)
        self._max_held = settings.max_queue
        self._held = 0
        self._metrics.held.set_function(lambda: self._held)

    def start(self) -> None:
        self._scheduler.start()
        super().start()

    def stop(self) -> None:
        super().stop()
        self._scheduler.stop()

    def get_input_types(self) -> list[dict[str, Any]]:
        return [spec.metadata() for spec in self.signature.inputs.values()]

    def get_output_types(self) -> list[dict[str, Any]]:
        return [spec.metadata() for spec in self.signature.outputs.values()]

    @contextmanager
    def admit(self, protocol: str) -> Iterator[None]:
        """Holds a place in the queue, and counts the outcome. Enter it before reading a body, to refuse cheaply."""
        self._held += 1
        try:
            if self._held > self._max_held:
                message = f"the queue of model {self.name!r} is full at {self._max_held} requests; try again later"
                raise RequestError(message, HTTPStatus.TOO_MANY_REQUESTS)
            yield
        except Exception as error:
            status = error.status if isinstance(error, RequestError) else HTTPStatus.INTERNAL_SERVER_ERROR
            self._metrics.count(protocol, status)
            raise as_request_error(error) from None
        else:
            self._metrics.count(protocol, HTTPStatus.OK)
        finally:
            self._held -= 1

    async def __call__(self, exchange: Exchange[Response]) -> Response:
        started = time.perf_counter()
        inputs, requested = exchange.read()
        feeds, wanted = self.signature.decode(inputs), self.signature.select(requested)
        decoded = time.perf_counter()
        outputs = dict(zip(self.signature.outputs, await self._scheduler.submit(feeds), strict=True))
        predicted = time.perf_counter()
        response = exchange.write(self.name, {name: outputs[name] for name in wanted})
        self._metrics.decode_seconds.observe(decoded - started)
        self._metrics.predict_seconds.observe(predicted - decoded)
        self._metrics.encode_seconds.observe(time.perf_counter() - predicted)
        return response


class Catalog(DataPlane):
    """The models of a server. They are fixed when it starts."""

    def __init__(self, models: Iterable[ServedModel]) -> None:
        super().__init__(ModelRepository())
        for model in models:
            self.model_registry.update(model)

    def find(self, name: str, model_version: str | None = None) -> ServedModel:
        model: ServedModel | None = self.model_registry.get_model(name)
        if model is None:
            known = list(self.model_registry.get_models())
            raise RequestError(f"there is no model {quoted(name)}; there are {quoted(known)}", HTTPStatus.NOT_FOUND)
        if model_version and model_version != VERSION:
            raise RequestError(f"model {name!r} has only version {VERSION}", HTTPStatus.NOT_FOUND)
        return model

    def metadata(self) -> dict[str, Any]:
        return {"name": "ort-ascend", "version": version("onnxruntime-ep-ascend"), "extensions": ["binary_tensor_data"]}

    async def model_metadata(self, model_name: str) -> dict[str, Any]:
        metadata: dict[str, Any] = await super().model_metadata(model_name)
        return metadata | {"platform": "onnx_onnxv1", "versions": [VERSION]}
