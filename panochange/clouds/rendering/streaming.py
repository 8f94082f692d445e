"""Rendering from files, with memory that depends on the image size and not on the cloud's."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ...geometry.camera import Camera, Shape
from ...geometry.pose import Pose
from ...progress import track_progress
from ..cloud import Cloud, discard_if_constant
from ..io.tile_index import TileIndex, log_excluded_points
from .panorama import CloudPanorama, create_viewport, render_panorama
from .zbuffer import ZBuffer


def render_streamed_panorama(
    index: TileIndex, pose: Pose, shape: Shape, camera: Camera, fill: bool
) -> CloudPanorama:
    """Like `render_panorama`, for the tiles near `pose`. The result's index is `source_index`."""
    index = index.select_tiles_near(pose.position)
    buffer = ZBuffer(create_viewport(pose, shape, camera))
    pixel_count = buffer.index.size
    # The attributes of the nearest point in each pixel.
    nearest: dict[str, np.ndarray] = {
        "xyz": np.empty((pixel_count, 3)),
        "rgb": np.zeros((pixel_count, 3), np.uint8),
        "intensity": np.zeros(pixel_count, np.float32),
        "source_index": np.empty(pixel_count, np.int32),
    }
    excluded_counts: Counter[str] = Counter()
    start = 0
    for chunk in track_progress(index.iterate_chunks(), "Projecting", index.chunk_count):
        point_indices = buffer.add_points(chunk.xyz, start).index.reshape(-1)
        pixels = np.flatnonzero(point_indices >= start)
        rows = point_indices[pixels] - start
        for name, image in nearest.items():
            values = getattr(chunk, name)
            image[pixels] = 0 if values is None else values.take(rows, axis=0)
        start += len(chunk)
        excluded_counts.update(chunk.excluded_counts)
    log_excluded_points(index.name, excluded_counts)

    is_valid = buffer.index.ravel() >= 0
    xyz, rgb, intensity, source_index = (image[is_valid] for image in nearest.values())
    del nearest, buffer
    cloud = Cloud(
        xyz, rgb if rgb.any() else None, discard_if_constant(intensity), frame=index.frame
    )
    panorama = render_panorama(cloud, pose, shape, camera, fill)
    return replace(panorama, index=np.r_[source_index, np.int32(-1)].take(panorama.index))
