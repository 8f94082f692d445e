"""View synthesis from photos: a displaced camera, and objects inserted consistently in 3-D."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ..geometry.pose import Pose
from .views import FAR_RANGE_M, LabeledView, resample_view

MAX_BASELINE_M = 7.0
_MIN_CONTRAST = 14  # gray levels; a fainter inserted object is left unlabeled
# What happens to an inserted object between the dates, and how often.
_CHANGE_TYPE_SHARES = {
    "static": 0.42,
    "one date": 0.42,
    "replaced": 0.06,
    "repainted": 0.04,
    "twins": 0.06,
}


def displace_camera(
    view0: LabeledView, view1: LabeledView, rng: np.random.Generator
) -> tuple[LabeledView, LabeledView]:
    """Project two photos from one position onto a random street canyon, and move the second camera.

    Returns:
        Both views with the canyon's geometry, `view1` rendered from up to MAX_BASELINE_M away.
    """
    wraps = view0.camera.wraps
    street_rad = rng.normal(np.radians(view0.pose.heading_deg), 0.2)
    street_rad += wraps * rng.choice([0, np.pi, rng.uniform(0, 2 * np.pi)])
    forward = np.array([np.sin(street_rad), np.cos(street_rad), 0])
    right = np.array([forward[1], -forward[0], 0])
    baseline_m = MAX_BASELINE_M * rng.random() ** 1.3
    lateral_m = np.clip(rng.normal(0, 0.25 * baseline_m), -2.4, 2.4) * (1 if wraps else 0.4)
    offset = baseline_m * forward + lateral_m * right + (0, 0, rng.normal(0, 0.12))
    # Left, right, back and front walls, and the ground: the inward normal and offset of each plane.
    normals = np.stack([right, -right, forward, -forward, np.array([0, 0, 1.0])])
    offsets_m = np.r_[np.exp(rng.uniform(np.log(4), np.log(25), 2)), rng.uniform(30, 120, 2), 0]

    def add_canyon_range(view: LabeledView) -> LabeledView:
        distances_m = (normals @ view.pose.position + offsets_m).astype(np.float32)
        inverse = view.compute_world_rays() @ (-normals.T / distances_m).astype(np.float32)
        range_m = 1 / np.maximum.reduce(np.moveaxis(inverse, -1, 0)).clip(min=1 / FAR_RANGE_M)
        return replace(view, range_m=range_m, has_geometry=True)

    pose = Pose(view1.pose.position + offset, view1.pose.rotation)
    target = add_canyon_range(replace(view1, pose=pose))
    moved = replace(resample_view(view1, target), range_m=target.range_m, has_geometry=True)
    return add_canyon_range(view0), moved


def insert_objects(
    views: Sequence[LabeledView], sample_cutout: Callable[[], np.ndarray], rng: np.random.Generator
) -> list[LabeledView]:
    """Insert cutouts as upright billboards, at both dates or at one.

    Static objects make parallax and occlusion, and keep pasting artifacts from signaling change.
    They need the true poses, so views without geometry get only objects at one date.

    Args:
        views: The two dates, with level cameras.
        sample_cutout: Returns a random uint8 (h, w, 4) cutout.
        rng: The source of randomness.
    """
    views = [view.map_arrays(np.copy) for view in views]
    rays = [view.compute_world_rays() for view in views]
    has_geometry, camera = views[0].has_geometry, views[0].camera
    centers = np.stack([view.pose.position[:2] for view in views])
    max_count = (22 if camera.wraps else 8) // (1 if has_geometry else 2)

    def insert(cutouts: Sequence[np.ndarray | None], is_changed: bool, height_m: float) -> None:
        anchor = views[rng.integers(2)].pose
        bearing_rad = np.radians(anchor.heading_deg + camera.span_deg * rng.uniform(-0.5, 0.5))
        distance_m = np.exp(rng.uniform(np.log(3), np.log(16))) * (1 if camera.wraps else 2.2)
        position = anchor.position[:2] + distance_m * np.array(
            [np.sin(bearing_rad), np.cos(bearing_rad)]
        )
        distances_m = np.linalg.norm(position - centers, axis=1)
        if distances_m.min() < max(2.5, 0.8 * height_m):
            return
        normal = ((position - centers) / distances_m[:, None]).sum(0)
        bottom_m = rng.uniform(0, 0.3 * distance_m + 1) if rng.random() < 0.3 else 0.0
        for view, view_rays, cutout in zip(views, rays, cutouts, strict=True):
            if cutout is not None:
                # A billboard that turns partly toward each camera imitates a solid object.
                toward = position - view.pose.position[:2]
                facing = normal + rng.uniform(0, 2) * toward / np.linalg.norm(toward)
                box = (*position, bottom_m, height_m)
                _draw_billboard(view, view_rays, cutout, box, facing, is_changed)

    for _ in range(rng.integers(max_count // 4, max_count + 1)):
        change_type = (
            rng.choice(list(_CHANGE_TYPE_SHARES), p=list(_CHANGE_TYPE_SHARES.values()))
            if has_geometry
            else "one date"
        )
        cutout, height_m = sample_cutout(), np.exp(rng.uniform(np.log(0.6), np.log(3.2)))
        if change_type in ("static", "twins"):
            insert((cutout, _perturb_cutout(cutout, rng)), False, height_m)
        if change_type in ("one date", "twins"):
            insert((cutout, None) if rng.random() < 0.5 else (None, cutout), True, height_m)
        elif change_type == "replaced":
            insert((cutout, sample_cutout()), True, height_m)
        elif change_type == "repainted" and np.ptp(cutout[..., :3].mean((0, 1))) > 50:
            insert((cutout, cutout[..., [1, 2, 0, 3]]), True, height_m)
    return views


def _perturb_cutout(cutout: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate another side of the same object, by mirroring and uneven horizontal stretching."""
    columns = np.linspace(0, 1, cutout.shape[1]) ** np.exp(rng.normal(0, 0.35))
    stretched = cutout[:, np.rint(columns * (cutout.shape[1] - 1)).astype(int)]
    shaded = stretched * np.r_[[rng.uniform(0.8, 1.15)] * 3, 1]
    return shaded.clip(0, 255).astype(np.uint8)[:, :: -1 if rng.random() < 0.25 else 1]


def _draw_billboard(
    view: LabeledView,
    rays: np.ndarray,
    cutout: np.ndarray,
    box: tuple[float, ...],
    facing: np.ndarray,
    is_changed: bool,
) -> None:
    """Draw `cutout` into `view` in place. `box` is its x, y, bottom and height in meters."""
    x_m, y_m, bottom_m, height_m = box
    width_m = min(height_m * cutout.shape[1] / cutout.shape[0], 5.0)
    normal = facing / (np.linalg.norm(facing) + 1e-9)
    tangent, offset = np.array([normal[1], -normal[0]]), (x_m, y_m) - view.pose.position[:2]
    directions = rays[len(rays) // 2, :, :2]  # in a level camera, a column has one bearing
    steps = offset @ normal / np.maximum(directions @ normal, 1e-6)
    u = (steps * (directions @ tangent) - offset @ tangent) / width_m + 0.5
    columns = np.flatnonzero((steps > 0) & (u > 0) & (u < 1))
    if len(columns) < 2:
        return
    column_rays = rays[:, columns]
    range_m = offset @ normal / np.maximum(column_rays[..., :2] @ normal, 1e-6)
    v = 1 - (view.pose.position[2] + range_m * column_rays[..., 2] - bottom_m) / height_m
    # Shrinking first avoids aliasing.
    scale = min(1.0, 1.5 * len(columns) / cutout.shape[1])
    size = [max(2, round(side * scale)) for side in cutout.shape[1::-1]]
    cutout = cv2.resize(np.ascontiguousarray(cutout), size, interpolation=cv2.INTER_AREA)
    map_x, map_y = np.broadcast_arrays(u[columns] * size[0] - 0.5, v * size[1] - 0.5)
    map_x, map_y = map_x.astype(np.float32), map_y.clip(-2, size[1] + 1).astype(np.float32)
    drawn = cv2.remap(cutout, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    is_visible = (v > 0) & (v < 1) & (range_m < 1.1 * view.range_m[:, columns])
    alpha = drawn[..., 3] / 255 * (is_visible & view.valid[:, columns])
    rows, indices = np.nonzero(alpha > 0.5)
    if not len(rows):
        return
    difference = drawn[..., :3] - view.rgb[:, columns].astype(np.float32)
    view.rgb[:, columns] = view.rgb[:, columns] + alpha[..., None] * difference
    pixels = rows, columns[indices]
    view.changed[pixels], view.range_m[pixels] = is_changed, range_m[rows, indices]
    view.labeled[pixels] = (
        not is_changed or np.abs(difference[rows, indices]).mean() > _MIN_CONTRAST
    )
