"""Finished results and edited tables are never lost."""

import json
import shutil
from pathlib import Path

import pytest

from panochange import ChangeMap
from panochange.survey.inputs.frames import DriveFrame, GpsFix
from panochange.survey.pairing import PairCandidates
from panochange.survey.store import build_result_name

from ..helpers.drives import CHEAP, read_csv, read_directory, write_drives

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "data" / "format_v1" / "survey"
FORMAT_1_OPTIONS = ("--method", "fast", "--ignore", "person")
SURVEY = ("survey", "before", "after", "--out")


@pytest.fixture
def format_1_surveys(run_cli):
    """Copies two drives, and a finished and an interrupted survey that release 0.1.0 wrote."""
    shutil.copytree(FORMAT_1_DIRECTORY, ".", dirs_exist_ok=True)


def read_result_files(output_directory):
    """Return the results' files, without the records, whose stamps change after a copy."""
    files = read_directory(Path(output_directory, "results"))
    return {path: content for path, content in files.items() if path.name != "pair.json"}


@pytest.mark.usefixtures("format_1_surveys")
def test_a_finished_format_1_survey_opens_without_recomputation(run_cli, monkeypatch):
    monkeypatch.delattr("panochange.survey.execution.Detector")
    expected_rows, expected_files = read_csv("finished/pairs.csv"), read_result_files("finished")
    for _ in range(2):  # before and after its manifest is upgraded
        assert "(3 from an earlier run)" in run_cli(*SURVEY, "finished", *FORMAT_1_OPTIONS).stdout
        rows = read_csv("finished/pairs.csv")
        assert all(old.items() <= new.items() for old, new in zip(expected_rows, rows, strict=True))
        assert read_result_files("finished") == expected_files
    assert len(ChangeMap.load(Path("finished", rows[0]["result"])).regions) == 3
    assert not list(Path("finished").glob("*edited*"))


@pytest.mark.usefixtures("format_1_surveys")
def test_an_interrupted_format_1_survey_resumes_and_reports_the_newer_weights(run_cli):
    expected_files = read_result_files("interrupted")
    output = run_cli(*SURVEY, "interrupted", *FORMAT_1_OPTIONS)
    assert "(2 from an earlier run): 3 ok" in output.stdout
    assert "the remaining 1 use newer weights" in output.stderr
    assert expected_files.items() < read_result_files("interrupted").items()
    assert not list(Path("interrupted").glob("*edited*"))
    output = run_cli(*SURVEY, "interrupted", *FORMAT_1_OPTIONS, "--overwrite")
    assert "(1 from an earlier run): 3 ok" in output.stdout and "weights" not in output.stderr
    assert len(list(Path("interrupted/results").iterdir())) == 3


@pytest.mark.usefixtures("format_1_surveys")
def test_a_format_1_survey_with_other_settings_is_refused(run_cli_expecting_error):
    expected_files = read_result_files("finished")
    assert "settings" in run_cli_expecting_error(*SURVEY, "finished", "--method", "fast")
    assert read_result_files("finished") == expected_files


@pytest.mark.usefixtures("format_1_surveys")
def test_notes_in_a_format_1_table_are_kept(run_cli):
    path = Path("finished/pairs.csv")
    path.write_text(path.read_text().rstrip() + "send a crew\n")
    run_cli(*SURVEY, "finished", *FORMAT_1_OPTIONS)
    assert read_csv("finished/pairs-edited.csv")[-1]["note"] == "send a crew"


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
@pytest.mark.parametrize("missing", ["after", "after/b1.jpg"])
def test_results_survive_missing_inputs(run_cli, run_cli_expecting_error, missing, options):
    write_drives(".", 2)
    rows = "".join(f"before/a{index}.jpg,after/b{index}.jpg\n" for index in range(2))
    Path("list.csv").write_text(f"before,after\n{rows}")
    command = ("survey", "--pairs", "list.csv", "--out", "out", *CHEAP)
    run_cli(*command)
    expected_files = read_result_files("out")
    Path(missing).rename("unmounted")
    assert "earlier result is kept" in run_cli_expecting_error(*command, *options)
    assert read_result_files("out") == expected_files
    Path("unmounted").rename(missing)
    assert "(2 from an earlier run)" in run_cli(*command).stdout


def test_a_result_is_kept_if_its_replacement_fails(run_cli, run_cli_expecting_error):
    write_drives(".", 2)
    run_cli(*SURVEY, "out", *CHEAP)
    expected_files, content = read_result_files("out"), Path("after/b1.jpg").read_bytes()
    Path("after/b1.jpg").write_bytes(content[: len(content) // 2])
    run_cli_expecting_error(*SURVEY, "out", *CHEAP)
    assert read_result_files("out") == expected_files


@pytest.mark.parametrize("name", ["pairs.csv", "located_changes.csv", "changes.geojson"])
def test_each_edited_version_of_a_table_is_kept(run_cli, name):
    write_drives(".", 1)
    run_cli(*SURVEY, "out", *CHEAP)
    path = Path("out", name)
    for suffix, options in (("-edited", ()), ("-edited-2", ("--overwrite",))):
        path.write_text(edited_text := path.read_text() + f"note{suffix}")
        copy_path = path.with_stem(path.stem + suffix)
        assert copy_path.name in run_cli(*SURVEY, "out", *CHEAP, *options).stderr
        assert copy_path.read_text() == edited_text
    assert "edited" not in run_cli(*SURVEY, "out", *CHEAP).stderr


def test_no_output_holds_an_absolute_path(run_cli, tmp_path):
    write_drives(".", 2)
    run_cli(*SURVEY, "out", *CHEAP)
    assert not any(tmp_path.name.encode() in data for data in read_directory("out").values())
    row = read_csv("out/pairs.csv")[0]
    details = ChangeMap.load(Path("out", row["result"])).details
    assert (details["t0"], details["t1"]) == (row["before"], row["after"])


def test_a_survey_from_a_later_release_is_refused(run_cli, run_cli_expecting_error):
    write_drives(".", 1)
    run_cli(*SURVEY, "out", *CHEAP)
    [path] = Path("out").glob("results/*/pair.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert "newer panochange" in run_cli_expecting_error(*SURVEY, "out", *CHEAP)


def test_corrected_intrinsics_give_another_result_name():
    def build_name(intrinsics):
        frame = DriveFrame("a.jpg", "a.jpg", GpsFix(4.9, 52.4), intrinsics=intrinsics)
        return build_result_name(PairCandidates(frame, (frame,)), "key")

    variants = None, (400.0, 400.0, 320.0, 240.0), (500.0, 500.0, 320.0, 240.0)
    assert len({build_name(intrinsics) for intrinsics in variants * 2}) == 3
