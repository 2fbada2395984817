"""This module holds the two public estimators: the regressor and the classifier."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method
from seldojax.data.quoting import Value
from seldojax.estimators.base import GivenFeatures, GivenGroups, SeldonianEstimator, with_index_of
from seldojax.safety.spec import Deltas
from seldojax.search.protocol import Search
from seldojax.tables.costs import GivenCosts
from seldojax.tables.explaining.reasons import Adverse
from seldojax.tables.fitted import RandomState
from seldojax.tables.monotone import Monotone
from seldojax.tables.task import TableTask


class SeldonianRegressor(RegressorMixin, SeldonianEstimator):
    """A `SeldonianRegressor` minimises the squared error under constraints.

    For each constraint, the chance that a fit returns a model which breaks it is at most `delta`.

    Args:
        constraints: text, or named definitions such as `seldojax.equal_mean_error`.
        delta: one for all the constraints, or one for each.
        model: "linear", "trees", "mlp", one from `seldojax.models`, a scikit-learn estimator,
            a Flax module, anything with `init` and `apply`, or a `seldojax.models.Learner` of your
            own. For images, wrap a network in `seldojax.models.deep`.
        method: "default", "classic" for the published rule, or a `seldojax.methods.Method`.
        l2: the strength of the penalty on the weights of standardised features.
        search: as in `seldojax.qsa`. By default, one is chosen to suit the model.
        preprocessor: a scikit-learn transformer, which is fitted to the candidate rows alone.
        random_state: decides the split and the start. Retrying with others voids the promise.
        safety_fraction: the share of the rows that test the model. By default it is 0.6, or 0.8
            for a classifier that only has to choose a threshold on given scores.
        allow_constant: whether a model that is no better than a constant is a solution.
        monotone: +1 for each column in which predictions must never fall, and -1 for each in which
            they must never rise, as in {"income": +1}. Give an unnamed column's position.
        estimate_groups: whether the model may estimate each row's group from its features.
        error_range: (low, high), if prediction - target can never leave it. The test is then exact.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    >>> model = SeldonianRegressor("Mean_Error <= -0.5").fit(x[:, None], 2 * x + noise)
    >>> model.found_, model.coef_.round()
    (True, array([2.]))
    """

    _task = "regression"
    _task_arguments = ("error_range",)

    def __init__(
        self,
        constraints: GivenConstraints | None = None,
        delta: Deltas = 0.05,
        *,
        model: object = "linear",
        method: str | Method = "default",
        l2: float | None = None,
        search: Search | None = None,
        preprocessor: BaseEstimator | None = None,
        random_state: RandomState = 0,
        safety_fraction: float | None = None,
        allow_constant: bool = False,
        monotone: Monotone | None = None,
        estimate_groups: bool = True,
        error_range: Sequence[float] | None = None,
    ) -> None:
        """Store the arguments unchecked, as scikit-learn requires. `fit` checks them."""
        super().__init__(
            constraints,
            delta,
            model=model,
            method=method,
            l2=l2,
            search=search,
            preprocessor=preprocessor,
            random_state=random_state,
            safety_fraction=safety_fraction,
            allow_constant=allow_constant,
            monotone=monotone,
            estimate_groups=estimate_groups,
        )
        self.error_range = error_range

    def predict(
        self,
        X: GivenFeatures,
        *,
        sensitive_features: GivenGroups = None,
        allow_uncovered: bool = False,
    ) -> np.ndarray:
        """Return the certified predictions, or raise `NoSolutionFound` with the reason.

        Args:
            X: rows with the columns of the fit, or one row as a dict.
            sensitive_features: the rows' groups, to check that the certificate covers them.
            allow_uncovered: whether to predict for groups that it does not cover, and for a batch
                in which a new category has taken the place of the known ones.

        Returns:
            The certified prediction for each row.
        """
        return self._outcomes(X, sensitive_features, allow_uncovered)


class SeldonianClassifier(ClassifierMixin, SeldonianEstimator):
    """A `SeldonianClassifier` minimises the cost of its decisions under constraints on them.

    By default every wrong decision costs the same, so it maximises the accuracy. For each
    constraint, the chance that a fit returns a model which breaks it is at most `delta`.

    Args:
        positive: the label that measures such as PR and TPR count. It must be given if a
            constraint depends on it, unless the labels are 0/1, -1/1, true/false or yes/no.
        randomized: whether `predict` draws its decisions from the model's probabilities. Such a
            classifier minimises the log loss.
        costs: what decisions cost, as in {"false_positive": 3, "false_negative": 1}. For any number
            of classes, give a matrix with a row for each true class and a column for each decision,
            both in sorted order; or a DataFrame or a nested dict, by label. A wrong decision that
            is left out costs 1, and a right one 0.
        monotone: as in `SeldonianRegressor`. With +1, a larger value never takes a positive
            decision away. It needs two classes, and a positive label.
        constraints, delta, model, method, l2, search, estimate_groups: as in `SeldonianRegressor`.
        preprocessor, random_state, safety_fraction, allow_constant: as in `SeldonianRegressor`.

    >>> from seldojax.tables.synthetic import synthetic_loans
    >>> X = synthetic_loans(4000)
    >>> y, sex = X.pop("repaid"), X.pop("sex")
    >>> model = SeldonianClassifier("demographic_parity(sex) <= 0.1", model="trees")
    >>> model.fit(X, y, sensitive_features=sex).found_
    True
    """

    _task = "classification"
    _task_arguments = ("positive", "randomized", "costs")

    def __init__(
        self,
        constraints: GivenConstraints | None = None,
        delta: Deltas = 0.05,
        *,
        model: object = "linear",
        method: str | Method = "default",
        l2: float | None = None,
        search: Search | None = None,
        preprocessor: BaseEstimator | None = None,
        random_state: RandomState = 0,
        safety_fraction: float | None = None,
        allow_constant: bool = False,
        monotone: Monotone | None = None,
        estimate_groups: bool = True,
        positive: Value | None = None,
        randomized: bool = False,
        costs: GivenCosts | None = None,
    ) -> None:
        """Store the arguments unchecked, as scikit-learn requires. `fit` checks them."""
        super().__init__(
            constraints,
            delta,
            model=model,
            method=method,
            l2=l2,
            search=search,
            preprocessor=preprocessor,
            random_state=random_state,
            safety_fraction=safety_fraction,
            allow_constant=allow_constant,
            monotone=monotone,
            estimate_groups=estimate_groups,
        )
        self.positive = positive
        self.randomized = randomized
        self.costs = costs

    def _finish_fit(self, task: TableTask) -> None:
        """Record the classes, and start a randomised classifier's draws."""
        are_text = isinstance(task.labels[0], str)
        self.classes_ = np.array(task.labels, object if are_text else None)
        # The 1 makes these draws differ from those of the search's start, which has the same seed.
        self._draws = np.random.default_rng([self.summary_.seed, 1]), os.getpid()

    def predict(
        self,
        X: GivenFeatures,
        random_state: RandomState = None,
        *,
        sensitive_features: GivenGroups = None,
        allow_uncovered: bool = False,
    ) -> np.ndarray:
        """Return the certified decisions, or raise `NoSolutionFound` with the reason.

        Args:
            X: as in `SeldonianRegressor.predict`, as are the arguments after `random_state`.
            random_state: repeats a randomised classifier's draws, which otherwise go on from call
                to call.

        Returns:
            A label for each row.
        """
        outcomes = self._outcomes(X, sensitive_features, allow_uncovered)
        # An unpickled or forked copy draws afresh, so that copies do not all repeat the same draws.
        draws, process = vars(self).get("_draws", (None, None))
        if random_state is None and process == os.getpid():
            random_state = draws
        return self.classes_[self._certified().decide(outcomes, random_state)]

    def predict_proba(self, X: GivenFeatures, *, allow_uncovered: bool = False) -> np.ndarray:
        """Return each class's probability. The promise covers `predict`, and not these.

        They are the calibrated score that was learnt with no constraint. The decisions also follow
        the costs and the constraints, so `predict` need not give the likeliest class. A randomised
        classifier returns the probabilities from which it draws its decisions.

        Args:
            X: as in `predict`.
            allow_uncovered: as in `predict`, for new categories. Groups are not checked here.

        Returns:
            A row for each row, with a column for each of `classes_`.
        """
        return self._outcomes(X, None, allow_uncovered, chances=True)

    def predict_score(self, X: GivenFeatures, *, allow_uncovered: bool = False) -> np.ndarray:
        """Return the score by which the certified rule decides, with its estimates of the groups.

        Args:
            X, allow_uncovered: as in `predict_proba`.

        Returns:
            With two classes, a number for each row, which is above 0 where the positive label wins.
            With more, a column for each of `classes_`, of which the largest wins.
        """
        rows = self._rows(X, allow_uncovered)
        return self._certified().predict_score(rows, allow_uncovered=allow_uncovered)

    def reasons(
        self,
        X: GivenFeatures,
        count: int = 4,
        *,
        adverse: Adverse = None,
        reference: "GivenFeatures | None" = None,
        sensitive_features: GivenGroups = None,
        allow_uncovered: bool = False,
    ) -> pd.DataFrame:
        """Name the columns that weighed most against each row that gets an adverse decision.

        Args:
            X, sensitive_features, allow_uncovered: as in `predict`.
            count: the most reasons for a row.
            adverse: the adverse label, or a list of them. By default, all but the positive label.
            reference: other rows. Each row is then compared with the mean of those that get a
                favourable decision, in place of the mean of the candidate rows.

        Returns:
            The columns `reason_1`, `reason_2` and so on, with the weightiest first. They hold None
            where the decision is favourable, or where no further column weighed against the row.
        """
        table = self._certified().reasons(
            self._rows(X, allow_uncovered, sensitive_features, checks_groups=True),
            count,
            adverse=adverse,
            reference=None if reference is None else self._rows(reference, allow_uncovered),
            allow_uncovered=allow_uncovered,
        )
        return with_index_of(X, table)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the generator of draws, which copies must not share."""
        return {key: value for key, value in super().__getstate__().items() if key != "_draws"}
