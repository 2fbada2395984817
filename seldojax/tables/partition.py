"""This module splits a table at random into candidate rows and safety rows.

The candidate rows fit the model, and the safety rows test it. The split follows from the seed and
from a digest of the table's values, so one table and seed give the same model from any type of
file. Any change to that digest changes every seeded result.
"""

import hashlib
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pandas as pd

from seldojax.data.split import LEAST_ROWS, Split, Units, count_units, split_in_order
from seldojax.errors import LARGEST_SEED, InputError, whole_number
from seldojax.tables.features.arrays import holds_arrays
from seldojax.tables.features.choice import IDENTIFIER, holds_dates
from seldojax.tables.features.columns import holds_numbers

# A fit holds the whole table in memory. This limit is a judgement of what one machine can take.
MOST_ROWS = 50_000_000


def require_row_count(rows: int) -> None:
    """Refuse a table that has too few or too many rows to fit."""
    if not LEAST_ROWS <= rows <= MOST_ROWS:
        # scikit-learn's checks of an estimator look for the words "n_samples = 1".
        raise InputError(
            f"A fit takes {LEAST_ROWS} to {MOST_ROWS:,} rows, but the table has {rows:,}"
            f" (n_samples = {rows})"
        )


def entropy_of(features: pd.DataFrame, named: Iterable[pd.Series], seed: int) -> list[int]:
    """Return the numbers that seed a table's split.

    Args:
        features: the columns that the model may read.
        named: the target, and the columns that the constraints name.
        seed: the user's seed.
    """
    require_row_count(len(features))
    feature_columns = (column for _, column in features.items())
    seeds = generator_for(chain(feature_columns, named), seed).bit_generator.seed_seq
    assert isinstance(seeds, np.random.SeedSequence)
    return np.array(seeds.entropy, ndmin=1).tolist()


def draw_split(
    entropy: list[int],
    rows: int,
    units: Units | None,
    safety_fraction: float,
    candidate_rows: int | None = None,
) -> Split[np.ndarray]:
    """Split this many rows by the random numbers that follow from `entropy`.

    For a split that the user made, `candidate_rows` is the number of rows at the start of the table
    that are candidate rows. The others test.
    """
    rng = np.random.default_rng(entropy)
    order = rng.permutation(count_units(units) or rows)
    return split_in_order(order, safety_fraction, units, rng, candidate_rows=candidate_rows)


def generator_for(columns: Iterable[pd.Series], seed: int) -> np.random.Generator:
    """Return a random generator that follows from the seed and the columns' values.

    From the seed alone, every table of one length would be split at the same positions. Among
    sorted tables, a split that is unlucky for one would then be unlucky for all.
    """
    # A sorted set makes the result independent of the columns' order, and of a repeated column.
    digests = {hashlib.sha256(data).digest() for data in map(_canonical_bytes, columns) if data}
    table_digest = hashlib.sha256(b"".join(sorted(digests))).digest()
    words = np.frombuffer(table_digest, "<u4").tolist()
    return np.random.default_rng([whole_number("seed", seed, 0, LARGEST_SEED), *words])


def _canonical_bytes(column: pd.Series) -> bytes:
    """Return the column's values in a form that does not depend on their type or spelling.

    An identifier or a constant gives no bytes, so that adding one does not change the split. Nor
    does a column of arrays, whose cells are as distinct as an identifier's.
    """
    if holds_arrays(column):
        return b""
    if not holds_numbers(column) or holds_dates(column):
        return _bytes_of_codes(codes_by_first_appearance(column))
    if IDENTIFIER.fullmatch(str(column.name)) and column.is_unique:
        return b""
    values = in_single_precision(column)
    if np.all((values == values.min()) | (values == values.max())):
        # Another file may write these two numbers as two words, so they get the codes of words.
        return _bytes_of_codes(values != values[0])
    return np.nan_to_num(values).tobytes()


def in_single_precision(column: pd.Series) -> np.ndarray:
    """Return a column's numbers as float32, since parsers differ in a float64's last digits."""
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0 into 0.0.
        return column.to_numpy(float, na_value=np.nan).astype("<f4") + np.float32(0)


def codes_by_first_appearance(column: pd.Series) -> np.ndarray:
    """Number the distinct cells from 0, in the order in which they first appear."""
    try:
        codes, _ = column.factorize(use_na_sentinel=False)
    except (TypeError, NotImplementedError):
        # The cells are containers such as lists, which a user's preprocessor may read.
        codes, _ = column.astype(str).factorize()
    return codes


def _bytes_of_codes(codes: np.ndarray) -> bytes:
    """Return the codes as bytes, or no bytes if they are all equal or most of them are distinct."""
    if 0 < codes.max() < len(codes) / 2:
        return codes.astype("<i4").tobytes()
    return b""
