"""Procedural buildings, and the rubble of a destroyed one."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from .meshes import (
    Color,
    Model,
    Texture,
    build_box,
    build_model,
    build_quad,
    build_surface,
    build_tube,
    revolve_profile,
    transform_model,
)
from .textures import (
    BLACK,
    GLASS_GLOSS,
    PALETTE,
    SIGN_TEXTS,
    STEEL,
    TILE_M,
    WHITE,
    Canvas,
    choose_item,
    generate_masonry_texture,
    generate_noise_texture,
    get_text_color,
    scale_brightness,
)

BUILDING_DEPTH_M = 11.0
GROUND_FLOOR_M = 3.9
BRICK_COLORS = ((150, 82, 62), (122, 70, 56), (176, 112, 80), (188, 162, 120), (96, 70, 62))
PLASTER_COLORS = (
    (226, 216, 196),
    (222, 194, 142),
    (204, 204, 200),
    (206, 164, 142),
    (172, 186, 186),
)
ROOF_COLORS = ((150, 78, 56), (74, 76, 84), (104, 72, 60))


def build_building(rng: Generator, width_m: float) -> Model:
    """Build a row house, `width_m` wide along X, whose facade is centered on the origin."""
    floor_count, floor_height_m = rng.integers(1, 5), rng.uniform(2.8, 3.2)
    height_m, left = GROUND_FLOOR_M + floor_count * floor_height_m + 0.3, -width_m / 2
    wall_texture = _generate_wall_texture(rng)
    trim_color = scale_brightness(WHITE, rng.uniform(0.75, 1))
    frame_color = choose_item(rng, (WHITE, WHITE, WHITE, (56, 58, 62), (84, 60, 44)))
    shutter_color = choose_item(rng, PALETTE[3:]) if rng.random() < 0.2 else None
    canvas = Canvas(width_m, height_m, wall_texture)
    bay_count = round(width_m / rng.uniform(2.1, 2.9))
    bay_centers = (np.arange(bay_count) + 0.5) * width_m / bay_count
    width, height = rng.uniform((0.95, 1.45), (1.1 if shutter_color else 1.55, 1.9))
    pane_count = int(rng.integers(1, 4))
    has_balconies = rng.random(bay_count) < choose_item(rng, (0, 0, 0.4))

    model = build_box((width_m, 0.7, 0.3), (0, 0.05, height_m - 0.2), trim_color)
    model += build_box((width_m, 0.2, 0.16), (0, 0, GROUND_FLOOR_M - 0.16), trim_color)
    model += build_tube([(left + 0.15, -0.08, 0), (left + 0.15, -0.08, height_m)], 0.05, STEEL)
    for z in GROUND_FLOOR_M + 0.7 + floor_height_m * np.arange(floor_count):
        for x, has_balcony in zip(bay_centers, has_balconies, strict=True):
            if shutter_color:
                canvas.fill_rectangle(x - width * 0.9, z, width * 1.8, height, shutter_color)
            canvas.fill_rectangle(x - width / 2 - 0.1, z + height, width + 0.2, 0.2, trim_color)
            _draw_window(rng, canvas, (x - width / 2, z, width, height), frame_color, pane_count)
            model += build_box((width + 0.2, 0.24, 0.08), (left + x, 0, z - 0.08), trim_color)
            if has_balcony:
                balcony = _build_balcony(width + 0.7, trim_color)
                model += transform_model(balcony, (left + x, 0, z - 0.6))

    canvas.shade_rectangle(0, 0, width_m, 0.6, 0.7)
    if rng.random() < 0.55:
        model += _add_storefront(rng, canvas, width_m)
    else:
        door_index = rng.integers(bay_count)
        for x in np.delete(bay_centers, door_index):
            _draw_window(rng, canvas, (x - width / 2, 1.1, width, 2), frame_color, pane_count)
        _draw_door(canvas, bay_centers[door_index] - 0.55, choose_item(rng, PALETTE), trim_color)
    right, up = (width_m, 0, 0), (0, 0, height_m)
    model += build_quad((left, 0, 0), right, up, canvas.create_texture(rng, 0.04))
    for side_x in (left + 0.01, -left - 0.01):
        model += build_quad((side_x, 0, 0), (0, BUILDING_DEPTH_M, 0), up, wall_texture, TILE_M)
    model += build_quad((left, BUILDING_DEPTH_M, 0), right, up, wall_texture, TILE_M)
    return model + transform_model(_build_roof(rng, width_m, wall_texture), (0, 0, height_m))


def build_rubble(rng: Generator, width_m: float) -> Model:
    """Build a heap of masonry and beams on the footprint of a building that is `width_m` wide."""
    u, v = np.meshgrid(np.linspace(0, 1, 16), np.linspace(0, 1, 16))
    z = np.sin(np.pi * u) * np.sin(np.pi * v) * rng.uniform(1.9, 2.8, u.shape)
    heap = np.dstack([(u - 0.5) * width_m, v * BUILDING_DEPTH_M * 0.8, z])
    model = build_surface(heap, generate_noise_texture(rng, (140, 128, 116), 0.2), (2, 2))
    for position in rng.choice(heap[1:-1, 1:-1].reshape(-1, 3), 160):
        size = (2.4, 0.15, 0.15) if rng.random() < 0.15 else rng.uniform(0.15, (0.9, 0.6, 0.3))
        piece = build_box(size, (0, 0, 0), choose_item(rng, BRICK_COLORS + PLASTER_COLORS[:3]))
        model += transform_model(
            piece, position + rng.normal(0, 0.12, 3), tuple(rng.normal(0, (90, 25, 25)))
        )
    return model


def _generate_wall_texture(rng: Generator) -> Texture:
    style, gain = rng.random(), rng.uniform(0.88, 1.08)
    if style < 0.5:
        color = scale_brightness(choose_item(rng, BRICK_COLORS), gain)
        return generate_masonry_texture(rng, color, (4, 10), (176, 168, 156), 0.1)
    color = scale_brightness(choose_item(rng, PLASTER_COLORS), gain)
    if style < 0.7:
        return generate_masonry_texture(rng, color, (16, 32), scale_brightness(color, 0.55), 0.04)
    return generate_noise_texture(rng, color, 0.015)


def _draw_window(
    rng: Generator,
    canvas: Canvas,
    rectangle: tuple[float, ...],
    frame_color: Color,
    pane_count: int,
) -> None:
    x, y, width, height = rectangle
    canvas.fill_rectangle(x, y, width, height, frame_color)
    x, y, width, height = x + 0.07, y + 0.07, width - 0.14, height - 0.14
    glass = (*scale_brightness((40, 46, 52), rng.uniform(0.5, 1.4)), GLASS_GLOSS)
    canvas.fill_rectangle(x, y, width, height, glass)
    fabric = (*scale_brightness((170, 165, 152), rng.uniform(0.6, 1.1)), GLASS_GLOSS - 60)
    style, coverage = rng.random(), rng.uniform(0.15, 0.35)
    if style < 0.3:
        canvas.fill_rectangle(
            x, y + height * (1 - 2 * coverage), width, height * 2 * coverage, fabric
        )
    elif style < 0.6:
        for edge in (x, x + width * (1 - coverage)):
            canvas.fill_rectangle(edge, y, width * coverage, height, fabric)
    for bar in range(1, pane_count):
        canvas.fill_rectangle(x + width * bar / pane_count - 0.025, y, 0.05, height, frame_color)
    canvas.fill_rectangle(x, y + height * 0.7, width, 0.05, frame_color)
    canvas.shade_rectangle(x - 0.07, y + height - 0.08, width + 0.14, 0.15, 0.55)  # recess shadow
    canvas.shade_rectangle(x - 0.07, y - 0.07, 0.05, height + 0.14, 0.6)


def _draw_door(canvas: Canvas, x: float, color: Color, trim_color: Color) -> None:
    canvas.fill_rectangle(x - 0.12, 0, 1.34, 3.1, trim_color)
    canvas.fill_rectangle(x, 0.1, 1.1, 2.25, color)
    canvas.fill_rectangle(x, 2.45, 1.1, 0.5, (*BLACK, GLASS_GLOSS))
    for offset_x in (0.14, 0.62):
        for offset_y, height in ((0.3, 0.6), (1.1, 1.05)):
            canvas.shade_rectangle(x + offset_x, offset_y, 0.34, height, 0.72)


def _add_storefront(rng: Generator, canvas: Canvas, width_m: float) -> Model:
    """Draw a storefront on `canvas`, and return the model of its awning, which may be empty."""
    color, inner_width = choose_item(rng, PALETTE), width_m - 1
    canvas.fill_rectangle(0.35, 0, width_m - 0.7, 3.65, color)
    canvas.fill_rectangle(0.5, 0.45, inner_width, 2.3, (34, 34, 36, GLASS_GLOSS))
    rectangles = rng.uniform((0.6, 0.5, 0.1, 0.1), (inner_width, 1.6, 0.45, 0.7), (30, 4))
    for x, y, width, height in rectangles:
        glass = (*scale_brightness(choose_item(rng, PALETTE), 0.6), GLASS_GLOSS)
        canvas.fill_rectangle(x, y, width, height, glass)
    for x in np.linspace(0.5, 0.4 + inner_width, round(inner_width / 2) + 1):
        canvas.fill_rectangle(x, 0, 0.1, 2.8, scale_brightness(color, 0.8))
    _draw_door(canvas, rng.uniform(0.7, inner_width - 0.9), (40, 42, 46, GLASS_GLOSS), color)
    text = choose_item(rng, SIGN_TEXTS)
    length = min(inner_width - 0.5, 0.45 * len(text))
    canvas.fill_rectangle(0.35, 2.85, width_m - 0.7, 0.8, scale_brightness(color, 0.9))
    canvas.draw_text((width_m - length) / 2, 3.03, length, 0.45, text, get_text_color(color))
    if rng.random() < 0.55:
        return []
    stripes = Texture(np.array([[(*color, 0), (*choose_item(rng, (WHITE, color)), 0)]], np.uint8))
    edge = (-inner_width / 2, -1.1, 2.5)
    fabric = build_quad(edge, (inner_width, 0, 0), (0, 1.1, 0.4), stripes, 0.5)
    return fabric + build_quad(edge, (inner_width, 0, 0), (0, 0, -0.18), stripes, 0.5)


def _build_balcony(width: float, trim_color: Color) -> Model:
    x = width / 2
    rail = [(-x, 0, 1.1), (-x, -0.75, 1.1), (x, -0.75, 1.1), (x, 0, 1.1)]
    model = build_box((width, 0.8, 0.14), (0, -0.4, 0), trim_color) + build_tube(rail, 0.025, BLACK)
    bars = [build_box((0.03, 0.03, 1.1), (u, -0.75, 0), BLACK)[0] for u in np.linspace(-x, x, 13)]
    return model + build_model(np.concatenate([bar.vertices for bar in bars]), BLACK)


def _build_roof(rng: Generator, width_m: float, wall_texture: Texture) -> Model:
    left, rise = -width_m / 2, choose_item(rng, (0.1, 2.5, 3.5, 3.5))
    tiles = generate_masonry_texture(rng, choose_item(rng, ROOF_COLORS), (10, 8), BLACK, 0.1)
    ridge = [(0, 0), (2.5, rise), (BUILDING_DEPTH_M - 2.5, rise), (BUILDING_DEPTH_M, 0)]
    model: Model = []
    for (y0, z0), (y1, z1) in pairwise(ridge):
        model += build_quad((left, y0, z0), (width_m, 0, 0), (0, y1 - y0, z1 - z0), tiles, TILE_M)
    for x in (left + 0.01, -left - 0.01):
        gable = np.array([[(x, y, z) for y, z in pair] for pair in (ridge[1:3], ridge[::3])])
        model += build_surface(gable, wall_texture, (BUILDING_DEPTH_M / TILE_M, rise / TILE_M))
    chimney = build_box((0.6, 0.9, rise + 1.2), (0, 0, 0), BRICK_COLORS[1])
    chimney += revolve_profile(
        [(0.12, rise + 1.7), (0.15, rise + 1.2)], BRICK_COLORS[2], side_count=6
    )
    model += transform_model(chimney, (left + 0.5, 2, 0))
    if rise > 3:
        for x in np.arange(left + 2.2, -left - 1.2, 3):
            model += build_box((1.3, 1.8, 1.5), (x, 1.3, 0.5), WHITE)
            model += build_box((1, 0.1, 1), (x, 0.42, 0.85), (*BLACK, GLASS_GLOSS))
    return model
