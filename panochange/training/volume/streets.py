"""Short simulated drives along densely furnished streets, with the surfaces of their objects."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from ...geometry.pose import Pose
from ...simulation.scene import create_rng
from ...simulation.sensors.camera import render_sky, trace_panorama
from ...simulation.sensors.lighting import Lighting
from ...simulation.sensors.ray_casting import RayCaster
from ...simulation.street import BLOCK_LENGTH_M, SceneObject, Street
from ...simulation.true_changes import count_visible_frames, sample_changed_surface, sample_surface

WIDTH_PX = 1024
RENDERED_ROWS = range(180, 356)  # elevations from 26.7 to -35.2 degrees
_ROUTE_LENGTH_M = 50.0
_FURNITURE_COUNT = 48
_POINT_COUNT = 400


def simulate_street(path: Path, seed: int) -> None:
    """Write the frames of both dates, their positions, and the objects of one street block."""
    rng = create_rng(seed, 0, "drive")
    street = replace(
        Street.sample(rng), changed_building_share=0.1, furniture_count=_FURNITURE_COUNT
    )
    objects = street.build_block(0, "shrec" if seed % 2 else "equal")
    block = [item for item in objects if item.name != "ground" and any(item.models)]
    for direction in (-1, 1):
        objects += street.build_block(direction, "none", furnished=False)
        objects.append(street.build_end_row(1.5 * BLOCK_LENGTH_M * direction, direction))
    positions = _plan_positions(rng, street)
    names = np.array([*(item.name for item in objects), ""])
    images, labels = [], []
    for date, route in enumerate(positions):
        lighting = Lighting.sample(rng)
        sky = render_sky(rng, lighting)
        caster = RayCaster([item.models[date] for item in objects], street.grade)
        for position in route:
            pose = Pose.from_angles(position)
            panorama = trace_panorama(caster, pose, lighting, sky, WIDTH_PX, RENDERED_ROWS)
            images.append(panorama.rgb[RENDERED_ROWS])
            labels.append(panorama.object_index[RENDERED_ROWS].astype(np.int16))
    casters = [RayCaster([item.models[date] for item in block], street.grade) for date in (0, 1)]
    points = np.array([_sample_points(item) for item in block])
    points[..., 2] += street.grade * points[..., 1]
    visible_counts = [
        [
            count_visible_frames(caster, route, points[index, 2, ::4], index) if item.changed else 0
            for caster, route in zip(casters, positions, strict=True)
        ]
        for index, item in enumerate(block)
    ]
    np.savez(
        path,
        images=np.reshape(images, (2, -1, *images[0].shape)),
        labels=np.reshape(labels, (2, -1, *labels[0].shape)),
        label_names=names,
        positions=positions,
        grade=street.grade,
        points=points,
        centers=[item.position for item in block],
        names=[item.name for item in block],
        change_labels=[item.label or "" for item in block],
        classes=[item.classes[0] for item in block],
        is_changed=[item.changed for item in block],
        visible_counts=visible_counts,
    )


def _plan_positions(rng: Generator, street: Street) -> np.ndarray:
    """Return (2, frames, 3) camera positions: mostly in different lanes, and about 5 m apart."""
    is_typical = rng.random() < 0.7
    spacing_m = rng.uniform(4.7, 5.3) if is_typical else rng.uniform(3.5, 6.5)
    lanes = (1, -1) if is_typical or rng.random() < 0.3 else (1, 1)
    y = np.arange(round(_ROUTE_LENGTH_M / spacing_m) + 1) * spacing_m - _ROUTE_LENGTH_M / 2
    routes = []
    for lane, phase in zip(lanes, rng.uniform((-0.3, 0), (0, 0.5)), strict=True):
        xy = np.column_stack([np.full(len(y), lane * street.lane_m / 2), y + phase * spacing_m])
        xy += rng.normal(0, (0.15, 0.3), xy.shape)
        height_m = rng.uniform(2.3, 2.5) if is_typical else rng.uniform(1.8, 2.7)
        routes.append(np.column_stack([xy, height_m + street.grade * xy[:, 1]]))
    return np.array(routes)


def _sample_points(item: SceneObject) -> np.ndarray:
    """Return (3, N, 3) points on each date's surface and on the changed one; NaN if absent."""
    points = np.full((3, _POINT_COUNT, 3), np.nan)
    for date, model in enumerate(item.models):
        if model:
            points[date] = sample_surface(model, _POINT_COUNT)
    if item.changed:
        points[2] = np.random.default_rng(0).choice(sample_changed_surface(item), _POINT_COUNT)
    return points
