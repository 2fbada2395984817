"""This module has a certified policy for the rows of a table. It must load no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from seldojax.data.frames import TableLike
from seldojax.data.quoting import Value
from seldojax.errors import InputError
from seldojax.models import Layers, Network
from seldojax.numerics.probabilities import are_distributions
from seldojax.numerics.softmax import softmax
from seldojax.policies.networks import encoded_blocks
from seldojax.tables.features.columns import as_numbers
from seldojax.tables.features.encoder import Encoder, as_rows
from seldojax.tables.fitted import draw, promises_in
from seldojax.tables.learners.forest import TreeEnsemble
from seldojax.tables.learners.stored_layers import layers_as_json, layers_from_json


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A `Policy` draws an action for each row. `improve` finds one, and `load_policy` opens one.

    Attributes:
        actions: the actions' labels, in the order of their probabilities.
        encoder: turns the features' columns into numbers.
        layers: the network that gives each action a score from those numbers.
        logged_columns: the columns with the logging policy's probability of each action, if the
            logs had them all. The policy then reweights those, so the rows that it acts on need
            them too.
        certificate: what was promised, as plain data.
        fixed_split: the logging policy's probability of each action, if it was given as a fixed
            split. The policy then reweights these.
        trees: boosted trees that add to each action's score, or None.
    """

    # Pickles store these fields by name.
    actions: tuple[Value, ...]
    encoder: Encoder
    layers: Layers
    logged_columns: tuple[str, ...]
    certificate: Mapping[str, Any]
    fixed_split: tuple[float, ...] = ()
    trees: TreeEnsemble | None = None

    def __repr__(self) -> str:
        """Return the number of actions and the constraints, without the weights."""
        promises = promises_in(self.certificate)
        return f"<policy over {len(self.actions):,} actions, certified for: {promises}>"

    def probabilities(
        self, table: TableLike | Mapping[str, object], *, allow_uncovered: bool = False
    ) -> np.ndarray:
        """Return the probability of each action in each row.

        Args:
            table: a frame with the features' columns, or a dict of one row's cells.
            allow_uncovered: whether to act on a batch in which a new category has taken the place
                of the known ones.

        Returns:
            A row of probabilities for each of the table's rows, in the order of `actions`.
        """
        table = as_rows(table)
        blocks = encoded_blocks(self.encoder, table, allow_uncovered=allow_uncovered)
        with np.errstate(all="ignore"):
            scores = [self._scores(block) for block in blocks]
            probabilities = softmax(np.vstack(scores).T, self._logged_probabilities(table)).T
        is_finite = np.isfinite(probabilities).all(axis=1)
        if not is_finite.all():
            raise InputError(
                f"The policy gives no probabilities for row {int(is_finite.argmin()):,} (counting"
                " from 0). Its values may be far larger than those of the logs."
            )
        return probabilities

    def predict(
        self,
        table: TableLike | Mapping[str, object],
        random_state: int | np.random.Generator | None = None,
        *,
        allow_uncovered: bool = False,
    ) -> np.ndarray:
        """Draw actions. The promise is about these draws, not about the likeliest action.

        Args:
            table, allow_uncovered: as in `probabilities`.
            random_state: a seed or a NumPy generator. By default the draws are fresh.

        Returns:
            An action for each row.
        """
        probabilities = self.probabilities(table, allow_uncovered=allow_uncovered)
        return np.array(self.actions)[draw(probabilities, random_state)]

    def _scores(self, features: np.ndarray) -> np.ndarray:
        """Return each action's score for each row of encoded features."""
        scores = Network.apply(self.layers, features)
        return scores if self.trees is None else scores + self.trees.scores(features)

    def _logged_probabilities(
        self, table: pd.DataFrame | Mapping[str, object]
    ) -> np.ndarray | None:
        """Return the logging policy's probabilities in a table, or None if they are not needed."""
        if self.fixed_split:
            return np.array(self.fixed_split)[:, None]
        if not self.logged_columns:
            return None
        columns = []
        for name in self.logged_columns:
            if name not in table:
                raise InputError(
                    f"The policy reweights the logging policy's probabilities, so it needs a column"
                    f" {name!r}"
                )
            columns.append(as_numbers(pd.to_numeric(pd.Series(table[name]), errors="coerce")))
        logged = np.stack(columns)
        is_valid = are_distributions(logged.T)
        if not is_valid.all():
            raise InputError(
                f"The logging policy's probabilities in row {int(is_valid.argmin()):,} (counting"
                " from 0) are missing or negative, or do not add up to 1"
            )
        return logged

    def as_json(self) -> dict[str, object]:
        """Return the body of the policy's file."""
        return {
            "certificate": self.certificate,
            "actions": self.actions,
            "features": self.encoder.as_json(),
            "logged_columns": self.logged_columns,
            "fixed_split": self.fixed_split,
            "layers": layers_as_json(self.layers),
            "trees": None if self.trees is None else self.trees.as_json(),
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the policy that `as_json` described. Layers of the wrong size raise ValueError."""
        actions = tuple(content["actions"])
        encoder = Encoder.from_json(content["features"])
        layers = layers_from_json(content["layers"], encoder.width, len(actions))
        logged_columns = tuple(content["logged_columns"])
        # Files of format 1 have no split and no trees.
        fixed_split = tuple(content.get("fixed_split", ()))
        stored = content.get("trees")
        trees = None if stored is None else TreeEnsemble.from_json(stored, encoder.width)
        if trees is not None and trees.score_count != len(actions):
            raise ValueError("The trees are for another number of actions")
        certificate = content["certificate"]
        return cls(actions, encoder, layers, logged_columns, certificate, fixed_split, trees)
