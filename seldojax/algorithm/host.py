"""This module tests candidates whose values are computed on the host, outside any program.

That is so for a user's untraced functions, and for a model of a table, which is tested through the
very code that will predict with it. The values become the data of a spec whose functions only look
them up. So the safety test is the usual one, of the true values on every safety row.
"""

from abc import abstractmethod

import numpy as np
from jaxtyping import Float

from seldojax.algorithm.evaluator import Evaluator
from seldojax.algorithm.ladder import Ladder
from seldojax.algorithm.results.conclusion import Conclusion, conclude
from seldojax.compiling.overlap import with_true_results
from seldojax.compiling.programs import compiled
from seldojax.data.arrays import to_host
from seldojax.data.rows import Data, Rows
from seldojax.data.split import Split, Units
from seldojax.safety.fixed_sequence import TwoEnds, examine_as_needed
from seldojax.safety.rows import examine
from seldojax.safety.spec import RowSpec
from seldojax.safety.status import Status
from seldojax.safety.verdict import Evidence


class HostEvaluator(Evaluator):
    """A `HostEvaluator` computes a candidate's values only if the test reaches its rung."""

    spec: RowSpec

    @abstractmethod
    def safety_values(self, point: Float[np.ndarray, " dims"], split: Split) -> Data:
        """Return the data that the spec's functions read, for one candidate on the safety rows."""

    def test(self, ladder: Ladder, split: Split) -> Conclusion:
        assert ladder.scores is not None
        spec = self.spec.for_testing()
        points = np.asarray(ladder.rungs)
        ends = ladder.ends(spec)
        known: dict[bytes, Evidence] = {}  # A ladder may have the same point on several rungs.

        def examine_rung(rung: int) -> Evidence:
            point = points[rung]
            if point.tobytes() not in known:
                with with_true_results():
                    values = self.safety_values(point, split)
                evidence = examine_values(spec, values, split.units, ends)
                known[point.tobytes()] = evidence if np.isfinite(point).all() else _failed(evidence)
            return known[point.tobytes()]

        reverse = np.asarray(ladder.reversed_among(spec))
        cost = np.asarray(ladder.scores.cost)
        evidence = examine_as_needed(examine_rung, reverse, cost, reported=int(ladder.likeliest))
        # The conclusion reads no parameters. Without them, models of any size share one program.
        without_points = ladder._replace(rungs=points[:, :0])
        return conclude(spec.without_functions(), without_points, evidence, split.rows)


def examine_values(
    spec: RowSpec, values: Data, units: Units | None, ends: TwoEnds | None
) -> Evidence:
    """Run the safety test of one candidate, given the values that the host computed for it."""
    rows = Rows.of(values, chunked=spec.separable, units=units)
    return to_host(_examine(spec.for_testing(), rows, ends))


@compiled
def _examine(spec: RowSpec, rows: Rows, ends: TwoEnds | None) -> Evidence:
    """Run the safety test of functions that read no theta."""
    return examine(spec, None, rows, ends)


def _failed(evidence: Evidence) -> Evidence:
    """Fail a candidate with a NaN or an infinite parameter, which its values need not show."""
    statuses = np.full_like(evidence.statuses, Status.NON_FINITE)
    return evidence._replace(statuses=statuses, passes=np.zeros_like(evidence.passes))
