"""`evaluate` on point cloud datasets."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import panochange
from panochange.clouds.cloud import Cloud
from panochange.clouds.io.reading import read_cloud_pair
from panochange.datasets.shrec import read_scenes
from panochange.errors import PanochangeError
from panochange.evaluation import scene_evaluator, scenes
from panochange.evaluation.method_selection import select_methods
from panochange.evaluation.object_map import ObjectMap
from panochange.evaluation.sample_results import Prediction
from panochange.labels import SHREC_LABELS, DepthChange, ObjectLabel
from panochange.objects.methods import ObjectPrediction

from ..helpers.datasets import (
    BOX_POSITIONS,
    LIST_DIRECTORY,
    compute_difference,
    sample_street,
    save_image,
    write_cloud,
    write_list,
)

MAP_ORIGIN = np.array([86_000.0, 437_000.0, 2.0])
POSITIONS = BOX_POSITIONS + MAP_ORIGIN
FORMAT_V1 = Path(__file__).parents[1] / "data/format_v1/evaluation"


def threshold_difference(rgb0, rgb1):
    return compute_difference(rgb0, rgb1) > 0.15


def predict_everything(rgb0, rgb1):
    return np.ones(rgb0.shape[:2])


@pytest.fixture(scope="module")
def shrec(tmp_path_factory):
    """SHREC's real layout: one test box per label, and a second scene with an empty list."""
    root = tmp_path_factory.mktemp("shrec")
    for epoch, year in enumerate(("2016", "2020")):
        xyz, rgb = sample_street(epoch)
        write_cloud(root / year / "3_AB.laz", xyz + MAP_ORIGIN, rgb)
        (root / year / "4_CD.laz").touch()
    write_list(root / LIST_DIRECTORY.format("test") / "3_AB_AB.csv", POSITIONS, SHREC_LABELS)
    write_list(root / LIST_DIRECTORY.format("test") / "4_CD_CD.csv", POSITIONS[:0], [])
    write_list(root / LIST_DIRECTORY.format("train") / "3_AB_AB.csv", POSITIONS[:1], ["added"])
    return root


@pytest.fixture(scope="module")
def shrec_with_photos(shrec, tmp_path_factory):
    """The same scene, with panoramas from a pitched and rolled camera."""
    root = tmp_path_factory.mktemp("photos") / "dataset"
    shutil.copytree(shrec, root, ignore=shutil.ignore_patterns("4_*", "*_train"))
    position = (MAP_ORIGIN + np.array([0, -3, 2])).tolist()
    pose = {"at": position, "heading_deg": 70, "pitch_deg": 12, "roll_deg": -9}
    (root / "poses").mkdir()
    (root / "poses/3.json").write_text(json.dumps({"format_version": 1, "t0": pose, "t1": pose}))
    clouds = [Cloud(xyz + MAP_ORIGIN, np.uint8(rgb)) for xyz, rgb in map(sample_street, (0, 1))]
    t0, t1 = (panochange.project(cloud, width=512, **pose).rgb for cloud in clouds)
    is_box = (np.ptp(t0, axis=2) > 100) | (np.ptp(t1, axis=2) > 100)
    for name, pixels in {"t0": t0, "t1": t1, "mask": threshold_difference(t0, t1) & is_box}.items():
        save_image(root / "photos" / name / "3.png", pixels)
    return root


def test_maps_and_labels_convert_both_ways():
    object_index = np.repeat([0, 1, 2, 3, 4, -1], 4)
    depth_change = np.repeat([0, DepthChange.REMOVED, DepthChange.ADDED, 0, 0, 0], 4)
    depth_change[14:16] = DepthChange.ADDED
    object_map = ObjectMap(object_index, depth_change)
    mask = (object_index > 0) & ((object_index != 3) | (depth_change == DepthChange.ADDED))
    prediction = Prediction.from_mask(mask)
    assert object_map.derive_labels(prediction, 6, use_depth=True) == list(ObjectLabel)
    assert object_map.derive_labels(prediction, 5) == ["nochange", *["change"] * 4]
    with_kinds = Prediction(mask, mask, object_index != 3, None, np.repeat([0, 2, 1, 0, 3, 0], 4))
    expected = ["nochange", "removed", "added", "unknown", "color_change"]
    assert object_map.derive_labels(with_kinds, 5) == expected
    rasterized = object_map.rasterize_labels([*SHREC_LABELS[:4], "unknown"])
    assert rasterized.mask[::4].tolist() == [False, True, True, True, False, False]
    assert rasterized.valid[::4].tolist() == [True, True, True, True, False, False]


def test_command_reads_each_scene_once_and_writes_format_1(run_cli, shrec, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        scene_evaluator,
        "read_cloud_pair",
        lambda *args, **options: calls.append(args) or read_cloud_pair(*args, **options),
    )
    # Out of order, with one row wrong and one missing.
    write_list(tmp_path / "saved.csv", POSITIONS[3::-1] + 0.01, ["added", *SHREC_LABELS[2::-1]])
    options = "--method", "range", "--method", "always-nochange", "--predictions", "saved.csv"
    content = json.loads(run_cli("evaluate", shrec, *options, "--json", "--out", "out").stdout)
    rows = content["methods"]
    assert len(calls) == 1
    expected_oa = {"range": 1, "always-nochange": 0.2, "saved": 0.6}
    assert {name: row["oa"] for name, row in rows.items()} == expected_oa
    assert rows["range"]["f1"] > 0.7
    assert (rows["always-nochange"]["f1"], rows["saved"]["precision"]) == (0, 1)
    assert all((tmp_path / "out" / name).exists() for name in ("confusion.png", "scores.md"))

    released = json.loads((FORMAT_V1 / "scores.json").read_text())
    assert content.keys() == released.keys()
    assert all(row.keys() >= released["methods"]["range"].keys() for row in rows.values())
    for name in ("pairs.csv", "objects.csv"):
        headers = [
            (path / name).read_text().splitlines()[0] for path in (FORMAT_V1, tmp_path / "out")
        ]
        assert headers[0] == headers[1]


def test_synthetic_shrec_with_inverted_axis_offset_and_misspelled_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def convert_to_y_down(xyz):
        return xyz[:, [0, 2, 1]] * (1, -1, 1)

    for epoch, date in enumerate("ab"):
        xyz, rgb = sample_street(epoch)
        offset_m = np.array([0, 0.4, 0.4]) * epoch
        write_cloud(tmp_path / f"time_{date}/1.las", convert_to_y_down(xyz + offset_m), rgb)
    labels = ["nohcange", "reomved", "adeed", "changee", "color_change"]
    path = tmp_path / "labeled_point_lists_train_syn/1.csv"
    write_list(path, convert_to_y_down(BOX_POSITIONS), labels)
    result = panochange.evaluate(tmp_path, [threshold_difference, "range"])
    assert result.methods["threshold_difference"].objects.changed_mcc == 1
    assert result.methods["range"].objects.oa == 1
    assert "train lists" in " ".join(result.list_notes())
    assert max(map(len, str(result).splitlines())) <= 80
    assert "\u2026" not in str(result)  # no cell is truncated


@pytest.mark.parametrize(
    ("rotation", "scale", "option", "value"),
    [([[-1, 0, 0], [0, 0, 1], [0, 1, 0]], 1, "--up", "y"), (np.eye(3), 1000, "--unit", "mm")],
)
def test_y_up_or_millimeter_clouds_need_the_option(
    run_cli_expecting_error, tmp_path, rotation, scale, option, value
):
    root, transform = tmp_path / "set", np.multiply(rotation, scale)
    for epoch, year in enumerate(("2016", "2020")):
        xyz, rgb = sample_street(epoch)
        write_cloud(root / year / "1.las", xyz @ transform, rgb)
    list_path = root / LIST_DIRECTORY.format("test") / "1.csv"
    write_list(list_path, BOX_POSITIONS @ transform, SHREC_LABELS)
    command = "evaluate", root, "--method", "range"
    assert f"set {option} to {value}" in run_cli_expecting_error(*command)
    result = panochange.evaluate(root, "range", **{option.lstrip("-"): value})
    assert result.methods["range"].objects.oa == 1


def test_photos_with_a_full_pose_give_image_methods_two_rows(shrec_with_photos):
    root = shrec_with_photos
    saved = [root / "photos/mask", root / "labeled_point_lists_test"]
    result = panochange.evaluate(root, [threshold_difference], predictions=saved)
    rows = result.methods
    assert list(rows)[:3] == ["threshold_difference", "threshold_difference on scans", "mask"]
    assert [row.objects.changed_mcc for row in rows.values()] == [1, 1, 1, 1]
    assert rows["mask"].pixels.f1 == 1
    assert rows["threshold_difference on scans"].pixels.recall > 0.9
    assert rows["labeled_point_lists_test"].pixels.f1 > 0.7


def test_trivial_predictions_score_low_on_objects(shrec_with_photos):
    result = panochange.evaluate(shrec_with_photos, [predict_everything, "always-nochange"])
    for scores in (*result.methods.values(), result.baseline):
        assert scores.objects.changed_mcc == 0
        assert scores.objects.miou < 0.05


def test_fused_finds_the_repainted_box_without_scan_color(shrec_with_photos):
    result = panochange.evaluate(shrec_with_photos, ["geometric", "fused"], color=False)
    geometric, fused = (result.results[name][0].objects for name in result.methods)
    assert [item.predicted for item in geometric] == [*SHREC_LABELS[:4], "nochange"]
    assert [item.predicted for item in fused] == list(SHREC_LABELS)


def test_fused_is_a_default_only_with_posed_photos(shrec, shrec_with_photos):
    for root in (shrec, shrec_with_photos):
        names = [entry.name for entry in select_methods([], [], [], read_scenes(root))]
        assert ("fused" in names) == (root == shrec_with_photos)
    with pytest.raises(PanochangeError, match="fused: needs photos and poses"):
        panochange.evaluate(shrec, "fused")


def test_training_objects_are_excluded_from_the_test_score(shrec, monkeypatch):
    def predict_added(scene, positions):
        return [ObjectPrediction(ObjectLabel.ADDED, 1.0)] * len(positions)

    predict_added.find_training_objects = lambda scene, positions: np.ones(len(positions), bool)
    monkeypatch.setattr(scenes, "load_object_method", lambda *_: predict_added)
    row = panochange.evaluate(shrec, "siam-vfe", split="train").serialize()["methods"]["siam-vfe"]
    assert (row["oa"], row["training_data"]["oa"]) == (None, 1)


def test_scene_without_visible_objects_has_no_pixel_score(shrec, tmp_path):
    root = shutil.copytree(shrec, tmp_path / "empty")
    path = root / LIST_DIRECTORY.format("test") / "3_AB_AB.csv"
    write_list(path, POSITIONS[:1] + np.array([0, -6, 0]), ["added"])
    result = panochange.evaluate(root, "range")
    assert (result.methods["range"].pixels, result.methods["range"].objects.oa) == (None, 0)
    assert str(result).splitlines()[3].split()[:4] == ["range", "-", "-", "-"]


def test_each_weights_file_selects_its_method(shrec, tmp_path):
    methods = {"a": "siam-vfe", "b": "siam-kpconv", "c": "fast", "d": "fast"}
    for name, method in methods.items():
        header = {"panochange": json.dumps({"format_version": 1, "method": method})}
        save_file({"weight": np.zeros(1)}, tmp_path / name, header)
    entries = select_methods(
        ["siam-kpconv", "plain"], [tmp_path / n for n in methods], [], read_scenes(shrec)
    )
    assert [(entry.name, entry.path and entry.path.name) for entry in entries] == [
        ("siam-kpconv", "b"),
        ("plain", None),
        ("siam-vfe", "a"),
        ("fast (c)", "c"),
        ("fast (d)", "d"),
    ]


def test_labels_of_other_objects_are_refused(shrec, tmp_path):
    write_list(tmp_path / "saved.csv", BOX_POSITIONS, SHREC_LABELS)
    with pytest.raises(PanochangeError, match="labels none of the dataset's objects"):
        panochange.evaluate(shrec, predictions=tmp_path / "saved.csv")
