"""Reading and writing object lists: SHREC's, a user's, and the output of `classify`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..io.atomic import StrPath
from ..io.dialect import find_meters_per_unit
from ..io.tables import Table, read_table, write_table
from ..labels import SHREC_LABELS, ObjectLabel

_COLUMN_ALIASES = {
    "name": ("object", "id"),
    "x": ("easting", "east"),
    "y": ("northing", "north"),
    "z": ("elevation", "altitude"),  # not "height", which is the object's size in asset lists
}
_OUTPUT_COLUMNS = ("name", "x", "y", "z", "classification", "confidence")
_LABEL_SPELLINGS = {
    **{label.replace("_", ""): label for label in ObjectLabel},
    "": ObjectLabel.UNKNOWN,
    "unchanged": ObjectLabel.NOCHANGE,
    "changed": ObjectLabel.CHANGE,
    "colourchange": ObjectLabel.COLOR_CHANGE,
    # These misspellings occur in SHREC's synthetic set.
    "adeed": ObjectLabel.ADDED,
    "changee": ObjectLabel.CHANGE,
    "nohcange": ObjectLabel.NOCHANGE,
    "remoced": ObjectLabel.REMOVED,
    "reomved": ObjectLabel.REMOVED,
}


@dataclass(frozen=True)
class ObjectList:
    """Object positions, in the units and axes of the earlier cloud's file.

    Attributes:
        names: One per object.
        xyz: float64 (N, 3), each on its object or at its base.
        labels: The change labels, if the list has them; an empty cell is `unknown`.
        sources: The file and line of each object, for error messages.
        unit_m: Meters per unit of x, y and z where a column title states one, else None.
    """

    names: list[str]
    xyz: np.ndarray
    labels: list[ObjectLabel] | None = None
    sources: list[str] | None = None
    unit_m: tuple[float | None, ...] = (None, None, None)

    def __len__(self) -> int:
        return len(self.names)


class LabeledObject(NamedTuple):
    """One row of the result of `classify`, in the units and axes of the earlier cloud's file."""

    name: str
    x: float
    y: float
    z: float
    classification: str
    confidence: float


def read_objects(
    path: StrPath, read_labels: bool = True, columns: Iterable[str] | None = None
) -> ObjectList:
    """Read a table with the columns x, y and z, and optionally name and classification.

    Args:
        path: A CSV file or a workbook.
        read_labels: Whether to read the classification column, which must then hold change labels.
        columns: Column overrides as "name=title", such as "x=Rechtswert".
    """
    aliases = _COLUMN_ALIASES | ({"classification": ()} if read_labels else {})
    table = read_table(path, aliases, ("x", "y", "z"), columns)
    return ObjectList(
        [name or format_default_name(index) for index, name in enumerate(table.get_cells("name"))],
        table.parse_numbers("x", "y", "z"),
        _parse_labels(table) if "classification" in table else None,
        [f"{table.path}, line {line_number}" for line_number in table.line_numbers],
        tuple(find_meters_per_unit(table.columns[axis]) for axis in "xyz"),
    )


def write_objects(
    output_path: StrPath,
    objects: Iterable[LabeledObject],
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
) -> None:
    """Write labeled objects to a CSV file that `read_objects` reads.

    Args:
        output_path: The file to write.
        objects: The rows.
        overwrite: Whether to replace an existing file.
        inputs: Paths that must not be replaced.
    """
    rows = ((o.name, o.x, o.y, o.z, o.classification, o.confidence) for o in objects)
    write_table(output_path, _OUTPUT_COLUMNS, rows, overwrite, inputs)


def format_default_name(index: int) -> str:
    """Return the name of the unnamed object at the zero-based `index`."""
    return f"object {index + 1}"


def _parse_labels(table: Table) -> list[ObjectLabel]:
    labels = []
    for index, cell in enumerate(table.get_cells("classification")):
        spelling = re.sub(r"[\s_-]", "", cell.casefold())
        if spelling not in _LABEL_SPELLINGS:
            expected = ", ".join(SHREC_LABELS)
            raise table.build_error(index, f"{cell[:40]!r} is not a label; use one of {expected}")
        labels.append(_LABEL_SPELLINGS[spelling])
    return labels
