"""Case-insensitive directory listings that skip hidden and temporary files."""

from collections.abc import Collection
from pathlib import Path

from ..errors import PanochangeError
from ..io.atomic import StrPath


def check_dataset_root(root: StrPath) -> Path:
    """Return `root` as a path, or raise PanochangeError if it is not a directory."""
    if not Path(root).is_dir():
        raise PanochangeError(f"{root}: is not a directory; name the dataset's directory")
    return Path(root)


def list_subdirectories(directory: Path) -> dict[str, Path]:
    """Return the subdirectories of `directory` by their lowercase names."""
    return {path.name.lower(): path for path in _list_entries(directory) if path.is_dir()}


def list_files(directory: Path, suffixes: Collection[str], depth: int = 0) -> list[Path]:
    """Return the files with lowercase `suffixes`, down to `depth` levels below `directory`."""
    entries = _list_entries(directory)
    paths = [path for path in entries if path.suffix.lower() in suffixes and not path.is_dir()]
    for subdirectory in list_subdirectories(directory).values() if depth else ():
        paths += list_files(subdirectory, suffixes, depth - 1)
    return paths


def _list_entries(directory: Path) -> list[Path]:
    skipped_prefixes = (".", "~$", "__MACOSX")
    return sorted(p for p in directory.iterdir() if not p.name.startswith(skipped_prefixes))
