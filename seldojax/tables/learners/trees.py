"""This module holds the learner of gradient-boosted trees. `boosting` does the fitting."""

from dataclasses import dataclass

from seldojax.errors import positive_number, whole_number
from seldojax.tables.learners.forest import MOST_LEAVES
from seldojax.tables.learners.protocol import CandidateRows, Family, Learner

# This limit is a judgement. It turns a mistyped number into an error before it wastes hours.
_MOST_ROUNDS = 20_000


@dataclass(frozen=True)
class Trees(Learner):
    """`Trees` holds the settings of gradient-boosted trees. Make one with `trees`.

    Attributes:
        rounds: the most rounds of boosting.
        learning_rate: the factor by which each tree's values are shrunk.
        leaves: the most leaves in a tree, or None to choose that from the number of rows.
    """

    rounds: int
    learning_rate: float
    leaves: int | None

    def __str__(self) -> str:
        return "boosted trees"

    def family(self, rows: CandidateRows) -> Family:
        """Fit the trees as a base model.

        Cross-validation chooses their number, and gives the out-of-fold scores as it does so. Most
        other learners would call `rows.cross_fit` for those.
        """
        if rows.task.classes is None:
            # LightGBM holds targets in float32, where a large mean would hide their differences.
            y = (rows.y - rows.y.mean()) / (rows.y.std() or 1)
            class_count = None
        else:
            y = rows.y
            class_count = len(rows.task.classes)
        ensemble, scores = rows.booster.fit(y, class_count, self, rows.weights, rows.signs)
        return Family(base=ensemble, out_of_fold_scores=scores)

    @property
    def keeps_monotone(self) -> bool:
        return True


def trees(*, rounds: int = 500, learning_rate: float = 0.1, leaves: int | None = None) -> Trees:
    """Choose gradient-boosted trees, fitted by LightGBM. The defaults give `model="trees"`.

    Args:
        rounds: the most rounds of boosting. Cross-validation on the candidate rows may stop sooner.
            From 50,000 of those on, the model is the mean of two forests of up to this many.
        learning_rate: the share of each tree that is added.
        leaves: the most leaves in a tree, up to 256. By default it is from 4 to 32, and grows with
            the number of rows.

    Returns:
        A model for `model=`.

    >>> trees(learning_rate=0.05).rounds
    500
    """
    return Trees(
        whole_number("rounds", rounds, 1, _MOST_ROUNDS),
        positive_number("learning_rate", learning_rate),
        None if leaves is None else whole_number("leaves", leaves, 2, MOST_LEAVES),
    )
