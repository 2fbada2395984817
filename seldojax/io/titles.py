"""This module finds the row at which a table starts, and says whether that row is a header.

Titles and remarks may stand above it. The thresholds here are judgements about what people's files
look like, not measurements.
"""

import re

import numpy as np

from seldojax.io.rows import SAMPLE_ROWS, FileRows
from seldojax.io.spelling import is_number

# In a wide table, the header is sought in fewer rows: these few, and as many more as hold this many
# cells. That bounds the time that Python spends on them.
_LEAST_SAMPLE_ROWS = 20
_SAMPLE_CELLS = 20_000


def find_first_row(rows: FileRows, filled: np.ndarray) -> tuple[int, list[str], bool]:
    """Return the number of titles, the cells of the row after them, and whether it is a header."""
    sample_size = min(SAMPLE_ROWS, _LEAST_SAMPLE_ROWS + _SAMPLE_CELLS // len(rows.columns))
    sample = [rows.cells(row) for row in filled[:sample_size]]
    title_count = _count_titles(sample)
    cells = sample[title_count]
    last_named = max(position for position, name in enumerate(cells) if name)
    names = cells[: last_named + 1]
    return title_count, names, not _looks_like_data(names, sample[title_count + 1 :])


def _count_titles(sample: list[list[str]]) -> int:
    """Count the rows above the header, given the cells of the file's first rows."""
    # A row's size counts its filled cells, and always its first: pandas leaves an index unnamed.
    sizes = [1 + sum(map(bool, row[1:])) for row in sample]
    median_size = sorted(sizes)[len(sizes) // 2]
    # If a short table follows a long preamble, the last rows show its size and the median does not.
    usual_size = max(median_size, min(sizes[-2:]))
    has_number = [any(map(is_number, row)) for row in sample]

    for index, row in enumerate(sample[:-1]):
        below = index + 1
        is_single_cell = sizes[index] == 1 and usual_size > 1
        # The row below is a better header if it is fuller and has no numbers, but numbers follow.
        has_header_below = (
            sizes[below] > sizes[index] and not has_number[below] and any(has_number[below + 1 :])
        )
        is_sparse = 2 * sizes[index] <= usual_size and all(sample[below][1:2])
        is_comment = row[0].endswith(":") or (
            row[0].startswith("#") and len(row) != len(sample[-1])
        )
        has_data_below = has_number[below] and sizes[below] >= usual_size
        is_remark = (is_sparse or is_comment) and not has_data_below
        if not (is_single_cell or has_header_below or is_remark):
            return index
    return len(sample) - 1


def _looks_like_data(names: list[str], below: list[list[str]]) -> bool:
    """Return whether a supposed header is just another row of data, like the rows below it."""
    width = len(names)
    data_rows = [row for row in below if len(row) >= width and row[:width] != names]
    columns = list(zip(names, *data_rows, strict=False))
    names_of_numbers = [
        name for name, *cells in columns if name and 2 * sum(map(is_number, cells)) > len(cells)
    ]
    if not names_of_numbers:
        # In a table of text, a row is data if each of its cells recurs in its column.
        return all(name in cells for name, *cells in columns)
    if _are_years_or_counter(names_of_numbers):
        return False
    return all(map(is_number, names_of_numbers))


def is_mostly_numbers(cells: list[str]) -> bool:
    """Return whether most of a row's cells are numbers that are unlikely to name columns."""
    numbers = [cell for cell in cells if is_number(cell)]
    return 2 * len(numbers) > len(cells) and not _are_years_or_counter(numbers)


def _are_years_or_counter(names: list[str]) -> bool:
    """Return whether several names are numbers that may well name columns: years, or 0, 1, 2."""
    if len(names) < 2 or not all(re.fullmatch("[0-9]{1,4}", name) for name in names):
        return False
    numbers = np.array(names, int)
    are_years = (numbers >= 1900) & (numbers <= 2100)
    return bool(are_years.all() or (np.diff(numbers) == 1).all())
