import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panochange.errors import PanochangeError
from panochange.io.dialect import (
    XYZ_ALIASES,
    find_meters_per_unit,
    get_meters_per_unit,
    parse_number,
    resolve_columns,
)


def resolve_titles(titles, columns=None):
    resolved = resolve_columns(titles, XYZ_ALIASES, "t.csv", columns)
    return [resolved[name].title if name in resolved else None for name in "xyz"]


@pytest.mark.parametrize(
    "titles",
    [
        ["//X", "Y", "Z"],
        ["Origin Easting", "Origin Northing", "Origin Height", "Direction Easting", "Up Height"],
        ["projectedX[m]", "projectedY[m]", "projectedZ[m]"],
        ["pano_pos_x", "pano_pos_y", "pano_pos_z", "pano_ori_x", "pano_ori_y", "pano_ori_z"],
        ["X_COORD", "POINT_Y", "z_ft", "normal_x", "sigma_y", "nz", "max"],
        ["x", "y", "z", "easting", "sensor_y", "height"],
    ],
)
def test_prefixes_and_units_are_ignored_but_other_quantities_are_not(titles):
    assert resolve_titles(titles) == titles[:3]
    assert resolve_titles(titles[::-1]) == titles[:3]


def test_equally_good_titles_are_refused_until_one_is_named():
    titles = ["gps_x", "camera_x", "y", "h"]
    with pytest.raises(PanochangeError, match=r"'gps_x' and 'camera_x'.*`columns` 'x=gps_x'"):
        resolve_titles(titles, [])
    assert resolve_titles(titles, ["x=Camera X", "z="]) == ["camera_x", "y", None]
    with pytest.raises(PanochangeError, match=r"no column 'east'.*its columns are 'gps_x'"):
        resolve_titles(titles, ["x=east"])


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        *(("x", None), ("x_mm", 0.001), ("X (ft)", 0.3048), ("Easting [US ft]", 1200 / 3937)),
        *(("x_in", 0.0254), ("X (in m)", 1), ("X (NAD83, ft)", 0.3048), ("X (m RD)", 1)),
    ],
)
def test_length_units(title, expected):
    column = resolve_columns([title], XYZ_ALIASES, "t.csv")["x"]
    assert get_meters_per_unit(column, "t.csv") == expected


@pytest.mark.parametrize("title", ["X (RD)", "X (in RD)", "X [EPSG:28992]"])
def test_a_remark_is_not_a_unit(title):
    column = resolve_columns([title], XYZ_ALIASES, "t.csv")["x"]
    assert find_meters_per_unit(column) is None
    with pytest.raises(PanochangeError, match="is unknown"):
        get_meters_per_unit(column, "t.csv")


@settings(derandomize=True, deadline=None)
@given(
    st.floats(-1e9, 1e9),
    st.integers(0, 6),
    st.sampled_from([".", ".,", ". ", ".'", ",", ",.", ",\u00a0"]),
)
def test_numbers_round_trip_in_every_locale(value, digit_count, marks):
    text = f"{value:,.{digit_count}f}".translate({ord("."): marks[0], ord(","): marks[1:]})
    assert parse_number(text)[marks[0]] == round(value, digit_count)
