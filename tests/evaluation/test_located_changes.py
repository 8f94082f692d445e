"""Scoring a survey's located changes against true changes."""

import csv
import json
from pathlib import Path

import pytest
import shapely
from pyproj import Proj

from panochange.datasets.drives import TrueChange, TruePose, write_drive_ground_truth
from panochange.errors import PanochangeError
from panochange.evaluation.located_changes import score_located_changes
from panochange.results.located_changes import LocatedChange, write_located_changes

PROJECTION = Proj(proj="aeqd", ellps="WGS84", lon_0=-70.6, lat_0=-33.4)


def convert_to_degrees(x, y):
    return PROJECTION(x, y, inverse=True)


def create_item(cls, name, x, y, **fields):
    longitude, latitude = convert_to_degrees(x, y)
    return cls(id=name, longitude=longitude, latitude=latitude, **{"kind": "added"} | fields)


def list_outcomes(scores):
    return {(match.record or match.truth).id: match.outcome for match in scores.matches}


def test_outcomes_and_scores_match_manual_counts(tmp_path):
    truths = [create_item(TrueChange, f"true{x}", x, 0) for x in (0, 10, 20, 30, 40)]
    write_drive_ground_truth(tmp_path, truths, [])
    records = [
        create_item(LocatedChange, "duplicate", 1.5, 0),
        create_item(LocatedChange, "a", 0, 0.5),
        create_item(LocatedChange, "b", 11, 0, kind="removed"),
        create_item(LocatedChange, "c", 20, -1.9),
        create_item(LocatedChange, "too far", 30, 2.1),
        create_item(LocatedChange, "transient", 40, 0, transient=True),
    ]
    scores = score_located_changes(tmp_path, records)
    assert list_outcomes(scores) == dict.fromkeys("abc", "true_positive") | {
        "duplicate": "duplicate",
        "too far": "false_positive",
        "true30": "false_negative",
        "true40": "false_negative",
    }
    assert (scores.precision, scores.recall, scores.duplicate_share) == (3 / 4, 3 / 5, 1 / 4)
    assert scores.median_position_error_m == pytest.approx(1, abs=0.01)
    assert scores.kind_accuracy == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "fields",
    [
        {"width_m": 0.3, "height_m": 0.4},
        {"route_distance_m": 16},
        {"passed": False},
        {"visible_frames_before": 3, "visible_frames_after": 0},
    ],
)
def test_changes_that_are_not_required_count_neither_way(tmp_path, fields):
    write_drive_ground_truth(tmp_path, [create_item(TrueChange, "a", 0, 0, **fields)], [])
    assert not score_located_changes(tmp_path, []).matches
    scores = score_located_changes(tmp_path, [create_item(LocatedChange, "b", 0, 0)])
    assert (list_outcomes(scores), scores.precision) == ({"b": "ignored"}, None)


def test_lasting_record_of_a_vehicle_or_without_a_position_is_a_false_positive(tmp_path):
    truths = [
        create_item(TrueChange, "car", 0, 0, transient=True),
        create_item(TrueChange, "a", 9, 0),
    ]
    write_drive_ground_truth(tmp_path, truths, [])
    records = [create_item(LocatedChange, "b", 0, 0), LocatedChange(id="c", kind="added")]
    assert score_located_changes(tmp_path, records).precision == 0


def test_matching_uses_footprints_and_subtracts_the_mean_gps_error(tmp_path):
    facade = shapely.LineString([convert_to_degrees(-5, 0), convert_to_degrees(5, 0)])
    poses = [
        TruePose("frame", convert_to_degrees(0, 0), convert_to_degrees(0, north_m), 0, 2)
        for north_m in (2, 6)
    ]
    write_drive_ground_truth(
        tmp_path, [create_item(TrueChange, "a", 0, 0, footprint=facade)], poses
    )
    scores = score_located_changes(tmp_path, [create_item(LocatedChange, "b", 4.5, 4)])
    assert scores.median_position_error_m == pytest.approx(4.5, abs=0.02)


def test_command_scores_a_survey_against_a_minimal_table(run_cli, run_cli_expecting_error):
    Path("town").mkdir()
    Path("town/true_changes.csv").write_text("Latitude;Longitude\n-33,4;-70,6\n-33,5;-70,6\n")
    write_located_changes("survey", [create_item(LocatedChange, "a", 1, 0)])
    assert "--predictions" in run_cli_expecting_error("evaluate", "town")
    assert "0.500" in run_cli("evaluate", "town", "--predictions", "survey", "--out", "out").stdout
    scores = json.loads(Path("out/scores.json").read_text())["methods"]["survey"]
    assert (scores["precision"], scores["recall"], scores["kind_accuracy"]) == (1, 0.5, None)
    rows = csv.DictReader(Path("out/matches.csv").read_text().splitlines())
    assert [row["outcome"] for row in rows] == ["true_positive", "false_negative"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("92000,437000,,", "line 2: 92000, 437000 is not in WGS 84"),
        ("4.5,52,maybe,", "transient is 'maybe'"),
        ("4.5,52,,,gone", "kind is 'gone'"),
        ("4.5,52,,POLYGON", "not valid WKT"),
    ],
)
def test_invalid_ground_truth_is_named(run_cli_expecting_error, row, message):
    Path("true_changes.csv").write_text(f"longitude,latitude,transient,footprint,kind\n{row}\n")
    write_located_changes("survey", [])
    assert message in run_cli_expecting_error("evaluate", ".", "--predictions", "survey")


@pytest.mark.parametrize("header", ["Longitude (°W),latitude,id", "lon,lat,width [cm]"])
def test_other_hemispheres_and_units_in_the_header_are_refused(tmp_path, header):
    (tmp_path / "true_changes.csv").write_text(f"{header}\n70.6,33.4,40\n", "utf-8")
    with pytest.raises(PanochangeError, match="write signed degrees, and meters"):
        score_located_changes(tmp_path, [])
