"""Procedural textures of walls, roads and posters."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from .meshes import Color, Material, Texture, convert_to_texel

TILE_M = 4.0  # the side of a repeating texture
TEXELS_PER_M = 40
GLASS_GLOSS = 200  # a surface with at least this gloss is glass, which returns few laser pulses
_TILE_SHAPE = (round(TILE_M * TEXELS_PER_M),) * 2

WHITE, BLACK, STEEL = (232, 230, 224), (30, 30, 32), (138, 142, 145, 30)
PALETTE: tuple[Color, ...] = (
    (176, 38, 36),
    (222, 122, 32),
    (226, 192, 52),
    (44, 112, 68),
    (36, 82, 160),
    (28, 52, 44),
    (44, 46, 52),
    (128, 132, 134),
    (214, 214, 208),
    (112, 76, 48),
)
SIGN_TEXTS = "BAKERY CAFE BOOKS PHARMACY MARKET HOTEL FLOWERS PIZZA BANK CYCLES OPTICS DELI".split()  # noqa: SIM905


def choose_item[Item](rng: Generator, items: Sequence[Item]) -> Item:
    """Return a uniformly chosen item. Unlike `rng.choice`, it does not convert to an array."""
    return items[int(rng.integers(len(items)))]


def scale_brightness(color: Color, gain: float) -> Color:
    """Return `color` with red, green and blue multiplied by `gain`, and the same gloss."""
    return (*(min(255, int(value * gain)) for value in color[:3]), *color[3:])


def get_text_color(background: Color) -> Color:
    """Return white for a dark `background`, and black for a light one."""
    return WHITE if sum(background[:3]) < 420 else BLACK


def generate_noise(
    rng: Generator, shape: tuple[int, ...], cell_sizes: Sequence[float]
) -> np.ndarray:
    """Return float32 (H, W) value noise with a standard deviation of about 1.

    Args:
        rng: The random number generator.
        shape: (H, W).
        cell_sizes: The grid spacing of each octave, in pixels.
    """
    total = np.zeros(shape[:2], np.float32)
    for cell_size in cell_sizes:
        octave = rng.standard_normal([int(side / cell_size) + 2 for side in shape[:2]], np.float32)
        total += cv2.resize(octave, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
    return total / len(cell_sizes) ** 0.5


class Canvas:
    """A texture under construction. Coordinates are meters from its lower left corner."""

    def __init__(
        self,
        width_m: float,
        height_m: float,
        background: Material,
        texels_per_m: int = TEXELS_PER_M,
    ) -> None:
        self.texels_per_m = texels_per_m
        height, width = round(height_m * texels_per_m), round(width_m * texels_per_m)
        if isinstance(background, Texture):
            tile = background.texels
        else:
            tile = np.full((16, 16, 4), convert_to_texel(background), np.uint8)
        repeats = (height // tile.shape[0] + 1, width // tile.shape[1] + 1, 1)
        self.texels = np.tile(tile, repeats)[:height, :width].copy()

    def _get_view(self, x: float, y: float, width: float, height: float) -> np.ndarray:
        top = len(self.texels) - (y + height) * self.texels_per_m
        row, column = max(0, round(top)), max(0, round(x * self.texels_per_m))
        row_count, column_count = (max(1, round(s * self.texels_per_m)) for s in (height, width))
        return self.texels[row : row + row_count, column : column + column_count]

    def fill_rectangle(self, x: float, y: float, width: float, height: float, color: Color) -> None:
        """Fill the rectangle whose lower left corner is (`x`, `y`)."""
        self._get_view(x, y, width, height)[:] = convert_to_texel(color)

    def shade_rectangle(self, x: float, y: float, width: float, height: float, gain: float) -> None:
        """Multiply the brightness of a rectangle by `gain`."""
        view = self._get_view(x, y, width, height)[..., :3]
        view[:] = np.minimum(view * np.float32(gain), 255)

    def fill_circle(self, x: float, y: float, radius: float, color: Color) -> None:
        """Fill the circle whose center is (`x`, `y`)."""
        scale = self.texels_per_m
        center = round(x * scale), len(self.texels) - round(y * scale)
        cv2.circle(self.texels, center, round(radius * scale), convert_to_texel(color), -1)

    def draw_text(
        self, x: float, y: float, width: float, height: float, text: str, color: Color
    ) -> None:
        """Draw `text`, stretched to fill a rectangle."""
        view, glyphs = self._get_view(x, y, width, height), np.zeros((64, 48 * len(text)), np.uint8)
        cv2.putText(glyphs, text, (4, 48), cv2.FONT_HERSHEY_DUPLEX, 1.4, (255,), 3)
        left, top, width_px, height_px = cv2.boundingRect(glyphs)
        cropped = glyphs[top : top + height_px, left : left + width_px]
        view[cv2.resize(cropped, view.shape[1::-1]) > 100] = convert_to_texel(color)

    def create_texture(self, rng: Generator, noise_std: float) -> Texture:
        """Return the texture, with smooth multiplicative noise of this standard deviation."""
        height, width = self.texels.shape[:2]
        noise = generate_noise(rng, (height // 4 + 1, width // 4 + 1), (2, 7, 25))
        coarse_gain = (128 * (1 + noise_std * noise)).clip(0, 255).astype(np.uint8)
        gain = cv2.resize(coarse_gain, (width, height))
        gains = cv2.merge([gain, gain, gain, np.full_like(gain, 128)])
        return Texture(cv2.multiply(self.texels, gains, scale=1 / 128))


def generate_masonry_texture(
    rng: Generator, color: Color, brick_shape: tuple[int, int], joint_color: Color, gain_std: float
) -> Texture:
    """Generate a tile of bricks, slabs or slates in staggered rows.

    Args:
        rng: The random number generator.
        color: The mean color of a brick.
        brick_shape: The height and width of a brick, in texels.
        joint_color: The color that is blended into the joints.
        gain_std: The standard deviation of the bricks' relative brightness.
    """
    brick_height, brick_width = brick_shape
    y, x = np.indices(_TILE_SHAPE)
    x = (x + y // brick_height % 2 * (brick_width // 2)) % len(x)
    brick_gain = rng.normal(1, gain_std, x.shape)[y // brick_height, x // brick_width]
    texels = (brick_gain + rng.normal(0, 0.02, x.shape))[..., None] * convert_to_texel(color)
    is_joint = (y % brick_height == 0) | (x % brick_width == 0)
    texels[is_joint] = (texels[is_joint] + convert_to_texel(joint_color)) / 2
    return Texture(texels.clip(0, 255).astype(np.uint8))


def generate_noise_texture(rng: Generator, color: Color, gain_std: float) -> Texture:
    """Generate a tile of plaster, asphalt, bark or soil, whose brightness varies by `gain_std`."""
    gain = 1 + gain_std * generate_noise(rng, _TILE_SHAPE, (1, 1.7, 5))
    return Texture((gain[..., None] * convert_to_texel(color)).clip(0, 255).astype(np.uint8))


def generate_poster_texture(rng: Generator, background: Color) -> Texture:
    """Generate an advertisement with a 2:3 aspect ratio, mostly of the `background` color."""
    canvas = Canvas(1, 1.5, background, texels_per_m=64)
    for _ in range(3):
        x, y, radius = rng.uniform((0.2, 0.4, 0.08), (0.8, 1.0, 0.2))
        canvas.fill_circle(x, y, radius, choose_item(rng, PALETTE))
    text_color = get_text_color(background)
    canvas.draw_text(0.1, 1.2, 0.8, 0.18, choose_item(rng, SIGN_TEXTS), text_color)
    for y in (0.1, 0.18):
        canvas.fill_rectangle(0.1, y, rng.uniform(0.4, 0.8), 0.03, text_color)
    return canvas.create_texture(rng, 0.04)


def generate_road_texture(
    rng: Generator, lane_m: float, curb_m: float, length_m: float, gray_level: int
) -> Texture:
    """Generate asphalt with patches, cracks, manhole covers and markings.

    Args:
        rng: The random number generator.
        lane_m: The distance from the center line to each lane's outer marking.
        curb_m: The distance from the center line to each curb: half of the texture's width.
        length_m: The texture's length along the road.
        gray_level: The asphalt's mean brightness, from 0 to 255.
    """
    asphalt = generate_noise_texture(rng, (gray_level, gray_level, gray_level + 3), 0.04)
    canvas = Canvas(2 * curb_m, length_m, asphalt)
    for _ in range(6):
        x, y, width, length = rng.uniform((0, 0, 0.6, 1), (2 * curb_m - 2, length_m - 9, 2, 9))
        canvas.shade_rectangle(x, y, width, length, rng.uniform(0.8, 1.12))
    for _ in range(14):
        start = rng.uniform(0, canvas.texels.shape[1::-1])
        crack = start + np.cumsum(rng.normal(rng.normal(0, 4, 2), 4, (16, 2)), axis=0)
        cv2.polylines(canvas.texels, [crack.astype(np.int32)], False, (gray_level * 0.65,) * 3)
    for x, y in rng.uniform((2, 1), (2 * curb_m - 2, length_m - 1), (3, 2)):
        canvas.fill_circle(x, y, 0.38, (62, 60, 58))
        canvas.fill_circle(x, y, 0.31, (84, 78, 72))
    marking_color = (208, 206, 198)
    for y in np.arange(0, length_m, 5):
        canvas.fill_rectangle(curb_m - 0.06, y, 0.12, 2.5, marking_color)
    for side in (-1, 1):
        canvas.fill_rectangle(curb_m + side * lane_m - 0.05, 0, 0.1, length_m, marking_color)
        canvas.shade_rectangle(curb_m + side * (curb_m - 0.15) - 0.15, 0, 0.3, length_m, 0.8)
    if rng.random() < 0.6:  # a pedestrian crossing
        y = rng.uniform(2, length_m - 5)
        for x in np.arange(curb_m - lane_m + 0.3, curb_m + lane_m - 0.6, 1):
            canvas.fill_rectangle(x, y, 0.5, 3, marking_color)
    return canvas.create_texture(rng, 0.05)
