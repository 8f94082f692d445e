"""Comparison of two point clouds with a point method or an image method."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..clouds.changes import ScanChange, serialize_scan_change
from ..clouds.cloud import Cloud, compute_bounds, subsample_rows
from ..clouds.comparison import DEFAULT_POINT_METHOD, CloudPair, map_epochs
from ..clouds.io.reading import read_cloud_pair
from ..clouds.labeling import PointLabels
from ..clouds.methods import DEFAULT_THRESHOLD_M
from ..clouds.registration import Registration
from ..clouds.rendering.panorama import CloudPanorama, render_panorama_pair, validate_width
from ..clouds.viewpoints import select_viewpoint, validate_viewpoint
from ..errors import PanochangeError
from ..geometry.pose import Pose
from ..images.settings import parse_class_names
from ..io.atomic import StrPath
from ..registry import MethodKind, list_method_names
from ..results.alignment import Alignment
from ..results.change_map import ChangeMap
from .rasterization import backproject_change_map, detect_on_panoramas, rasterize_point_labels
from .scan_changes import ChangeAnalysis, analyze_changes, select_viewpoint_near

if TYPE_CHECKING:
    from ..images.detector import Detector

logger = logging.getLogger(__name__)

_MAX_VIEWING_DISTANCE_M = 25.0  # the default viewpoint moves to a largest change that is farther


@dataclass(frozen=True, eq=False, repr=False)
class CloudChange:
    """The changes between two clouds. Everything is computed on first access.

    Attributes:
        pair: The registered clouds.
        method: The name of a point method, or an image detector.
        width: The width of the panoramas in pixels.
        heading_deg: The bearing of the panoramas' center, clockwise from +Y.
        ignore: The semantic classes whose changes are discarded.
    """

    pair: CloudPair
    method: str | Detector
    width: int
    heading_deg: float
    ignore: tuple[str, ...] = ()

    @property
    def t0(self) -> PointLabels:
        """The score and label of each point of the earlier cloud."""
        return self.labels[0]

    @property
    def t1(self) -> PointLabels:
        """The score and label of each point of the later cloud."""
        return self.labels[1]

    @property
    def clouds(self) -> tuple[Cloud, Cloud]:
        """The clouds before registration."""
        return self.pair.clouds

    @property
    def alignment(self) -> Alignment:
        """The offset that was removed, and the residual."""
        return summarize_registration(self.pair.registration)

    @property
    def labels(self) -> tuple[PointLabels, PointLabels]:
        """`t0` and `t1`."""
        return self._analysis.labels if self.ignore else self._unfiltered_labels

    @property
    def objects(self) -> list[ScanChange]:
        """The changed objects in the whole clouds, lasting ones first."""
        return self._analysis.changes

    @cached_property
    def views(self) -> tuple[CloudPanorama, CloudPanorama]:
        """The panoramas of both dates from one viewpoint, after registration."""
        clouds = [replace(c, xyz=xyz) for c, xyz in zip(self.clouds, self.pair.xyz, strict=True)]
        pose = Pose.from_angles(self._select_viewpoint(), self.heading_deg)
        return render_panorama_pair(clouds, pose, (self.width // 2, self.width))

    @cached_property
    def change(self) -> ChangeMap:
        """The changes in the pixels of `views`. Its `details` cover the whole clouds."""
        frame, drift = self.clouds[0].frame, self.pair.registration.drift
        details = {
            "t0": self.clouds[0].name,
            "t1": self.clouds[1].name,
            "at": frame.to_file(self.views[0].pose.position).tolist(),
            "heading_deg": self.heading_deg,
            "dropped_points": [cloud.excluded_count for cloud in self.clouds],
            "points": {"t0": self.t0.counts, "t1": self.t1.counts},
            "drift_m": round(drift.max_shift_m, 3) if drift else 0.0,
            "changes": [serialize_scan_change(change, frame) for change in self.objects],
        }
        if not isinstance(self.method, str):
            return replace(self._detection, details=self._detection.details | details)
        return rasterize_point_labels(
            self.labels,
            self.views,
            self.pair.threshold_m,
            self.method,
            self.alignment,
            details,
            self._analysis.classes,
        )

    @cached_property
    def _unfiltered_labels(self) -> tuple[PointLabels, PointLabels]:
        if isinstance(self.method, str):
            return self.pair.label_points(self.method)
        change, views, xyz = self._detection, self.views, self.pair.xyz
        return map_epochs(lambda epoch: backproject_change_map(change, views, epoch, xyz[epoch]))

    @cached_property
    def _analysis(self) -> ChangeAnalysis:
        return analyze_changes(self.pair, self._unfiltered_labels, self.ignore)

    @cached_property
    def _detection(self) -> ChangeMap:
        assert not isinstance(self.method, str)
        return detect_on_panoramas(self.method, self.views, self.alignment, {})

    def _select_viewpoint(self) -> np.ndarray:
        if self.pair.viewpoints is not None:
            return self.pair.viewpoints[0]
        viewpoint = select_viewpoint(self.clouds[0], self.pair.xyz[1:])
        if isinstance(self.method, str) and self.objects:
            largest = self.objects[0]
            if np.linalg.norm(largest.position - viewpoint) > _MAX_VIEWING_DISTANCE_M:
                return select_viewpoint_near(self.pair, largest.position, largest.width_m)
        return viewpoint

    def __repr__(self) -> str:
        counts0, counts1 = self.t0.counts, self.t1.counts
        return (
            f"<CloudChange: {counts0['removed']:,} points removed, {counts1['added']:,} added, "
            f"{counts1['recoloured']:,} recoloured>"
        )

    def _repr_png_(self) -> bytes:
        return self.change._repr_png_()


def compare_clouds(
    cloud0: Cloud | StrPath,
    cloud1: Cloud | StrPath,
    method: str | Detector | Callable[..., np.ndarray] = DEFAULT_POINT_METHOD,
    at: ArrayLike | None = None,
    width: int = 2048,
    heading_deg: float = 0.0,
    *,
    threshold: float | None = None,
    align: bool = True,
    offset_m: ArrayLike = (0, 0, 0),
    ignore: str | Iterable[str] = (),
    up: str | None = None,
    unit: str | None = None,
    **settings: Any,
) -> CloudChange:
    """Register two clouds, and label every point of both.

    Args:
        cloud0: The earlier cloud, or its path.
        cloud1: The later cloud, or its path.
        method: `range`, `c2c`, or an image method to run on rendered panoramas.
        at: (3,) or (M, 3) viewpoints in the coordinates of `cloud0.xyz`. The panoramas are
            rendered from the first. `range` uses all in place of unknown sensor positions.
        width: The width of the panoramas in pixels.
        heading_deg: The bearing of the panoramas' center, clockwise from +Y.
        threshold: For a point method, the smallest distance in meters that counts as a change.
        align: Whether to remove the offset, rotation and drift that remain after `offset_m`.
        offset_m: A known (3,) offset to add to `cloud1`.
        ignore: The classes whose changes are discarded, such as vehicle and person.
        up: The vertical axis of inputs that are paths, as in `read_cloud`.
        unit: Their length unit, as in `read_cloud`.
        settings: Keywords of `Detector`, for an image method.

    Raises:
        OffsetError: If the remaining offset exceeds 0.35 m.
        PanochangeError: If an argument is invalid, or the clouds do not overlap.
    """
    validate_width(width)
    ignore = parse_class_names(ignore)
    resolved_method = _resolve_method(method, threshold, ignore, settings)
    if threshold is None or not isinstance(resolved_method, str):
        threshold = DEFAULT_THRESHOLD_M
    if not (isinstance(cloud0, Cloud) and isinstance(cloud1, Cloud)):
        cloud0, cloud1 = read_cloud_pair(cloud0, cloud1, up, unit=unit)
    pair = CloudPair(
        cloud0, cloud1, offset_m=offset_m, align=align, threshold_m=threshold, viewpoints=at
    )
    if pair.quantization_m:
        logger.warning(
            "The coordinates are quantized to %.2f m by float32, so the threshold is %.2f m; "
            "export the clouds as float64 or LAS to find smaller changes",
            pair.quantization_m,
            pair.threshold_m,
        )
    for viewpoint in () if pair.viewpoints is None else pair.viewpoints:
        bounds = compute_bounds(subsample_rows(cloud0.xyz, 100_000))
        validate_viewpoint(viewpoint, bounds, cloud0.frame, cloud0.name)
    ignore = ignore if isinstance(resolved_method, str) else ()  # a detector applies its own
    result = CloudChange(pair, resolved_method, width, heading_deg, ignore)
    _ = result.labels  # errors are raised by this call, not by a later attribute access
    return result


def summarize_registration(registration: Registration) -> Alignment:
    """Return the rounded summary of a registration that a result stores."""
    return Alignment(
        yaw_deg=round(registration.yaw_deg, 3),
        confidence=round(registration.inlier_fraction, 3),
        matched=registration.residual_m is not None,
        offset_m=tuple((registration.offset_m.round(3) + 0.0).tolist()),
        residual_m=registration.residual_m and round(registration.residual_m, 4),
    )


def _resolve_method(
    method: Any, threshold: float | None, ignore: tuple[str, ...], settings: dict[str, Any]
) -> str | Detector:
    """Return the name of a point method, or the detector of an image method."""
    point_methods = list_method_names(MethodKind.POINT)
    if isinstance(method, str) and method in point_methods:
        if unused := sorted(settings.keys() - {"device", "models"}):
            names = ", ".join(f"`{name}`" for name in unused)
            raise PanochangeError(f"{names}: only for image methods, not for `method` {method}")
        return method
    all_methods = (*point_methods, *list_method_names(MethodKind.IMAGE))
    if isinstance(method, str) and method not in (*all_methods, "auto") and ":" not in method:
        raise PanochangeError(
            f"`method` must be one of {', '.join(all_methods)} or module:function; got {method!r}"
        )
    from ..images.detector import Detector

    if isinstance(method, Detector):
        return method
    return Detector(method, **settings, threshold=threshold, ignore=ignore, align=False)
