"""What each operator does to types, symbolic shapes and the contents of shape tensors."""

import onnx_ir as ir

from ..kinds import kind_of
from . import arithmetic_rules, foreign_rules, layout_rules, own_rules
from .fact import Fact, Operands

_RULES = layout_rules.RULES | arithmetic_rules.RULES | foreign_rules.RULES | own_rules.RULES


def output_facts(node: ir.Node, operands: Operands) -> list[Fact]:
    """A fact for each of the first outputs, and none without a rule. A dimension that cannot be told is None."""
    rule = _RULES.get(kind_of(node))
    try:
        found = [] if rule is None else rule(node, operands)
    except (ArithmeticError, LookupError, TypeError, ValueError):  # a malformed node is for the runtime to report
        return []
    return [found] if isinstance(found, Fact) else found
