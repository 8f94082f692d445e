"""`panochange review`, and the decisions that it stores."""

import json
import shutil
from pathlib import Path

import pytest

from panochange.results.located_changes import read_located_changes
from panochange.survey.decisions import read_decisions
from panochange.survey.review import merge_reviews
from panochange.survey.store import lock_directory

from ..helpers.drives import CHEAP, read_csv, read_directory
from ..helpers.reports import write_decision_file, write_reviewable_survey

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "format_v1"
VALID_ENTRY = {"id": "cbench", "property": "review", "value": None, "time": "2027-01-01T10:00Z"}


@pytest.fixture(autouse=True)
def reviewable_survey(run_cli):
    write_reviewable_survey(".")


def read_changes_by_id():
    return {change.id: change for change in read_located_changes("out")}


def encode_decision_file(**fields):
    return json.dumps({"format_version": 1, "decisions": [VALID_ENTRY | fields]})


def test_a_file_that_the_first_report_exported_is_merged(run_cli):
    stdout = run_cli("review", "out", DATA_DIRECTORY / "review" / "decisions.json").stdout
    assert "1 confirmed, 1 rejected, 2 not reviewed (2 of them transient)" in stdout
    changes = read_changes_by_id()
    assert (changes["cbench"].review, changes["cbench"].review_note) == ("confirmed", "=1+1 東京")
    assert changes["ctree"].review == "rejected"
    wall = changes["cwall"]
    assert (wall.class_before, wall.class_after, wall.transient) == ("vehicle", "vehicle", True)
    assert len(changes["cbench"].observations) == 2
    assert read_csv("out/located_changes.csv")[0]["review_note"] == "'=1+1 東京"
    assert not list(Path("out").glob("*-edited*"))


def test_merging_is_idempotent_and_independent_of_order(run_cli):
    anna = write_decision_file(
        "anna.json", ("cbench", "review", "confirmed", 1), ("cbench", "review_note", "new", 1)
    )
    ben = write_decision_file(
        "ben.json", ("cbench", "review", "rejected", 2), ("ctree", "review", "confirmed", 2)
    )
    shutil.copytree("out", "reversed")
    stdout = run_cli("review", "out", anna, ben).stdout
    assert "cbench  review: 'confirmed' -> 'rejected'" in stdout
    for path, expected_count in ((ben, 2), (anna, 2), (anna, 0)):
        assert merge_reviews("reversed", [path]).new_count == expected_count
    assert read_directory("reversed") == read_directory("out")
    bench = read_changes_by_id()["cbench"]
    assert (bench.review, bench.review_note) == ("rejected", "new")
    assert len(read_decisions("out/review.json")) == 4  # the superseded one too


def test_a_later_null_withdraws_a_review(run_cli):
    run_cli("review", "out", write_decision_file("a.json", ("cbench", "review", "confirmed", 1)))
    run_cli("review", "out", write_decision_file("b.json", ("cbench", "review", None, 2)))
    assert read_changes_by_id()["cbench"].review is None


def test_decisions_outlive_their_change_and_apply_when_it_returns(run_cli):
    path = write_decision_file("a.json", ("ctree", "review", "confirmed", 1))
    run_cli("review", "out", path)
    stored = Path("out/review.json").read_bytes()
    rerun = ("survey", "before", "after", "--out", "out", *CHEAP, "--overwrite")
    assert "no longer in the survey: 1" in run_cli(*rerun).stderr
    assert "ctree  review: 'confirmed'" in run_cli("review", "out", path).stdout
    assert Path("out/review.json").read_bytes() == stored
    write_reviewable_survey(".")
    assert read_changes_by_id()["ctree"].review == "confirmed"


def test_an_edited_table_is_kept(run_cli):
    with Path("out/located_changes.csv").open("a") as file:
        file.write("my own row\n")
    run_cli("review", "out", write_decision_file("a.json"))
    assert "my own row" in Path("out/located_changes-edited.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is not a decision file"),
        ("id,review\ncbench,confirmed\n", "choose Export, then Decisions"),
        ('{"type": "FeatureCollection", "format_version": 1}', "no key 'decisions'"),
        ("[1]", "is not a decision file"),
        ('{"format_version": 2, "decisions": []}', "newer panochange"),
        (encode_decision_file(value="maybe"), "'review' cannot be 'maybe'"),
        (encode_decision_file(property="latitude", value="1"), "'latitude' cannot be"),
        (encode_decision_file(property="review_note", value=[1]), "'review_note' cannot be [1]"),
        (encode_decision_file(time="2027-01-01T10:00"), "time zone"),
        (encode_decision_file(longitude=float("nan"), latitude=1), "must be degrees"),
    ],
)
def test_an_invalid_file_changes_nothing(run_cli_expecting_error, content, expected):
    valid = write_decision_file("valid.json", ("cbench", "review", "confirmed", 1))
    Path("invalid.json").write_text(content)
    expected_files = read_directory("out")
    message = run_cli_expecting_error("review", "out", valid, "invalid.json")
    assert "invalid.json" in message and expected in message
    assert read_directory("out") == expected_files


def test_errors_name_the_path_and_the_remedy(run_cli_expecting_error):
    path = write_decision_file("a.json")
    assert "missing.json: cannot be read" in run_cli_expecting_error(
        "review", "out", "missing.json"
    )
    released = shutil.copytree(DATA_DIRECTORY / "survey" / "finished", "released")
    assert "run the survey again" in run_cli_expecting_error("review", released, path)
    with lock_directory(Path("out")):
        assert "running" in run_cli_expecting_error("review", "out", path)
    Path("out/review.json").write_text("{")
    assert "repair it" in run_cli_expecting_error("review", "out", path)
    assert Path("out/review.json").read_text() == "{"


def test_a_missing_report_does_not_prevent_a_merge(run_cli):
    Path("out/report.html").unlink()
    path = write_decision_file("a.json", ("cbench", "review", "confirmed", 1))
    assert "report.html is missing" in run_cli("review", "out", path).stderr
    assert read_changes_by_id()["cbench"].review == "confirmed"
