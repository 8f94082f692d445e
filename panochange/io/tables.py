"""Reading CSV files and workbooks, and writing CSV files that spreadsheets open safely."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import PanochangeError
from .atomic import StrPath, write_file_atomically
from .dialect import (
    DELIMITERS,
    Aliases,
    Column,
    describe_titles,
    match_columns,
    parse_number,
    resolve_columns,
    split_cells,
)

logger = logging.getLogger(__name__)

type NumberedRow = tuple[int, list[str]]

MAX_TABLE_MB = 100
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_MAX_HEADER_LINE = 100
_MAX_HEADER_LENGTH = 50_000
_TOTAL_LABEL = re.compile(r"((grand |sub)?totals?|sum)\b[\s:(]*(\d+[\w\s)]*)?", re.IGNORECASE)
# Where a formula can start: in a cell, or after the delimiter of another spreadsheet locale.
_FORMULA_START = r"""(?=[\s"']*[=+\-@])"""
_UNESCAPED_FORMULA = re.compile(rf"(?:^|(?<=[;\t\r\n])){_FORMULA_START}|^(?='*[\t\r])")
_ESCAPED_FORMULA = re.compile(rf"(?:^|(?<=[;\t\r\n]))'{_FORMULA_START}|^'(?='*[\t\r])")


@dataclass(frozen=True)
class Table:
    """The rows of a table, with its columns resolved to canonical names.

    Attributes:
        path: The file.
        titles: The header's cells.
        columns: The resolved column of each canonical name that was found.
        rows: The stripped cells of each row, at least one per title.
        line_numbers: Each row's line in the file, counted from 1.
        delimiter: The delimiter of a CSV file, or "".
        row_label: What `line_numbers` counts, for messages.
    """

    path: Path
    titles: list[str]
    columns: dict[str, Column]
    rows: list[list[str]]
    line_numbers: list[int]
    delimiter: str = ""
    row_label: str = "line"

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def get_cells(self, name: str) -> list[str]:
        """Return a column's cells, which are all empty if the table lacks the column."""
        if name not in self.columns:
            return [""] * len(self)
        index = self.columns[name].index
        return [row[index] for row in self.rows]

    def set_cells(self, name: str, cells: Iterable[str]) -> None:
        """Replace a column's cells."""
        index = self.columns[name].index
        for row, cell in zip(self.rows, cells, strict=True):
            row[index] = cell

    def parse_numbers(self, *names: str, allow_blank: bool = False) -> np.ndarray:
        """Convert columns to a float64 array (rows, names).

        Args:
            names: The canonical names. Pass all numeric columns in one call: together they
                determine whether the comma in 1,234 is a decimal mark.
            allow_blank: Whether an empty cell is NaN instead of an error.
        """
        cells = list(itertools.chain.from_iterable(zip(*map(self.get_cells, names), strict=True)))
        values = self._parse_plain_numbers(cells, allow_blank)
        if values is not None:
            return values.reshape(len(self), len(names))
        readings = [parse_number(cell) for cell in cells]
        decimal_mark = self._infer_decimal_mark(cells, readings)
        values = np.full(len(cells), np.nan)
        for index, (cell, reading) in enumerate(zip(cells, readings, strict=True)):
            if len(set(reading.values())) == 1:
                values[index] = next(iter(reading.values()))
            elif decimal_mark in reading:
                values[index] = reading[decimal_mark]
            elif cell or not allow_blank:
                row_index, name_index = divmod(index, len(names))
                message = f"{names[name_index]} {_describe_invalid_number(cell, reading)}"
                raise self.build_error(row_index, message)
        return values.reshape(len(self), len(names))

    def build_error(self, row_index: int, message: str) -> PanochangeError:
        """Return an error that names the file and the line of a row."""
        location = f"{self.path}, {self.row_label} {self.line_numbers[row_index]}"
        return PanochangeError(f"{location}: {message}")

    def _parse_plain_numbers(self, cells: list[str], allow_blank: bool) -> np.ndarray | None:
        """Convert cells with one decimal mark and no digit grouping ten times as fast, or fail."""
        text = "".join(cells)
        may_be_grouped = "," in text or self.delimiter == ";"
        if "_" in text or (
            may_be_grouped
            and (set(".,") <= set(text) or all(len(parse_number(cell)) != 1 for cell in cells))
        ):
            return None
        try:
            values = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
        except ValueError:
            return None
        blank_count = cells.count("") if allow_blank else 0
        return values if np.count_nonzero(~np.isfinite(values)) == blank_count else None

    def _infer_decimal_mark(self, cells: list[str], readings: list[dict[str, float]]) -> str:
        """Return the decimal mark, or "" if the cells do not determine it."""
        certain_marks = {mark for reading in readings if len(reading) == 1 for mark in reading}
        if certain_marks:
            return certain_marks.pop() if len(certain_marks) == 1 else ""
        for mark in ".,":
            if all(mark in cell for cell in cells if cell):  # three decimals throughout
                return mark
        return "" if self.delimiter == ";" or any("," in cell for cell in cells) else "."


def read_table(
    path: StrPath,
    aliases: Aliases,
    required: Iterable[str] = (),
    columns: Iterable[str] | None = None,
    dispensable: Container[str] = (),
) -> Table:
    """Read a CSV file, or the best-matching sheet of a workbook.

    The header is the line with every required column and the most others. Lines above it, empty
    rows, repeated headers and a final row of totals are skipped.

    Args:
        path: A UTF-8 text file, or a file with one of `WORKBOOK_SUFFIXES`.
        aliases: The other names of each canonical column name; see `resolve_columns`.
        required: The canonical names that must be present.
        columns: The user's overrides as "name=title", or None if the caller offers none.
        dispensable: Names that are ignored with a warning, instead of an error, if ambiguous.
    """
    path, required = Path(path), list(required)
    rows: Iterator[NumberedRow]
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets, delimiter = _read_sheets(path), ""
        candidates = {name: sheet[:_MAX_HEADER_LINE] for name, sheet in sheets.items()}
        sheet_name, header_index = _find_header(path, candidates, aliases, required, columns)
        rows = itertools.islice(enumerate(sheets[sheet_name], 1), header_index, None)
        if sum(map(bool, sheets.values())) > 1:
            logger.info("%s: reading the sheet %r", path, sheet_name)
    else:
        lines = io.StringIO(read_table_text(path)).readlines()
        head = [line[:_MAX_HEADER_LENGTH] for line in lines[:_MAX_HEADER_LINE]]
        candidates = {key: [split_cells(line, key) for line in head] for key in DELIMITERS}
        delimiter, header_index = _find_header(path, candidates, aliases, required, columns)
        rows = _parse_csv_rows(path, lines, delimiter, header_index)
    header_line, titles = next(rows)
    resolved = resolve_columns(titles, aliases, f"{path}, line {header_line}", columns, dispensable)
    table = Table(path, titles, resolved, [], [], delimiter)
    _append_rows(table, rows)
    return table


def write_table(
    path: StrPath,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
) -> None:
    """Write a UTF-8 CSV file atomically.

    Text that a spreadsheet in any locale would evaluate as a formula is escaped with an
    apostrophe, which `read_table` removes.

    Args:
        path: The file to write.
        header: The column titles.
        rows: The cells. Pass numbers as numbers, and None for an empty cell.
        overwrite: Whether an existing file is replaced.
        inputs: Files that are never replaced.
    """
    with (
        write_file_atomically(path, overwrite, inputs) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer, quoting_writer = csv.writer(file), csv.writer(file, quoting=csv.QUOTE_STRINGS)
        for row in itertools.chain([header], rows):
            text = "".join([cell for cell in row if isinstance(cell, str)])
            (quoting_writer if ";" in text or "\t" in text else writer).writerow(
                [_UNESCAPED_FORMULA.sub("'", c) if isinstance(c, str) else c for c in row]
            )


def read_table_text(path: Path) -> str:
    """Return the text of a UTF-8 file of at most `MAX_TABLE_MB`."""
    try:
        _check_file_size(path)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PanochangeError(f"{path}: is not UTF-8 text; save it as CSV UTF-8") from error
    except OSError as error:
        raise PanochangeError(f"{path}: cannot be read ({error.strerror}); check it") from error


def _check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_TABLE_MB * 1e6:
        raise PanochangeError(f"{path}: is over the limit of {MAX_TABLE_MB} MB; split it")


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the cells of each sheet as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_file_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = (
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in workbook.sheet_names
            )
            return {
                sheet.name: [
                    list(map(format_cell, row)) for row in sheet.to_python(skip_empty_area=False)
                ]
                for sheet in sheets
            }
    except (CalamineError, OSError) as error:
        raise PanochangeError(
            f"{path}: cannot be read as a workbook ({error}); save it again, or as CSV UTF-8"
        ) from error


def format_cell(value: object) -> str:
    """Return a typed cell of a workbook or a JSON file as text, with unambiguous numbers."""
    if not isinstance(value, float):
        return "" if value is None else str(value).strip()
    text = repr(value).removesuffix(".0")
    return f"{text}0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text  # 1.234 may be grouping


def _find_header(
    path: Path,
    candidates: dict[str, list[list[str]]],
    aliases: Aliases,
    required: list[str],
    columns: Iterable[str] | None,
) -> tuple[str, int]:
    """Return the key (a delimiter or a sheet) and the index of the best candidate row."""
    best_score: tuple[int, ...] = ()
    best_key, best_index, best_titles, missing = "", 0, [], required or list(aliases)
    for key, rows in candidates.items():
        for index, titles in enumerate(rows):
            # Most rows hold numbers, and matching them all would take longer than reading.
            number_count = sum(bool(parse_number(title)) for title in titles)
            if index and (2 * number_count >= len(titles) or len(titles) < min(2, len(aliases))):
                continue
            names = match_columns(titles, aliases, columns).keys()
            if key == " " and len(names) < len(titles) - 1:
                continue  # a sentence such as "Objects with x y z"
            is_complete = bool(names) and names >= set(required)
            score = (is_complete, len(names), len(titles) > 1, -index)
            if score > best_score:
                best_score, best_key, best_index, best_titles = score, key, index, titles
                missing = [name for name in required or aliases if name not in names]
    if best_score and best_score[0]:
        return best_key, best_index
    resolve_columns(best_titles, aliases, path, columns)  # names an override that matches nothing
    raise build_missing_column_error(path, best_titles, missing, columns is not None)


def build_missing_column_error(
    path: Path, titles: Sequence[str], missing: Sequence[str], can_override: bool = True
) -> PanochangeError:
    """Return the error for a table that lacks the canonical columns `missing`."""
    remedy = f"name it with `columns` {missing[0]}=TITLE" if can_override else "rename a column"
    return PanochangeError(
        f"{path}: has no column {', '.join(missing)}; {describe_titles(titles)}; "
        f"{remedy}, or add a header line"
    )


def _parse_csv_rows(
    path: Path, lines: list[str], delimiter: str, header_index: int
) -> Iterator[NumberedRow]:
    # Without strict, an unclosed quote would consume the rows below it.
    reader = csv.reader(
        lines[header_index:], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_number, has_apostrophe = header_index + 1, any("'" in line for line in lines)
    try:
        for cells in reader:
            cells = list(map(str.strip, cells))
            if has_apostrophe:
                cells = [_ESCAPED_FORMULA.sub("", cell) for cell in cells]
            if delimiter == " " and line_number == header_index + 1:
                cells = split_cells(lines[header_index], delimiter)
            yield line_number, cells
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise PanochangeError(f"{path}, line {line_number}: {error}; check its quotes") from error


def _append_rows(table: Table, rows: Iterable[NumberedRow]) -> None:
    """Append the rows that hold data, padded to the header's length."""
    column_count = len(table.titles)
    for line_number, cells in rows:
        if not any(cells) or cells == table.titles:
            continue
        table.line_numbers.append(line_number)
        table.rows.append(cells)
        if len(cells) < column_count:
            cells += [""] * (column_count - len(cells))
        elif len(cells) > column_count and any(cells[column_count:]):
            remedy = f"put quotes around cells that contain {table.delimiter!r}"
            raise table.build_error(-1, f"has more cells than the header; {remedy}")
    if len(table) > 1 and _TOTAL_LABEL.fullmatch(next(filter(None, table.rows[-1]))):
        table.rows.pop()
        logger.info("%s, line %d: skipped as a row of totals", table.path, table.line_numbers.pop())


def _describe_invalid_number(cell: str, reading: dict[str, float]) -> str:
    if not cell:
        return "is empty; fill it in or delete the row"
    if not reading:
        return f"is {cell[:40]!r}, which is not a number; correct it"
    small, large = sorted(reading.values(), key=abs)
    return f"is {cell!r}, which may mean {small:g} or {large:g}; write {small:.4f} or {large:.0f}"
