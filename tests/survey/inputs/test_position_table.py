import json
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from pyproj import Geod, Transformer

from panochange import PanochangeError
from panochange.geometry.pose import Pose
from panochange.survey.inputs.angles import parse_angle
from panochange.survey.inputs.dates import parse_date_column
from panochange.survey.inputs.frames import DriveFrame, GpsFix, compute_pose
from panochange.survey.inputs.position_table import read_positions
from panochange.survey.options import Sources

from ...helpers.drives import HOME
from .helpers import write_positions, write_text


def read_fixes(text, name="t.csv", **options):
    return [row.fix for row in read_positions(write_text(name, text), Sources(**options))]


@pytest.mark.parametrize(
    "text",
    [
        "file,latitude,longitude,heading\na.jpg,-33.5,-70.25,90",
        "\ufeffDrive 1\r\n\r\nImage Name;LAT;Lng;Heading (°)\r\n;;;\r\na.jpg;-33,5;-70,25;90°\r\n",
        "name\tY\tX\tazimuth\na.jpg\t-33.5\t289.75\t-270",
        'SourceFile,GPSLatitude,GPSLongitude,bearing\na.jpg,"33 deg 30\' 0.0"" S",W70.25,90',
        "file;lat;lon;heading\na.jpg;33°30'S;70,25° W;90\nb.jpg;N/A;N/A;-",
    ],
)
def test_table_dialects_give_the_same_fix(text):
    assert read_positions(write_text("t.csv", text))[0][:2] == ("a.jpg", GpsFix(-70.25, -33.5, 90))


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (
            ["2024-03-04T10:00:00Z", "2024:03:04 10:00", "20240304", "4 Mar 2024"],
            ["2024-03-04"] * 4,
        ),
        (["04.03.2024", "45355", "1709546400000", "March 4, 2024 10:00"], ["2024-03-04"] * 4),
        (["04/03/2024", "25/03/2024"], ["2024-03-04", "2024-03-25"]),
        (["3/4/24", "3/25/24 1:00 PM"], ["2024-03-04", "2024-03-25"]),
        (["04/03/2024", "2019", "spring", ""], ["04/03/2024", "2019", "spring", None]),
    ],
)
def test_ambiguous_dates_stay_as_typed(cells, dates):
    assert parse_date_column(cells, holds_dates=True)[0] == dates


def test_projected_csv_and_geojson():
    project = Transformer.from_crs(4326, 32633, always_xy=True).transform
    csv = write_positions("t.csv", "a", 0, "stem,easting,northing", convert=project)
    assert read_positions(csv, Sources(crs="EPSG:32633"))[0][1][:2] == pytest.approx(HOME)
    for crs, message in ((None, "`crs`"), ("EPSG:28992", "outside"), ("metres", "not a known")):
        with pytest.raises(PanochangeError, match=message):
            read_positions(csv, Sources(crs=crs))
    utm = {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}}
    for extra, point, crs in (({}, HOME, "32633"), (utm, project(*HOME), None)):
        geometry, properties = {"type": "Point", "coordinates": point}, {"File": 7, "heading": 5}
        features = [{"geometry": geometry, "properties": properties}, {"geometry": None, "id": 8}]
        path = write_text("t.geojson", json.dumps({"features": features, **extra}))
        (file, fix, _), (_, unlocated, _) = read_positions(path, Sources(crs=crs))
        assert file == "7" and fix[:3] == pytest.approx((*HOME, 5)) and unlocated.missing_reason
    with pytest.raises(PanochangeError, match="not a GeoJSON"):
        read_positions(write_text("t.geojson", '{"features": [{"geom'))


@pytest.mark.parametrize(
    "text",
    [
        "SourceFile,GPSLatitudeRef,GPSLatitude,GPSLongitudeRef,GPSLongitude,heading\n"
        "a.jpg,South,33.5,West,70.25,90",
        "file,lat,lon,heading (rad)\na.jpg,-33.5,-70.25,1.570796",
        "Name,Harbour drive\n\nfile,lat,lon,heading,direction\na.jpg,-33.5,-70.25,90,forward",
        "id,image_file_name,lat,lon,heading\n1,a.jpg,-33.5,-70.25,90",
    ],
)
def test_other_programs_tables_give_the_same_fix(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    [(file, fix, _)] = read_positions(tmp_path / "t.csv")
    assert (file, *fix[:2], round(fix.heading_deg)) == ("a.jpg", -70.25, -33.5, 90)


@pytest.mark.parametrize(
    "text",
    [
        "file,Latitude (S),Longitude (°W),azimut\na.jpg,33.5,70.25,90",
        "file,Latitude (S),Longitude (°W),yaw\na.jpg,-33.5,-70.25,90",
        "file,lat_S,lon_deg_west,direction\na.jpg,33.5,70.25,90",
        "file,Latitude (°N),Longitude (E/W),view:azimuth\na.jpg,-33.5,-70.25,90",
        "file,lat,lat_dir,lon,lon_dir,heading[gon]\na.jpg,33.5,S,70.25,W,100",
        "file,lat,lon,heading\na.jpg,33 30 00.0 S,-70:15:00.0,90",
        "id,pano_file,GPS Lat,GPS Long,heading_deg\n1,a.jpg,S33° 30.0,W70° 15,90",
        "id,Bild,lat,lon,heading\n1,a.jpg,-33.5,-70.25,90",
        "gps_seconds[s] panorama_file_name latitude[deg] longitude[deg] heading[deg]\n"
        "30512.25 a.jpg -33.5 -70.25 90",
        "# ID; filename; pano_pos_x; pano_pos_y; pano_ori_x; heading\n"
        "0; a.jpg; -70.25; -33.5; 0.1; 90",
    ],
)
def test_units_hemispheres_and_prefixes(text):
    [row] = read_positions(write_text("t.csv", text))
    assert (row.file, *row.fix[:4]) == ("a.jpg", -70.25, -33.5, 90, None)


@pytest.mark.parametrize(
    ("titles", "scale"),
    [
        ("Origin Easting,Origin Northing,Direction Easting,Up Northing", 1),
        ("projectedX[m],projectedY[m],sigma_x,sigma_y", 1),
        ("x [ft],y [ft],a,b", 1 / 0.3048),
    ],
)
def test_projected_columns_of_vendors(titles, scale):
    x, y = np.multiply(Transformer.from_crs(4326, 32633, always_xy=True).transform(*HOME), scale)
    [fix] = read_fixes(f"Filename,{titles}\na.jpg,{x},{y},0,1", crs="EPSG:32633")
    assert fix[:2] == pytest.approx(HOME, abs=1e-8)


def test_any_column_can_be_named():
    text = "Bild,Breite,Länge,Kurs\na.jpg,52.5,13.4,10"
    with pytest.raises(
        PanochangeError, match=r"'Bild', 'Breite', 'Länge', 'Kurs'.*`columns` file="
    ):
        read_fixes(text)
    columns = ["file=Bild", "file=Foto", "latitude=breite", "longitude=Länge", "heading=Kurs"]
    assert read_fixes(text, columns=columns)[0][:3] == (13.4, 52.5, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,lat,lon\na.jpg,4.8952 E,52.3702 N", "swapped"),
        ("file,gps_lat,camera_lat,lon\na.jpg,1,2,3", "two columns may be latitude"),
        ("file,lat,lon\na.jpg,33 61 00 S,3", "line 2: latitude is '33 61 00 S'"),
        ("file,x,y\na.jpg,1.2,0.5\nb.jpg,4.2,0.7", r"334 km apart as degrees.*local meters"),
        ("file,x[m],y[m]\na.jpg,1.2,0.5", "are in m"),
        ("file,lat,lon\na.jpg,33.5-,3", "latitude is '33.5-'"),
        ("file,lat\na.jpg,1.2", "has no column longitude"),
    ],
)
def test_ambiguous_tables_are_refused(text, message):
    with pytest.raises(PanochangeError, match=message):
        read_fixes(text)


def test_local_meters_with_an_origin():
    crs = "+proj=aeqd +lat_0=52.37 +lon_0=4.89"
    first, second = read_fixes("file,x,y\na.jpg,1.2,0.5\nb.jpg,4.2,0.7", crs=crs)
    assert Geod(ellps="WGS84").inv(*first[:2], *second[:2])[2] == pytest.approx(3.007, abs=0.001)


def test_a_geographic_crs_or_a_datum_column_is_transformed():
    [by_crs] = read_fixes("file,lat,lon\na.jpg,35.68,139.7", crs="EPSG:4301")
    [by_column] = read_fixes("file,lat,lon,GPSMapDatum\na.jpg,35.68,139.7,Tokyo")
    assert by_crs[:2] == by_column[:2] == pytest.approx((139.6968, 35.6832), abs=1e-4)


@pytest.mark.parametrize(
    ("title", "options", "expected_deg", "north"),
    [
        ("heading", {}, 81.6, "true"),  # the meridian convergence is -8.4 degrees
        ("heading (grid)", {}, 81.6, "true"),
        ("true_heading", {}, 90, "true"),
        ("heading", {"north": "true"}, 90, "true"),
        ("Magnetic Heading", {}, 90, "magnetic"),
    ],
)
def test_north_references_in_bergen(title, options, expected_deg, north):
    [fix] = read_fixes(f"file,x,y,{title}\na.jpg,-32000,6734000,90", crs="EPSG:25833", **options)
    assert fix[:2] == pytest.approx((5.32, 60.39), abs=0.01)
    assert (round(fix.heading_deg, 1), fix.north) == (expected_deg, north)


def test_a_reference_column_marks_magnetic_headings():
    fixes = read_fixes(
        "file,lat,lon,GPSImgDirection,GPSImgDirectionRef\na,1,2,10,M\nb,1,2,10,True North"
    )
    assert [fix.north for fix in fixes] == ["magnetic", "true"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["-1", "90"], [None, 90]), (["-1", "-2"], [359, 358]), (["forward", "back"], [None, None])],
)
def test_invalid_headings_are_unknown(cells, expected):
    text = "file,lat,lon,direction" + "".join(f"\na,1,2,{cell}" for cell in cells)
    assert [fix.heading_deg for fix in read_fixes(text)] == expected


@pytest.mark.parametrize("cell", ["30512.25", "45355", "1709546400", "20240304"])
def test_a_numeric_timestamp_is_not_a_date(cell):
    assert read_fixes(f"file,lat,lon,Timestamp\na,1,2,{cell}")[0].date is None


def test_height_tilt_and_intrinsics():
    header = "file,lat,lon,alt (ft),pitch [rad],roll,camera_height,fx,fy,cx,cy"
    text = f"{header}\na,1,2,10,0.1,358,2.2,500,501,320,240"
    [(_, fix, intrinsics)] = read_positions(write_text("t.csv", text))
    assert (fix.height_m, fix.pitch_deg, fix.roll_deg) == pytest.approx((3.048, 5.73, -2), abs=1e-3)
    assert (fix.camera_height_m, intrinsics) == (2.2, (500, 501, 320, 240))
    assert read_fixes("file,lat,lon,width,height\na,1,2,4000,2000")[0].height_m is None


def test_a_quaternion_gives_the_rotation_unless_its_axes_differ(caplog):
    wxyz = (0.441885, -0.435271, 0.57127, -0.53752)
    header = "file,lat,lon,qw,qx,qy,qz\na,1,2,"
    [fix] = read_fixes(header + ",".join(map(str, wxyz)))
    pose = compute_pose(DriveFrame("a", "a", fix), (2, 1))
    assert pose.rotation == pytest.approx(Pose.from_quaternion((0, 0, 0), wxyz).rotation)
    assert read_fixes(header + "0.92,0,0,0.38")[0].heading_deg is None
    assert "camera-to-world" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        {
            "data": [
                {
                    "id": "107806219091079",
                    "geometry": {"type": "Point", "coordinates": [-70.2, -33.4]},
                    "computed_geometry": {"type": "Point", "coordinates": [-70.25, -33.5]},
                    "compass_angle": 90,
                    "captured_at": 1709546400000,
                    "creator": {"id": "7"},
                }
            ]
        },
        [
            {
                "filename": "107806219091079",
                "MAPLatitude": -33.5,
                "MAPLongitude": -70.25,
                "MAPCaptureTime": "2024_03_04_10_00_00_000",
                "MAPCompassHeading": {"TrueHeading": 90, "MagneticHeading": 90},
            },
            {"filename": "b.jpg", "error": {"type": "MapillaryGeoTaggingError"}},
        ],
    ],
    ids=["Mapillary API", "mapillary_tools"],
)
def test_mapillary_json(content):
    row = read_positions(write_text("t.json", json.dumps(content)))[0]
    assert row[:2] == (
        "107806219091079",
        GpsFix(-70.25, -33.5, 90, "2024-03-04", time_s=1709546400),
    )


def test_a_workbook_with_numeric_stems_and_dates():
    workbook = Workbook()
    workbook.active.append(["Notes on the drive"])
    sheet = workbook.create_sheet("positions")
    for row in (
        ["Drive 1"],
        [],
        ["file", "lat", "lon", "date"],
        [12, 52.125, 13, date(2024, 3, 4)],
    ):
        sheet.append(row)
    workbook.save("t.xlsx")
    assert read_positions(Path("t.xlsx"))[0][:2] == ("12", GpsFix(13, 52.125, date="2024-03-04"))


@pytest.mark.parametrize(
    "text",
    ["33 26 56.0 S", "-33:26:56.0", "S33° 26.933", "33,26.933S", "33d26m56s S", "33,4489 South"],
)
def test_sexagesimal_angles(text):
    assert parse_angle(text).degrees == pytest.approx(-33.4489, abs=5e-5)


@settings(derandomize=True, deadline=None)
@given(
    st.integers(0, 179),
    st.integers(0, 59),
    st.integers(0, 5999),
    st.sampled_from("EW"),
    st.sampled_from(
        [
            "{d} {m} {s} {h}",
            "{h}{d}°{m:02d}'{s}\"",
            "{sign}{d}:{m:02d}:{s}",
            "{d} deg {m}' {s}\" {h}",
            "{d:03d}-{m:02d}-{s}{h}",
            "{d}d{m}m{s}s{h}",
        ]
    ),
    st.sampled_from(".,"),
)
def test_angles_round_trip(degrees, minutes, centiseconds, hemisphere, template, decimal_mark):
    seconds, sign = (
        f"{centiseconds / 100:.2f}".replace(".", decimal_mark),
        "-" * (hemisphere == "W"),
    )
    text = template.format(d=degrees, m=minutes, s=seconds, h=hemisphere, sign=sign)
    expected = (degrees + minutes / 60 + centiseconds / 360_000) * (-1 if sign else 1)
    assert parse_angle(text).degrees == pytest.approx(expected, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.text("0123456789.,:°' -+eNSEW/", max_size=12), min_size=7, max_size=7))
def test_arbitrary_cells_give_a_valid_fix_or_an_error(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "arbitrary.csv"
    text = "file;lat;lon;heading;date;z;pitch;roll\nb;1.5;2.5\na;" + ";".join(cells)
    try:
        fix = read_fixes(text, path)[-1]
    except PanochangeError:
        return
    assert fix.missing_reason or (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180)
    assert fix.heading_deg is None or 0 <= fix.heading_deg <= 360
