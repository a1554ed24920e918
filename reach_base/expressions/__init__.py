"""CEL, the Common Expression Language, with exact numbers and a limit on the work of one evaluation.

CEL libraries compute in binary floating point, where 1.15 * 100 is under 115. So expressions are parsed and evaluated
here, and the CEL library only reads and writes times.

`parser` makes a tree, `evaluator` runs it, `values` has the types and operators, and `functions` the named functions.
"""

from reach_base.expressions.evaluator import Expression
from reach_base.expressions.values import ExpressionError

__all__ = ["Expression", "ExpressionError"]
