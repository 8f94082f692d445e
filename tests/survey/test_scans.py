import csv
import json
import shutil
from dataclasses import replace

import laspy
import numpy as np
import pytest
from pyproj import Transformer

from panochange import ChangeMap, PanochangeError, read_cloud
from panochange.images.settings import Settings
from panochange.labels import PointLabel
from panochange.survey.options import Sources
from panochange.survey.run import estimate_survey, survey
from panochange.survey.scans import comparison
from panochange.survey.scans.options import ScanOptions, is_scan_source

from ..helpers.scans import BIN, YARD, Box, build_street, sample_boxes, write_las, write_ply

CRS = "EPSG:32631"
ORIGIN = np.array([500_040.0, 5_000_000.0, 80.0])  # x is on a border of the tile grid
BORDER_KIOSK = Box((-1, 6.2, 0), (1, 7.2, 2.5))
REMOVED_BIN = Box((-25.4, -7.3, 0), (-24.6, -6.5, 1.2))
FILE_DRIFTS_M = np.array([[0.1, -0.15, 0.2], [0, 0.1, -0.15], [-0.2, 0, 0.1]])


def write_later_file(directory, index, boxes):
    """Write one of three files, whose borders differ from the tiles' and whose drifts differ."""
    xyz = sample_boxes([*build_street(72), *boxes], 1, per_m2=40).xyz
    xyz = xyz[((xyz[:, 0] + 36) // 24).clip(0, 2) == index]
    write_las(directory / f"{index}.laz", xyz + ORIGIN + FILE_DRIFTS_M[index], crs=CRS)


def run_survey(directory, **keywords):
    sources = Sources(directory / "2019.laz", directory / "2024")
    keywords = {"result_width": 128, "scan_options": ScanOptions("c2c")} | keywords
    return survey(sources, directory / "out", **keywords)


@pytest.fixture(scope="module")
def finished_survey(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    earlier = sample_boxes([*build_street(72), REMOVED_BIN], per_m2=40)
    write_las(directory / "2019.laz", earlier.xyz + ORIGIN, crs=CRS)
    for index in range(3):
        write_later_file(directory / "2024", index, [BORDER_KIOSK])
    return directory, run_survey(directory)


@pytest.fixture
def survey_copy(finished_survey, tmp_path):
    return shutil.copytree(finished_survey[0], tmp_path / "copy")


@pytest.fixture
def compared_tiles(monkeypatch):
    """The tiles that are compared during the test."""
    tiles, compare_tile = [], comparison.compare_tile
    monkeypatch.setattr(
        comparison, "compare_tile", lambda task: tiles.append(task.tile) or compare_tile(task)
    )
    return tiles


@pytest.fixture
def yard_sources(tmp_path):
    """Two small PLY files without a reference system."""
    for name, boxes, seed in (("a.ply", YARD, 0), ("b.ply", [*YARD, BIN], 1)):
        x, y, z = sample_boxes(boxes, seed, per_m2=40).xyz.T
        write_ply(tmp_path / name, x=x, y=y, z=z)
    return Sources(tmp_path / "a.ply", tmp_path / "b.ply")


def test_each_object_is_one_located_change_despite_drift_and_tile_border(finished_survey):
    directory, summary = finished_survey
    kiosk, removed_bin = sorted(summary.changes, key=lambda change: change.kind)
    assert (kiosk.kind, removed_bin.kind, kiosk.observation_count) == ("added", "removed", 2)
    np.testing.assert_allclose(kiosk.xyz - ORIGIN, (0, 6.7, 0), atol=0.15)
    np.testing.assert_allclose((kiosk.width_m, kiosk.height_m), (2, 2.5), atol=0.2)
    features = json.loads((directory / "out/located_changes.geojson").read_bytes())["features"]
    [feature] = [each for each in features if each["properties"]["kind"] == "removed"]
    xy = Transformer.from_crs(4326, CRS, always_xy=True).transform(
        *feature["geometry"]["coordinates"]
    )
    np.testing.assert_allclose(xy - ORIGIN[:2], (-25, -6.9), atol=0.15)
    assert (feature["properties"]["source"], feature["properties"]["transient"]) == ("scans", False)


def test_observations_crops_and_plan_view_exist(finished_survey):
    output_directory, summary = finished_survey[0] / "out", finished_survey[1]
    results = {row["result"] for row in summary.rows}
    for change in summary.changes:
        assert (output_directory / change.crop_before).exists()
        observation = change.observations[0]
        assert observation.result in results
        mask = ChangeMap.load(output_directory / observation.result).mask
        left, top, right, bottom = np.rint(np.multiply(observation.box, (128, 64) * 2)).astype(int)
        assert np.tile(mask, 2)[top:bottom, left:right].mean() > 0.3
    assert len(list(output_directory.glob("results/*/plan.png"))) == 2
    assert (output_directory / "report.html").read_text("utf-8").count("/plan.png") == 2
    assert not list(output_directory.rglob("*.cell"))


def test_labeled_files_keep_input_tiling_and_coordinates(finished_survey):
    directory = finished_survey[0]
    for index, drift_m in enumerate(FILE_DRIFTS_M):
        labeled = laspy.read(directory / f"out/t1-labelled/{index}.laz")
        np.testing.assert_array_equal(labeled.xyz, laspy.read(directory / f"2024/{index}.laz").xyz)
        xyz = labeled.xyz - ORIGIN - drift_m
        is_kiosk, labels = BORDER_KIOSK.contains(xyz), np.asarray(labeled.change_label)
        is_elevated = is_kiosk & (xyz[:, 2] > 0.4)
        assert (labels[is_elevated] == PointLabel.ADDED).sum() >= 0.9 * is_elevated.sum()
        assert (labels[~is_kiosk] == PointLabel.UNCHANGED).mean() > 0.995
    assert (directory / "out/t0-labelled.laz").exists()


def test_rerun_of_copied_survey_compares_nothing(finished_survey, survey_copy, compared_tiles):
    summary = run_survey(survey_copy)
    assert not compared_tiles and summary.reused_count == len(summary.rows)
    assert summary.changes == finished_survey[1].changes


def test_interrupted_survey_resumes(finished_survey, survey_copy, compared_tiles, monkeypatch):
    shutil.rmtree(survey_copy / "out")
    compare_tile = comparison.compare_tile

    def interrupt_second_tile(task):
        if compared_tiles:
            raise KeyboardInterrupt
        return compare_tile(task)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(comparison, "compare_tile", interrupt_second_tile)
        run_survey(survey_copy)
    with (survey_copy / "out/pairs.csv").open(encoding="utf-8") as file:
        assert {row["status"] for row in csv.DictReader(file)} == {"ok", "pending"}
    assert run_survey(survey_copy).changes == finished_survey[1].changes
    assert len(compared_tiles) == 2


def test_replaced_file_recomputes_only_its_tiles(survey_copy, compared_tiles):
    run_survey(survey_copy)  # records the copy's paths
    write_later_file(survey_copy / "2024", 0, [REMOVED_BIN])
    expected = laspy.read(survey_copy / "out/t1-labelled/2.laz").change_score
    assert [change.kind for change in run_survey(survey_copy).changes] == ["added"]
    assert len(compared_tiles) == 1
    labeled = laspy.read(survey_copy / "out/t1-labelled/2.laz")
    np.testing.assert_array_equal(labeled.change_score, expected)


def test_other_settings_require_overwrite(yard_sources, tmp_path):
    output_directory, settings = tmp_path / "out", Settings(ignore="furniture")
    [change] = survey(yard_sources, output_directory, result_width=64).changes
    assert change.longitude is None and change.class_after == "furniture"
    assert (
        read_cloud(output_directory / "t1-labelled.ply").fields["scalar_change_label"] == 1
    ).any()
    with pytest.raises(PanochangeError, match="differs in its settings"):
        survey(yard_sources, output_directory, settings, result_width=64)
    assert not survey(
        yard_sources, output_directory, settings, result_width=64, overwrite=True
    ).changes
    assert len(list(output_directory.glob("results/*"))) == 1


def test_large_offset_fails_tile_until_it_is_given(yard_sources, tmp_path):
    x, y, z = read_cloud(yard_sources.after).xyz.T
    write_ply(yard_sources.after, x=x + 3, y=y, z=z + 40)
    [problem] = survey(yard_sources, tmp_path / "out", result_width=64).problems
    assert "`offset_m` -3.00 0.00 -40.00" in problem and str(tmp_path) not in problem
    options = ScanOptions(offset_m=(-3, 0, -40))
    [change] = survey(yard_sources, tmp_path / "out", result_width=64, scan_options=options).changes
    np.testing.assert_allclose(change.xyz, (3.4, -2.6, 0), atol=0.1)


def test_cluster_gives_same_changes(yard_sources, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = survey(yard_sources, tmp_path / "local", result_width=64).changes
    with distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        summary = survey(yard_sources, tmp_path / "cluster", result_width=64, scheduler=address)
    assert summary.changes == expected and len(expected) == 1


def test_dry_run_estimates_cost_and_writes_nothing(yard_sources, tmp_path):
    summary = estimate_survey(yard_sources, tmp_path / "out", result_width=64)
    assert [row["status"] for row in summary.rows] == ["pending"]
    assert summary.estimated_bytes > 100_000 and not (tmp_path / "out").exists()


def test_invalid_inputs_are_rejected(yard_sources, tmp_path):
    far_path = write_las(tmp_path / "far.laz", sample_boxes(YARD, per_m2=5).xyz + 900)
    for sources, settings, message in (
        (replace(yard_sources, after=far_path), Settings(), "do not overlap"),
        (replace(yard_sources, after=tmp_path / "missing.laz"), Settings(), "no such file"),
        (replace(yard_sources, after=yard_sources.after.parent.parent), Settings(), "only one"),
        (replace(yard_sources, by_name=True), Settings(), "`by_name` True applies only to images"),
        (yard_sources, Settings("fast"), "`method` fast applies only to images"),
        (yard_sources, Settings(threshold=0), "`threshold` must be"),
    ):
        with pytest.raises(PanochangeError, match=message):
            survey(sources, tmp_path / "out", settings)


def test_position_table_and_photo_directory_are_not_scans(tmp_path):
    for name in ("drive.csv", "scan.laz", "0.jpg", "1.jpg"):
        (tmp_path / name).touch()
    assert is_scan_source(tmp_path / "scan.laz")
    assert not is_scan_source(tmp_path / "drive.csv") and not is_scan_source(tmp_path)


def test_command_accepts_clouds_with_crs_and_point_method(run_cli, yard_sources, tmp_path):
    arguments = ("--crs", "EPSG:28992", "--method", "c2c", "--result-width", 64, "--out", "out")
    run_cli("survey", "a.ply", "b.ply", *arguments)
    [feature] = json.loads((tmp_path / "out/located_changes.geojson").read_bytes())["features"]
    assert feature["geometry"]["coordinates"] == pytest.approx([3.31, 47.97], abs=0.01)
