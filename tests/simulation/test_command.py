"""`panochange simulate`: drives, option validation, and overwriting."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from pyproj import Geod

from panochange.datasets.shrec import read_poses
from panochange.errors import PanochangeError
from panochange.io.images import read_gray_levels
from panochange.simulation import drive
from panochange.simulation.output import open_simulation_directory, save_json


@pytest.fixture(autouse=True)
def limit_visible_blocks(monkeypatch):
    monkeypatch.setattr(drive, "VISIBLE_BLOCKS", 0)


def read_exif(path):
    """Return the longitude, the latitude, the heading and the time of a frame."""
    with Image.open(path) as image:
        exif = image.getexif()
    gps = exif.get_ifd(IFD.GPSInfo)
    degrees = (
        sum(float(part) / 60**n for n, part in enumerate(gps[tag]))
        for tag in (GPS.GPSLongitude, GPS.GPSLatitude)
    )
    return *degrees, float(gps[GPS.GPSImgDirection]), exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal]


def read_partners(directory):
    return list(csv.DictReader((directory / "truth.csv").read_text().splitlines()))


def write_simulation(directory, *names, overwrite=False):
    with open_simulation_directory(directory, 0, 64, {}, overwrite) as temporary_directory:
        for name in names:
            save_json(temporary_directory / name, {})


def list_entries(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@pytest.mark.parametrize(("apart_m", "opposite"), [(0, True), (10, False)])
def test_exif_matches_the_route(tmp_path, monkeypatch, apart_m, opposite):
    for noise in ("GPS_BIAS_M", "GPS_NOISE_M"):
        monkeypatch.setattr(drive, noise, 0)
    drive.simulate_drive(tmp_path, 2, width=64, apart_m=apart_m, opposite=opposite, changes=False)
    pairs = [
        [read_exif(tmp_path / row[date]) for date in drive.DRIVE_NAMES]
        for row in read_partners(tmp_path)
    ]
    for before, after in pairs:
        distance_m = Geod(ellps="WGS84").inv(*before[:2], *after[:2])[2]
        assert distance_m == pytest.approx(apart_m, abs=0.02)
    for first, second in zip(*pairs, strict=True):
        earlier, later = sorted((first, second), key=lambda frame: frame[3])
        course_deg = Geod(ellps="WGS84").inv(*earlier[:2], *later[:2])[0]
        assert (earlier[2] - course_deg + 15) % 360 < 30
    assert (pairs[0][1][3] > pairs[1][1][3]) == opposite
    assert {float(row["changed_share"]) for row in read_partners(tmp_path)} == {0}


def test_the_command_writes_a_drive_with_changes(run_cli):
    assert "before" in run_cli("simulate", "town", "--drive", "--frames", 1, "--width", 64).stdout
    (row,) = read_partners(Path("town"))
    assert float(row["changed_share"]) > 0
    assert read_gray_levels(Path("town", row["after"])).shape == (32, 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--scenes", 0), "--scenes must be at least 1"),
        (("--seed", -1), "--seed must be at least 0, got -1"),
        (("--width", 100_000), "to 8192"),
        (("--drive", "--frames", 0), "--frames must be at least 1"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(
    run_cli_expecting_error, options, message
):
    assert message in run_cli_expecting_error("simulate", "out", *options)
    assert list_entries(Path()) == []


@pytest.mark.parametrize("options", [("--frames", 2), ("--drive", "--scenes", 2)])
def test_options_of_the_other_mode_are_refused(run_cli, options):
    assert "--drive" in run_cli("simulate", "out", *options, status=2).stderr


def test_nonempty_directory_is_refused(run_cli_expecting_error):
    Path("notes.txt").write_text("mine")
    assert "not empty" in run_cli_expecting_error("simulate", ".")
    assert "is a file" in run_cli_expecting_error("simulate", "notes.txt")
    assert list_entries(Path()) == ["notes.txt"]


def test_overwriting_removes_the_earlier_simulation_and_nothing_else(tmp_path):
    directory = tmp_path / "out"
    write_simulation(directory, "a/0", "a/1", "b/0", "photos/t0/0")
    (directory / "b/mine").touch()
    (tmp_path / "outside").touch()
    manifest = json.loads((directory / "simulation.json").read_text())
    manifest["files"].append("../outside")
    (directory / "simulation.json").write_text(json.dumps(manifest), encoding="utf-8-sig")
    write_simulation(directory, "a/0", overwrite=True)
    assert list_entries(directory) == ["a", "a/0", "b", "b/mine", "simulation.json"]
    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("manifest", "message"),
    [(b'{"format_v', "damaged"), (b"\xff[]", "damaged"), (b'{"format_version": 9}', "newer")],
)
def test_invalid_manifest_prevents_overwriting(tmp_path, manifest, message):
    (tmp_path / "simulation.json").write_bytes(manifest)
    with pytest.raises(PanochangeError, match=message):
        write_simulation(tmp_path, "a", overwrite=True)
    assert list_entries(tmp_path) == ["simulation.json"]


def test_an_interrupted_run_leaves_the_earlier_simulation(tmp_path):
    write_simulation(tmp_path, "a")
    with (
        pytest.raises(KeyboardInterrupt),
        open_simulation_directory(tmp_path, 0, 64, {}, True) as temporary_directory,
    ):
        save_json(temporary_directory / "b", {})
        raise KeyboardInterrupt
    assert list_entries(tmp_path) == ["a", "simulation.json"]


@pytest.mark.parametrize("options", [("--scenes", 1), ("--drive", "--frames", 1)])
def test_a_full_disk_gives_one_line_and_no_truncated_file(run_cli_expecting_error, options):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        line = run_cli_expecting_error("simulate", "out", "--width", 64, *options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in line
    assert list_entries(Path()) == []


def test_format_1_dataset_loads_and_is_replaced(tmp_path):
    directory = shutil.copytree(
        Path(__file__).parents[1] / "data/format_v1/simulation", tmp_path / "v1"
    )
    pose0, pose1 = read_poses(directory / "poses/0.json")
    assert (*pose0.position, pose0.heading_deg % 360) == pytest.approx(
        (93037.0897, 440257.8373, 17.8194, 206.3944)
    )
    assert pose1.heading_deg % 360 == pytest.approx(203.2437)
    write_simulation(directory, "new", overwrite=True)
    assert list_entries(directory) == ["new", "simulation.json"]
