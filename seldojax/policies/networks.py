"""This module encodes rows for every kind of policy's network. It must load no JAX."""

from collections.abc import Iterator, Mapping

import numpy as np

from seldojax.data.frames import TableLike
from seldojax.tables.features.encoder import Encoder
from seldojax.tables.features.familiarity import advising_on_new_categories

# This many rows are encoded at a time, since one cell can become a thousand features. The number is
# a judgement between memory and the overhead of each block.
_BLOCK_ROWS = 8192


def encoded_blocks(
    encoder: Encoder, table: TableLike | Mapping[str, object], *, allow_uncovered: bool
) -> Iterator[np.ndarray]:
    """Check a table's rows, and yield their features a block at a time."""
    with advising_on_new_categories():
        rows = encoder.read(table, allow_new=allow_uncovered)
    # A table with no rows gets one empty block, so that the result has the right shape.
    for start in range(0, max(len(rows), 1), _BLOCK_ROWS):
        # The features are rounded to float32, as they were for the safety test.
        yield rows.features(start, start + _BLOCK_ROWS, np.float32).astype(float)
