"""Rotations and camera poses.

Camera axes are X right, Y forward and Z up. World axes are X east, Y north and Z up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

# Maps this package's camera axes to OpenCV's and COLMAP's: x right, y down, z forward.
OPENCV_FROM_CAMERA = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


def build_rotation_matrix(
    yaw_deg: float = 0.0, pitch_deg: float = 0.0, roll_deg: float = 0.0
) -> np.ndarray:
    """Return the (3, 3) matrix that maps a rotated camera's vectors to the reference frame.

    Args:
        yaw_deg: The rotation to the right, applied first.
        pitch_deg: The rotation upward, applied second.
        roll_deg: The rotation that lowers the camera's right side, applied last.
    """
    return Rotation.from_euler("ZXY", [-yaw_deg, pitch_deg, roll_deg], degrees=True).as_matrix()


def compute_euler_angles(rotation: np.ndarray) -> tuple[float, float, float]:
    """Return yaw, pitch and roll in degrees of a (3, 3) `build_rotation_matrix` result."""
    yaw_deg, pitch_deg, roll_deg = Rotation.from_matrix(rotation).as_euler(
        "ZXY", degrees=True, suppress_warnings=True
    )
    return -float(yaw_deg), float(pitch_deg), float(roll_deg)


@dataclass(frozen=True, eq=False)
class Pose:
    """The position and orientation of a camera.

    Attributes:
        position: (3,) float64 world coordinates in meters.
        rotation: (3, 3) camera-to-world matrix.
    """

    position: np.ndarray
    rotation: np.ndarray

    @classmethod
    def from_angles(
        cls,
        position: ArrayLike,
        heading_deg: float = 0.0,
        pitch_deg: float = 0.0,
        roll_deg: float = 0.0,
    ) -> Self:
        """Build a pose from a (3,) position and the angles of `build_rotation_matrix`."""
        rotation = build_rotation_matrix(heading_deg, pitch_deg, roll_deg)
        return cls(np.asarray(position, np.float64), rotation)

    @classmethod
    def from_quaternion(cls, position: ArrayLike, wxyz: ArrayLike) -> Self:
        """Build a pose from a (3,) position and a camera-to-world quaternion in OpenCV's axes."""
        rotation = Rotation.from_quat(wxyz, scalar_first=True).as_matrix() @ OPENCV_FROM_CAMERA
        return cls(np.asarray(position, np.float64), rotation)

    @property
    def heading_deg(self) -> float:
        """The bearing of the optical axis, clockwise from +Y, from -180 to 180."""
        return compute_euler_angles(self.rotation)[0]

    def transform_to_camera(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 3) world points in camera axes, relative to the camera's position."""
        return (points - self.position) @ self.rotation

    def rotate_to_world(self, vectors: np.ndarray) -> np.ndarray:
        """Return (..., 3) camera-frame directions in world axes."""
        return vectors @ self.rotation.T.astype(vectors.dtype)
