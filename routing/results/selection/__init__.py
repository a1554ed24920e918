"""`select`: a caller's JMESPath expression over a result, with exact numbers and a limit on work.

The library parses and walks the expression. It computes in floating point and counts no work, so both are added here.
"""

from routing.results.selection.evaluator import Selection, select
from routing.results.selection.syntax import MAX_LENGTH, syntax_problem
from routing.results.selection.work import SelectFailed

__all__ = ["MAX_LENGTH", "SelectFailed", "Selection", "select", "syntax_problem"]
