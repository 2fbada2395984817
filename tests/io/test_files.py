"""A file as people save it gives the table of a clean one, or an error that names the cause."""

import decimal
import gzip
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from small_files import CLEAN, EXPECTED, column, save_and_read, usable

from seldojax.errors import InputError
from seldojax.io import decoding, rows
from seldojax.tables.files import read_table

GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    """Return a function that saves some content as a file, and reads it."""
    return partial(save_and_read, tmp_path)


@pytest.mark.parametrize("quoted", [False, True])
@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN, None),
        (GERMAN, None),
        (GERMAN.replace("1200", "1.200"), None),
        (GERMAN.replace("1200", "1\u202f200"), None),
        (CLEAN.replace("1200.5", '"1,200.5"'), None),
        (CLEAN.replace(",", "\t"), None),
        (CLEAN.replace(",", "|"), None),
        (CLEAN.replace(",", ",  ").replace("\n", "\xa0\n"), None),
        (CLEAN.replace("\n", "\r\n"), None),
        (CLEAN.replace("\n", "\r"), None),
        (CLEAN.replace("\n", ",,\n"), None),
        (CLEAN.replace("-", "\u2212").replace("1.5", "+15e-1").rstrip(), None),
        ("\ufeffsep=;\n" + GERMAN, None),
        ("\n" + CLEAN + "\n,,\n", None),
        (CLEAN.replace("M,", "\n , ,\nM,"), "2 empty rows (lines 3, 4)"),
        ("Scores\n\n" + CLEAN, "above the header (line 1): 'Scores'"),
        ("Scores,,\n,,\n" + CLEAN, "above the header"),
        ("Scores, 2024\n" + CLEAN, "above the header"),
        ("Scores, all, by sex\nmade, today, here\n" + GERMAN, "2 lines above the header"),
        ("# one\nExported:,2024-01-01,me\n" + CLEAN, "2 lines above the header"),
        ("a\nb\nc\nd\ne\nf\n" + CLEAN, "6 lines above the header"),
        (CLEAN.replace("M,", "\ufeffSex,score,n\nM,"), "1 repeated header (line 3)"),
        (CLEAN.replace("n\n", "n\n,-,-\n"), "dashes below the header (line 2)"),
        (CLEAN.replace("n\n", "n\n---,-----,-\n"), "dashes below the header (line 2)"),
        (CLEAN + "Total,1199.75,12\n", "totals or notes below the table (line 5)"),
        (GERMAN + "TOTAL:;1199,75;\n\nSource: us;;\n* rounded\n", "3 lines of totals or notes"),
        (",sex,score,n\n0,F,1.5,3\n1,M,-2.25,4\n2,F,1200.5,5\n", "an index with no name"),
        ("sex,score,n,n\nF,1.5,3,3\nM,-2.25,4,4\nF,1200.5,5,5\n", "a copy of 'n'"),
        (CLEAN.replace("F,1200", "f,1200"), "reads 'f' as 'F'"),
        ("sex,score,n\nF,$1.5,3\nM,-$2.25,4\nF,$1200.5,5\n", "without its $ signs"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, content, note, quoted):
    table = read(content.replace("M", '"M"') if quoted else content)
    assert usable(table) == EXPECTED
    assert [table.frame[name].dtype for name in ("score", "n")] == [np.float64, np.int64]
    assert isinstance(table.frame.index, pd.RangeIndex)
    assert note in " ".join(table.notes) if note else not table.notes


def test_a_first_row_of_dashes_is_data_in_a_table_of_signs(read):
    assert usable(read("first,second\n-,-\n+,-\n")) == {"first": ["-", "+"], "second": ["-", "-"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (" \n,,\n", "it is empty"),
        ("a,b\n", "no rows below its header"),
        (CLEAN.partition("\n")[2], "no header: line 1"),
        ("F,yes\nM,no\nF,no\nM,yes\n", "no header"),
        (CLEAN.replace("-2.25", "-2,25"), "line 3 has 4 cells, but the header on line 1 names 3"),
        (CLEAN.replace("\n", ",\n").replace("-2.25,4,", "-2,25,4"), "line 3 has 4 cells"),
        (CLEAN.replace(",4", ""), "line 3 has 2 cells"),
        (CLEAN + "F,1", "line 5 has 2 cells"),
        (CLEAN + "F", "line 5 has 1 cell,"),
        (CLEAN.replace("M", '"M'), "line 3 has a quote that is never closed"),
        (CLEAN + "Total,7,7\n", "line 5 looks like a summary"),
        (CLEAN.replace("M,", "Subtotal,1.5,3\nM,"), "line 3 looks like a summary"),
        ("g,x\n" + "a,1\nb,3\n" * 11 + "Average,2\n", "line 24 looks like a summary"),
        (CLEAN.replace("M", "é").encode() + b"\xe9,1,2\n", "line 5 is not UTF-8.* mixes"),
        (CLEAN.replace("M", "\x81").encode("latin-1"), "line 3 is not UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "cut off"),
        (CLEAN.encode("utf-16-le"), "NUL byte"),
        (b"PK\x03\x04rest", "Excel"),
        (gzip.compress(CLEAN.encode(), mtime=0), "compressed"),
        ('[{"a": 1, "b": 2}]', "JSON"),
        (b"PAR1\x15\x04cut short", "damaged Parquet"),
    ],
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"cannot read .*in.csv: .*{cause}"):
        read(content)


def test_paths_and_limits(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="a folder with no files"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="10,001 columns"):
        read(("a," * 10_000 + "a\n") * 2)
    monkeypatch.setattr(rows, "MAX_CELLS", 8)
    for content in (CLEAN, EXPECTED):
        with pytest.raises(InputError, match="cells, and the limit is 8"):
            read(content)
    monkeypatch.setattr(decoding, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        (column("1,234", "5"), {"decimal": ","}, [1.234, 5]),
        (column("1,234", "5"), {"decimal": "."}, [1234, 5]),
        (column("1,234", "0,567"), {}, [1.234, 0.567]),
        (column("1,234", "1,234,567", "1,23,456"), {}, [1234, 1234567, 123456]),
        (column("1.234", "2.345", separator=","), {}, [1.234, 2.345]),
        ("y;x\n0,5;1.234\n1,5;12\n", {}, [1234, 12]),
        (column("TRUE", "false", "True"), {}, [True, False, True]),
        (column("NA", "None", "EU"), {}, ["NA", "None", "EU"]),
        (column("0x1F", "0x20"), {}, ["0x1F", "0x20"]),
        (column("01", "1", "true"), {"text": ["X", "absent"]}, ["01", "1", "true"]),
        (column("e\u0301", "é", "É"), {}, ["é"] * 3),
        (column("36 months", "60 months"), {}, ["36 months", "60 months"]),
        (column(2**63 - 1, -5), {}, [2**63 - 1, -5]),
        (column(10**20, 5), {"numbers": ["x"]}, [1e20, 5]),
        (column(*[1] * 150, 0.5), {}, [1] * 150 + [0.5]),
        (column("a|b", "c|d", "e|f", separator=","), {}, ["a|b", "c|d", "e|f"]),
        (column("1.", ".5", "+2", "1E+2", "-.5"), {}, [1, 0.5, 2, 100, -0.5]),
        (column("$1.50", "($2.50)", "$ (3.25)", "4.5-"), {}, [1.5, -2.5, -3.25, -4.5]),
        (column("(1)", "(2)"), {}, ["(1)", "(2)"]),
        (column("1,", ",5", "1,5E+2"), {}, [1, 0.5, 150]),
        (column("12.3%", "-7 %", "0", "1,200.5%"), {}, [0.123, -0.07, 0, 12.005]),
        (column("12,3\xa0%", "0,5%"), {}, [0.123, 0.005]),
        (column("18 to 25", "26 to 40"), {}, ["18 to 25", "26 to 40"]),
        (column(*[2**n for n in range(20)]), {}, [2**n for n in range(20)]),
        ("x\n1\n2\n", {}, [1, 2]),
        ("x,2015,2020\na,5,6\nb,7,8\n", {}, ["a", "b"]),
        ("x,y\ngood,1\nbad,3\naverage,2\n", {}, ["good", "bad", "average"]),
        ("x,y\nShell,1\nTotal,3\n", {"text": ["x"]}, ["Shell", "Total"]),
        ("g,x\n" + "a,2\n" * 12 + "Summe,24\n", {}, [2] * 12),
    ],
)
def test_cells_get_the_value_that_was_meant(read, content, options, values):
    assert usable(read(content, **options))["x"] == values


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (column(1, "", 3, ""), {}, "no value in line 3, .* 1 more"),
        *[(column(1, gap, 3), {}, "no value in line 3") for gap in ("n/a", "?", "-", "NaN")],
        (column("NA", "NA", "NA", 3), {}, r"no value in line 2 \('NA'\)"),
        (column("a", " ", "b"), {}, "no value in line 3"),
        (column("true", "", "false"), {}, "no value in line 3"),
        (column(1.5, "-inf"), {}, "an infinite value in line 3"),
        (column(1, "about 2", 3), {}, "'about 2' in line 3, but needs a number"),
        (column("a", "b"), {"numbers": ["x"]}, r"'a' in line 2 \(and 1 more\)"),
        (column("5", "1,234"), {}, "'1,234' in line 3, .*--decimal"),
        (column("5", "1.234"), {}, "'1.234' in line 3, .*--decimal"),
        (column("1.234", "2.345", '"3,5"', separator=","), {}, "--decimal"),
        (column("1.5", "2.5", "3,5"), {}, "'3,5' in line 4, .*decimal mark"),
        (column("5%", "7.5"), {}, "percentages, but also '7.5' in line 3"),
        (column("5%", "1e1%"), {}, "percentages, but also"),
        (column("5%", "1,234%"), {}, "--decimal"),
        (column("$5", "7 €"), {}, "currencies"),
        (column(*[f"{n} kg" for n in range(20)]), {}, "units"),
        (column(1, 2**63), {}, "line 3, which is too large"),
        ("id,x,y\nAnn Lee,1,2\nBob Lee,,\n", {}, "no value in line 3"),
        ("id,x,x\na,1,2\nb,3,4\n", {}, "twice, as columns 2 and 3"),
        ('Title\nid,x\n"a\nb\r\nc",1\n\nd,\n', {}, "no value in line 7"),
        ({"id": [1, 2], "x": [1.0, None]}, {}, "no value in row 2"),
        ({"id": [1, 2, 3], "x": ["1.5", "oops", "2"]}, {}, "'oops' in row 2"),
        ({"id": [1], "x": [[1, 2]]}, {}, "neither numbers nor text"),
        ({"id": [1], "x": [None]}, {}, "no value in row 1"),
        ({"id": [1], "x": pa.array([2**63], pa.uint64())}, {}, "too large"),
    ],
)
def test_trouble_in_a_column_is_raised_only_if_it_is_used(
    read, tmp_path, content, options, message
):
    table = read(content, **options)
    table.require_usable(["id"])
    table.write_with(tmp_path / "out.csv", "p", np.zeros(len(table.frame)))
    with pytest.raises(InputError, match=f"column 'x' .*{message}"):
        table.require_usable(["id", "x"])


def test_rows_between_two_stray_quotes_are_reported(read):
    table = read('a,b,c\n1,x,2\n3,",4\n5,y,6\n7,",8\n')
    assert "starts on line 3 runs over" in table.notes[0]


def test_names_are_found_up_to_case_spaces_and_unicode_form(read):
    table = read("Cafe\u0301 ,ab,AB,,z\n1,2,3,4,5\n")
    assert [table.column(name) for name in (" CAFÉ", "ab", "AB")] == ["Café", "ab", "AB"]
    with pytest.raises(InputError, match="could mean column 'ab' or 'AB'"):
        table.column("Ab")
    with pytest.raises(InputError, match="Did you mean 'Café'"):
        table.column("cafes")
    with pytest.raises(InputError, match="has no name"):
        table.require_usable(["(column 4)"])
    assert list(read(",x\nF,1\nM,2\nF,3\n").frame) == ["(column 1)", "x"]  # groups are no index


def test_parquet_types_become_the_frames_four(read):
    content = {
        "small": pa.array([1, 2], pa.int8()),
        "single": pa.array([0.1, 2], pa.float32()),
        "money": [decimal.Decimal("1.234"), decimal.Decimal(2)],
        "group": pa.array(["a", "b"]).dictionary_encode(),
        "code": ["01", "2"],
        "flag": [True, False],
        "label": [1, 2],
        "__index_level_0__": [7, 3],
    }
    table = read(content, text=["label"])
    assert usable(table) == {
        "small": [1, 2],
        "single": [0.1, 2],
        "money": [1.234, 2],
        "group": ["a", "b"],
        "code": ["01", "2"],
        "flag": [True, False],
        "label": ["1", "2"],
    }
    assert table.frame["small"].dtype == np.int64


def test_a_declared_category_without_rows_reaches_the_frame(tmp_path):
    sex = pd.Categorical(["F", "F", "f", "M "], ["X", "M ", "f", "F", "m", ""])
    pd.DataFrame({"sex": sex}).to_parquet(tmp_path / "in.parquet", row_group_size=2)
    for text in ([], ["sex"]):
        table = read_table(tmp_path / "in.parquet", text=text)
        assert usable(table) == {"sex": ["F", "F", "F", "M"]}
        assert table.frame["sex"].cat.categories.tolist() == ["F", "M", "X"]


@pytest.mark.parametrize("last", ["Zoë Lee,north,-1.5,2", "-7.5,north,-1.5,2", "a b c d e f,,1,2"])
def test_a_file_cut_off_in_its_last_row_is_refused(read, last):
    first = last.partition(",")[0]
    whole = "name,region,x,n\n" + "".join(f"{first}{i},north,{i},1\n" for i in range(12))
    for length in range(1, last.encode().rindex(b",") + 1):
        with pytest.raises(InputError, match=r"line 14.* cut off"):
            read(whole.encode() + last.encode()[:length])
    with pytest.raises(InputError, match=r"line 14.* cut off"):
        read(whole + "Other,north\n")
    for note in ("Internal use\n", "\nInternal use", "Total,,66"):
        assert len(read(whole + note).frame) == 12


@pytest.mark.parametrize("name", ["gpa.csv", "german_credit.csv"])
def test_public_data_reads_as_in_pandas(data_folder, name):
    table = read_table(data_folder / name)
    expected = pd.read_csv(data_folder / name)
    pd.testing.assert_frame_equal(table.frame, expected, check_exact=True)
    assert not table.notes
