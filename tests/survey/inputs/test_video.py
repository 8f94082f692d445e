"""Videos and photos with GPX tracks."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from panochange import PanochangeError
from panochange.geometry.geodesy import convert_to_local
from panochange.survey.inputs.drives import read_drive
from panochange.survey.inputs.frames import get_coordinates
from panochange.survey.options import Sources

from ...helpers.drives import CHEAP, HOME, create_panorama, offset_position, read_csv, save_frame
from .helpers import BEFORE, write_text

START = datetime(2024, 3, 4, 10, tzinfo=UTC)


def write_video(path, images, creation_time=START, rotation_deg=0, rate=10):
    with av.open(path, "w") as container:
        if creation_time:
            container.metadata["creation_time"] = creation_time.isoformat()
        stream = container.add_stream("mpeg4", rate, {"bf": "2"}, bit_rate=5_000_000)
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.set_display_rotation(rotation_deg)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return Path(path)


def write_track(path, east_m_by_second, origin=HOME):
    points = [
        '<trkpt lon="{}" lat="{}"><ele>40</ele><time>{}</time></trkpt>'.format(
            *offset_position(east_m, 0, origin), (START + timedelta(seconds=second)).isoformat()
        )
        for second, east_m in dict(east_m_by_second).items()
    ]
    return write_text(
        path, f'<gpx version="1.1"><trk><trkseg>{"".join(points)}</trkseg></trk></gpx>'
    )


def create_numbered_images(count):
    return [np.full((32, 64, 3), 20 + 4 * n, np.uint8) for n in range(count)]


def read_video(path, **options):
    return read_drive(Sources(path, **options), cache_directory=Path("cache"))


def get_eastings(frames, origin=HOME):
    return convert_to_local(get_coordinates(frames), origin)[:, 0].round(1).tolist()


@pytest.mark.parametrize(("name", "origin"), [("ride.mp4", HOME), ("ride.MOV", (179.9999, -16))])
def test_frames_are_sampled_by_distance_through_a_stop(name, origin):
    write_track("ride.gpx", enumerate([0, 10, 10, 10, 30]), origin)
    frames = read_video(write_video(name, create_numbered_images(41)), frame_spacing_m=4)
    expected_indices = [0, 4, 8, 31, 33, 35, 37, 39]
    assert [frame.name for frame in frames] == [f"{name}/{n:06d}.jpg" for n in expected_indices]
    assert get_eastings(frames, origin) == list(range(0, 32, 4))
    levels = [np.asarray(Image.open(frame.path)).mean() for frame in frames]
    assert levels == pytest.approx([20 + 4 * n for n in expected_indices], abs=1.9)
    fix = frames[3].fix
    assert (round(fix.heading_deg), fix.height_m, fix.date) == (90, 40, "2024-03-04")


def test_only_missing_frames_are_extracted_again():
    write_track("ride.gpx", {0: 0, 4: 40})
    path = write_video("ride.mp4", create_numbered_images(41))
    files = [Path(frame.path) for frame in read_video(path)]
    content, stamp = files[-2].read_bytes(), files[0].stat().st_mtime_ns
    files[-2].unlink()
    read_video(path)
    assert (files[-2].read_bytes(), files[0].stat().st_mtime_ns) == (content, stamp)


def test_the_clock_offset_is_added_to_the_cameras_time():
    track = write_track("log.gpx", {second: 10 * second for second in range(60)})
    path = write_video("ride.mp4", create_numbered_images(20), START + timedelta(seconds=3605))
    with pytest.raises(PanochangeError, match=r"covers 0%.*`before_clock_offset_s`: -3605 seconds"):
        read_video(path, before_table=track)
    assert get_eastings(read_video(path, before_table=track, before_clock_offset_s=-3600))[0] == 50


@pytest.mark.parametrize(
    "creation_time", [None, START + timedelta(seconds=4), START + timedelta(9)]
)
def test_a_video_without_a_usable_creation_time_starts_with_its_track(creation_time):
    write_track("ride.gpx", {0: 0, 4: 40})
    frames = read_video(write_video("ride.mp4", create_numbered_images(41), creation_time))
    assert get_eastings(frames) == list(range(0, 40, 3))


@pytest.mark.parametrize("rotation_deg", [90, 180, -90])
def test_rotation_metadata_is_applied(rotation_deg):
    upright = create_panorama(0)[:96, :160]
    stored = np.ascontiguousarray(np.rot90(upright, -rotation_deg // 90))
    [frame] = read_video(
        write_video("a.mov", [stored] * 2, rotation_deg=rotation_deg), by_sequence=True
    )
    assert np.abs(np.asarray(Image.open(frame.path), float) - upright).mean() < 10


def test_a_video_without_a_track_is_sampled_by_time_or_refused():
    path = write_video("ride.mp4", create_numbered_images(20))
    with pytest.raises(PanochangeError, match=r"put ride.gpx beside it.*`by_sequence`"):
        read_video(path)
    assert [int(Path(f.name).stem) for f in read_video(path, by_sequence=True)] == [0, 5, 10, 15]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("ride.mp4", "not a video", "is not a readable video"),
        ("ride.mp4", "", "is not a readable video"),
        ("ride.gpx", "<gpx><trk>", "is not valid GPX"),
        (
            "ride.gpx",
            '<gpx><trk><trkseg><trkpt lat="1" lon="2"/></trkseg></trk></gpx>',
            "with a time",
        ),
    ],
)
def test_corrupt_files_are_named(name, text, message):
    path = write_video("ride.mp4", create_numbered_images(3))
    write_text(name, text)
    with pytest.raises(PanochangeError, match=f"{name}: .*{message}"):
        read_video(path)


def test_photos_are_located_by_time_except_in_gaps():
    for second in (1, 3, 30, 59):
        save_frame(
            f"before/{second}.jpg", create_panorama(0), date=f"2024:03:04 12:00:{second:02d}"
        )
    save_frame("before/untimed.jpg", create_panorama(0))
    write_track("before/log.gpx", {second: 5 * second for second in (0, 2, 4, 6, 58, 60)})
    with pytest.raises(PanochangeError, match="-7201 seconds"):
        read_drive(Sources(BEFORE))
    first, second, in_gap, last, untimed = read_drive(Sources(BEFORE, before_clock_offset_s=-7200))
    assert get_eastings([first, second, last]) == [5, 15, 295] and first.fix.is_heading_assumed
    assert "gap" in in_gap.fix.missing_reason and "DateTimeOriginal" in untimed.fix.missing_reason


def test_a_survey_of_two_videos_finds_the_change_and_resumes(run_cli):
    for name in ("2019", "2024"):
        images = [create_panorama(n // 2, changed=name == "2024" and n // 2 == 1) for n in range(8)]
        write_video(f"{name}.mp4", images, rate=1)
        write_track(f"{name}.gpx", {n: 20 * (n // 2) for n in range(8)})
    arguments = ("survey", "2019.mp4", "2024.mp4", "--out", "out", *CHEAP)
    run_cli(*arguments)
    rows = read_csv("out/pairs.csv")
    assert [float(row["changed_share"]) > 0 for row in rows] == [False, True, False, False]
    assert "4 from an earlier run" in run_cli(*arguments).stdout
