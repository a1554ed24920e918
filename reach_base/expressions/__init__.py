"""CEL, the Common Expression Language, with exact numbers and a limit on the work of one evaluation.

CEL libraries compute in binary floating point, where 1.15 * 100 is under 115. So expressions are parsed and evaluated
here, and the CEL library only reads and writes times.

`parser` makes a tree, `evaluator` runs it, `values` has the types and operators, and `functions` the named functions.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from reach_base.expressions.evaluator import Expression
from reach_base.expressions.functions import FUNCTIONS
from reach_base.expressions.values import TYPES, ExpressionError
from reach_base.problems import suggestion

MAX_LENGTH = 2000


class Condition(Expression):
    """An expression that gives true or false, as rules and workflow steps have."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise ExpressionError(f"is longer than {MAX_LENGTH} characters")
        super().__init__(source)

    def mistakes(self, fields: Mapping[str, Collection[str] | None]) -> Iterator[str]:
        """Describe each name that cannot exist. `fields` has each variable's fields, or None where any may occur."""
        for name in sorted(self.variables - fields.keys() - TYPES.keys()):
            yield f"uses '{name}', which is none of {', '.join(fields)}"
        for name in sorted(self.functions - FUNCTIONS.keys()):
            yield f"calls the unknown function '{name}'{suggestion(name, FUNCTIONS)}"
        for variable, name in self.fields:
            if (known := fields.get(variable)) is not None and name not in known:
                yield f"uses {variable}.{name}, which does not exist{suggestion(name, known)}"

    def holds(self, variables: Mapping[str, Any]) -> bool:
        if not isinstance(result := self.evaluate(variables), bool):
            raise ExpressionError("it gave neither true nor false")
        return result


compiled = lru_cache(maxsize=4096)(Condition)
