"""Runs a session, and works out who is at fault when a run fails."""

import re
from collections.abc import Callable, Sequence
from http import HTTPStatus

import numpy as np
import onnxruntime as ort

from .. import running
from ..feeds import Array, Feeds, Input
from ..generated_feeds import generate_feeds
from .errors import RequestError

Run = Callable[[Feeds], Sequence[Array]]

_LOG_FATAL_ONLY = 4
_MAX_SUSPECTS = 4  # each costs a run
_MAX_LISTED_INPUTS = 8
_MAX_REASON_LENGTH = 400
_FAILED_ASSERTION = re.compile(r"^\S+\.(?:h|cc):\d+ .*? was false\. (?=\S)")


class Runner:
    def __init__(self, session: ort.InferenceSession) -> None:
        self._session = session
        self._options = ort.RunOptions()
        self._options.log_severity_level = _LOG_FATAL_ONLY  # a client's mistake goes to that client, not to the log
        self._good_feeds: Feeds | None = None

    def run(self, feeds: Feeds) -> Sequence[Array]:
        return running.run(self._session, feeds, run_options=self._options)

    def terminate(self) -> None:
        """Makes runs in progress fail at their next node, and all later ones too."""
        self._options.terminate = True

    def warm_up(self, inputs: Sequence[Input]) -> None:
        feeds = generate_feeds(inputs)
        # ONNX Runtime plans its memory in the first run of a shape, and allocates that plan in the second.
        self.run(feeds)
        self.run(feeds)
        self._good_feeds = feeds

    def answer(self, feeds: Feeds) -> Sequence[Array]:
        """The outputs for one request. Raises a RequestError that names inputs if the request is at fault."""
        try:
            return self.run(feeds)
        except Exception as error:  # its type does not say whose fault it is
            if self._options.terminate:
                raise RequestError("the server has shut down", HTTPStatus.SERVICE_UNAVAILABLE) from None
            if self._good_feeds is not None and not self._accepts(self._good_feeds):
                raise
            raise self._blame(feeds, error) from None

    def _accepts(self, feeds: Feeds) -> bool:
        try:
            self.run(feeds)
        except Exception:
            return False
        return True

    def _blame(self, feeds: Feeds, error: Exception) -> RequestError:
        reason = reason_of(error)
        shapes = ", ".join(f"{name!r} {list(feeds[name].shape)}" for name in list(feeds)[:_MAX_LISTED_INPUTS])
        if isinstance(error, MemoryError) or "Failed to allocate" in reason or "bad_alloc" in reason:
            return RequestError(f"there is not enough memory for input {shapes}", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        # The error names a node, not an input. Values fail as indices or sizes: see whether other values would do.
        suspects = [name for name, array in feeds.items() if array.dtype.kind in "iu" and (array != 1).any()]
        for name in suspects[:_MAX_SUSPECTS]:
            if self._accepts(feeds | {name: np.ones_like(feeds[name])}):
                return RequestError(f"input {name!r}: the model cannot take its values: {reason}")
        return RequestError(f"the model cannot run on input {shapes}: {reason}")


def reason_of(error: Exception) -> str:
    """The end of ONNX Runtime's message, where the cause is: before it come status codes and C++ signatures."""
    reason = _FAILED_ASSERTION.sub("", " ".join(str(error).rpartition("Status Message:")[2].split()))
    return reason if len(reason) <= _MAX_REASON_LENGTH else "..." + reason[-_MAX_REASON_LENGTH:]
