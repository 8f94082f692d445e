"""The options of a survey of point clouds. Imports no heavy library."""

from dataclasses import dataclass
from pathlib import Path

from ...clouds.io.paths import is_cloud, list_las_files
from ...io.atomic import StrPath
from ...registry import MethodKind, get_default_method, get_method_spec

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")  # in a survey, these are tables of image positions


@dataclass(frozen=True)
class ScanOptions:
    """How the scans of a survey are read and compared.

    Attributes:
        method: `range` or `c2c`.
        threshold_m: The smallest distance that counts as a change; by default 0.1.
        align: Whether to remove each tile's offset and drift.
        offset_m: A known offset to add to the later scans first.
        ignore: The semantic classes whose changes are discarded.
        up: The files' vertical axis, if it is not z.
        unit: The unit of the files' coordinates, if they state none and it is not meters.
    """

    method: str = get_default_method(MethodKind.POINT)
    threshold_m: float | None = None
    align: bool = True
    offset_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    ignore: tuple[str, ...] = ()
    up: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        get_method_spec(self.method, MethodKind.POINT)


def is_scan_source(path: StrPath | None) -> bool:
    """Return whether a survey's input is a point cloud, as opposed to a drive of images.

    A directory is one unless its images outnumber its LAS and LAZ files.
    """
    if path is None or not is_cloud(path):
        return False
    if not Path(path).is_dir():
        return Path(path).suffix.lower() not in _TABLE_SUFFIXES
    from ...io.images import IMAGE_SUFFIXES

    image_count = sum(file.suffix.lower() in IMAGE_SUFFIXES for file in Path(path).iterdir())
    return len(list_las_files(path)) >= image_count
