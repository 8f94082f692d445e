"""Two clouds of one location, indexed and registered once for any number of objects."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from ..clouds.cloud import Cloud
from ..clouds.comparison import CloudPair
from ..clouds.viewpoints import parse_positions
from .neighborhood import NEIGHBORHOOD_RADIUS_M, NeighborhoodPair, build_neighborhoods
from .segmentation import segment_object

_CELL_M = 1.0
_MAX_CACHED_POINT_COUNT = 5_000_000  # about 150 MB

# Both dates' neighborhoods, and the indices of the object's points in each.
type SegmentedObject = tuple[NeighborhoodPair, tuple[np.ndarray, np.ndarray]]


class IndexedScene:
    """Two clouds with a spatial index. Positions are in meters with Z up, in t0's frame.

    Args:
        cloud0: The earlier cloud, epoch 0.
        cloud1: The later cloud, epoch 1.
        offset_m: A known offset (3,) to add to `cloud1` before registration.
        align: Whether to register the clouds.

    Attributes:
        clouds: Both clouds, `cloud1` with `offset_m` added.
    """

    def __init__(
        self, cloud0: Cloud, cloud1: Cloud, *, offset_m: ArrayLike = (0, 0, 0), align: bool = True
    ) -> None:
        self._create_pair = partial(CloudPair, cloud0, cloud1, offset_m=offset_m, align=align)
        self._offset_m = parse_positions(offset_m, "offset_m")[0]
        if self._offset_m.any():
            scanner = None if cloud1.scanner is None else cloud1.scanner + self._offset_m
            cloud1 = replace(cloud1, xyz=cloud1.xyz + self._offset_m, scanner=scanner)
        self.clouds = cloud0, cloud1
        self._indexes = _GridIndex(cloud0.xyz), _GridIndex(cloud1.xyz)
        self._cached_objects: dict[bytes, SegmentedObject] = {}
        self._cached_point_count = 0

    @cached_property
    def pair(self) -> CloudPair:
        """The registration and the visibility tests, which `detect` uses too."""
        return self._create_pair()

    @property
    def has_color(self) -> bool:
        """Whether both clouds have color, so that it can be compared."""
        return all(cloud.rgb is not None for cloud in self.clouds)

    def crop(self, epoch: int, center: np.ndarray, radius_m: float) -> np.ndarray:
        """Return the indices of one unregistered cloud's points in a vertical cylinder."""
        return self._indexes[epoch].query_circle(center[0], center[1], radius_m)

    def extract_neighborhoods(self, position: np.ndarray) -> NeighborhoodPair:
        """Return both dates' registered points around `position` (3,)."""
        registration = self.pair.registration
        centers = position, registration.apply_inverse(position) + self._offset_m
        crops = [self.crop(epoch, centers[epoch], NEIGHBORHOOD_RADIUS_M) for epoch in (0, 1)]
        xyz0, xyz1 = (self.pair.clouds[epoch].xyz.take(crops[epoch], axis=0) for epoch in (0, 1))
        points = xyz0 - position, registration.apply(xyz1) - position
        return build_neighborhoods(self.clouds, crops, points)

    def extract_object(self, position: np.ndarray, cache: bool = False) -> SegmentedObject:
        """Segment the object at `position` (3,). With `cache`, the next call reuses the result."""
        if cached := self._cached_objects.pop(position.tobytes(), None):
            return cached
        neighborhoods = self.extract_neighborhoods(position)
        result = neighborhoods, segment_object(neighborhoods)
        if cache and self._cached_point_count < _MAX_CACHED_POINT_COUNT:
            self._cached_objects[position.tobytes()] = result
            self._cached_point_count += sum(len(each.crop_indices) for each in neighborhoods)
        return result

    def find_object_indices(
        self, position: np.ndarray, cache: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cloud's indices of `extract_object`'s points, which exclude the ground."""
        neighborhoods, (indices0, indices1) = self.extract_object(position, cache)
        return (
            neighborhoods[0].to_cloud_indices(indices0),
            neighborhoods[1].to_cloud_indices(indices1),
        )


class _GridIndex:
    """Points sorted by horizontal grid cell, which is much cheaper to build than a KD-tree."""

    def __init__(self, xyz: np.ndarray) -> None:
        self._xyz = xyz
        keys = _pack_cell_keys(_quantize(xyz[:, 0]), _quantize(xyz[:, 1]))
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def query_circle(self, x: float, y: float, radius_m: float) -> np.ndarray:
        bounds = np.repeat([x, y], 2) + np.tile([-radius_m, radius_m], 2)
        min_column, max_column, min_row, max_row = _quantize(bounds)
        columns = np.arange(min_column, max_column + 1)
        starts = np.searchsorted(self._keys, _pack_cell_keys(columns, min_row))
        stops = np.searchsorted(self._keys, _pack_cell_keys(columns, max_row), side="right")
        indices = np.concatenate([self._order[a:b] for a, b in zip(starts, stops, strict=True)])
        points = self._xyz.take(indices, axis=0)
        return indices[(points[:, 0] - x) ** 2 + (points[:, 1] - y) ** 2 <= radius_m**2]


def _quantize(coordinates: np.ndarray) -> np.ndarray:
    return np.floor(np.clip(coordinates / _CELL_M, -1e9, 1e9)).astype(np.int64)


def _pack_cell_keys(column: np.ndarray, row: np.ndarray) -> np.ndarray:
    return (column << 32) + row
