"""A bounded load test of `ort-ascend serve` with MiniLM, on loopback: python -m benchmarks.serving"""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import uvloop

import onnxruntime_ep_ascend as oea
from models import cache, catalog
from onnxruntime_ep_ascend.engines import session_options
from onnxruntime_ep_ascend.timing import time_in_turns

from .load import Load, binary_request
from .results import environment, table
from .server_process import ServerProcess

CORES = len(os.sched_getaffinity(0))
CLIENTS, ROUNDS, TURN_SECONDS = 16, 3, 0.4
OVERLOAD, OVERLOAD_SECONDS, OVERLOAD_CONNECTIONS = 10, 6, 512

STOCK, OURS, BATCHED = "ONNX Runtime, hub's int8 file", "ours, same file", "ours, after `quantize`, `--max-batch 16`"
ONE_WIDE_RUN, NARROW_RUNS = f"--workers 1 --threads {CORES}", f"--workers {CORES} --threads 1"

Servers = Mapping[tuple[str, str], ServerProcess]  # by contender and setting


async def prepared_load(server: ServerProcess, batch: int, length: int, connections: int) -> Load:
    requests = [binary_request("minilm", catalog.feeds("minilm", batch, length, seed=seed)) for seed in range(8)]
    load = Load(server.addresses["http"], requests)
    await load.prepare(connections)
    return load


async def measure_overhead(server: ServerProcess, path: Path) -> str:
    session = oea.create_session(path, session_options(CORES), device="cpu")
    feeds = catalog.feeds("minilm", 1, 16, seed=0)
    load = await prepared_load(server, 1, 16, connections=1)
    if not load.answers[0].endswith(session.run(None, feeds)[0].tobytes()):
        raise RuntimeError("the server's answer is not the session's")

    direct, served = [], []
    for _ in range(ROUNDS):
        direct += time_in_turns({"run": lambda: session.run(None, feeds)}, rounds=1, turn=0.2)["run"]
        await asyncio.sleep(0.1)  # the session's threads spin for a while
        served += await load.latencies(200)
    load.close()
    run_ms, request_ms = median(direct) * 1e3, median(served) * 1e3
    row = [f"{time:.2f} ms" for time in (run_ms, request_ms, request_ms - run_ms)]
    return table("One client, 1x16 tokens", ["`session.run`", "Binary REST request", "Overhead"], [row])


async def measure_throughput(servers: Servers) -> str:
    rows = []
    for length in (16, 128):
        loads = {key: await prepared_load(server, 1, length, CLIENTS) for key, server in servers.items()}
        rates: dict[tuple[str, str], list[float]] = {key: [] for key in loads}
        for _ in range(ROUNDS):
            for key, load in loads.items():
                tally = await load.closed_loop(CLIENTS, TURN_SECONDS)
                if set(tally.outcomes) != {"right"}:
                    raise RuntimeError(f"{key} answered {dict(tally.outcomes)}")
                rates[key].append(tally.per_second("right"))
        for load in loads.values():
            load.close()

        best = {
            contender: max((median(rates[key]), key[1]) for key in rates if key[0] == contender)
            for contender, _ in rates
        }
        for contender, (rate, setting) in best.items():
            rows.append([f"1x{length}", contender, f"`{setting}`", f"{rate:.0f}", f"{rate / best[STOCK][0]:.2f}x"])
    return table(f"{CLIENTS} clients", ["Tokens", "Server", "Best setting", "Requests/s", "Ratio"], rows)


async def measure_overload(server: ServerProcess) -> str:
    load = await prepared_load(server, 2, 128, OVERLOAD_CONNECTIONS)
    capacity = (await load.closed_loop(CLIENTS, 1)).per_second("right")
    process = psutil.Process(server.process.pid)
    flood = asyncio.create_task(load.open_loop(OVERLOAD * capacity, OVERLOAD_SECONDS))
    resident = [process.memory_info().rss]
    for _ in range(2):
        await asyncio.sleep(OVERLOAD_SECONDS / 2)
        resident.append(process.memory_info().rss)
    tally = await flood
    load.close()

    typical, slow = np.percentile(tally.refusal_seconds, [50, 99]) * 1e3
    rows = {
        "Capacity; offered": f"{capacity:.0f}; {tally.per_second():.0f} requests/s for {OVERLOAD_SECONDS} s",
        "Right; refused": f"{tally.outcomes['right']}; {tally.outcomes['refused']}",
        "Wrong; lost": f"{tally.outcomes['wrong']}; {tally.outcomes['lost']}",
        "Time to a refusal: median; 99th percentile": f"{typical:.1f}; {slow:.1f} ms",
        "Resident memory: before; halfway; at the end": "; ".join(f"{size / 2**20:.0f}" for size in resident) + " MiB",
    }
    if tally.outcomes["wrong"] or tally.outcomes["lost"]:
        raise RuntimeError(f"answers were wrong or lost: {dict(tally.outcomes)}")
    return table(f"{OVERLOAD} times capacity, 2x128 tokens", ["Measure", "Result"], rows.items())


async def main() -> None:
    hub_file = cache.path("minilm", "hub-int8")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        servers = {}

        def start(contender: str, *arguments: object) -> None:
            for setting in (ONE_WIDE_RUN, NARROW_RUNS):
                server = ServerProcess(*arguments, "--name=minilm", "--device=cpu", *setting.split())
                servers[contender, setting] = running.enter_context(server)

        start(STOCK, hub_file, "--stock")
        start(OURS, hub_file)
        per_token = Path(folder, "minilm.onnx")
        oea.quantize(hub_file, per_token)
        start(BATCHED, per_token, "--max-batch=16")
        for server in servers.values():
            server.request("GET", "/v2/health/ready")

        print(f"Measured on {environment(['kserve'])}.", end="\n\n")
        print(await measure_overhead(servers[OURS, ONE_WIDE_RUN], hub_file), end="\n\n")
        print(await measure_throughput(servers), end="\n\n")
        print(await measure_overload(servers[OURS, ONE_WIDE_RUN]))


if __name__ == "__main__":
    uvloop.run(main())
