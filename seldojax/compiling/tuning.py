"""This module holds all the tuning of compilation: XLA's options, and which program gets which.

Most of our programs run for less time than they take to compile, so it often pays to optimise
them less. Nothing here changes a result beyond rounding, and a program that is not named here is
simply optimised. benchmarks/latency.py measures what a user waits.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import jax
from jaxtyping import Array, PRNGKeyArray

from seldojax.compiling.pinning import Pinned
from seldojax.data.rows import Rows, count_rows
from seldojax.data.theta import Theta

if TYPE_CHECKING:
    from seldojax.algorithm.decisions.classifier import Classifier
    from seldojax.algorithm.scoring import RowScorer
    from seldojax.safety.spec import RowSpec
    from seldojax.search.cma import CMAES, LocalScorer
    from seldojax.search.protocol import Search

CompilerOptions = dict[str, str | int | bool]

# XLA's splitting of small loops over threads is slower than one thread. The other passes copy
# nested loops many times, and take half the time to compile for no gain.
_DISABLED_PASSES = (
    "cpu-parallel-task-assigner,while-loop-invariant-code-motion,while-loop-constant-sinking"
)
# These options are for a CPU. HOT is for the inner loops of a sweep, which run the longest.
HOT: CompilerOptions = {
    "xla_disable_hlo_passes": _DISABLED_PASSES,
    "xla_cpu_prefer_vector_width": 512,
}
# BATCHED is for a sweep's trials, which run under vmap.
BATCHED: CompilerOptions = HOT | {"xla_backend_optimization_level": 1}
# QUICK is for single fits. XLA's older code generator, which JAX 0.11 lacks, compiles in half the
# time, but does not vectorise sums over rows.
QUICK: CompilerOptions = dict(BATCHED)
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False
# Without LLVM's optimiser, a program compiles in 40% of the time and runs up to 4 times as long.
UNOPTIMISED: CompilerOptions = {"xla_backend_optimization_level": 0}

# This many arithmetic operations take about half a second without the optimiser. A program that
# does fewer would not repay it.
_FEW_OPERATIONS = 4e8
# With this many, the newer code generator repays its time, since it vectorises sums over rows.
_MANY_OPERATIONS = 8e9
# These are rough counts, and only need the right order of magnitude.
_PASSES_OF_A_TEST = 256  # The betting bound does about as much arithmetic as this many passes.
_PROBES = 8  # These passes check that a problem is quadratic, for each pair of parameters.
_PASSES_TO_LEARN = 32  # Newton's method reads the rows about this often.
_OPERATIONS_PER_TABULATED_NUMBER = 400
_OPERATIONS_PER_SIMULATED_INEQUALITY = 1e6
_OPERATIONS_PER_RANDOM_WORD = 1000
_OPERATIONS_PER_SCORE = 2000  # This predicts the test, and does one point's share of a step.
_OPERATIONS_PER_VALUE_OF_A_T_TEST = 100


def options_for(
    program: str, arguments: Sequence[object], keywords: Mapping[str, object]
) -> CompilerOptions:
    """Return the options with which to compile the function of this full name for one call."""
    count_operations = OPERATIONS.get(program)
    operations = math.inf if count_operations is None else count_operations(*arguments, **keywords)
    if operations < _FEW_OPERATIONS:
        return QUICK | UNOPTIMISED
    return BATCHED if _MANY_OPERATIONS < operations < math.inf else QUICK


def _negligible(*arguments: object, **keywords: object) -> float:
    """Count nothing, for a program that reads no rows."""
    return 0


def _of_one_pass(spec: "RowSpec", theta: Theta, rows: Rows, *others: object) -> float:
    """Count the operations that evaluate a problem's functions on the rows and their padding."""
    functions = [spec.objective, *(term.values for term in spec.terms)]
    per_row = sum(1 + function.operations for function in functions if function is not None)
    return count_rows(rows.data) * per_row


def _of_safety_test(spec: "RowSpec", theta: Theta, rows: Rows) -> float:
    """Count the operations of the safety test of one theta."""
    return _PASSES_OF_A_TEST * _of_one_pass(spec, theta, rows)


def _of_selection(
    key: PRNGKeyArray, score: "RowScorer", start: Array, search: "Search | Pinned"
) -> float:
    """Count the operations of a search. Only some of ours know how often they visit the rows."""
    passes = math.inf if isinstance(search, Pinned) else search.passes_for(start.size)
    if passes == math.inf:
        return math.inf
    return passes * _of_one_pass(score.spec, start, score.rows)


def _of_measuring(search: "CMAES", score: "RowScorer", theta: Array) -> float:
    """Count the operations that probe a problem and collapse it, which grow as its size squared."""
    return _PROBES * theta.size**2 * _of_one_pass(score.spec, theta, score.rows)


def _of_scoring(local: "LocalScorer", points: Array) -> float:
    """Count the operations that score some points, from moments or from the rows."""
    collapsed = local.neighbourhood.moments.collapsed
    per_point: float = _OPERATIONS_PER_SCORE + sum(
        each.scaled_covariance.size for each in collapsed.values()
    )
    score = cast("RowScorer", local.scorer)
    assert score.spec.shared is not None
    if sum(map(len, collapsed)) < len(score.spec.shared.sources):
        per_point += _of_one_pass(score.spec, points, score.rows)
    return len(points) * per_point


def _of_local_search(
    key: PRNGKeyArray, number: int, local: "LocalScorer", *others: object, **keywords: object
) -> float:
    """Count the operations of one round of CMA-ES."""
    centre = local.neighbourhood.centre
    return local.search.passes_for(centre.size) * _of_scoring(local, centre[None])


def _of_learning(classifier: "Classifier", rows: Rows, start: Array, *others: object) -> float:
    """Count the operations that learn a linear score. A network's are unknown."""
    return (
        _PASSES_TO_LEARN * start.size * count_rows(rows.data) if classifier.is_linear else math.inf
    )


def _of_finding_knots(score: "RowScorer", classifier: "Classifier", learnt: Array) -> float:
    """Count the operations that tabulate a classifier's decisions and search among them."""
    per_row = _OPERATIONS_PER_TABULATED_NUMBER * len(classifier.costs) * (len(score.spec.terms) + 2)
    return per_row * count_rows(score.rows.data) + _of_simulating(score.spec)


def _of_expanding(score: "RowScorer", start: Array) -> float:
    """Count the operations that find a regression's curvature."""
    return start.size * _of_one_pass(score.spec, start, score.rows)


def _of_newton_rounds(score: "RowScorer", points: Array) -> float:
    """Count the operations of all the calls that score a regression's points."""
    return _PASSES_TO_LEARN * _of_one_pass(score.spec, points, score.rows)


def _of_simulating(spec: "RowSpec", *others: object, **keywords: object) -> float:
    """Count the operations that simulate the tests of some paths."""
    return _OPERATIONS_PER_SIMULATED_INEQUALITY * len(spec.offsets)


def _of_random_words(key: PRNGKeyArray, use: int, *, size: int) -> float:
    """Count the operations that draw the random words for a shuffle."""
    return _OPERATIONS_PER_RANDOM_WORD * size


def _of_t_test(rows: Rows, *others: object, **keywords: object) -> float:
    """Count the operations that find the moments of a vector."""
    return _OPERATIONS_PER_VALUE_OF_A_T_TEST * count_rows(rows.data)


# For each function under `@compiled` that may be cheap to run, this gives a function of the same
# arguments that roughly counts a call's arithmetic. A test checks that the names exist.
OPERATIONS: dict[str, Callable[..., float]] = {
    "seldojax.algorithm.certify._key_from_values": _of_one_pass,
    "seldojax.algorithm.certify._report_on": _of_safety_test,
    "seldojax.algorithm.decisions.score.learn_score": _of_learning,
    "seldojax.algorithm.decisions.search._find_knots": _of_finding_knots,
    "seldojax.algorithm.decisions.search._thetas": _negligible,
    "seldojax.algorithm.newton._expand": _of_expanding,
    "seldojax.algorithm.newton._score_points": _of_newton_rounds,
    "seldojax.algorithm.newton._step": _of_simulating,
    "seldojax.algorithm.path_choice._errors_by_formula": _of_simulating,
    "seldojax.algorithm.qsa._search_key": _negligible,
    "seldojax.algorithm.results.conclusion.conclude": _negligible,
    "seldojax.algorithm.selection._select_in_one_program": _of_selection,
    "seldojax.algorithm.selection._g_of_rounds": _negligible,
    "seldojax.bounds.ttest._bound": _of_t_test,
    "seldojax.bounds.ttest._moments": _of_t_test,
    "seldojax.experiments.forecast._simulated": _negligible,
    "seldojax.safety.shuffle._random_words": _of_random_words,
    "seldojax.search.cma._has_settled": _negligible,
    "seldojax.search.cma._neighbourhood_of": _of_measuring,
    "seldojax.search.cma._score_points": _of_scoring,
    "seldojax.search.cma._search_locally": _of_local_search,
}
