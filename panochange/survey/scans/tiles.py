"""The comparison of one tile, and the directory that stores its result."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...clouds.changes import ScanChange
from ...clouds.comparison import CloudPair
from ...clouds.io.errors import EmptyCloudError
from ...clouds.io.partition import CloudPartition
from ...clouds.labeling import PointLabels
from ...clouds.methods import DEFAULT_THRESHOLD_M
from ...clouds.registration import NoOverlapError, OffsetError, RegistrationLimits
from ...clouds.tiling import ComparisonTile
from ...errors import PanochangeError
from ...io.images import write_image
from ...io.versioning import check_format_version
from ...labels import TRANSIENT_CLASSES, RegionKind
from ...pipelines.scan_changes import ChangeAnalysis, analyze_changes
from ...results.change_map import ChangeMap
from ...results.located_changes import Box
from ..report import write_outlines
from ..store import FORMAT_VERSION, write_json
from . import rendering
from .options import ScanOptions

PLAN_NAME = "plan.png"
_RECORD_NAME, _LABELS_NAME, _POINTS_NAME = "tile.json", "labels.npz", "changes.npz"
# A tile's own offset includes the drift, so its limit is wider than that of a whole cloud.
_LIMITS = RegistrationLimits(max_offset_m=0.7)

# The name, SHA-256 and first record index of an input file.
type InputFile = tuple[str, str, int]


@dataclass(frozen=True)
class TileTask:
    """Everything that a worker needs to compare one tile.

    Attributes:
        tile: The area.
        directory: The result directory.
        partitions: The cell files of both dates.
        options: The method and its options.
        width: The width of the panoramas in pixels.
        input_files: For each date, the files that reach into the tile.
        input_digest: Identifies the content of these files, and the sensor positions.
    """

    tile: ComparisonTile
    directory: Path
    partitions: tuple[CloudPartition, ...]
    options: ScanOptions
    width: int
    input_files: list[list[InputFile]]
    input_digest: str


@dataclass(frozen=True, eq=False)
class TileChange:
    """A change, with the index of the tile's panorama that shows it and its box there."""

    change: ScanChange
    view_index: int
    box: Box


@dataclass(frozen=True, eq=False)
class TileResult:
    """The stored result of a tile. It has no views if the dates do not overlap there.

    Attributes:
        directory: The result directory.
        views: For each panorama, its viewpoint in meters and its cells of pairs.csv.
        changes: The changes that have a point in the core.
        position_error_m: The expected error of a change's position.
        input_files: The `TileTask.input_files` that it was computed from.
    """

    directory: Path
    views: list[tuple[np.ndarray, dict[str, Any]]] = field(default_factory=list)
    changes: list[TileChange] = field(default_factory=list)
    position_error_m: float = 0.0
    input_files: list[list[InputFile]] = field(default_factory=list)

    def read_labels(
        self, epoch: int, first_indices: dict[str, int]
    ) -> tuple[np.ndarray, PointLabels]:
        """Return the record indices and the labels of the core's points. Requires `views`.

        Args:
            epoch: The date.
            first_indices: The current index of each file's first record, by file name. It changes
                when another file of the directory is added or replaced.
        """
        names, _, stored_starts = zip(*self.input_files[epoch], strict=True)
        shifts = np.array([first_indices[name] for name in names]) - stored_starts
        with np.load(self.directory / _LABELS_NAME) as arrays:
            indices = arrays[f"index{epoch}"]
            indices = indices + shifts[np.searchsorted(stored_starts, indices, "right") - 1]
            return indices, PointLabels(arrays[f"score{epoch}"], arrays[f"label{epoch}"])


def get_view_name(view_index: int) -> str:
    """Return the name of a panorama's result directory inside a tile's directory."""
    return f"view-{view_index}"


def get_crop_name(change_index: int, epoch: int) -> str:
    """Return the name of a change's crop inside a tile's directory."""
    return f"change-{change_index}-{('before', 'after')[epoch]}.jpg"


def compare_tile(task: TileTask) -> str:
    """Compare a tile and store its result. Return why it failed, or an empty string."""
    if not task.partitions[0].directory.is_dir():
        raise PanochangeError(
            f"{task.partitions[0].directory}: a worker cannot read it; "
            "choose an `output_directory` on storage that all workers share"
        )
    options, offset_m = task.options, np.array(task.options.offset_m)
    try:
        pair = CloudPair(
            task.partitions[0].read_bounds(task.tile.padded_bounds),
            task.partitions[1].read_bounds(task.tile.padded_bounds - offset_m[:2]),
            offset_m=offset_m,
            align=options.align,
            threshold_m=options.threshold_m or DEFAULT_THRESHOLD_M,
            limits=_LIMITS,
        )
        analysis = analyze_changes(pair, pair.label_points(options.method), options.ignore)
    except OffsetError as error:
        return str(error)
    except EmptyCloudError, NoOverlapError:
        analysis = None
    shutil.rmtree(task.directory, ignore_errors=True)
    task.directory.mkdir(parents=True)
    record = _write_result_files(task, pair, analysis) if analysis else {"views": []}
    record |= {"inputs": task.input_digest, "files": task.input_files}
    write_json(task.directory / _RECORD_NAME, record | {"sizes": _list_sizes(task.directory)})
    return ""


def load_tile_result(directory: Path, input_digest: str) -> TileResult | None:
    """Return the result in `directory` if it is complete and has `input_digest`, or else None."""
    try:
        record = json.loads((directory / _RECORD_NAME).read_bytes())
        check_format_version(record, directory / _RECORD_NAME, FORMAT_VERSION)
        if (
            record["inputs"] != input_digest
            or record["sizes"].items() - _list_sizes(directory).items()
        ):
            return None
        if not record["views"]:
            return TileResult(directory)
        with np.load(directory / _POINTS_NAME) as points:
            changes = [
                _deserialize_change(stored, points[f"{index}_0"], points[f"{index}_1"])
                for index, stored in enumerate(record["changes"])
            ]
        views = [(np.array(view["viewpoint"]), view["cells"]) for view in record["views"]]
        return TileResult(directory, views, changes, record["position_error_m"], record["files"])
    except OSError, ValueError, LookupError, TypeError:
        return None


def _write_result_files(
    task: TileTask, pair: CloudPair, analysis: ChangeAnalysis
) -> dict[str, Any]:
    """Write all files of a tile except its record, and return the record's entries."""
    tile, directory = task.tile, task.directory
    arrays: dict[str, Any] = {}
    for epoch, (cloud, labels) in enumerate(zip(pair.clouds, analysis.labels, strict=True)):
        is_core = tile.contains(cloud.xyz + epoch * np.array(task.options.offset_m))
        arrays[f"index{epoch}"] = cloud.get_source_index()[is_core]
        arrays[f"score{epoch}"], arrays[f"label{epoch}"] = (
            labels.score[is_core],
            labels.label[is_core],
        )
    np.savez(directory / _LABELS_NAME, **arrays)

    changes = [change for change in analysis.changes if tile.contains(change.xyz).any()]
    point_sets: dict[str, Any] = {
        f"{index}_{epoch}": xyz
        for index, change in enumerate(changes)
        for epoch, xyz in enumerate((change.xyz0, change.xyz1))
    }
    np.savez(directory / _POINTS_NAME, **point_sets)
    write_image(directory / PLAN_NAME, rendering.render_plan(pair, tile, changes), compress_level=6)

    viewpoints, views, masks = rendering.select_tile_viewpoints(pair, tile, changes), [], []
    for index, viewpoint in enumerate(viewpoints):
        change_map = rendering.render_change_map(
            pair, analysis, task.options.method, viewpoint, task.width
        )
        change_map.save(directory / get_view_name(index))
        write_outlines(directory / get_view_name(index), change_map)
        masks.append(change_map.mask)
        views.append({"viewpoint": viewpoint.tolist(), "cells": _build_cells(change_map)})

    stored_changes = []
    for index, change in enumerate(changes):
        view_index, box = rendering.select_best_view(change, viewpoints, masks)
        for epoch, rgb in enumerate(rendering.render_crops(pair, change, viewpoints[view_index])):
            write_image(directory / get_crop_name(index, epoch), rgb)
        stored_changes.append(_serialize_change(TileChange(change, view_index, box)))
    position_error_m = np.hypot(pair.threshold_m, pair.registration.residual_m or 0)
    return {"views": views, "changes": stored_changes, "position_error_m": float(position_error_m)}


def _build_cells(change_map: ChangeMap) -> dict[str, Any]:
    """Return the cells of pairs.csv that describe a panorama."""
    transient_share = sum(change_map.share_by_class[name] for name in TRANSIENT_CLASSES)
    shares = change_map.share_by_class | {
        "changed": change_map.changed_share,
        "lasting": max(0.0, change_map.changed_share - transient_share),
        "valid": change_map.valid_share,
    }
    regions = change_map.regions
    return {f"{name}_share": round(share, 5) for name, share in shares.items()} | {
        "status": "ok" if change_map.alignment.matched else "no_match",
        "regions": len(regions),
        "bearing_deg": round(regions[0].bearing_deg % 360, 1) if regions else None,
        "north": "grid" if regions else None,
        "match_confidence": change_map.alignment.confidence,
    }


def _serialize_change(item: TileChange) -> dict[str, Any]:
    return {
        "kind": str(item.change.kind),
        "base_z": item.change.base_z,
        "class_before": item.change.class_before,
        "class_after": item.change.class_after,
        "confidence": item.change.confidence,
        "view": item.view_index,
        "box": item.box,
    }


def _deserialize_change(stored: dict[str, Any], xyz0: np.ndarray, xyz1: np.ndarray) -> TileChange:
    change = ScanChange(
        kind=RegionKind(stored["kind"]),
        xyz0=xyz0,
        xyz1=xyz1,
        base_z=stored["base_z"],
        class_before=stored["class_before"],
        class_after=stored["class_after"],
        confidence=stored["confidence"],
    )
    return TileChange(change, stored["view"], tuple(stored["box"]))


def _list_sizes(directory: Path) -> dict[str, int]:
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in paths}
