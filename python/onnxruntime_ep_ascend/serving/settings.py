"""What the operator of a server chooses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    http_port: int = 8080
    grpc_port: int = 8081
    device: str = "auto"
    stock: bool = False
    threads: int = 0
    workers: int = 1
    max_batch: int = 1
    max_queue: int = 256
    max_request_mib: int = 64
    shutdown_seconds: int = 60

    @property
    def max_request_bytes(self) -> int:
        return self.max_request_mib << 20
