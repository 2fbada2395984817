"""This module reads a file's bytes, decompresses them, and turns text into UTF-8."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import pyarrow as pa

from seldojax.errors import InputError, printable

# The whole table is held in memory. This limit, a judgement, also stops a decompression bomb.
MAX_BYTES = 2 * 10**9

# This matches the entries of a zip archive that are folders or hidden, or that macOS has added.
_NOT_A_TABLE = re.compile(r"/$|(^|/)(\.|__MACOSX)")
# Each key matches the first bytes of a format that is not delimited text.
_OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "an Excel workbook or an archive. Name it .xlsx, .xls or .zip",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed. Name it .gz, .bz2, .xz or .zst",
    rb'%PDF-|\s*(\[\s*)?\{\s*"|(?i:\s*<(\?xml|!doctype|html|table))': (
        "JSON, HTML, XML or PDF. Save the table as CSV, Excel or Parquet"
    ),
}
# This matches an accented letter in UTF-8, or a byte-order mark. Both are also valid cp1252, in
# which they would be garbled without an error.
_SIGNS_OF_UNICODE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|^\xef\xbb\xbf|^\xff\xfe|^\xfe\xff")


def contents(path: Path) -> bytes:
    """Return a file's bytes, decompressed if its suffix names a kind of compression."""
    too_large = InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        with _open(path) as file:
            if path.stat().st_size > MAX_BYTES:
                raise too_large
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(printable(error.strerror or error).lower()) from None
    except (EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.error) as error:
        raise InputError(printable(error).lower()) from None
    # The size of a pipe or of compressed data is known only once it has been read.
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def _open(path: Path) -> IO[bytes] | BufferedIOBase:
    """Open a file, with the decompressor that its suffix calls for."""
    match path.suffix.lower():
        case ".gz":
            return gzip.open(path, "rb")
        case ".bz2":
            return bz2.open(path, "rb")
        case ".xz":
            return lzma.open(path, "rb")
        case ".zst":
            return pa.input_stream(path.open("rb"), compression="zstd")
        case ".zip":
            return _open_only_member(path)
    return path.open("rb")


def _open_only_member(path: Path) -> IO[bytes]:
    """Open the one file in a zip archive."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _NOT_A_TABLE.search(name)]
        if len(names) != 1:
            raise InputError(f"it holds {len(names):,} files. Unpack the one with the table")
        return archive.open(names[0])


def require_text(data: bytes) -> None:
    """Raise an `InputError` that names the format, if the data start as a known other format."""
    for start, description in _OTHER_FORMATS.items():
        if re.match(start, data):
            raise InputError(f"it is {description}")


def as_utf8(data: bytes) -> tuple[bytes, list[str]]:
    """Convert text from one of the encodings that Excel writes: UTF-8, UTF-16 or cp1252.

    Valid UTF-8 is never left to charset-normalizer. That library ranks encodings by how much the
    result resembles prose, and so takes a UTF-8 table with cells such as "€" and "£" for cp1252.

    Returns:
        The text as UTF-8, which is `data` itself if it needs no conversion, and a note for the
        user if its letters are a guess.
    """
    line = _first_line_not_utf8(data)
    if line is None:
        return data, []
    from charset_normalizer import from_bytes  # Few files need it, so it is imported late.

    # A finite threshold would reject tables as too unlike prose.
    match = from_bytes(data, cp_isolation=["utf_16", "cp1252"], threshold=float("inf")).best()
    if match and match.encoding == "utf_16":
        return str(match).encode(), []
    if not match or _SIGNS_OF_UNICODE.search(data):
        raise InputError(
            f"line {line:,} is not UTF-8, and the file is cut off, mixes encodings or has an"
            ' unknown one. Save it as "CSV UTF-8"'
        )
    return str(match).encode(), [f"Line {line:,} is not UTF-8, so the file was read as cp1252."]


def _first_line_not_utf8(data: bytes) -> int | None:
    """Return the number of the first line that is not valid UTF-8, or None if all are."""
    if data.isascii():  # This test is quicker than decoding, and makes no copy.
        return None
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return data.count(b"\n", 0, error.start) + 1
    return None
