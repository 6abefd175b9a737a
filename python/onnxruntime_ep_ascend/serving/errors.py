"""Why a request is not answered, in terms that both protocols can express."""

import logging
import reprlib
from http import HTTPStatus

_logger = logging.getLogger(__name__)
_shortener = reprlib.Repr()
_shortener.maxstring = 120
_shortener.maxlist = 8
_shortener.maxlevel = 2


class RequestError(Exception):
    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


def quoted(value: object) -> str:
    """A client's value for a message: escaped, and short enough for a gRPC status."""
    return _shortener.repr(value)


def as_request_error(error: Exception) -> RequestError:
    """What to tell the client. A fault of the server is logged here, and its details stay out of the answer.

    The result is always a new error. A stored one, once raised, would hold the request's tensors in a reference cycle.
    """
    if isinstance(error, RequestError):
        return RequestError(str(error), error.status)
    _logger.error("a request failed", exc_info=error)
    return RequestError("the server failed to answer; its log has the cause", HTTPStatus.INTERNAL_SERVER_ERROR)
