import numpy as np
import pytest
from pyproj import Geod

from panochange import PanochangeError
from panochange.survey.inputs.frames import DriveFrame, GpsFix
from panochange.survey.options import Sources
from panochange.survey.pairing import pair_by_position
from panochange.survey.planning import build_plan

from ...helpers.drives import HOME, create_panorama, offset_position, save_frame, write_drives
from .helpers import AFTER, BEFORE, list_nearest_pairs, write_text


def create_frames(prefix, positions):
    return [DriveFrame(f"{prefix}{n}", f"{prefix}{n}", GpsFix(*p)) for n, p in enumerate(positions)]


def test_candidates_are_the_nearest_along_the_ellipsoid():
    rng = np.random.default_rng(0)
    positions = [
        [offset_position(*p, (180, 70)) for p in rng.uniform(-80, 80, (60, 2))] for _ in range(2)
    ]
    plan = pair_by_position(
        create_frames("a", positions[0]), create_frames("b", positions[1]), 15, 0
    )
    expected = {}
    for n, position in enumerate(positions[0]):
        distances_m = [Geod(ellps="WGS84").inv(*position, *other)[2] for other in positions[1]]
        if near := [f"b{m}" for m in np.argsort(distances_m)[:3] if distances_m[m] <= 15.001]:
            expected[f"a{n}"] = near
    assert {p.before.name: [c.name for c in p.candidates] for p in plan.pairs} == expected


@pytest.mark.parametrize("noise_m", [0, 0.3, 0.8])
def test_a_stop_counts_once(noise_m):
    stop = np.random.default_rng(1).normal((20, 0), noise_m, (30, 2))
    drive = [offset_position(*p) for p in [(0, 0), (10, 0), *stop, (30, 0)]]
    plan = pair_by_position(create_frames("a", drive), create_frames("b", drive), 15, 1.5)
    first, second, stopped, last = (pair.before.name for pair in plan.pairs)
    assert (first, second, last) == ("a0", "a1", "a32")
    reasons = [plan.reasons.get(frame.path, "") for frame in plan.before]
    assert sum("standing still" in text and text.endswith(stopped) for text in reasons) == 29


def test_a_slow_walk_is_not_a_stop():
    walk = [offset_position(0.4 * n) for n in range(100)]
    plan = pair_by_position(create_frames("a", walk), create_frames("b", walk), 15, 1.5)
    assert np.diff([int(pair.before.name[1:]) for pair in plan.pairs]).max() * 0.4 < 3


@pytest.mark.parametrize(("width", "pairs"), [(256, 1), (170, 2)])
def test_only_perspective_photos_count_once_per_heading(width, pairs):
    for name, heading in (("before/0", 0), ("before/1", 90), ("after/0", 0), ("after/1", 90)):
        save_frame(f"{name}.jpg", create_panorama(0)[:, :width], HOME, heading)
    assert len(list_nearest_pairs()) == pairs


def test_names_pair_only_on_request():
    for name in ("1/a.jpg", "2/a.jpg", "x/b.jpg", "1/c.jpg", "2/c.jpg"):
        save_frame(f"before/{name}", create_panorama(0))
    for name in ("1/a.png", "2/A.jpg", "y/b.jpg", "c.jpg"):
        save_frame(f"after/{name}", create_panorama(0))
    with pytest.raises(PanochangeError, match=r"no GPS position.*by_sequence"):
        list_nearest_pairs()
    expected = [("1/a.jpg", "1/a.png"), ("2/a.jpg", "2/A.jpg"), ("x/b.jpg", "y/b.jpg")]
    assert list_nearest_pairs(by_name=True) == expected


def test_distant_drives_are_refused():
    save_frame("before/a.jpg", create_panorama(0), HOME)
    save_frame("after/a.jpg", create_panorama(0), offset_position(40))
    with pytest.raises(PanochangeError, match=r"40 m.*max_distance_m"):
        list_nearest_pairs()
    assert len(list_nearest_pairs(max_distance_m=50)) == 1


def write_rig(drive, camera_count, has_headings, pattern, is_reversed=False):
    """Write four positions of a rig on an eastward route. Return each file's position and view."""
    views = {}
    for n, camera in np.ndindex(4, camera_count):
        heading_deg = (360 * camera / camera_count + 180 * is_reversed) % 360
        name = pattern.format(n=n, camera="abcdef"[camera], serial=n * camera_count + camera)
        rgb = create_panorama(round(1000 * n + heading_deg))[:, :170]
        position = offset_position(10 * n, is_reversed)
        save_frame(f"{drive}/{name}", rgb, position, heading_deg if has_headings else None)
        views[name] = n, heading_deg
    return views


@pytest.mark.parametrize("camera_count", [4, 6])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_rig_pairs_the_cameras_that_face_the_same_way(camera_count, is_reversed):
    views0 = write_rig("before", camera_count, True, "{camera}/{n}.jpg")
    views1 = write_rig("after", camera_count, True, "{camera}/{n}.jpg", is_reversed)
    pairs = list_nearest_pairs()
    assert len(pairs) == 4 * camera_count
    assert all(views0[name0] == views1[name1] for name0, name1 in pairs)


@pytest.mark.parametrize("pattern", ["{camera}/{n}.jpg", "{n}_{camera}.jpg", "IMG_{serial}.jpg"])
def test_a_rig_without_headings_keeps_every_camera(pattern):
    views0 = write_rig("before", 4, False, pattern)
    views1 = write_rig("after", 4, False, pattern, is_reversed=True)
    pairs = build_plan(Sources(BEFORE, AFTER)).pairs
    assert len(pairs) == 16
    for before, candidates in pairs:
        assert views0[before.name] in [views1[candidate.name] for candidate in candidates]
        assert "serial" in pattern or candidates[0].name == before.name


def test_a_stop_of_a_perspective_camera_without_headings_counts_once():
    for n in range(5):
        rgb = create_panorama(0)[:, :170].copy()
        rgb[90:110, 30 * n : 30 * n + 20] = 0  # a passing car
        save_frame(f"before/{n}.jpg", rgb, offset_position(0.1 * n))
    save_frame("after/0.jpg", rgb, HOME)
    assert len(list_nearest_pairs()) == 1


def test_a_photo_that_faces_another_way_is_not_paired():
    for name, heading_deg in (("before/0", 10), ("before/1", 190), ("after/0", 20)):
        save_frame(f"{name}.jpg", create_panorama(0)[:, :170], HOME, heading_deg)
    plan = build_plan(Sources(BEFORE, AFTER))
    assert len(plan.pairs) == 1 and "faces the same way" in plan.reasons[plan.before[1].path]
    assert list_nearest_pairs(after_heading_offset_deg=180) == [("1.jpg", "0.jpg")]


def test_the_pandaset_rig_pairs_each_camera_with_itself(data_directory):
    header, *rows = (data_directory / "pandaset/photos.csv").read_text().splitlines()
    tables = {
        f"{side}_table": write_text(
            f"{side}.csv",
            "\n".join([header, *(r for n, r in enumerate(rows) if n // 6 % 2 == parity)]),
        )
        for parity, side in enumerate(("before", "after"))
    }
    directory = data_directory / "pandaset/photos"
    pairs = build_plan(Sources(directory, directory, crs="EPSG:32610", **tables)).pairs
    assert len(pairs) == 30
    for before, candidates in pairs:
        assert {candidate.directory_name for candidate in candidates} == {before.directory_name}


def test_a_pair_list_keeps_its_other_columns():
    write_drives(".")
    path = write_text("list.csv", "Site,Vorher,after,,note,note,\n007,a1,b2,x,y,z,")
    plan = build_plan(Sources(BEFORE, AFTER, pairs=path, columns=["before=Vorher"]))
    [(before, [after])] = plan.pairs
    expected = {"Site": "007", "column_4": "x", "note": "y", "note_6": "z"}
    assert plan.extra_cells == {(before.path, after.path): expected}
