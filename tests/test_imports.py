"""Dependencies between the package's parts point one way."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name

PACKAGE = "onnxruntime_ep_ascend"


def imported_modules(file, package):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names if source.partition(".")[0] == PACKAGE)


def test_no_part_imports_one_that_imports_it(pytestconfig):
    root = pytestconfig.rootpath / "python"
    uses = defaultdict(set)
    for file in (root / PACKAGE).rglob("*.py"):
        *folders, _ = path = file.relative_to(root).with_suffix("").parts
        uses[path[1]] |= {name.split(".")[1] for name in imported_modules(file, ".".join(folders))} - {path[1]}
    order = list(TopologicalSorter(uses).static_order())  # a cycle raises an error that names it
    ladder = ["_native", "chips", "rewrite", "layers", "fusion", "session", "serving", "cli"]
    assert [part for part in order if part in ladder] == ladder
