"""This module declares what the engine asks of a problem.

Functions in JAX, functions outside it, models of tables and policies differ only in the
`Evaluator` that they bring. To add a kind of problem, write one, and pass it to `engine.run`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from jaxtyping import Float, Int

from seldojax.algorithm.ladder import Candidates, Ladder
from seldojax.algorithm.results.conclusion import Conclusion
from seldojax.algorithm.results.result import Report
from seldojax.constraints.constraint import Constraint
from seldojax.data.arrays import AnyArray, IntScalar, RowIndex
from seldojax.data.split import Split
from seldojax.data.theta import Theta
from seldojax.numerics.moments import Moments
from seldojax.safety.checks import Check
from seldojax.safety.spec import Spec
from seldojax.search.protocol import Scorer, Search


class CandidateScorer(Scorer, Protocol):
    """A `CandidateScorer` scores points on the candidate rows, and holds no other rows.

    Unless its search runs on the host, it is a pytree, since it is an argument of a program.
    """

    @property
    def spec(self) -> Spec:
        """Return the problem that is searched."""

    def default_ladder(self, found: Candidates, rungs: int) -> Ladder:
        """Return the ladder that suits this kind of problem, for the method `Default`."""


class Evaluator(ABC):
    """An `Evaluator` holds a problem with its data, and evaluates candidates for the engine.

    A point is theta as one flat vector.

    Attributes:
        spec: the constraints as they are tested, with their deltas and the method.
        constraints: the same constraints with their wording, from which a result gets its labels.
            The trials of a sweep need no labels, and leave this empty.
    """

    spec: Spec
    constraints: Sequence[Constraint]

    @abstractmethod
    def choose_search(self, search: Search | None, theta: Theta) -> Search:
        """Return the search that a user asked for, once checked, or else the default one."""

    @abstractmethod
    def scorer(self, rows: RowIndex, safety_count: IntScalar) -> CandidateScorer:
        """Return a scorer on these rows, which predicts a test on `safety_count` other rows."""

    @abstractmethod
    def test(self, ladder: Ladder, split: Split) -> Conclusion:
        """Test the ladder's rungs on the safety rows. It must have no side effects."""

    @abstractmethod
    def is_exact(self, check: Check) -> bool:
        """Return whether a constraint's test holds for every distribution and number of rows."""

    def check_selection(self) -> None:  # noqa: B027
        """Raise an error if selection has shown that the problem itself is faulty."""

    def refusal(
        self, point: Float[AnyArray, " dims"], split: Split, gain: Moments | None
    ) -> Int[AnyArray, ""] | None:
        """Return the status of a certified model, which is not FOUND if it is useless or harmful.

        Refusing a solution cannot break the promise, so this may look at the safety rows. `gain` is
        the model's `Score.gain`. The result is None if this kind of problem refuses nothing.
        """
        return None

    def moments_per_row(self, point: Float[AnyArray, " dims"], split: Split) -> Moments | None:
        """Return the measures on the safety rows, ignoring their units, if that is cheap to do.

        The promise is about units. If people with many rows differ from the others, the rate that
        a user computes from the table is another number, and the report should show that one too.
        """
        return None

    def notes(self, report: Report) -> list[str]:
        """Return any sentences that the report should add to its figures."""
        return []
