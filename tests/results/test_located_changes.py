import csv
import json

import numpy as np
import pytest

from panochange.errors import PanochangeError
from panochange.results.located_changes import (
    CROP_SIZE_PX,
    LocatedChange,
    Observation,
    compute_change_id,
    extract_crop,
    read_located_changes,
    sort_by_importance,
    write_located_changes,
)

KIOSK = LocatedChange(
    id="c1",
    kind="added",
    class_before="ground",
    class_after="furniture",
    longitude=13.4,
    latitude=52.5,
    position_error_m=0.4,
    width_m=2.0,
    height_m=2.5,
    confidence=0.9,
    observations=(Observation("results/a", "a.jpg", "b.jpg", (0.95, 0.4, 1.05, 0.6)),),
)
UNLOCATED_CAR = LocatedChange(id="c2", kind="removed", transient=True, review_note="=1+1")


def test_changes_round_trip_with_flat_properties_and_a_null_geometry(tmp_path):
    write_located_changes(tmp_path, [KIOSK, UNLOCATED_CAR])
    assert read_located_changes(tmp_path) == [KIOSK, UNLOCATED_CAR]
    kiosk, car = json.loads((tmp_path / "located_changes.geojson").read_text())["features"]
    assert kiosk["geometry"] == {"type": "Point", "coordinates": [13.4, 52.5]}
    assert car["geometry"] is None
    assert not any(isinstance(value, list | dict) for value in kiosk["properties"].values())
    with (tmp_path / "located_changes.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["frame_after"], rows[1]["review_note"]) == ("b.jpg", "'=1+1")


@pytest.mark.parametrize(
    ("text", "expected"), [("{", "cannot be read"), ('{"format_version": 2}', "newer panochange")]
)
def test_an_unreadable_file_is_named(tmp_path, text, expected):
    (tmp_path / "located_changes.geojson").write_text(text)
    with pytest.raises(PanochangeError, match=expected):
        read_located_changes(tmp_path)


def test_transient_changes_sort_last():
    assert sort_by_importance([UNLOCATED_CAR, KIOSK]) == [KIOSK, UNLOCATED_CAR]


def test_an_id_depends_on_its_keys_only():
    assert compute_change_id("a.jpg", 3) == compute_change_id("a.jpg", 3)
    assert compute_change_id("a.jpg", 3) != compute_change_id("a.jpg", 4)


def test_a_crop_continues_across_the_seam():
    rgb = np.zeros((100, 200, 3), np.uint8)
    rgb[40:60, :10] = rgb[40:60, -10:] = 255
    crop = extract_crop(rgb, KIOSK.observations[0].box, wraps=True)
    center = CROP_SIZE_PX // 2
    assert crop[center, center - 30 : center + 30].min() == 255
    assert crop[center, 0].max() == crop[center, -1].max() == 0
