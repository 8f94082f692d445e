"""Procedural street layout at two dates. The street runs along Y, with its center line at X = 0.

The order of the random draws determines the published benchmark scenes: do not change it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..labels import DEBRIS, SHREC_LABELS, ObjectLabel
from .assets import scenery
from .assets.buildings import BUILDING_DEPTH_M, build_building, build_rubble
from .assets.furniture import FURNITURE_TYPES, sample_furniture
from .assets.meshes import Model, Texture, build_quad, get_triangles, transform_model
from .assets.textures import (
    TILE_M,
    choose_item,
    generate_masonry_texture,
    generate_noise_texture,
    generate_road_texture,
)

BLOCK_LENGTH_M = 50.0
CURB_HEIGHT_M = 0.12
FURNITURE_PER_BLOCK = 27
# Relative frequencies of SHREC_LABELS. "shrec" has the real set's counts (Gao et al., Table 3).
LABEL_WEIGHTS = {
    "shrec": (441, 125, 69, 80, 26),
    "equal": (1, 1, 1, 1, 1),
    "none": (1, 0, 0, 0, 0),
}
_FURNITURE_NAMES = {furniture_type: name for name, furniture_type in FURNITURE_TYPES.items()}


@dataclass(frozen=True, eq=False)
class SceneObject:
    """An object in the street.

    Attributes:
        models: Its model at each date. An empty model means that it is absent at that date.
        changed: Whether the difference between the models counts as change.
        label: For furniture, one of SHREC_LABELS.
        marker: For furniture, the (3,) point that the object lists give for it.
        name: What it is, such as "bench". Unset for a building that does not change.
        classes: Its semantic class at each date, whether or not it is present then.
        position: (3,) center of its base, or of a building's facade, without the street's grade.
    """

    models: tuple[Model, Model]
    changed: bool = False
    label: str | None = None
    marker: np.ndarray | None = None
    name: str = ""
    classes: tuple[str, str] = ("building", "building")
    position: np.ndarray = field(default_factory=lambda: np.zeros(3))


@dataclass(frozen=True, eq=False)
class Street:
    """The parameters that all blocks of a street share.

    Attributes:
        seed: The seed of the blocks' contents.
        lane_m: The distance from the center line to the edge of the driving lanes.
        curb_m: The distance from the center line to the curb.
        facade_m: The distance from the center line to the facades.
        grade: The rise per meter along Y.
        asphalt_gray: The road's gray level, from 0 to 255.
        paving: The sidewalk's texture.
        foliage_tint: (3,) RGB gain of the leaves at the later date.
        changed_building_share: The fraction of buildings that change; half of them collapse, and
            half are new.
        furniture_count: The number of pieces of street furniture per block.
    """

    seed: int
    lane_m: float
    curb_m: float
    facade_m: float
    grade: float
    asphalt_gray: int
    paving: Texture
    foliage_tint: np.ndarray
    changed_building_share: float = 0.05
    furniture_count: int = FURNITURE_PER_BLOCK

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Draw a random street."""
        lane_m, sidewalk_m, grade = rng.uniform((3.1, 3.4, -0.03), (3.9, 5.5, 0.03))
        slab_colors = (164, 160, 152), (146, 144, 142), (160, 134, 118), (178, 168, 148)
        slab_color = choose_item(rng, slab_colors)
        slab_size = choose_item(rng, ((16, 16), (20, 32), (5, 10)))
        paving = generate_masonry_texture(rng, slab_color, slab_size, (70, 68, 64), 0.05)
        curb_m, tint = lane_m + 2.1, rng.uniform((0.9, 0.92, 0.8), (1.3, 1.08, 1.1))
        seed, asphalt_gray = int(rng.integers(2**62)), int(rng.integers(88, 122))
        return cls(seed, lane_m, curb_m, curb_m + sidewalk_m, grade, asphalt_gray, paving, tint)

    def build_block(self, index: int, classes: str, furnished: bool = True) -> list[SceneObject]:
        """Return the objects within half a block of Y = `index` * BLOCK_LENGTH_M.

        Args:
            index: The block's index, which may be negative.
            classes: A key of LABEL_WEIGHTS. With "none", nothing in the block changes.
            furnished: Whether to include the cars and everything on the sidewalks.
        """
        entropy = [self.seed, abs(index), index < 0]
        building_rng, furniture_rng = np.random.default_rng(entropy).spawn(2)
        has_changes = classes != "none"
        ground = self._build_ground(building_rng)
        objects = [SceneObject((ground, ground), name="ground", classes=("ground", "ground"))]
        for side in (-1, 1):
            objects += self._generate_buildings(building_rng, side, has_changes)
            objects += self._generate_cars(furniture_rng, side, has_changes) if furnished else []
        objects += self._generate_sidewalk_objects(furniture_rng, classes) if furnished else []
        offset = np.array([0, index * BLOCK_LENGTH_M, 0])
        return [_transform_object(item, offset) for item in objects] if index else objects

    def build_end_row(self, y_m: float, direction: int) -> SceneObject:
        """Return the buildings at `y_m` that close the view in `direction`, 1 or -1, along Y."""
        rng, model = np.random.default_rng([self.seed, 0, 0, 2 + direction]), []
        for x in (-10, 0, 10):
            model += transform_model(build_building(rng, 10), (x, y_m, 0), (90 - 90 * direction,))
        return SceneObject((model, model))

    def _build_ground(self, rng: Generator) -> Model:
        start_y, length = -BLOCK_LENGTH_M / 2, (0, BLOCK_LENGTH_M, 0)
        curb_m = self.curb_m
        asphalt = generate_road_texture(rng, self.lane_m, curb_m, BLOCK_LENGTH_M, self.asphalt_gray)
        road = build_quad((-curb_m, start_y, 0), (2 * curb_m, 0, 0), length, asphalt)
        curb = generate_masonry_texture(rng, (182, 180, 174), (40, 160), (60, 60, 60), 0.06)
        soil_color = choose_item(rng, ((96, 112, 62), (136, 126, 108)))
        soil = generate_noise_texture(rng, soil_color, 0.12)
        right_side = build_quad((curb_m, start_y, 0), (0, 0, CURB_HEIGHT_M), length, curb, TILE_M)
        for min_x, max_x, texture in (
            (curb_m, curb_m + 0.2, curb),
            (curb_m + 0.2, self.facade_m, self.paving),
            (self.facade_m, 200, soil),
        ):
            corner = min_x, start_y, CURB_HEIGHT_M
            right_side += build_quad(corner, (max_x - min_x, 0, 0), length, texture, TILE_M)
        return road + right_side + transform_model(right_side, angles_deg=(180,))

    def _generate_buildings(
        self, rng: Generator, side: int, has_changes: bool
    ) -> Iterator[SceneObject]:
        widths_m = rng.uniform(7, 13, 5)
        widths_m *= BLOCK_LENGTH_M / widths_m.sum()
        centers_y = np.cumsum(widths_m) - (widths_m + BLOCK_LENGTH_M) / 2
        for width_m, y in zip(widths_m, centers_y, strict=True):
            draw, setback_m = rng.random(), float(choose_item(rng, (0, 0, 0.1, 0.3)))
            house = build_building(rng, width_m)
            building = SceneObject((house, house))
            if has_changes and draw < self.changed_building_share / 2:
                models = house, build_rubble(rng, width_m)
                building = SceneObject(models, True, name="building", classes=("building", DEBRIS))
            elif has_changes and draw < self.changed_building_share:
                building = SceneObject(([], house), True, name="building")
            elif draw > 0.88:  # set back behind a garden
                setback_m = BUILDING_DEPTH_M
                tree = self._sample_tree(rng, False)
                yield _transform_object(tree, (side * (self.facade_m + 4), y, 0))
            position = side * (self.facade_m + setback_m), y, CURB_HEIGHT_M
            yield _transform_object(building, position, 90 * side)
        backdrop = build_building(rng, BLOCK_LENGTH_M / 3)
        for backdrop_y in (-BLOCK_LENGTH_M / 3, 0, BLOCK_LENGTH_M / 3):
            origin = side * (self.facade_m + 26), backdrop_y, 0
            yield _transform_object(SceneObject((backdrop, backdrop)), origin, 90 * side)

    def _generate_cars(self, rng: Generator, side: int, has_changes: bool) -> Iterator[SceneObject]:
        occupancy = rng.uniform(0.25, 0.7)
        for y in (np.arange(8) - 3.5) * BLOCK_LENGTH_M / 8:
            cars, bay = [], np.array([side * (self.lane_m + 1.02), y, 0])
            for index in rng.choice(len(scenery.CAR_COLORS), 2, replace=False):
                body = choose_item(rng, scenery.CAR_BODIES)
                position = rng.uniform((-0.08, -0.55, 0), (0.08, 0.55, 0)) + bay
                yaw_deg = 90 + 90 * side + rng.normal(0, 1)
                car = scenery.build_car(scenery.CAR_COLORS[index], body)
                is_present = rng.random() < occupancy
                cars.append(transform_model(car, position, (yaw_deg,)) if is_present else [])
            changed = has_changes and rng.random() >= 0.45
            models = cars[0], cars[changed]
            yield SceneObject(models, changed, name="car", classes=("vehicle",) * 2, position=bay)

    def _sample_tree(self, rng: Generator, has_changes: bool) -> SceneObject:
        tree = scenery.build_tree(rng)
        if changed := has_changes and rng.random() < 0.06:
            models = choose_item(rng, ((tree, []), ([], tree)))
        else:
            models = tree, scenery.apply_season(rng, tree, self.foliage_tint)
        return SceneObject(models, changed, name="tree", classes=("vegetation",) * 2)

    def _generate_sidewalk_objects(self, rng: Generator, classes: str) -> Iterator[SceneObject]:
        has_changes, layout = classes != "none", _SidewalkLayout(self, rng)
        for _ in range(rng.integers(2, 8)):
            yield from layout.insert_object(self._sample_tree(rng, has_changes), 0)
        for label in sample_labels(rng, classes, self.furniture_count):
            furniture_type, models = sample_furniture(rng, label)
            max_marker_z = choose_item(rng, (0.05, 0.05, 0.6))
            marker = rng.uniform((-0.05, -0.05, 0), (0.05, 0.05, max_marker_z))
            changed, name = label != ObjectLabel.NOCHANGE, _FURNITURE_NAMES[furniture_type]
            item = SceneObject(models, changed, label, marker, name, ("furniture",) * 2)
            yaw_deg = 90 * furniture_type.faces_traffic + rng.normal(0, 8)
            adjoins_wall = furniture_type.can_adjoin_wall and rng.random() < 0.35
            yield from layout.insert_object(item, yaw_deg, adjoins_wall, rng.random() < 0.3)
        for name, class_name, build_model in 3 * (
            ("bicycle", "vehicle", scenery.build_bicycle),
            ("person", "person", scenery.build_person),
        ):
            model = build_model(rng)
            changed_models = choose_item(rng, ((model, []), ([], model)))
            changed = has_changes and rng.random() < 0.8
            models = changed_models if changed else (model, model)
            item = SceneObject(models, changed, name=name, classes=(class_name, class_name))
            yield from layout.insert_object(item, rng.normal(90, 10), False, rng.random() < 0.5)


class _SidewalkLayout:
    """Places objects by rejection sampling, so that none overlaps another at either date."""

    MIN_GAP_M = 0.2
    MAX_FOOTPRINT_HEIGHT_M = 2.3  # tree crowns and lamp arms above it may overhang a neighbor
    MAX_ATTEMPTS = 30

    def __init__(self, street: Street, rng: Generator) -> None:
        self.street, self.rng = street, rng
        self.occupied_boxes = np.empty((0, 2, 2))  # (object, min and max, X and Y)

    def insert_object(
        self,
        item: SceneObject,
        yaw_deg: float,
        adjoins_wall: bool = False,
        adjoins_neighbor: bool = False,
    ) -> Iterator[SceneObject]:
        """Yield `item` at a free position, or nothing if MAX_ATTEMPTS find none."""
        rng, street = self.rng, self.street
        model = transform_model(item.models[0] + item.models[1], angles_deg=(90 + yaw_deg,))
        triangles = get_triangles(model)
        is_low = triangles[..., 2].min(axis=1) < self.MAX_FOOTPRINT_HEIGHT_M
        xy = triangles[is_low].reshape(-1, 3)[:, :2]
        bounds = np.array([xy.min(axis=0), xy.max(axis=0)])  # as oriented on the right sidewalk
        min_x, max_x = street.curb_m + 0.25 - bounds[0, 0], street.facade_m - 0.1 - bounds[1, 0]
        for _ in range(self.MAX_ATTEMPTS):
            side, y = choose_item(rng, (-1, 1)), rng.uniform(-0.46, 0.46) * BLOCK_LENGTH_M
            x = max_x if adjoins_wall else min_x + rng.exponential(0.45)
            occupied = self.occupied_boxes
            if adjoins_neighbor and len(occupied):
                neighbor = occupied[rng.integers(len(occupied))]
                side = int(np.sign(neighbor[0, 0]))
                neighbor = np.sort(neighbor * side, axis=0)
                x = max(min_x, neighbor[:, 0].mean() + rng.normal(0, 0.15))
                y = neighbor[1, 1] + self.MIN_GAP_M + rng.uniform(0, 0.35) - bounds[0, 1]
            box = np.sort(np.add(bounds, (x, y)) * side, axis=0)
            gaps_m = np.maximum(occupied[:, 0] - box[1], box[0] - occupied[:, 1]).max(axis=1)
            is_inside = min_x <= x <= max_x and abs(y) < 0.47 * BLOCK_LENGTH_M
            if is_inside and (gaps_m >= self.MIN_GAP_M).all():
                self.occupied_boxes = np.append(occupied, [box], axis=0)
                position = side * x, side * y, CURB_HEIGHT_M
                yield _transform_object(item, position, 90 * side + yaw_deg)
                return


def sample_labels(rng: Generator, classes: str, count: int = FURNITURE_PER_BLOCK) -> list[str]:
    """Draw one block's labels by systematic sampling, to stay close to LABEL_WEIGHTS[classes]."""
    cumulative = np.cumsum(LABEL_WEIGHTS[classes]) / sum(LABEL_WEIGHTS[classes])
    quantiles = (np.arange(count) + rng.random()) / count
    indices = rng.permutation(np.searchsorted(cumulative, quantiles))
    return [SHREC_LABELS[index].value for index in indices]


def _transform_object(item: SceneObject, translation: ArrayLike, yaw_deg: float = 0) -> SceneObject:
    """Rotate the models about the origin, then translate them, the marker and the position."""
    before, after = item.models
    model0 = transform_model(before, translation, (yaw_deg,))
    model1 = model0 if after is before else transform_model(after, translation, (yaw_deg,))
    marker = None if item.marker is None else item.marker + translation
    position = item.position + translation
    return replace(item, models=(model0, model1), marker=marker, position=position)
