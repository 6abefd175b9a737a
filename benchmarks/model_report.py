"""The model benchmark's targets, tables and chart."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from .model_files import DECODING, PROMPT, SUBJECTS
from .results import Record, Target, document, draw_bars, ratio_text, select, speedups, table, targets_table
from .timing import OPENVINO, OURS, STOCK

TUNED_MODELS = ("minilm", "bert", "vit")
_MODEL_NAMES = {
    "minilm": "MiniLM",
    "bert": "BERT-base",
    "vit": "ViT-base",
    "smollm2": "SmolLM2-135M",
    "distilbert": "DistilBERT",
    "whisper": "Whisper-tiny encoder",
}
_KIND_NAMES = {
    "dynamic": "dynamic int8",
    "static": "static int8",
    "static-default": "default quantize_static",
    "int4": "MatMulNBits int4",
    "w8a8": "our w8a8 against dynamic int8",
    "w4a8": "our w4a8 against MatMulNBits",
}


def _name(record: Record) -> str:
    return f"{_MODEL_NAMES[record['model']]}, {_KIND_NAMES[record['kind']]}"


def _speed_targets(speed: list[Record]) -> Iterator[Target]:
    def over_stock(**wanted: object) -> list[float]:
        return speedups(select(speed, **wanted), STOCK)

    published = over_stock(model="minilm", kind="dynamic", shape=("1x16", "1x128", "8x128"))
    yield Target("Published MiniLM up to 128 tokens: worst case", 1.1, published, min)
    int8 = ("dynamic", "static")
    yield Target("MiniLM, BERT-base and ViT-base, int8", 2, over_stock(model=TUNED_MODELS, kind=int8))
    for model in TUNED_MODELS:
        yield Target(f"{_MODEL_NAMES[model]}, int8", 1.7, over_stock(model=model, kind=int8))
    yield Target("The three, int8: worst case", 1.4, over_stock(model=TUNED_MODELS, kind=int8), min)
    for kind, goal in [("static-default", 2.5), ("int4", 2.5), ("w8a8", 1.7)]:
        yield Target(f"Files: {_KIND_NAMES[kind]}", goal, over_stock(kind=kind))
    for kind in (*int8, "static-default", "int4"):
        ratios = speedups(select(speed, model=TUNED_MODELS, kind=kind), STOCK, OPENVINO)
        yield Target(f"Files: {_KIND_NAMES[kind]}, over the faster of {STOCK} and {OPENVINO}", 1.5, ratios)
    yield Target("SmolLM2-135M, w4a8: 256-token prompt", 2.5, over_stock(kind="w4a8", shape=PROMPT))
    yield Target("SmolLM2-135M, w4a8: decoding", 1.5, over_stock(kind="w4a8", shape=DECODING))
    for model in ("distilbert", "whisper"):
        yield Target(f"{_MODEL_NAMES[model]}, not tuned on", 1, over_stock(model=model))
    errors = [record["errors"]["float"] for record in select(speed, kind="w8a8") if "errors" in record]
    ratios = [error[OURS] / error[STOCK] for error in errors]
    yield Target("Error of our w8a8 over that of dynamic int8: worst", 1, ratios, max, at_most=True)


def _targets(records: list[Record]) -> Iterator[Target]:
    yield from _speed_targets(select(records, suite="speed"))
    for field, claim, goal in [("resident_bytes", "Resident memory", 1), ("load_seconds", "Load time", 1.5)]:
        ratios = [record[OURS][field] / record[STOCK][field] for record in select(records, suite="memory")]
        yield Target(f"{claim} over stock's: worst file", goal, ratios, max, at_most=True)
    peaks = (record["peaks"] for record in select(records, suite="attention"))
    growth = [(doubled - base) / (long - base) for base, long, doubled in peaks]
    yield Target("Attention's memory from 4096 to 8192 tokens (linear is 2, square 4)", 2.2, growth, at_most=True)
    timed = [record for record in select(records, suite="files") if "seconds" in record]
    yield Target("Small files: worst case", 1, speedups(timed, STOCK), min)


def _speed(records: list[Record]) -> str:
    engines = [OURS, STOCK, OPENVINO]
    rows = [
        [
            *(_name(record), record["threads"], record["shape"]),
            *(f"{record['seconds'][engine] * 1e3:.2f}" if engine in record["seconds"] else "" for engine in engines),
            *(ratio_text(record, STOCK), ratio_text(record, OPENVINO), record["settings"].get(STOCK, "")),
        ]
        for record in records
    ]
    headers = ["File", "Threads", "Shape", *engines, f"Over {STOCK}", f"Over {OPENVINO}", "Stock's best"]
    return table("Latency", headers, rows, "Median milliseconds. A shape is batch x tokens + cached tokens.")


def _agreement(records: list[Record]) -> str:
    errors = {_name(record): record["errors"] for record in records if "errors" in record}
    columns = [(reference, engine) for reference in ("file", "float") for engine in (OURS, STOCK)]
    rows = [
        [name, *(f"{error[reference][engine]:.1e}" if reference in error else "" for reference, engine in columns)]
        for name, error in errors.items()
    ]
    headers = ["File", "Ours from the file", "Stock from the file", "Ours from float", "Stock from float"]
    caption = (
        "Relative error of the first output, on two sentences or a random image or sound. The references are the "
        "quantized file and the float model, both on stock with its optimizations off."
    )
    return table("Agreement", headers, rows, caption)


def _memory(records: list[Record]) -> str:
    columns = [("resident_bytes", 1e-6), ("peak_bytes", 1e-6), ("load_seconds", 1e3)]
    rows = [
        [
            *(_name(record), record["shape"]),
            *(f"{record[OURS][field] * unit:.0f} / {record[STOCK][field] * unit:.0f}" for field, unit in columns),
        ]
        for record in records
    ]
    headers = ["File", "Shape", "Resident MB", "Peak MB", "Load ms"]
    return table("Memory and load time", headers, rows, "Ours on the rewritten file / stock, each in a fresh process.")


def _files(records: list[Record]) -> str:
    timed = sorted((record for record in records if "seconds" in record), key=lambda record: speedups([record], STOCK))
    rows = [
        [
            record["file"],
            *(f"{record['seconds'][engine] * 1e6:.1f}" for engine in (OURS, STOCK)),
            ratio_text(record, STOCK),
        ]
        for record in timed
    ]
    caption = (
        f"Microseconds on one thread. {len(records) - len(timed)} files are left out: "
        "stock does not run them, or nothing in them is fused."
    )
    return table("Small files", ["File", OURS, STOCK, f"Over {STOCK}"], rows, caption)


def _in_order(records: list[Record], suite: str) -> list[Record]:
    return [
        record
        for subject in SUBJECTS
        for record in sorted(
            select(records, suite=suite, model=subject.model, kind=subject.kind),
            key=lambda record, shapes=subject.shapes: (record["threads"], shapes.index(record["shape"])),
        )
    ]


def report(records: list[Record]) -> str:
    if not records:
        return "No results."
    speed = _in_order(records, "speed")
    sections = [_speed(speed), _agreement(speed), _memory(_in_order(records, "memory"))]
    sections += [_files(select(records, suite="files")), targets_table(_targets(records))]
    return document("Model speed", records, sections)


def draw(records: list[Record], path: Path) -> None:
    groups: dict[str, list[dict[str, float]]] = {}
    for record in _in_order(records, "speed"):
        if STOCK in record["seconds"]:
            groups.setdefault(_name(record), []).append(record["seconds"])
    bars = {
        name: {
            engine: geometric_mean(seconds[STOCK] / seconds[engine] for seconds in group)
            for engine in (OURS, STOCK, OPENVINO)
            if all(engine in seconds for seconds in group)
        }
        for name, group in groups.items()
    }
    draw_bars(path, f"Speed relative to {STOCK} at its best", bars, "{:.1f}x")
