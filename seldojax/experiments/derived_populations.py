"""This module has the populations whose trials see other rows than the truth holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from seldojax.algorithm.proxy_columns import GivenProxy, proxy_columns, with_blanks_filled
from seldojax.constraints.proxy import LABELLED
from seldojax.data.arrays import IntScalar, namespace
from seldojax.data.rows import Data, count_rows
from seldojax.data.table import Table
from seldojax.errors import InputError
from seldojax.experiments.population import Batching, Population, TruthRows
from seldojax.safety.proxy_measures import ProxyColumns


@dataclass(frozen=True)
class _Derived:
    """A `_Derived` population has the truth of another, which is `scored`.

    Its other attributes and its methods are as in `Population`.
    """

    scored: Population
    row: Data
    names: Table | Data | None
    arrays: Data | None
    complete: bool

    @property
    def truth_rows(self) -> int:
        return self.scored.truth_rows

    @property
    def truth_is_table(self) -> bool:
        return self.scored.truth_is_table

    def batches(self, separable: bool, *, at_least: int) -> Batching:
        return self.scored.batches(separable, at_least=at_least)


@dataclass(frozen=True)
class Shifted(_Derived):
    """A `Shifted` population gives the trials the rows of `drawn`, and scores them on others."""

    drawn: Population

    @classmethod
    def of(cls, drawn: Population, scored: Population) -> Self:
        """Join two populations, after checking that their rows have the same form."""
        if jax.tree.flatten(drawn.row) != jax.tree.flatten(scored.row):
            raise InputError(
                "A problem's truth must have the columns, shapes and dtypes of its data. It has"
                f" {scored.row}, but the data has {drawn.row}."
            )
        arrays = drawn.arrays, scored.arrays
        return cls(scored, drawn.row, drawn.names, arrays, drawn.complete, drawn)

    def draw(self, arrays: Data, key: PRNGKeyArray, rows: int) -> Data:
        of_drawn, _ = arrays
        return self.drawn.draw(of_drawn, key, rows)

    def digest(self, rows: int) -> list[str]:
        return [*self.drawn.digest(rows), *self.scored.digest(rows)]

    def batch(self, arrays: Data, index: IntScalar, rows: int) -> TruthRows:
        _, of_scored = arrays
        return self.scored.batch(of_scored, index, rows)

    def truth_in_numpy(self) -> Iterator[Data]:
        return self.scored.truth_in_numpy()


@dataclass(frozen=True)
class PartlyLabelled(_Derived):
    """A `PartlyLabelled` population hides most true labels from the trials, but not from the truth.

    Attributes:
        columns: the true columns and their proxies.
        share: the chance that a trial's row keeps its true labels.
    """

    columns: ProxyColumns
    share: float

    @classmethod
    def of(cls, scored: Population, proxy: GivenProxy, target: str | None, share: float) -> Self:
        """Check the proxies against the population's columns, and add the mask `LABELLED`.

        A proxy that is named alone stands for `target`, since no column has blanks to go by.
        """
        if isinstance(proxy, str) and target is None:
            raise InputError(
                f"The proxy {proxy!r} would stand for the target, but the problem's language has"
                ' none. Pass proxy={"the true column": "its proxy"}.'
            )
        table = scored.names if isinstance(scored.names, Table) else Table.of(scored.names)
        columns = proxy_columns(table, proxy, usual=[target])
        names = with_blanks_filled(table, columns)
        if not names.data[LABELLED].all():
            raise InputError(
                "A sweep needs the true labels of every row, to score its solutions. It hides all"
                " but the share `labelled` from each trial."
            )
        row = jax.eval_shape(partial(_all_labelled, columns), scored.row)
        names = replace(names, data=names.data | _all_labelled(columns, table.data))
        return cls(scored, row, names, scored.arrays, scored.complete, columns, float(share))

    def draw(self, arrays: Data | None, key: PRNGKeyArray, rows: int) -> Data:
        key_of_rows, key_of_mask = jax.random.split(key)
        data = self.scored.draw(arrays, key_of_rows, rows)
        labelled = jax.random.bernoulli(key_of_mask, self.share, (rows,))
        seen = {LABELLED: labelled}
        for true, proxy in self.columns.items():
            mask = labelled.reshape(-1, *[1] * (data[true].ndim - 1))
            seen[str(true)] = jnp.where(mask, data[true], data[proxy])
        return data | seen

    def digest(self, rows: int) -> list[str]:
        return [*self.scored.digest(rows), repr((sorted(self.columns.items()), self.share))]

    def batch(self, arrays: Data | None, index: IntScalar, rows: int) -> TruthRows:
        batch = self.scored.batch(arrays, index, rows)
        return batch._replace(data=_all_labelled(self.columns, batch.data))

    def truth_in_numpy(self) -> Iterator[Data]:
        return map(partial(_all_labelled, self.columns), self.scored.truth_in_numpy())


def _all_labelled(columns: ProxyColumns, data: Data) -> Data:
    """Return the rows with a mask that says that all of them are labelled.

    Each true column gets the dtype that it has in a trial, where it also holds its proxy's values.
    """
    widened = {
        str(true): data[true].astype(jnp.promote_types(data[true].dtype, data[proxy].dtype))
        for true, proxy in columns.items()
    }
    return data | widened | {LABELLED: namespace(data).ones(count_rows(data), bool)}
