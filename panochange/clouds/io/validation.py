"""The coordinate frame of a file, and checks of scale and orientation where it states none."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...errors import PanochangeError
from ..cloud import CoordinateFrame, subsample_rows
from ..crs import UnprojectedCloudError, check_same_crs, get_axis_units_m, parse_crs

if TYPE_CHECKING:
    from pyproj import CRS

UNIT_M = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048, "us-ft": 1200 / 3937}

_MIN_POINT_COUNT = 500  # fewer points give no reliable statistics
_SAMPLE_COUNT = 50_000
# A street scan is thinner than this along some axis. Between the two values, only a compact
# cloud in local coordinates is rejected, since terrain has that much relief too.
_MAX_THICKNESS_M, _MAX_COMPACT_THICKNESS_M = 500, 150
_MAX_ROOM_HEIGHT_M = 6  # a room is closed on all sides, so its shape does not identify the up axis
_MIN_RELIEF_M = 1.5  # a flatter vertical sheet is a facade
_MAX_FACADE_M = 18  # a higher vertical slab is more likely a street on its side
_HISTOGRAM_BINS = 8
_MIN_GROUND_POINT_RATIO = 0.55
_STANDING_HEIGHTS_M, _MIN_WALL_DISTANCE_M = (0.3, 0.9), 2.0
_MIN_STANDING_SHARE, _MIN_STANDING_RATIO = 0.003, 2


@dataclass(frozen=True)
class FrameOverrides:
    """What the caller states about a file's coordinates. None means not stated."""

    up: str | None = None
    unit: str | None = None
    crs: CRS | str | None = None

    def resolve_frame(
        self, name: object, crs: CRS | None, unit_m: tuple[float, float, float] | None
    ) -> CoordinateFrame:
        """Combine the overrides with the system and the units that file `name` states."""
        if self.unit is not None and self.unit not in UNIT_M:
            raise PanochangeError(f"`unit` must be one of {', '.join(UNIT_M)}; got {self.unit!r}")
        default_crs = parse_crs(self.crs)
        check_same_crs(crs, default_crs, name, "`crs`")
        crs = crs or default_crs
        horizontal_m, vertical_m = get_axis_units_m(crs, name)
        if self.unit is not None:
            unit_m = (UNIT_M[self.unit],) * 3
        elif unit_m is None:
            horizontal_m = horizontal_m or 1.0
            unit_m = horizontal_m, horizontal_m, vertical_m or horizontal_m
        return CoordinateFrame((self.up or "z").lower(), unit_m, crs)

    def check_not_degrees(self, bounds: np.ndarray, name: object) -> None:
        """Reject (2, 3) bounds that are longitudes and latitudes, unless the unit is stated."""
        if self.unit is None and _has_degree_coordinates(bounds):
            raise UnprojectedCloudError(name, alternative=", or set `unit` if they are lengths")

    def needs_point_check(self, bounds: np.ndarray) -> bool:
        """Return whether (2, 3) bounds in meters leave an unstated scale or up axis in doubt."""
        is_thick = np.ptp(bounds, axis=0).min() > _MAX_COMPACT_THICKNESS_M
        return (self.unit is None and is_thick) or (
            self.up is None and not _has_z_up_bounds(bounds)
        )

    def check_points(self, xyz: np.ndarray, name: object) -> None:
        """Reject (N, 3) points, taken as meters with Z up, whose shape contradicts that."""
        if len(xyz) < _MIN_POINT_COUNT:
            return
        xyz = subsample_rows(xyz, _SAMPLE_COUNT)
        bounds = np.quantile(xyz, [0.005, 0.995], axis=0)
        spans = "{:,.0f} x {:,.0f} x {:,.0f}".format(*bounds[1] - bounds[0])
        if self.unit is None and _is_too_large(bounds):
            raise PanochangeError(
                f"{name}: spans {spans} units, which suggests millimeters or centimeters; "
                "set `unit` to mm or cm, or to m to confirm meters"
            )
        if self.up is None and (axis := _estimate_up_axis(xyz, bounds)) != "z":
            raise PanochangeError(
                f"{name}: spans {spans} m, and its vertical axis appears to be {axis}; "
                f"set `up` to {axis}, or to z to confirm that Z is up"
            )


def _has_degree_coordinates(bounds: np.ndarray) -> bool:
    """In degrees, a scene is narrower than 1 unit and many times as high as it is wide."""
    width, height = np.ptp(bounds[:, :2], axis=0).max(), np.ptp(bounds[:, 2])
    magnitudes = np.abs(bounds[:, :2]).max(axis=0)
    if magnitudes.max() > 360 or magnitudes.min() > 90 or width == 0:
        return False
    # A single pole in meters is narrow too, but is usually stored around the origin.
    return bool(height > (4 if width < 1 < magnitudes.max() else 200) * width)


def _is_too_large(bounds: np.ndarray) -> bool:
    extent = bounds[1] - bounds[0]
    is_compact = extent.max() < 10 * extent.min() and np.abs(bounds).max() < 10 * extent.max()
    return bool(extent.min() > (_MAX_COMPACT_THICKNESS_M if is_compact else _MAX_THICKNESS_M))


def _has_z_up_bounds(bounds: np.ndarray) -> bool:
    """Return whether the cloud is low, flat along Z, or has map coordinates in X and Y only."""
    (*horizontal_extent, height), magnitudes = bounds[1] - bounds[0], np.abs(bounds).min(axis=0)
    is_georeferenced = magnitudes[2] < 1e4 < magnitudes[:2].min()
    return bool(height < max(_MAX_ROOM_HEIGHT_M, min(horizontal_extent) / 2) or is_georeferenced)


def _estimate_up_axis(xyz: np.ndarray, bounds: np.ndarray) -> str:
    """Return z, unless another axis has the ground at one end and Z does not.

    Along the vertical axis, surface area peaks at the low end only. Across a street it peaks at
    both ends, and along a street at neither.
    """
    extent = bounds[1] - bounds[0]
    if _has_z_up_bounds(bounds) or extent.min() < _MIN_RELIEF_M:
        return "z"
    # One point per voxel, so that counts measure area and not scan density.
    voxels = np.floor((xyz.clip(*bounds) - bounds[0]) * (48 / np.cbrt(extent.prod())))
    voxel_rows = np.unique(voxels @ (1, 2**16, 2**32), return_index=True)[1]
    surface = xyz[voxel_rows]
    ground_shares = {}
    for name, column, limits in zip("xyz", surface.T, bounds.T, strict=True):
        shares = np.histogram(column.clip(*limits), _HISTOGRAM_BINS, tuple(limits))[0] / len(
            surface
        )
        excess = (shares - np.median(shares)).clip(0)
        for sign, ordered in (("", excess), ("-", excess[::-1])):
            low, high = ordered[:2].sum(), ordered[_HISTOGRAM_BINS // 2 :].sum()
            ground_shares[sign + name] = low if high < 0.25 * low else 0
    if extent[thinnest := extent.argmin()] < np.median(extent) / 6 and extent[2] > _MAX_FACADE_M:
        is_low = (
            np.median(surface[:, thinnest]) < bounds[:, thinnest].mean()
        )  # the ground was removed
        return ("" if is_low else "-") + "xyz"[thinnest] if thinnest < 2 else "z"
    axis = max(("x", "-x", "y", "-y"), key=ground_shares.__getitem__)
    z_share, share = ground_shares["z"], ground_shares[axis]
    is_z_long = extent[2] > max(_MAX_FACADE_M, 2.5 * extent["xy".index(axis[-1])])
    if share <= 0.15:
        return "z"
    column = xyz[:, "xy".index(axis[-1])] * (-1 if axis[0] == "-" else 1)
    heights_m = np.array([_measure_from_lowest_surface(c) for c in (column, xyz[:, 2])])
    # A surface with far fewer points than the one at the low end of Z is not the ground.
    count, z_count = (abs(heights_m) < _STANDING_HEIGHTS_M[0]).sum(axis=1)
    if count < _MIN_GROUND_POINT_RATIO * z_count:
        return "z"
    is_ground = z_share < 0.05 or (is_z_long and z_share < share)
    return axis if is_ground or _has_standing_objects(heights_m[:, voxel_rows]) else "z"


def _has_standing_objects(heights_m: np.ndarray) -> bool:
    """Return whether objects stand on the first of two surfaces, and few on the second.

    Args:
        heights_m: (2, N) distances of evenly spaced points from two perpendicular surfaces.
    """
    low_m, high_m = _STANDING_HEIGHTS_M
    is_standing = (heights_m > low_m) & (heights_m < high_m)
    shares = (is_standing & (heights_m[::-1] > _MIN_WALL_DISTANCE_M)).mean(axis=1)
    return bool(shares[0] > max(_MIN_STANDING_SHARE, _MIN_STANDING_RATIO * shares[1]))


def _measure_from_lowest_surface(coordinates: np.ndarray) -> np.ndarray:
    """Return (N,) coordinates relative to the most populated level in their lowest quarter."""
    low, high = np.quantile(coordinates, [0.005, 0.995])
    counts, edges = np.histogram(coordinates, 16, (low - 0.1, low + (high - low) / 4))
    return coordinates - edges[counts.argmax() + 1]
