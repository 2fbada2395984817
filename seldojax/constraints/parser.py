"""This module reads a constraint's syntax tree into an expression for g.

The parser accepts only the kinds of node that the language has, and never runs the text as code.
As it descends, it carries the conditions that enclose a node, so that `(TPR - FPR) | [M]` applies
`M` to both measures. The grammar is described in docs/constraints.md.
"""

import ast
import math
import operator
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from seldojax.constraints.built_in import DEFINITIONS, MEASURES, Abbreviation
from seldojax.constraints.catalogue import Catalogue
from seldojax.constraints.comparison import Comparison
from seldojax.constraints.condition_parser import (
    TOO_LARGE,
    ConditionParser,
    items_of,
    read_value,
    require_small,
)
from seldojax.constraints.conditions import Condition
from seldojax.constraints.definitions import Groups, as_groups, worst_pair
from seldojax.constraints.expression import Expression, apply, number
from seldojax.constraints.measure import STATISTICS, with_statistic
from seldojax.constraints.source import Source
from seldojax.data.quoting import composed, quote_value
from seldojax.errors import suggestion

# A definition expands into a term for every pair of groups, so this limit keeps a short text from
# making a huge expression. It is a judgement.
MAX_DEFINITIONS = 8

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_FUNCTIONS = ("abs", "exp", "log", "sqrt", "min", "max")
# These work out an operation on plain numbers. Unlike NumPy's, they raise where it is undefined.
_ON_NUMBERS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": math.pow,
    "neg": operator.neg,
    "abs": abs,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "min": lambda *terms: min(terms),
    "max": lambda *terms: max(terms),
}

Conditions = tuple[Condition, ...]


class ParsedConstraint(NamedTuple):
    """A `ParsedConstraint` is what a constraint says, in terms of a catalogue's measures.

    Attributes:
        g: the expression that must be at most zero.
        strict: whether it must be strictly below zero.
        comparison: what the user compared with what.
    """

    g: Expression
    strict: bool
    comparison: Comparison


class Parser:
    """A `Parser` reads one constraint, and adds the measures that it names to a catalogue.

    In its methods, `enclosing` holds the conditions that apply to every measure within a node.
    """

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        """Prepare to read `source`."""
        self._source = source
        self._catalogue = catalogue
        self._users_measures = catalogue.context.measures
        self._literals = ConditionParser(source, catalogue.context)
        # This holds the number of conditions on each measure or definition that has been read.
        self._condition_counts: list[int] = []
        self._definitions_read = 0

    def constraint(self) -> ParsedConstraint:
        """Read the whole text.

        `a <= b` gives g = a - b, and `a <= b <= c` gives g = max(a - b, b - c). Text with no
        comparison is g itself.
        """
        root = self._source.parse()
        if not isinstance(root, ast.Compare):
            g = self._term(root, ())
            return ParsedConstraint(g, False, Comparison.of_g(g))
        if not all(isinstance(sign, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for sign in root.ops):
            self._source.fail("a constraint compares with <=, >=, < or >", root)
        terms = [self._term(node, ()) for node in (root.left, *root.comparators)]
        rising = [isinstance(sign, ast.Lt | ast.LtE) for sign in root.ops]
        excesses = []
        for rises, (left, right) in zip(rising, pairwise(terms), strict=True):
            if rises:
                excesses.append(self._apply("sub", root, left, right))
            else:
                excesses.append(self._apply("sub", root, right, left))
        strict = any(isinstance(sign, ast.Lt | ast.Gt) for sign in root.ops)
        return ParsedConstraint(apply("max", *excesses), strict, Comparison.of_chain(terms, rising))

    def _term(self, node: ast.expr, enclosing: Conditions) -> Expression:
        """Read any node that stands for a number."""
        source = self._source
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return self._number(value, node)
            case ast.Name() if source.name(node) == "e" and "e" not in self._users_measures:
                return number(math.e)
            case ast.Name():
                return self._measure(node, source.name(node), [], enclosing)
            case ast.Subscript() if source.follows_bar(node):
                return self._conditioned(node, enclosing)
            case ast.Subscript(value=ast.Name()):
                return self._measure(node, source.name(node.value), items_of(node.slice), enclosing)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._term(node.operand, enclosing)
            case ast.UnaryOp(op=ast.USub()):
                return self._apply("neg", node, self._term(node.operand, enclosing))
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return self._arithmetic(node, enclosing)
            case ast.BinOp(op=ast.BitOr()):
                source.fail("conditions go in square brackets, as in (PR | [M])", node.right)
            case ast.Call(func=ast.Name()):
                return self._call(node, enclosing)
            case ast.Compare() | ast.BoolOp():
                source.fail("a constraint is one comparison or chain; pass others apart", node)
        source.fail("expected a number, a measure, a function or + - * / **", node)

    def _number(self, value: float, node: ast.expr) -> Expression:
        """Return the expression for a number, once its size is checked."""
        require_small(value, node, self._source)
        return number(value)

    def _conditioned(self, node: ast.Subscript, enclosing: Conditions) -> Expression:
        """Read `term | [conditions]`."""
        conditions = []
        for item in items_of(node.slice):
            conditions += self._literals.conditions(item)
        if not conditions:
            self._source.fail("there is no condition here", node.slice)
        return self._term(node.value, (*conditions, *enclosing))

    def _apply(self, op: str, node: ast.expr, *operands: Expression) -> Expression:
        """Return the expression for an operation, or its result if the operands are numbers."""
        if op == "div" and operands[-1].number == 0:
            self._source.fail("this divides by zero", node)
        if any(operand.op != "number" for operand in operands):
            return apply(op, *operands)
        try:
            value = _ON_NUMBERS[op](*(operand.number for operand in operands))
        except OverflowError:
            self._source.fail(TOO_LARGE, node)
        except ValueError:
            self._source.fail("this is not a real number", node)
        return self._number(value, node)

    def _arithmetic(self, node: ast.BinOp, enclosing: Conditions) -> Expression:
        """Read `left op right`, but refuse `A - B | [c]`, where `c` may be meant for both."""
        read_before = len(self._condition_counts)
        left = self._term(node.left, enclosing)
        left_has_bare_measure = len(enclosing) in self._condition_counts[read_before:]
        if left_has_bare_measure and self._has_condition_outside_parentheses(node.right):
            self._source.fail(
                "it is unclear which measures the condition is for: write A - (B | [c]) or"
                " (A - B) | [c]",
                node,
            )
        right = self._term(node.right, enclosing)
        return self._apply(_ARITHMETIC[type(node.op)], node, left, right)

    def _has_condition_outside_parentheses(self, node: ast.expr) -> bool:
        """Say whether a node holds a `| [...]` that no parentheses within or around it enclose."""
        if self._source.in_parentheses(node):
            return False
        if isinstance(node, ast.BinOp):
            return any(map(self._has_condition_outside_parentheses, (node.left, node.right)))
        if isinstance(node, ast.UnaryOp):
            return self._has_condition_outside_parentheses(node.operand)
        return isinstance(node, ast.Subscript) and self._source.follows_bar(node)

    def _measure(
        self, node: ast.expr, name: str, label_nodes: list[ast.expr], enclosing: Conditions
    ) -> Expression:
        """Read a measure's name and any class labels after it, as in `FPR` or `CM_[0, 1]`."""
        name = composed(name)
        is_users = name in self._users_measures
        if not is_users and (name in DEFINITIONS or name in _FUNCTIONS):
            self._source.fail(f"{name} needs arguments in parentheses", node)
        has_condition = bool(label_nodes) and isinstance(label_nodes[0], ast.Name | ast.Compare)
        if has_condition and not name.endswith("_"):
            self._source.fail("conditions follow a bar, as in (PR | [M])", node)
        self._condition_counts.append(len(enclosing))
        with self._source.pointing_at(node):
            labels = [read_value(label, self._source) for label in label_nodes]
            entry = MEASURES.get(name)
            if isinstance(entry, Abbreviation) and not is_users and not labels:
                # An error must point at the name that the user wrote, and not into its expansion.
                expansion = Source(entry.text, shows_spots=False)
                return Parser(expansion, self._catalogue)._term(expansion.parse(), enclosing)
            return self._catalogue.find(name, labels, enclosing)

    def _call(self, node: ast.Call, enclosing: Conditions) -> Expression:
        """Read `name(arguments)`."""
        name = self._source.name(node.func)
        if name in DEFINITIONS:
            return self._definition(name, node, enclosing)
        if name.lower() in STATISTICS:
            return self._statistic(name.lower(), node, enclosing)
        if name == "weighted":
            return self._weighted(node, enclosing)
        if name == "shifted":
            return self._shifted(node, enclosing)
        if any(known.startswith(f"{name}(") for known in self._users_measures):
            return self._measure_of_value(name, node, enclosing)
        if name not in _FUNCTIONS:
            hint = suggestion(name, [*_FUNCTIONS, *STATISTICS, *DEFINITIONS, "weighted", "shifted"])
            self._source.fail(f"there is no function {name!r}. {hint}", node.func)
        takes_many = name in ("min", "max")
        if node.keywords or not node.args or (len(node.args) > 1 and not takes_many):
            wanted = "one or more terms" if takes_many else "one term"
            self._source.fail(f"{name} takes {wanted}", node)
        operands = [self._term(argument, enclosing) for argument in node.args]
        return self._apply(name, node, *operands)

    def _measure_of_value(self, name: str, node: ast.Call, enclosing: Conditions) -> Expression:
        """Read a measure whose name includes a value in parentheses, as `J_always("a")` does."""
        if node.keywords or len(node.args) != 1:
            self._source.fail(f"{name} takes one value", node)
        with self._source.pointing_at(node):
            value = read_value(node.args[0], self._source)
        return self._measure(node, f"{name}({quote_value(value)})", [], enclosing)

    def _statistic(self, name: str, node: ast.Call, enclosing: Conditions) -> Expression:
        """Read `quantile(measure, level)` or `cvar(measure, share)`."""
        if node.keywords or len(node.args) != 2:
            self._source.fail(f"write {name}(measure, number), as in {name}(Mean_Error, 0.1)", node)
        measure_node, share_node = node.args
        share = read_value(share_node, self._source)
        with self._source.pointing_at(node):
            return self._catalogue.statistic(
                lambda: self._term(measure_node, enclosing),
                lambda measure: with_statistic(measure, name, share),
            )

    def _weighted(self, node: ast.Call, enclosing: Conditions) -> Expression:
        """Read `weighted(term, column)`."""
        if node.keywords or len(node.args) != 2:
            self._source.fail("write weighted(term, column), as in weighted(PR, amount)", node)
        term_node, column_node = node.args
        weights = self._literals.column(column_node)
        with self._source.pointing_at(node):
            return self._catalogue.weighted(lambda: self._term(term_node, enclosing), weights)

    def _shifted(self, node: ast.Call, enclosing: Conditions) -> Expression:
        """Read `shifted(term, condition, low, high)`."""
        if node.keywords or len(node.args) != 4:
            self._source.fail(
                "write shifted(term, condition, low, high), as in shifted(PR, age < 30, 0.2, 0.5)",
                node,
            )
        term_node, condition_node, *end_nodes = node.args
        conditions = [
            condition
            for item in items_of(condition_node)
            for condition in self._literals.conditions(item)
        ]
        if len(conditions) != 1:
            self._source.fail(
                "a shift is in the share of one comparison; for more, add a 0/1 column",
                condition_node,
            )
        low, high = (read_value(end, self._source) for end in end_nodes)
        if isinstance(low, str) or isinstance(high, str) or not 0 <= low <= high <= 1:
            self._source.fail("the shares must have 0 <= low <= high <= 1", node)
        with self._source.pointing_at(node):
            return self._catalogue.shifted(
                lambda: self._term(term_node, enclosing), conditions[0], float(low), float(high)
            )

    def _definition(self, name: str, node: ast.Call, enclosing: Conditions) -> Expression:
        """Read a named definition, such as `demographic_parity(sex, groups=["F", "M"])`."""
        self._definitions_read += 1
        if self._definitions_read > MAX_DEFINITIONS:
            self._source.fail(f"a constraint may use at most {MAX_DEFINITIONS} definitions", node)
        column_nodes = [item for argument in node.args for item in items_of(argument)]
        columns = [self._literals.column(item) for item in column_nodes]
        if not columns:
            self._source.fail(f"{name} needs a column, as in {name}(sex)", node)
        groups = self._listed_groups(node, len(columns))
        self._condition_counts.append(len(enclosing))
        with self._source.pointing_at(node):
            return worst_pair(self._catalogue, name, columns, groups, enclosing)

    def _listed_groups(self, node: ast.Call, columns: int) -> Groups | None:
        """Read the option `groups=[...]` of a definition with this many columns, if it is given."""
        groups = None
        for keyword in node.keywords:
            # Names are blanked in the tree, so the option's name is read from the text.
            option, _, _ = self._source.of(keyword).partition("=")
            if option.strip() != "groups" or groups is not None:
                self._source.fail("the only option is groups=[...]; compare with <= or >=", keyword)
            listed = [
                [read_value(item, self._source) for item in items_of(group)]
                for group in items_of(keyword.value)
            ]
            with self._source.pointing_at(keyword):
                groups = as_groups(listed, columns)
        return groups
