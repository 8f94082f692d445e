"""Registration of two scans: a coarse search, rigid point-to-plane ICP, and drift removal."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..errors import PanochangeError
from .cloud import Cloud, compute_bounds, subsample_rows
from .crs import check_same_crs
from .drift import DriftField, compute_plane_residuals, compute_tukey_weights, estimate_drift
from .grid import EMPTY_CELL_HEIGHT, HeightGrid, fill_convex_hull
from .io.errors import EmptyCloudError
from .voxel_cloud import APPROXIMATE_EPSILON, VoxelCloud, estimate_median_point

SEARCH_RADIUS_M = 40.0  # of the horizontal search for a large offset; the vertical is unlimited
_SEARCH_WINDOW_RADIUS_M = 60.0  # around the median point, so the resolution is fixed
_SEARCH_CELL_SIZE_M = 0.2
_SEARCH_POINT_COUNT = 100_000
_MIN_COARSE_SHIFT_M = 0.15  # the ICP from a zero shift also finds a smaller one
_MAX_POINT_COUNT = 1_000_000  # per cloud, if the caller has no voxel clouds
_SAMPLE_COUNT = 4000
_CAPTURES_M = (0.4, 0.3, 0.2, 0.15, 0.1, 0.1, 0.07, 0.07)  # the maximum residual per iteration
_CONVERGED_UPDATE_M = 0.005  # after a smaller update, only the last two iterations follow
_INLIER_DISTANCE_M = 0.06
_MAX_REPORTED_RESIDUAL_M = 0.3


@dataclass(frozen=True)
class RegistrationLimits:
    """How much misalignment `register_cloud_pair` removes.

    Attributes:
        max_offset_m: A larger rigid offset raises OffsetError, since an error in the files is
            then more likely than a positioning error.
        max_drift_m: The capture distance of the local correction after the rigid one; 0 disables
            the local correction.
    """

    max_offset_m: float = 0.35
    max_drift_m: float = 0.5


class OffsetError(PanochangeError):
    """The offset between two clouds exceeds `RegistrationLimits.max_offset_m`.

    Attributes:
        offset_m: The estimated (3,) offset to add to the later cloud.
    """

    offset_m: np.ndarray


class NoOverlapError(PanochangeError):
    """Two clouds cover different areas."""


@dataclass(frozen=True, eq=False)
class Registration:
    """The transform from scan 1 to scan 0: a translation, a rotation, and then the drift field.

    Attributes:
        offset_m: (3,) translation to add to scan 1.
        rotation: (3, 3) rotation matrix.
        center: (3,) center of the rotation, in scan 0.
        residual_m: The median remaining distance between corresponding surfaces, if there are any.
        inlier_fraction: The fraction of scan 0's sampled points that lie on scan 1 afterward.
        drift: The local correction, or None if it is negligible or was not estimated.
    """

    offset_m: np.ndarray
    rotation: np.ndarray
    center: np.ndarray
    residual_m: float | None
    inlier_fraction: float
    drift: DriftField | None = None

    @property
    def yaw_deg(self) -> float:
        """The clockwise rotation about the vertical axis."""
        return float(np.degrees(np.arcsin(self.rotation[0, 1])))

    def apply(self, xyz: np.ndarray) -> np.ndarray:
        """Transform (N, 3) or (3,) points of scan 1 into scan 0's frame."""
        moved = (xyz + (self.offset_m - self.center)) @ self.rotation.T + self.center
        return moved if self.drift is None else moved + self._interpolate_drift(moved)

    def apply_inverse(self, xyz: np.ndarray) -> np.ndarray:
        """Transform (N, 3) or (3,) points of scan 0 into scan 1's frame."""
        if self.drift is not None:
            xyz = xyz - self._interpolate_drift(xyz - self._interpolate_drift(xyz))
        return (xyz - self.center) @ self.rotation + (self.center - self.offset_m)

    def _interpolate_drift(self, xyz: np.ndarray) -> np.ndarray:
        assert self.drift is not None
        return self.drift.interpolate(np.reshape(xyz, (-1, 3))).reshape(np.shape(xyz))


def register_cloud_pair(
    cloud0: Cloud,
    cloud1: Cloud,
    *,
    offset_m: ArrayLike = (0, 0, 0),
    align: bool = True,
    limits: RegistrationLimits = RegistrationLimits(),
    voxel_clouds: tuple[VoxelCloud, VoxelCloud] | None = None,
) -> Registration:
    """Estimate the transform from a later cloud to an earlier one.

    Args:
        cloud0: The earlier cloud.
        cloud1: The later cloud.
        offset_m: A known (3,) offset to add to `cloud1` first. It is part of the result, and does
            not count toward the limits.
        align: If False, only the residual after `offset_m` is measured.
        limits: The largest offset and drift to remove.
        voxel_clouds: The downsampled clouds, to reuse their KD-trees. Their origins must differ
            by `offset_m`.

    Raises:
        OffsetError: If the remaining offset exceeds `limits.max_offset_m`.
        NoOverlapError: If the clouds' convex hulls are disjoint.
        PanochangeError: If `validate_cloud_pair` rejects the clouds.
    """
    validate_cloud_pair(cloud0, cloud1)
    offset_m = np.asarray(offset_m, np.float64)
    if voxel_clouds is None:
        origin = estimate_median_point(cloud0.xyz)
        voxel_clouds = (
            VoxelCloud(subsample_rows(cloud0.xyz, _MAX_POINT_COUNT), origin),
            VoxelCloud(subsample_rows(cloud1.xyz, _MAX_POINT_COUNT), origin - offset_m),
        )
    _validate_overlap(*voxel_clouds, f"{cloud0.name} and {cloud1.name}")
    icp = _PointToPlaneIcp(*voxel_clouds, rotate=True, sample_count=_SAMPLE_COUNT)
    motion = icp.search() if align else np.zeros(6)
    if np.linalg.norm(motion[:3]) > limits.max_offset_m:
        total_m = offset_m - motion[:3]
        error = OffsetError(
            f"{cloud1.name}: is offset from {cloud0.name} by {np.hypot(*motion[:2]):.2f} m "
            f"horizontally and {abs(motion[2]):.2f} m vertically; set `offset_m` "
            f"{' '.join(f'{value:z.2f}' for value in total_m)} to remove that, "
            "or set `align=False` to compare the coordinates as they are"
        )
        error.offset_m = total_m
        raise error
    drift = None
    if align and limits.max_drift_m:
        drift = estimate_drift(*voxel_clouds, icp.build_matrix(motion), limits.max_drift_m)
    registration = icp.build_registration(motion, drift)
    return replace(registration, offset_m=registration.offset_m + offset_m)


def register_voxel_clouds(
    cloud0: VoxelCloud,
    cloud1: VoxelCloud,
    *,
    search: bool = False,
    rotate: bool = False,
    sample_count: int = _SAMPLE_COUNT,
) -> Registration:
    """Run rigid point-to-plane ICP between the `points` of two crops, without limits.

    Directions that the geometry does not constrain, as along a wall, stay zero.

    Args:
        cloud0: The earlier crop.
        cloud1: The later crop, whose origin is assumed to correspond to that of `cloud0`.
        search: Whether to search for offsets above the ICP's capture distance of 0.4 m.
        rotate: Whether to estimate a rotation as well as a translation.
        sample_count: The number of points of `cloud0` to match.
    """
    icp = _PointToPlaneIcp(
        cloud0, cloud1, rotate, sample_count, epsilon=0
    )  # few samples: exact normals
    return icp.build_registration(icp.search() if search else icp.refine(np.zeros(3)))


def validate_cloud_pair(cloud0: Cloud, cloud1: Cloud) -> None:
    """Raise PanochangeError if a cloud is empty, or the reference systems differ."""
    for cloud in (cloud0, cloud1):
        if not len(cloud):
            raise EmptyCloudError(cloud.name)
    check_same_crs(cloud0.frame.crs, cloud1.frame.crs, cloud0.name, cloud1.name)


def _validate_overlap(cloud0: VoxelCloud, cloud1: VoxelCloud, names: str) -> None:
    grid = HeightGrid(cloud0.points, 1, 2, max_side=256)
    hull0, hull1 = (
        fill_convex_hull(grid.count_points(cloud.points[:: 1 + len(cloud) // 50_000]) > 0)
        for cloud in (cloud0, cloud1)
    )
    if not (hull0 & hull1).any():
        distance_m = np.linalg.norm(
            (estimate_median_point(cloud1.points) - estimate_median_point(cloud0.points))[:2]
        )
        raise NoOverlapError(
            f"{names} do not overlap: their centers are {distance_m:,.0f} m apart; "
            "check that they cover the same area, in the same reference system and unit"
        )


class _PointToPlaneIcp:
    """Moves samples of `source` onto `target`.

    A motion is a (6,) vector: a translation, and a rotation vector times the median lever arm.
    """

    def __init__(
        self,
        source: VoxelCloud,
        target: VoxelCloud,
        rotate: bool,
        sample_count: int,
        epsilon: float = APPROXIMATE_EPSILON,
    ) -> None:
        self.source, self.target = source, target
        self.points = subsample_rows(source.points, sample_count)
        self.normals, planarity = source.estimate_normals(self.points, epsilon=epsilon)
        self.weights = planarity**2
        self.center = np.median(self.points, axis=0)
        arms = self.points - self.center
        arm_lengths_m = np.linalg.norm(arms, axis=1)
        self.lever_arm_m = max(1.0, float(np.median(arm_lengths_m)))
        self.weights[arm_lengths_m > 20 * self.lever_arm_m] = 0  # outliers dominate a rotation
        torques = np.cross(arms / self.lever_arm_m, self.normals) * rotate
        self.jacobian = np.hstack([self.normals, torques]).astype(np.float64)

    def build_matrix(self, motion: np.ndarray) -> np.ndarray:
        """Return the (3, 4) transform from `source.points` to `target.points`."""
        rotation = cv2.Rodrigues(motion[3:] / self.lever_arm_m)[0]
        return np.column_stack([rotation, self.center + motion[:3] - rotation @ self.center])

    def build_registration(
        self, motion: np.ndarray, drift: DriftField | None = None
    ) -> Registration:
        """Return the inverse of `motion` with `drift`, and measure its residuals."""
        points = self.points
        if drift is not None:
            points = points - drift.interpolate(points + self.source.origin)
        residuals_m = np.abs(self.compute_residuals(motion, _MAX_REPORTED_RESIDUAL_M, points))
        matched_m = residuals_m[residuals_m < _MAX_REPORTED_RESIDUAL_M]
        return Registration(
            offset_m=0.0 - motion[:3],
            rotation=self.build_matrix(motion)[:, :3].T,
            center=self.source.origin + self.center,
            residual_m=float(np.median(matched_m)) if len(matched_m) else None,
            inlier_fraction=float((residuals_m < _INLIER_DISTANCE_M).mean()),
            drift=drift,
        )

    def compute_residuals(
        self, motion: np.ndarray, capture_m: float, points: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the signed point-to-plane distances after `motion`; inf without a match."""
        matrix = self.build_matrix(motion)
        moved = (self.points if points is None else points) @ matrix[:, :3].T + matrix[:, 3]
        return compute_plane_residuals(self.target, moved, self.normals, capture_m)

    def refine(self, shift_m: np.ndarray) -> np.ndarray:
        """Return the motion that iteratively reweighted least squares reaches from a (3,) shift."""
        motion = np.r_[shift_m, 0.0, 0.0, 0.0]
        captures_m = list(_CAPTURES_M)
        while captures_m:
            capture_m = captures_m.pop(0)
            residuals_m = self.compute_residuals(motion, capture_m).clip(-capture_m, capture_m)
            weights = self.weights * compute_tukey_weights(residuals_m, capture_m)
            weighted = self.jacobian.T * weights
            eigenvalues, directions = np.linalg.eigh(weighted @ self.jacobian)
            # Skip directions that only a few samples, or the noise of the normals, constrain.
            is_constrained = eigenvalues > max(3.0, 0.002 * eigenvalues[-1])
            directions, eigenvalues = directions[:, is_constrained], eigenvalues[is_constrained]
            update = directions @ (directions.T @ (weighted @ residuals_m) / eigenvalues)
            motion += update
            if np.abs(update).max() < _CONVERGED_UPDATE_M:
                del captures_m[:-2]
        return motion

    def search(self) -> np.ndarray:
        """Return the better of the motions refined from zero and from the coarse shift."""
        motion = self.refine(np.zeros(3))
        coarse_shift_m = _estimate_coarse_shift(self.source.points, self.target.points)
        if np.linalg.norm(coarse_shift_m) < _MIN_COARSE_SHIFT_M:
            return motion
        candidate = self.refine(coarse_shift_m)
        return candidate if self._is_better(candidate, motion) else motion

    def _is_better(self, candidate: np.ndarray, motion: np.ndarray) -> bool:
        """Return whether `candidate` gains inliers throughout the scene, not on one object."""
        new, old = (
            np.abs(self.compute_residuals(each, 1.0)) / _INLIER_DISTANCE_M
            for each in (candidate, motion)
        )
        # A shift along a street can increase the overlap, but lowers the inlier ratio within it.
        new_ratio, old_ratio = ((r < 1).sum() / (np.isfinite(r).sum() + 20) for r in (new, old))
        if new_ratio < old_ratio - 0.01:
            return False
        gained, lost = self.points[(new < 1) & (old > 2)], self.points[(old < 1) & (new > 2)]
        if len(gained) < max(2 * len(lost), 0.01 * len(self.points), 20):
            return False
        gained_extent_m, total_extent_m = (
            np.linalg.norm(np.diff(np.quantile(points[:, :2], [0.1, 0.9], axis=0), axis=0))
            for points in (gained, self.points)
        )
        return bool(gained_extent_m > min(0.4 * total_extent_m, 15))


def _estimate_coarse_shift(points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Return the approximate (3,) shift of scan 1 relative to scan 0."""
    shift_m = np.r_[_estimate_horizontal_shift(points0, points1), 0.0]
    points0, points1 = (subsample_rows(p, _SEARCH_POINT_COUNT) for p in (points0, points1))
    width_m = float(np.ptp(compute_bounds(points0[::50])[:, :2], 0).min())
    grid = HeightGrid(points0, max(0.5, width_m / 100), 0)
    low0, low1 = grid.compute_min_heights(points0), grid.compute_min_heights(points1 - shift_m)
    is_shared = (low0 < EMPTY_CELL_HEIGHT) & (low1 < EMPTY_CELL_HEIGHT)
    shift_m[2] = np.median((low1 - low0)[is_shared]) if is_shared.any() else 0
    return shift_m


def _estimate_horizontal_shift(points0: np.ndarray, points1: np.ndarray) -> np.ndarray:
    """Return the (2,) shift that maximizes the cross-correlation of the vertical structures."""
    sample = subsample_rows(points0, 1000)
    x, y, _ = sample[np.linalg.norm(sample - estimate_median_point(sample), axis=1).argmin()]
    windows = [
        subsample_rows(
            points.compress(np.maximum(abs(points[:, 0] - x), abs(points[:, 1] - y)) < radius_m, 0),
            _SEARCH_POINT_COUNT,
        )
        for points, radius_m in (
            (points0, _SEARCH_WINDOW_RADIUS_M),
            (points1, _SEARCH_WINDOW_RADIUS_M + SEARCH_RADIUS_M),
        )
    ]
    grid = HeightGrid(windows[0], _SEARCH_CELL_SIZE_M, SEARCH_RADIUS_M)
    template, image = (_rasterize_vertical_structures(grid, points) for points in windows)
    radius = int(SEARCH_RADIUS_M / grid.cell_size_m)
    correlation = cv2.matchTemplate(image, template[radius:-radius, radius:-radius], cv2.TM_CCORR)
    if correlation.max() < 1.1 * correlation[radius, radius] + 1e-3:
        return np.zeros(2)
    peak = np.unravel_index(correlation.argmax(), correlation.shape)
    return np.subtract(peak, radius) * grid.cell_size_m


def _rasterize_vertical_structures(grid: HeightGrid, points: np.ndarray) -> np.ndarray:
    """Return the band-pass filtered vertical extent of the points in each cell, capped at 2 m."""
    max_heights = -grid.compute_min_heights(points * np.array([1, 1, -1], np.float32))
    extent_m = (max_heights - grid.compute_min_heights(points)).clip(0, 2)
    return cv2.GaussianBlur(extent_m, (0, 0), 0.7) - cv2.blur(extent_m, (9, 9))
