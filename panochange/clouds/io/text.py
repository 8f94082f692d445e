"""Point clouds as delimited text.

Unlike tables, these files may lack a header and fill gigabytes, so NumPy parses them as a stream.
"""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import PanochangeError
from ...io.dialect import XYZ_ALIASES, get_meters_per_unit, resolve_columns, split_cells
from . import errors
from .columns import PointColumns, find_column_name

logger = logging.getLogger(__name__)

_SAMPLE_LINE_COUNT = 200
_MAX_LINE_LENGTH = 10_000
_MAX_PROFILE_ROW_COUNT = 10_000  # no x coordinate rises by whole numbers for more rows than this
_DELIMITERS = ";\t|, "  # the comma follows those that allow it as a decimal mark
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.I)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # looks like a comment


@dataclass(frozen=True)
class _RowLayout:
    """The delimiter of the data rows, and which of their cells are numbers."""

    delimiter: str
    is_numeric: tuple[bool, ...]

    def split_numeric_cells(self, line: str) -> list[str]:
        return list(itertools.compress(split_cells(line, self.delimiter), self.is_numeric))


def read_text(path: Path) -> PointColumns:
    """Read rows of numbers, below any title lines, header or point count."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
        sample = list(itertools.islice(lines, _SAMPLE_LINE_COUNT))
        if "\0" in "".join(sample):
            raise PanochangeError(f"{path}: is not UTF-8 text; save it as CSV UTF-8")
        layout, start = _find_data_rows(sample, path)
        header = _find_header(sample[:start], layout, path)
        sample_rows = [line for line in sample[start:] if _detect_layout(line) == layout]
        normalizer = _RowNormalizer(layout, sample_rows, header)
        file.seek(0)
        rows = itertools.islice(normalizer.iterate_rows(file, start), errors.MAX_LOADED_POINTS + 1)
        try:
            values = np.loadtxt(rows, ndmin=2, comments=None)
        except ValueError as error:
            raise PanochangeError(
                f"{path}, line {normalizer.line_number}: {normalizer.line.strip()[:80]!r} is not, "
                f"like the other rows, {sum(layout.is_numeric)} numbers with one decimal mark and "
                "no digit grouping; correct it"
            ) from error
        if len(values) > errors.MAX_LOADED_POINTS:
            errors.check_point_limit(path, len(values) + sum(1 for _ in file))
    if path.suffix.lower() == ".pts":
        counts = [int(line) for line in sample[:start] if line.strip().isdecimal()]
        errors.check_point_count(path, len(values), sum(counts) + normalizer.declared_count)

    if header is None:
        sample_cells = [layout.split_numeric_cells(row) for row in sample_rows]
        names = _infer_column_names(values, sample_cells, path)
        return PointColumns(dict(zip(names, values.T, strict=True)))
    titles = layout.split_numeric_cells(header)
    names = [title or f"column_{number}" for number, title in enumerate(titles, 1)]
    if len(set(names)) < len(names):
        raise PanochangeError(f"{path}: two columns have the same name; rename one")
    axes = resolve_columns(names, XYZ_ALIASES, path)
    x_m, y_m, z_m = (get_meters_per_unit(axes[axis], path) for axis in "xyz")
    unit_m = (x_m or 1.0, y_m or 1.0, z_m or 1.0) if x_m or y_m or z_m else None
    return PointColumns(dict(zip(names, values.T, strict=True)), unit_m=unit_m)


class _RowNormalizer:
    """Rewrites rows as space-separated numbers, and tracks the current line for error messages."""

    def __init__(self, layout: _RowLayout, sample_rows: list[str], header: str | None) -> None:
        self.line_number, self.line, self.declared_count = 0, "", 0
        self._layout, self._header = layout, header
        self._has_only_numbers = all(layout.is_numeric) and '"' not in "".join(sample_rows)
        self._has_decimal_comma = any(
            "," in cell for row in sample_rows for cell in layout.split_numeric_cells(row)
        )

    def iterate_rows(self, lines: Iterable[str], start: int) -> Iterator[str]:
        """Yield the data rows of `lines` from index `start`."""
        is_first_row = True
        for self.line_number, self.line in itertools.islice(enumerate(lines, 1), start, None):
            row = self.line.replace(self._layout.delimiter, " ").strip()
            is_comment = row[:1] == "#" and not _SPREADSHEET_ERROR.match(row)
            if not row or is_comment or self.line == self._header:
                continue
            if row.isdecimal():  # a PTS file declares the point count of each scan
                self.declared_count += int(row)
                continue
            if not self._has_only_numbers or '"' in row:
                if not split_cells(self.line, self._layout.delimiter):
                    continue
                row = " ".join(self._layout.split_numeric_cells(self.line)) or "?"
            if is_first_row and len(row.split()) != sum(self._layout.is_numeric):
                raise ValueError(row)  # NumPy would adopt its length, and reject the second row
            is_first_row = False
            # Next to decimal commas a period can only be digit grouping, so it is made invalid.
            yield row.replace(".", "?").replace(",", ".") if self._has_decimal_comma else row


def _detect_layout(line: str) -> _RowLayout | None:
    for delimiter in _DELIMITERS:
        is_numeric = tuple(bool(_NUMBER.fullmatch(cell)) for cell in split_cells(line, delimiter))
        if sum(is_numeric) >= 3:
            return _RowLayout(delimiter, is_numeric)
    return None


def _find_data_rows(sample: list[str], path: Path) -> tuple[_RowLayout, int]:
    """Return the most common layout, and the index of the first data row."""
    layouts = [_detect_layout(line) for line in sample]
    layout_counts = Counter(layout for layout in layouts if layout)
    if not layout_counts:
        if sum(bool(re.search(r"\d", line)) for line in sample) <= 1:
            raise errors.EmptyCloudError(path)
        raise PanochangeError(
            f"{path}: has no rows of three numbers; save x, y and z without digit grouping"
        )
    layout = layout_counts.most_common(1)[0][0]
    for start, line in enumerate(sample):  # a malformed first row is an error, not a title
        cells = split_cells(line, layout.delimiter)
        number_count = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        if number_count >= max(2, len(cells) - 1) or layouts[start] == layout:
            break
    return layout, start


def _find_header(preamble: list[str], layout: _RowLayout, path: Path) -> str | None:
    """Return the line of `preamble` that names the columns, if there is one."""
    column_count, is_space_delimited = len(layout.is_numeric), layout.delimiter == " "
    for line in reversed(preamble):
        line = line.lstrip("/# ")
        names = split_cells(line, layout.delimiter)
        if {name.lower().strip("()[]") for name in names} <= {"", "-", "m"}:
            continue  # a row of default units
        numeric_names = list(itertools.compress(names, layout.is_numeric))
        is_prose = len(names) < 3 or (is_space_delimited and not find_column_name(names[:1], "x"))
        if len(names) >= column_count and all(find_column_name(numeric_names, a) for a in "xyz"):
            if not is_space_delimited or len(names) == column_count:
                return line
        elif not is_prose and (len(names) == column_count or find_column_name(names, "x")):
            raise PanochangeError(
                f"{path}: its header {line.strip()[:80]!r} does not name columns of numbers "
                "x, y and z; rename them, and check the delimiter, decimal mark and digit grouping"
            )
    return None


def _infer_column_names(values: np.ndarray, sample_cells: list[list[str]], path: Path) -> list[str]:
    """Name the columns in the usual order: [index] x y z [intensity] [red green blue] [...]."""
    row_count, column_count = values.shape
    names = [f"column_{number}" for number in range(1, column_count + 1)]
    sample = np.nan_to_num(values[:: 1 + row_count // 10_000])
    x = int(_has_index_column(values, sample, sample_cells, path))
    names[x : x + 3] = "xyz"
    color_starts = [start for start in (x + 4, x + 3) if _is_color(sample[:, start : start + 3])]
    if path.suffix.lower() != ".pts":  # of two candidates, color has the more similar channels
        color_starts.sort(key=lambda start: np.ptp(sample[:, start : start + 3], axis=1).mean())
    if color_starts:
        names[color_starts[0] : color_starts[0] + 3] = "red", "green", "blue"
    unnamed = [index for index in range(x + 3, column_count) if names[index].startswith("column")]
    if len(unnamed) == 1 or color_starts[:1] == [x + 4]:
        names[unnamed[0]] = "intensity"
    return names


def _has_index_column(
    values: np.ndarray, sample: np.ndarray, sample_cells: list[list[str]], path: Path
) -> bool:
    """Return whether the first column numbers the points, and log the choice if it could be x."""
    row_count, column_count = values.shape
    if column_count < 4 or row_count < 4 or path.suffix.lower() == ".pts":
        return False
    is_integer = [all(map(str.isdecimal, column)) for column in zip(*sample_cells, strict=True)]
    if not is_integer[0] or not (values[1:, 0] >= values[:-1, 0] + 1).all():  # gaps are allowed
        return False
    # With an index, the fourth column is z. Without, it is an intensity, a color or a normal.
    is_attribute = (
        is_integer[3]
        or _is_normal(sample[:, 3:6])
        or (0 <= sample[:, 3].min() <= sample[:, 3].max() <= 1 and abs(sample[0, 2]) < 1e4)
    )
    has_index = row_count > _MAX_PROFILE_ROW_COUNT or not is_attribute
    logger.info(
        "%s: has no header, and its first column is read as %s; add a header to change that",
        path,
        "a point index" if has_index else "x",
    )
    return has_index


def _is_normal(values: np.ndarray) -> bool:
    if values.shape[1] != 3 or np.abs(values).max() > 1.01:
        return False
    return bool(np.allclose(np.linalg.norm(values, axis=1), 1, atol=0.01))


def _is_color(values: np.ndarray) -> bool:
    if values.shape[1] != 3 or values.min() < 0 or _is_normal(values):
        return False
    return bool(values.max() <= 1 or (values.max() < 65536 and (values == values.round()).all()))
