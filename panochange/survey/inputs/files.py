"""Listing a drive's files, and resolving the file names in tables."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ...errors import PanochangeError
from ...io.images import IMAGE_SUFFIXES
from .frames import MANIFEST, DriveFrame

type PathKey = tuple[str, ...]

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi")
# A file in one of these formats is ignored if its export, with the same stem, is beside it.
_CAMERA_FORMAT_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".insp")
# Hidden directories, and those in which NAS systems and archivers keep thumbnails or deleted files.
_SYSTEM_DIRECTORY = re.compile(r"\..*|@(ea|__|Rec).*|#recycle|#snapshot|\$RECYCLE\.BIN|__MACOSX")
_DIGITS = re.compile(r"\d+")


def find_files(
    root: Path, excluded_directories: Iterable[Path] = ()
) -> tuple[list[DriveFrame], list[Path]]:
    """Return the images, as frames without positions, and the videos in and below `root`."""

    def raise_listing_error(error: OSError) -> None:
        raise PanochangeError(f"{error.filename}: cannot be listed ({error.strerror}); check it")

    root, frames, videos = root.resolve(), [], []
    visited = {directory.resolve() for directory in excluded_directories} - {root}
    for directory, subdirectories, names in root.walk(
        on_error=raise_listing_error, follow_symlinks=True
    ):
        real_directory = directory.resolve()
        if real_directory in visited or (directory != root and MANIFEST in names):
            subdirectories.clear()
            continue
        visited.add(real_directory)
        subdirectories[:] = sorted(d for d in subdirectories if not _SYSTEM_DIRECTORY.fullmatch(d))
        names = sorted(name for name in names if not name.startswith("."))
        prefix = "".join(f"{part}/" for part in directory.relative_to(root).parts)
        frames += [
            DriveFrame(f"{directory}{os.sep}{name}", escape_invalid_utf8(prefix + name))
            for name in _select_images(names)
        ]
        videos += [directory / name for name in names if name.lower().endswith(VIDEO_SUFFIXES)]
    return frames, videos


def get_natural_sort_key(frame: DriveFrame) -> tuple[str, str]:
    """Return a key that sorts frames by name, with 9 before 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), frame.name), frame.name


def remove_image_suffix(name: str) -> str:
    """Return `name` without its suffix, if that is an image's."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else name


def escape_invalid_utf8(name: str) -> str:
    """Return a file name in which bytes that are not UTF-8 are backslash escapes."""
    return name.encode(errors="backslashreplace").decode()


class ImageResolver:
    """Finds the image that a table's cell refers to by its path, name or stem.

    Args:
        root: The drive's directory.
        frames: The images in `root`.
        table_path: The table. A path may also be relative to its directory.
    """

    def __init__(self, root: Path, frames: list[DriveFrame], table_path: Path) -> None:
        self._root, self._table_directory = root.resolve(), table_path.parent
        self._frame_by_name = {frame.name: frame for frame in frames}
        self._frame_by_cell: dict[str, DriveFrame] = {}

    def resolve_image(self, cell: str) -> DriveFrame:
        """Return the one image that `cell` refers to, or else a frame with an error."""
        cell = cell.replace("\\", "/")
        if frame := self._frame_by_name.get(cell) or self._frame_by_cell.get(cell):
            return frame
        self._frame_by_cell[cell] = self._resolve_path(cell) or self._resolve_path_suffix(cell)
        return self._frame_by_cell[cell]

    def _resolve_path(self, cell: str) -> DriveFrame | None:
        if "/" not in cell and self._frame_by_name:
            return None
        for directory in (self._root, self._table_directory):
            if os.path.isfile(directory / cell):  # noqa: PTH113 - Path raises on overlong names
                path = Path(os.path.abspath(directory / cell))  # noqa: PTH100 - keeps symlinks
                is_inside = path.is_relative_to(self._root)
                name = path.relative_to(self._root).as_posix() if is_inside else cell
                return self._frame_by_name.get(name) or DriveFrame(str(path), cell)
        return None

    def _resolve_path_suffix(self, cell: str) -> DriveFrame:
        """Match the trailing components of the path, ignoring the case and the file suffix."""
        key = _get_path_key(cell)
        frames_by_key, frames_by_key_prefix = self._indexes
        matches = [frame for n in range(1, len(key)) for frame in frames_by_key.get(key[:n], ())]
        matches += frames_by_key_prefix.get(key, ())
        if len(matches) > 1:  # such as a.jpg and a.png, or 1.jpg and 01.jpg
            expected = cell.rpartition("/")[2].casefold()
            names = [frame.name.rpartition("/")[2].casefold() for frame in matches]
            matches = [
                frame
                for frame, name in zip(matches, names, strict=True)
                if expected in (name, remove_image_suffix(name))
            ] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            error = f"may mean {matches[0].name} or {matches[1].name}; give the whole path"
        else:
            error = f"is not in {self._root.name} or its subdirectories; correct the table"
        return DriveFrame(str(self._root / cell), cell, error=f"{cell}: {error}")

    @cached_property
    def _indexes(self) -> tuple[dict[PathKey, list[DriveFrame]], dict[PathKey, list[DriveFrame]]]:
        """The frames by their whole path key, and by each prefix of it."""
        by_key, by_key_prefix = defaultdict(list), defaultdict(list)
        for frame in self._frame_by_name.values():
            key = _get_path_key(frame.name)
            by_key[key].append(frame)
            for length in range(1, len(key) + 1):
                by_key_prefix[key[:length]].append(frame)
        return by_key, by_key_prefix


def _select_images(names: list[str]) -> list[str]:
    """Return the images' names. Those in unsupported formats are included, to be reported."""
    originals, images = [], []
    for name in names:
        if (lowercase := name.lower()).endswith(_CAMERA_FORMAT_SUFFIXES):
            originals.append(name)
        elif lowercase.endswith(IMAGE_SUFFIXES):
            images.append(name)
    exported_stems = set(map(remove_image_suffix, images)) if originals else ()
    return images + [name for name in originals if name.rpartition(".")[0] not in exported_stems]


def _get_path_key(name: str) -> PathKey:
    """Return the normalized stem and then its directories, innermost first."""
    normalized = unicodedata.normalize("NFC", remove_image_suffix(name)).casefold()
    *directories, stem = normalized.split("/")
    # A spreadsheet converts the stem 0012 to the number 12.
    return (stem.lstrip("0") if stem.isdigit() else stem, *reversed(directories))
