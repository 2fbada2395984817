"""This module finds the table in a file's rows: its header, and the rows that hold data.

People put titles above a table, and totals and footnotes below it. The modules `titles` and
`footers` find those, and they are skipped here with a note. A row that may be either data or a
summary is an error, because a wrong guess would change a fit.

The thresholds here are judgements about what people's files look like, not measurements.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from seldojax.errors import InputError, counted
from seldojax.io.footers import TOTAL, end_of_data, refuse_cut_off_row
from seldojax.io.rows import FileRows
from seldojax.io.spelling import folded, is_number, matches, shown
from seldojax.io.titles import find_first_row, is_mostly_numbers

# In a table of at most this many rows, a lone "average" may well be a category, like "good".
_MOST_ROWS_WITH_LONE_AVERAGE = 20
# A note lists at most this many of the lines that were skipped.
_MOST_LISTED_LINES = 5

# These are the letters with which a match of `TOTAL` can start.
_INITIALS_OF_TOTAL = "gst"
_AVERAGE = r"(?i)^(average|mean|median) ?:?$"
_DASHES = "[-\N{EN DASH}\N{EM DASH}]+"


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
    title_count, names, has_header = find_first_row(rows, filled)
    first_row = int(filled[title_count])
    if default_header and is_mostly_numbers(names):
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
    dash_rows = 1 if width > 1 and _starts_with_dashes(rows, body) else 0
    dashes = body[:dash_rows]
    body = body[dash_rows:]
    is_short = (rows.lengths < width)[body]
    if len(body) > 1 and is_short[-1]:
        refuse_cut_off_row(rows, body, width)
    end = end_of_data(rows, body, is_short, width)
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


def _starts_with_dashes(rows: FileRows, body: np.ndarray) -> bool:
    """Return whether the first row holds only dashes, and is no row of data.

    It then underlines the header, or says that the columns have no units. But in a table without
    numbers, a dash may be a value, as the opposite of a plus sign.
    """
    if len(body) < 2 or not re.fullmatch(_DASHES, "".join(rows.cells(body[0]))):
        return False
    return any(map(is_number, rows.cells(body[1])))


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
    summaries = suspects[matches(rows.column(0, suspects), TOTAL)].tolist()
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
