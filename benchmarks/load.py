"""A load generator light enough to share its cores with the server: requests are built once, answers only compared."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle

import httptools
import numpy as np

ANSWER_SECONDS = 30  # a request with no answer by then counts as lost


def binary_request(model: str, feeds: Mapping[str, np.ndarray]) -> bytes:
    """A whole HTTP request with int64 tensors in binary, asking for binary outputs."""
    inputs = [
        {"name": name, "datatype": "INT64", "shape": array.shape, "parameters": {"binary_data_size": array.nbytes}}
        for name, array in feeds.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = text + b"".join(array.tobytes() for array in feeds.values())
    headers = f"Host: localhost\r\nContent-Length: {len(body)}\r\nInference-Header-Content-Length: {len(text)}"
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None

    def ask(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        """The status and the body. The status is 0 if the connection ends first."""
        self._chunks: list[bytes] = []
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._answer.set_result((self._parser.get_status_code(), b"".join(self._chunks)))

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_result((0, b""))


@dataclass
class Tally:
    seconds: float = 0
    outcomes: Counter[str] = field(default_factory=Counter)  # right, refused, wrong, lost
    refusal_seconds: list[float] = field(default_factory=list)

    def per_second(self, *outcomes: str) -> float:
        return sum(self.outcomes[outcome] for outcome in outcomes or self.outcomes) / self.seconds


class Load:
    """Sends `requests` in turn, and holds each answer to the one that the same request got from the idle server."""

    def __init__(self, address: str, requests: Sequence[bytes]) -> None:
        self._host, _, self._port = address.rpartition(":")
        self._requests = requests
        self._idle: list[Connection] = []
        self.answers: list[bytes] = []

    async def prepare(self, connections: int) -> None:
        loop = asyncio.get_running_loop()
        for _ in range(connections):
            self._idle.append((await loop.create_connection(Connection, self._host, int(self._port)))[1])
        for request in self._requests:
            status, body = await self._idle[0].ask(request)
            if status != 200:
                raise RuntimeError(f"the idle server answered {status}: {body!r}")
            self.answers.append(body)
        self._cases = cycle(zip(self._requests, self.answers, strict=True))

    def close(self) -> None:
        for connection in self._idle:
            connection.transport.close()

    async def latencies(self, count: int) -> list[float]:
        """One request after another."""
        seconds = []
        for _ in range(count):
            started = time.perf_counter()
            await self._idle[0].ask(self._requests[0])
            seconds.append(time.perf_counter() - started)
        return seconds

    async def closed_loop(self, clients: int, seconds: float) -> Tally:
        """Each client sends its next request as soon as it has an answer."""
        tally, started = Tally(), time.perf_counter()

        async def client(connection: Connection) -> None:
            while time.perf_counter() < started + seconds:
                await self._exchange(connection, tally)

        await asyncio.wait_for(asyncio.gather(*map(client, self._idle[:clients])), seconds + ANSWER_SECONDS)
        tally.seconds = time.perf_counter() - started
        return tally

    async def open_loop(self, rate: float, seconds: float) -> Tally:
        """Requests leave at `rate` a second, whether or not earlier ones have been answered."""
        tally, started, sent = Tally(seconds), time.perf_counter(), 0
        pending: set[asyncio.Task[None]] = set()

        async def send(connection: Connection) -> None:
            await self._exchange(connection, tally)
            self._idle.append(connection)

        while (elapsed := time.perf_counter() - started) < seconds:
            while sent < rate * elapsed and self._idle:
                task = asyncio.create_task(send(self._idle.pop()))
                task.add_done_callback(pending.discard)
                pending.add(task)
                sent += 1
            await asyncio.sleep(0.001)
        if pending:
            await asyncio.wait(pending, timeout=ANSWER_SECONDS)
        tally.outcomes["lost"] += sent - tally.outcomes.total()
        return tally

    async def _exchange(self, connection: Connection, tally: Tally) -> None:
        request, expected = next(self._cases)
        started = time.perf_counter()
        status, body = await connection.ask(request)
        if status == 429:
            tally.outcomes["refused"] += 1
            tally.refusal_seconds.append(time.perf_counter() - started)
        else:
            tally.outcomes["lost" if status == 0 else "right" if (status, body) == (200, expected) else "wrong"] += 1
