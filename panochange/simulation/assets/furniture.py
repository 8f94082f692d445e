"""Procedural street furniture, which the object lists label, and its alterations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...labels import ObjectLabel
from .meshes import (
    Color,
    Model,
    build_box,
    build_quad,
    build_tube,
    get_triangles,
    revolve_profile,
    transform_model,
)
from .scenery import build_foliage
from .textures import (
    BLACK,
    GLASS_GLOSS,
    PALETTE,
    STEEL,
    WHITE,
    choose_item,
    generate_poster_texture,
    scale_brightness,
)

MIN_COLOR_DISTANCE = 100  # Euclidean, in RGB, between the two colors of a color_change


def _build_pole(height_m: float, radius_m: float, color: Color) -> Model:
    return revolve_profile(
        [(0, height_m), (radius_m * 0.8, height_m), (radius_m, 0)], color, side_count=8
    )


def _build_lamp_post(rng: Generator, color: Color) -> Model:
    height, arm_length = rng.uniform((4, 0.6), (7, 1.5))
    model = _build_pole(height, 0.075, color) + _build_pole(1, 0.11, color)
    if height < 5:
        lantern = revolve_profile(
            [(0.24, height + 0.45), (0.12, height)], (*WHITE, 90), side_count=6
        )
        cap = revolve_profile([(0, height + 0.7), (0.32, height + 0.45)], color, side_count=6)
        return model + lantern + cap
    arm = [(0, 0, height - 0.1), (0, -0.3, height + 0.25), (0, -arm_length, height + 0.4)]
    model += build_tube(arm, 0.04, color)
    return model + build_box((0.28, 0.7, 0.12), (0, -arm_length - 0.3, height + 0.33), STEEL)


def _build_traffic_sign(rng: Generator, color: Color) -> Model:
    height, radius = rng.uniform((2.4, 0.3), (3.1, 0.42))
    side_count, roll_deg = choose_item(rng, ((16, 0), (16, 0), (3, 30), (4, 45), (4, 0), (8, 22.5)))
    face = revolve_profile([(0, 0.01), (radius, 0.01), (radius, 0), (0, 0)], color, side_count)
    face += revolve_profile([(0, 0.015), (radius * 0.55, 0.015)], WHITE, side_count)
    face = transform_model(face, angles_deg=(roll_deg,))
    face = transform_model(face, (0, -0.05, height - radius), (0, 90))
    return _build_pole(height, 0.04, STEEL) + face


def _build_traffic_light(rng: Generator, color: Color) -> Model:
    height = rng.uniform(3, 3.7)
    model = _build_pole(height, 0.065, color)
    model += build_box((0.32, 0.24, 0.95), (0, -0.16, height - 1), BLACK)
    for row, lamp_color in enumerate(((220, 50, 36), (110, 84, 24), (24, 84, 56))):
        model += transform_model(
            _build_pole(0.08, 0.11, lamp_color), (0, -0.26, height - 0.24 - 0.29 * row), (0, 90)
        )
    return model


def _build_bollard(rng: Generator, color: Color) -> Model:
    height, radius = rng.uniform((0.75, 0.07), (1.15, 0.13))
    return revolve_profile([(0, height), (radius * 0.8, height - 0.05), (radius, 0)], color)


def _build_litter_bin(rng: Generator, color: Color) -> Model:
    height, radius = rng.uniform((0.85, 0.2), (1.15, 0.3))
    lid = revolve_profile(
        [(0, height + 0.1), (radius, height), (radius, height - 0.12)], scale_brightness(color, 0.6)
    )
    return revolve_profile([(radius, height - 0.12), (radius * 0.85, 0)], color) + lid


def _build_bench(rng: Generator, color: Color) -> Model:
    length, model = rng.uniform(1.4, 2.1), []
    for index in range(3):
        model += build_box((length, 0.13, 0.04), (0, 0.15 * index - 0.17, 0.43), color)
        model += build_box(
            (length, 0.04, 0.11), (0, 0.23 + 0.02 * index, 0.52 + 0.13 * index), color
        )
    for x in (0.15 - length / 2, length / 2 - 0.15):
        model += build_tube([(x, -0.2, 0), (x, -0.2, 0.41), (x, 0.27, 0.41)], 0.03, BLACK)
        model += build_tube([(x, 0.26, 0), (x, 0.31, 0.88)], 0.03, BLACK)
    return model


def _build_advertising_panel(rng: Generator, color: Color) -> Model:
    width, height, base_height = rng.uniform((0.8, 1.2, 0.3), (1.3, 1.8, 0.8))
    model = build_box((width + 0.12, 0.14, height + 0.12), (0, 0, base_height - 0.06), (64, 66, 70))
    poster = generate_poster_texture(rng, color)
    face = build_quad((-width / 2, -0.075, base_height), (width, 0, 0), (0, 0, height), poster)
    model += build_box((0.3, 0.12, base_height), (0, 0, 0), STEEL)
    return model + face + transform_model(face, angles_deg=(180,))


def _build_advertising_column(rng: Generator, color: Color) -> Model:
    height, radius = rng.uniform((2.3, 0.4), (3, 0.55))
    model = revolve_profile(
        [(radius, height), (radius, 0.35)], generate_poster_texture(rng, color), side_count=16
    )
    model += revolve_profile(
        [(0, height + 0.45), (radius + 0.12, height + 0.05), (radius, height)], PALETTE[5]
    )
    return model + revolve_profile([(radius, 0.35), (radius + 0.05, 0)], PALETTE[5])


def _build_cabinet(rng: Generator, color: Color) -> Model:
    width, depth, height = rng.uniform((0.6, 0.3, 0.9), (1.4, 0.5, 1.5))
    model = build_box((width, depth, height), (0, 0, 0), color)
    model += build_box((0.02, depth + 0.01, height - 0.2), (0, 0, 0.1), BLACK)
    lid_color = scale_brightness(color, 0.8)
    return model + build_box((width + 0.06, depth + 0.06, 0.05), (0, 0, height), lid_color)


def _build_post_box(rng: Generator, color: Color) -> Model:
    width, base_height = rng.uniform((0.45, 0.6), (0.8, 0.85))
    model = _build_pole(base_height, 0.06, STEEL)
    model += build_box((width, 0.36, 0.6), (0, 0, base_height), color)
    return model + build_box((width * 0.7, 0.02, 0.05), (0, -0.18, base_height + 0.45), BLACK)


def _build_parking_meter(rng: Generator, color: Color) -> Model:
    height = rng.uniform(1.4, 1.8)
    model = build_box((0.38, 0.3, height), (0, 0, 0), color)
    model += build_box((0.24, 0.02, 0.3), (0, -0.15, height - 0.5), STEEL)
    solar_panel = build_box((0.44, 0.38, 0.03), (0, 0, 0), BLACK)
    return model + transform_model(solar_panel, (0, 0, height + 0.04), (0, 15))


def _build_hydrant(rng: Generator, color: Color) -> Model:
    height = rng.uniform(0.7, 0.95)
    cap = [(0, height), (0.15, height - 0.14), (0.11, height - 0.18)]
    arms = build_tube([(-0.21, 0, height * 0.6), (0.21, 0, height * 0.6)], 0.06, color)
    return revolve_profile([*cap, (0.11, 0.08), (0.17, 0)], color) + arms


def _build_planter(rng: Generator, color: Color) -> Model:
    width, height = rng.uniform((0.7, 0.45), (1.4, 0.7))
    cluster_centers = rng.uniform(
        (-width / 3, -0.1, height + 0.1), (width / 3, 0.1, height + 0.4), (6, 3)
    )
    foliage = build_foliage(rng, cluster_centers, 0.24, 500, 0.07)
    return build_box((width, 0.6, height), (0, 0, 0), color) + foliage


def _build_waste_container(rng: Generator, color: Color) -> Model:
    width, height = rng.uniform((0.6, 0.95), (1.3, 1.3))
    model = build_box((width, 0.75, height - 0.1), (0, 0, 0.1), color)
    model += build_box((width + 0.06, 0.82, 0.08), (0, 0, height), scale_brightness(color, 0.6))
    return model + build_tube([(-width / 2, 0.25, 0.1), (width / 2, 0.25, 0.1)], 0.1, BLACK)


def _build_bus_shelter(rng: Generator, color: Color) -> Model:
    width = rng.uniform(2.2, 3)
    model = build_box((width + 0.2, 1.2, 0.2), (0, 0, 2.2), color)
    model += build_box((width, 0.03, 1.2), (0, 0.5, 0.95), (96, 116, 120, GLASS_GLOSS))
    model += build_box((width, 0.05, 0.8), (0, 0.5, 0.15), color)
    for x in (-width / 2, width / 2):
        model += build_box((0.08, 0.5, 2.2), (x, 0.3, 0), color)
    return model + build_box((width * 0.7, 0.35, 0.05), (0, 0.2, 0.45), STEEL)


@dataclass(frozen=True)
class FurnitureType:
    """A type of street furniture.

    Attributes:
        build: Builds a model. For one generator state, the shape must not depend on the color.
        weight: The relative frequency.
        alterations: The shape changes that apply. A repeated one is more likely.
        faces_traffic: Whether it faces along the road, instead of across it.
        can_adjoin_wall: Whether it may stand against a building.
    """

    build: Callable[[Generator, Color], Model]
    weight: float
    alterations: tuple[str, ...]
    faces_traffic: bool = False
    can_adjoin_wall: bool = False


_POLE_ALTERATIONS = ("plate", "plate", "plate", "tilt", "resize")
FURNITURE_TYPES = {
    "lamp post": FurnitureType(_build_lamp_post, 3, _POLE_ALTERATIONS),
    "traffic sign": FurnitureType(
        _build_traffic_sign, 4, (*_POLE_ALTERATIONS, "rotate"), faces_traffic=True
    ),
    "traffic light": FurnitureType(_build_traffic_light, 1, _POLE_ALTERATIONS, faces_traffic=True),
    "bollard": FurnitureType(_build_bollard, 2, ("tilt", "resize")),
    "litter bin": FurnitureType(
        _build_litter_bin, 2, ("resize", "side_box", "tilt"), can_adjoin_wall=True
    ),
    "bench": FurnitureType(_build_bench, 1.5, ("resize", "rotate"), can_adjoin_wall=True),
    "advert": FurnitureType(
        _build_advertising_panel, 2.5, ("resize", "rotate", "top_box"), faces_traffic=True
    ),
    "advertising column": FurnitureType(_build_advertising_column, 0.5, ("resize",)),
    "cabinet": FurnitureType(
        _build_cabinet, 1.5, ("resize", "side_box", "top_box"), can_adjoin_wall=True
    ),
    "post box": FurnitureType(
        _build_post_box, 1, ("resize", "top_box", "rotate"), can_adjoin_wall=True
    ),
    "parking meter": FurnitureType(_build_parking_meter, 1, ("top_box", "side_box", "tilt")),
    "hydrant": FurnitureType(_build_hydrant, 1, ("resize", "tilt")),
    "planter": FurnitureType(_build_planter, 1, ("resize", "rotate"), can_adjoin_wall=True),
    "waste container": FurnitureType(
        _build_waste_container, 1, ("resize", "side_box"), can_adjoin_wall=True
    ),
    "bus shelter": FurnitureType(_build_bus_shelter, 0.3, ("top_box",)),
}


def sample_furniture(rng: Generator, label: str) -> tuple[FurnitureType, tuple[Model, Model]]:
    """Sample a piece of street furniture at two dates.

    Args:
        rng: The random number generator.
        label: The `ObjectLabel` value that describes how the two models differ.

    Returns:
        The type, and the earlier and later model. A model is empty if the object is absent.
    """
    types = list(FURNITURE_TYPES.values())
    weights = np.array([furniture_type.weight for furniture_type in types])
    furniture_type = types[rng.choice(len(types), p=weights / weights.sum())]
    shape_seed, color = rng.integers(2**62), choose_item(rng, PALETTE)
    model = changed_model = furniture_type.build(np.random.default_rng(shape_seed), color)
    if label == ObjectLabel.COLOR_CHANGE:
        distinct_colors = [
            c for c in PALETTE if np.linalg.norm(np.subtract(c, color)) >= MIN_COLOR_DISTANCE
        ]
        new_color = choose_item(rng, distinct_colors)
        changed_model = furniture_type.build(np.random.default_rng(shape_seed), new_color)
    elif label == ObjectLabel.CHANGE:
        alteration = choose_item(rng, furniture_type.alterations)
        changed_model = _alter_model(rng, model, alteration, color)
    if rng.random() < 0.35:  # alterations also occur in reverse, such as a plate being removed
        model, changed_model = changed_model, model
    before = [] if label == ObjectLabel.ADDED else model
    return furniture_type, (before, [] if label == ObjectLabel.REMOVED else changed_model)


def _alter_model(rng: Generator, model: Model, alteration: str, color: Color) -> Model:
    width, _, height = get_triangles(model).max(axis=(0, 1))
    if alteration == "plate":
        size = rng.uniform((0.35, 0.02, 0.25), (0.6, 0.03, 0.45))
        plate = build_box(
            size, (0, -0.09, rng.uniform(1.3, min(height - 1.1, 2.4))), choose_item(rng, PALETTE)
        )
        return model + transform_model(plate, angles_deg=(choose_item(rng, (0, 0, 90)),))
    if alteration == "top_box":
        size = rng.uniform((0.35, 0.05, 0.3), (0.6, 0.25, 0.5))
        return model + build_box(size, (0, 0, height - 0.03), choose_item(rng, PALETTE))
    if alteration == "side_box":
        size = rng.uniform((0.25, 0.25, 0.5), (0.45, 0.35, 0.8))
        return model + build_box(size, (width + size[0] / 2 - 0.04, 0, 0), color)
    if alteration == "rotate":
        return transform_model(model, angles_deg=(rng.uniform(45, 90) * choose_item(rng, (-1, 1)),))
    if alteration == "tilt":  # the top moves by at least 0.3 m
        tilt_deg = max(6, np.degrees(np.arctan(rng.uniform(0.3, 0.5) / height)))
        return transform_model(model, angles_deg=(0, 0, tilt_deg * choose_item(rng, (-1, 1))))
    height_scale = 1 + max(0.2, rng.uniform(0.3, 0.5) / height)
    return transform_model(model, scale=(rng.uniform(1, 1.3), 1, height_scale))
