"""The colors and fonts that all figures share. Imports no heavy library."""

from functools import cache
from typing import TYPE_CHECKING

from ..labels import RegionKind
from ..results.change_map import CHANGE_RGB

if TYPE_CHECKING:
    from matplotlib.text import Text

type Rgb = tuple[int, int, int]

# The Okabe-Ito palette, whose colors are distinguishable under each type of color blindness.
ORANGE = CHANGE_RGB
SKY_BLUE = (86, 180, 233)
GREEN = (0, 158, 115)
YELLOW = (240, 228, 66)
BLUE = (0, 114, 178)
VERMILION = (213, 94, 0)
PURPLE = (204, 121, 167)
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, SKY_BLUE, PURPLE, YELLOW)
MAGENTA = (220, 38, 127)  # from IBM's palette; in a thin line, vermilion resembles orange

KIND_RGB: dict[str, Rgb] = {
    RegionKind.CHANGED: ORANGE,
    RegionKind.ADDED: SKY_BLUE,
    RegionKind.REMOVED: MAGENTA,
    RegionKind.RECOLORED: YELLOW,
}
# These differ in lightness too.
ERROR_RGB = {"true positive": YELLOW, "false negative": BLUE, "false positive": VERMILION}
STRIPE_RGB = ((235, 235, 235), (150, 150, 150))  # marks pixels that were not compared
SCORE_COLORMAP = "viridis"

PAGE_WIDTH_IN = 7.2  # both columns of a journal page
FONT_SIZE_PT = 7.5
_FONT_FAMILY = "DejaVu Sans"  # ships with matplotlib
_MAX_TEXT_LENGTH = 160


def convert_to_hex(rgb: Rgb) -> str:
    """Return an 8-bit color as the string that matplotlib accepts."""
    return f"#{bytes(rgb).hex()}"


def truncate_middle(text: str, max_length: int) -> str:
    """Return `text`, with an ellipsis in place of its middle if it exceeds `max_length`."""
    if len(text) <= max_length:
        return text
    prefix_length = (max_length - 1) // 2
    return f"{text[:prefix_length]}…{text[prefix_length + 1 - max_length :]}"


def escape_label(label: Text) -> Text:
    """Make a label display user-supplied text verbatim, and return it.

    Math parsing is disabled. A character outside the default font uses an installed font that has
    it, or else becomes the replacement character.
    """
    families, characters = [_FONT_FAMILY], []
    for character in truncate_middle(label.get_text(), _MAX_TEXT_LENGTH):
        is_ascii = " " <= character <= "~" or character == "\n"
        family = _FONT_FAMILY if is_ascii else _find_font_family(character)
        characters.append(character if family else "\N{REPLACEMENT CHARACTER}")
        if family and family not in families:
            families.append(family)
    label.set(text="".join(characters), fontfamily=families, parse_math=False, usetex=False)
    return label


@cache
def _find_font_family(character: str) -> str | None:
    from matplotlib import font_manager

    # Last Resort, which matplotlib ships, has a placeholder glyph for every character.
    installed = {f.name for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name}
    families = (_FONT_FAMILY, *sorted(installed))
    return next((name for name in families if ord(character) in _get_code_points(name)), None)


@cache
def _get_code_points(family: str) -> frozenset[int]:
    from matplotlib import font_manager

    for font in font_manager.fontManager.ttflist:
        if (font.name, font.style, font.weight) == (family, "normal", 400):
            return frozenset(font_manager.get_font(font.fname).get_charmap())
    return frozenset()
