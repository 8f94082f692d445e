"""An index of a cloud's files by extent, for reading any part of it in bounded memory."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from ...errors import PanochangeError
from ...io.atomic import StrPath
from ...io.dialect import XYZ_ALIASES
from ...io.tables import read_table
from ..cloud import (
    CHANNELS,
    Cloud,
    CoordinateFrame,
    compute_bounds,
    concatenate_clouds,
    convert_to_uint8,
    is_within_bounds,
    subsample_rows,
)
from ..crs import check_same_crs
from . import las
from .errors import EmptyCloudError, check_point_limit, translate_read_errors
from .formats import read_cloud_file
from .paths import list_las_files
from .validation import FrameOverrides

if TYPE_CHECKING:
    from pyproj import CRS

logger = logging.getLogger(__name__)

VIEW_RADIUS_M = 200.0  # tiles farther than this from a viewpoint are not read
_NOISE_CLASSES = (7, 18)  # ASPRS low noise and high noise
_SAMPLE_POINT_COUNT = 200_000
_MAX_SAMPLED_CHUNKS = 8


@dataclass(frozen=True, eq=False)
class Tile:
    """One file of a cloud.

    Attributes:
        path: The file.
        frame: Its coordinate frame.
        point_count: Its number of records, including those that are excluded on reading.
        first_index: The index of its first record among the records of all tiles.
        bounds: (2, 3) minimum and maximum corners in meters.
        cloud: The points, if the format cannot be read in chunks and so is already loaded.
    """

    path: Path
    frame: CoordinateFrame
    point_count: int
    first_index: int
    bounds: np.ndarray
    cloud: Cloud | None = None

    @property
    def chunk_count(self) -> int:
        """The number of chunks that `iterate_chunks` yields."""
        record_count = self.point_count if self.cloud is None else len(self.cloud)
        return -(-record_count // las.CHUNK_POINT_COUNT)

    def iterate_chunks(self) -> Iterator[Cloud]:
        """Yield the points in file order, without those flagged as withheld or as noise."""
        if self.cloud is not None:
            for start in range(0, len(self.cloud), las.CHUNK_POINT_COUNT):
                chunk = self.cloud.subset(slice(start, start + las.CHUNK_POINT_COUNT))
                yield replace(chunk, excluded_counts={}) if start else chunk
            return
        start, max_color = self.first_index, 0
        for records in las.iterate_records(self.path):
            xyz, rgb = np.empty((len(records), 3)), np.zeros((len(records), 3), np.uint16)
            for axis, (name, channel) in enumerate(zip("xyz", CHANNELS, strict=True)):
                xyz[:, axis] = records[name]
                if channel in records.array.dtype.names:
                    rgb[:, axis] = records.array[channel]
            max_color = max(max_color, int(rgb.max()))
            is_withheld = np.asarray(records.withheld, bool)
            is_noise = np.isin(records.classification, _NOISE_CLASSES) & ~is_withheld
            counts = {"withheld": int(is_withheld.sum()), "noise": int(is_noise.sum())}
            chunk = Cloud(
                self.frame.to_meters(xyz),
                convert_to_uint8(rgb, max_color),
                records.array["intensity"].copy(),
                name=str(self.path),
                frame=self.frame,
                excluded_counts={reason: count for reason, count in counts.items() if count},
                source_index=np.arange(start, start + len(records), dtype=np.int32),
            )
            yield chunk.subset(~(is_withheld | is_noise)) if chunk.excluded_counts else chunk
            start += len(records)


@dataclass(frozen=True, eq=False)
class TileIndex:
    """The files of one cloud.

    Attributes:
        name: The path of the file or directory.
        tiles: The files that have points, in name order.
        trajectory: (M, 3) sensor positions in meters, if known.
    """

    name: str
    tiles: tuple[Tile, ...]
    trajectory: np.ndarray | None = None

    @property
    def frame(self) -> CoordinateFrame:
        """The coordinate frame of the first tile that states a system, or else the first."""
        return max(self.tiles, key=lambda tile: tile.frame.crs is not None).frame

    @property
    def point_count(self) -> int:
        """The number of records in all tiles."""
        return sum(tile.point_count for tile in self.tiles)

    @property
    def chunk_count(self) -> int:
        """The number of chunks in all tiles."""
        return sum(tile.chunk_count for tile in self.tiles)

    @property
    def bounds(self) -> np.ndarray:
        """The (2, 3) minimum and maximum corners of all tiles, in meters."""
        return compute_bounds(np.vstack([tile.bounds for tile in self.tiles]))

    def find_tiles(self, bounds: ArrayLike) -> tuple[Tile, ...]:
        """Return the tiles that intersect (2, 2 or 3) bounds, or any of (M, 2, 3), in x and y."""
        low, high = np.array(bounds, ndmin=3)[..., :2].transpose(1, 0, 2)
        return tuple(
            tile
            for tile in self.tiles
            if ((tile.bounds[0, :2] <= high) & (tile.bounds[1, :2] >= low)).all(axis=1).any()
        )

    def select_tiles(self, bounds: ArrayLike) -> Self:
        """Return an index of `find_tiles(bounds)`. A single file is always kept."""
        if not (tiles := self.find_tiles(bounds) if len(self.tiles) > 1 else self.tiles):
            raise PanochangeError(
                f"{self.name}: its tiles do not overlap the other cloud or the viewpoint; "
                "check `at`, and that the clouds cover the same area"
            )
        return replace(self, tiles=tiles)

    def select_tiles_near(self, viewpoints: np.ndarray) -> Self:
        """Return an index of the tiles within VIEW_RADIUS_M of (3,) or (M, 3) viewpoints."""
        margins = np.array([[-VIEW_RADIUS_M], [VIEW_RADIUS_M]])
        return self.select_tiles(np.atleast_2d(viewpoints)[:, None] + margins)

    def iterate_chunks(self, bounds: ArrayLike | None = None) -> Iterator[Cloud]:
        """Yield all points, or those within (2, 2 or 3) `bounds` in x and y, chunk by chunk."""
        for tile in self.tiles if bounds is None else self.find_tiles(bounds):
            for chunk in tile.iterate_chunks():
                if bounds is not None:
                    chunk = chunk.subset(is_within_bounds(chunk.xyz, np.asarray(bounds)))
                yield chunk

    def read_bounds(self, bounds: ArrayLike) -> Cloud:
        """Return the points, possibly none, within (2, 2 or 3) `bounds` in x and y.

        Every tile that intersects the bounds is decoded. To read many regions of one large file,
        use `partition_cloud`.
        """
        return self._concatenate(list(self.iterate_chunks(bounds)) or [Cloud(np.empty((0, 3)))])

    def read_all(self) -> Cloud:
        """Return the points of all tiles. `source_index` counts the records of these tiles only."""
        if (cloud := self.tiles[0].cloud) is not None:
            cloud = replace(cloud, scanner=self.trajectory)
        else:
            check_point_limit(self.name, self.point_count)
            chunks: list[Cloud] = []
            start = 0
            for tile in self.tiles:
                chunks += replace(tile, first_index=start).iterate_chunks()
                start += tile.point_count
            cloud = self._concatenate(chunks)
            cloud = replace(
                cloud,
                source_index=cloud.source_index if cloud.excluded_counts else None,
                tiles=tuple(tile.path for tile in self.tiles),
            )
        if not len(cloud):
            raise EmptyCloudError(self.name, " that are not flagged as withheld or noise")
        log_excluded_points(self.name, cloud.excluded_counts)
        return cloud

    def read_sample(self, tile_count: int = 4) -> np.ndarray:
        """Return a sample of (N, 3) points from the first chunks of the largest tiles."""
        tiles = sorted(self.tiles, key=lambda tile: -tile.point_count)[:tile_count]
        chunks = [
            subsample_rows(chunk.xyz, _SAMPLE_POINT_COUNT // len(tiles) // count)
            for tile in tiles
            for count in [min(tile.chunk_count, _MAX_SAMPLED_CHUNKS // len(tiles))]
            for chunk in itertools.islice(tile.iterate_chunks(), count)
        ]
        return np.concatenate(chunks)

    def _concatenate(self, chunks: list[Cloud]) -> Cloud:
        cloud = concatenate_clouds(chunks)
        return replace(cloud, scanner=self.trajectory, name=self.name, frame=self.frame)


def open_tile_index(
    path: StrPath, up: str | None = None, unit: str | None = None, crs: CRS | str | None = None
) -> TileIndex:
    """Index a cloud, and check its scale and orientation.

    LAS and LAZ files are indexed from their headers; a sample of points is read only if the
    bounds leave scale or orientation in doubt. A file of another format is loaded completely.

    Args:
        path: A cloud file, or a directory of LAS and LAZ tiles.
        up: The file's vertical axis. None means z, unless the points contradict that.
        unit: m, cm, mm, in, ft or us-ft. None means the unit that the file states, or else
            meters, unless the points contradict that.
        crs: The reference system of files that state none.

    Raises:
        PanochangeError: If a file is unreadable or empty, or scale or orientation is implausible.
    """
    path, overrides = Path(path), FrameOverrides(up, unit, crs)
    if files := list_las_files(path):
        tiles, scanner = _read_las_tiles(files, overrides), None
    else:
        cloud = read_cloud_file(path, overrides)
        count, scanner = len(cloud) + cloud.excluded_count, cloud.scanner
        tiles = [Tile(path, cloud.frame, count, 0, compute_bounds(cloud.xyz), cloud)]
    if not tiles:
        raise EmptyCloudError(path)
    index = TileIndex(str(path), tuple(tiles))
    check_point_limit(path, index.point_count, is_streamed=True)
    overrides.check_not_degrees(index.bounds, path)
    if (
        index.frame.crs is None
        and overrides.needs_point_check(index.bounds)
        and any(overrides.needs_point_check(tile.bounds) for tile in tiles)
    ):
        overrides.check_points(index.read_sample(), path)
    trajectory = read_trajectory(path, index.frame)
    return replace(index, trajectory=scanner if trajectory is None else trajectory)


def read_trajectory(cloud_path: Path, frame: CoordinateFrame) -> np.ndarray | None:
    """Return the (M, 3) sensor positions in meters from `<stem>.trajectory.csv`, if it exists.

    A directory of tiles has one such file beside it, or one beside each tile.
    """
    cloud_path = cloud_path.absolute()
    stem = cloud_path.name if cloud_path.is_dir() else cloud_path.stem
    paths = [cloud_path.parent / f"{stem}.trajectory.csv"]
    if not paths[0].exists():
        paths = sorted(cloud_path.glob("[!.]*.trajectory.csv"))
    positions = [read_table(path, XYZ_ALIASES, "xyz").parse_numbers(*"xyz") for path in paths]
    return frame.to_meters(np.concatenate(positions)) if positions else None


def log_excluded_points(name: str, excluded_counts: Mapping[str, int]) -> None:
    """Log how many records of cloud `name` were not loaded, by reason."""
    if excluded_counts:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in excluded_counts.items())
        logger.info(
            "%s: dropped %s points (%s)", name, f"{sum(excluded_counts.values()):,}", reasons
        )


def _read_las_tiles(files: list[Path], overrides: FrameOverrides) -> list[Tile]:
    tiles: list[Tile] = []
    point_count, reference = 0, None
    for path in files:
        header = las.read_header(path)
        if not header.point_count:
            continue
        with translate_read_errors(path):
            frame = overrides.resolve_frame(path, *las.read_reference_system(header, path))
            bounds = np.sort(frame.to_meters([header.mins, header.maxs]), axis=0)
        tiles.append(Tile(path, frame, header.point_count, point_count, bounds))
        point_count += header.point_count
        if frame.crs is not None:
            reference = reference or tiles[-1]
            check_same_crs(reference.frame.crs, frame.crs, reference.path, path)
    return tiles
