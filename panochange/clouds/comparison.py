"""A registered pair of clouds, and the point methods on it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PanochangeError
from ..labels import PointLabel
from ..registry import MethodKind, get_default_method, get_method_spec
from .cloud import Cloud, subsample_rows
from .grid import HeightGrid
from .ground import GROUND_CELL_SIZE_M, GroundModel
from .labeling import PointLabels, label_points
from .methods import DEFAULT_THRESHOLD_M
from .registration import (
    Registration,
    RegistrationLimits,
    register_cloud_pair,
    validate_cloud_pair,
)
from .residuals import PreparedScan
from .viewpoints import (
    find_free_viewpoints,
    find_sensor_positions,
    parse_positions,
    subsample_trajectory,
)
from .visibility import check_free_space, measure_line_of_sight
from .voxel_cloud import VoxelCloud, estimate_median_point

DEFAULT_POINT_METHOD = get_default_method(MethodKind.POINT)
_MIN_THRESHOLD_M, _MAX_THRESHOLD_M = 0.005, 50
_MIN_VOXEL_SIZE_M, _MAX_VOXEL_SIZE_M = 0.005, 0.1
_QUANTIZATION_FACTOR = 1.2
_MIN_QUANTIZATION_M = 0.02  # a finer step is below the noise of a mobile scanner
_DECIMAL_ROUNDING_M = 0.0011  # of float32 values that were then stored in millimeters
_GROUND_MARGIN_M = 10


class CloudPair:
    """Two clouds of one area. Registration and indexing run on first use, once.

    Epoch 0 is the earlier date and epoch 1 the later. Positions are in meters in `cloud0`'s frame.

    Args:
        cloud0: The earlier cloud.
        cloud1: The later cloud.
        offset_m: A known (3,) offset to add to `cloud1`.
        align: Whether to remove the remaining offset, rotation and drift.
        threshold_m: The smallest distance that counts as a change. The attribute of this name
            also allows for `estimate_quantization_m` of the clouds.
        viewpoints: (M, 3) positions that stand in for unknown sensor positions.
        limits: The largest offset and drift to remove.
        registration: A registration to use instead of estimating one.

    Raises:
        PanochangeError: If an argument is invalid, or `validate_cloud_pair` rejects the clouds.
    """

    def __init__(
        self,
        cloud0: Cloud,
        cloud1: Cloud,
        *,
        offset_m: ArrayLike = (0, 0, 0),
        align: bool = True,
        threshold_m: float = DEFAULT_THRESHOLD_M,
        viewpoints: ArrayLike | None = None,
        limits: RegistrationLimits = RegistrationLimits(),  # noqa: B008 - immutable
        registration: Registration | None = None,
    ) -> None:
        validate_threshold(threshold_m)
        validate_cloud_pair(cloud0, cloud1)
        self.clouds = cloud0, cloud1
        self.origin = estimate_median_point(cloud0.xyz)
        self.quantization_m = max(map(estimate_quantization_m, self.clouds))
        self.threshold_m = math.hypot(threshold_m, _QUANTIZATION_FACTOR * self.quantization_m)
        self.viewpoints = None if viewpoints is None else parse_positions(viewpoints)
        self._offset_m = parse_positions(offset_m, "offset_m")[0]
        self._align, self._limits, self._registration = align, limits, registration

    @cached_property
    def registration(self) -> Registration:
        """The transform of `cloud1` into `cloud0`'s frame, from `register_cloud_pair`."""
        return self._registration or register_cloud_pair(
            *self.clouds,
            offset_m=self._offset_m,
            align=self._align,
            limits=self._limits,
            voxel_clouds=self._voxel_clouds,
        )

    @cached_property
    def xyz(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 3) coordinates of all points of each epoch, after registration."""
        return self.clouds[0].xyz, self.registration.apply(self.clouds[1].xyz)

    @cached_property
    def scans(self) -> tuple[PreparedScan, PreparedScan]:
        """Both epochs downsampled and registered, relative to `origin`."""
        voxels0, voxels1 = self._voxel_clouds
        voxel_clouds = voxels0, voxels1.transform(self.registration.apply, self.origin)
        del self._voxel_clouds  # frees the KD-tree of the unregistered points
        cell_size_m = max(GROUND_CELL_SIZE_M, *(voxels.spacing_m for voxels in voxel_clouds))
        grid = HeightGrid(voxels0.points, cell_size_m, _GROUND_MARGIN_M, max_side=4096)
        return map_epochs(
            lambda epoch: _prepare_scan(
                self.clouds[epoch],
                voxel_clouds[epoch],
                grid,
                self.registration,
                self.viewpoints,
                epoch,
            )
        )

    def label_points(self, method: str = DEFAULT_POINT_METHOD) -> tuple[PointLabels, PointLabels]:
        """Label every point of both clouds with the point method `range` or `c2c`."""
        check_visibility, scans = get_method_spec(method, MethodKind.POINT).load(), self.scans
        return map_epochs(
            lambda epoch: label_points(
                scans[epoch],
                scans[1 - epoch],
                check_visibility,
                self.threshold_m,
                (PointLabel.REMOVED, PointLabel.ADDED)[epoch],
            )
        )

    def check_observed(self, epoch: int, xyz: np.ndarray) -> np.ndarray:
        """Return whether the scan of `epoch` would have recorded an object with these points.

        This is the test of the method `range`, with the (N, 3) points voting as one object. The
        (N,) mask is False if the object would be occluded, or outside the scanned area.
        """
        if not len(xyz):
            return np.zeros(0, bool)
        return check_free_space(
            self.scans[epoch],
            (xyz - self.origin).astype(np.float32),
            self.threshold_m,
            lambda values: np.full(len(values), values.mean()),
        )

    def measure_line_of_sight(self, epoch: int, xyz: np.ndarray) -> np.ndarray | None:
        """Return the fraction of nearby sensor positions with a clear ray to each (N, 3) point.

        Returns None if the cloud of `epoch` has no sensor positions.
        """
        scanner = self.clouds[epoch].scanner
        if scanner is None or not len(scanner):
            return None
        points = (xyz - self.origin).astype(np.float32)
        return measure_line_of_sight(self.scans[epoch], points)

    @cached_property
    def _voxel_clouds(self) -> tuple[VoxelCloud, VoxelCloud]:
        voxel_size_m = float(np.clip(self.threshold_m / 2, _MIN_VOXEL_SIZE_M, _MAX_VOXEL_SIZE_M))
        return map_epochs(
            lambda epoch: VoxelCloud(
                self.clouds[epoch].xyz, self.origin - epoch * self._offset_m, voxel_size_m
            )
        )


def estimate_quantization_m(cloud: Cloud) -> float:
    """Return the step of coordinates that were rounded to float32, or 0 if it is negligible.

    A UTM northing has a step of up to 1 m in float32. The largest step of any axis is returned.
    """
    steps_m = [0.0]
    sample = cloud.to_file_units(subsample_rows(cloud.xyz, 20_000))
    for values, unit_m in zip(sample.T, cloud.frame.unit_m, strict=True):
        step = float(np.spacing(np.float32(np.median(abs(values)))))
        if step * unit_m < _MIN_QUANTIZATION_M:
            continue
        is_rounded = abs(values - values.astype(np.float32)).max() * unit_m < _DECIMAL_ROUNDING_M
        # A regular grid with a wider spacing is exact in float32, but was not rounded.
        if is_rounded and np.diff(np.unique(values)).min(initial=np.inf) < 1.5 * step:
            steps_m.append(step * unit_m)
    return max(steps_m)


def validate_threshold(threshold_m: float) -> None:
    """Raise PanochangeError if `threshold_m` is outside the range of the point methods."""
    if not _MIN_THRESHOLD_M <= threshold_m <= _MAX_THRESHOLD_M:
        raise PanochangeError(
            f"`threshold` must be from {_MIN_THRESHOLD_M} to {_MAX_THRESHOLD_M} m; "
            f"got {threshold_m}"
        )


def map_epochs[Result](function: Callable[[int], Result]) -> tuple[Result, Result]:
    """Return `function(0)` and `function(1)`, computed in two threads."""
    with ThreadPoolExecutor(1) as executor:
        later = executor.submit(function, 1)
        return function(0), later.result()


def _prepare_scan(
    cloud: Cloud,
    voxels: VoxelCloud,
    grid: HeightGrid,
    registration: Registration,
    viewpoints: np.ndarray | None,
    epoch: int,
) -> PreparedScan:
    def find_relative_sensor_positions() -> np.ndarray:
        if (positions := find_sensor_positions(cloud)) is not None:
            positions = registration.apply(positions) if epoch else positions
            return subsample_trajectory(positions) - voxels.origin
        if viewpoints is not None:
            return viewpoints - voxels.origin
        return find_free_viewpoints([voxels.points])

    def list_shift_hypotheses(
        points: np.ndarray, min_step_m: float
    ) -> tuple[np.ndarray, np.ndarray]:
        assert registration.drift is not None
        rows, deviations_m = registration.drift.list_deviations(points + voxels.origin, min_step_m)
        return rows, deviations_m if epoch else -deviations_m

    return PreparedScan(
        cloud,
        voxels,
        GroundModel(grid, voxels.points),
        find_relative_sensor_positions,
        None if registration.drift is None else list_shift_hypotheses,
    )
