"""Transfer of the objects that only t1 shows to their position in t0's frame."""

import cv2
import numpy as np

from ...geometry.raster import get_pixel_centers
from ..alignment.warping import transform_points
from ..pair import AlignedPair

_OBJECT_LOGIT = -1.0  # the extent of an object, slightly beyond the default threshold
_BACKGROUND_LOGIT = -8.0
# A wide region has no single depth, so moving it pays off only at a long baseline. These are the
# widest that are moved, at two values of `RelativePose.inverse_depth`.
_MAX_OBJECT_WIDTHS_DEG, _PAIR_INVERSE_DEPTHS = (22.0, 90.0), (0.2, 0.3)
_MIN_SHIFT_DEG = 2.0  # a smaller shift is within the error of the estimate
_MAX_FIT_POINTS = 100


def transfer_objects(
    logits1: np.ndarray, inverse_depth1: np.ndarray, pair: AlignedPair
) -> tuple[np.ndarray, np.ndarray]:
    """Move each connected object of t1 by its parallax, with one affine transform.

    Args:
        logits1: float32 (h, w) change logits of t1, in the frame of `pair.warped_rgb1`.
        inverse_depth1: (h, w) baseline divided by the range from t1's camera, in that frame.
        pair: The pair, with its relative pose.

    Returns:
        The logits in t0's frame, and the (h, w, 2) displacement of each pixel of `logits1` as a
        share of the image's sides.
    """
    assert pair.pose
    camera, inverse_pose, (height, width) = pair.camera, pair.pose.invert(), logits1.shape
    pixels_per_deg, size = width / camera.span_deg, np.array([width, height])
    max_width_deg = np.interp(pair.pose.inverse_depth, _PAIR_INVERSE_DEPTHS, _MAX_OBJECT_WIDTHS_DEG)
    is_object = (logits1 > _OBJECT_LOGIT).view(np.uint8)
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(is_object)
    static, moved = logits1.copy(), np.full_like(logits1, _BACKGROUND_LOGIT)
    displacement = np.zeros((height, width, 2), np.float32)
    for label in range(1, count):
        x, y, box_width, box_height, area = boxes[label]
        if box_width > max_width_deg * pixels_per_deg or min(box_width, box_height) < 3:
            continue
        window = np.s_[y : y + box_height, x : x + box_width]
        inside = labels[window] == label
        if not (inverse_depth := float(np.median(inverse_depth1[window][inside]))):
            continue
        local = np.argwhere(inside)[:, ::-1].astype(np.float32)
        points = (local + np.array([x, y]) + 0.5) / size
        points1 = transform_points(pair.alignment, camera, points)
        rays = camera.unproject(points1[:, 0], points1[:, 1], (1, 1))
        rays = inverse_pose.transfer_rays(rays, inverse_depth)
        shifts = np.stack(camera.project(rays, (1, 1)), -1) - points
        if camera.wraps:
            shifts[:, 0] = (shifts[:, 0] + 0.5) % 1 - 0.5
        if not np.isfinite(shifts).all() or np.abs(shifts).max() > 0.45:
            continue
        if np.linalg.norm(shifts.mean(0) * size) < _MIN_SHIFT_DEG * pixels_per_deg:
            continue
        displacement[window][inside] = shifts
        patch = np.where(inside, logits1[window], np.float32(_BACKGROUND_LOGIT))
        step = max(1, area // _MAX_FIT_POINTS)
        targets = (points + shifts) * size - 0.5
        _draw_affine_patch(moved, patch, local[::step], targets[::step], camera.wraps)
        static[window][inside] = _BACKGROUND_LOGIT
    return np.maximum(static, moved), displacement


def _draw_affine_patch(
    canvas: np.ndarray, patch: np.ndarray, sources: np.ndarray, targets: np.ndarray, wraps: bool
) -> None:
    """Draw `patch` by maximum, with the transform that best maps (N, 2) `sources` to `targets`."""
    source_mean, target_mean = sources.mean(0), targets.mean(0)
    offsets = sources - source_mean
    # Regularized toward the identity, since a thin object constrains only one axis.
    linear = np.linalg.solve(
        offsets.T @ offsets + np.eye(2), offsets.T @ (targets - target_mean) + np.eye(2)
    ).T
    corners = (get_pixel_centers((2, 2)).reshape(-1, 2) * 2 - 0.5) * patch.shape[::-1]
    corners = (corners - source_mean) @ linear.T + target_mean
    height, width = canvas.shape
    start = np.floor(corners.min(0)).astype(int).clip((-width * wraps, 0))
    stop = np.minimum(np.ceil(corners.max(0)), (start[0] + width if wraps else width, height))
    if (size := stop.astype(int) - start).min() < 1:
        return
    matrix = np.c_[linear, target_mean - linear @ source_mean - start]
    warped = cv2.warpAffine(patch, matrix, size.tolist(), borderValue=(_BACKGROUND_LOGIT,))
    window = np.s_[start[1] : start[1] + size[1], (start[0] + np.arange(size[0])) % width]
    canvas[window] = np.maximum(canvas[window], warped)
