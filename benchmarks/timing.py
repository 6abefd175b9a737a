"""A race between engines, each of which may enter several settings and is judged by its best."""

from collections.abc import Mapping
from statistics import median
from typing import Any

from onnxruntime_ep_ascend.timing import Call, Disturbance, time_in_turns

OURS, NUMPY, STOCK, OPENVINO = "ours", "NumPy", "ONNX Runtime", "OpenVINO"
LIMIT = "the machine's limit"

Entrants = Mapping[tuple[str, str], Call]  # by engine and setting

# A setting this much slower than its engine's best in the heat is not timed again.
_QUALIFYING_MARGIN = 1.2


def race(entrants: Entrants, *, rounds: int, turn: float) -> dict[str, Any]:
    """`seconds`: each engine's median at its best setting. `settings`: which one that was.

    `disturbed`: whether other work took the cores meanwhile.
    """
    for call in entrants.values():
        call()
    disturbance = Disturbance()
    samples = time_in_turns(entrants, rounds=1, turn=turn)
    best = _fastest({key: min(times) for key, times in samples.items()})
    finalists = {
        key: call for key, call in entrants.items() if min(samples[key]) <= _QUALIFYING_MARGIN * best[key[0]][0]
    }
    final = time_in_turns(finalists, rounds=rounds - 1, turn=turn)
    best = _fastest({key: median(samples[key] + times) for key, times in final.items()})
    return {
        "seconds": {engine: seconds for engine, (seconds, _) in best.items()},
        "settings": {engine: setting for engine, (_, setting) in best.items() if setting},
        "disturbed": disturbance.noticed(),
    }


def _fastest(seconds: Mapping[tuple[str, str], float]) -> dict[str, tuple[float, str]]:
    engines = dict.fromkeys(engine for engine, _ in seconds)
    return {engine: min((time, key[1]) for key, time in seconds.items() if key[0] == engine) for engine in engines}
