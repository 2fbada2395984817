"""This module reads the columns, values and conditions in a constraint's syntax tree.

`parser` reads the arithmetic around them.
"""

import ast
from itertools import pairwise

from seldojax.constraints.conditions import (
    Condition,
    flag_condition,
    require_value,
    value_condition,
)
from seldojax.constraints.context import Context
from seldojax.constraints.expression import MAX_NUMBER
from seldojax.constraints.source import Source
from seldojax.data.column import Column, plain
from seldojax.data.quoting import Value, quote_value

TOO_LARGE = f"a number may be at most {MAX_NUMBER:g} in size"

# This gives the `op` of a `Condition` for each of Python's comparisons.
_OPS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "in",
    ast.NotEq: "not in",
    ast.In: "in",
    ast.NotIn: "not in",
}
# This gives the inequality that means the same once its two sides are exchanged.
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class ConditionParser:
    """A `ConditionParser` reads nodes of one constraint's syntax tree against the table.

    Each of its errors points at the node that caused it.
    """

    def __init__(self, source: Source, context: Context) -> None:
        """Read nodes of `source`, whose names refer to the columns of `context`."""
        self._source = source
        self._context = context

    def conditions(self, node: ast.expr) -> list[Condition]:
        """Read one item of `[...]`. A chain such as `18 <= age < 40` gives several conditions."""
        match node:
            case ast.Name():
                with self._source.pointing_at(node):
                    return [flag_condition(self.column(node))]
            case ast.BoolOp(op=ast.And()):
                return [condition for part in node.values for condition in self.conditions(part)]
            case ast.Compare():
                neighbours = pairwise([node.left, *node.comparators])
                return [
                    self._comparison(left, sign, right)
                    for sign, (left, right) in zip(node.ops, neighbours, strict=True)
                ]
        self._source.fail(
            'a condition is a 0/1 column, or like age >= 40, sex == "F" or job in ["a", "b"]', node
        )

    def column(self, node: ast.expr) -> Column:
        """Return the column that a name, or text in quotes, refers to."""
        match node:
            case ast.Name():
                name = self._source.name(node)
            case ast.Constant(value=str()):
                name = self._source.string(node)
            case _:
                self._source.fail("expected the name of a column", node)
        with self._source.pointing_at(node):
            return self._context.column(name)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Condition:
        """Read one comparison of a column with a value, or with a list of values."""
        op = _OPS[type(sign)]
        has_list = isinstance(sign, ast.In | ast.NotIn)
        if isinstance(right, ast.Name) and not isinstance(left, ast.Name) and not has_list:
            # The column comes second, as in 18 <= age.
            return self._condition(right, _MIRRORED.get(op, op), left, [left])
        return self._condition(left, op, right, items_of(right) if has_list else [right])

    def _condition(
        self, column_node: ast.expr, op: str, values_node: ast.expr, items: list[ast.expr]
    ) -> Condition:
        """Make the condition `column op values`, where `items` are the nodes of the values."""
        column = self.column(column_node)
        if not items:
            self._source.fail("this list has no values", values_node)
        with self._source.pointing_at(column_node):
            column.require_filled("a condition")
        values = [read_value(item, self._source) for item in items]
        if op in ("in", "not in"):
            for item, value in zip(items, values, strict=True):
                with self._source.pointing_at(item):
                    require_value(column, value, self._context.complete)
        with self._source.pointing_at(values_node):
            return value_condition(column, op, values)


def items_of(node: ast.expr) -> list[ast.expr]:
    """Return the items of a list or a tuple. Any other node is its own only item."""
    return list(node.elts) if isinstance(node, ast.Tuple | ast.List) else [node]


def read_value(node: ast.expr, source: Source) -> Value:
    """Read a number, or text in quotes. True and False are read as 1 and 0."""
    match node:
        case ast.Constant(value=str()):
            return source.string(node)
        case ast.Constant(value=int() | float() as value):
            require_small(value, node, source)
            return plain(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as size)):
            require_small(size, node.operand, source)
            return plain(-size)
        case ast.Name():
            quoted = quote_value(source.name(node))
            source.fail(f"expected a value; text goes in quotes, as in {quoted}", node)
    source.fail("expected a number, or text in quotes", node)


def require_small(number: float, node: ast.expr, source: Source) -> None:
    """Check that the number which `node` stands for is not NaN, and not too large."""
    if not abs(number) <= MAX_NUMBER:
        source.fail(TOO_LARGE, node)
