"""The fusions around the products: norms, activations, residuals, attention, and products that share an input."""

from collections.abc import Callable

import onnx_ir as ir

from ..rewrite.cleanup import remove_dead_nodes
from ..rewrite.kinds import PRODUCT, kind_of
from .attention import fuse_attention
from .chains import fuse_chains
from .editor import Editor
from .embeddings import look_up_codes
from .flattening import remove_flattening
from .functions import fuse_functions
from .merging import merge_gates, merge_projections
from .norms import fuse_norms
from .redundancy import remove_redundant_nodes
from .shape_readers import redirect_shape_readers
from .signedness import make_codes_signed

__all__ = ["fuse_layers"]

# Each finds its patterns in what those before it leave.
_PASSES = (
    remove_redundant_nodes,
    look_up_codes,
    fuse_norms,
    fuse_functions,
    remove_flattening,
    fuse_attention,
    remove_flattening,  # again, for the product whose reshape also joined the heads
    merge_projections,
    merge_gates,
    fuse_chains,
    make_codes_signed,
)
_MOST_ROUNDS = 6


def fuse_layers(model: ir.Model) -> None:
    """Rewrites, in place, a model that has QuantMatmulV5 nodes. Its arithmetic stays, up to float rounding.

    Call it between `rewrite.cleanup.prepare` and `clean_up`. Nodes that `select_nodes` excluded stay as they are.
    """
    if not any(kind_of(node) == PRODUCT for node in model.graph.all_nodes()):
        return
    remove_dead_nodes(model)
    # A fusion can uncover another. Later rounds see a graph that is a fraction of the size.
    for _ in range(_MOST_ROUNDS):
        editor, changed = Editor(model), False
        for rewrite in _PASSES:
            if _apply(editor, rewrite):
                _apply(editor, redirect_shape_readers)
                changed = True
        if not changed and not _apply(editor, redirect_shape_readers):
            break


def _apply(editor: Editor, rewrite: Callable[[Editor], None]) -> bool:
    editor.changed = False
    for graph in list(editor.model.graphs()):
        editor.graph = graph
        rewrite(editor)
    if editor.changed:
        remove_dead_nodes(editor.model)
    return editor.changed
