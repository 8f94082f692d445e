"""The simulated streets: file layout, ground truth and variation."""

import csv
import json
from collections import Counter
from pathlib import Path

import laspy
import numpy as np
import pytest
from PIL import Image
from scipy.spatial import cKDTree

from panochange.geometry.camera import Camera
from panochange.geometry.pose import build_rotation_matrix
from panochange.labels import SHREC_LABELS
from panochange.simulation.dataset import simulate
from panochange.simulation.scene import SimulatedScene
from panochange.simulation.street import LABEL_WEIGHTS, sample_labels

SEED, WIDTH = 1, 256


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulation") / "straße 1"
    return directory, simulate(directory, 1, SEED, classes="equal", width=WIDTH)


@pytest.fixture(scope="module")
def scans(dataset):
    return [laspy.read(dataset[0] / name) for name in ("2016/0_SIMA.laz", "2020/0_SIMB.laz")]


def read_object_rows(directory, split="*"):
    """Return the rows of the object lists, in the order of their numbers."""
    paths = directory.glob(f"labeled_point_lists_{split}/2016-2020/0_SIMA_SIMB.csv")
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    return sorted(rows, key=lambda row: int(row["name"].removeprefix("Point #")))


def get_position(row):
    return np.array([float(row[axis]) for axis in "xyz"])


def test_the_layout_is_that_of_shrec(dataset, scans):
    directory, counts = dataset
    rows = read_object_rows(directory)
    assert list(rows[0]) == ["name", "x", "y", "z", "classification"]
    assert Counter(row["classification"] for row in rows) == counts
    assert len(read_object_rows(directory, "test")) == round(len(rows) / 5)
    for las in scans:
        assert 400_000 < las.y.min() < 450_000
        assert las.red.max() > 255
    shapes = {np.asarray(Image.open(path)).shape[:2] for path in directory.glob("photos/*/0.*")}
    assert shapes == {(WIDTH // 2, WIDTH)}
    assert set(np.unique(Image.open(directory / "photos/mask/0.png"))) == {0, 255}


def test_benchmark_scene_is_unchanged(dataset, scans):
    """Published scores depend on these streets. An edit that changes them must make them harder."""
    rows = read_object_rows(dataset[0])
    labels = "".join(str(SHREC_LABELS.index(row["classification"])) for row in rows)
    assert labels == "13010102414212243033433420"
    assert get_position(rows[0]) == pytest.approx((93030.247, 440254.745, 15.406), abs=0.002)
    assert [len(las) for las in scans] == pytest.approx([659_407, 681_108], rel=0.001)


def test_a_seed_gives_the_same_scan_again(scans):
    scene = SimulatedScene(SEED, 0, "equal")
    repeated = scene.simulate_scan(1)
    assert abs(scene.transform_to_map(repeated.xyz, 1) - scans[1].xyz).max() < 0.001
    assert (repeated.rgb[:, 0] == scans[1].red // 257).all()


def test_added_and_removed_objects_exist_in_one_scan(dataset, scans):
    point_counts = Counter()
    for row in read_object_rows(dataset[0]):
        offsets = (las.xyz - get_position(row) for las in scans)
        counts = [
            ((np.hypot(*o[:, :2].T) < 0.2) & (abs(o[:, 2] - 0.7) < 0.5)).sum() for o in offsets
        ]
        point_counts[row["classification"]] += np.array(counts)
    assert point_counts["removed"][0] > 20 * point_counts["removed"][1]
    assert point_counts["added"][1] > 20 * point_counts["added"][0]
    assert point_counts["nochange"].min() > 100


def test_the_photo_and_the_scan_agree_at_the_written_pose(dataset, scans):
    pose = json.loads((dataset[0] / "poses/0.json").read_text())
    for date, las in enumerate(scans):
        position, heading_deg = pose[f"t{date}"]["at"], pose[f"t{date}"]["heading_deg"]
        photo = np.asarray(Image.open(dataset[0] / f"photos/t{date}/0.jpg"))
        vectors = (las.xyz - position) @ build_rotation_matrix(heading_deg)
        near = (abs(vectors[:, 1]) < 5) & (abs(vectors[:, 0]) > 3)
        x, y = Camera().project(vectors[near], photo.shape)
        agreement = [
            np.corrcoef(photo[y.astype(int), (x + shift).astype(int) % WIDTH, 1], las.green[near])
            for shift in range(-3, 4)
        ]
        assert np.argmax(agreement, axis=0)[0, 1] == 3
        assert agreement[3][0, 1] > 0.5


def test_density_varies_a_hundredfold(scans):
    xyz = scans[0].xyz
    radius_m, _ = cKDTree(xyz, balanced_tree=False).query(xyz[::200], [10])
    sparse, dense = np.percentile(radius_m**-2, (0.5, 99.5))
    assert dense > 100 * sparse


def test_each_date_has_its_own_conditions(monkeypatch):
    monkeypatch.setattr("panochange.simulation.street.Street.build_block", lambda *_: [])
    monkeypatch.setattr("panochange.simulation.street.Street.build_end_row", lambda *_: None)
    directions = Counter()
    for index in range(30):
        first, second = SimulatedScene(5, index, "shrec").acquisitions
        assert 0.02 <= np.linalg.norm(first.origin - second.origin) <= 0.1
        assert first.route.lane_m != second.route.lane_m
        assert (first.lighting.sun_direction != second.lighting.sun_direction).all()
        assert (first.lighting.gain != second.lighting.gain).all()
        directions[first.route.direction * second.route.direction] += 1
    assert min(directions[1], directions[-1]) > 5


@pytest.mark.parametrize("classes", LABEL_WEIGHTS)
def test_labels_are_drawn_in_the_chosen_shares(classes):
    rng = np.random.default_rng(0)
    drawn = Counter(label for _ in range(100) for label in sample_labels(rng, classes))
    expected = np.divide(LABEL_WEIGHTS[classes], sum(LABEL_WEIGHTS[classes]))
    assert [drawn[label] / drawn.total() for label in SHREC_LABELS] == pytest.approx(
        expected, abs=0.005
    )


def test_without_change_the_truth_is_empty():
    scene = SimulatedScene(SEED, 0, "none")
    t0, t1, mask = scene.render_photos(64)
    assert {item.label for item in scene.objects} == {None, "nochange"}
    assert not mask.any()
    assert abs(t0.astype(int) - t1).mean() > 5


@pytest.mark.parametrize("name", ["simulation.json", "poses/0.json"])
def test_metadata_is_identical_to_format_1(dataset, name):
    expected = Path(__file__).parents[1] / "data/format_v1/simulation" / name
    assert (dataset[0] / name).read_text() == expected.read_text()
