"""Workbooks, compressed files, encodings and folders give the table of a clean CSV file."""

import csv
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from seldojax.errors import InputError
from seldojax.io import decoding, splitting
from seldojax.io.splitting import split_cells
from seldojax.tables.files import read_table

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": np.where(RNG.random(60) < 0.1, np.nan, RNG.normal(size=60).round(3)),
        "town": RNG.choice(["Orléans", "Besançon", "Cœur (€)"], 60),
        "owner": RNG.random(60) < 0.5,
        "day": [f"2021-{1 + at % 12:02}-{1 + at % 28:02}" for at in range(60)],
        "year": np.repeat([2020, 2021], 30),
    }
)


def zstd(path):
    """Save TABLE as CSV, compressed as the path's suffix says."""
    with pa.output_stream(path) as file:
        file.write(TABLE.to_csv(index=False).encode())


def parts(path):
    """Save TABLE as a folder of two Parquet files, as Spark would."""
    path.mkdir()
    for at, rows in enumerate((TABLE[:25], TABLE[25:])):
        rows.to_parquet(path / f"part-{at}.parquet")
    (path / "_SUCCESS").touch()


def workbook(path, **sheets):
    """Save and return a workbook with the given rows in each named sheet."""
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


SAVED = {
    **{
        f"t.{end}": lambda path: TABLE.to_csv(path, index=False)
        for end in ("csv.gz", "csv.bz2", "csv.xz", "zip")
    },
    **{
        f"{name}.txt": lambda path: TABLE.to_csv(path, index=False, sep="\t", encoding=path.stem)
        for name in ("cp1252", "utf-16", "utf-8-sig")
    },
    "big-endian.csv": lambda p: p.write_text("\ufeff" + TABLE.to_csv(index=False), "utf-16-be"),
    "german.csv.gz": lambda p: TABLE.to_csv(p, sep=";", decimal=",", encoding="cp1252"),
    "t.csv.zst": zstd,
    "t.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "offset.xlsx": lambda path: TABLE.to_excel(path, startrow=3, startcol=2),
    "dated.xlsx": lambda p: TABLE.assign(day=pd.to_datetime(TABLE["day"])).to_excel(p, index=False),
    "merged.xlsx": lambda path: TABLE.set_index(["year", "day"]).to_excel(path),
    "folder": parts,
    "partitioned.parquet": lambda path: TABLE.to_parquet(path, partition_cols=["year"]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_saved_another_way_is_read_and_written_alike(name, tmp_path):
    SAVED[name](tmp_path / name)
    table = read_table(tmp_path / name)
    table.require_usable(TABLE.columns, features=True)
    pd.testing.assert_frame_equal(table.frame, TABLE, check_like=True, check_exact=True)
    table.frame.loc[0, "year"] = 1999  # it is the caller's own
    table.write_with(tmp_path / "out.csv", "p", np.arange(60))
    written = read_table(tmp_path / "out.csv").frame
    pd.testing.assert_frame_equal(written, TABLE.assign(p=np.arange(60)), check_like=True)


@pytest.mark.parametrize("text", ["a,b\né,1\n", "€;%\n1,5;£\n", "x\n" + "1\n" * 5000 + "ÿþ¤§\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_text_that_is_unlike_prose_is_decoded(text, encoding):
    assert decoding.as_utf8(text.encode(encoding))[0].decode() == text


@pytest.mark.parametrize(
    "name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zst", "t.zip", "t.xlsx"]
)
def test_a_damaged_or_oversized_file_is_refused(name, tmp_path, monkeypatch):
    path = tmp_path / name
    SAVED[name](path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-9], b"x,y\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot read"):
            read_table(path)
    path.write_bytes(whole)
    monkeypatch.setattr(decoding, "MAX_BYTES", 1500)  # more than any compressed file here
    with pytest.raises(InputError, match="larger than the limit"):
        read_table(path)


def test_an_archive_or_a_workbook_must_leave_no_doubt_about_its_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("train.csv", "test.csv", "__MACOSX/._test.csv"):
            archive.writestr(name, "x\n1\n")
    with pytest.raises(InputError, match="holds 2 files"):
        read_table(tmp_path / "t.zip")
    rows = [["x", "y"], *([at, 0.5] for at in range(30))]
    path = tmp_path / "t.xlsx"
    workbook(path, notes=[["Made in May"]], data=[["Title"], [], *rows, [31, None]])
    table = read_table(path)
    assert "only the sheet 'data'" in table.notes[0]
    with pytest.raises(InputError, match="'y' has no value in line 34"):
        table.require_usable(["y"])
    book = workbook(path, train=rows, test=rows[:15])
    with pytest.raises(InputError, match="sheets 'train' and 'test' may both be"):
        read_table(path)
    book["train"].sheet_state = "hidden"
    book.save(path)
    assert len(read_table(path).frame) == 14
    workbook(path, data=[["x", "y"], [0.5, "1,234"], [1.5, "2,500"]])
    with pytest.raises(InputError, match="--decimal"):
        read_table(path).require_usable(["y"])


def test_a_folder_must_hold_one_table_and_is_kept_as_it_is(tmp_path):
    folder = tmp_path / "folder"
    parts(folder)
    with pytest.raises(InputError, match="part of the input folder"):
        read_table(folder).write_with(folder / "part-0.parquet", "p", [0] * 60, force=True)
    for other, message in [
        (TABLE.drop(columns="x"), "only one of its files .* has a column 'x'"),
        (TABLE.assign(more=1), "has a column 'more'"),
        (TABLE.assign(year=pd.Timestamp("2020")), "'year' is int64 in part-1.parquet and time"),
    ]:
        other.to_parquet(folder / "part-2.parquet")
        with pytest.raises(InputError, match=message):
            read_table(folder)
    (folder / "part-2.parquet").write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match=r"part-2\.parquet"):
        read_table(folder)


def test_random_text_is_split_or_refused_as_by_the_csv_module():
    rng = np.random.default_rng(0)
    regular = 0
    pieces = ["a", "1", "", " ", '"a,b"', '""', '"a""b"', 'a"b', '"a\nb"', '"a\r\n"', '"', '"a" ']
    for _ in range(400):
        cells = rng.choice(pieces, (3, 3), p=np.array([*[4] * 10, 1, 1]) / 42)
        end = ("\n", "\r\n", "\r")[rng.integers(3)]
        text = "sep=,\n" + end.join(map(",".join, cells)) + end * rng.integers(3)
        reader = csv.reader(io.StringIO(text[5:], ""), skipinitialspace=True, strict=True)
        try:
            expected = [(reader.line_num + 1, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            with pytest.raises(InputError, match="quote"):
                split_cells(text.encode())
            continue
        rows = split_cells(text.encode())
        regular = regular + 1
        for at, (line, row) in enumerate(expected):
            assert rows.lines[at + 1] == line
            assert rows.cells(at) == row or not any(row + rows.cells(at))
    assert regular > 200


def test_rows_of_any_length_with_spaces_before_quotes_are_split_as_by_the_csv_module(monkeypatch):
    monkeypatch.setattr(splitting, "_LARGE_BLOCK_BYTES", 64)  # Each file then has several blocks.
    rng = np.random.default_rng(0)
    pieces = ["a", " 1", "", ' "a,b"', '"a, ""b"""', 'a "b', '"a\nb"', '  ""', "é"]
    for _ in range(60):
        end = rng.choice(["\n", "\r\n", "\r"])
        text = "sep=,\n" + "".join(
            ",".join(rng.choice(pieces, length)) + end for length in rng.integers(0, 5, 20)
        )
        rows = split_cells(text.encode())
        reader = csv.reader(io.StringIO(text[5:], ""), skipinitialspace=True, strict=True)
        for row, cells in enumerate(reader):
            assert rows.lines[row + 1] == reader.line_num + 1
            if cells:
                assert rows.cells(row) == [cell.strip() for cell in cells]
            assert not any(column[row].as_py() for column in rows.columns[len(cells) :])
        assert len(rows.lengths) == 21


@pytest.mark.parametrize("title", ["", "Title\n"])
def test_a_title_changes_neither_a_long_cell_nor_the_spaces_that_are_written_back(title, tmp_path):
    rows = ["id;text", "a; x", "b;" + "y" * 3_000_000]
    (tmp_path / "t.csv").write_text(title + "\n".join(rows))
    read_table(tmp_path / "t.csv").write_with(tmp_path / "out.csv", "p", ["p", "p"])
    assert (tmp_path / "out.csv").read_text().splitlines() == [f"{row};p" for row in rows]


def test_a_long_file_is_not_judged_by_a_sample_alone(tmp_path):
    rows = 60_000
    path = tmp_path / "t.csv"
    table = pd.DataFrame({"key": [f"k{at}" for at in range(rows)], "x": RNG.normal(size=rows)})
    table = table.assign(n=np.arange(rows), late=1.0, gap=2, weight=table["key"].str[1:] + " kg")
    odd = table.astype(object).assign(late=np.array([1] * rows, object), stray="1.5")
    odd.loc[41_111, ["key", "late", "gap", "stray"]] = "", 0.5, "", "x"
    odd.to_csv(path, index=False)
    file = read_table(path)
    table.loc[41_111, ["key", "late", "gap"]] = None, 0.5, np.nan
    pd.testing.assert_frame_equal(file.frame[table.columns], table, check_exact=True)
    for name, message in (("stray", "'x' in line 41,113"), ("weight", "units")):
        with pytest.raises(InputError, match=message):
            file.require_usable([name], features=True)


def test_the_last_cell_of_a_column_keeps_its_last_bytes(tmp_path):
    """Before version 24, pyarrow's `if_else` corrupted them in a slice, such as a table's body."""
    keys = [f"key-{at}" for at in range(50_001)]
    path = tmp_path / "t.csv"
    path.write_text("key,amount\n,1\nk,\n" + "".join(f"{key},567890\n" for key in keys))
    table = read_table(path)
    assert table.frame.key[2:].tolist() == keys
    table.write_with(tmp_path / "out.parquet", "p", np.zeros(len(table.frame)))
    assert pd.read_parquet(tmp_path / "out.parquet").amount.iloc[-1] == 567890
