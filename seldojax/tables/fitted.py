"""This module holds a fitted model, and predicts with it in NumPy.

The safety test and `predict` both go through `FittedModel.outcomes`. That is why the model that was
certified is the one that is used.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from seldojax.data.quoting import Value
from seldojax.data.task import Task
from seldojax.errors import InputError
from seldojax.reports.schema import Certificate
from seldojax.tables.coverage import require_covered
from seldojax.tables.explaining.reasons import Adverse, contribution_table, reason_table
from seldojax.tables.features.columns import in_rows
from seldojax.tables.features.encoder import EncodedRow, EncodedRows, Encoder, as_rows
from seldojax.tables.features.familiarity import advising_on_new_categories
from seldojax.tables.learners.protocol import ParametricModel
from seldojax.tables.learners.stacking import BLOCK_ROWS, FeatureMatrix, Stack

if TYPE_CHECKING:
    from seldojax.data.theta import Theta

# Each of these gives the features of some rows, a block at a time.
Inputs: TypeAlias = EncodedRows | EncodedRow | FeatureMatrix
# A user gives a frame, a mapping of columns, or one row as a mapping of cells.
RowsToPredict: TypeAlias = pd.DataFrame | Mapping[str, object]
# A user repeats random draws by a seed or a generator, and None draws afresh.
RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


@dataclass(frozen=True, eq=False)
class CheckedRows:
    """`CheckedRows` holds a user's rows at each step of a model's chain.

    Attributes:
        index: the index of their frame, or None if they came in no frame of pandas.
        encoded: their features.
        inputs: what the parametric model reads, which is the features unless there is a stack.
        scores: that model's outputs for each row, all of which are finite.
    """

    index: pd.Index | None
    encoded: EncodedRows | EncodedRow
    inputs: Inputs
    scores: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A `FittedModel` is the whole chain from a table's rows to predictions.

    Pickled estimators store these fields by name.

    Attributes:
        model: the parametric model at the end of the chain.
        task: what it predicts.
        labels: the classes as the target spells them. For regression there are none.
        encoder: turns the table's columns into features.
        centre, scale: a regression predicts centre + scale * score.
        params: the parameters of `model`.
        certificate: what was promised, as JSON. It is empty until the model has passed the test.
        stack: if there is a base model, this turns the features into those that `model` reads.
        score_params: the parameters that give a deciding classifier's probabilities. They are its
            score's, from before the decisions were chosen. If None, `params` gives them.
    """

    model: ParametricModel
    task: Task
    labels: tuple[Value, ...]
    encoder: Encoder
    centre: float
    scale: float
    params: "Theta"
    certificate: Certificate = field(default_factory=Certificate)
    stack: Stack | None = None
    score_params: "Theta | None" = None

    def __repr__(self) -> str:
        """Name the model and its promises, and leave out its parameters."""
        promises = promises_in(self.certificate)
        name = self.certificate.get("model", self.model)
        return f"<{name} model of {self.task.target!r}, certified for: {promises}>"

    @property
    def columns(self) -> list[str]:
        """List the columns that `predict` reads."""
        return list(dict.fromkeys([*self.encoder.columns, *self.base_model_columns]))

    @property
    def base_model_columns(self) -> tuple[str, ...]:
        """Name the columns that a base model reads as they are, with no encoding."""
        return () if self.stack is None else self.stack.columns

    @property
    def scored_position(self) -> int | None:
        """Return the position of the positive label, or else of the second of two, or else None."""
        classes = self.task.classes or ()
        if self.task.positive is not None:
            return classes.index(self.task.positive)
        return 1 if len(classes) == 2 else None

    def predict(
        self,
        table: RowsToPredict,
        random_state: RandomState = None,
        *,
        allow_uncovered: bool = False,
    ) -> np.ndarray:
        """Return the certified predictions.

        Args:
            table: a frame, or one row as a dict. Columns are found by name.
            random_state: repeats a randomised classifier's draws, which are otherwise fresh.
            allow_uncovered: whether to predict for groups that the certificate does not cover, and
                for a batch in which a new category has taken the place of the known ones.

        Returns:
            A number or a label for each row.
        """
        rows = self._as_rows(table)
        if not allow_uncovered:
            require_covered(self.certificate, rows)
        outcomes = self.checked_outcomes(rows, allow_new=allow_uncovered)
        if self.task.classes is None:
            return outcomes
        return np.array(self.labels)[self.decide(outcomes, random_state)]

    def predict_score(self, table: RowsToPredict, *, allow_uncovered: bool = False) -> np.ndarray:
        """Return the score by which the certified rule decides, with its estimates of the groups.

        Args:
            table, allow_uncovered: as in `predict`. Groups are not checked here.

        Returns:
            With two classes, a number for each row, which is above 0 where the positive label wins.
            With more, a column for each of `labels`, of which the largest wins. For a regression,
            the predictions.
        """
        return self.score_of(self.checked_rows(table, allow_new=allow_uncovered))

    def score_of(self, rows: CheckedRows) -> np.ndarray:
        """Return the `predict_score` of rows that have been checked."""
        scores = rows.scores
        if self.task.classes is None:
            return self.centre + self.scale * scores[:, 0]
        if self.task.outputs > 1:
            return scores
        return scores[:, 0] if self.scored_position == 1 else -scores[:, 0]

    def predict_proba(self, table: RowsToPredict, *, allow_uncovered: bool = False) -> np.ndarray:
        """Return each class's probability, as the fitted `SeldonianClassifier` does.

        Args:
            table, allow_uncovered: as in `predict`. Groups are not checked here.

        Returns:
            A row for each row, with a column for each of `labels`.
        """
        if self.task.classes is None:
            raise InputError("A regression has no probabilities")
        return self.checked_outcomes(table, chances=True, allow_new=allow_uncovered)

    def probabilities_of(self, rows: CheckedRows) -> np.ndarray:
        """Return a classifier's `predict_proba` of rows that have been checked."""
        return _finite(self.outcomes(rows.inputs, chances=True))

    def contributions(
        self, table: RowsToPredict, *, label: Value | None = None, allow_uncovered: bool = False
    ) -> pd.DataFrame:
        """Divide each row's `predict_score` among the columns.

        Args:
            table, allow_uncovered: as in `predict`. Groups are not checked here.
            label: the label whose score is divided. By default it is the positive one.

        Returns:
            A column for each of `columns`, and then "(baseline)". Each row adds up to its score.
        """
        return contribution_table(self, self.checked_rows(table, allow_new=allow_uncovered), label)

    def reasons(
        self,
        table: RowsToPredict,
        count: int = 4,
        *,
        adverse: Adverse = None,
        reference: RowsToPredict | None = None,
        allow_uncovered: bool = False,
    ) -> pd.DataFrame:
        """Name the columns that weighed most against each row that gets an adverse decision.

        Args:
            table, allow_uncovered: as in `predict`.
            count: the most reasons for a row.
            adverse: the adverse label, or a list of them. By default, all but the positive label.
            reference: other rows. Each row is then compared with the mean of those that get a
                favourable decision, in place of the mean of the candidate rows.

        Returns:
            The columns `reason_1`, `reason_2` and so on, with the weightiest first. They hold None
            where the decision is favourable, or where no further column weighed against the row.
        """
        if not allow_uncovered:
            require_covered(self.certificate, self._as_rows(table))
        rows = self.checked_rows(table, allow_new=allow_uncovered)
        reference_rows = None
        if reference is not None:
            reference_rows = self.checked_rows(reference, allow_new=allow_uncovered)
        return reason_table(self, rows, count, adverse, reference_rows)

    def decide(self, outcomes: np.ndarray, random_state: RandomState) -> np.ndarray:
        """Return the position among the classes of each row's decision, drawing it if need be."""
        if self.task.randomized:
            return draw(outcomes, random_state)
        return outcomes.astype(int)

    def checked_outcomes(
        self, table: RowsToPredict, *, chances: bool = False, allow_new: bool = False
    ) -> np.ndarray:
        """Check a user's rows, and return their `outcomes`, all of which are finite.

        `allow_new` accepts a new category that has taken the place of the known ones.
        """
        _, inputs = self._read(table, allow_new)
        return _finite(self.outcomes(inputs, chances=chances))

    def checked_rows(self, table: RowsToPredict, *, allow_new: bool = False) -> CheckedRows:
        """Check a user's rows as `checked_outcomes` does, and keep each step up to their scores."""
        encoded, inputs = self._read(table, allow_new)
        index = table.index if isinstance(table, pd.DataFrame) else None
        return CheckedRows(index, encoded, inputs, _finite(self._scores(inputs, self.params)))

    def _read(
        self, table: RowsToPredict, allow_new: bool
    ) -> tuple[EncodedRows | EncodedRow, Inputs]:
        """Check a user's rows, and return their features and what the parametric model reads."""
        rows = self._as_rows(table)
        with advising_on_new_categories():
            encoded = self.encoder.read(rows, allow_new=allow_new)
        return encoded, encoded if self.stack is None else self.stack.apply(encoded, rows)

    def _scores(self, rows: Inputs, params: "Theta") -> np.ndarray:
        """Return the parametric model's outputs for each row, or NaN if one is not finite."""
        starts = range(0, max(len(rows), 1), BLOCK_ROWS)
        blocks = (rows.features(start, start + BLOCK_ROWS) for start in starts)
        with np.errstate(all="ignore"):
            scores = self.model.scores_in_blocks(self.task, params, blocks, BLOCK_ROWS)
        scores[~np.isfinite(scores).all(axis=1)] = np.nan
        return scores

    def outcomes(self, rows: Inputs, *, chances: bool = False) -> np.ndarray:
        """Return what the model makes of each row, or NaN if one of its scores is not finite.

        That is a regression's prediction, or the position of a classifier's decision among the
        classes. For a randomised classifier, or with `chances`, it is each class's probability.
        """
        params = self.score_params if chances and self.score_params is not None else self.params
        scores = self._scores(rows, params)
        with np.errstate(all="ignore"):
            if self.task.classes is None:
                return self.centre + self.scale * scores[:, 0]
            if chances or self.task.randomized:
                return _probabilities(scores)
            return _decisions(scores)

    def without_unused_estimates(self) -> "FittedModel":
        """Return the model without its estimates of the groups, if it gives them no weight."""
        if self.stack is None or not self.model.is_linear or self.score_params is None:
            return self
        is_estimate = self.stack.is_estimate
        layers = [*self.params, *self.score_params]
        if any(layer["weights"][is_estimate].any() for layer in layers):
            return self
        deciding, scoring = (
            layer | {"weights": layer["weights"][~is_estimate]} for layer in layers
        )
        stack = self.stack.without_estimates()
        return replace(self, stack=stack, params=[deciding], score_params=[scoring])

    def _as_rows(self, table: RowsToPredict) -> RowsToPredict:
        """Convert a user's rows. A frame of one row stays a frame if a base model reads columns.

        Such a model may need their types, as with a column's categories, and a dict has none.
        """
        return as_rows(table, keep_frame=bool(self.base_model_columns))


def draw(chances: np.ndarray, random_state: RandomState) -> np.ndarray:
    """Draw a position from each row of probabilities, and never one whose probability is 0."""
    totals = chances.cumsum(axis=1)
    draws = np.random.default_rng(random_state).random((len(chances), 1))
    # Scaling by the last total allows for probabilities whose sum is rounded to just under 1.
    return np.sum(draws * totals[:, -1:] >= totals[:, :-1], axis=1)


def _finite(values: np.ndarray) -> np.ndarray:
    """Return what a model gave for some rows, or raise an error if any of it is not finite."""
    is_finite = np.isfinite(values)
    if not is_finite.all():
        first_row = int(np.argwhere(~is_finite)[0, 0])
        raise InputError(
            f"The model gives no finite prediction for {in_rows(first_row)}. Its values may be"
            " far larger than those that it was fitted to."
        )
    return values


def _decisions(logits: np.ndarray) -> np.ndarray:
    """Return the position of each row's likeliest class. A single logit is of the second class."""
    _, logit_count = logits.shape
    positions = logits[:, 0] > 0 if logit_count == 1 else logits.argmax(axis=1)
    return np.where(np.isnan(logits[:, 0]), np.nan, positions)


def _probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of each row. A single logit is of the second class, against 0."""
    _, logit_count = logits.shape
    if logit_count == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def promises_in(certificate: Mapping[str, Any]) -> str:
    """Return the constraints of a model's or a policy's certificate, on one line."""
    return "; ".join(entry["constraint"] for entry in certificate.get("constraints", ()))
