"""The output directory of a simulation, its manifest, and its image and JSON files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import PanochangeError
from ..io.atomic import StrPath, write_directory_atomically
from ..io.images import write_image
from ..io.versioning import check_format_version

FORMAT_VERSION = 1
MANIFEST_NAME = "simulation.json"
WIDTHS = range(64, 8192 + 1, 8)


@contextmanager
def open_simulation_directory(
    output_directory: StrPath, seed: int, width: int, options: dict[str, Any], overwrite: bool
) -> Iterator[Path]:
    """Yield a temporary directory whose files replace an earlier simulation on success.

    The manifest lists the files, so that a later run deletes these and no others.

    Args:
        output_directory: The destination.
        seed: The seed, to validate and record.
        width: The panorama width in pixels, to validate and record.
        options: The other options to record, by their stored keys.
        overwrite: Whether the destination may contain files.
    """
    directory = Path(output_directory)
    if seed < 0:
        raise PanochangeError(f"`seed` must be at least 0, got {seed}")
    if width not in WIDTHS:
        raise PanochangeError(
            f"`width` must be a multiple of {WIDTHS.step} from {WIDTHS[0]} to {WIDTHS[-1]}, "
            f"got {width}"
        )
    if not overwrite and any(directory.glob("[!.]*")):
        raise PanochangeError(
            f"{directory}: is not empty; choose a new directory, or set `overwrite`"
        )
    previous_names = _read_manifest_names(directory / MANIFEST_NAME)
    with write_directory_atomically(directory, overwrite) as temporary_directory:
        yield temporary_directory
        names = _list_file_names(temporary_directory)
        manifest = {"seed": seed, "options": {**options, "width": width}, "files": sorted(names)}
        save_json(temporary_directory / MANIFEST_NAME, manifest)
    # The intersection excludes manifest entries that point outside the directory.
    for name in (previous_names - names) & _list_file_names(directory) if previous_names else ():
        (directory / name).unlink()
        with suppress(OSError):  # raised for a directory that is not empty
            for parent in Path(name).parents[:-1]:
                (directory / parent).rmdir()


def save_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` and the format version as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1)
    path.write_text(text, encoding="utf-8")


def save_image(path: Path, pixels: np.ndarray, **save_options: Any) -> None:
    """Write a uint8 (H, W, 3) image or a bool (H, W) mask, passing `save_options` to Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Any option selects Pillow's PNG encoder, which keeps a seed's files byte-identical.
    write_image(path, pixels, quality=92, optimize=False, **save_options)


def _list_file_names(directory: Path) -> set[str]:
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix() for path in paths}


def _read_manifest_names(path: Path) -> set[str]:
    if not path.exists():
        return set()
    try:
        manifest = json.loads(path.read_bytes())
        check_format_version(manifest, path, FORMAT_VERSION)
        return set(manifest["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise PanochangeError(f"{path}: is damaged; choose a new directory") from error
