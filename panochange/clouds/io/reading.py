"""Loading one point cloud, or the overlapping part of two, into memory."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ...io.atomic import StrPath
from ..cloud import Cloud, compute_bounds
from ..crs import check_same_crs
from ..viewpoints import parse_positions
from .tile_index import open_tile_index

if TYPE_CHECKING:
    from pyproj import CRS


def read_cloud(
    path: StrPath, up: str | None = None, unit: str | None = None, crs: CRS | str | None = None
) -> Cloud:
    """Read a LAS, LAZ, PLY, PCD, E57 or text file, or a directory of LAS and LAZ tiles.

    Points that are non-finite, withheld or classified as noise are excluded and counted. Sensor
    positions come from `<stem>.trajectory.csv` beside the cloud, or else from the file's poses.

    Args:
        path: The file or directory.
        up: The file's vertical axis: x, y, z, -x, -y or -z. None means z, unless the points
            contradict that.
        unit: m, cm, mm, in, ft or us-ft. None means the unit that the file states, or else
            meters, unless the points contradict that.
        crs: The reference system of files that state none.

    Returns:
        The cloud in meters with Z up.

    Raises:
        PanochangeError: If a file is unreadable or empty, or scale or orientation is implausible.
    """
    return open_tile_index(path, up, unit, crs).read_all()


def read_cloud_pair(
    t0: Cloud | StrPath,
    t1: Cloud | StrPath,
    up: str | None = None,
    viewpoints: ArrayLike | None = None,
    unit: str | None = None,
    crs: CRS | str | None = None,
) -> tuple[Cloud, Cloud]:
    """Read two epochs. Of a directory, only the tiles that overlap the other epoch are read.

    Args:
        t0: The earlier cloud or its path.
        t1: The later cloud or its path.
        up: As in `read_cloud`.
        viewpoints: (3,) or (M, 3) positions in the units of t0's file. If given, tiles must also
            be near one of them.
        unit: As in `read_cloud`.
        crs: As in `read_cloud`.

    Raises:
        PanochangeError: As `read_cloud` does, or if the reference systems differ.
    """
    source0, source1 = (
        source if isinstance(source, Cloud) else open_tile_index(source, up, unit, crs)
        for source in (t0, t1)
    )
    check_same_crs(source0.frame.crs, source1.frame.crs, source0.name, source1.name)
    clouds = []
    for source, other in ((source0, source1), (source1, source0)):
        if not isinstance(source, Cloud):
            if not isinstance(other, Cloud):
                source = source.select_tiles([tile.bounds for tile in other.tiles])
            elif len(other):
                source = source.select_tiles(compute_bounds(other.xyz))
            if viewpoints is not None:
                source = source.select_tiles_near(
                    source0.frame.to_meters(parse_positions(viewpoints))
                )
            source = source.read_all()
        clouds.append(source)
    return clouds[0], clouds[1]
