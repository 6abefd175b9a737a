"""Prometheus metrics: kserve's own for the three stages of a request, and ours for the queue and the runs."""

from http import HTTPStatus

from kserve.metrics import POST_HIST_TIME, PRE_HIST_TIME, PREDICT_HIST_TIME
from prometheus_client import Counter, Gauge, Histogram

_MODEL = ["model_name"]
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128)

_REQUESTS = Counter("ort_ascend_requests", "Inference requests, by HTTP status", [*_MODEL, "protocol", "status"])
_HELD = Gauge("ort_ascend_requests_held", "Requests being read, waiting or running", _MODEL)
_QUEUE = Histogram("ort_ascend_queue_seconds", "Time that a request waited for a worker", _MODEL, buckets=_SECONDS)
_RUN = Histogram("ort_ascend_run_seconds", "Time that a worker spent on a batch", _MODEL, buckets=_SECONDS)
_BATCH = Histogram("ort_ascend_batch_requests", "Requests in one run of the model", _MODEL, buckets=_COUNTS)


class ModelMetrics:
    """One model's series, looked up once: finding a series costs more than updating it."""

    def __init__(self, name: str) -> None:
        self.decode_seconds = PRE_HIST_TIME.labels(name)
        self.predict_seconds = PREDICT_HIST_TIME.labels(name)
        self.encode_seconds = POST_HIST_TIME.labels(name)
        self.held = _HELD.labels(name)
        self.queue_seconds = _QUEUE.labels(name)
        self.run_seconds = _RUN.labels(name)
        self.batch_requests = _BATCH.labels(name)
        self._name = name
        self._requests: dict[tuple[str, HTTPStatus], Counter] = {}

    def count(self, protocol: str, status: HTTPStatus) -> None:
        if (protocol, status) not in self._requests:
            self._requests[protocol, status] = _REQUESTS.labels(self._name, protocol, status.value)
        self._requests[protocol, status].inc()
