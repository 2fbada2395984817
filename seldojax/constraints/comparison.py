"""What a constraint compares with what, kept so that results can be shown in the user's terms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from seldojax.constraints.expression import Expression
from seldojax.constraints.intervals import ON_VALUES
from seldojax.constraints.reading import Reading, finite

# An expression as nested tuples, which can be hashed and pickled: ("number", 0.8), ("mean", index)
# or (operation, *operands).
Tree = tuple[Any, ...]


class Comparison(NamedTuple):
    """The limits that a constraint sets, and the sides of it that depend on the rows.

    With one side, the limits are on that side. With more, they are on the margin between the
    sides, as `Reading` describes.
    """

    at_least: float | None
    at_most: float | None
    sides: tuple[Tree, ...]

    @classmethod
    def of_g(cls, g: Expression) -> "Comparison":
        """Read g itself, where `A - 0.1` says that A is at most 0.1."""
        if g.op == "sub" and any(operand.op == "number" for operand in g.operands):
            return cls.of_chain(g.operands, [True])
        return cls(None, 0.0, (_as_tree(g),))

    @classmethod
    def of_chain(cls, terms: Sequence[Expression], rising: Sequence[bool]) -> "Comparison":
        """Read a chain of terms. `rising[i]` says that term i is at most term i + 1."""
        sides = tuple(map(_as_tree, terms))
        match [term.op == "number" for term in terms], [*rising]:
            case ([False, True], [True]) | ([True, False], [False]) as shape:
                measured = shape[0].index(False)
                return cls(None, terms[1 - measured].number, (sides[measured],))
            case ([False, True], [False]) | ([True, False], [True]) as shape:
                measured = shape[0].index(False)
                return cls(terms[1 - measured].number, None, (sides[measured],))
            case [True, False, True], [True, True]:
                return cls(terms[0].number, terms[2].number, (sides[1],))
            case [True, False, True], [False, False]:
                return cls(terms[2].number, terms[0].number, (sides[1],))
            case _, [True]:
                return cls(None, 0.0, sides)
        return cls(0.0, None, sides)

    def read(self, g: float, means: ArrayLike, upper_bound: float = math.nan) -> Reading:
        """Turn a result about g into the user's terms.

        Args:
            g: the estimate of g.
            means: the estimates of the constraint's measures. NaN stands for an unknown one.
            upper_bound: the confidence bound on g, if there is one.
        """
        with np.errstate(all="ignore"):
            sides = [_value(side, np.asarray(means, float)) for side in self.sides]
        if np.isnan(sides).any():
            value = math.nan
        elif len(sides) == 1:  # not from g, which has lost digits if the limit is far off
            value = sides[0]
        elif len(sides) == 2:
            value = sides[0] - sides[1]
        else:
            value = -float(g)
        lower = math.nan if self.at_least is None else self.at_least - float(upper_bound)
        upper = math.nan if self.at_most is None else self.at_most + float(upper_bound)
        if self.at_least is not None and self.at_most is not None:
            # The bound on g comes from a band's nearer limit, and says little about the other.
            if value > (self.at_least + self.at_most) / 2:
                lower = math.nan
            else:
                upper = math.nan
        compared = tuple(map(finite, sides)) if len(sides) > 1 else ()
        return Reading(
            finite(value), self.at_least, self.at_most, finite(lower), finite(upper), compared
        )


def _as_tree(node: Expression) -> Tree:
    if node.op == "number":
        return "number", node.number
    if node.op == "mean":
        return "mean", node.index
    return node.op, *map(_as_tree, node.operands)


def _value(tree: Tree, means: np.ndarray) -> float:
    operation, *operands = tree
    if operation == "number":
        return operands[0]
    if operation == "mean":
        return float(means[operands[0]])
    values: Any = np.array([[_value(operand, means)] for operand in operands])
    return float(ON_VALUES[operation](values)[0])
