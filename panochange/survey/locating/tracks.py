"""An object at one date: its upright cylinder, and the detections that show it."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...geometry.pose import Pose
from .views import Detection, View


class Cylinder(NamedTuple):
    """Upright cylinders in world axes. Every field is a scalar or an array of one shape."""

    x: np.ndarray
    y: np.ndarray
    bottom_z: np.ndarray
    top_z: np.ndarray
    radius_m: np.ndarray

    def sample_points(self) -> np.ndarray:
        """Return (..., 5, 3) points along the axis."""
        z = np.linspace(self.bottom_z, self.top_z, 11, axis=-1)[..., 1::2]
        return np.stack(np.broadcast_arrays(self.x[..., None], self.y[..., None], z), axis=-1)

    def compute_outline_rays(self, pose: Pose) -> np.ndarray:
        """Return (4, 3) unit rays through one cylinder's silhouette's corners, in camera axes."""
        center = np.array([self.x, self.y])
        east, north = center - pose.position[:2]
        side = np.array([north, -east]) * self.radius_m / max(math.hypot(east, north), 1e-3)
        heights_m = self.bottom_z, self.top_z
        corners = np.array([(*center + sign * side, z) for sign in (-1, 1) for z in heights_m])
        vectors = pose.transform_to_camera(corners)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def project_outline(self, view: View) -> np.ndarray:
        """Return those (4, 2) corners in a view's image, whose sides have length 1."""
        rays = self.compute_outline_rays(view.estimate.pose)
        return np.column_stack(view.camera.project(rays, (1, 1))).clip(0, 1)


@dataclass(frozen=True, eq=False)
class Track:
    """One object at one date.

    Attributes:
        cylinder: Its position and size.
        position_sigma_m: The horizontal error, relative to the cameras.
        observations: Each view that shows it with the detection there, largest first.
        support: The sum of the detections' similarities to `cylinder`, weighted by confidence.
        miss_count: The weighted number of views that should show it and have no detection there.
        neighbor_count: The number of other frames of its date near its first observation's.
        has_range: Whether the range was measured, as opposed to assumed.
    """

    cylinder: Cylinder
    position_sigma_m: float
    observations: list[tuple[View, Detection]]
    support: float
    miss_count: float
    neighbor_count: int
    has_range: bool

    @property
    def date(self) -> int:
        """0 for the earlier drive, 1 for the later."""
        return self.observations[0][0].date

    @property
    def frame_count(self) -> int:
        """The number of distinct frames that show it."""
        return len({view.frame_index for view, _ in self.observations})

    @cached_property
    def class_name(self) -> str | None:
        """The most frequent class of its detections."""
        return Counter(found.class_name for _, found in self.observations).most_common(1)[0][0]
