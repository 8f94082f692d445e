import csv
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panochange.errors import PanochangeError
from panochange.io import tables
from panochange.io.tables import read_table, write_table

ALIASES = {"name": ("id",), "x": ("easting",), "y": ()}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        path = tmp_path / "list.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, ALIASES, required=("x", "y"))

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y\nCafé,1234.5,-2.125\nb,7,0.5\n",
        "\ufeffNAME;X;Y\r\nCafé;1234,5;-2,125\r\nb;7;0,5\r\n",
        "name;x;y\rCafé;1234.5;-2.125\rb;7;0.5",
        "sep=;\nname;x;y\nCafé;1.234,5;-2,125\nb;7;0,5\n",
        "name\tx\ty\nCafé\t1\u00a0234,5\t\u22122,125\nb\t7\t0,5\n",
        'name,x,y\n"Café","1,234.5",-2.125\nb,7,.5\n',
        'name,x,y\nCafé,"1234,5","-2,125"\nb,7,"0,5"\n',
        "Objects with x y in metres,,\n\n,,\nname,x,y\n\nCafé,1234.5,-2.125\n,,\nb,7,5e-1\n,,\n",
        "note, Y (m), Easting [m], ID,\nsome, -2.125, 1234.5, Café,\n, 0.5, 7, b\n",
        "name|x|y\nCafé|1'234.5|-2.125\nname|x|y\nb|+7|0.5\n",
        "name  x  y\nCafé  1234.5  -2.125\nb  7  0.5\n",
    ],
)
def test_dialects_give_the_same_cells(read_text, text):
    table = read_text(text)
    assert table.get_cells("name") == ["Café", "b"]
    assert table.parse_numbers("x", "y").tolist() == [[1234.5, -2.125], [7, 0.5]]


@pytest.mark.parametrize("text", ["x;y\n1,250;2,500", "x;y\n1.250;2.500", "x,y\n1.250,2.5"])
def test_three_decimals_throughout_are_decimals(read_text, text):
    assert read_text(text).parse_numbers("x", "y").tolist() == [[1.25, 2.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n\n1.250;3\n", r"line 3: x is '1.250', which may mean 1.25 or 1250"),
        ('x,y\n3,"1,250"\n', r"line 2: y is '1,250', which may mean"),
        ("x;y\n1,5;2.5\n1,250;1\n", "line 3: x is '1,250', which may mean"),
        ("x,y\n1,5,2,5\n", "line 2: has more cells than the header"),
        ('name,x,y\n"two\nlines",1,2\nb,1,nan\n', "line 4: y is 'nan', which is not a number"),
        ("x,y\n1,1e999\n", "line 2: y is '1e999', which is not a number"),
        ("x,y\n1\n", "line 2: y is empty"),
        ('x,y,name\n1,2,"open\n3,4,b\n', "line 2: .* check its quotes"),
        ("x,y,X\n1,2,3\n", "line 1: two columns may be x"),
        ("name,x\na,1\n", "has no column y"),
        ("1,2\n3,4\n", "has no column x, y"),
        ("", "has no column x, y"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8 text; save it as CSV UTF-8"),
    ],
)
def test_invalid_and_ambiguous_cells_are_refused_with_their_line(read_text, text, message):
    with pytest.raises(PanochangeError, match=rf"list\.csv.*{message}"):
        read_text(text).parse_numbers("x", "y")


def test_blank_cells_and_absent_columns_may_be_allowed(read_text):
    table = read_text("x,y\n1,\n,2\n")
    np.testing.assert_equal(
        table.parse_numbers("x", "y", allow_blank=True), [[1, np.nan], [np.nan, 2]]
    )
    assert "name" not in table
    assert table.get_cells("name") == ["", ""]
    assert read_text("x,y\n").parse_numbers("x", "y").shape == (0, 2)


def test_a_missing_or_huge_file_is_refused(read_text, tmp_path, monkeypatch):
    with pytest.raises(PanochangeError, match="cannot be read"):
        read_table(tmp_path / "absent.csv", ALIASES)
    monkeypatch.setattr(tables, "MAX_TABLE_MB", 1e-5)
    with pytest.raises(PanochangeError, match="over the limit"):
        read_text("x,y\n" + "1,2\n" * 10)


def test_formulas_are_escaped_and_round_trip(tmp_path):
    names = ["=SUM(A1)", "+31", "-north", "@here", "'=quoted", "'t Gooi", 'a, "b"']
    path = tmp_path / "out.csv"
    write_table(path, ["name", "x", "y"], [(name, -1.5, None) for name in names])
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert not any(row[0][0] in "=+-@" for row in rows)
    assert {tuple(row[1:]) for row in rows} == {("-1.5", "")}
    assert read_table(path, ALIASES).get_cells("name") == names
    with pytest.raises(PanochangeError, match="already exists"):
        write_table(path, ["name"], [])


@pytest.mark.parametrize("last_row", ["Total,,", "TOTAL: 2,8,10", "Grand total,,"])
def test_a_final_row_of_totals_is_skipped(read_text, last_row):
    table = read_text(f"name,x,y\nTotal,1,2\nb,7,8\n{last_row}")
    assert table.get_cells("name") == ["Total", "b"] and table.line_numbers == [2, 3]


def test_a_corrupt_workbook_is_refused(tmp_path):
    (tmp_path / "list.xlsx").write_text("name,x,y")
    with pytest.raises(PanochangeError, match="cannot be read as a workbook"):
        read_table(tmp_path / "list.xlsx", ALIASES)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("a=+-@'\";,\t\n é"), min_size=1, max_size=3), st.floats(-1e7, 1e7))
def test_written_text_round_trips_and_is_no_formula_in_any_locale(tmp_path_factory, names, value):
    names = [name.strip() for name in [*names, "a;=1+1;.jpeg"]]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(path, ["x", "name"], [(value, name) for name in names], overwrite=True)
    table = read_table(path, ALIASES)
    assert table.get_cells("name") == names and table.parse_numbers("x")[0, 0] == value
    for delimiter in ",;\t":
        with path.open(encoding="utf-8", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not any(cell.strip().startswith(("=", "+", "@")) for cell in cells)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.text("xy1.,;\t\"' \n\r\0e(-", max_size=40), st.sampled_from(["", "x,y\n", "x;y\n", "x y\n"])
)
def test_arbitrary_text_gives_finite_numbers_or_an_error(tmp_path_factory, text, header):
    path = tmp_path_factory.getbasetemp() / "arbitrary.csv"
    path.write_text(header + text, "utf-8")
    with suppress(PanochangeError):
        assert np.isfinite(read_table(path, ALIASES, ["x", "y"]).parse_numbers("x", "y")).all()
