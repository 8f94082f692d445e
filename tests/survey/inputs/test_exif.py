import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS
from PIL.TiffImagePlugin import IFDRational

from panochange.survey.inputs.drives import read_drive
from panochange.survey.inputs.frames import compute_pose
from panochange.survey.options import Sources

from ...helpers.drives import HOME, create_panorama, offset_position, save_frame, write_drives
from .helpers import BEFORE, PAIRED, list_nearest_pairs


@pytest.mark.parametrize("origin", [HOME, (-70.65, -33.45), (179.9996, -16.8), (-0.0003, 0.00001)])
def test_exif_pairs_anywhere_on_earth(origin):
    write_drives(".", origin=origin)
    assert list_nearest_pairs() == PAIRED
    for n, frame in enumerate(read_drive(Sources(BEFORE))):
        assert frame.fix[:3] == pytest.approx(
            (*offset_position(20 * n, 0, origin), 80 + n), abs=1e-7
        )


@pytest.mark.parametrize(
    ("position", "gps", "reason"),
    [
        (None, {}, "no GPS position"),
        ((0, 0), {}, "0, 0"),
        (HOME, {GPS.GPSStatus: "V"}, "void"),
        (HOME, {GPS.GPSLatitudeRef: None}, "incomplete"),
        ((13, 95), {}, "not on the Earth"),
    ],
)
def test_invalid_exif_positions_have_a_reason(position, gps, reason):
    save_frame("before/a.jpg", create_panorama(0), position, gps=gps)
    [frame] = read_drive(Sources(BEFORE))
    assert frame.fix.latitude is None and reason in frame.fix.missing_reason


def test_exif_date_magnetic_north_and_gpano_heading():
    save_frame(
        "before/a.jpg",
        create_panorama(0),
        HOME,
        10,
        "2021:03:04 10:00:00",
        {GPS.GPSImgDirectionRef: "M"},
    )
    Image.fromarray(create_panorama(0)).save(
        "before/b.jpg", xmp=b'<d GPano:PoseHeadingDegrees="236.5"/>'
    )
    a, b = read_drive(Sources(BEFORE))
    assert a.fix[2:5] == (10, "2021-03-04", "magnetic") and b.fix.heading_deg == 236.5


def test_nonstandard_exif_is_read():
    minutes = (IFDRational(33), IFDRational(2700, 100), IFDRational(0, 0))
    save_frame(
        "before/a.jpg", create_panorama(0), (-70, -1), 655.35, gps={GPS.GPSLatitude: minutes}
    )
    assert read_drive(Sources(BEFORE))[0].fix[:3] == (-70, -33.45, None)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupt_exif_never_raises():
    save_frame("before/a.jpg", create_panorama(0)[:16, :32], HOME, 10, "2021:03:04 10:00:00")
    original, rng = np.fromfile("before/a.jpg", np.uint8), np.random.default_rng(0)
    for n in range(100):
        corrupt = original.copy()
        corrupt[rng.integers(30, 250, 3)] = rng.choice([0, 1, 2, 5, 7, 10, 255], 3)
        corrupt.tofile(f"before/{n}.jpg")
    drive = read_drive(Sources(BEFORE))
    assert all(f.error or f.fix.missing_reason or abs(f.fix.latitude) <= 90 for f in drive)
    assert len(drive) == 101 and any(frame.fix.missing_reason for frame in drive)


@pytest.mark.parametrize(
    ("route", "heading"),
    [
        ([(10 * n, n % 2 * 3) for n in range(12)], 90),
        ([(10 * n, 0) for n in (3, 0, 5, 1, 7, 2, 6, 4)], 90),
        ([(0, 0), (10, 0), (10, 10)], None),
        ([(10 * n, 0) for n in (0, 1, 2, 3, 4, 3, 2, 1)], None),
    ],
    ids=["straight", "straight with shuffled names", "corner", "there and back"],
)
def test_a_constant_heading_is_unknown_only_where_the_route_turns(route, heading):
    for n, position in enumerate(route):
        save_frame(f"before/{n}.jpg", create_panorama(0), offset_position(*position), 90)
    assert {frame.fix.heading_deg for frame in read_drive(Sources(BEFORE))} == {heading}


@pytest.mark.parametrize(("step_m", "expected"), [((10, 0), None), ((0, -10), None), ((0, 10), 0)])
def test_a_constant_heading_of_zero_is_kept_only_on_a_northward_route(step_m, expected):
    for n in range(4):
        save_frame(
            f"before/{n}.jpg", create_panorama(0), offset_position(*np.multiply(step_m, n)), 0
        )
    assert {frame.fix.heading_deg for frame in read_drive(Sources(BEFORE))} == {expected}


@pytest.mark.parametrize(
    ("datum", "expected"),
    [("TOKYO", (139.6968, 35.6832)), ("WGS-84", (139.7, 35.68)), ("unknown", (139.7, 35.68))],
)
def test_the_map_datum_is_transformed(datum, expected):
    save_frame("before/a.jpg", create_panorama(0), (139.7, 35.68), gps={GPS.GPSMapDatum: datum})
    assert read_drive(Sources(BEFORE))[0].fix[:2] == pytest.approx(expected, abs=1e-4)


def test_altitude_and_gpano_tilt_give_the_pose():
    save_frame(
        "before/a.jpg",
        create_panorama(0),
        HOME,
        90,
        gps={GPS.GPSAltitude: 2.5, GPS.GPSAltitudeRef: b"\x01"},
    )
    with Image.open("before/a.jpg") as image:
        image.load()
    image.save("before/a.jpg", exif=image.getexif(), xmp=b'<d GPano:PosePitchDegrees="30"/>')
    pose = compute_pose(read_drive(Sources(BEFORE))[0], offset_position(-10))
    assert pose.position == pytest.approx((10, 0, -2.5), abs=0.01)
    assert pose.rotate_to_world(np.array([0.0, 1, 0])) == pytest.approx((0.866, 0, 0.5), abs=1e-3)


def test_times_give_the_route_order_where_the_counter_wraps():
    for second, name in enumerate(["9998", "9999", "0001"]):
        save_frame(
            f"before/{name}.jpg", create_panorama(0), HOME, date=f"2021:03:04 10:00:0{second}"
        )
    drive = read_drive(Sources(BEFORE))
    assert [(frame.index, frame.name[:4]) for frame in drive] == [
        (0, "9998"),
        (1, "9999"),
        (2, "0001"),
    ]
