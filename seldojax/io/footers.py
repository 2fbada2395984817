"""This module finds where a table's data end, and its totals and footnotes begin.

It also tells a footnote from a last row that was cut off. The thresholds here are judgements about
what people's files look like, not measurements.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seldojax.errors import InputError, counted
from seldojax.io.numerals import numbers_in
from seldojax.io.rows import SAMPLE_ROWS, FileRows
from seldojax.io.spelling import is_number, shown

# At most this many rows below the table are skipped, which is more than footnotes usually take.
_MOST_FOOTER_ROWS = 30
# A row's figures are compared with their columns' sums in at most this many columns, to save time.
_MOST_SUMMED_COLUMNS = 12
# A row that is not labelled as a total must sum this many terms. Fewer may add up by chance.
_LEAST_TERMS = 10
# A total may differ from the sum by this share, because the cells may have been rounded.
_SUM_TOLERANCE = 1e-3
# A supposed total is first compared with this many rows above it, which is quick.
_NEARBY_ROWS = 1000

TOTAL = r"(?i)^(grand |sub-? ?)?(totals?|sum) ?:?$"
# This matches a footnote's sign, a label with a colon, or five words. A person's name has none.
_NOTE = r"^[*#†]|: |( \S+){4}"


def refuse_cut_off_row(rows: FileRows, body: np.ndarray, width: int) -> None:
    """Raise an `InputError` if the short last row is damaged data, and not a footnote or total."""
    row = body[-1]
    cells = rows.cells(row)
    above = [rows.cells(other) for other in body[-SAMPLE_ROWS:-1]]
    continues_table = row == body[-2] + 1 and len(above[-1]) >= width
    if not continues_table or re.match(TOTAL, cells[0]):
        return
    whole_rows = [other for other in above if len(other) >= width]
    rows_like_notes = sum(bool(re.search(_NOTE, other[0])) for other in whole_rows)
    first_column_is_prose = 2 * rows_like_notes > len(whole_rows)
    if re.search(_NOTE, cells[0]) and not first_column_is_prose:
        return
    # Any other note has a line end, and holds neither a cell from above nor the start of one.
    repeats_a_cell = any(
        cell and cell == other[position]
        for other in whole_rows
        for position, cell in enumerate(cells)
    )
    starts_a_cell = any(other[len(cells) - 1].startswith(cells[-1]) for other in whole_rows)
    if not rows.ends_line or repeats_a_cell or starts_a_cell:
        raise InputError(
            f"line {rows.lines[row]:,} has {counted(len(cells), 'cell')}, but the header names"
            f" {width:,}: {shown(rows.text(row))}. The file seems to be cut off in its last row."
            " Copy it again, or delete that line"
        )


def end_of_data(rows: FileRows, body: np.ndarray, is_short: np.ndarray, width: int) -> int:
    """Return how many rows of `body` come before the totals and footnotes."""
    end = len(body)
    while end > max(1, len(body) - _MOST_FOOTER_ROWS):
        last = end - 1
        above = body[:last][~is_short[:last]]
        if not _is_footer(rows, body[last], above, width):
            break
        end = last
    return end


def _is_footer(rows: FileRows, row: int, above: np.ndarray, width: int) -> bool:
    """Return whether a row is a footnote, or holds the totals of the whole rows `above` it."""
    cells = rows.cells(row)
    filled = [cell for cell in cells if cell]
    if cells[0] and len(above) and not any(map(is_number, filled)):
        # A spreadsheet pads a footnote to the table's width. After a gap, two words make one.
        follows_gap = row > above[-1] + 1
        reads_as_note = bool(re.search(" " if follows_gap else _NOTE, cells[0]))
        is_padded_note = len(filled) == 1 and width > 1 and reads_as_note
        if is_padded_note or len(cells) < width:
            occurs_above = pc.index(rows.column(0, above), cells[0]).as_py() >= 0
            return not occurs_above

    figures = [position for position, cell in enumerate(cells[:width]) if re.search("[0-9]", cell)]
    figures = figures[:_MOST_SUMMED_COLUMNS]
    if re.match(TOTAL, filled[0]):
        return any(_adds_up(rows, position, above, cells[position], 1) for position in figures)
    # In most columns, a row of data has a larger value just above it. That saves reading them all.
    largest = [
        position
        for position in figures
        if _is_largest(rows, position, above[-_NEARBY_ROWS:], cells[position])
    ]
    if 2 * len(largest) <= len(figures):
        return False
    sums = [_adds_up(rows, position, above, cells[position], _LEAST_TERMS) for position in largest]
    return 2 * sum(sums) > len(figures)


def _is_largest(rows: FileRows, position: int, others: np.ndarray, cell: str) -> bool:
    """Return whether a cell is larger in size than those of other rows, by either decimal mark."""
    cells = pa.array([cell, *rows.column(position, others).to_pylist()])
    sizes = [abs(numbers_in(cells, decimal)) for decimal in ".,"]
    return any(np.isfinite(size[0]) and not (size[1:] >= size[0]).any() for size in sizes)


def _adds_up(
    rows: FileRows, position: int, above: np.ndarray, total_cell: str, least_terms: int
) -> bool:
    """Return whether a cell is the sum of at least `least_terms` nonzero cells above it."""
    for decimal in ".,":
        (total,) = numbers_in(pa.array([total_cell]), decimal)
        if not np.isfinite(total):
            continue
        terms = numbers_in(rows.column(position, above), decimal)
        terms = terms[np.isfinite(terms) & (terms != 0)]
        if len(terms) >= least_terms and np.isclose(terms.sum(), total, _SUM_TOLERANCE, atol=0):
            return True
    return False
