"""A point cloud in meters with Z up, and the conversion to and from its file's coordinates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PanochangeError

if TYPE_CHECKING:
    from pyproj import CRS

CHANNELS = ("red", "green", "blue")

# Proper rotations (no reflections) that map the named axis to +Z.
_ROTATION_BY_UP_AXIS = {
    "z": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "-z": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "y": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "-y": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "x": ((0, 1, 0), (0, 0, 1), (1, 0, 0)),
    "-x": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
}


@dataclass(frozen=True)
class CoordinateFrame:
    """The axes, units and reference system of a file's coordinates.

    Attributes:
        up: The file's vertical axis: x, y, z, -x, -y or -z.
        unit_m: The length in meters of one unit of the file's x, y and z.
        crs: The coordinate reference system, if known.
    """

    up: str = "z"
    unit_m: tuple[float, float, float] = (1.0, 1.0, 1.0)
    crs: CRS | None = None

    def __post_init__(self) -> None:
        if self.up not in _ROTATION_BY_UP_AXIS:
            axes = ", ".join(_ROTATION_BY_UP_AXIS)
            raise PanochangeError(f"`up` must be one of {axes}; got {self.up!r}")

    @property
    def rotation(self) -> np.ndarray:
        """The (3, 3) matrix that maps the file's axes to axes with Z up."""
        return np.array(_ROTATION_BY_UP_AXIS[self.up])

    def to_meters(self, points: ArrayLike) -> np.ndarray:
        """Convert (..., 3) file coordinates to meters with Z up."""
        points = np.asarray(points, np.float64)
        return points if self._is_identity else (points * self.unit_m) @ self.rotation.T

    def to_file(self, points: ArrayLike) -> np.ndarray:
        """Convert (..., 3) coordinates in meters with Z up to file coordinates."""
        points = np.asarray(points, np.float64)
        return points if self._is_identity else points @ self.rotation / self.unit_m

    @property
    def _is_identity(self) -> bool:
        return self.up == "z" and self.unit_m == (1, 1, 1)


@dataclass(frozen=True, eq=False, repr=False)
class Cloud:
    """The points of one scan.

    Attributes:
        xyz: (N, 3) float64 coordinates in meters with Z up.
        rgb: (N, 3) uint8 colors. Black marks a point without color.
        intensity: (N,) return intensities on any scale.
        scanner: (M, 3) sensor positions in the coordinates of `xyz`.
        name: The path that the cloud was read from, for messages.
        frame: The coordinate frame of that file.
        excluded_counts: The number of records that were not loaded, by reason.
        source_index: (N,) int32 index of each point among the source's records. None means that
            the points are all the records, in order.
        tiles: The LAS files whose records `source_index` counts, if they were read completely.
        fields: The (N,) columns other than x, y and z of a file that is not LAS.
    """

    xyz: np.ndarray
    rgb: np.ndarray | None = None
    intensity: np.ndarray | None = None
    scanner: np.ndarray | None = None
    name: str = "cloud"
    frame: CoordinateFrame = field(default_factory=CoordinateFrame)
    excluded_counts: Mapping[str, int] = field(default_factory=dict)
    source_index: np.ndarray | None = None
    tiles: tuple[Path, ...] = ()
    fields: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "xyz", np.asarray(self.xyz, np.float64))
        if self.xyz.ndim != 2 or self.xyz.shape[1] != 3:
            raise PanochangeError(f"{self.name}: xyz must have shape (N, 3); got {self.xyz.shape}")
        if self.rgb is not None and (self.rgb.shape, self.rgb.dtype) != (self.xyz.shape, np.uint8):
            raise PanochangeError(
                f"{self.name}: rgb must be uint8 with shape {self.xyz.shape}; "
                f"got {self.rgb.dtype} with shape {self.rgb.shape}"
            )
        if not np.isfinite(self.xyz.sum()):
            raise PanochangeError(f"{self.name}: xyz has non-finite values; remove those points")

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        color = "no color" if self.rgb is None else "colored"
        return f"<Cloud {self.name}: {len(self):,} points, {color}>"

    @property
    def excluded_count(self) -> int:
        """The number of records that were not loaded."""
        return sum(self.excluded_counts.values())

    def get_source_index(self) -> np.ndarray:
        """Return the (N,) int32 index of each point among the source's records."""
        if self.source_index is None:
            return np.arange(len(self), dtype=np.int32)
        return self.source_index

    def subset(self, selection: np.ndarray | slice) -> Cloud:
        """Return the points that a boolean mask, an index array or a slice selects."""
        return replace(
            self,
            xyz=self.xyz[selection],
            rgb=None if self.rgb is None else self.rgb[selection],
            intensity=None if self.intensity is None else self.intensity[selection],
            source_index=self.get_source_index()[selection],
            tiles=(),
            fields={name: column[selection] for name, column in self.fields.items()},
        )

    def from_file_units(self, points: ArrayLike) -> np.ndarray:
        """Convert (..., 3) positions from the file's units and axes to those of `xyz`."""
        return self.frame.to_meters(points)

    def to_file_units(self, points: ArrayLike) -> np.ndarray:
        """Convert (..., 3) positions from the units and axes of `xyz` to the file's."""
        return self.frame.to_file(points)


def concatenate_clouds(clouds: Sequence[Cloud]) -> Cloud:
    """Join one or more chunks of one source. The first provides the name, frame and scanner.

    A chunk without color or intensity contributes zeros.
    """

    def concatenate_attribute(name: str) -> np.ndarray | None:
        arrays = [getattr(cloud, name) for cloud in clouds]
        if (template := next((array for array in arrays if array is not None), None)) is None:
            return None
        return np.concatenate(
            [
                np.zeros((len(cloud), *template.shape[1:]), template.dtype) if a is None else a
                for cloud, a in zip(clouds, arrays, strict=True)
            ]
        )

    return replace(
        clouds[0],
        xyz=np.concatenate([cloud.xyz for cloud in clouds]),
        rgb=concatenate_attribute("rgb"),
        intensity=discard_if_constant(concatenate_attribute("intensity")),
        excluded_counts=dict(sum((Counter(cloud.excluded_counts) for cloud in clouds), Counter())),
        source_index=np.concatenate([cloud.get_source_index() for cloud in clouds]),
        fields={},
    )


def discard_if_constant(values: np.ndarray | None) -> np.ndarray | None:
    """Return `values`, or None if all are equal and so carry no information."""
    return None if values is None or (values == values[:1]).all() else values


def convert_to_uint8(rgb: np.ndarray, max_value: float | None = None) -> np.ndarray | None:
    """Convert (N, 3) colors of any bit depth to uint8. Return None if all are zero.

    Args:
        rgb: Integers of 8 or 16 bits, or floats from 0 to 1.
        max_value: The largest value in the file, which determines the bit depth because files do
            not state it. Defaults to the largest value in `rgb`.
    """
    if rgb.dtype.kind == "f":
        rgb = np.nan_to_num(rgb).clip(0, 65535)
    max_value = rgb.max(initial=0) if max_value is None else max_value
    if max_value <= 0:
        return None
    if max_value <= 1 and rgb.dtype.kind == "f":
        return np.rint(rgb * 255).astype(np.uint8)
    return (rgb // 256 if max_value > 255 else rgb).astype(np.uint8)


def compute_bounds(xyz: np.ndarray) -> np.ndarray:
    """Return the (2, 3) minimum and maximum corners of (N, 3) points."""
    return np.array([(column.min(), column.max()) for column in xyz.T]).T  # faster than axis=0


def is_within_bounds(xyz: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return whether the x and y of (N, 3) points lie in closed (2, 2) or (2, 3) bounds."""
    (min_x, min_y), (max_x, max_y), x, y = bounds[0, :2], bounds[1, :2], xyz[:, 0], xyz[:, 1]
    return (x >= min_x) & (x <= max_x) & (y >= min_y) & (y <= max_y)


def subsample_rows(array: np.ndarray, max_count: int) -> np.ndarray:
    """Return a deterministic random sample of at most `max_count` rows, in their order."""
    if len(array) <= max_count:
        return array
    rows = np.sort(np.random.default_rng(0).integers(len(array), size=max_count))
    return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]
