"""This module declares what a search is given, a `Scorer`, and what it returns, a `Proposal`.

A search sees only the candidate rows. So a poor one may cost solutions, but cannot weaken the
promise, which rests on the safety test alone.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from seldojax.data.arrays import AnyArray, IntScalar, namespace
from seldojax.numerics.moments import Moments
from seldojax.search.preconditioner import Probe
from seldojax.tracing.collapse import Collapsed

if TYPE_CHECKING:
    from seldojax.algorithm.ladder import Candidates, Ladder

# A search on the host works with NumPy's arrays, and any other search with JAX's.
ArrayT = TypeVar("ArrayT", bound=AnyArray)
ArrayT_contra = TypeVar("ArrayT_contra", bound=AnyArray, contravariant=True)

# This is the default size of a minibatch. More rows give steadier slopes and slower steps, and the
# balance is a judgement.
BATCH_ROWS = 512
# An infinite predicted bound is clipped to this, so that its point still ranks before the points
# that are not usable. A sum of many such values is still finite in float32.
HUGE = 1e30
# If no point keeps the whole margin, a search gives up this much of the largest share that it has
# found, so that it has some freedom to lower the cost. The amount is a judgement.
CONCESSION = 0.02
# The boldest candidate keeps this share of the margin, so its estimate is beyond the limit. The
# safety rows may still differ enough to pass it. It is a judgement that no bolder one would pass.
BOLDEST_SHARE = -0.6


class Score(NamedTuple):
    """A `Score` holds a point's cost on the candidate rows, and a prediction of its safety test.

    An inequality is a constraint, or one of the linear pieces that a constraint reduces to. In the
    scores of several points, every field has a first axis for the points.

    Attributes:
        cost: minus `f_hat`, plus any regularisation. A search minimises it.
        estimate: each inequality's value on these rows. It holds where that is at most 0.
        width: how far the safety test's bound is predicted to lie above each estimate.
        margin: how far below 0 the method wants each estimate to be.
        loss: the moments of minus `f_hat`, without regularisation.
        measured: the moments of the first constraint's measures, then the second's, and so on.
        noise: for each measure, the standard error of the difference between its mean on the
            safety rows and its mean on these.
        tuning: a pytree of the settings that these rows choose for the point's safety test. It is
            None unless the test has settings, as the exact test of a policy has.
        gain: the moments of what a classifier's decisions save over the best constant's, in each
            row. It is None unless the search has out-of-fold decisions, since others overstate it.

    >>> def best_first(scores: Score):  # of several points, as from jax.vmap(score)(points)
    ...     return np.lexsort([scores.cost, scores.violation])
    """

    cost: Float[Array, ""]
    estimate: Float[Array, " inequalities"]
    width: Float[Array, " inequalities"]
    margin: Float[Array, " inequalities"]
    loss: Moments
    measured: Moments
    noise: Float[Array, " measures"]
    tuning: PyTree[Array] | None = None
    gain: Moments | None = None

    @property
    def usable(self) -> Bool[Array, ""]:
        """Return whether the functions gave finite values, and no group was empty."""
        xp = namespace(self)
        return xp.isfinite(self.cost) & xp.isfinite(self.measured.mean).all(axis=-1)

    @property
    def violation(self) -> Float[Array, ""]:
        """Return the sum over the inequalities of max(estimate + margin, 0).

        It is 0 if every inequality holds with its margin, and infinite if the point is not usable.
        """
        xp = namespace(self)
        excess = xp.clip(self.estimate + self.margin, 0, HUGE).sum(axis=-1)
        return xp.where(self.usable & ~xp.isnan(excess), excess, xp.inf)


def share_kept(
    estimate: Float[ArrayT, "*points inequalities"],
    margin: Float[ArrayT, "*points inequalities"],
    unit: Float[ArrayT, " inequalities"],
) -> Float[ArrayT, "*points"]:
    """Return the share of the margin that a point keeps: 1 for all of it, and 0 at a limit.

        share = min(-estimate / margin)          if every estimate is at most 0
        share = -sum(max(estimate, 0) / unit)    otherwise

    `unit` is a typical margin that is the same for all points. If a broken inequality were measured
    in the point's own margin, a search could raise the share just by adding variance.

    >>> estimates = np.array([[-1.0, -4.0], [0.5, -4.0]])
    >>> share_kept(estimates, np.full((2, 2), 2.0), unit=np.ones(2)).tolist()
    [0.5, -0.5]
    """
    xp = namespace(estimate, margin)
    with np.errstate(all="ignore"):
        excess = xp.clip(estimate / unit, 0, HUGE).sum(axis=-1)
        shares = -estimate / margin
    least_share = xp.where(xp.isnan(shares), 0, shares).min(axis=-1)
    return xp.where(excess <= 0, least_share, -excess)


class Scorer(Protocol[ArrayT_contra]):
    """A `Scorer` scores a point, which is theta as one flat vector, on the candidate rows.

    >>> def better(score: Scorer, first, second):  # on the host
    ...     return min(first, second, key=lambda x: (score(x).violation, score(x).cost))
    """

    @property
    def ladder(self) -> bool:
        """Return True if the method tests several candidates, and False if it tests only one.

        If it is True, a search should also return cheaper points that keep less than the whole
        margin. Otherwise the cheapest point that keeps the whole margin is enough.
        """

    def __call__(self, point: Float[ArrayT_contra, " dims"]) -> Score:
        """Return the point's score."""


class LocalMoments(NamedTuple):
    """`LocalMoments` holds what a scorer has computed in advance for the points near a centre.

    Attributes:
        collapsed: by the positions of some distinct functions, the stacked moments from which their
            means and variances at any point follow. The others are evaluated on the rows each time.
        skewness: each function's skewness at the centre, which is used for all the points.
    """

    collapsed: dict[tuple[int, ...], Collapsed]
    skewness: Float[Array, " functions"]


class Minibatches(Protocol):
    """`Minibatches` gives the gradient search the candidate rows, a few at a time."""

    @property
    def count(self) -> IntScalar:
        """Return the number of rows from which the minibatches are taken."""

    @property
    def most(self) -> int:
        """Return a limit on `count` that is known when the program is compiled."""

    def score(self, point: Float[Array, " dims"]) -> Score:
        """Score a point on all the rows or, for a large network, on those that no step uses."""

    def probe(self) -> Probe:
        """Return a function that evaluates the objective and the stand-ins on a few rows."""

    def estimate(
        self, point: Array, anchor: Array, known: Score, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], Float[Array, " inequalities"]]:
        """Return a point's cost and estimates from one minibatch, so that they have slopes.

        Args:
            point: the point to evaluate.
            anchor: a point nearby that has been scored in full. The minibatch only has to tell how
                the measures have changed since then.
            known: the anchor's score.
            step: the number of the step, which chooses the minibatch.
        """


class TracedScorer(Scorer[Array], Protocol):
    """A `TracedScorer` has functions that JAX has traced, and so offers our searches shortcuts."""

    @property
    def has_bias_path(self) -> bool:
        """Return whether the ladder may move the bias of the point with the least cost.

        A search should then return that point too, however far it is from the constraints.
        """

    def probe(self) -> Probe:
        """Return a function that evaluates the objective and the measures on a few rows."""

    def local_moments(self, centre: Array, axes: Array, points: int) -> LocalMoments:
        """Prepare to score about `points` points of the form `centre + u @ axes`."""

    def locally(self, local_moments: LocalMoments, u: Array, point: Array) -> Score:
        """Return the score of `point`, which is `centre + u @ axes`, from what was prepared."""

    def reduced_to(self, local_moments: LocalMoments) -> tuple["TracedScorer", LocalMoments]:
        """Return a scorer and moments for `locally`, without rows or functions if possible."""

    def minibatches(self, size: int) -> Minibatches:
        """Return the candidate rows in minibatches of at most `size` rows."""


class Proposal(NamedTuple, Generic[ArrayT]):
    """A `Proposal` holds a search's points, and whatever it knows that saves the method work.

    Args:
        points: a matrix with a point in each row.
        scores: the points' scores. By default the points are scored for you.
        evaluations: the number of points that the search scored.
        score: a function that scores a matrix of points. A search must give one if its points are
            in coordinates of its own.
        theta: a function that turns points in such coordinates into flat thetas.
        most_rungs: the most candidates that should be tested, or None to leave that to the method.
        steps: for a search in rounds, the number of steps that it took to reach each round's
            point. Those points come first.
        multipliers: for such a search, the Lagrange multipliers at each of those points.
        note: text that a search on the host wants the result to show.
        optimum: the best point if the constraints are ignored. By default it is the cheapest.
        default_ladder: builds the ladder of `Default`, in place of the problem's usual way.
        ladder: the candidates to test, if the search fixes them and the method has no say.

    >>> Proposal(np.zeros((3, 2)), evaluations=500).points.shape
    (3, 2)
    """

    points: Float[ArrayT, "points dims"]
    scores: Score | None = None
    evaluations: Int[ArrayLike, ""] = 0
    score: Callable[[Float[ArrayT, "batch dims"]], Score] | None = None
    theta: Callable[[Float[ArrayT, "... dims"]], Float[ArrayT, "... dims"]] = lambda point: point
    most_rungs: int | None = None
    steps: Int[Array, " points"] | None = None
    multipliers: Float[Array, "points inequalities"] | None = None
    note: str = ""
    optimum: Float[ArrayT, " dims"] | None = None
    default_ladder: "Callable[[Candidates, int], Ladder] | None" = None
    ladder: "Ladder | None" = None


class Workload(NamedTuple):
    """A `Workload` holds the sizes that decide how much memory one search needs.

    Attributes:
        dims: the number of parameters.
        rows: the number of rows.
        chunk_rows: how many rows are evaluated at a time.
        width: how many numbers the functions hold for each row.
        monomials: the number of coefficients of a collapsed function, or 0 if none collapses.
        measures: the number of the constraints' measures.
    """

    dims: int
    rows: int
    chunk_rows: int
    width: int
    monomials: int
    measures: int = 1

    def numbers_for_points(self, population: int = 8) -> int:
        """Return roughly how many numbers a search holds if it scores this many points at once.

        Probing evaluates two points for each parameter, and the collapse one for each monomial.
        The default is the smallest population that CMA-ES chooses.
        """
        points = max(population, 2 * self.dims, self.monomials)
        return 2 * points * self.chunk_rows * self.width + 3 * self.monomials**2


# A search may need a particular kind of scorer, as ours need a `TracedScorer`.
ScorerT_contra = TypeVar("ScorerT_contra", bound=Scorer, contravariant=True)


@runtime_checkable
class Search(Protocol[ScorerT_contra, ArrayT]):
    """A `Search` proposes candidates. It needs only `candidates`, since the rest has defaults.

    The type's two optional parameters are the kinds of scorer and of array that it works with.

    Attributes:
        on_host: whether it is plain Python on NumPy arrays. By default it is False, and the search
            runs under `jit` and `vmap`.

    >>> import jax
    >>> class RandomSearch:
    ...     def candidates(self, key, score, start):
    ...         return start + jax.random.normal(key, (1000, start.size))
    >>> isinstance(RandomSearch(), Search)
    True
    """

    on_host: bool = False

    def candidates(
        self, key: PRNGKeyArray, score: ScorerT_contra, start: Float[ArrayT, " dims"]
    ) -> Float[ArrayT, "points dims"] | Proposal[ArrayT]:
        """Return one or more points, from which the method builds its ladder.

        Args:
            key: the source of all the search's randomness.
            score: a `Scorer` of the candidate rows.
            start: the first theta, as a flat vector.
        """

    @property
    def batch_rows(self) -> int:
        """Return the rows in each minibatch that the search asks its scorer for."""
        return BATCH_ROWS

    def has_stages(self, score: ScorerT_contra) -> bool:
        """Return whether `candidates` may run outside `jit`, since it calls programs of its own.

        Those then compile side by side. It is asked only of seldojax's own searches.
        """
        return False

    def passes_for(self, dims: int) -> float:
        """Return roughly how often the search visits every row, or infinity if that is unknown."""
        return math.inf

    def working_numbers(self, workload: Workload) -> int:
        """Return roughly how many numbers the search holds at once. It sizes a sweep's blocks."""
        return workload.numbers_for_points()

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        """Let `isinstance` accept a class that has `candidates` and leaves out the defaults."""
        if cls is Search and callable(getattr(other, "candidates", None)):
            return True
        return NotImplemented


# A user's search need not inherit from `Search`, so its optional members are read through these.


def runs_on_host(search: Search | None) -> bool:
    """Return the search's `on_host`, or the default if it has none."""
    return getattr(search, "on_host", Search.on_host)


def batch_rows_of(search: Search | None) -> int:
    """Return the search's `batch_rows`, or the default if it has none."""
    return getattr(search, "batch_rows", BATCH_ROWS)


def working_numbers_of(search: Search, workload: Workload) -> int:
    """Return the search's `working_numbers`, or the default if it has none."""
    return getattr(type(search), "working_numbers", Search.working_numbers)(search, workload)
