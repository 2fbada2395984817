"""Proving from its graph that a function treats each row on its own.

Only such a function may be run on chunks or padded rows. One that divides by a group's share of
the rows, say, must see exactly the rows that it is meant for.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto

from seldojax.tracing.graph import Graph, Node

# A prime that no other axis is likely to have, so that an axis of this length is the rows.
PROBE_ROWS = 7919

_ELEMENTWISE = {
    "abs", "acos", "acosh", "add", "add_any", "and", "asin", "asinh", "atan", "atan2", "atanh",
    "bessel_i0e", "bessel_i1e", "bitcast_convert_type", "cbrt", "ceil", "clamp",
    "convert_element_type", "copy", "cos", "cosh", "custom_derivative", "digamma", "div", "eq",
    "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "integer_pow",
    "is_finite", "le", "lgamma", "log", "log1p", "log2", "log_ndtr", "logistic", "logit", "lt",
    "max", "min", "mul", "ndtr", "ne", "neg", "nextafter", "not", "one_minus_square", "or",
    "polynomial", "pow", "rem", "round", "rsqrt", "select_n", "shift_left",
    "shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sinh", "sqrt", "square",
    "stop_gradient", "sub", "tan", "tanh", "xor",
}  # fmt: skip
# Used along the rows, each of these changes that axis's length, and so is caught.
_ON_OTHER_AXES = {
    "argmax", "argmin", "broadcast_in_dim", "dot_general", "dynamic_slice",
    "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum",
    "split", "squeeze", "stack", "transpose", "unstack",
}  # fmt: skip
_MOVES = {"add", "sub", "neg", "reduce_sum", "convert_element_type", "squeeze", "slice", "reshape"}


class _Kind(Enum):
    FREE = auto()  # no axis of rows, and independent of them
    ROWS = auto()  # entry i depends on row i alone
    TOTAL = auto()  # a sum over the rows
    MEAN = auto()  # a mean over the rows
    MIXED = auto()


def is_separable(graphs: Mapping[int, Graph]) -> bool:
    """Whether the function gives one value per row from that row alone, or a mean of such values.

    `graphs` holds its traces by number of rows: PROBE_ROWS, and others to show that the number
    of rows enters only as the divisor of a mean.
    """
    probe = graphs[PROBE_ROWS]
    kinds: dict[Node, _Kind] = {}
    for node in probe.nodes:
        kinds[node] = _kind(node, [kinds[source] for source in node.inputs])
    if kinds[probe.outputs[0]] not in (_Kind.ROWS, _Kind.MEAN, _Kind.FREE):
        return False
    divisors = {
        node.inputs[1]
        for node in probe.nodes
        if kinds[node] is _Kind.MEAN and kinds[node.inputs[0]] is _Kind.TOTAL
    }

    def agree(ours: Node, theirs: Node, rows: int) -> bool:
        if ours in divisors:
            return math.isclose((ours.number or 0) / PROBE_ROWS, (theirs.number or 0) / rows)
        if kinds[ours] is _Kind.FREE:
            return ours.digest == theirs.digest
        shape = tuple(rows if length == PROBE_ROWS else length for length in ours.shape)
        return (ours.op, shape) == (theirs.op, theirs.shape)

    return all(
        len(graph.nodes) == len(probe.nodes)
        and all(agree(*pair, rows) for pair in zip(probe.nodes, graph.nodes, strict=True))
        for rows, graph in graphs.items()
    )


def _kind(node: Node, inputs: list[_Kind]) -> _Kind:
    row_axes = node.shape.count(PROBE_ROWS)
    sources = set(inputs) - {_Kind.FREE}
    if row_axes > 1 or _Kind.MIXED in sources:
        return _Kind.MIXED
    if row_axes:
        is_data = node.op == "argument" and node.params["position"] == 1
        return (
            _Kind.ROWS
            if is_data or (sources <= {_Kind.ROWS} and _keeps_rows(node))
            else _Kind.MIXED
        )
    if not sources:
        return _Kind.FREE
    if sources == {_Kind.ROWS}:
        return _Kind.TOTAL if node.op in ("reduce_sum", "dot_general") else _Kind.MIXED
    if inputs == [_Kind.TOTAL, _Kind.FREE] and node.op == "div" and node.inputs[1].number:
        return _Kind.MEAN
    if sources == {_Kind.MEAN} and node.is_float and _is_affine(node, inputs):
        return _Kind.MEAN
    return _Kind.MIXED


def _is_affine(node: Node, inputs: list[_Kind]) -> bool:
    if node.op in ("mul", "dot_general"):
        return _Kind.FREE in inputs
    return node.op in _MOVES or (node.op == "div" and inputs[1] is _Kind.FREE)


def _keeps_rows(node: Node) -> bool:
    if node.op == "reshape":
        source = node.inputs[0].shape
        in_order = node.params["dimensions"] is None and PROBE_ROWS in source
        return in_order and _entries_before_rows(source) == _entries_before_rows(node.shape)
    if node.op == "gather":
        table = node.inputs[0].shape
        if PROBE_ROWS not in table:
            return True
        axis = table.index(PROBE_ROWS)
        batched = axis in node.params["dimension_numbers"].operand_batching_dims
        return batched or node.params["slice_sizes"][axis] == PROBE_ROWS
    if node.op in ("iota", "concatenate"):
        return node.shape[node.params["dimension"]] != PROBE_ROWS
    if node.op == "slice":
        return PROBE_ROWS in node.inputs[0].shape
    return node.op in _ELEMENTWISE | _ON_OTHER_AXES


def _entries_before_rows(shape: tuple[int, ...]) -> int:
    return math.prod(shape[: shape.index(PROBE_ROWS)])
