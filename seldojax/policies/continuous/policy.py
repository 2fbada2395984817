"""This module has a certified policy whose action is a number. It must load no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from seldojax.data.frames import TableLike
from seldojax.errors import InputError
from seldojax.policies.continuous.distribution import TruncatedNormal
from seldojax.policies.networks import encoded_blocks
from seldojax.tables.features.encoder import Encoder
from seldojax.tables.fitted import promises_in
from seldojax.tables.learners.stored_layers import layers_as_json, layers_from_json


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousPolicy:
    """A `ContinuousPolicy` draws a number for each row. `improve` finds one, given `density=`.

    Attributes:
        encoder: turns the features' columns into numbers.
        distribution: a normal distribution whose location depends on those numbers. It has the
            standard deviation `scale`, and is truncated at `low` and `high`.
        certificate: what was promised, as plain data.
    """

    # Pickles store these fields by name.
    encoder: Encoder
    distribution: TruncatedNormal
    certificate: Mapping[str, Any]

    def __repr__(self) -> str:
        """Return the scale and the constraints, without the weights."""
        promises = promises_in(self.certificate)
        scale = self.distribution.scale
        return f"<normal policy with a scale of {scale:.3g}, certified for: {promises}>"

    def location(
        self, table: TableLike | Mapping[str, object], *, allow_uncovered: bool = False
    ) -> np.ndarray:
        """Return each row's likeliest action. The promise is about `predict`, and not about this.

        Args:
            table: a frame with the features' columns, or a dict of one row's cells.
            allow_uncovered: whether to act on a batch in which a new category has taken the place
                of the known ones.
        """
        blocks = encoded_blocks(self.encoder, table, allow_uncovered=allow_uncovered)
        with np.errstate(all="ignore"):
            location = np.concatenate([self.distribution.location(block) for block in blocks])
        if np.isnan(location).any():
            raise InputError(
                f"The policy gives no action for row {int(np.isnan(location).argmax()):,} (counting"
                " from 0). Its values may be far larger than those of the logs."
            )
        return location

    def density(
        self,
        table: TableLike | Mapping[str, object],
        actions: ArrayLike,
        *,
        allow_uncovered: bool = False,
    ) -> np.ndarray:
        """Return the density of each row's action. Log it, so that you can improve on this policy.

        Args:
            table, allow_uncovered: as in `location`.
            actions: an action for each row, or one for all.
        """
        location = self.location(table, allow_uncovered=allow_uncovered)
        try:
            by_row = np.broadcast_to(np.asarray(actions, float), location.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"actions must be one number, or one for each of the {len(location):,} rows"
            ) from None
        return self.distribution.density(location, by_row)

    def predict(
        self,
        table: TableLike | Mapping[str, object],
        random_state: int | np.random.Generator | None = None,
        *,
        allow_uncovered: bool = False,
    ) -> np.ndarray:
        """Draw an action for each row. The promise is about these draws.

        Args:
            table, allow_uncovered: as in `location`.
            random_state: a seed or a NumPy generator. By default the draws are fresh.
        """
        location = self.location(table, allow_uncovered=allow_uncovered)
        return self.distribution.draw(location, random_state)

    def as_json(self) -> dict[str, object]:
        """Return the body of the policy's file. An infinite limit is written as null."""
        normal = self.distribution
        return {
            "certificate": self.certificate,
            "features": self.encoder.as_json(),
            "normal": {
                "scale": normal.scale,
                "low": normal.low if np.isfinite(normal.low) else None,
                "high": normal.high if np.isfinite(normal.high) else None,
                "logged_mean": layers_as_json(normal.logged_mean),
                "shift": layers_as_json(normal.shift),
            },
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the policy that `as_json` described. Layers of the wrong size raise ValueError."""
        encoder = Encoder.from_json(content["features"])
        normal = content["normal"]
        distribution = TruncatedNormal(
            logged_mean=layers_from_json(normal["logged_mean"], encoder.width, 1),
            shift=layers_from_json(normal["shift"], encoder.width, 1),
            scale=float(normal["scale"]),
            low=-np.inf if normal["low"] is None else float(normal["low"]),
            high=np.inf if normal["high"] is None else float(normal["high"]),
        )
        return cls(encoder, distribution, content["certificate"])
