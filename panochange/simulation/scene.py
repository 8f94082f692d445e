"""One street that is scanned and photographed at two dates, with its ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..geometry.pose import Pose, build_rotation_matrix
from ..labels import ObjectLabel
from .sensors.camera import render_change_mask, render_panorama, render_sky
from .sensors.lighting import Lighting
from .sensors.ray_casting import RayCaster
from .sensors.scanner import Route, SimulatedScan, simulate_scan
from .street import BLOCK_LENGTH_M, SceneObject, Street

MIN_PULSES = 20  # that must reach a listed object, or its empty position, at each date
MIN_DIFFERING_PULSES = 10  # that must distinguish the two states of a changed object
_RANGE_TOLERANCE_M = 0.1
_COLOR_TOLERANCE = 50  # Euclidean distance in 8-bit RGB
# A stream's index is part of its seed: append only.
_RNG_STREAMS = ("street", "survey", "scan 0", "scan 1", "sky 0", "sky 1", "split", "drive")


def create_rng(seed: int, scene_index: int, stream: str) -> Generator:
    """Return the independent generator of one stream, such as "street", of one scene."""
    spawn_key = (scene_index, _RNG_STREAMS.index(stream))
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


@dataclass(frozen=True, eq=False)
class Acquisition:
    """The conditions at one date.

    Attributes:
        route: The scanner's route.
        lighting: The sun, the sky and the exposure.
        pose: The panorama's pose, in street coordinates.
        origin: (3,) map coordinates of the street's origin, with this date's georeferencing error.
    """

    route: Route
    lighting: Lighting
    pose: Pose
    origin: np.ndarray


class SimulatedScene:
    """Three street blocks, of which the middle one changes. Positions are in street coordinates.

    Args:
        seed: The dataset's seed.
        index: The scene's index within the dataset.
        classes: A key of LABEL_WEIGHTS.
    """

    def __init__(self, seed: int, index: int, classes: str) -> None:
        self.seed, self.index = seed, index
        street = Street.sample(create_rng(seed, index, "street"))
        self.grade = street.grade
        self.objects = street.build_block(0, classes)
        for direction in (-1, 1):
            self.objects += street.build_block(direction, "none")
            self.objects.append(street.build_end_row(direction * 1.5 * BLOCK_LENGTH_M, direction))

        rng = create_rng(seed, index, "survey")
        self.bearing_deg = rng.uniform(0, 360)
        origin = rng.uniform((85_000, 432_000, 0), (95_000, 442_000, 20)).round(3)
        error_m = rng.normal(size=3)
        error_m *= rng.uniform(0.02, 0.1) / np.linalg.norm(error_m)
        self.acquisitions = []
        direction1 = int(rng.choice([-1, 1]))
        for direction, recorded_origin in ((1, origin), (direction1, origin + error_m)):
            route = Route.sample(rng, direction, self.grade)
            position = route.compute_positions(rng.uniform(-0.8, 0.8))
            pose = Pose.from_angles(position, 90 - 90 * direction + rng.normal(0, 3))
            lighting = Lighting.sample(rng)
            self.acquisitions.append(Acquisition(route, lighting, pose, recorded_origin))

    def transform_to_map(self, xyz: np.ndarray, date_index: int) -> np.ndarray:
        """Return (..., 3) street coordinates in the map coordinates that one date records."""
        rotation = build_rotation_matrix(self.bearing_deg)
        return xyz @ rotation.T + self.acquisitions[date_index].origin

    def simulate_scan(self, date_index: int) -> SimulatedScan:
        """Return the laser scan of date 0 or 1."""
        ray_caster = RayCaster([item.models[date_index] for item in self.objects], self.grade)
        rng = create_rng(self.seed, self.index, f"scan {date_index}")
        acquisition = self.acquisitions[date_index]
        return simulate_scan(rng, ray_caster, acquisition.route, acquisition.lighting)

    def render_photos(self, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return both uint8 (width / 2, width, 3) panoramas, and the first one's change mask."""
        panoramas = []
        for date_index, acquisition in enumerate(self.acquisitions):
            pose, lighting = acquisition.pose, acquisition.lighting
            sky = render_sky(create_rng(self.seed, self.index, f"sky {date_index}"), lighting)
            panoramas.append(
                render_panorama(self.objects, date_index, self.grade, pose, lighting, sky, width)
            )
        mask = render_change_mask(self.objects, self.grade, self.acquisitions[0].pose, panoramas[0])
        return panoramas[0].rgb, panoramas[1].rgb, mask

    def list_observable_objects(
        self, scans: Sequence[SimulatedScan]
    ) -> list[tuple[np.ndarray, str]]:
        """Return the (3,) marker and the label of each object whose label both `scans` support."""
        counts = [self._count_pulses(scan, date_index) for date_index, scan in enumerate(scans)]
        pulse_counts, differing_counts = np.min(counts, axis=0)
        return [
            (item.marker + np.array([0, 0, self.grade * item.marker[1]]), item.label)
            for index, item in enumerate(self.objects)
            if item.label and item.marker is not None and _is_listed(item)
            if pulse_counts[index] >= MIN_PULSES
            if differing_counts[index] >= MIN_DIFFERING_PULSES or item.label == ObjectLabel.NOCHANGE
        ]

    def _count_pulses(self, scan: SimulatedScan, date_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Count, per object, the pulses that reach it or its position, and those that differ.

        The same pulses are cast at the furniture of the other date. A pulse differs if it ends
        there at another range or on another color.
        """
        object_count, actual = len(self.objects), scan.hits
        models = [item.models[1 - date_index] if _is_listed(item) else [] for item in self.objects]
        other = RayCaster(models, self.grade).cast_rays(scan.origins, scan.directions)
        _, in_actual, in_other = np.intersect1d(
            actual.ray_index, other.ray_index, assume_unique=True, return_indices=True
        )
        range_excess_m = np.full(len(other.ray_index), np.inf)
        range_excess_m[in_other] = actual.range_m[in_actual] - other.range_m[in_other]
        color_difference = actual.texels[in_actual, :3] - other.texels[in_other, :3].astype(float)
        is_equal = abs(range_excess_m[in_other]) < _RANGE_TOLERANCE_M
        is_equal &= np.linalg.norm(color_difference, axis=1) < _COLOR_TOLERANCE
        is_same_object = actual.model_index[in_actual] == other.model_index[in_other]

        # A pulse that a neighboring object occludes is no evidence.
        actual_differs, other_differs = scan.is_returned.copy(), range_excess_m > 0
        actual_differs[in_actual] &= np.where(
            is_same_object, ~is_equal, range_excess_m[in_other] < 0
        )
        other_differs[in_other] &= ~is_same_object
        differing = np.r_[actual.model_index[actual_differs], other.model_index[other_differs]]
        point_counts = np.bincount(actual.model_index[scan.is_returned], minlength=object_count)
        free_counts = np.bincount(other.model_index[range_excess_m > 0], minlength=object_count)
        is_present = np.array([bool(item.models[date_index]) for item in self.objects])
        pulse_counts = np.where(is_present, point_counts, free_counts)
        return pulse_counts, np.bincount(differing, minlength=object_count)


def _is_listed(item: SceneObject) -> bool:
    """Return whether `item` is furniture in the middle block."""
    return item.marker is not None and abs(item.marker[1]) < BLOCK_LENGTH_M / 2
