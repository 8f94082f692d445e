"""The conventions of tables: delimiters, decimal marks, column titles and units."""

import csv
import logging
import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..errors import PanochangeError

logger = logging.getLogger(__name__)

type Aliases = Mapping[str, Iterable[str]]

DELIMITERS = ",;\t| "
XYZ_ALIASES = {
    "x": ("easting", "east"),
    "y": ("northing", "north"),
    "z": ("elevation", "altitude", "alt", "height", "h"),
}

_METERS_PER_UNIT = {
    r"m|met(er|re)s?": 1.0,
    r"mm|millimet(er|re)s?": 0.001,
    r"cm|centimet(er|re)s?": 0.01,
    r"km|kilomet(er|re)s?": 1000.0,
    r"^in$|inch(es)?": 0.0254,
    r"ft|feet|foot": 0.3048,
    r"ft\W?us|us\W?(survey\W?)?(ft|feet|foot)": 1200 / 3937,
}
_DEGREES_PER_UNIT = {
    r"rad(ians?)?": 180 / math.pi,
    r"gons?|grads|gradians?": 0.9,
    r"mils?": 360 / 6400,
}
# A last word that qualifies the values as a bracketed unit does, as in x_m, lat_S or lon_wgs84.
_QUALIFIER = re.compile(
    "|".join([*_METERS_PER_UNIT, *_DEGREES_PER_UNIT, "deg(rees?)?|dd|dms|px|[nsew]|south|west"])
    + "|true|magnetic|mag|grid|utc|unix"
)
_FILLER = re.compile(r"coord(inate)?s?|pos(ition)?|decimal|wgs(84)?|84|utm|msl|ellipsoid(al)?")
# A prefix with one of these words denotes another quantity: normal_x is not x.
_OTHER_QUANTITY = re.compile(
    r"(std?|sd|dev|stdd?ev|sigma|var|rms|err(or)?|acc(uracy)?|delta|diff|offset|min|max|size|scale"
    r"|vel(ocity)?|speed|accel(eration)?|gyro|normal|dir(ection)?|up|rot(ation)?|quat(ernion)?"
    r"|ori(entation)?|focal|principal|pixel|bbox|wind|sun|dest|target|thumb(nail)?|mask|depth|[dnv])"
)
# These names take no prefix, and lose to a specific name that has one: pano_file beats id.
_GENERIC_NAME = re.compile(r"[a-w]|id|name|frame|object|direction|time|old|new|east|north")
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


class Column(NamedTuple):
    """A column's zero-based index, its title as written, and its lowercase unit or ""."""

    index: int  # type: ignore[assignment]
    title: str
    unit: str


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line into stripped cells, without the empty cells at its end.

    With a space as `delimiter`, a bracketed unit stays in the cell of its title.
    """
    if delimiter == " ":
        line = " ".join(re.sub(r"\s+(?=[(\[])", "", line).split())
    [cells] = csv.reader([line.strip("\r\n")], delimiter=delimiter, skipinitialspace=True)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def parse_number(cell: str) -> dict[str, float]:
    """Return the cell's finite value under each decimal mark ("." or ",") that is valid for it."""
    text = _GROUPING_SPACE.sub("", cell).replace("\u2212", "-")
    values = {
        mark: float(text.replace(group, "").replace(mark, "."))
        for mark, group in (".,", ",.")
        if _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(text)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def parse_title(title: str) -> tuple[list[str], str]:
    """Return a title's lowercase words and unit: `projectedX[m]` is (["projected", "x"], "m")."""
    words = [word.casefold() for word in _WORD_BOUNDARY.split(_BRACKETED.sub(" ", title)) if word]
    units = [unit.strip().casefold() for unit in _BRACKETED.findall(title)]
    while len(words) > 1 and (_QUALIFIER.fullmatch(words[-1]) or _FILLER.fullmatch(words[-1])):
        if _QUALIFIER.fullmatch(word := words.pop()):
            units.insert(0, word)
    return words, " ".join(units)


def parse_overrides(columns: Iterable[str], names: Iterable[str]) -> dict[str, list[str]]:
    """Parse the user's "name=title" strings into the titles for each of the valid `names`."""
    names = list(names)
    overrides: dict[str, list[str]] = {}
    for entry in [columns] if isinstance(columns, str) else columns:
        name, separator, title = (part.strip() for part in entry.partition("="))
        if not separator or name.lower() not in names:
            raise PanochangeError(
                f"`columns` must be NAME=TITLE with a NAME of {', '.join(names)}; got {entry!r}"
            )
        overrides.setdefault(name.lower(), []).append(title)
    return overrides


def match_columns(
    titles: Sequence[str], aliases: Aliases, columns: Iterable[str] | None = None
) -> dict[str, list[Column]]:
    """Return the best-matching columns for each name. See `resolve_columns` for the arguments."""
    overrides = parse_overrides(columns or (), aliases)
    words_by_column = {}
    for index, title in enumerate(titles):
        words, unit = parse_title(title)
        words_by_column[Column(index, title, unit)] = words
    candidates = []
    for name, other_names in aliases.items():
        keys = [_normalize_title(alias) for alias in (name, *other_names)]
        for column, words in words_by_column.items():
            if name in overrides:
                rank = _rank_override(column.title, words, overrides[name])
            else:
                rank = _rank_title(column.title, words, keys)
            if rank is not None:
                candidates.append((rank, name, column))
    matches: dict[str, list[Column]] = {}
    best_ranks: dict[str, tuple[int, int]] = {}
    for rank, name, column in sorted(candidates):
        is_taken = any(column in matched for matched in matches.values())
        if not is_taken and best_ranks.setdefault(name, rank) == rank:
            matches.setdefault(name, []).append(column)
    return matches


def resolve_columns(
    titles: Sequence[str],
    aliases: Aliases,
    source: object,
    columns: Iterable[str] | None = None,
    dispensable: Container[str] = (),
) -> dict[str, Column]:
    """Find the column that holds each quantity.

    Case, punctuation and units are ignored. A title that equals an alias is preferred, in the order
    of the aliases, to one that has a prefix, such as `Origin Easting`.

    Args:
        titles: The header's cells.
        aliases: The other names of each canonical name.
        source: The file, and perhaps the line, for error messages.
        columns: The user's overrides as "name=title". A name may be repeated for several files,
            and an empty title ignores it. None if the caller offers no such parameter.
        dispensable: Names that are ignored with a warning, instead of an error, if ambiguous.

    Returns:
        The column of each canonical name that was found.

    Raises:
        PanochangeError: If two titles match one name equally well, or an override matches none.
    """
    matches = match_columns(titles, aliases, columns)
    for name, expected_titles in parse_overrides(columns or (), aliases).items():
        if name not in matches and all(expected_titles):
            raise PanochangeError(
                f"{source}: has no column {expected_titles[0]!r}, which `columns` gives for "
                f"{name}; {describe_titles(titles)}"
            )
    for name, (first, *others) in matches.items():
        if not others:
            continue
        can_override = columns is not None and first.title != others[0].title
        remedy = f"choose with `columns` '{name}={first.title}'" if can_override else "rename one"
        cause = f"{source}: two columns may be {name}, {first.title!r} and {others[0].title!r}"
        if name not in dispensable:
            raise PanochangeError(f"{cause}; {remedy}")
        logger.warning("%s, so neither is read; %s", cause, remedy)
    return {name: matched[0] for name, matched in matches.items() if len(matched) == 1}


def describe_titles(titles: Iterable[str]) -> str:
    """Return the clause of an error message that lists a table's columns."""
    listed = [repr(title[:40]) for title in titles if title]
    return f"its columns are {', '.join(listed[:40])}" if listed else "it has no header"


def find_meters_per_unit(column: Column) -> float | None:
    """Return the length in meters of the unit in a column's title, or None if it has none.

    Other words are remarks, such as the datums in `Z (ft NAVD88)` and `Z (NAP)`.
    """
    for pattern, meters in reversed(_METERS_PER_UNIT.items()):  # "US ft" before "ft"
        if re.search(rf"(?<![\w.])({pattern})(?![\w/])", column.unit):
            return meters
    return None


def get_meters_per_unit(column: Column, source: object) -> float | None:
    """Like `find_meters_per_unit`, but reject a remark without a known unit, naming `source`."""
    if (meters := find_meters_per_unit(column)) or not column.unit:
        return meters
    raise PanochangeError(
        f"{source}: the unit {column.unit!r} is unknown; use m, cm, mm, in, ft or US ft"
    )


def get_degrees_per_unit(column: Column) -> float:
    """Return the size of the column's angular unit in degrees, which is the default unit."""
    factors = (
        f for unit, f in _DEGREES_PER_UNIT.items() if re.search(rf"\b({unit})\b", column.unit)
    )
    return next(factors, 1.0)


@lru_cache(1024)
def _normalize_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title).casefold()


def _rank_override(title: str, words: list[str], overrides: list[str]) -> tuple[int, int] | None:
    keys = set(map(_normalize_title, overrides)) - {""}
    if title and title in overrides:
        return 0, 0
    return (0, 1) if keys & {_normalize_title(title), "".join(words)} else None


def _rank_title(title: str, words: list[str], keys: list[str]) -> tuple[int, int] | None:
    """Return the priority with which a title matches one of the keys (lowest first), or None."""
    for key in (_normalize_title(_BRACKETED.sub("", title)), "".join(words)):
        if key in keys:
            is_weak = key != keys[0] and _GENERIC_NAME.fullmatch(key)
            return 3 if is_weak else 1, keys.index(key)
    for start in range(1, len(words)):
        if _OTHER_QUANTITY.fullmatch(words[start - 1]):
            break
        key = "".join(words[start:])
        if key in keys and not _GENERIC_NAME.fullmatch(key):
            return 2, 0
    return None
