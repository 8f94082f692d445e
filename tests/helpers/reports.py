"""A small survey with known located changes, for the tests of the report and the review."""

import json
from pathlib import Path

from panochange import ChangeMap
from panochange.images.settings import Settings
from panochange.results.located_changes import (
    LocatedChange,
    Observation,
    extract_crop,
    write_crop,
)
from panochange.survey.options import Sources
from panochange.survey.publishing import publish_survey
from panochange.survey.run import survey

from .drives import CHEAP, offset_position, write_drives

CHANGE_BOX = (180 / 256, 50 / 128, 204 / 256, 74 / 128)  # that of `create_panorama`
# In order of importance: id, kind, the classes at both dates, and the pairs that show it.
_CHANGES = (
    ("cbench", "added", "ground", "furniture", (1, 2)),
    ("ctree", "removed", "vegetation", "sky", (2,)),
    ("cwall", "changed", "building", "building", (3,)),
    ("cvan", "added", "ground", "vehicle", (3,)),
)


def write_reviewable_survey(directory, omitted_ids=()):
    """Survey four pairs into `directory`/out, and publish the changes of _CHANGES with them."""
    directory, changes = Path(directory), []
    write_drives(directory, 4, changed=(1, 2, 3))
    sources, output_directory = (
        Sources(directory / "before", directory / "after"),
        directory / "out",
    )
    rows = survey(sources, output_directory, Settings(method=CHEAP[1], align=False)).rows
    for index, (change_id, kind, before, after, pair_indices) in enumerate(_CHANGES):
        pairs = [rows[pair_index] for pair_index in pair_indices]
        result = ChangeMap.load(output_directory / pairs[0]["result"])
        crops = [extract_crop(rgb, CHANGE_BOX, wraps=True) for rgb in (result.t0, result.t1)]
        longitude, latitude = offset_position(10 + 20 * index, -8)
        change = LocatedChange(
            id=change_id,
            kind=kind,
            class_before=before,
            class_after=after,
            transient=after == "vehicle",
            longitude=longitude,
            latitude=latitude,
            position_error_m=1.5,
            width_m=1.2,
            height_m=0.8,
            confidence=0.9 - index / 10,
            crop_before=write_crop(output_directory, change_id, "before", crops[0]),
            crop_after=write_crop(output_directory, change_id, "after", crops[1]),
            observations=tuple(
                Observation(row["result"], row["before"], row["after"], CHANGE_BOX) for row in pairs
            ),
        )
        changes += [] if change_id in omitted_ids else [change]
    publish_survey(output_directory, "before → after", rows, [], changes)
    return output_directory


def write_decision_file(path, *decisions):
    """Write (id, property, value, minute) decisions in the format that the report exports."""
    entries = [
        {"id": change_id, "property": name, "value": value, "time": f"2027-01-01T10:{minute:02}Z"}
        for change_id, name, value, minute in decisions
    ]
    Path(path).write_text(json.dumps({"format_version": 1, "decisions": entries}), "utf-8")
    return path
