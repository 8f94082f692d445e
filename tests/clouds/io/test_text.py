"""The text parser: column inference, and property tests."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from panochange import PanochangeError, read_cloud

PROPERTY_SETTINGS = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
TITLES = (
    None,
    ("x", "y", "z"),
    ("Easting", "Northing", "Height"),
    ("X (m)", "Y (m)", "Z (m)"),
    ("projectedX[m]", "projectedY[m]", "projectedZ[m]"),
)


@pytest.mark.parametrize(
    "row_format",
    [
        "{x} {y:.2f} {z:.2f} {i}",
        "{x} {y:.2f} {z:.2f} 0.{i}",
        "{x} {y:.2f} {z:.2f} {i} 20 30",
        "{x} {y:.2f} {z:.2f} 0.6 0.0 -0.8",
        "{x}.000 {y:.3f} {z:.3f} {i}.5",
        "{i} {x}.0 {y:.2f} {z:.2f}",
        "{i} {x}.0 {y:.2f} {z:.2f} 10 20 30",
    ],
)
@pytest.mark.parametrize("origin", [(0, 0), (500_000, 5_000_000)])
def test_integer_x_is_distinguished_from_an_index_column(tmp_path, row_format, origin):
    xyz = [(origin[0] + n, origin[1] + n % 3 * 0.25, 2.5 + n % 2) for n in range(20)]
    rows = [row_format.format(x=x, y=y, z=z, i=i) for i, (x, y, z) in enumerate(xyz, 1)]
    (tmp_path / "a.xyz").write_text("\n".join(rows))
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.xyz").xyz, xyz)


@PROPERTY_SETTINGS
@given(
    millimeters=arrays(
        np.int64, st.tuples(st.integers(2, 12), st.just(3)), elements=st.integers(-(10**5), 10**5)
    ),
    origin=st.sampled_from([(0, 0, 0), (500_000, 5_000_000, 80)]),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    titles=st.sampled_from(TITLES),
    order=st.permutations(range(3)),
    number_format=st.sampled_from([".3f", ".10e", "+14.3f"]),
    preamble=st.sampled_from(["", "\ufeff", "Survey of 2020\n\n", "# exported by a scanner\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    has_color=st.booleans(),
)
def test_any_dialect_round_trips(
    tmp_path,
    millimeters,
    origin,
    dialect,
    titles,
    order,
    number_format,
    preamble,
    newline,
    has_color,
):
    xyz, (delimiter, decimal_mark) = millimeters / 1000 + origin, dialect
    rgb = np.uint8(millimeters % 254 + 2)
    order = order if titles and delimiter != " " else [0, 1, 2]
    rows = [[titles[axis] for axis in order] + ["R", "G", "B"] * has_color] if titles else []
    for point, color in zip(xyz, rgb, strict=True):
        cells = [format(point[axis], number_format).replace(".", decimal_mark) for axis in order]
        rows.append(cells + list(map(str, color)) * has_color)
    text = preamble + "".join(delimiter.join(row) + "\n" for row in rows)
    (tmp_path / "a.txt").write_text(text, encoding="utf-8", newline=newline)
    cloud = read_cloud(tmp_path / "a.txt", "z", "m")
    np.testing.assert_allclose(cloud.xyz, xyz, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(cloud.rgb, rgb if has_color else None)


@settings(PROPERTY_SETTINGS, max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*' ,;\t\n\n"#.-e(', "1", "25", "1e400", "nan", "x", "y", "z", "1 2 3", "²"]
        ),
        max_size=40,
    ),
    st.sampled_from(["", "1 2 3\n4 5 6\n", "x,y,z\n1,2,3\n", "1;2;3;4\n" * 4]),
    st.sampled_from(["a.xyz", "a.pts"]),
)
def test_arbitrary_text_is_read_or_rejected_in_one_line(tmp_path, tokens, valid_rows, name):
    for text in ("".join(tokens) + valid_rows, valid_rows + "".join(tokens)):
        (tmp_path / name).write_text(text, encoding="utf-8")
        try:
            assert np.isfinite(read_cloud(tmp_path / name).xyz).all()
        except PanochangeError as error:
            assert name in str(error) and "\n" not in str(error)
            assert error.__cause__ is None or isinstance(error.__cause__, ValueError)
