"""This module describes the keys of a certificate, which is plain JSON. It imports no JAX.

These types are for readers and for mypy; nothing checks a file against them. The keys are a file
format, so add to them but never rename one. A key that a release did not write is absent from that
release's files, and is read with `get`. A figure is null if it is withheld or not finite.

    Certificate
      ReportJson       what the safety test found
        constraints    a ConstraintJson for each constraint
      FitRecord        the date, the rows and the assumptions
        comparisons    a GroupComparison for each set of groups
          groups       a GroupJson for each group, with its rates
      Quality          the best constant, and how good the decisions are
        performance    the confusion matrix, AUC and calibration, overall and by group
        class_counts   in its place, the confusion matrices if no label is positive
        errors         in its place, a regressor's errors
"""

from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

from seldojax.data.quoting import Value

# A certificate sets the certified model beside the same kind of model fitted with no constraints.
ModelKey: TypeAlias = Literal["certified", "unconstrained"]
MODELS: tuple[ModelKey, ...] = ("certified", "unconstrained")
# Their scores are set beside that of the best constant too.
ScoredKey: TypeAlias = Literal["certified", "unconstrained", "constant"]
SCORED_MODELS: tuple[ScoredKey, ...] = ("certified", "unconstrained", "constant")

# This maps the name of a measure, such as "FNR", to the fields of its `RateEstimate` as a list.
RatesJson: TypeAlias = dict[str, list[float | None]]

# The stored intervals have a confidence of 95%, and this is the normal quantile for it. It is part
# of the format: `small_groups` relies on it to work out the rows behind a stored interval.
Z_OF_INTERVALS = 1.96

# `GroupComparison.limited` has this entry if the ratio of positive rates is limited, not their gap.
RATIO_OF_POSITIVE_RATES = "PR ratio"


class RateEstimate(NamedTuple):
    """A `RateEstimate` is one rate of one group. It describes the rows, and promises nothing.

    Attributes:
        value: the rate, or None if it is withheld or no row counts towards it.
        low, high: the ends of its 95% interval, or None if it has none.
    """

    value: float | None
    low: float | None
    high: float | None


class GroupJson(TypedDict):
    """A `GroupJson` holds one group's rates on the safety rows.

    Attributes:
        name: the group in words, such as "sex: F" or "age >= 40".
        rows: its number of safety rows or units, or None if that is too small to show.
        certified, unconstrained: each model's rates.
        per_row: with units, the certified model's rates with each row counted once.
        withheld: the names of the rates that are withheld. Release 0.2.0 did not write this key,
            and withheld nothing.
    """

    name: str
    rows: int | None
    certified: RatesJson
    unconstrained: RatesJson
    per_row: NotRequired[dict[str, float | None]]
    withheld: NotRequired[list[str]]


class GroupComparison(TypedDict):
    """A `GroupComparison` holds the rates of one set of groups that the constraints name.

    Attributes:
        rates: the measures that the constraints name in these groups. Some may not be among the
            rates that are recorded for each group.
        limited: those whose gap between the groups is limited by a constraint.
        groups: the groups.
    """

    rates: list[str]
    limited: list[str]
    groups: list[GroupJson]


class DefinitionJson(TypedDict):
    """A `DefinitionJson` holds the fields of a `Definition`, with its name as `definition`."""

    definition: str
    columns: list[str]
    threshold: float
    groups: list[list[Value]] | None


class ConstraintJson(TypedDict, total=False):
    """A `ConstraintJson` holds one constraint and the outcome of its test.

    Attributes:
        constraint: its text for display, in which unprintable characters are spelt out.
        source: the constraint exactly as the user gave it, unless it was a function.
        passed: whether it passed.
        verdict: "holds", "broken" or "unproven".
        delta: the allowed chance of certifying a model that breaks it.
        guarantee: "exact" or "approximate".
        measure: the fields of a `Reading`, which gives its figures in the user's terms.
        measure_per_row: with units, the same with each row counted once.
        unconstrained_measure: the same for the unconstrained model.
        estimate, upper_bound: the estimate of g and its bound. It is safe at or below 0.
        unconstrained_estimate: the estimate of g for the unconstrained model.
        withheld: whether those figures are withheld, to protect a small group.
        groups: the groups that its named definitions cover, as `{column: value}`.
        exclusive: whether the test took its groups to be exclusive.
        limit: for a policy, the confidence bound in the user's terms.
    """

    constraint: str
    source: str | DefinitionJson
    passed: bool
    verdict: str
    delta: float
    guarantee: str
    measure: dict[str, Any]
    measure_per_row: dict[str, Any] | None
    unconstrained_measure: dict[str, Any]
    estimate: float | None
    upper_bound: float | None
    unconstrained_estimate: float | None
    withheld: bool
    groups: list[dict[str, Value]]
    exclusive: bool
    limit: float | None


class ReportJson(TypedDict, total=False):
    """A `ReportJson` holds what a safety test found.

    Attributes:
        passed: whether every constraint passed.
        verdict: "holds", "broken" or "unproven".
        status: the name of the `Status`, in lower case.
        reason: why the test passed or failed, in words.
        rows: the number of rows that were given.
        units: the number of units among them, or None if every row is independent.
        constraints: each constraint's outcome.
    """

    passed: bool
    verdict: str
    status: str
    reason: str
    rows: int
    units: int | None
    constraints: list[ConstraintJson]


class FitRecord(TypedDict, total=False):
    """A `FitRecord` holds the circumstances of a fit. Release 0.1.0 recorded none of them.

    Attributes:
        date: the day of the fit in UTC, as YYYY-MM-DD.
        version: the release of seldojax.
        data_sha256: a digest of the columns that were read.
        candidate_rows, safety_rows: how many rows fitted the model, and how many tested it.
        candidate_units, safety_units: the same for units, or None if every row is independent.
        error_range: the declared range of a regression's errors, if there is one.
        either_label: whether the constraints mean the same whichever label is positive, so that
            nobody had to choose one.
        assumptions: what the promise assumes, in sentences.
        comparisons: the rates of the groups that the constraints name.
    """

    date: str
    version: str
    data_sha256: str
    candidate_rows: int
    safety_rows: int
    candidate_units: int | None
    safety_units: int | None
    error_range: list[float] | None
    either_label: bool
    assumptions: list[str]
    comparisons: list[GroupComparison]


class ClassJson(TypedDict):
    """A `ClassJson` holds one model's figures for one class. They are weighted as the score is.

    Attributes:
        label: the class as the target spells it.
        precision: the share of the rows that are given the class that truly have it.
        recall: the share of the rows that have the class that are given it.
        withheld: whether both are withheld, because they describe too few rows.
    """

    label: Value
    precision: float | None
    recall: float | None
    withheld: bool


class DecisionsJson(TypedDict):
    """A `DecisionsJson` says how good one classifier's decisions are.

    Attributes:
        classes: the figures of the positive class or, if no label is positive, of every class.
        cost: the mean cost of a decision. It is absent unless the user gave costs.
    """

    classes: list[ClassJson]
    cost: NotRequired[float | None]


class ConfusionJson(TypedDict):
    """A `ConfusionJson` holds a confusion matrix. For drawn decisions, it is the expected one."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int


class GroupPerformance(TypedDict):
    """A `GroupPerformance` says how well one group is predicted. Every row has the same weight.

    Attributes:
        name: the group in words.
        withheld: whether all its figures are withheld.
        confusion: its confusion matrix.
        auc: the area under its ROC curve, if there are scores and it has both labels.
        positive_share: the share of its rows that have the positive label.
        mean_probability, calibration_error: these two need scores that are probabilities.
    """

    name: str
    withheld: bool
    confusion: ConfusionJson | None
    auc: float | None
    positive_share: float | None
    mean_probability: float | None
    calibration_error: float | None


class CalibrationBin(TypedDict):
    """A `CalibrationBin` describes rows with similar scores, as `GroupPerformance` does a group."""

    rows: int
    mean_probability: float | None
    positive_share: float


class PerformanceJson(TypedDict):
    """A `PerformanceJson` says how well predictions match a target. An audit has one too.

    Attributes:
        target, positive: the column of true labels, and its positive label.
        overall, groups: the figures of all the rows, and of each group.
        calibration: the bins of all the rows, from the worst scores to the best, if there are any.
    """

    target: str
    positive: Value
    overall: GroupPerformance
    groups: list[GroupPerformance]
    calibration: list[CalibrationBin]


class GroupCounts(TypedDict):
    """`GroupCounts` holds one group's confusion matrix, which is null if it is withheld.

    The matrix has a row for each true class, and a column for each decision.
    """

    name: str
    confusion: list[list[int]] | None


class ClassCountsJson(TypedDict):
    """A `ClassCountsJson` holds the confusion matrices of a classifier with no positive label.

    Attributes:
        labels: the classes, in the order of each matrix.
        overall, groups: the matrices of all the rows, and of each group.
    """

    labels: list[Value]
    overall: GroupCounts
    groups: list[GroupCounts]


class GroupErrors(TypedDict):
    """`GroupErrors` says how well a regressor predicts one group. Every row has the same weight.

    Attributes:
        name: the group in words.
        withheld: whether all its figures are withheld.
        mean_target, mean_prediction, root_mean_squared_error: these are in the target's units.
        r_squared: 1 less the mean squared error over the variance of the group's target.
    """

    name: str
    withheld: bool
    mean_target: float | None
    mean_prediction: float | None
    root_mean_squared_error: float | None
    r_squared: float | None


class ErrorsJson(TypedDict):
    """An `ErrorsJson` holds a regressor's figures for all the rows, and for each group."""

    overall: GroupErrors
    groups: list[GroupErrors]


class Quality(TypedDict, total=False):
    """A `Quality` helps to judge a model's score. Releases before 0.3.0 recorded none of it.

    Attributes:
        safety_has_labels: if false, every figure that needs the target is of the candidate rows.
        best_constant: the answer of the best model that gives every row the same one and keeps the
            limits. It is a number, a label, or a probability for each class.
        constant_keeps_limits: false if no constant does. `best_constant` is then the best of all.
        constant_score: that constant's score.
        decisions: for a classifier, each model's figures.
        never_predicted: for a classifier, the labels that the model gave to no safety row.
        performance: for a classifier with a positive label, how well it predicts each group.
        class_counts: the same for any other classifier, unless it has over 10 classes.
        errors: the same for a regressor.
        blanks: the share of the safety rows that are blank, for each feature that has any.
    """

    safety_has_labels: bool
    best_constant: Value | list[float] | None
    constant_keeps_limits: bool
    constant_score: float | None
    decisions: dict[ScoredKey, DecisionsJson]
    never_predicted: list[Value]
    performance: PerformanceJson
    class_counts: ClassCountsJson
    errors: ErrorsJson
    blanks: dict[str, float | None]


class GroupEstimates(TypedDict):
    """`GroupEstimates` says how a model estimates, from its features, groups that it does not read.

    Attributes:
        columns: the columns that make those groups.
        kind: "trees" if trees estimate each group's probability, or "weights" if the model's own
            weights were adjusted along the features that predict the groups.
    """

    columns: list[str]
    kind: Literal["trees", "weights"]


class Certificate(ReportJson, FitRecord, Quality, total=False):
    """A `Certificate` holds all that is said of a model of a table, as `fit --json` prints it.

    Attributes:
        task: "regression" or "classification".
        target: the name of the predicted column.
        positive: the positive label as the target spells it, if there is one.
        randomized: whether each decision is drawn from the model's probabilities.
        model, method: the kind of model and the method, in words.
        seed: the seed of the split and the search.
        features: the columns that the model reads.
        left_out: why each of the other columns is not read.
        notes: sentences on how the columns were encoded.
        constant: whether the model gave every safety row the same prediction.
        score_name: "accuracy" or "mean squared error", after "weighted" if the score is.
        score, unconstrained_score: that score for each model on the safety rows.
        weighted: whether the objective was weighted.
        group_estimates: the estimator of the groups that the model holds, or None.
        monotone: the columns in which its predictions only rise (+1) or only fall (-1).
    """

    task: str
    target: str
    positive: Value | None
    randomized: bool
    model: str
    method: str
    seed: int
    features: list[str]
    left_out: dict[str, str]
    notes: list[str]
    constant: bool
    score_name: str
    score: float | None
    unconstrained_score: float | None
    weighted: bool
    group_estimates: GroupEstimates | None
    monotone: dict[str, int]
