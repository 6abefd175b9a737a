"""A real `ort-ascend serve` on free loopback ports, for the load test and for the tests."""

import json
import subprocess
import sysconfig
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 300  # seconds; only a broken server comes near it


class ServerProcess:
    """Starts at once, and is waited for when an address is first needed, so that several can load side by side."""

    def __init__(self, *arguments: object) -> None:
        command = [
            Path(sysconfig.get_path("scripts"), "ort-ascend"),
            "serve",
            "--json",
            "--http-port=0",
            "--grpc-port=0",
        ]
        self.process = subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.kill()

    @cached_property
    def addresses(self) -> dict[str, Any]:
        report = ""
        for line in self.process.stdout:
            report += line
            if line == "}\n":
                return json.loads(report)
        raise RuntimeError(f"the server ended with status {self.process.wait()} before it was ready")

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.addresses["http"], timeout=PATIENCE)

    def request(self, method: str, path: str, body: Any = None, headers: Any = None) -> tuple[int, bytes]:
        connection = self.connect()
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.request("GET", "/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
