"""A command that cannot write reports it in one line, and leaves every file intact."""

from pathlib import Path

import pytest
from PIL import Image

from ..helpers.scans import KIOSK, YARD, sample_boxes, write_las

METHOD = "tests.helpers.drives:compute_difference"
COMMANDS = {
    "photos": f"detect set/t0/0.png set/t1/0.png --method {METHOD} --out out",
    "clouds": "detect a.laz b.laz --width 256 --out out",
    "project": "project a.laz --width 256 --out out",
    "classify": "classify a.laz b.laz --out out/labels.csv",
    "evaluate": "evaluate set --predictions set/mask --out out",
}
pytestmark = pytest.mark.parametrize(
    "arguments", [*map(str.split, COMMANDS.values())], ids=COMMANDS
)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def write_inputs(run_cli, simulated_strips):
    for directory, array in zip(("t0", "t1", "mask"), simulated_strips, strict=True):
        Path("set", directory).mkdir(parents=True)
        Image.fromarray(array[::2, ::2]).save(f"set/{directory}/0.png")
    for name, boxes in (("a.laz", YARD), ("b.laz", (*YARD, KIOSK))):
        cloud = sample_boxes(boxes, per_m2=40)
        write_las(Path(name), cloud.xyz, cloud.rgb)


def test_a_full_disk_keeps_the_earlier_result(run_cli, run_cli_expecting_error, arguments):
    resource = pytest.importorskip("resource")
    run_cli(*arguments)
    expected_files, limits = read_all_files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, limits[1]))
    try:
        message = run_cli_expecting_error(*arguments, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in message
    assert read_all_files() == expected_files


def test_a_read_only_directory_is_named(run_cli_expecting_error, monkeypatch, arguments):
    def raise_permission_error(*_, **__):
        raise PermissionError(13, "Permission denied")

    expected_files = read_all_files()
    monkeypatch.setattr(Path, "mkdir", raise_permission_error)  # file modes would not stop root
    assert "cannot be written (Permission denied)" in run_cli_expecting_error(*arguments)
    assert read_all_files() == expected_files


def test_an_interrupt_before_the_rename_leaves_nothing(run_cli, monkeypatch, arguments):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected_files = read_all_files()
    monkeypatch.setattr(Path, "rename", raise_interrupt)
    monkeypatch.setattr(Path, "replace", raise_interrupt)
    assert run_cli(*arguments, status=1).stderr.endswith("Aborted!\n")
    assert read_all_files() == expected_files
