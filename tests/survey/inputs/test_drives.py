import json
import time
from pathlib import Path

import pytest
from pyproj import Transformer

from panochange import PanochangeError
from panochange.survey.inputs.drives import read_drive
from panochange.survey.inputs.files import ImageResolver
from panochange.survey.inputs.frames import DriveFrame
from panochange.survey.options import Sources
from panochange.survey.planning import build_plan

from ...helpers.drives import HOME, create_panorama, offset_position, save_frame, write_drives
from .helpers import AFTER, BEFORE, PAIRED, list_nearest_pairs, write_positions, write_text


def test_an_unsupported_format_is_reported_unless_it_was_exported():
    save_frame("before/a.jpg", create_panorama(0), HOME)
    for name in ("a.dng", "b.JXL", "notes.txt"):
        write_text(f"before/{name}", "not a JPEG")
    exported, other = read_drive(Sources(BEFORE))
    assert (exported.name, other.name) == ("a.jpg", "b.JXL") and other.error


def test_subdirectories_are_searched_except_hidden_ones_results_and_the_other_drive():
    names = ["1/A.JPG", "2/A.JPG", "._A.JPG", ".thumbs/A.jpg", "old/preview.jpg", "later/A.jpg"]
    for n, name in enumerate(names):
        save_frame(f"before/{name}", create_panorama(0), offset_position(2 * n))
    write_text("before/old/survey.json", "{}")
    plan = build_plan(Sources(BEFORE, BEFORE / "later"))
    assert [frame.name for frame in plan.before] == names[:2]


def test_tables_beside_inside_or_apart_from_the_images():
    write_drives(".", tagged=False)
    tables = write_positions("before.csv", "a", 0), write_positions("after.csv", "b", 2)
    assert (
        list_nearest_pairs(*tables)
        == list_nearest_pairs(before_table=tables[0], after_table=tables[1])
        == PAIRED
    )
    for directory, path in zip((BEFORE, AFTER), tables, strict=True):
        path.rename(directory / "track.csv")
    assert list_nearest_pairs() == PAIRED
    plan = build_plan(
        Sources(write_positions("2019.csv", "a", 0), write_positions("2024.csv", "b", 2))
    )
    assert len(plan.before) == len(plan.after) == len(plan.pairs) == 4


def test_swapped_coordinates_are_refused():
    def assert_refused(*tables, **sources):
        with pytest.raises(PanochangeError, match="swapped"):
            list_nearest_pairs(*tables, **sources)

    write_drives(".", tagged=False)
    swapped, good = "file,lat,lon", write_positions("after.csv", "b", 2)
    assert_refused(write_positions("before.csv", "a", 0, swapped, origin=(141, 38)), good)
    assert_refused(write_positions("before.csv", "a", 0, swapped), good)
    project = Transformer.from_crs(4326, 32633, always_xy=True).transform
    assert_refused(
        write_positions("before.csv", "a", 0, "file,y,x", convert=project), good, crs="EPSG:32633"
    )
    write_drives(".")
    assert_refused(
        write_positions("before.csv", "a", 0, swapped),
        write_positions("after.csv", "b", 2, swapped),
    )


def test_rows_resolve_to_files_or_to_an_error():
    for name in (
        "1/same.jpg",
        "2/same.jpg",
        "1/0012.jpg",
        "2/Other.JPG",
        "unlisted.jpg",
        "twice.jpg",
    ):
        save_frame(f"before/{name}", create_panorama(0))
    files = ["same", r"D:\cards\2\same.jpg", "12", "other.jpg", "gone.jpg", "twice", "twice.jpg"]
    rows = "\n".join(f"{file},50,{n}" for n, file in enumerate(files))
    drive = {
        f.name: f
        for f in read_drive(Sources(write_text("before.csv", f"file,lat,lon\n{rows}\nEnd")))
    }
    assert "End" not in drive
    assert [drive[n].fix.longitude for n in ("2/same.jpg", "1/0012.jpg", "2/Other.JPG")] == [
        1,
        2,
        3,
    ]
    assert "may mean" in drive["same"].error and "is not in" in drive["gone.jpg"].error
    assert (
        "no row" in drive["unlisted.jpg"].fix.missing_reason
        and "several" in drive["twice.jpg"].fix.missing_reason
    )


@pytest.mark.parametrize("suffix", [".jfif", ".avif"])
def test_other_image_formats_are_frames(suffix):
    save_frame(f"before/a{suffix}", create_panorama(0), HOME)
    assert read_drive(Sources(BEFORE))[0].fix[:2] == pytest.approx(HOME)


@pytest.mark.parametrize("directory", ["@eaDir", "2019 previews"])
def test_thumbnails_do_not_replace_the_originals(directory):
    write_drives(".")
    for n in range(4):
        thumbnail = create_panorama(n)[::4, ::4]
        save_frame(f"before/{directory}/a{n}.jpg", thumbnail, offset_position(20 * n), 80 + n)
    assert list_nearest_pairs() == PAIRED


def test_two_tables_that_resolve_to_the_same_files_are_refused():
    write_drives(".", tagged=False)
    tables = [write_positions(f"before/{year}.csv", "a", 0) for year in (2019, 2024)]
    with pytest.raises(PanochangeError, match=r"2024.csv: refers to the same files.*a0.jpg"):
        list_nearest_pairs(*tables)
    with pytest.raises(PanochangeError, match="compares each file with itself"):
        build_plan(Sources(pairs=write_text("before/list.csv", "before,after\na0.jpg,a0.jpg")))


def test_an_unrelated_table_matters_only_where_positions_are_required():
    write_drives(".", tagged=False)
    write_text("before/costs.csv", "item,price\nfuel,3")
    pair_list = write_text("list.csv", "before,after\na1,b1")
    assert list_nearest_pairs(pairs=pair_list) == [("a1.jpg", "b1.jpg")]
    with pytest.raises(PanochangeError, match=r"'item', 'price'.*`by_sequence`"):
        list_nearest_pairs()


@pytest.mark.parametrize("pattern", ["{}.json", "{}.jpg.json"])
def test_one_json_file_beside_each_image(pattern):
    write_drives(".", tagged=False)
    for n in range(4):
        for stem in (f"before/a{n}", f"after/b{n}"):
            point = {"type": "Point", "coordinates": offset_position(20 * n)}
            item = {"id": "123", "geometry": point, "compass_angle": 90 + n}
            write_text(pattern.format(stem), json.dumps(item))
    assert list_nearest_pairs() == PAIRED
    write_text(pattern.format("before/a0"), "{")
    plan = build_plan(Sources(BEFORE, AFTER))
    assert plan.reasons[plan.before[0].path] == "its JSON file is damaged"
    assert plan.before[1].fix.heading_deg == 91


@pytest.mark.parametrize("pattern", [r"D:\cards\{}\0001.jpg", "0001"])
def test_repeated_file_names_resolve_in_linear_time(pattern):
    def measure_resolution(count):
        frames = [DriveFrame(f"/d/{n}/0001.jpg", f"{n}/0001.jpg") for n in range(count)]
        resolver, start_s = ImageResolver(Path(), frames, Path("t.csv")), time.process_time()
        resolved = [resolver.resolve_image(pattern.format(n)) for n in range(count)]
        assert resolved == frames or all("may mean" in frame.error for frame in resolved)
        return time.process_time() - start_s

    assert measure_resolution(4000) < 24 * measure_resolution(500) + 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by_name": True, "by_sequence": True}, "`by_name` and `by_sequence` exclude"),
        ({"frame_spacing_m": float("nan")}, "`frame_spacing_m` must be finite"),
        ({"north": "up"}, "`north` must be one of"),
        ({"columns": ["picture=Foto"]}, "`columns` must be NAME=TITLE"),
    ],
)
def test_invalid_sources_are_refused(options, message):
    with pytest.raises(PanochangeError, match=message):
        list_nearest_pairs(**options)
