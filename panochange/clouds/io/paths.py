"""Recognition of point cloud files by suffix. Imports no heavy library."""

from pathlib import Path

from ...io.atomic import StrPath

LAS_SUFFIXES = (".las", ".laz")
TEXT_SUFFIXES = (".xyz", ".pts", ".txt", ".csv", ".tsv", ".asc")
CLOUD_SUFFIXES = (*LAS_SUFFIXES, ".ply", ".pcd", ".e57", *TEXT_SUFFIXES)
# The labeled clouds that `detect` and `survey` can write, relative to their output directory.
LABELED_CLOUD_PATTERNS = (
    "t[01]-labelled.laz",
    "t[01]-labelled.ply",
    "t[01]-labelled/*.[lL][aA][zZ]",
)


def list_las_files(path: StrPath) -> list[Path]:
    """Return the LAS and LAZ files in a directory in name order, or `[path]` for one such file."""
    path = Path(path)
    files = sorted(p for p in path.iterdir() if p.name[0] != ".") if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in LAS_SUFFIXES]


def is_cloud(path: StrPath) -> bool:
    """Return whether `path` has a point cloud suffix or is a directory of LAS or LAZ tiles."""
    return Path(path).suffix.lower() in CLOUD_SUFFIXES or bool(list_las_files(path))
