"""This module finds the table in a file's rows: its header, and the rows that hold data.

People put titles above a table, and totals and footnotes below it. Those are skipped with a note.
A row that may be either data or a summary is an error, because a wrong guess would change a fit.

The thresholds here are judgements about what people's files look like, not measurements.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seldojax.errors import InputError, counted
from seldojax.io.numerals import numbers_in
from seldojax.io.rows import SAMPLE_ROWS, FileRows
from seldojax.io.spelling import folded, is_number, matches, shown

# In a wide table, the header is sought in fewer rows: these few, and as many more as hold this many
# cells. That bounds the time that Python spends on them.
_LEAST_SAMPLE_ROWS = 20
_SAMPLE_CELLS = 20_000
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
# In a table of at most this many rows, a lone "average" may well be a category, like "good".
_MOST_ROWS_WITH_LONE_AVERAGE = 20
# A note lists at most this many of the lines that were skipped.
_MOST_LISTED_LINES = 5

_TOTAL = r"(?i)^(grand |sub-? ?)?(totals?|sum) ?:?$"
_INITIALS_OF_TOTAL = "gst"
_AVERAGE = r"(?i)^(average|mean|median) ?:?$"
_DASHES = "[-\N{EN DASH}\N{EM DASH}]+"
# This matches a footnote's sign, a label with a colon, or five words. A person's name has none.
_NOTE = r"^[*#†]|: |( \S+){4}"


@dataclass(frozen=True)
class TableLayout:
    """A `TableLayout` says where the table is among a file's rows.

    Attributes:
        header: the row that holds the names of the columns, or None if the default ones apply.
        width: the number of columns.
        body: the rows that hold data, in order.
        notes: sentences that tell the user what was skipped.
    """

    header: int | None
    width: int
    body: np.ndarray
    notes: list[str]


def find_table(
    rows: FileRows, text_columns: Collection[str], default_header: Sequence[str]
) -> TableLayout:
    """Find the header and the rows of data.

    Args:
        rows: all the rows of the file.
        text_columns: the folded names of the columns that the user has declared to be categories.
            In those, even "Total" is a category.
        default_header: the names of the columns if the file has no header, or else nothing.

    Raises:
        InputError: if there is no header or no data, or if a row is damaged or may be a summary.
    """
    empty = rows.equal_to([""] * len(rows.columns), rows.may_start_with(""))
    filled = np.delete(np.arange(len(rows.lengths), dtype=np.int32), empty)
    if not len(filled):
        raise InputError("it is empty")
    title_count, names, has_header = _find_first_row(rows, filled)
    first_row = int(filled[title_count])
    if default_header and _is_mostly_numbers(names):
        # A row of data with a faulty cell must not be lost by being taken for the header.
        has_header = False
    if has_header:
        header = first_row
        body = filled[title_count + 1 :]
    else:
        _require_default_header(rows, first_row, len(names), default_header)
        header = None
        body = filled[title_count:]
        names = list(default_header)
    width = len(names)

    repeated_headers = rows.equal_to(names, _among(rows.may_start_with(names[0][:1]), body))
    if len(repeated_headers):
        body = np.setdiff1d(body, repeated_headers)
    dashes, body = np.split(body, [int(width > 1 and _starts_with_dashes(rows, body))])
    is_short = (rows.lengths < width)[body]
    if len(body) > 1 and is_short[-1]:
        _refuse_cut_off_row(rows, body, width)
    end = _end_of_data(rows, body, is_short, width)
    footers = body[end:]
    body = body[:end]
    if not len(body):
        raise InputError(f"it has no rows below its header, {shown(rows.text(first_row))}")
    _refuse_uneven_rows(rows, header, body, is_short[:end], width)
    if folded(names[0]) not in text_columns:
        _refuse_summaries(rows, body, names[0])

    notes = [
        _note_on_skipped(
            rows,
            filled[:title_count],
            "line",
            " above the header" if has_header else " above the table",
        ),
        _note_on_skipped(rows, empty[(first_row < empty) & (empty < body[-1])], "empty row"),
        _note_on_skipped(rows, dashes, "line", " of dashes below the header"),
        _note_on_skipped(rows, repeated_headers, "repeated header"),
        _note_on_skipped(rows, footers, "line", " of totals or notes below the table"),
        _note_on_swallowed_rows(rows, width),
    ]
    return TableLayout(header, width, body, [note for note in notes if note])


def _find_first_row(rows: FileRows, filled: np.ndarray) -> tuple[int, list[str], bool]:
    """Return the number of titles, the cells of the row after them, and whether it is a header."""
    sample_size = min(SAMPLE_ROWS, _LEAST_SAMPLE_ROWS + _SAMPLE_CELLS // len(rows.columns))
    sample = [rows.cells(row) for row in filled[:sample_size]]
    title_count = _count_titles(sample)
    cells = sample[title_count]
    last_named = max(position for position, name in enumerate(cells) if name)
    names = cells[: last_named + 1]
    return title_count, names, not _looks_like_data(names, sample[title_count + 1 :])


def _require_default_header(
    rows: FileRows, first_row: int, filled_width: int, default_header: Sequence[str]
) -> None:
    """Raise an `InputError` unless there are default names for a file that starts with data.

    `filled_width` counts the first row's cells up to the last one that is not blank.
    """
    if not default_header:
        advice = "Put a line of column names above it"
    elif not filled_width <= len(default_header) <= rows.lengths[first_row]:
        advice = (
            f"It has {counted(filled_width, 'cell')}, where {len(default_header):,} are expected"
        )
    else:
        return
    raise InputError(
        f"it has no header: line {rows.lines[first_row]:,} looks like data"
        f" ({shown(rows.text(first_row))}). {advice}"
    )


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


def _is_mostly_numbers(cells: list[str]) -> bool:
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


def _starts_with_dashes(rows: FileRows, body: np.ndarray) -> bool:
    """Return whether the first row holds only dashes, and is no row of data.

    It then underlines the header, or says that the columns have no units. But in a table without
    numbers, a dash may be a value, as the opposite of a plus sign.
    """
    if len(body) < 2 or not re.fullmatch(_DASHES, "".join(rows.cells(body[0]))):
        return False
    return any(map(is_number, rows.cells(body[1])))


def _refuse_cut_off_row(rows: FileRows, body: np.ndarray, width: int) -> None:
    """Raise an `InputError` if the short last row is damaged data, and not a footnote or total."""
    row = body[-1]
    cells = rows.cells(row)
    above = [rows.cells(other) for other in body[-SAMPLE_ROWS:-1]]
    continues_table = row == body[-2] + 1 and len(above[-1]) >= width
    if not continues_table or re.match(_TOTAL, cells[0]):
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


def _end_of_data(rows: FileRows, body: np.ndarray, is_short: np.ndarray, width: int) -> int:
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
    if re.match(_TOTAL, filled[0]):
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


def _refuse_uneven_rows(
    rows: FileRows, header: int | None, body: np.ndarray, is_short: np.ndarray, width: int
) -> None:
    """Raise an `InputError` if a row lacks cells, or has a filled cell beyond the header's end."""
    is_uneven = is_short
    extra_columns = len(rows.columns) - width
    if extra_columns:
        empty_beyond_header = rows.equal_to([""] * extra_columns, body, start=width)
        is_uneven = is_short | ~np.isin(body, empty_beyond_header)
    if not is_uneven.any():
        return
    row = body[is_uneven.argmax()]
    advice = "Each column needs a name"
    if rows.separator:
        advice += f", and a cell that holds {rows.separator!r} needs quotes"
    expected = f"{width:,} are expected"
    if header is not None:
        expected = f"the header on line {rows.lines[header]:,} names {width:,}"
    raise InputError(
        f"line {rows.lines[row]:,} has {counted(rows.lengths[row], 'cell')}, but {expected}:"
        f" {shown(rows.text(row))}. {advice}"
    )


def _refuse_summaries(rows: FileRows, body: np.ndarray, first_name: str) -> None:
    """Raise an `InputError` if a row such as "Total" is left, which may be a summary or data."""
    suspects = _among(rows.may_start_with(_INITIALS_OF_TOTAL), body)
    summaries = suspects[matches(rows.column(0, suspects), _TOTAL)].tolist()
    last_label = rows.cells(body[-1])[0]
    may_be_average = len(body) > _MOST_ROWS_WITH_LONE_AVERAGE and re.match(_AVERAGE, last_label)
    if may_be_average and len(rows.equal_to([last_label], body)) == 1:
        summaries.append(body[-1])
    if summaries:
        row = summaries[0]
        raise InputError(
            f"line {rows.lines[row]:,} looks like a summary of other rows:"
            f" {shown(rows.text(row))}. Delete it, or pass --text {shown(first_name)} if it is data"
        )


def _note_on_skipped(rows: FileRows, skipped: np.ndarray, noun: str, where: str = "") -> str | None:
    """Return a note on the skipped rows, if any. With `where`, it also quotes the first one."""
    if not len(skipped):
        return None
    lines = [str(line) for line in rows.lines[skipped[:_MOST_LISTED_LINES]]]
    if len(skipped) > _MOST_LISTED_LINES:
        lines.append("...")
    label = "line" if len(skipped) == 1 else "lines"
    quotation = f": {shown(rows.text(skipped[0]))}" if where else ""
    return f"Skipped {counted(len(skipped), noun)}{where} ({label} {', '.join(lines)}){quotation}."


def _note_on_swallowed_rows(rows: FileRows, width: int) -> str | None:
    """Return a note if two stray quotes seem to have made one cell of the rows between them."""
    if rows.separator is None:
        return None
    for row in np.flatnonzero(np.diff(rows.lines) > 1).tolist():
        multiline_cells = [cell for cell in rows.cells(row) if "\n" in cell or "\r" in cell]
        if any(cell.count(rows.separator) >= width - 1 for cell in multiline_cells):
            return (
                f"A quoted cell that starts on line {rows.lines[row]:,} runs over what look like"
                " further rows. They were read as its text."
            )
    return None


def _among(rows: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Return those of `rows` that are in the sorted `body`, without a pass over all of it."""
    if not len(body):
        return body
    nearest = body.take(np.searchsorted(body, rows), mode="clip")
    return rows[nearest == rows]
