"""Angles with a hemisphere, a degree sign, or minutes and seconds."""

import re
from typing import NamedTuple

_HEMISPHERE = r"(?i:north|south|east|west|[nsew])"
_ANGLE = re.compile(
    rf"""
    (?P<prefix>{_HEMISPHERE})? \s* (?P<sign>[+-])? \s*
    (?P<degrees>\d{{1,3}}(\.\d+)?) (?![\d.]) \s* (?:[°º˚]|[:-](?=\d)|(?i:deg|d))? \s*
    (?:
        (?P<minutes>\d\d?(\.\d+)?) (?![\d.]) \s* (?:['\u2032\u2019]|[:-](?=\d)|(?P<letter>m))? \s*
        (?: (?P<seconds>\d\d?(\.\d+)?) \s* (?:["\u2033\u201d]|''|\u2032\u2032)? (?(letter)s?+) )?
    )?
    \s* (?P<suffix>{_HEMISPHERE})?
    """,
    re.VERBOSE,
)
_MAX_LENGTH = 60


class Angle(NamedTuple):
    """Signed degrees, negative for south and west, and the hemisphere's initial or ""."""

    degrees: float
    hemisphere: str


def parse_angle(text: str) -> Angle | None:
    """Parse text such as `33.45 S`, `-33:26:56.0`, `S33° 26.933` or `33 26 56,0 S`.

    Returns:
        The angle, or None if the text is not one, as with 60 minutes or two hemispheres.
    """
    text = " ".join(text.replace("\u2212", "-").split())
    if len(text) > _MAX_LENGTH:
        return None
    # XMP separates the parts with commas, as in 33,26.933S.
    is_decimal_comma = text.count(",") == 1 and "." not in text
    match = _ANGLE.fullmatch(text.replace(",", "." if is_decimal_comma else " "))
    if not match or (match["prefix"] and match["suffix"]):
        return None
    parts = [part for part in match.group("degrees", "minutes", "seconds") if part]
    degrees, minutes, seconds = (*map(float, parts), 0, 0)[:3]
    if "." in "".join(parts[:-1]) or minutes >= 60 or seconds > 60:
        return None
    hemisphere = (match["prefix"] or match["suffix"] or "")[:1].upper()
    sign = -1 if match["sign"] == "-" or hemisphere in ("S", "W") else 1
    return Angle(sign * (degrees + minutes / 60 + seconds / 3600), hemisphere)
