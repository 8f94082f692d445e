"""Procedural trees, cars, bicycles and people: unlabeled occluders, most of them transient."""

import numpy as np
from numpy.random import Generator

from .meshes import (
    Color,
    Model,
    Texture,
    build_box,
    build_model,
    build_surface,
    build_tube,
    revolve_profile,
    transform_model,
)
from .textures import (
    BLACK,
    GLASS_GLOSS,
    PALETTE,
    STEEL,
    WHITE,
    choose_item,
    generate_noise_texture,
    scale_brightness,
)

UP = np.array([0.0, 0.0, 1.0])
CAR_COLORS = (
    (226, 226, 224),
    (168, 172, 176),
    (96, 100, 106),
    (26, 27, 30),
    (150, 26, 28),
    (32, 58, 118),
    (170, 156, 126),
    (44, 78, 66),
)
# Length and height in meters, then the fractions of the length at which the windshield starts,
# the roof starts, the roof ends and the trunk starts.
HATCHBACK = (4.0, 1.48, (0.25, 0.43, 0.85, 0.965))
SEDAN = (4.6, 1.43, (0.27, 0.43, 0.71, 0.86))
WAGON = (4.6, 1.68, (0.25, 0.39, 0.89, 0.965))
VAN = (5.0, 2.15, (0.14, 0.28, 0.95, 0.965))
CAR_BODIES = (HATCHBACK, HATCHBACK, SEDAN, SEDAN, WAGON, WAGON, VAN)


def build_foliage(
    rng: Generator,
    cluster_centers: np.ndarray,
    cluster_radius_m: float,
    leaf_count: int,
    leaf_size_m: float,
) -> Model:
    """Build clusters of leaves, each leaf a random triangle.

    Args:
        rng: The random number generator.
        cluster_centers: (N, 3) positions.
        cluster_radius_m: The horizontal radius of a cluster.
        leaf_count: The number of leaves in all clusters together.
        leaf_size_m: The maximum offset of a vertex from its leaf's center, on each axis.
    """
    cluster_index = rng.integers(len(cluster_centers), size=leaf_count)
    outward = rng.normal(size=(leaf_count, 3))
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    offsets = outward * (1, 1, 0.7) * cluster_radius_m * rng.random((leaf_count, 1)) ** 0.5
    positions = cluster_centers[cluster_index] + offsets
    vertices = np.zeros((leaf_count, 3, 8))
    corners = rng.uniform(-leaf_size_m, leaf_size_m, (leaf_count, 3, 3)) * (1, 1, 0.7)
    vertices[..., :3] = positions[:, None] + corners
    vertices[..., 3:6] = (outward + UP / 2 + rng.normal(0, 0.4, (leaf_count, 3)))[:, None]
    cluster_shade = rng.random(len(cluster_centers))[cluster_index]
    vertices[..., 6] = (0.5 * cluster_shade + 0.5 * rng.random(leaf_count))[:, None]
    green = rng.uniform((72, 104, 40, 0), (108, 128, 60, 0))
    shades = np.linspace(green * 0.65, green * (1.4, 1.25, 1.1, 0), 8)
    return build_model(vertices, Texture(shades[None].astype(np.uint8)))


def build_tree(rng: Generator) -> Model:
    """Build a street tree. The last mesh is its foliage."""
    trunk_height_m, radius_m, trunk_radius_m = rng.uniform((2.8, 1.7, 0.11), (3.8, 2.7, 0.2))
    offsets = rng.normal(size=(40, 3))
    offsets *= rng.uniform(0.45, 0.9, (40, 1)) / np.linalg.norm(offsets, axis=1, keepdims=True)
    crown_scale = (1, 1, rng.uniform(0.9, 1.3))
    cluster_centers = (offsets + UP) * crown_scale * radius_m + trunk_height_m * UP
    bark = scale_brightness((92, 80, 66), rng.uniform(0.7, 1.3))
    profile = [
        (0.02, trunk_height_m + radius_m),
        (trunk_radius_m * 0.8, trunk_height_m),
        (trunk_radius_m, 0.3),
    ]
    model = revolve_profile(
        [*profile, (trunk_radius_m * 1.4, 0)], generate_noise_texture(rng, bark, 0.2), side_count=8
    )
    model += build_box((1, 1, 0.015), (0, 0, 0), (74, 62, 50))
    for tip in cluster_centers[:9]:
        fork = np.array([0, 0, trunk_height_m + rng.uniform(-0.3, 0.6)])
        model += build_tube([fork, (fork + tip) / 2 - (0, 0, 0.25), tip], trunk_radius_m / 4, bark)
    return model + build_foliage(rng, cluster_centers, radius_m * 0.36, 6000, radius_m * 0.075)


def apply_season(rng: Generator, model: Model, tint: np.ndarray) -> Model:
    """Return a `build_tree` model with fewer, displaced leaves, multiplied by a (3,) `tint`."""
    leaves = model[-1]
    vertices = leaves.vertices[rng.random(len(leaves.vertices)) < rng.uniform(0.75, 1)]
    vertices[..., :3] += rng.normal(0, 0.05, 3) + rng.normal(0, 0.04, (len(vertices), 1, 3))
    texels = (leaves.texture.texels * (*tint, 0)).clip(0, 255).astype(np.uint8)
    return model[:-1] + build_model(vertices, Texture(texels))


def build_car(color: Color, body: tuple[float, float, tuple[float, ...]]) -> Model:
    """Build a car by lofting cross-sections from front to rear. `body` is one of CAR_BODIES."""
    length, height, (windshield_start, roof_start, roof_end, trunk_start) = body
    beltline, pillar = 0.45 + 0.33 * height, roof_start + 0.17
    cabin_sections = [windshield_start, roof_start, pillar, pillar + 0.025, roof_end, trunk_start]
    sections = [0, 0, 0.015, 0.06, *cabin_sections, 0.99, 1, 1]
    widths = 0.89 * np.array([0, 0.68, 0.85, 0.96, 1, 1, 1, 1, 1, 0.98, 0.93, 0.78, 0])
    beltlines = beltline * np.array(
        [0.7, 0.7, 0.78, 0.86, 1, 1, 1, 1, 1.03, 1.04, 0.98, 0.72, 0.72]
    )
    cabin = np.array([0, 0, 0, 0, 0, 0.94, 1, 1, 0.94, 0, 0, 0, 0])
    roof_heights = beltlines + 0.03 + cabin * (height - beltline - 0.06)
    half_section: list[tuple[float | np.ndarray, np.ndarray]] = [
        (0.92, 0.2 + 0 * beltlines),
        (0.99, 0.32 + 0 * beltlines),
        (1, beltlines - 0.16),
        (0.96, beltlines),
        (0.92 - 0.13 * cabin, roof_heights - 0.02 - 0.04 * cabin),
        (0.84 - 0.13 * cabin, roof_heights),
        (0.3, roof_heights + 0.04),
    ]
    y = (np.array(sections) - 0.5) * length
    right = np.stack([np.column_stack([x * widths, y, z]) for x, z in half_section])
    texels = np.full((len(half_section), len(sections) - 1, 4), (*color, 70), np.uint8)
    texels[0], glass = (*BLACK, 0), (20, 25, 28, GLASS_GLOSS)
    texels[3, [4, 5] if body is VAN else [4, 5, 7]] = texels[5:, [4, 8]] = glass
    texels[2, 1:3], texels[2, 10] = (215, 220, 225, 120), (150, 20, 20, 120)
    grid = np.concatenate([right, right[::-1] * (-1, 1, 1)])
    model = build_surface(grid, Texture(np.concatenate([texels, texels[-2::-1]])))
    model += build_box((1.6, length * 0.9, 0.05), (0, 0, 0.17), BLACK)
    model += build_box((0.95, length + 0.01, 0.13), (0, 0, 0.27), BLACK)
    model += build_box((0.5, length + 0.03, 0.11), (0, 0, 0.43), WHITE)
    model += build_box((2.06, 0.09, 0.11), (0, y[4] + 0.35, beltline + 0.02), (*color, 70))
    axle = revolve_profile([(0, 0.9), (0.32, 0.9), (0.32, -0.9), (0, -0.9)], BLACK, side_count=16)
    axle += revolve_profile([(0, 0.93), (0.2, 0.905), (0.2, -0.905), (0, -0.93)], STEEL)
    for offset in (-0.31, 0.3):
        model += transform_model(axle, (0, offset * length, 0.32), (0, 0, 90))
    return model


def build_bicycle(rng: Generator) -> Model:
    """Build a parked bicycle of a random color, aligned with Y."""
    angle = np.linspace(0, 2 * np.pi, 15)
    wheel = 0.33 * np.stack([0 * angle, np.cos(angle), 1 + np.sin(angle)], axis=1)
    hub = np.array([0, 0.55, 0])
    model = build_tube(wheel + hub, 0.022, BLACK) + build_tube(wheel - hub, 0.022, BLACK)
    seat, crank, head = (0, 0.25, 0.88), (0, 0.1, 0.3), (0, -0.38, 0.9)
    frame = [seat, (0, 0.55, 0.33), crank, seat, head, crank, head, (0, -0.55, 0.33)]
    model += build_tube(frame, 0.02, choose_item(rng, PALETTE)) + build_box(
        (0.14, 0.26, 0.06), seat, BLACK
    )
    return model + build_tube([(-0.27, -0.3, 1.02), head, (0.27, -0.3, 1.02)], 0.015, STEEL)


def build_person(rng: Generator) -> Model:
    """Build a walking person of random height and clothing."""
    coat = scale_brightness(choose_item(rng, PALETTE), 0.8)
    trousers = choose_item(rng, ((40, 52, 78), BLACK, (96, 88, 74)))
    skin, stride = scale_brightness((214, 168, 140), rng.uniform(0.45, 1)), rng.uniform(0.05, 0.28)
    torso = revolve_profile([(0.06, 1.52), (0.21, 1.43), (0.17, 1.1), (0.19, 0.82)], coat)
    model = transform_model(torso, scale=(1, 0.65, 1))
    model += revolve_profile([(0.095, 1.68), (0.085, 1.57), (0.045, 1.5)], skin)
    model += revolve_profile([(0, 1.77), (0.075, 1.74), (0.1, 1.67)], (52, 40, 32))
    for x, y in ((-1, stride), (1, -stride)):
        model += build_tube(
            [(x * 0.09, 0, 0.9), (x * 0.1, y / 3, 0.48), (x * 0.1, y, 0)], 0.07, trousers
        )
        model += build_tube(
            [(x * 0.2, 0, 1.43), (x * 0.25, 0, 1.12), (x * 0.24, -y, 0.85)], 0.045, coat
        )
    return transform_model(model, scale=[rng.uniform(0.9, 1.06)] * 3)
