"""This module fits boosted trees with LightGBM, and turns them into plain data.

A fit also gives each row an out-of-fold score, from trees that did not see that row. The search
works on those, because the trees' scores for their own rows are better than new rows will get.

So a forest is grown without each fold. On a short table, the model is one more forest of all the
rows. A long table has just two folds, and the model is the mean of their two forests, which takes
less than half the work.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, TypedDict

import numpy as np
from threadpoolctl import ThreadpoolController

from seldojax.data.disclosure import LEAST_ROWS_TO_NAME
from seldojax.errors import InputError
from seldojax.tables.learners.forest import LEAVES_PER_WORD, MOST_WORDS, Tree, TreeEnsemble
from seldojax.tables.learners.trees import Trees

if TYPE_CHECKING:
    import lightgbm

# The settings below were chosen on the training file of the Adult data and on synthetic tables.
# By default, trees grow with the number of rows. Larger ones lost accuracy on small tables, because
# they add noise to the scores, which the constraints then magnify.
_ROWS_PER_LEAF = 800
_LEAST_DEFAULT_LEAVES = 4
_MOST_DEFAULT_LEAVES = 32
# Boosting stops after `_PATIENCE / learning_rate` rounds without a gain, which is 15 by default.
# Smaller steps need more rounds to show a gain.
_PATIENCE = 1.5
_LEAST_PATIENCE_ROUNDS = 5
# The final trees see more rows than those of a fold, so they can take this many times the rounds.
_FINAL_ROUNDS_FACTOR = 1.2
# On generated tables of this many rows, the mean of two halves' forests is as accurate as one
# forest of them all. On 30,000 rows of Adult it was 0.001 less accurate.
_LEAST_ROWS_TO_AVERAGE = 50_000
# A thread needs about this many of the features' values to gain more than it waits for the others.
_VALUES_PER_THREAD = 2**19
# Ctrl-C has to wait for the rounds that have been asked for.
_MOST_ROUNDS_AT_ONCE = 15
_SETTINGS = {
    "min_data_in_leaf": 10,
    "lambda_l2": 1.0,
    # Encoded features have no NaN, and a stored split has no branch for one.
    "use_missing": False,
    # No feature is dropped while the bins are made, since several fits share those.
    "feature_pre_filter": False,
    # LightGBM needs both of these to give the same trees on every run, with any number of threads.
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
# The parts' targets are mostly noise. A split must gain as much as a z-score of 2.4 would, and
# small leaves are damped. On generated bandits, that lowered the regret and the time.
_SETTINGS_FOR_PARTS = {
    "objective": "regression",
    "boost_from_average": False,
    "min_gain_to_split": 6.0,
    "lambda_l2": 50.0,
}


class Booster:
    """A `Booster` fits trees for several targets to one matrix of features.

    LightGBM first sorts each feature's values into bins. That is done once here, and then serves
    both the model's target and the estimate of each group.
    """

    def __init__(
        self,
        x: np.ndarray,
        folds: np.ndarray,
        units: np.ndarray | None = None,
        *,
        keeps_folds: bool = False,
    ) -> None:
        """Bin the features `x`. `folds` and `units` are as in `CandidateRows`.

        A long table gets two folds in place of those, unless `keeps_folds`.
        """
        self._lightgbm = _import_lightgbm()
        # LightGBM needs at least one column.
        self._x = x if x.shape[1] else np.zeros((len(x), 1))
        self._cores = _usable_cores()
        settings = _SETTINGS | {"num_threads": self._threads_for(forests=1)}
        self._dataset = self._lightgbm.Dataset(self._x, params=settings).construct()
        self._averages = len(x) >= _LEAST_ROWS_TO_AVERAGE and not keeps_folds
        if self._averages:
            folds = _halves(len(x), units)
        self._held_out = [folds == fold for fold in np.unique(folds)]

    def fit(
        self,
        y: np.ndarray,
        classes: int | None,
        trees: Trees,
        weights: np.ndarray | None = None,
        signs: np.ndarray | None = None,
    ) -> tuple[TreeEnsemble, np.ndarray]:
        """Fit trees to all the rows, for a number of rounds that cross-validation chooses.

        Args:
            y: each row's target, which for classification is its class's position.
            classes: the number of classes, or None for regression.
            trees: the user's settings.
            weights: each row's weight in the loss, or None for equal weights.
            signs: the direction of each feature, as in `CandidateRows`.

        Returns:
            The trees, and the out-of-fold scores in an array of shape (rows, outputs).
        """
        objective, outputs = _objective_and_outputs(classes)
        leaves = trees.leaves or _default_leaves(len(y))
        settings = _SETTINGS | {
            "objective": objective,
            "num_class": outputs,
            "num_leaves": leaves,
            "learning_rate": trees.learning_rate,
        }
        if signs is not None and signs.any():
            settings["monotone_constraints"] = signs.tolist()
        self._dataset.set_label(y)
        # Unlike `set_weight`, this also clears the weights of an earlier fit when given None.
        self._dataset.set_field("weight", weights)

        # The trees must stay well within the size that a model file may have.
        forests_kept = len(self._held_out) if self._averages else 1
        words_per_round = forests_kept * outputs * math.ceil(leaves / LEAVES_PER_WORD)
        most_rounds = min(trees.rounds, MOST_WORDS // 2 // words_per_round)
        forests, scores = self._cross_validate(settings, most_rounds, _patience(trees))
        if not self._averages:
            rounds = min(round(forests[0].best_iteration * _FINAL_ROUNDS_FACTOR), most_rounds)
            settings["num_threads"] = self._threads_for(forests=1)
            forests = [self._lightgbm.train(settings, self._dataset, rounds)]
        return mean_of_forests(forests, outputs), scores.reshape(len(y), outputs)

    def fit_parts(
        self, y: np.ndarray, parts: np.ndarray, least_rows: Mapping[int, int], trees: Trees
    ) -> list[dict[int, list[Tree]]]:
        """Fit a regression of its own to each of some parts of the rows, without each fold.

        All the forests stop at the same round. If each chose its own, their losses on the folds
        would look better than they are.

        Args:
            y: each row's target, with a variance of 1 and a mean of 0 in each part.
            parts: the part that each row is in.
            least_rows: for each part that is to have trees, the fewest rows that a leaf may have.
            trees: the settings, with the number of leaves.

        Returns:
            For each fold, the trees of each part.
        """
        settings = (
            _SETTINGS
            | _SETTINGS_FOR_PARTS
            | {
                "num_leaves": trees.leaves,
                "learning_rate": trees.learning_rate,
                "num_threads": self._threads_for(forests=len(self._held_out) * len(least_rows)),
            }
        )
        self._dataset.set_label(y)
        by_fold = [
            {
                part: self._forest(settings | {"min_data_in_leaf": least}, held_out, parts == part)
                for part, least in least_rows.items()
            }
            for held_out in self._held_out
        ]
        forests = [forest for by_part in by_fold for forest in by_part.values()]
        sizes = [np.sum(parts == part) for by_part in by_fold for part in by_part]
        with self._pool(len(forests)) as pool:
            _grow_while_better(pool, forests, trees.rounds, _patience(trees), sizes)
        return [
            {part: _trees_of(forest) for part, forest in by_part.items()} for by_part in by_fold
        ]

    def _cross_validate(
        self, settings: dict[str, object], most_rounds: int, patience: int
    ) -> tuple[list["lightgbm.Booster"], np.ndarray]:
        """Grow a forest without each fold, until their mean loss on those folds stops falling.

        Returns:
            The forests, with their `best_iteration`, and the out-of-fold scores at that round.
        """
        threads = self._threads_for(forests=len(self._held_out))
        settings = settings | {"num_threads": threads}
        forests = [self._forest(settings, is_held_out) for is_held_out in self._held_out]

        def score_fold(forest: "lightgbm.Booster", is_held_out: np.ndarray) -> np.ndarray:
            scores = forest.predict(self._x[is_held_out], raw_score=True, num_threads=threads)
            return np.asarray(scores)

        with self._pool(len(forests)) as pool:
            _grow_while_better(pool, forests, most_rounds, patience)
            scores = np.concatenate(list(pool.map(score_fold, forests, self._held_out)))
        rows_by_fold = np.concatenate([np.flatnonzero(mask) for mask in self._held_out])
        return forests, scores[rows_by_fold.argsort()]

    def _forest(
        self, settings: dict[str, object], is_held_out: np.ndarray, among: np.ndarray | bool = True
    ) -> "lightgbm.Booster":
        """Return an empty forest for some of the rows, which is tested on the held-out ones."""
        train, test = (
            self._dataset.subset(np.flatnonzero(mask & among).tolist())
            for mask in (~is_held_out, is_held_out)
        )
        return self._lightgbm.Booster(settings, train).add_valid(test, "held out")

    def _pool(self, forests: int) -> ThreadPoolExecutor:
        """Return the threads on which this many forests grow."""

        def silence_thread() -> None:
            # Each thread has a verbosity of its own, which only a call with settings can change.
            quiet = _SETTINGS | {"num_threads": self._threads_for(forests)}
            self._lightgbm.Dataset(np.zeros((1, 1)), params=quiet).construct()

        return ThreadPoolExecutor(min(self._cores, forests), initializer=silence_thread)

    def _threads_for(self, forests: int) -> int:
        """Return how many threads LightGBM gets for each of this many forests that grow at once."""
        return max(min(self._cores, self._x.size // _VALUES_PER_THREAD) // forests, 1)


def mean_of_forests(forests: Sequence["lightgbm.Booster"], outputs: int) -> TreeEnsemble:
    """Copy LightGBM's trees, up to each forest's best round, into one model of their mean."""
    roots = [root for forest in forests for root in _roots_of(forest)]
    # LightGBM lists the trees by round, and each round has one tree for each output.
    by_output = [roots[output::outputs] for output in range(outputs)]
    return TreeEnsemble(
        outputs=[[_as_tree(root, 1 / len(forests)) for root in each] for each in by_output],
        leaf_counts=[[_leaf_counts(root) for root in each] for each in by_output],
    )


def _trees_of(forest: "lightgbm.Booster") -> list[Tree]:
    """Return a forest's trees up to its best round."""
    return [_as_tree(root, 1.0) for root in _roots_of(forest)]


def _roots_of(forest: "lightgbm.Booster") -> list["_DumpedNode"]:
    """Return the root of each of a forest's trees, up to its best round."""
    return [tree["tree_structure"] for tree in forest.dump_model()["tree_info"]]


def _patience(trees: Trees) -> int:
    """Return the number of rounds without a gain after which boosting stops."""
    return max(round(_PATIENCE / trees.learning_rate), _LEAST_PATIENCE_ROUNDS)


def _grow_while_better(
    pool: ThreadPoolExecutor,
    forests: Sequence["lightgbm.Booster"],
    most_rounds: int,
    patience: int,
    weights: Sequence[int] | None = None,
) -> None:
    """Grow forests until their mean held-out loss stops falling, and set their `best_iteration`.

    `lightgbm.cv` does the same, but grows one forest at a time with all the threads. Those meet
    many times for each tree, and wait long whenever another program has taken a core.
    """
    losses: list[float] = []
    best_round = 0
    while rounds := min(best_round + patience, most_rounds) - len(losses):
        grow = partial(_grow, rounds=min(rounds, _MOST_ROUNDS_AT_ONCE))
        losses.extend(np.average(list(pool.map(grow, forests)), axis=0, weights=weights))
        best_round = int(np.argmin(losses)) + 1
    for forest in forests:
        forest.best_iteration = best_round


def _grow(forest: "lightgbm.Booster", rounds: int) -> list[float]:
    """Add some rounds to a forest, and return its loss on the held-out rows after each."""
    losses = []
    for _ in range(rounds):
        forest.update()
        ((_, _, loss, *_),) = forest.eval_valid()
        losses.append(loss)
    return losses


def _halves(row_count: int, units: np.ndarray | None) -> np.ndarray:
    """Return 0 or 1 for each of some rows in random order, with the same for a unit's rows."""
    numbers = np.arange(row_count) if units is None else np.unique(units, return_inverse=True)[1]
    return numbers % 2


class _DumpedNode(TypedDict, total=False):
    """A `_DumpedNode` is a node of `dump_model`. Only a leaf has the first two keys."""

    leaf_value: float
    leaf_count: int
    split_feature: int
    threshold: float
    left_child: "_DumpedNode"
    right_child: "_DumpedNode"


def _as_tree(node: _DumpedNode, factor: float) -> Tree:
    """Convert a node of LightGBM's and all that lies below it, with its values times `factor`."""
    if "leaf_value" in node:
        return factor * node["leaf_value"]
    left = _as_tree(node["left_child"], factor)
    right = _as_tree(node["right_child"], factor)
    return [node["split_feature"], node["threshold"], left, right]


def _leaf_counts(root: _DumpedNode) -> list[int]:
    """Return the number of training rows in each of a tree's leaves, from left to right.

    A stored model must not tell that only a few rows lie in some region, so a small count is raised
    to the least that may be named. The nearest leaves give up those rows, because otherwise the
    tree's total would show by how much it was raised.
    """
    counts = _true_counts(root)
    return _divided(root, max(sum(counts), LEAST_ROWS_TO_NAME * len(counts)))


def _true_counts(node: _DumpedNode) -> list[int]:
    """Return LightGBM's counts of the leaves under a node. A tree with no split may have none."""
    if "leaf_value" in node:
        return [node.get("leaf_count", 0)]
    return _true_counts(node["left_child"]) + _true_counts(node["right_child"])


def _divided(node: _DumpedNode, rows: int) -> list[int]:
    """Divide rows among a node's leaves in their true shares, but give each the least count."""
    if "leaf_value" in node:
        return [rows]
    left = _true_counts(node["left_child"])
    right = _true_counts(node["right_child"])
    left_rows = round(rows * sum(left) / max(sum(left) + sum(right), 1))
    left_rows = max(left_rows, LEAST_ROWS_TO_NAME * len(left))
    left_rows = min(left_rows, rows - LEAST_ROWS_TO_NAME * len(right))
    return _divided(node["left_child"], left_rows) + _divided(node["right_child"], rows - left_rows)


def _objective_and_outputs(classes: int | None) -> tuple[str, int]:
    """Return LightGBM's name for the loss, and the number of scores that it gives a row."""
    if not classes:
        return "regression", 1
    if classes > 2:
        return "multiclass", classes
    return "binary", 1


def _default_leaves(rows: int) -> int:
    """Choose the number of leaves in a tree from the number of rows."""
    return min(max(rows // _ROWS_PER_LEAF, _LEAST_DEFAULT_LEAVES), _MOST_DEFAULT_LEAVES)


def _usable_cores() -> int:
    """Return OpenMP's limit on threads, which OMP_NUM_THREADS, joblib and sweeps may have set."""
    return min((library["num_threads"] for library in _openmp().info()), default=1)


@cache
def _openmp() -> ThreadpoolController:
    """Find the OpenMP libraries once, which is slow. LightGBM must have loaded its own by then."""
    return ThreadpoolController().select(user_api="openmp")


def _import_lightgbm() -> ModuleType:
    """Import LightGBM, which is slow to import and which only the fit of a base model needs."""
    try:
        import lightgbm
    except OSError as error:
        if not any(library in str(error) for library in ("libomp", "libgomp")):
            raise
        raise InputError(
            "This model needs LightGBM, which cannot find the OpenMP library. Install it with"
            " `brew install libomp` on macOS, or `apt-get install libgomp1` on Debian or Ubuntu."
        ) from None
    return lightgbm
