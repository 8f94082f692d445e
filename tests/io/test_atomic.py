"""Atomic writes, and the rule for replacing and deleting output."""

import pytest

from panochange import PanochangeError
from panochange.io.atomic import (
    find_unused_directory,
    write_directory_atomically,
    write_file_atomically,
)


@pytest.mark.parametrize("write", [write_file_atomically, write_directory_atomically])
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(28, "No space left on device"), PanochangeError),
        (PermissionError(13, "Read-only"), PanochangeError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_leaves_nothing(tmp_path, write, error, expected_type):
    with pytest.raises(expected_type), write(tmp_path / "out") as path:
        (path / "part" if path.is_dir() else path).write_text("partial")
        raise error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("overwrite", "stale_names"), [(True, set()), (False, {"stale.png"})])
def test_only_overwrite_deletes_and_only_stale_outputs(tmp_path, overwrite, stale_names):
    for name in ("stale.png", "input.png", "notes.txt"):
        (tmp_path / name).touch()
    inputs = [tmp_path / "input.png"]
    with write_directory_atomically(tmp_path, overwrite, inputs, ["*.png"]) as directory:
        (directory / "new.png").touch()
    expected_names = {"new.png", "input.png", "notes.txt"} | stale_names
    assert {path.name for path in tmp_path.iterdir()} == expected_names


def test_a_failed_overwrite_keeps_the_stale_outputs(tmp_path):
    (tmp_path / "stale.png").touch()
    with pytest.raises(KeyError), write_directory_atomically(tmp_path, True, (), ["*.png"]):
        raise KeyError
    assert [path.name for path in tmp_path.iterdir()] == ["stale.png"]


def test_an_existing_directory_gets_a_number(tmp_path):
    (tmp_path / "out").mkdir()
    assert find_unused_directory(tmp_path / "out").name == "out-2"
