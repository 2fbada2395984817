"""This module holds what the regressor and the classifier share: fitting, predicting and pickling.

scikit-learn's convention is that an attribute ending in "_" exists only after a fit, and that
`feature_names_in_` exists only if `X` had names. That is why some are read with `getattr`.
"""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from seldojax.algorithm.inputs import GivenConstraints
from seldojax.algorithm.methods import Method
from seldojax.algorithm.objective import GivenUnit
from seldojax.data.alignment import require_same_order
from seldojax.data.frames import TableLike, Vector
from seldojax.data.quoting import Value
from seldojax.data.split import Split
from seldojax.errors import LARGEST_SEED, InputError, NoSolutionFound, whole_number
from seldojax.estimators.identities import (
    drops_column,
    stand_in,
    stand_ins_for,
    warn_of_real_values,
    with_stand_ins,
)
from seldojax.estimators.preprocessing import Preprocessor, fit_preprocessor
from seldojax.estimators.source import ArgumentSource
from seldojax.forking import share_gpu_among_workers
from seldojax.reports.small_groups import without_small_groups
from seldojax.safety.spec import Deltas
from seldojax.search.protocol import Search
from seldojax.tables.arguments import (
    Arguments,
    FeatureTable,
    as_frame,
    as_sensitive,
    as_table,
    column_labels,
    is_named,
    places_of_columns,
    with_safety_data,
)
from seldojax.tables.coefficients import Terms, linear_terms
from seldojax.tables.coverage import require_covered
from seldojax.tables.features.arrays import column_of_arrays
from seldojax.tables.features.familiarity import advising_on_new_categories
from seldojax.tables.fitted import FittedModel, RandomState
from seldojax.tables.fitting import fit_table
from seldojax.tables.intake import read_task
from seldojax.tables.learners.column_types import ColumnTypes
from seldojax.tables.learners.fitted_estimator import FittedEstimator
from seldojax.tables.learners.lookup import as_model
from seldojax.tables.monotone import Monotone
from seldojax.tables.options import GivenPlan, TableOptions
from seldojax.tables.plain_state import from_plain, to_plain
from seldojax.tables.storage import save_model
from seldojax.tables.task import TableTask

# A pickle that records no version has version 1.
PICKLE_VERSION = 3

# A user gives features as a frame of any library, a dict, an array, a list or a sparse matrix.
GivenFeatures: TypeAlias = FeatureTable | TableLike
# A user gives groups as a table, as one column, or not at all.
GivenGroups: TypeAlias = TableLike | Vector | None


class SeldonianEstimator(BaseEstimator):
    """A `SeldonianEstimator` fits a table by `seldojax.tables`, under scikit-learn's conventions.

    Each argument of the constructor that has the name of a field of `TableOptions` becomes that
    option. `SeldonianRegressor` documents them.
    """

    # A subclass gives its `TableOptions.task`, and names the options that only it takes.
    _task: ClassVar[str]
    _task_arguments: ClassVar[tuple[str, ...]]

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
    ) -> None:
        """Store the arguments unchecked, as scikit-learn requires. `fit` checks them."""
        self.constraints = constraints
        self.delta = delta
        self.model = model
        self.method = method
        self.l2 = l2
        self.search = search
        self.preprocessor = preprocessor
        self.random_state = random_state
        self.safety_fraction = safety_fraction
        self.allow_constant = allow_constant
        self.monotone = monotone
        self.estimate_groups = estimate_groups

    def fit(
        self,
        X: GivenFeatures,
        y: Vector,
        sensitive_features: GivenGroups = None,
        units: GivenUnit = None,
        safety_data: Sequence[object] | None = None,
        sample_weight: Vector | None = None,
        plan: GivenPlan | None = None,
    ) -> Self:
        """Fit on some rows and test on the rest. `found_` says whether the test passed.

        Args:
            X: the features, as a frame, an array or a sparse matrix. Constraints may name its
                columns. Unnamed ones are x0, x1, ... With `models.deep`, it may have any shape.
            y: the target.
            sensitive_features: columns that constraints may name, and that are no features.
                Unnamed ones are sensitive_feature_0, sensitive_feature_1, ...
            units: where rows belong together, such as one person's, an identifier for each row or
                the name of their column. False says that the rows are independent, even if some
                are equal.
            safety_data: a tuple (X, y) or (X, y, sensitive_features) of other rows that test the
                model. All of `X` then fits it, and positions and `units` count the rows of both.
                Its y may be None if no constraint reads the target, as parity does not.
            sample_weight: each row's weight in the objective. Constraints ignore it.
            plan: the DataFrame that `seldojax.tradeoff` returned for these rows, or the folder that
                its command wrote. The fit then has that plan's split, whatever columns it uses.

        Returns:
            The estimator.
        """
        share_gpu_among_workers()
        # A fit that fails must not leave the last one's certificate in place.
        for name in list(vars(self)):
            if name.endswith("_"):
                delattr(self, name)
        if self.constraints is None:
            raise InputError(
                "Say what must hold, as in constraints=[seldojax.demographic_parity('sex', 0.1)]"
            )
        source = self._source(X, y, sensitive_features, units, safety_data, sample_weight)
        task = read_task(source, self._options(source.target.name, units, plan))
        split = task.split()
        # The intake leaves a column of `X` out only if it identifies people.
        self.identifiers_ = stand_ins_for(source.frame[list(task.left_out)].iloc[split.candidate])
        task = replace(task, features=self._fit_features(source, task, split))

        fit = fit_table(task, split)
        self.candidate_rows_ = split.candidate
        self.safety_rows_ = split.safety
        self.result_ = fit.result
        self.summary_ = fit.summary
        self.model_ = fit.model
        self.found_ = fit.model is not None
        self._finish_fit(task)
        return self

    def _finish_fit(self, task: TableTask) -> None:
        """Set any fitted attributes that only a subclass has."""

    def _source(
        self,
        X: GivenFeatures,
        y: Vector,
        sensitive_features: GivenGroups,
        units: GivenUnit,
        safety_data: Sequence[object] | None,
        sample_weight: Vector | None,
    ) -> ArgumentSource:
        """Join the arguments of `fit` into one table, and record the columns of `X`."""
        table = as_table(X)
        require_same_order(
            {
                "X": table,
                "y": y,
                "sensitive_features": sensitive_features,
                "units": units,
                "sample_weight": sample_weight,
            }
        )
        if safety_data is None:
            given = Arguments(table, y, sensitive_features)
        else:
            given = with_safety_data(table, y, sensitive_features, safety_data)
        return ArgumentSource(given, self._frame(given.X, reset=True), sample_weight)

    def _options(self, target: str, units: GivenUnit, plan: GivenPlan | None) -> TableOptions:
        """Gather the options of a fit from the arguments of the constructor."""
        arguments = {*signature(SeldonianEstimator).parameters, *self._task_arguments}
        names = [field.name for field in fields(TableOptions) if field.name in arguments]
        # A seed that is drawn at random would conflict with a plan's.
        leaves_seed_to_plan = plan is not None and not isinstance(self.random_state, Integral)
        return TableOptions(
            task=self._task,
            target=target,
            unit=units,
            seed=TableOptions.seed if leaves_seed_to_plan else _seed(self.random_state),
            plan=plan,
            **{name: getattr(self, name) for name in names},
        )

    def _fit_features(self, source: ArgumentSource, task: TableTask, split: Split) -> pd.DataFrame:
        """Fit the preprocessor if there is one, and return the columns that the model gets."""
        self.preprocessor_: BaseEstimator | None = None
        if self.preprocessor is None:
            reads_table = task.learner.reads_table
            return self._without_identities(source.frame) if reads_table else task.features
        if task.options.monotone:
            raise InputError(
                "monotone cannot go with a preprocessor, which may change a column's direction."
                " Leave it out, or make it a step of a pipeline that you give as the model."
            )
        preprocessor, features = fit_preprocessor(
            self.preprocessor,
            self._without_identities(source.frame),
            source.target,
            split.candidate,
            task.units,
            task.options.seed,
        )
        self.preprocessor_ = preprocessor.transformer
        self.preprocessor_types_ = preprocessor.types
        return features

    @property
    def estimator_(self) -> BaseEstimator:
        """Return the fitted copy of a scikit-learn `model`, whose own answers carry no promise."""
        base = self._fitted_estimator()
        if base is None:
            raise AttributeError("Only a certified scikit-learn model has estimator_")
        return base.estimator

    @property
    def coef_(self) -> np.ndarray:
        """Return a linear model's coefficients, in the columns' units and scikit-learn's shape."""
        return self._linear_terms().coefficients

    @property
    def intercept_(self) -> float | np.ndarray:
        """Return a linear model's score where every term is 0."""
        return self._linear_terms().intercept

    @property
    def coef_names_(self) -> np.ndarray:
        """Return the term that each of `coef_` multiplies."""
        return self._linear_terms().names

    def _fitted_estimator(self) -> FittedEstimator | None:
        """Return the certified model's base model if it is a scikit-learn estimator."""
        model = self.model_
        if model is None or model.stack is None:
            return None
        return model.stack.base if isinstance(model.stack.base, FittedEstimator) else None

    def _linear_terms(self) -> Terms:
        """Return a linear model's terms. The error is the one that `hasattr` expects."""
        model = self.model_
        if model is None or model.stack is not None or not model.model.is_linear:
            raise AttributeError("Only a certified linear model has coefficients")
        # A preprocessor makes columns of its own, whose names the model knows.
        columns = self._column_names(self.n_features_in_) if self.preprocessor_ is None else []
        return linear_terms(model, columns)

    def contributions(
        self, X: GivenFeatures, *, label: Value | None = None, allow_uncovered: bool = False
    ) -> pd.DataFrame:
        """Divide a regressor's predictions, or a classifier's `predict_score`, among the columns.

        Args:
            X, allow_uncovered: as in `predict`. Groups are not checked here.
            label: the label whose score is divided. By default it is the positive one.

        Returns:
            A column for each that the model reads, and then "(baseline)". Each row adds up to its
            prediction or score.
        """
        rows = self._rows(X, allow_uncovered)
        table = self._certified().contributions(rows, label=label, allow_uncovered=allow_uncovered)
        return with_index_of(X, table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its certificate, for `load_model` and `seldojax predict`.

        Args:
            path: a new file, or an earlier model's.
        """
        model = self._certified()
        if self.preprocessor_ is not None:
            raise InputError("A model file holds no code, so it cannot hold a preprocessor")
        save_model(model, path)

    def _certified(self) -> FittedModel:
        """Return the certified model, or raise an error that says why there is none."""
        check_is_fitted(self)
        if self.model_ is None:
            raise NoSolutionFound(self.result_.reason)
        return self.model_

    def _outcomes(
        self,
        X: GivenFeatures,
        sensitive_features: GivenGroups,
        allow_uncovered: bool,
        *,
        chances: bool = False,
    ) -> np.ndarray:
        """Check a user's rows, and return what `FittedModel.outcomes` makes of them."""
        model = self._certified()
        # Probabilities carry no promise, so their groups need not be covered by one.
        rows = self._rows(X, allow_uncovered, sensitive_features, checks_groups=not chances)
        return model.checked_outcomes(rows, chances=chances, allow_new=allow_uncovered)

    def _rows(
        self,
        X: GivenFeatures,
        allow_uncovered: bool,
        sensitive_features: GivenGroups = None,
        *,
        checks_groups: bool = False,
    ) -> pd.DataFrame:
        """Return a user's rows as the certified model reads them."""
        model = self._certified()
        features = self._frame(X, reset=False)
        if checks_groups and not allow_uncovered:
            require_same_order({"X": X, "sensitive_features": sensitive_features})
            require_covered(model.certificate, _with_groups(features, sensitive_features))
        return self._preprocessed(self._without_identities(features), allow_uncovered)

    def _preprocessed(self, features: pd.DataFrame, allow_new: bool) -> pd.DataFrame:
        """Check new rows and apply the preprocessor to them, if there is one."""
        if self.preprocessor_ is None:
            return features
        # Older pickles have no record of the columns' types.
        types = vars(self).get("preprocessor_types_") or ColumnTypes()
        if types.levels:
            with advising_on_new_categories():
                types.require_familiar(features, allow_new=allow_new)
        # If a column is absent, the transformer's own error names it.
        if hasattr(self, "feature_names_in_") and set(self.feature_names_in_) <= set(features):
            features = features[self.feature_names_in_]
        return Preprocessor(self.preprocessor_, types).transform(features)

    def _without_identities(self, features: pd.DataFrame) -> pd.DataFrame:
        """Fill each column that identifies people with its stand-in. Old pickles record none."""
        return with_stand_ins(features, vars(self).get("identifiers_", {}))

    def _frame(self, X: GivenFeatures, *, reset: bool) -> pd.DataFrame:
        """Return `X` as a frame whose columns have the names of the fit.

        Columns with names are matched by name, and others by their labels or else by position. With
        `reset`, this is the fit, and the columns are recorded.
        """
        table = as_table(X)
        if reset:
            self.reads_array_ = self._passes_array(table)
        # Older pickles have no such attribute.
        if vars(self).get("reads_array_"):
            table = column_of_arrays(table).to_frame()
        if not reset and is_named(table) and hasattr(self, "feature_names_in_"):
            return as_frame(table, "x")
        labels = column_labels(table)
        if reset:
            self.column_labels_ = labels
        elif labels is not None:
            table = self._in_order_of_fit(table, labels)
        frame = as_frame(table, "x")
        _, width = frame.shape
        # scikit-learn records or checks the number of columns, and their names if they are text.
        checked = table if is_named(table) else frame.set_axis(range(width), axis=1)
        validate_data(self, checked, reset=reset, skip_check_array=True)
        return frame.set_axis(self._column_names(width), axis=1)

    def _passes_array(self, table: FeatureTable) -> bool:
        """Return whether `X` is an array that the model gets as it is, and so as one column."""
        is_array = not (isinstance(table, pd.DataFrame) or issparse(table))
        if is_array and self.preprocessor is None and as_model(self.model).reads_arrays:
            return True
        if getattr(table, "ndim", 2) > 2:
            raise InputError(
                f"X has {np.ndim(table)} axes, but a table has 2. To give a network such arrays as"
                " they are, pass model=seldojax.models.deep(network), with no preprocessor."
            )
        return False

    def _in_order_of_fit(self, table: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
        """Put a frame's columns in the order of the fit, if their `labels` show that order."""
        places = places_of_columns(labels, vars(self).get("column_labels_"))
        if places is None:
            return table
        names = getattr(self, "feature_names_in_", range(len(places)))
        return table.iloc[:, places].set_axis(list(names), axis=1)

    def _column_names(self, width: int) -> list[str]:
        """Return the names that the columns of `X` had at fitting, or else x0, x1 and so on."""
        unnamed = [f"x{position}" for position in range(width)]
        return list(getattr(self, "feature_names_in_", unnamed))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state as plain data, less any figure that could single out a person."""
        warn_of_real_values(vars(self).get("identifiers_", {}))
        state = dict(super().__getstate__())
        if "summary_" in state:
            state["summary_"] = self.summary_.without_small_groups()
            state["result_"] = state["summary_"].result
        if state.get("model_") is not None:
            certificate = without_small_groups(state["model_"].certificate)
            state["model_"] = replace(state["model_"], certificate=certificate)
        return to_plain(state) | {"_format_version": PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a state of this release or an earlier one."""
        version = state.pop("_format_version", 1)
        if version > PICKLE_VERSION:
            raise InputError(
                f"The estimator was pickled in format {version}, but this seldojax reads up to"
                f" {PICKLE_VERSION}. Upgrade seldojax."
            )
        # An argument that was added after the pickle was made gets its default.
        defaults = type(self)().get_params(deep=False)
        super().__setstate__(defaults | from_plain(state))
        if version < 3:
            self._forget_identities()

    def _forget_identities(self) -> None:
        """Replace the real row's identifiers that an old pickle holds, unless a step reads them."""
        identifiers = vars(self).get("identifiers_", {})
        for name, value in identifiers.items():
            if not self._may_read(name):
                identifiers[name] = stand_in(value)

    def _may_read(self, name: str) -> bool:
        """Return whether a scikit-learn object of the user's may read this column of `X`."""
        if self.model_ is None:
            return False
        if self.preprocessor_ is not None:
            return not drops_column(self.preprocessor_, name)
        base = self._fitted_estimator()
        return base is not None and name in base.columns and not drops_column(base.estimator, name)

    def __sklearn_tags__(self) -> Tags:
        """Tell scikit-learn that `X` may have blanks and may be sparse."""
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether a fit has finished, with or without a solution."""
        return hasattr(self, "found_")


def with_index_of(X: GivenFeatures, table: pd.DataFrame) -> pd.DataFrame:
    """Give a table of results the index of the user's rows, if those are a frame of pandas."""
    return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table


def _with_groups(features: pd.DataFrame, sensitive_features: GivenGroups) -> pd.DataFrame:
    """Return the columns of both arguments as one frame."""
    if sensitive_features is None:
        return features
    groups = as_sensitive(sensitive_features, len(features))
    return pd.DataFrame(dict(features.items()) | dict(groups.items()))


def _seed(random_state: RandomState) -> int:
    """Return a `random_state` that is a number, or else draw a seed from it."""
    if isinstance(random_state, Integral):
        return whole_number("random_state", random_state, 0, LARGEST_SEED)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))
