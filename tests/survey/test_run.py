import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import panochange
from panochange.labels import ALL_CLASSES
from panochange.survey.export import build_pair_rows
from panochange.survey.inputs.frames import DriveFrame, GpsFix
from panochange.survey.pairing import PairCandidates
from panochange.survey.store import PairResult

from ..helpers.drives import (
    CHEAP,
    GATED,
    HOME,
    create_panorama,
    offset_position,
    read_call_log,
    read_csv,
    read_directory,
    save_frame,
    start_process,
    wait_until,
    write_drives,
)

SURVEY = ("survey", "before", "after", "--out", "out")


@pytest.fixture
def log(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return tmp_path / "calls"


def read_column(name, out="out"):
    return [row[name] for row in read_csv(f"{out}/pairs.csv")]


def test_a_survey_detects_the_change_and_lists_every_file(run_cli):
    write_drives(".")
    save_frame("before/far.jpg", create_panorama(8), offset_position(500), 1)
    save_frame("after/untagged.jpg", create_panorama(9))
    assert "4 pairs: 4 ok" in run_cli(*SURVEY, *CHEAP).stdout
    rows = read_csv("out/pairs.csv")
    assert [float(row["changed_share"]) > 0 for row in rows] == [False, True, False, False]
    assert {row["distance_m"] for row in rows} == {"2.0"}
    assert [tuple(row.values()) for row in read_csv("out/unpaired.csv")] == [
        ("before", "far.jpg", "no later image within 15 m"),
        ("after", "untagged.jpg", "has no GPS position in its EXIF"),
    ]
    feature = json.loads(Path("out/changes.geojson").read_text())["features"][1]
    assert feature["geometry"]["coordinates"] == pytest.approx(offset_position(20), abs=1e-6)
    assert feature["properties"]["bearing_deg"] == pytest.approx(81 + 90, abs=2)
    assert not any(isinstance(value, list | dict) for value in feature["properties"].values())
    stored = panochange.ChangeMap.load(Path("out", rows[1]["result"]))
    direct = panochange.detect("before/a1.jpg", "after/b1.jpg", CHEAP[1], align=False)
    assert np.array_equal(stored.mask, direct.mask)
    assert np.array_equal(stored.score > stored.threshold, direct.score > direct.threshold)


def test_the_partner_is_the_best_match_and_a_destroyed_location_is_not_unchanged(run_cli):
    save_frame("before/kept.jpg", create_panorama(0), HOME)
    save_frame("after/nearer.jpg", create_panorama(1), offset_position(1))
    save_frame("after/true.jpg", np.roll(create_panorama(0), -64, axis=1), offset_position(3))
    save_frame("before/destroyed.jpg", create_panorama(2), offset_position(100))
    save_frame("after/rubble.jpg", create_panorama(3), offset_position(101))
    save_frame("after/more-rubble.jpg", create_panorama(4), offset_position(108))
    assert "destroyed.jpg" in run_cli(*SURVEY, *CHEAP[:2], "--align").stdout
    destroyed, kept = read_csv("out/pairs.csv")
    assert (kept["after"], kept["status"], kept["bearing_deg"]) == ("true.jpg", "ok", "")
    assert float(kept["heading_difference_deg"]) == pytest.approx(90, abs=1)
    assert (destroyed["after"], destroyed["status"], destroyed["changed_share"]) == (
        "rubble.jpg",
        "no_match",
        "",
    )
    assert [row["file"] for row in read_csv("out/unpaired.csv")] == [
        "more-rubble.jpg",
        "nearer.jpg",
    ]


def test_a_row_excludes_transient_classes_uses_the_later_heading_and_flags_distance():
    shares = {"vehicle": 0.2, "person": 0.05, "building": 0.1}
    result = PairResult("", 0, (), True, 0.9, 30.0, 0.35, 1.0, shares, 3, largest_bearing_deg=-45.0)
    pair = PairCandidates(
        DriveFrame("a", "a", GpsFix(*HOME)),
        (DriveFrame("b", "b", GpsFix(*offset_position(12), 50.0)),),
    )
    [row] = build_pair_rows({"r": pair}, {"r": result}, {})
    assert (row["lasting_share"], row["vehicle_share"], row["sky_share"]) == (0.1, 0.2, 0)
    assert (row["bearing_deg"], row["status"]) == (335, "low_confidence")


def test_different_headings_give_low_confidence_unless_aligned():
    pair = PairCandidates(
        DriveFrame("a", "a", GpsFix(*HOME, 355.0)), (DriveFrame("b", "b", GpsFix(*HOME, 175.0)),)
    )
    for yaw_deg, status in ((None, "low_confidence"), (180.0, "ok")):
        result = PairResult(matched=True, yaw_deg=yaw_deg, valid_share=1.0)
        assert build_pair_rows({"r": pair}, {"r": result}, {})[0]["status"] == status


def test_the_fast_method_detects_the_change_and_encodes_each_frame_once(run_cli, monkeypatch):
    from panochange.images.features.encoder import Encoder

    encode, encoded_bands = Encoder.__call__, []

    def record_and_encode(encoder, bands, widths):
        encoded_bands.extend(bands)
        return encode(encoder, bands, widths)

    monkeypatch.setattr(Encoder, "__call__", record_and_encode)
    write_drives(".", 3)
    run_cli(*SURVEY, "--method", "fast", "--max-distance", "50")  # three candidates each
    assert len(encoded_bands) == 6
    rows = read_csv("out/pairs.csv")
    assert read_column("status") == ["ok"] * 3
    assert [float(row["changed_share"]) > 0.003 for row in rows] == [False, True, False]
    for row in rows:
        by_class = [float(row[f"{name}_share"] or 0) for name in ALL_CLASSES]
        assert sum(by_class) == pytest.approx(float(row["changed_share"]), abs=1e-4)


def test_a_pair_list_with_or_without_drives(run_cli, run_cli_expecting_error):
    write_drives(".", 3)
    Path("list.csv").write_text("T0;T1\nbefore/a1.jpg;after/b1.jpg\nbefore/a0.jpg;after/no.jpg\n")
    assert "after/no.jpg" in run_cli_expecting_error(
        "survey", "--pairs", "list.csv", "--out", "one", *CHEAP
    )
    assert read_column("status", "one") == ["ok", "failed"] and read_column(
        "distance_m", "one"
    ) == [
        "2.0",
        "",
    ]
    Path("stems.csv").write_text("before,after\na1,b1\n")
    run_cli(*SURVEY, "--pairs", "stems.csv", *CHEAP)
    assert {row["reason"] for row in read_csv("out/unpaired.csv")} == {"not in stems.csv"}
    assert "is an input" in run_cli_expecting_error(
        *SURVEY, "--pairs", "out/pairs.csv", "--overwrite", *CHEAP
    )


def test_extra_columns_of_a_pair_list_are_carried_into_the_tables(run_cli):
    write_drives(".", 2)
    Path("list.csv").write_text("before,after,Grade,status\na0,b0,minor,open\na1,b1,=1+1,\n")
    run_cli(*SURVEY, "--pairs", "list.csv", *CHEAP)
    assert read_column("Grade") == ["minor", "'=1+1"]
    assert (read_column("status"), read_column("list_status")) == (["ok", "ok"], ["open", ""])


def test_a_file_name_is_one_text_cell_under_any_separator(run_cli):
    write_drives(".", 2)
    Path("before/a1.jpg").rename("before/a;=1+1;.jpeg")
    run_cli(*SURVEY, *CHEAP)
    for name in ("pairs.csv", "located_changes.csv"):
        text = Path("out", name).read_text()
        assert "=1+1" in text
        for separator in ",;":
            rows = csv.reader(text.splitlines(), delimiter=separator)
            assert not any(cell.startswith("=") for row in rows for cell in row)


def test_a_dry_run_shows_pairs_and_costs_and_writes_nothing(run_cli):
    write_drives(".")
    output = run_cli(*SURVEY, *CHEAP, "--dry-run").stdout
    assert "a3.jpg  b3.jpg  2.0 m" in output and "Needs about" in output and "MB" in output
    assert not Path("out").exists()


def test_a_corrupt_file_fails_only_its_pair_until_it_is_replaced(run_cli, log):
    write_drives(".")
    content = Path("after/b2.jpg").read_bytes()
    Path("after/b2.jpg").write_bytes(content[: len(content) // 2])
    save_frame("after/beside.jpg", create_panorama(0), offset_position(0, 6))
    os.truncate("after/beside.jpg", 2000)
    Path("before/empty.jpg").touch()
    output = run_cli(*SURVEY, *GATED, status=1).stdout
    assert all(name in output for name in ("b2.jpg", "beside.jpg", "empty.jpg"))
    assert read_column("status") == ["ok", "ok", "failed", "ok"]
    assert read_column("note")[2].startswith("b2.jpg: is truncated")
    Path("after/b2.jpg").write_bytes(content)
    Path("after/beside.jpg").unlink()
    Path("before/empty.jpg").unlink()
    assert "(2 from an earlier run): 4 ok" in run_cli(*SURVEY, *GATED).stdout


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_method_that_raises_fails_one_pair_of_a_batch(
    run_cli_expecting_error, monkeypatch, batch_size
):
    write_drives(".")

    def create_detector(**settings):
        detector = panochange.Detector(**settings)
        detector.batch_size = batch_size
        return detector

    monkeypatch.setattr("panochange.survey.execution.Detector", create_detector)
    assert "simulated failure" in run_cli_expecting_error(
        *SURVEY, "--method", "tests.helpers.drives:raise_on_change", "--no-align"
    )
    assert read_column("status") == ["ok", "failed", "ok", "ok"]


def test_only_what_changed_is_compared_again(run_cli, log):
    for name, changed in (("before/0", 0), ("after/0", 0), ("before/1", 0), ("after/1", 1)):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(create_panorama(0, changed)).save(f"{name}.bmp")
    command = (*SURVEY, "--by-name", *GATED)
    run_cli(*command)
    os.utime("after/1.bmp", (1e9, 1e9))
    run_cli(*command)
    assert len(read_call_log(log)) == 2
    shutil.copyfile("after/0.bmp", "after/1.bmp")  # the same size, and then the same time
    os.utime("after/1.bmp", (1e9, 1e9))
    run_cli(*command)
    assert len(read_call_log(log)) == 3 and read_column("changed_share") == ["0.0", "0.0"]
    Path("out", read_column("result")[0], "mask.png").write_bytes(b"")
    run_cli(*command)
    assert len(read_call_log(log)) == 4


def test_another_survey_replaces_results_only_with_overwrite(run_cli, run_cli_expecting_error):
    write_drives(".")
    run_cli(*SURVEY, *CHEAP)
    first = read_directory("out")
    assert "settings" in run_cli_expecting_error(*SURVEY, *CHEAP, "--threshold", "5")
    assert "method" in run_cli_expecting_error(*SURVEY, *GATED)
    assert "drives" in run_cli_expecting_error("survey", "after", "before", "--out", "out", *CHEAP)
    assert read_directory("out") == first
    run_cli(*SURVEY, *CHEAP, "--threshold", "5", "--overwrite")
    assert set(read_column("changed_share")) == {"0.0"} and len(os.listdir("out/results")) == 4  # noqa: PTH208
    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    assert "already exists" in run_cli_expecting_error(*SURVEY[:-1], "mine", *CHEAP)


def test_results_of_noise_stay_under_a_megabyte(run_cli):
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 215, (800, 1600, 3), np.uint8)
    for drive in ("before", "after"):
        save_frame(f"{drive}/a.jpg", noise + rng.integers(0, 40, noise.shape, np.uint8), HOME)
    run_cli(*SURVEY, *CHEAP)
    assert 3e5 < sum(file.stat().st_size for file in Path("out/results").glob("*/*")) < 1e6


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_run_locks_its_directory_and_resumes_after_a_signal(
    run_cli, run_cli_expecting_error, log, stop
):
    write_drives(".", 6)
    run_cli(*SURVEY[:-1], "uninterrupted", *GATED)
    log.unlink()
    log.with_suffix(".gate").touch()

    def default_interrupt():  # a shell's background job ignores Ctrl-C
        signal.signal(signal.SIGINT, signal.default_int_handler)

    process = start_process(*SURVEY, *GATED, stderr=subprocess.PIPE, preexec_fn=default_interrupt)
    try:
        wait_until(lambda: len(list(Path("out").glob("*/*/pair.json"))) == 3, process)
        assert "another survey is running" in run_cli_expecting_error(*SURVEY, *GATED)
        process.send_signal(getattr(signal, stop))
        assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode
    finally:
        process.kill()
    if stop == "SIGINT":
        assert read_column("status")[3:] == ["pending"] * 3
    log.with_suffix(".gate").unlink()
    Path("out/results/.draft-0123456789ab").mkdir()  # as a kill in mid-write leaves
    assert "3 from an earlier run" in run_cli(*SURVEY, *GATED).stdout
    assert (
        read_directory("out") == read_directory("uninterrupted")
        and len(list(Path("out/results").iterdir())) == 6
    )


@pytest.mark.parametrize(
    ("size_limit", "failed_name"), [(0, "survey.json"), (5000, "a0-"), (15000, "report")]
)
def test_a_full_disk_stops_the_run_which_then_resumes(
    run_cli, run_cli_expecting_error, size_limit, failed_name
):
    resource = pytest.importorskip("resource")
    write_drives(".", 3)
    run_cli(*SURVEY[:-1], "uninterrupted", *CHEAP)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (size_limit, limits[1])
    )  # writes end half way, and fail
    try:
        line = run_cli_expecting_error(*SURVEY, *CHEAP)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failed_name in line and "cannot be written" in line
    run_cli(*SURVEY, *CHEAP)
    assert read_directory("out") == read_directory("uninterrupted")


def test_a_recheck_loads_neither_torch_nor_dask(run_cli):
    write_drives(".", 1)
    run_cli(*SURVEY, *CHEAP)
    code = f"main({[*SURVEY, *CHEAP]}, standalone_mode=False); print(*sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", f"import sys; from panochange_cli.main import main; {code}"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        text=True,
    )
    assert "1 from an earlier run" in output
    assert not {"torch", "distributed"} & set(output.split())
