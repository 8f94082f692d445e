"""Object-level verification of the head's detections, by a depth sweep of pooled features.

A near object changes in scale and aspect between two cameras, so its single cells match poorly.
The mean feature of the whole object changes much less.
"""

import cv2
import numpy as np
import torch
from torch.nn import functional

from ...geometry.camera import Camera
from ...geometry.raster import get_pixel_centers, resize_image, resize_nearest
from ..alignment.relative_pose import RelativePose
from ..alignment.warping import transform_points
from ..features.encoder import Encoding
from ..pair import AlignedPair

_OBJECT_PROBABILITY = 0.3
# A wider region is a near car, a building or rubble, which resembles its neighbors.
_MAX_OBJECT_WIDTH_DEG, _MAX_OBJECT_CELLS = 38.0, 48
_DEPTH_SAMPLES, _MAX_INVERSE_DEPTH = 24, 2.4
# Each pair of values is a ramp from no penalty to the full one; chosen on amsterdam-sequence.
_PAIR_INVERSE_DEPTH_RAMP = (0.2, 0.28)
_OBJECT_INVERSE_DEPTH_RAMP = (0.2, 0.5)  # with little parallax, the head is reliable
_FEATURE_COSINE_RAMP = (0.58, 0.78)
_COLOR_COSINE_RAMP = (0.72, 0.92)
_MAX_LOGIT_PENALTY = 9.0


def suppress_static_objects(
    logits: np.ndarray, inverse_depth: np.ndarray, pair: AlignedPair
) -> np.ndarray:
    """Lower the logits of each detected object that the other date shows at a plausible depth.

    Args:
        logits: float32 (2, h, w) change logits of each date, in the aligned frame.
        inverse_depth: (2, rows, cols) predicted baseline over range, in that frame.
        pair: The pair, with its relative pose.
    """
    assert pair.pose
    weight = np.interp(pair.pose.inverse_depth, _PAIR_INVERSE_DEPTH_RAMP, (0, _MAX_LOGIT_PENALTY))
    if not weight:
        return logits
    camera, grid_shape = pair.camera, inverse_depth.shape[1:]
    centers = get_pixel_centers(grid_shape)
    unaligned_points = centers, np.nan_to_num(transform_points(pair.alignment, camera, centers))
    result = logits.copy()
    for date, pose in enumerate((pair.pose, pair.pose.invert())):
        probability = resize_image(torch.from_numpy(logits[date]).sigmoid().numpy(), grid_shape)
        is_object = (probability > _OBJECT_PROBABILITY).view(np.uint8)
        count, labels, boxes, _ = cv2.connectedComponentsWithStats(is_object)
        penalty = np.zeros(grid_shape, np.float32)
        for label in range(1, count):
            if boxes[label, 2] * camera.span_deg / grid_shape[1] <= _MAX_OBJECT_WIDTH_DEG:
                inside = labels == label
                penalty[inside] = weight * _match_object(
                    unaligned_points[date][inside],
                    float(np.median(inverse_depth[date][inside])),
                    (pair.encodings[date], pair.encodings[1 - date]),
                    pose,
                )
        penalty = np.where(is_object, penalty, cv2.dilate(penalty, np.ones((3, 3), np.uint8)))
        result[date] -= resize_nearest(penalty, logits.shape[1:])
    return result


def _match_object(
    points: np.ndarray,
    inverse_depth: float,
    encodings: tuple[Encoding, Encoding],
    pose: RelativePose,
) -> float:
    """Return from 0 to 1 how well the object at the (N, 2) normalized `points` is matched."""
    source, target = encodings
    camera, grid_shape = source.band.camera, source.valid_share.shape
    points = points[:: 1 + len(points) // _MAX_OBJECT_CELLS].astype(np.float32)
    rays = camera.unproject(points[:, 0], points[:, 1], (1, 1))
    # The head underestimates the inverse depth of near objects, so the sweep extends mostly nearer.
    bounds = np.minimum([0.7 * inverse_depth, 4 * inverse_depth + 0.25], _MAX_INVERSE_DEPTH)
    far_rad, near_rad = np.arctan(bounds).tolist()
    sweep = np.tan(np.linspace(far_rad, near_rad, _DEPTH_SAMPLES, dtype=np.float32))
    source_cells, _ = _find_cells(rays, camera, grid_shape)
    cells, is_inside = _find_cells(
        pose.transfer_rays(rays, sweep[:, None, None]), camera, grid_shape
    )
    feature_cosines, color_cosines = (
        functional.cosine_similarity(
            source_features.flatten(0, 1)[source_cells].mean(0),
            target_features.flatten(0, 1)[cells].mean(1),
            dim=-1,
        ).cpu()
        for source_features, target_features in (
            (source.layers[-1], target.layers[-1]),
            (source.color, target.color),
        )
    )
    scores = np.interp(feature_cosines.numpy(), _FEATURE_COSINE_RAMP, (0, 1))
    scores *= np.interp(color_cosines.numpy(), _COLOR_COSINE_RAMP, (0, 1))
    scores *= np.interp(sweep, _OBJECT_INVERSE_DEPTH_RAMP, (0, 1))
    return float((scores * (is_inside.mean(1) > 0.5)).max())


def _find_cells(
    directions: np.ndarray, camera: Camera, grid_shape: tuple[int, ...]
) -> tuple[torch.Tensor, np.ndarray]:
    """Return the flat index of the cell nearest to each direction, and whether it contains it."""
    rows, cols = grid_shape
    x, y = (np.nan_to_num(c, nan=-1) for c in camera.project(directions, grid_shape))
    indices = y.clip(0, rows - 1).astype(int) * cols + x.clip(0, cols - 1).astype(int)
    return torch.from_numpy(indices), (x >= 0) & (x <= cols) & (y >= 0) & (y <= rows)
