"""Dates and times in the formats of cameras and spreadsheets."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from dateutil.parser import parse

_YEAR_FIRST = re.compile(r"(\d{4})([-:/._])(\d\d?)\2(\d\d?)")
_TIME_OF_DAY = re.compile(r"(?<=\d)[T ,]+\d\d?:\d\d.*")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
# EXIF's 2019:05:14 10:00:01 and mapillary_tools' 2019_05_14_10_00_01_250.
_TIMESTAMP = re.compile(
    r"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d)[:_](\d\d)[:_](\d\d)(?:[.,_](\d+))?\s*(.*)"
)
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def parse_date(text: str, day_first: bool = False) -> str | None:
    """Return a date as YYYY-MM-DD, or None if `text` is a number or lacks a part of the date."""
    with suppress(ValueError, ArithmeticError):
        if match := _YEAR_FIRST.match(text):
            return date(int(match[1]), int(match[3]), int(match[4])).isoformat()
        if _NUMBER.fullmatch(text):
            return None
        day_first = (day_first or text.count(".") == 2) and not text[:8].isdigit()
        # The parser takes missing parts from the default, so two defaults reveal a partial date.
        first, second = (
            parse(text, default=datetime(n, n, n), dayfirst=day_first, ignoretz=True).date()
            for n in (1, 3)
        )
        if first == second:
            return first.isoformat()
    return None


def parse_timestamp(text: str) -> float | None:
    """Return the Unix time of a year-first date with a time. The default time zone is UTC."""
    if match := _TIMESTAMP.fullmatch(text):
        with suppress(ValueError):
            year, month, day, hour, minute, second, fraction, zone = match.groups("0")
            iso_text = f"{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction}{zone or 'Z'}"
            return datetime.fromisoformat(iso_text).timestamp()
    return None


def format_timestamp(time_s: float) -> str:
    """Return a Unix time as YYYY-MM-DD HH:MM:SS in UTC."""
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time_s)).isoformat(" ")[:19]


def parse_date_column(
    cells: list[str], holds_dates: bool
) -> tuple[list[str | None], list[float | None]]:
    """Parse a column of dates.

    Args:
        cells: The column.
        holds_dates: Whether the title states that the cells are calendar dates. Only then is a
            number read as YYYYMMDD, a spreadsheet's serial day or Unix time. In a column such as
            `timestamp` it may be seconds of any clock, and gives no date.

    Returns:
        The dates as YYYY-MM-DD, or as typed if they are ambiguous, and the Unix times.
    """
    if not any(cells):
        return [None] * len(cells), [None] * len(cells)
    converted = {
        cell: _convert_numeric_date(cell) if holds_dates else ""
        for cell in set(cells)
        if _NUMBER.fullmatch(cell)
    }
    cells = [converted.get(cell, cell) for cell in cells]
    days = [_TIME_OF_DAY.sub("", cell) for cell in cells]
    readings = {day: (parse_date(day), parse_date(day, day_first=True)) for day in set(days)}
    # One date such as 25/2/24 determines the order for the whole column.
    numeric = [match for day in readings if (match := re.match(r"(\d\d?)[/-](\d\d?)[/-]", day))]
    orders = [order for order in (0, 1) if any(int(match[2 - order]) > 12 for match in numeric)]
    dates = {
        day: both[orders[0]] if len(orders) == 1 else both[0] if both[0] == both[1] else None
        for day, both in readings.items()
    }
    return [dates[day] or day or None for day in days], list(map(parse_timestamp, cells))


def _convert_numeric_date(cell: str) -> str:
    """Return the ISO form of a number that is known to be a date, or else the cell."""
    with suppress(ValueError):
        if re.fullmatch(r"(19|20)\d{6}", cell):
            return date.fromisoformat(cell).isoformat()
        if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
            return (_SPREADSHEET_EPOCH + timedelta(int(cell[:5]))).isoformat()
        if match := re.fullmatch(r"(1\d{9})[.,]?(\d*)", cell):  # seconds or a fraction of them
            return f"{format_timestamp(int(match[1]))}.{match[2] or 0}"
    return cell
