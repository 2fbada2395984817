"""This module gives text files, workbooks and Parquet one interface, `FileContents`.

It keeps the columns as the file has them, so that they can be written out again unchanged.
"""

import codecs
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seldojax.io.cells import Cells, DeclaredKind, ParsedColumn
from seldojax.io.decoding import as_utf8, contents, require_text
from seldojax.io.destination import PARQUET_SUFFIXES, TAB_SUFFIXES
from seldojax.io.layout import find_table
from seldojax.io.parquet.columns import parquet_column
from seldojax.io.parquet.files import read_parquet
from seldojax.io.rows import FileRows
from seldojax.io.spelling import TEXT, trimmed, zero_padded
from seldojax.io.splitting import split_cells
from seldojax.io.workbook import (
    WORKBOOK_SUFFIXES,
    Sheet,
    holds_only_numbers,
    read_sheet,
    workbook_column,
)
from seldojax.io.writing import as_cells, restored, typed_if_exact, with_decimal_mark, write_csv

# Parquet starts with "PAR1" and binary data. The second part tells it from a column named PAR1.
_PARQUET_START = re.compile(rb"PAR1[\0-\37]")
# Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark, as this codec's does.
_UTF8_FOR_EXCEL = "utf-8-sig"


@dataclass(frozen=True)
class LineNumbers:
    """A `LineNumbers` tells the user where the parts of a table are in its file.

    Attributes:
        header: the line of the header, or None if there is none. Parquet has no lines.
        rows: the line on which each row of data starts, or None for Parquet.
    """

    header: int | None = None
    rows: np.ndarray | None = None

    def describe(self, row: int) -> str:
        """Return the place of a row of data, such as "line 7", or "row 6" in Parquet."""
        return f"row {row + 1:,}" if self.rows is None else f"line {self.rows[row]:,}"


class NumericColumn(NamedTuple):
    """A `NumericColumn` is a column that was read as numbers or flags, on its way to Parquet.

    Attributes:
        values: what was read.
        is_declared: whether the caller asked for it as numbers.
        is_usable: whether it was read without a problem.
    """

    values: pd.Series
    is_declared: bool
    is_usable: bool


class FileContents(ABC):
    """A `FileContents` holds the header and the columns of a file, as the file has them.

    Attributes:
        names: the header's cells, trimmed. Some may be empty, or alike.
        columns: the columns, without the header and without any skipped rows.
        lines: where the header and the rows are in the file.
        notes: sentences on what was skipped or guessed.
        usually_point: whether a cell such as 1.234 has decimals, unless other cells disagree.
        text_sets_decimal: whether new numbers are written with the decimal mark of the file's text.
        separator: the separator for CSV output.
        encoding: the encoding for CSV output.
    """

    names: list[str]
    columns: list[pa.Array]
    lines: LineNumbers
    notes: list[str]
    usually_point = False
    text_sets_decimal = True
    separator = ","
    encoding = "utf-8"

    @abstractmethod
    def examine(self, name: str, position: int, kind: DeclaredKind) -> Cells | ParsedColumn:
        """Examine the column at a position, or read it if the file's types settle its values."""

    @abstractmethod
    def typed_table(self, numeric: Mapping[int, NumericColumn]) -> pa.Table:
        """Return the table for Parquet output, given its numeric columns by their positions."""

    @abstractmethod
    def _header_cells(self) -> pa.Array:
        """Return the header for CSV output."""

    @abstractmethod
    def _column_cells(self, position: int, decimal: str, padded: bool) -> pa.Array:
        """Return one column for CSV output. `as_cells` explains `decimal` and `padded`."""

    def write_csv(
        self, file: BinaryIO, suffix: str, decimal: str, added: Mapping[str, pa.Array]
    ) -> None:
        """Write the table as delimited text, with further columns.

        Args:
            file: where to write.
            suffix: the suffix of its name, which may ask for tabs.
            decimal: the decimal mark for numbers that are not text already.
            added: the values of each further column, by its name.
        """
        separator = "\t" if suffix in TAB_SUFFIXES else self.separator
        # Between commas, 1.234 plainly has decimals and needs no padding.
        padded = (separator, decimal) != (",", ".")
        header = pa.concat_arrays([self._header_cells(), as_cells(pa.array(list(added)), ".")])
        columns = [
            self._column_cells(position, decimal, padded) for position in range(len(self.columns))
        ]
        columns += [as_cells(values, decimal) for values in added.values()]
        headed_columns = [
            pa.concat_arrays([header[position : position + 1], cells])
            for position, cells in enumerate(columns)
        ]
        write_csv(file, headed_columns, separator, self.encoding)


class _TextContents(FileContents):
    """A `_TextContents` is a table whose cells are text, found among the rows of a file."""

    def __init__(
        self,
        rows: FileRows,
        text_columns: Collection[str],
        default_header: Sequence[str],
        notes: list[str],
        encoding: str,
    ) -> None:
        """Find the table. `notes` are those so far, and `encoding` is that for output."""
        layout = find_table(rows, text_columns, default_header)
        columns = rows.columns[: layout.width]
        self._body = layout.body
        if layout.header is None:
            self._header = pa.array(default_header, TEXT)
            header_line = None
        else:
            self._header = pa.array([cells[layout.header] for cells in columns], TEXT)
            header_line = int(rows.lines[layout.header])
        self.names = _as_names(restored(self._header))
        first = layout.body[0]
        stop = layout.body[-1] + 1
        if stop - first == len(layout.body):
            # No row within the table was skipped, so a slice avoids a copy.
            self.columns = [cells[first:stop] for cells in columns]
        else:
            self.columns = [cells.take(layout.body) for cells in columns]
        self.lines = LineNumbers(header_line, rows.lines[layout.body])
        self.notes = notes + layout.notes
        self.usually_point = rows.separator == ","
        self.separator = ";" if rows.separator == ";" else ","
        self.encoding = encoding

    def examine(self, name: str, position: int, kind: DeclaredKind) -> Cells | ParsedColumn:
        """Examine the column's text."""
        return Cells(name, self.columns[position], kind, self.lines.describe)

    def typed_table(self, numeric: Mapping[int, NumericColumn]) -> pa.Table:
        """Return the cells as text, except in the numeric columns that can be typed."""
        columns = [restored(cells) for cells in self.columns]
        for position, column in numeric.items():
            columns[position] = self._typed_column(position, columns[position], column)
        return pa.table(columns, self.names)

    def _typed_column(self, position: int, cells: pa.Array, column: NumericColumn) -> pa.Array:
        """Type a numeric column. Only one that was asked for as numbers may change its look."""
        if not column.is_declared:
            return typed_if_exact(cells)
        if column.is_usable and not zero_padded(cells):
            return pa.array(column.values)
        return cells

    def _header_cells(self) -> pa.Array:
        """Return the header as it was written."""
        return self._header

    def _column_cells(self, position: int, decimal: str, padded: bool) -> pa.Array:
        """Return the cells as they were written."""
        return self.columns[position]


class _WorkbookContents(_TextContents):
    """A `_WorkbookContents` is a table in a sheet, in which some cells are stored as numbers."""

    text_sets_decimal = False

    def __init__(
        self, sheet: Sheet, text_columns: Collection[str], default_header: Sequence[str]
    ) -> None:
        """Find the table in the sheet."""
        super().__init__(sheet.rows, text_columns, default_header, sheet.notes, _UTF8_FOR_EXCEL)
        self._is_number = sheet.is_number[self._body]

    def examine(self, name: str, position: int, kind: DeclaredKind) -> Cells | ParsedColumn:
        """Take the column's stored numbers as they are, and examine its text."""
        is_number = self._is_number[:, position]
        return workbook_column(name, self.columns[position], is_number, kind, self.lines.describe)

    def _typed_column(self, position: int, cells: pa.Array, column: NumericColumn) -> pa.Array:
        """Keep a column of stored numbers as numbers, and type any other as in a text file."""
        if holds_only_numbers(cells, self._is_number[:, position]):
            return pa.array(column.values)
        return super()._typed_column(position, cells, column)

    def _column_cells(self, position: int, decimal: str, padded: bool) -> pa.Array:
        """Return the text as it was written, and the stored numbers with the decimal mark."""
        cells = self.columns[position]
        numbers = with_decimal_mark(cells, decimal, padded=padded)
        return pc.if_else(self._is_number[:, position], numbers, cells)


class _ParquetContents(FileContents):
    """A `_ParquetContents` is a table whose columns have types of their own."""

    usually_point = True

    def __init__(self, table: pa.Table) -> None:
        """Take the columns of a table that was read from Parquet."""
        self._table = table
        self._header = pa.array(table.column_names, TEXT)
        self.names = _as_names(self._header)
        self.columns = [column.combine_chunks() for column in table.columns]
        self.lines = LineNumbers()
        self.notes = []

    def examine(self, name: str, position: int, kind: DeclaredKind) -> Cells | ParsedColumn:
        """Take the column's values if its type settles them, or else examine its text."""
        return parquet_column(name, self.columns[position], kind, self.lines.describe)

    def typed_table(self, numeric: Mapping[int, NumericColumn]) -> pa.Table:
        """Return the table with the types that it came with."""
        return self._table

    def _header_cells(self) -> pa.Array:
        """Return the names as cells."""
        return as_cells(self._header, ".")

    def _column_cells(self, position: int, decimal: str, padded: bool) -> pa.Array:
        """Return the typed values as cells."""
        return as_cells(self.columns[position], decimal, padded=padded)


def open_source(
    path: Path, text_columns: Collection[str], default_header: Sequence[str]
) -> FileContents:
    """Read a file or a folder, in the format that its name or its first bytes show.

    Args:
        path: the file or folder.
        text_columns: the folded names of the columns that the user has declared to be categories.
        default_header: the names of the columns if the file has no header, or else nothing.
    """
    if path.is_dir():
        return _ParquetContents(read_parquet(path))
    data = contents(path)
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES or _PARQUET_START.match(data):
        return _ParquetContents(read_parquet(data))
    if suffix in WORKBOOK_SUFFIXES:
        return _WorkbookContents(read_sheet(data), text_columns, default_header)
    require_text(data)
    text, notes = as_utf8(data)
    may_be_from_excel = text is not data or data.startswith(codecs.BOM_UTF8)
    encoding = _UTF8_FOR_EXCEL if may_be_from_excel else "utf-8"
    return _TextContents(split_cells(text), text_columns, default_header, notes, encoding)


def _as_names(header: pa.Array) -> list[str]:
    """Return a header's cells trimmed, and in Unicode's composed form."""
    return [unicodedata.normalize("NFC", name) for name in trimmed(header).to_pylist()]
