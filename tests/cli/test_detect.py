"""`panochange detect` on images, and the command line as a whole."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from panochange import ChangeMap
from panochange.metrics import count_pixel_outcomes
from panochange_cli.main import COMMANDS

from ..helpers.photos import insert_box
from ..helpers.scans import KIOSK, YARD, sample_boxes, write_las, write_ply

DETECT = ("detect", "vóór.png", "na.JPG", "--method", "fast")


@pytest.fixture
def box(run_cli, simulated_strips):
    """Write a strip and a rotated JPEG copy with a box in it, and return the box's mask."""
    after, box = insert_box(simulated_strips[0], 700, 70, 64)
    Image.fromarray(simulated_strips[0]).save(DETECT[1])
    Image.fromarray(np.roll(after, -256, axis=1)).save(DETECT[2], quality=60)
    return box


def run_python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def list_names(directory="."):
    return {path.name for path in Path(directory).iterdir()}


def test_detect_writes_the_change_and_numbers_a_second_directory(box, run_cli):
    stdout = run_cli(*DETECT, "--stages").stdout
    assert "at bearing +77" in stdout or "at bearing +78" in stdout
    assert "Wrote vóór-change" in stdout
    change = ChangeMap.load("vóór-change")
    assert count_pixel_outcomes(change.mask, box).iou > 0.6
    assert (np.asarray(Image.open("vóór-change/mask.png")) == change.mask * 255).all()
    assert json.loads(Path("vóór-change/result.json").read_bytes())["method"] == "fast"
    assert {"figure.png", "stages.png"} <= list_names("vóór-change")
    stdout = run_cli(*DETECT, "--heading", 89).stdout
    assert "turned by +89.0 degrees" in stdout
    assert "Wrote vóór-change-2" in stdout


def test_overwrite_leaves_only_this_runs_files_and_the_users(run_cli):
    for name, boxes in (("a", YARD), ("b", (*YARD, KIOSK))):
        xyz = sample_boxes(boxes, per_m2=40).xyz
        write_las(Path(f"{name}.laz"), xyz)
        write_ply(Path(f"{name}.ply"), **dict(zip("xyz", xyz.T, strict=True)))
    run_cli("detect", "a.laz", "b.laz", "--width", 256, "--out", "out")
    expected_names = {name.replace(".laz", ".ply") for name in list_names("out")} | {"notes.txt"}
    Path("out/notes.txt").touch()
    run_cli("detect", "a.ply", "b.ply", "--width", 256, "--out", "out", "--overwrite")
    assert list_names("out") == expected_names


def test_invalid_input_gets_one_line_and_leaves_nothing(
    box, run_cli_expecting_error, simulated_panoramas
):
    assert "absent.jpg: no such file" in run_cli_expecting_error("detect", "absent.jpg", "na.JPG")
    assert "--up applies only to point clouds" in run_cli_expecting_error(*DETECT, "--up", "y")
    message = run_cli_expecting_error(*DETECT, "--layer", "pool5")
    assert "--layer applies only to cnn-grid, but --method is fast" in message
    Image.fromarray(simulated_panoramas[1]).save("na.JPG")
    assert "cannot be the same view" in run_cli_expecting_error(*DETECT)
    Path("na.JPG").write_bytes(Path("na.JPG").read_bytes()[:5000])
    assert "na.JPG: is truncated" in run_cli_expecting_error(*DETECT)
    assert list_names() == set(DETECT[1:3])


def exhaust_gpu_memory(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    "allocate",
    [
        exhaust_gpu_memory,
        lambda *_, **__: torch.empty(2**60, dtype=torch.uint8),
        lambda *_, **__: np.empty(2**60, np.uint8),
        lambda *_, **__: cv2.resize(np.zeros((2, 2), np.uint8), (2**30, 2**30)),
    ],
    ids=["cuda", "torch", "numpy", "opencv"],
)
def test_a_failed_allocation_gets_one_line_with_the_remedy(
    run_cli_expecting_error, monkeypatch, allocate
):
    monkeypatch.setattr("panochange.images.detector.Detector", allocate)
    Image.new("RGB", (32, 32)).save("a.png")
    message = run_cli_expecting_error("detect", "a.png", "a.png")
    assert "out of memory; use a smaller input or --width" in message


def test_cached_models_need_no_network_and_missing_ones_are_named(box, get_detector, tmp_path):
    get_detector("fast")
    code = (
        "import socket; socket.socket.connect = None; from panochange_cli.main import main; main()"
    )
    assert run_python(code, *DETECT).returncode == 0
    failed = run_python(code, *DETECT, HF_HUB_CACHE=str(tmp_path / "empty"), HF_HUB_OFFLINE="1")
    assert "could not be fetched" in failed.stderr.splitlines()[-1]
    assert "Traceback" not in failed.stderr


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_an_example(run_cli, command):
    assert f"  panochange {command}" in run_cli(*command.split(), "--help").stdout


def test_help_imports_no_heavy_library():
    code = "import sys; from panochange_cli.main import main; main(['-h'], standalone_mode=False)"
    module_names = run_python(code + "; print(*sys.modules)").stdout.split()
    assert "click" in module_names
    assert not {"numpy", "torch", "cv2", "matplotlib"} & set(module_names)
