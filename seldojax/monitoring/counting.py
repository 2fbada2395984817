"""This module counts some rows of a batch for some of the measures.

Usually that is every row for every measure. If labels are late, the constraints that need them
count other rows than the rest do, with bets and a memory of units of their own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from seldojax.data.split import Units
from seldojax.monitoring.martingales import Bets, play
from seldojax.monitoring.measures import MeasuredRows, TracedConstraints
from seldojax.monitoring.memory.batch import Batch
from seldojax.monitoring.memory.contents import Memory
from seldojax.monitoring.memory.units import CountedRows, ReturningPeople, keep_new_units
from seldojax.monitoring.missing_labels import Extremes, MissingLabels, play_extremes
from seldojax.monitoring.settings import ResolvedBatch
from seldojax.monitoring.tallies import RunningTallies, Tally, weight_after


class Progress(NamedTuple):
    """`Progress` holds the fields of a `State` that change when rows are counted.

    `worst_bets` are as in `LateState`.
    """

    bets: Bets
    memory: Memory
    tallies: RunningTallies
    row_tallies: RunningTallies | None
    worst_bets: Bets | None = None


@dataclass(frozen=True)
class RowCounter:
    """A `RowCounter` bets on the rows of one batch.

    Attributes:
        resolved, traced: the constraints.
        batch: all the batch's rows.
        unit_key: the key of the column of units, or None if there is none.
        units: the number of each row's unit, or None if there are no units.
        checks_people: whether to refuse people who return too often.
        rng: the source of the shuffles and of the measures' shares.
        missing: the rows that may count without a label, or None if none may.
    """

    resolved: ResolvedBatch
    traced: TracedConstraints
    batch: Batch
    unit_key: str | None
    units: Units | None
    checks_people: bool
    rng: np.random.Generator
    missing: MissingLabels | None = None

    def count(
        self,
        earlier: Progress,
        rows: Int[np.ndarray, " rows"],
        active: Bool[np.ndarray, " measures"],
        days: Int[np.ndarray, " batch"] | None = None,
    ) -> tuple[Progress, CountedRows]:
        """Return the progress after the rows at these positions, and those of them that counted.

        Only the `active` measures take the rows. With `days`, the rows count in the order of their
        days, and are shuffled only within each day.
        """
        memory, counted = self._rows_that_count(earlier.memory, rows, days)
        names = self.resolved.measure_names
        people = ReturningPeople(memory, self.batch, len(names)) if self.checks_people else None

        # A measure bets only on its random share of the rows, but tallies all that it selects.
        bets = earlier.bets
        worst_bets = earlier.worst_bets
        if self.missing is not None and worst_bets is None:
            worst_bets = bets
        inequalities = self.traced.inequalities
        tally = Tally.empty(len(names))
        for chunk in self.traced.measure(self.resolved.data, counted.order, names, active):
            in_share = self.traced.draw_shares(len(chunk.rows), self.rng)
            if worst_bets is None:
                bets = play(inequalities, bets, chunk.values, chunk.selected & in_share)
            else:
                extremes = self._extremes(chunk, active, in_share)
                arguments = (extremes, len(self.resolved.classes or ()), self.rng)
                bets = play_extremes(inequalities, bets, *arguments, at_worst=False)
                worst_bets = play_extremes(inequalities, worst_bets, *arguments, at_worst=True)
            tallied = self._to_tally(chunk)
            tally = tally.merged(Tally.of(chunk.values, tallied))
            if people is not None:
                people.count_pairs(chunk.rows, tallied)
        added_rows = active * len(counted.order)
        tallies = earlier.tallies.with_batch(tally, added_rows)
        if people is not None:
            weights = weight_after(added_rows)
            memory = people.checked_memory(counted.order, names, tallies.recent.counts, weights)

        row_tallies = None
        if memory.unit_column is not None:
            row_tallies = earlier.row_tallies or RunningTallies.empty(len(names))
            row_tallies = row_tallies.with_batch(self._tally(rows, active), active * len(rows))
        return Progress(bets, memory, tallies, row_tallies, worst_bets), counted

    def _extremes(
        self,
        chunk: MeasuredRows,
        active: Bool[np.ndarray, " measures"],
        in_share: Bool[np.ndarray, "measures rows"],
    ) -> Extremes:
        """Measure a chunk's rows under the other labels too, and return their extremes."""
        versions = [chunk]
        for data in [] if self.missing is None else self.missing.other_data:
            versions += self.traced.measure(data, chunk.rows, self.resolved.measure_names, active)
        values = np.stack([version.values for version in versions])
        selected = np.stack([version.selected for version in versions])
        return Extremes.of(values, selected & in_share, self.traced.ranges)

    def _to_tally(self, chunk: MeasuredRows) -> Bool[np.ndarray, "measures rows"]:
        """Mark the rows that enter each measure's estimate, which a row with no label does not."""
        if self.missing is None:
            return chunk.selected
        return chunk.selected & ~self.missing.is_blank[chunk.rows]

    def _rows_that_count(
        self,
        memory: Memory,
        rows: Int[np.ndarray, " rows"],
        days: Int[np.ndarray, " batch"] | None,
    ) -> tuple[Memory, CountedRows]:
        """Return the memory with the rows' units, and the rows to bet on in their order.

        Those are all the rows or, with units, the first row of each new unit after a shuffle.
        """
        order = self._shuffled(rows, days)
        if self.unit_key is None or self.units is None:
            return memory, CountedRows(order)
        # `np.unique` lists the rows by their unit's number, so they are shuffled a second time.
        _, first_rows = np.unique(self.units[order], return_index=True)
        order = self._shuffled(order[first_rows], days)
        return keep_new_units(memory, self.batch, self.unit_key, order)

    def _shuffled(
        self, rows: Int[np.ndarray, " rows"], days: Int[np.ndarray, " batch"] | None
    ) -> Int[np.ndarray, " rows"]:
        """Return the positions in random order, and then sorted by their days if there are any."""
        order = self.rng.permutation(rows)
        return order if days is None else order[np.argsort(days[order], kind="stable")]

    def _tally(
        self, rows: Int[np.ndarray, " rows"], active: Bool[np.ndarray, " measures"]
    ) -> Tally:
        """Return the tally of all these rows, whether or not they were bet on."""
        names = self.resolved.measure_names
        tally = Tally.empty(len(names))
        for chunk in self.traced.measure(self.resolved.data, rows, names, active):
            tally = tally.merged(Tally.of(chunk.values, self._to_tally(chunk)))
        return tally
