"""Runs the volume network on tiles, and extracts the changed objects from its maps."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from ....io.weights import load_weights
from ....weights import VOLUME_WEIGHTS
from ..bundle_adjustment import AdjustedPose
from ..tracks import Cylinder
from ..views import View
from .features import compute_features
from .network import STRIDE, VolumeNetwork, VolumePrediction
from .sampling import LOWEST_LEVEL_M, Band, Grid, build_band
from .tiles import Tile

_MIN_SCORE = 0.1
_TRANSIENT_PENALTY = 0.3  # where the network also finds a person or a bicycle
_BORDER_CELL_COUNT = 3  # at a tile's ends, where the network lacks context
_MERGE_DISTANCE_M = 0.6
_CACHED_BAND_COUNT = 40


class VolumeObject(NamedTuple):
    """An object that the network finds changed.

    Attributes:
        cylinder: Its changed part, in the segment's axes.
        score: At most 1.
        existence: The probability that it exists at each date.
    """

    cylinder: Cylinder
    score: float
    existence: tuple[float, float]


@cache
def load_network() -> VolumeNetwork:
    """Return the network with the shipped weights."""
    network = VolumeNetwork()
    network.load_state_dict(load_weights(VOLUME_WEIGHTS)[0])
    return network.eval()


def detect_objects(tiles: Iterable[Tile], poses: Mapping[int, AdjustedPose]) -> list[VolumeObject]:
    """Return the changed objects in `tiles`, by descending score."""

    @lru_cache(_CACHED_BAND_COUNT)
    def get_band(view: View) -> Band:
        assert view.rgb is not None
        return build_band(view.rgb, view.camera, poses[view.frame_index].pose, view.classes)

    found: list[VolumeObject] = []
    for tile in tiles:
        features = compute_features([list(map(get_band, views)) for views in tile.views], tile.grid)
        with torch.inference_mode():
            prediction = load_network()(torch.from_numpy(features)[None])
        found += extract_objects(prediction, tile.grid, tile.offset)
    return suppress_duplicates(found)


def extract_objects(
    prediction: VolumePrediction, grid: Grid, offset: np.ndarray
) -> list[VolumeObject]:
    """Return an object for each local maximum of one grid's map, displaced by the (3,) `offset`."""
    change, existence = prediction.change[0].sigmoid().numpy(), prediction.existence[0].sigmoid()
    transient = prediction.centers[0, :, 1].amax(0).sigmoid().numpy()
    is_peak = (change >= ndimage.maximum_filter(change, 3)) & (change > _MIN_SCORE)
    is_peak[:_BORDER_CELL_COUNT] = is_peak[-_BORDER_CELL_COUNT:] = False
    objects = []
    for row, column in np.argwhere(is_peak).tolist():
        first_row, first_column = row - 1, max(column - 1, 0)
        window = np.s_[first_row : row + 2, first_column : column + 2]
        center = np.add(ndimage.center_of_mass(change[window]), (first_row, first_column)) + 0.5
        x, y, z = grid.convert_to_world(np.append(STRIDE * center, 0)) + offset
        width_m, bottom_m, top_m = prediction.size[0, :, row, column].tolist()
        bottom_z, top_z = z - LOWEST_LEVEL_M + np.array([min(bottom_m, 0.9 * top_m), top_m])
        before, after = existence[:, row, column].tolist()
        objects.append(
            VolumeObject(
                Cylinder._make(map(np.asarray, (x, y, bottom_z, top_z, width_m / 2))),
                float(change[row, column] - _TRANSIENT_PENALTY * transient[window].max()),
                (before, after),
            )
        )
    return objects


def suppress_duplicates(objects: Iterable[VolumeObject]) -> list[VolumeObject]:
    """Return, by descending score, the objects that do not lie within a better one."""
    kept: list[VolumeObject] = []
    for item in sorted(objects, key=lambda item: -item.score):
        if all(
            math.dist(item.cylinder[:2], other.cylinder[:2])
            > max(_MERGE_DISTANCE_M, float(other.cylinder.radius_m + item.cylinder.radius_m))
            for other in kept
        ):
            kept.append(item)
    return kept
