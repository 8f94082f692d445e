"""The frames of a photo survey, posed in the coordinates of the scans."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyproj import CRS, Transformer
from pyproj.enums import TransformDirection
from scipy.spatial import KDTree

from ...clouds.cloud import Cloud
from ...errors import PanochangeError
from ...geometry.camera import Camera
from ...geometry.geodesy import WGS84
from ...geometry.pose import Pose
from ...images.reading import Photo, read_photo
from ...results.change_map import ChangeMap
from ...results.located_changes import Observation
from ..inputs.frames import DriveFrame
from ..locating.pose_graph import DEFAULT_CAMERA_HEIGHT_M
from ..locating.views import list_detections, read_class_map

type ScanReader = Callable[[int, np.ndarray], Cloud]  # from a date and (2, 2) bounds

_PHOTO_WIDTH_PX = 1920
_CACHED_PHOTO_COUNT, _CACHED_RESULT_COUNT = 8, 32
_GROUND_RADIUS_M, _GROUND_QUANTILE = 4.0, 0.1
# A frame's altitude has the scans' vertical datum only if it is this high above their ground.
_CAMERA_HEIGHTS_M = (0.5, 4.5)


@dataclass(frozen=True, eq=False)
class PosedFrame:
    """One date of one compared pair.

    Attributes:
        result: The pair's result directory, relative to the survey's.
        date: 0 for the earlier frame, 1 for the later.
        path: The image file.
        camera: Its projection.
        pose: Its pose in the meters of the earlier scan.
    """

    result: str
    date: int
    path: str
    camera: Camera
    pose: Pose


class ObservedRegion(NamedTuple):
    """A photo change in one frame, with the (N, 3) unit rays of its outline in world axes."""

    frame: PosedFrame
    rays: np.ndarray


class PhotoSurvey:
    """The compared pairs of a survey, with lazily loaded results and poses.

    Args:
        output_directory: The survey's directory.
        pairs: Both frames of each finished pair, by its result directory.
        crs: The projected system of the scans.
        read_scan: Returns the points of a date within bounds.
    """

    def __init__(
        self,
        output_directory: Path,
        pairs: Mapping[str, Sequence[DriveFrame]],
        crs: CRS,
        read_scan: ScanReader,
    ) -> None:
        self._directory, self._pairs, self._read_scan = output_directory, pairs, read_scan
        self._transformer = Transformer.from_crs(WGS84, crs.to_2d(), always_xy=True)
        self._unit_m = crs.axis_info[0].unit_conversion_factor
        self._frames: dict[tuple[str, int], PosedFrame | None] = {}
        self._load_result = lru_cache(_CACHED_RESULT_COUNT)(
            lambda result: ChangeMap.load(output_directory / result)
        )
        self.read_photo = lru_cache(_CACHED_PHOTO_COUNT)(_read_photo)
        self._results_and_trees = []
        for date in (0, 1):
            results = [name for name, frames in pairs.items() if has_pose(frames[date])]
            xy = [self.convert_to_scan(*pairs[name][date].fix[:2]) for name in results]
            self._results_and_trees.append((results, KDTree(np.reshape(xy, (-1, 2)))))

    def convert_to_scan(self, longitude: float | None, latitude: float | None) -> np.ndarray:
        """Return the (2,) position in the scans' meters of WGS 84 degrees, or NaN for None."""
        if longitude is None or latitude is None:
            return np.full(2, np.nan)
        return (
            np.nan_to_num(self._transformer.transform(longitude, latitude), posinf=1e9)
            * self._unit_m
        )

    def convert_to_wgs84(self, xy: np.ndarray) -> tuple[float, float]:
        """Return the longitude and the latitude of a position in the scans' meters."""
        x, y = (float(value) for value in xy[:2] / self._unit_m)
        return self._transformer.transform(x, y, direction=TransformDirection.INVERSE)

    def get_frame(self, result: str, date: int) -> PosedFrame | None:
        """Return a pair's frame, or None if it has no pose or lies outside its date's scan."""
        if (result, date) not in self._frames:
            self._frames[result, date] = self._build_frame(result, date)
        return self._frames[result, date]

    def find_frames(self, xy: np.ndarray, date: int, radius_m: float) -> list[PosedFrame]:
        """Return the distinct frames of `date` within `radius_m` of a position, nearest first."""
        results, tree = self._results_and_trees[date]
        indices = tree.query_ball_point(xy[:2], radius_m)
        indices.sort(key=lambda index: math.dist(tree.data[index], xy[:2]))
        frames = filter(None, (self.get_frame(results[index], date) for index in indices))
        return list({frame.path: frame for frame in frames}.values())

    def get_region(self, observation: Observation, date: int) -> ObservedRegion | None:
        """Return an observation's region in the frame of `date`, if that is posed and shows it."""
        if not (frame := self.get_frame(observation.result, date)):
            return None
        for detection in list_detections(self._load_result(observation.result), date):
            if np.allclose(detection.preview_box, observation.box, atol=1e-3):
                return ObservedRegion(frame, frame.pose.rotate_to_world(detection.rays))
        return None

    def read_classes(self, frame: PosedFrame) -> np.ndarray | None:
        """Return a frame's (h, w) indices into ALL_CLASSES, or None if the method has none."""
        return read_class_map(self._directory / frame.result, frame.date)

    def _build_frame(self, result: str, date: int) -> PosedFrame | None:
        if not has_pose(source := self._pairs[result][date]):
            return None
        fix = source.fix
        xy = self.convert_to_scan(fix.longitude, fix.latitude)
        heights = self._read_scan(date, xy + np.array([[-1], [1]]) * _GROUND_RADIUS_M).xyz[:, 2]
        if not len(heights):
            return None
        ground_z, z = np.quantile(heights, _GROUND_QUANTILE), fix.height_m
        if z is None or not _CAMERA_HEIGHTS_M[0] < z - ground_z < _CAMERA_HEIGHTS_M[1]:
            z = ground_z + (fix.camera_height_m or DEFAULT_CAMERA_HEIGHT_M)
        true_north = self.convert_to_scan(fix.longitude, (fix.latitude or 0) + 1e-5) - xy
        heading_deg = (fix.heading_deg or 0) + math.degrees(math.atan2(*true_north))
        pose = Pose.from_angles((*xy, z), heading_deg, fix.pitch_deg or 0, fix.roll_deg or 0)
        change = self._load_result(result)
        camera = (change.t1_camera or change.camera) if date else change.camera
        return PosedFrame(result, date, source.path, camera, pose)


def has_pose(frame: DriveFrame) -> bool:
    """Return whether a frame has a position and a measured heading from true north."""
    fix = frame.fix
    is_measured = fix.north == "true" and not fix.is_heading_assumed
    return fix.latitude is not None and fix.heading_deg is not None and is_measured


def _read_photo(frame: PosedFrame) -> Photo | None:
    try:
        return read_photo(frame.path, frame.camera, _PHOTO_WIDTH_PX)
    except PanochangeError:  # it was readable when its pair was compared
        return None
