"""This module holds what users get back: a `Report` from a test, and a `Result` from a whole run.

Both are pytrees whose shapes do not depend on the outcome, so they pass through `jit` and `vmap`.
Most of their fields are declared in `findings`. Pickles store all of them by name.
"""

from dataclasses import dataclass, replace
from typing import Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from seldojax.algorithm.results.explanation import Explanation, explain
from seldojax.algorithm.results.findings import Findings, VerdictText
from seldojax.algorithm.results.trace import Trace
from seldojax.algorithm.results.withholding import is_small
from seldojax.data.arrays import AnyArray, is_traced
from seldojax.data.theta import Theta
from seldojax.errors import InputError, NoSolutionFound
from seldojax.numerics.moments import Moments
from seldojax.safety.status import Status

_Figures = TypeVar("_Figures", bound=AnyArray)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Report(Findings):
    """A `Report` is the outcome of a safety test. Print it for an explanation.

    It is true, as in `if report:`, only if every constraint passed.

    Attributes:
        status: the `Status` of the whole test, as an integer.
        statuses: the `Status` of each constraint.
        estimates: each constraint's g, estimated on the safety rows. It is safe at or below 0.
        upper_bounds: the upper confidence bound on each constraint's g.
        readings: what each constraint limits, in its own terms, as a report prints it. Each
            has `value`, `lower_bound`, `upper_bound`, and the limits `at_least` and `at_most`.
        readings_per_row: with units, the readings with each row counted once, and no bounds.
        deltas: each constraint's delta.
        rows: the number of rows that were given.
        rows_needed: for each failed constraint, the rows in all that would pass 8 times in 10, to
            within a factor of 3. It is NaN where these rows cannot tell, which is usual for one
            fixed model, since the estimate of a failed test is within noise of the limit.

    >>> import seldojax as sj
    >>> table = {"hired": [0, 1] * 500}
    >>> report = sj.certify(table, "PR <= 0.6", task="classification", prediction="hired")
    >>> report.verdict, round(float(report.estimates[0]), 3)
    ('holds', -0.1)
    >>> report.readings[0].value
    0.5
    """

    @property
    def reason(self) -> str:
        """Return a paragraph that says why the test passed or failed."""
        return self._explanation().reason

    def __bool__(self) -> bool:
        """Return whether every constraint passed."""
        return bool(self.passed)

    def __repr__(self) -> str:
        """Return the verdict, its reason and a table of the figures."""
        return self._explanation().text()

    def _repr_html_(self) -> str:
        """Return the same as `repr` does, as HTML for a notebook."""
        return self._explanation().html()

    def _explanation(self) -> Explanation:
        """Explain the findings as those of a model that the user gave."""
        return explain(self, searched=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Result(Report):
    """A `Result` is a solution or No Solution Found, with the safety test's report.

    It also has all that a `Report` has.

    Attributes:
        unsafe_candidate: the solution if there is one, and otherwise the rejected point, for
            diagnosis. It carries no promise.
        evaluations: the number of points that the search scored.
        trace: the course of the gradient search, or of a table's default search, for
            `plots.plot_trace`. It is None for any other search.

    >>> import seldojax as sj
    >>> from seldojax.problems import tutorial as t
    >>> data = t.sample(jax.random.key(1), 5000)
    >>> result = sj.qsa(jax.random.key(0), data, t.f_hat, t.PROBLEM.g_hats, 0.1, init=t.fit_line)
    >>> bool(result.found), result.solution.shape
    (True, (2,))
    """

    unsafe_candidate: Theta
    evaluations: Int[AnyArray, ""]
    trace: Trace | None = None

    @property
    def found(self) -> Bool[AnyArray, ""]:
        """Return whether there is a solution."""
        return self.status == int(Status.FOUND)

    @property
    def verdicts(self) -> tuple[VerdictText, ...]:
        """Return the verdict of the whole run, once for each constraint.

        A rejected point carries no promise, even for the constraints that it passed.
        """
        repeated = np.stack([np.asarray(self.verdict)] * len(self.labels), axis=-1)
        return tuple(repeated.tolist())

    @property
    def solution(self) -> Theta:
        """Return the certified theta, or raise `NoSolutionFound` with the reason."""
        if is_traced(self.status):
            raise InputError("Under jit or vmap, use result.solution_or(fallback) and result.found")
        if not np.asarray(self.found).all():
            raise NoSolutionFound(self.reason)
        return self.unsafe_candidate

    def solution_or(self, fallback: Theta) -> Theta:
        """Return the certified theta, or `fallback` if there is none.

        Args:
            fallback: a theta, or one number for every entry of theta. Both work under `jit` and
                `vmap`. For one run outside them, it may also be None.
        """

        def choose(candidate: AnyArray, other: ArrayLike) -> Array:
            # After `vmap`, `found` has the axes of the runs, which come first in each leaf.
            leaf_axes = (1,) * (candidate.ndim - self.found.ndim)
            found = self.found.reshape(self.found.shape + leaf_axes)
            return jnp.where(found, candidate, jnp.asarray(other, candidate.dtype))

        if fallback is None:
            return self.unsafe_candidate if self.found else None
        is_array = isinstance(fallback, np.ndarray | jax.Array)
        if np.isscalar(fallback) or (is_array and fallback.ndim == 0):
            return jax.tree.map(lambda leaf: choose(leaf, fallback), self.unsafe_candidate)
        return jax.tree.map(choose, self.unsafe_candidate, fallback)

    def without_small_groups(self) -> Self:
        """Return a copy to be stored, with NaN for every figure that a report withholds."""
        measures = self.withheld_measures
        constraints = self.withheld_constraints
        if not measures.any():
            return self
        # A large group that is withheld only to protect a small one keeps its count.
        counts = measures & is_small(self.measured.count)

        def without_withheld(moments: Moments) -> Moments:
            return Moments(
                mean=nan_where(measures, moments.mean),
                sd=nan_where(measures, moments.sd),
                count=nan_where(counts, moments.count),
            )

        trace = self.trace
        if trace is not None:
            means = None if trace.means is None else nan_where(measures, trace.means)
            trace = trace._replace(estimates=nan_where(constraints, trace.estimates), means=means)
        return replace(
            self,
            estimates=nan_where(constraints, self.estimates),
            upper_bounds=nan_where(constraints, self.upper_bounds),
            rows_needed=nan_where(constraints, self.rows_needed),
            measured=without_withheld(self.measured),
            per_row=None if self.per_row is None else without_withheld(self.per_row),
            trace=trace,
        )

    def _explanation(self) -> Explanation:
        """Explain the findings as those of a model that a search chose."""
        return explain(self, searched=True)


def nan_where(withheld: Bool[np.ndarray, " figures"], values: _Figures) -> _Figures:
    """Return the values on the host, with NaN where the mask marks their last axis.

    `Moments` and `Trace` declare JAX's arrays, but hold NumPy's in a result that is on the host.
    """
    return cast(_Figures, np.where(withheld, np.nan, values))
