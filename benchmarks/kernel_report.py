"""The kernel benchmark's targets, tables and chart."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from .products import FORMATS
from .results import Record, Target, document, draw_bars, ratio_text, select, speedups, table, targets_table
from .timing import NUMPY, OPENVINO, OURS, STOCK

MAIN_SHAPE = "768x3072"

_PEAK_SHARES = {
    "int8": 0.85,
    "int4-g32": 0.65,
    "int4-g128": 0.78,
    "int8-gb": 0.78,
    "mxfp4": 0.62,
    "fp8": 0.8,
    "hifloat8": 0.8,
    "mxfp8": 0.8,
    "t-cg": 0.8,
}
_SPEEDUPS = {
    "int8": {STOCK: 1.1},
    "int4-g32": {STOCK: 2, OPENVINO: 1.3},
    "int4-g128": {STOCK: 2, OPENVINO: 1.3},
    "mxfp4": {OPENVINO: 1.8},
    "fp8": {STOCK: 4, OPENVINO: 2},
}


def _gops(record: Record, engine: str = OURS) -> float:
    return record["operations"] / record["seconds"][engine] / 1e9


def _peak_share(record: Record) -> float:
    return 1e9 * _gops(record) / record["threads"] / record["limit"]


def _gigabytes_a_second(record: Record, engine: str = OURS) -> float:
    return record["bytes"] / record["seconds"][engine] / 1e9


def _bandwidth_share(record: Record) -> float:
    return 1e9 * _gigabytes_a_second(record) / record["limit"]


def _thread_gains(records: list[Record]) -> list[float]:
    return [
        one["seconds"][OURS] / two["seconds"][OURS]
        for one in select(records, threads=1)
        for two in select(records, threads=2, format=one["format"], m=one["m"])
    ]


def _targets(records: list[Record]) -> Iterator[Target]:
    main = select(records, suite="cached", shape=MAIN_SHAPE)
    for name, goal in _PEAK_SHARES.items():
        shares = [_peak_share(record) for record in select(main, format=name, threads=1) if record["m"] >= 128]
        yield Target(f"{name}: share of one core's {FORMATS[name].arithmetic} peak, m >= 128", goal, shares, unit="%")
    for name, goals in _SPEEDUPS.items():
        for peer, goal in goals.items():
            ratios = speedups(select(main, format=name, m=(1, 8, 128, 512)), peer)
            yield Target(f"{name}: over {peer}, m = 1 to 512", goal, ratios)
    exact = speedups(select(records, format="int8-dql"), STOCK)
    yield Target(f"int8-dql: over {STOCK}'s DynamicQuantizeMatMul, all shapes", 1, exact)
    yield Target(f"Worst shape of any format, over {STOCK}", 1, speedups(records, STOCK), min)
    for suite, claim, goal in [("rotated", "Worst format past the cache", 0.85), ("quantize", "DynamicQuantV3", 0.75)]:
        shares = [_bandwidth_share(record) for record in select(records, suite=suite)]
        yield Target(f"{claim}: share of memory bandwidth", goal, shares, min, "%")
    yield Target("Two threads over one, m >= 512", 1.8, _thread_gains(select(main, m=(512, 2048))))


def _limits(records: list[Record]) -> str:
    limits: dict[str, list[float]] = {}
    for record in records:
        if record["suite"] in ("rotated", "quantize"):
            name = f"Memory reads in GB/s, threads: {record['threads']}"
        else:
            name = f"{FORMATS[record['format']].arithmetic} instruction peak in GOPS, one core"
        limits.setdefault(name, []).append(record["limit"] / 1e9)
    rows = [[name, *(f"{pick(rates):.0f}" for pick in (median, min, max))] for name, rates in sorted(limits.items())]
    caption = "Timed in turns with each case, whose shares refer to its own measurement."
    return table("The machine", ["Limit", "Median", "Least", "Most"], rows, caption)


def _products(title: str, records: list[Record], engines: list[str]) -> str:
    rows = [
        [
            *(record["format"], FORMATS[record["format"]].mode, record["shape"], record["threads"], record["m"]),
            *(f"{_gops(record, engine):.0f}" if engine in record["seconds"] else "" for engine in engines),
            *(f"{_peak_share(record):.0%}", ratio_text(record, STOCK), ratio_text(record, OPENVINO)),
        ]
        for record in records
    ]
    headers = ["Format", "Mode", "k x n", "Threads", "m", *engines, "Of peak", f"Over {STOCK}", f"Over {OPENVINO}"]
    return table(title, headers, rows, "GOPS, float32 in and out.")


def _memory_bound(title: str, records: list[Record], engines: list[str], caption: str) -> str:
    rows = [
        [
            *(record.get("dst_type", record["format"]), record["threads"]),
            *(
                f"{_gigabytes_a_second(record, engine):.1f}" if engine in record["seconds"] else ""
                for engine in engines
            ),
            f"{_bandwidth_share(record):.0%}",
        ]
        for record in records
    ]
    return table(title, ["Format", "Threads", *engines, "Of bandwidth"], rows, caption)


def _in_order(records: list[Record]) -> list[Record]:
    names = list(FORMATS)
    return sorted(records, key=lambda one: (names.index(one["format"]), one["shape"], one["threads"], one["m"]))


def report(records: list[Record]) -> str:
    if not records:
        return "No results."
    cached, shapes, rotated, quantize = (
        _in_order(select(records, suite=suite)) for suite in ("cached", "shapes", "rotated", "quantize")
    )
    sections = [
        _limits(records),
        _products("Weights in cache", cached, [OURS, NUMPY, STOCK, OPENVINO]),
        _products("Other shapes", shapes, [OURS, STOCK, OPENVINO]),
        _memory_bound(
            "Weights past the cache", rotated, [OURS, STOCK, OPENVINO], "GB/s of our stored weights and scales, m = 1."
        ),
        _memory_bound("DynamicQuantV3 alone", quantize, [OURS, NUMPY], "GB/s read and written, past the cache."),
        targets_table(_targets(records)),
    ]
    return document("Kernel speed", records, sections)


def draw(records: list[Record], path: Path) -> None:
    shown = _in_order(select(records, suite="cached", shape=MAIN_SHAPE, threads=1, m=128, format=tuple(_PEAK_SHARES)))
    bars = {
        record["format"]: {engine: _gops(record, engine) for engine in record["seconds"] if engine != NUMPY}
        for record in shown
    }
    draw_bars(path, f"GOPS on one core, 128 rows by a {MAIN_SHAPE} weight", bars, "{:.0f}")
