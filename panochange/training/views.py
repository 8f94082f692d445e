"""Labeled training views, their mutual visibility, and their geometric augmentation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ..geometry.camera import Camera, Shape
from ..geometry.pose import Pose, build_rotation_matrix
from ..geometry.raster import resize_nearest
from .augmentation import augment_lighting

FAR_RANGE_M = 1e4
_VISIBILITY_STRIDE = 2  # visibility is computed at this fraction of the resolution


@dataclass(frozen=True, eq=False)
class LabeledView:
    """An image with per-pixel ground truth in its own frame.

    Attributes:
        rgb: uint8 (H, W, 3).
        valid: bool (H, W), False where the image has no content.
        changed: bool (H, W), where it shows something that the other date lacks.
        labeled: bool (H, W), False where `changed` is unknown.
        range_m: float32 (H, W) distance to the surface.
        camera: Its camera model.
        pose: Its pose, with the ground at Z = 0.
        has_geometry: Whether `range_m` and `pose` are true, as opposed to placeholders.
    """

    rgb: np.ndarray
    valid: np.ndarray
    changed: np.ndarray
    labeled: np.ndarray
    range_m: np.ndarray
    camera: Camera
    pose: Pose = field(default_factory=lambda: Pose.from_angles((0, 0, 2.2)))
    has_geometry: bool = False

    @classmethod
    def from_image(cls, rgb: np.ndarray, valid: np.ndarray, camera: Camera) -> LabeledView:
        """Return an unchanged view of a photo whose geometry is unknown."""
        far = np.full(valid.shape, FAR_RANGE_M, np.float32)
        return cls(rgb, valid, np.zeros_like(valid), np.ones_like(valid), far, camera)

    def compute_world_rays(self, shape: Shape | None = None) -> np.ndarray:
        """Return the float32 (H, W, 3) unit rays in world axes, by default at the view's size."""
        return self.pose.rotate_to_world(self.camera.compute_rays(shape or self.valid.shape))

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the pixel x, y of (..., 3) world points, and whether they are in the image."""
        offsets = points - self.pose.position.astype(np.float32)
        height, width = self.valid.shape
        with np.errstate(divide="ignore", invalid="ignore"):
            x, y = self.camera.project(
                offsets @ self.pose.rotation.astype(np.float32), (height, width)
            )
        is_inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
        return np.where(is_inside, x, 0), np.where(is_inside, y, 0), is_inside

    def map_arrays(self, function: Callable[[np.ndarray], np.ndarray]) -> LabeledView:
        """Return the view with `function` applied to the image and to every label map."""
        names = "rgb", "valid", "changed", "labeled", "range_m"
        arrays = {name: np.ascontiguousarray(function(getattr(self, name))) for name in names}
        return replace(self, **arrays)  # type: ignore[arg-type]


def resample_view(source: LabeledView, target: LabeledView) -> LabeledView:
    """Return `target` with the content that `source` has at each of its pixels' 3-D points."""
    points = target.compute_world_rays() * target.range_m[..., None]
    x, y, is_inside = source.project_points(points + target.pose.position.astype(np.float32))
    x, y = x.astype(np.float32) - 0.5, (y.astype(np.float32) - 0.5).clip(0, len(source.valid) - 1)
    border = cv2.BORDER_WRAP if source.camera.wraps else cv2.BORDER_REPLICATE

    def remap(array: np.ndarray) -> np.ndarray:
        if array.dtype == bool:
            return remap(array.view(np.uint8)).view(bool)
        interpolation = cv2.INTER_LINEAR if array.ndim == 3 else cv2.INTER_NEAREST
        return cv2.remap(array, x, y, interpolation, borderMode=border)

    view = source.map_arrays(remap)
    return replace(view, valid=view.valid & is_inside, camera=target.camera, pose=target.pose)


def rotate_view(
    view: LabeledView, rotation: np.ndarray, camera: Camera, shape: Shape
) -> LabeledView:
    """Return `view` as a `camera` of `shape` sees it, after a (3, 3) `rotation` in its own axes."""
    blank = LabeledView.from_image(view.rgb, np.ones(shape, bool), camera)
    return resample_view(
        view, replace(blank, pose=Pose(view.pose.position, view.pose.rotation @ rotation))
    )


def augment_view(
    view: LabeledView, rng: np.random.Generator, lighting_chance: float, tilt_chance: float = 0.25
) -> LabeledView:
    """Return `view` with a random heading and, with the given chances, other lighting and tilt."""
    if view.camera.wraps:
        shift = int(rng.integers(view.valid.shape[1]))
        yaw = build_rotation_matrix(-360 * shift / view.valid.shape[1])
        view = view.map_arrays(lambda array: np.roll(array, shift, 1))
        view = replace(view, pose=Pose(view.pose.position, view.pose.rotation @ yaw))
    if rng.random() < tilt_chance:
        tilt = build_rotation_matrix(0, *rng.normal(0, 1.5, 2))
        view = rotate_view(view, tilt, view.camera, view.valid.shape)
    if rng.random() < lighting_chance:
        view = replace(view, rgb=augment_lighting(view.rgb, rng, may_blur=rng.random() < 0.5))
    return view


def find_hidden_pixels(view: LabeledView, other: LabeledView) -> np.ndarray:
    """Return bool (H, W), where `other` could not see the surface that `view` shows.

    A surface behind an object that changed is not hidden: that object is the change.
    """
    shape = tuple(side // _VISIBILITY_STRIDE for side in view.valid.shape)
    points = view.compute_world_rays(shape) * resize_nearest(view.range_m, shape)[..., None]
    points += view.pose.position.astype(np.float32)
    x, y, is_inside = other.project_points(points)
    height, width = other.valid.shape
    pixels = y.astype(int).clip(0, height - 1), x.astype(int).clip(0, width - 1)
    # Dilation lets a point be seen through foliage and beside a depth edge.
    free_range_m = cv2.dilate(other.range_m, np.ones((5, 5), np.uint8))[pixels]
    distance_m = np.linalg.norm(points - other.pose.position.astype(np.float32), axis=-1)
    is_occluded = (free_range_m < 0.85 * distance_m - 0.5) & ~other.changed[pixels]
    is_hidden = (is_occluded | ~is_inside | ~other.valid[pixels]) & (distance_m < FAR_RANGE_M / 2)
    return resize_nearest(is_hidden, view.valid.shape)
