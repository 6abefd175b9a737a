"""The gRPC service: kserve's, with our inference and without load and unload."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import grpc
from kserve.constants.constants import GRPC_CONTENT_DATATYPE_MAPPINGS as CONTENTS_FIELD
from kserve.protocol.grpc import grpc_predict_v2_pb2 as pb
from kserve.protocol.grpc.servicer import InferenceServicer

from ..feeds import Array
from . import tensors
from .errors import RequestError, quoted
from .model import VERSION, Catalog
from .signature import WireTensor, refuse_extensions

_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.TOO_MANY_REQUESTS: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


class GrpcExchange:
    def __init__(self, request: pb.ModelInferRequest) -> None:
        self._request = request

    def read(self) -> tuple[Iterator[WireTensor], list[str]]:
        for output in self._request.outputs:
            refuse_extensions("output", output.name, output.parameters)
        return self._read_inputs(), [output.name for output in self._request.outputs]

    def write(self, model_name: str, outputs: dict[str, Array]) -> pb.ModelInferResponse:
        """Answers in the form of the request. Half precision exists only as raw bytes, and the forms cannot mix."""
        datatypes = [tensors.DATATYPES[array.dtype] for array in outputs.values()]
        raw = bool(self._request.raw_input_contents) or not all(map(CONTENTS_FIELD.get, datatypes))
        response = pb.ModelInferResponse(model_name=model_name, model_version=VERSION, id=self._request.id)
        for (name, array), datatype in zip(outputs.items(), datatypes, strict=True):
            output = response.outputs.add(name=name, datatype=datatype, shape=array.shape)
            if raw:
                response.raw_output_contents.append(tensors.to_bytes(array))
            else:
                values = map(str.encode, array.flat) if datatype == "BYTES" else array.ravel().tolist()
                getattr(output.contents, CONTENTS_FIELD[datatype]).extend(values)
        return response

    def _read_inputs(self) -> Iterator[WireTensor]:
        inputs, raw = self._request.inputs, self._request.raw_input_contents
        if raw and len(raw) != len(inputs):
            raise RequestError(f"there are {len(raw)} raw_input_contents for {len(inputs)} inputs")
        for index, tensor in enumerate(inputs):
            refuse_extensions("input", tensor.name, tensor.parameters)
            if raw and tensor.contents.ListFields():
                raise RequestError(f"input {quoted(tensor.name)} has both contents and raw_input_contents")
            field = CONTENTS_FIELD.get(tensor.datatype)
            data = raw[index] if raw else list(getattr(tensor.contents, field)) if field else b""
            yield WireTensor(tensor.name, tensor.datatype, list(tensor.shape), data)


class GrpcService(InferenceServicer):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog, model_repository_extension=None)
        self._catalog = catalog

    async def ModelInfer(self, request: pb.ModelInferRequest, context: Any) -> pb.ModelInferResponse:
        try:
            model = self._catalog.find(request.model_name, request.model_version)
            with model.admit("grpc"):
                return await model(GrpcExchange(request))
        except RequestError as error:
            return _refuse(context, error, pb.ModelInferResponse())

    async def ModelReady(self, request: pb.ModelReadyRequest, context: Any) -> pb.ModelReadyResponse:
        try:
            return pb.ModelReadyResponse(ready=await self._catalog.find(request.name, request.version).healthy())
        except RequestError as error:
            return _refuse(context, error, pb.ModelReadyResponse())

    async def ModelMetadata(self, request: pb.ModelMetadataRequest, context: Any) -> pb.ModelMetadataResponse:
        try:
            model = self._catalog.find(request.name, request.version)
        except RequestError as error:
            return _refuse(context, error, pb.ModelMetadataResponse())
        return pb.ModelMetadataResponse(**await self._catalog.model_metadata(model.name))

    async def RepositoryModelLoad(self, request: object, context: Any) -> None:
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "the models of this server are fixed when it starts")

    RepositoryModelUnload = RepositoryModelLoad


def _refuse(context: Any, error: RequestError, empty_response: Any) -> Any:
    """Sets the status. `context.abort` would keep its exception, and the request with it, in a reference cycle."""
    context.set_code(_CODES[error.status])
    context.set_details(str(error))
    return empty_response
