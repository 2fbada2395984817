"""This module proves the range of a function's values from its graph, by interval arithmetic.

What it proves
    Whatever theta and the data are, each value of the function is NaN or lies in the range, up to
    rounding. A NaN fails the safety test by itself. If the values can take only a few levels, as
    those of a comparison do, it proves that too. A finite range allows an exact confidence bound,
    and two levels allow Clopper and Pearson's.

The rules
    | Operation | Range |
    | --- | --- |
    | a constant | its own values |
    | any boolean result | the levels 0 and 1 |
    | a function that is monotone on each side of zero | spanned by its values at the ends and 0 |
    | a rearrangement, a cast, or the largest or least entry | the operand's |
    | `where`, joining, padding or indexing | the union of what it chooses from |
    | `sin`, `cos` | [-1, 1] |
    | `round` | the union of the ranges of `floor` and `ceil` |
    | a sum of n entries in [a, b] | [n a, n b]; a matrix product is a sum of products |
    | a / b, where b cannot be 0 | that of a * (1 / b) |
    | a / b, where a >= 0 and b is a sum of such terms that includes a | [0, 1] |
    | `argmax`, `argmin` | the positions along the axis |
    | anything else, such as theta, the data or a loop | unbounded |

    After each operation, the ends are rounded as the result's dtype would round them.

Why it errs on the safe side
    An operation without a rule is unbounded. So is a result that may overflow an integer, or whose
    float is coarser than float32. Operands are taken to vary independently, so `x - x` gets a
    wider range than it has. A range that is too wide only makes the bound looser.

    XLA may round otherwise than the proof does. So the safety test also checks the values against
    the range, and fails if one lies further out than rounding explains (see `ProvedEnds`).
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike

from seldojax.tracing.graph import Graph, Node

# A range lists at most this many levels, and looks for them among at most this many values. Both
# are judgements that limit the proof's time: an operation is evaluated at every combination of its
# operands' levels. Beyond them, only the ends are kept.
_MOST_LEVELS = 8
_MOST_VALUES_FOR_LEVELS = 1024
# The proof computes in float64, which holds every integer up to this size exactly.
_LARGEST_EXACT_INTEGER = 2**53
# Rounding may move a value by these shares of the range's width and of its larger end. The first
# allows for a subtraction that cancels five of float32's seven digits. The second, a judgement, is
# about 80 times float32's epsilon, and matters where a range is narrow and far from zero.
_ROUNDING_OF_WIDTH = 1e-2
_ROUNDING_OF_END = 1e-5


class Range(NamedTuple):
    """A `Range` holds every entry of an array that is not NaN. By default it is unbounded.

    Attributes:
        low: No entry is less than this.
        high: No entry is greater than this.
        levels: All the values that an entry can take, if they are known and few.
    """

    low: float = -math.inf
    high: float = math.inf
    levels: frozenset[float] | None = None

    @classmethod
    def of(cls, values: npt.ArrayLike, *, exhaustive: bool) -> "Range":
        """Return the least range that holds `values`, ignoring any NaN among them.

        Args:
            values: The numbers that the range must hold.
            exhaustive: Whether these are the only possible values, so that none lies between them.
        """
        numbers = np.asarray(values, float)
        numbers = numbers[~np.isnan(numbers)]
        if not numbers.size:
            # If NaN is the only possible value, the range is empty. Otherwise nothing is known.
            return cls(math.inf, -math.inf, frozenset()) if exhaustive else cls()
        low = float(numbers.min())
        high = float(numbers.max())
        if exhaustive and numbers.size <= _MOST_VALUES_FOR_LEVELS:
            levels = frozenset(numbers.tolist())
            if len(levels) <= _MOST_LEVELS:
                return cls(low, high, levels)
        return cls(low, high)

    @property
    def is_finite(self) -> bool:
        """Return whether the range has a limit on both sides."""
        return self.low > -math.inf and self.high < math.inf

    @property
    def points(self) -> list[float]:
        """Return the points where a function that is monotone on each side of 0 can be extreme."""
        if self.levels is not None:
            return list(self.levels)
        if self.low < 0 < self.high:
            return [self.low, self.high, 0.0]
        return [self.low, self.high]


# A message calls these kinds of node, which have no range, by these names.
_SOURCES = {"argument": "the data", "outer": "a traced value"}
# An operation has a rule if it gives a finite range for operands in this one.
_SOME_RANGE = Range(0.25, 0.5)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProvedEnds:
    """`ProvedEnds` carries a proved range into a compiled safety test.

    Attributes:
        low: The lower end of the range.
        high: The upper end of the range.
        binary: Whether the two ends are the only possible values.
    """

    low: ArrayLike
    high: ArrayLike
    binary: bool = field(metadata={"static": True})

    def without_rounding(self, values: Array) -> Array:
        """Move each value that only rounding has put outside the range onto the nearest end.

        The proof rounds after every operation, but XLA may fuse or reorder operations. A value
        that lies further out stays as it is, and fails the test.
        """
        low = jnp.asarray(self.low, values.dtype)
        high = jnp.asarray(self.high, values.dtype)
        if self.binary:
            nearest = jnp.where(values - low < high - values, low, high)
        else:
            nearest = jnp.clip(values, low, high)
        larger_end = jnp.maximum(abs(low), abs(high))
        tolerance = _ROUNDING_OF_WIDTH * (high - low) + _ROUNDING_OF_END * larger_end
        return jnp.where(abs(values - nearest) <= tolerance, nearest, values)


def _times(a: np.ndarray | int, b: np.ndarray) -> np.ndarray:
    """Multiply, with 0 * inf = 0, since an infinite end is a limit and not a value."""
    return np.where((a == 0) | (b == 0), 0, a * b)


def _scipy_special(name: str, x: np.ndarray) -> np.ndarray:
    """Apply a function of `scipy.special`, which is slow to import and seldom needed."""
    from scipy import special

    return getattr(special, name)(x)


# Each of these is monotone in each argument, on each side of zero. An argument is clipped to the
# function's domain, because outside it JAX gives NaN, which a range need not hold.
_MONOTONE: dict[str, Callable[..., np.ndarray]] = {
    "abs": np.abs,
    "add": np.add,
    "add_any": np.add,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "erf": np.vectorize(math.erf, [float]),
    "erfc": np.vectorize(math.erfc, [float]),
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "floor": np.floor,
    "log": lambda x: np.log(np.maximum(x, 0)),
    "log1p": lambda x: np.log1p(np.maximum(x, -1)),
    "log2": lambda x: np.log2(np.maximum(x, 0)),
    "log_ndtr": lambda x: _scipy_special("log_ndtr", x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda x: _scipy_special("logit", np.clip(x, 0, 1)),
    "max": np.maximum,
    "min": np.minimum,
    "mul": _times,
    "ndtr": lambda x: _scipy_special("ndtr", x),
    "neg": np.negative,
    "one_minus_square": lambda x: 1 - x**2,
    "sign": np.sign,
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "square": np.square,
    "sub": np.subtract,
    "tanh": np.tanh,
}
# For these, each entry of the result is an entry of the first operand.
_REARRANGING = {
    "broadcast_in_dim", "copy", "cummax", "cummin", "custom_derivative", "dynamic_slice",
    "expand_dims", "reshape", "rev", "slice", "split", "squeeze", "stop_gradient", "tile",
    "transpose", "unstack",
}  # fmt: skip


def value_range(graph: Graph) -> Range:
    """Return a range that holds the function's first output, whatever its arguments are."""
    return _ranges_of(graph)[graph.output]


def _ranges_of(graph: Graph) -> dict[Node, Range]:
    """Return the range of each node."""
    ranges: dict[Node, Range] = {}
    # Infinite ends overflow and divide by zero as a matter of course.
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            unrounded = _unrounded_range(node, [ranges[operand] for operand in node.inputs])
            ranges[node] = _rounded_to_dtype(node, unrounded)
    return ranges


def obstacle_to_range(graph: Graph) -> str | None:
    """Return a clause that names the operation which leaves a function without a finite range.

    The search goes back from the output, through the operations that only pass an infinite end on.
    The result is None if the function has a finite range.
    """
    ranges = _ranges_of(graph)
    node = graph.output
    if ranges[node].is_finite:
        return None
    if node.op == "argument":
        return "it returns theta or the data as they are"
    while True:
        with np.errstate(all="ignore"):
            if_operands_were_bounded = _unrounded_range(node, [_SOME_RANGE] * len(node.inputs))
        unbounded = [operand for operand in node.inputs if not ranges[operand].is_finite]
        if not (unbounded and if_operands_were_bounded.is_finite):
            return f"no limit is known for {node.description}"
        node_before = unbounded[0]
        # A user who wrote `theta[0]` would not know it as `slice`, so name what uses the entry.
        while node_before.op in _REARRANGING:
            node_before = node_before.inputs[0]
        if node_before.op in _SOURCES:
            source = "theta" if node_before.is_theta else _SOURCES[node_before.op]
            return f"{node.description} reads {source}, and nothing after it limits the value"
        node = node_before


def union(ranges: Iterable[Range]) -> Range:
    """Return the least range that holds all of these."""
    ranges = list(ranges)
    points = [point for part in ranges for point in part.points]
    return Range.of(points, exhaustive=_all_have_levels(ranges))


def _all_have_levels(ranges: Iterable[Range]) -> bool:
    """Return whether each of these ranges lists all its possible values."""
    return all(part.levels is not None for part in ranges)


def _rounded_to_dtype(node: Node, unrounded: Range) -> Range:
    """Return a range as the node's dtype holds it. An integer that may overflow is unbounded."""
    dtype = node.dtype
    if dtype is None:
        return Range()
    if dtype == np.bool_:
        return Range.of([0, 1], exhaustive=True)
    if node.is_float:
        points = np.array(unrounded.points).astype(dtype)
        return Range.of(points, exhaustive=unrounded.levels is not None)
    if dtype.kind in "iu":
        least = max(np.iinfo(dtype).min, -_LARGEST_EXACT_INTEGER)
        most = min(np.iinfo(dtype).max, _LARGEST_EXACT_INTEGER)
        if least <= unrounded.low and unrounded.high <= most:
            return _image(np.trunc, unrounded)
    return Range()


def _unrounded_range(node: Node, operands: list[Range]) -> Range:
    """Return the range of one node, given those of its operands, before its dtype rounds it."""
    match node.op:
        case "constant" if node.params["value"].dtype.kind in "fiu":
            return Range.of(node.params["value"], exhaustive=True)
        case op if op in _MONOTONE and all(map(_is_real, node.inputs)):
            return _image(_MONOTONE[op], *operands)
        case op if op in _REARRANGING or op == "convert_element_type":
            return operands[0]
        case "reduce_max" | "reduce_min" if 0 not in node.inputs[0].shape:
            # The extreme of an empty array would be infinite.
            return operands[0]
        case "select_n":
            _, *choices = operands
            return union(choices)
        case "concatenate" | "stack" | "pad":
            return union(operands)
        case "gather" if node.is_float:
            # An index that is out of bounds gives the fill value, which by default is NaN.
            table, _ = operands
            fill = node.params["fill_value"]
            return union([table, Range.of([] if fill is None else [fill], exhaustive=True)])
        case "sin" | "cos":
            return Range(-1.0, 1.0)
        case "round":
            return union([_image(np.floor, *operands), _image(np.ceil, *operands)])
        case "integer_pow" if node.params["y"] >= 0:
            return _image(lambda x: x ** node.params["y"], *operands)
        case "pow":
            base, _ = operands
            _, exponent = node.inputs
            return _power_range(base, exponent.number)
        case "div" if node.is_float:
            return _quotient_range(node, *operands)
        case "reduce_sum":
            return _sum_range(operands[0], node.inputs[0].shape, node.params["axes"])
        case "dot_general":
            (summed_axes, _), _ = node.params["dimension_numbers"]
            return _sum_range(_image(_times, *operands), node.inputs[0].shape, summed_axes)
        case "argmax" | "argmin":
            (axis,) = node.params["axes"]
            return Range.of(range(node.inputs[0].shape[axis]), exhaustive=True)
    return Range()


def _is_real(node: Node) -> bool:
    """Return whether a node holds real numbers or booleans, and not complex numbers."""
    return node.dtype is not None and node.dtype.kind != "c"


def _image(function: Callable[..., np.ndarray], *operands: Range) -> Range:
    """Return the range of a function that is monotone in each argument on each side of zero.

    Such a function takes its extremes at combinations of the operands' `points`. A combination
    that gives NaN, as inf - inf does, is ignored: the values next to it are already infinite.
    """
    combinations = np.array(list(product(*(operand.points for operand in operands))), float)
    arguments = combinations.reshape(-1, len(operands)).T
    return Range.of(function(*arguments), exhaustive=_all_have_levels(operands))


def _power_range(base: Range, exponent: float | None) -> Range:
    """Return the range of `base ** exponent`. Only a positive constant exponent has a rule."""
    if exponent is None or not exponent > 0:
        return Range()
    if exponent % 1 == 0:
        return _image(lambda x: x**exponent, base)
    # A fractional power of a negative number is NaN.
    return _image(lambda x: np.maximum(x, 0) ** exponent, base)


def _sum_range(term: Range, shape: tuple[int, ...], axes: Iterable[int]) -> Range:
    """Return the range of a sum along `axes` of an array of this shape with entries in `term`."""
    count = math.prod(shape[axis] for axis in axes)
    if count == 1:
        return term
    return Range.of(_times(count, np.array(term.points)), exhaustive=False)


def _quotient_range(node: Node, numerator: Range, denominator: Range) -> Range:
    """Return the range of a division of floats."""
    part, total = node.inputs
    if numerator.low >= 0 and (_is_part_plus_constant(total, part) or _is_sum_of(total, part)):
        return Range(0.0, 1.0)
    if denominator.low <= 0 <= denominator.high:
        return Range()
    return _image(lambda a, b: _times(a, 1 / b), numerator, denominator)


def _is_part_plus_constant(total: Node, part: Node) -> bool:
    """Return whether `total` is `part` plus a constant c >= 0, as in exp(x) / (1 + exp(x))."""
    if total.op != "add":
        return False
    left, right = total.inputs
    return any(
        term.digest == part.digest and constant.number is not None and constant.number >= 0
        for term, constant in ((left, right), (right, left))
    )


def _is_sum_of(total: Node, part: Node) -> bool:
    """Return whether `total` is `part.sum(axes, keepdims=True)`, as in a softmax.

    Each entry of `part` is then divided by a sum that includes it. That needs the sum to be
    broadcast back along the very axes that were summed.
    """
    if total.op != "broadcast_in_dim":
        return False
    summed = total.inputs[0]
    if summed.op != "reduce_sum" or summed.inputs[0].digest != part.digest:
        return False
    kept_axes = tuple(axis for axis in range(len(part.shape)) if axis not in summed.params["axes"])
    return tuple(total.params["broadcast_dimensions"]) == kept_axes
