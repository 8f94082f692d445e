"""The resumable comparison of two large clouds, from the input files to located changes."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...clouds.changes import ScanChange, merge_duplicates
from ...clouds.comparison import validate_threshold
from ...clouds.crs import check_same_crs
from ...clouds.io.partition import CloudPartition, partition_cloud
from ...clouds.io.paths import LABELED_CLOUD_PATTERNS
from ...clouds.io.tile_index import open_tile_index
from ...clouds.registration import NoOverlapError
from ...clouds.rendering.panorama import validate_width
from ...clouds.tiling import CELL_SIZE_M, ComparisonTile, plan_tiles
from ...clouds.viewpoints import parse_positions, subsample_trajectory
from ...geometry.geodesy import transform_to_wgs84
from ...io.versioning import check_format_version
from ...progress import track_progress
from ...results.located_changes import LocatedChange, Observation, compute_change_id
from .. import store
from ..export import COLUMNS, Row
from ..report import PlanTile
from ..tasks import WORKER_DIED, run_tasks
from .labeled_clouds import write_labeled_clouds
from .options import ScanOptions
from .tiles import (
    PLAN_NAME,
    InputFile,
    TileResult,
    TileTask,
    compare_tile,
    get_crop_name,
    get_view_name,
    load_tile_result,
)

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_PANORAMA_WIDTH = 1536
_STATE_NAME = "scans.json"
_CACHE_NAME = ".scan-cells"
_MAX_SENSOR_DISTANCE_M = 100.0  # from a tile's center
_TRAJECTORY_SPACING_M = 1.0
_ID_RESOLUTION_M = 0.25


class ScanComparison:
    """Two dates' clouds and the state of their comparison. Construction writes nothing.

    Args:
        paths: The earlier and the later cloud file, or directory of LAS and LAZ tiles.
        output_directory: The survey's directory, which the caller has to lock.
        options: How to read and compare the clouds.
        crs: The reference system of files that state none.
        width: The width in pixels of the stored panoramas.
        subdirectory: The name of the directory in `output_directory` for the tiles' results.

    Attributes:
        indexes: The input files of each date.
        settings_digest: Identifies the options that the results depend on.
        results: The finished tiles.
        errors: Why each failed tile failed.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        output_directory: Path,
        options: ScanOptions,
        crs: str | None = None,
        width: int | None = None,
        subdirectory: str = store.RESULTS_DIRECTORY,
    ) -> None:
        self.output_directory, self.options = output_directory.absolute(), options
        self._width = (width or DEFAULT_PANORAMA_WIDTH) // 2 * 2
        validate_width(self._width)
        if options.threshold_m is not None:
            validate_threshold(options.threshold_m)
        self._offsets_m = np.zeros(3), parse_positions(options.offset_m, "offset_m")[0]
        self.indexes = [open_tile_index(path, options.up, options.unit, crs) for path in paths]
        check_same_crs(*(index.frame.crs for index in self.indexes), *paths)
        self._names = [path.resolve().name for path in paths]
        self._subdirectory = subdirectory
        units_m = [index.frame.unit_m for index in self.indexes]
        self.settings_digest = store.compute_digest([asdict(options), self._width, units_m])
        self.results: dict[ComparisonTile, TileResult] = {}
        self.errors: dict[ComparisonTile, str] = {}

    @cached_property
    def partitions(self) -> tuple[CloudPartition, ...]:
        """Both clouds sorted into cell files, which are written on first access."""
        return tuple(
            partition_cloud(index, self.output_directory / _CACHE_NAME / f"t{epoch}", CELL_SIZE_M)
            for epoch, index in enumerate(self.indexes)
        )

    @cached_property
    def tiles(self) -> list[ComparisonTile]:
        """The tiles, from the stored plan if the input files are unchanged.

        Raises:
            NoOverlapError: If the clouds have no area in common.
        """
        if self._stored_state.get("plan_inputs") == self._plan_digest:
            return [ComparisonTile(*tile) for tile in self._stored_state["tiles"]]
        counts0, counts1 = (partition.cell_counts for partition in self.partitions)
        di, dj = np.round(self._offsets_m[1][:2] / CELL_SIZE_M).astype(int).tolist()
        tiles = plan_tiles([counts0, {(i + di, j + dj): n for (i, j), n in counts1.items()}])
        if not tiles:
            self.delete_partitions()
            raise self._create_overlap_error()
        return tiles

    def load_results(self) -> list[ComparisonTile]:
        """Load the finished tiles whose inputs are unchanged, and return the remaining tiles."""
        for tile in track_progress(self.tiles, "Checking results"):
            if result := self._load_result(tile):
                self.results[tile] = result
        return [tile for tile in self.tiles if tile not in self.results]

    def compare_tiles(self, tiles: Sequence[ComparisonTile], client: Client | None = None) -> None:
        """Compare `tiles` on the cluster of `client`, or else one at a time in this process."""
        self._write_state(None if tiles else self._stored_state.get("labeled"))
        tasks = [self.build_task(tile) for tile in tiles]
        outcomes = run_tasks(compare_tile, tasks, client)
        for task, error in track_progress(outcomes, "Comparing tiles", len(tasks)):
            if result := error == "" and self._load_result(task.tile):
                self.results[task.tile] = result
            else:
                self.errors[task.tile] = self._remove_directories(error or WORKER_DIED)
        if not self.errors and not any(result.views for result in self.results.values()):
            raise self._create_overlap_error()

    def build_task(self, tile: ComparisonTile) -> TileTask:
        """Return the task of a tile, with only the cells and sensor positions that it needs."""
        partitions = []
        margin = 2 + int(np.abs(self._offsets_m[1][:2]).max() / CELL_SIZE_M)
        for epoch, partition in enumerate(self.partitions):
            counts = partition.cell_counts
            counts = {cell: counts[cell] for cell in tile.iterate_cells(margin) if cell in counts}
            trajectory = self._crop_trajectory(tile, epoch)
            partitions.append(replace(partition, cell_counts=counts, trajectory=trajectory))
        return TileTask(
            tile,
            self.output_directory / self.get_result_path(tile),
            tuple(partitions),
            self.options,
            self._width,
            self._list_input_files(tile),
            self._compute_input_digest(tile),
        )

    def write_labeled_clouds(self) -> None:
        """Write t0-labelled and t1-labelled, unless they are up to date."""
        if self._stored_state.get("labeled") != self._describe_labeled_clouds():
            write_labeled_clouds(self.indexes, list(self.results.values()), self.output_directory)
            self._write_state(self._describe_labeled_clouds())

    def delete_partitions(self) -> None:
        """Delete the cell files, which are several times as large as LAZ input."""
        shutil.rmtree(self.output_directory / _CACHE_NAME, ignore_errors=True)
        vars(self).pop("partitions", None)

    def get_result_path(self, tile: ComparisonTile) -> str:
        """Return a tile's result directory, relative to `output_directory`."""
        (x, y), side_m = tile.core_bounds[0], tile.cell_count * CELL_SIZE_M
        return f"{self._subdirectory}/tile_{x:.0f}_{y:.0f}_{side_m:.0f}-{self.settings_digest}"

    def locate_changes(self) -> list[tuple[LocatedChange, ScanChange]]:
        """Return each change once, merged across the finished tiles, with its points."""
        parts = [
            (tile, index, item)
            for tile, result in sorted(self.results.items())
            for index, item in enumerate(result.changes)
        ]
        located, used_ids = [], set()
        for change, part_indices in merge_duplicates([item.change for _, _, item in parts]):
            observations = tuple(
                Observation(
                    f"{self.get_result_path(tile)}/{get_view_name(item.view_index)}",
                    *self._get_frame_names(tile, item.view_index),
                    item.box,
                )
                for tile, _, item in (parts[index] for index in part_indices)
            )
            cell = np.floor(change.position / _ID_RESOLUTION_M).astype(int).tolist()
            change_id = compute_change_id("scans", str(change.kind), *cell)
            while change_id in used_ids:
                change_id = compute_change_id(change_id)
            used_ids.add(change_id)
            tile, index, _ = parts[part_indices[0]]
            position = self._describe_position(change.position)
            record = LocatedChange(
                id=change_id,
                kind=change.kind,
                class_before=change.class_before,
                class_after=change.class_after,
                transient=change.is_transient,
                longitude=position["longitude"],
                latitude=position["latitude"],
                position_error_m=self.results[tile].position_error_m,
                width_m=change.width_m,
                height_m=change.height_m,
                confidence=change.confidence,
                observation_count=len(observations),
                source="scans",
                crop_before=f"{self.get_result_path(tile)}/{get_crop_name(index, 0)}",
                crop_after=f"{self.get_result_path(tile)}/{get_crop_name(index, 1)}",
                observations=observations,
                xyz=(position["x"], position["y"], position["z"]),
            )
            located.append((record, change))
        return located

    def build_rows(self) -> list[Row]:
        """Return the rows of pairs.csv: one per panorama, and one per unfinished tile."""
        rows = []
        for tile in self.tiles:
            views: list[tuple[np.ndarray, dict[str, Any]]]
            if tile in self.results:
                views = [
                    (viewpoint, cells | {"result": f"{path}/{get_view_name(index)}"})
                    for path in [self.get_result_path(tile)]
                    for index, (viewpoint, cells) in enumerate(self.results[tile].views)
                ]
            else:
                note = self.errors.get(tile, "not compared yet; run the same command again")
                status = "failed" if tile in self.errors else "pending"
                center = np.r_[tile.core_bounds.mean(axis=0), 0]
                views = [(center, {"status": status, "note": note})]
            for view_index, (viewpoint, cells) in enumerate(views):
                before, after = self._get_frame_names(tile, view_index)
                names = {"before": before, "after": after, "distance_m": 0.0}
                position = self._describe_position(viewpoint)
                rows.append(dict.fromkeys(COLUMNS) | names | cells | position)
        return rows

    def list_plan_tiles(self) -> list[PlanTile]:
        """Return the images of the report's plan view."""
        plan_tiles = []
        for tile, result in sorted(self.results.items()):
            if result.views:
                (west, south), (east, north) = tile.core_bounds
                top_left, top_right, bottom_left = (
                    (p["x"], p["y"]) if p["latitude"] is None else (p["longitude"], p["latitude"])
                    for corner in ((west, north, 0), (east, north, 0), (west, south, 0))
                    for p in [self._describe_position(np.array(corner))]
                )
                image = f"{self.get_result_path(tile)}/{PLAN_NAME}"
                plan_tiles.append(PlanTile(image, (top_left, top_right, bottom_left)))
        return plan_tiles

    def _describe_position(self, xyz: np.ndarray) -> dict[str, Any]:
        """Return x, y and z in the earlier files' coordinates, and WGS 84 degrees if known."""
        longitude = latitude = None
        crs = self.indexes[0].frame.crs or self.indexes[1].frame.crs
        if crs is not None and crs.is_projected:
            xy = xyz[None, :2] / crs.axis_info[0].unit_conversion_factor
            if np.isfinite(degrees := transform_to_wgs84(xy, crs)[0]).all():
                longitude, latitude = degrees.round(7).tolist()
        x, y, z = self.indexes[0].frame.to_file(xyz).round(3).tolist()
        return {"longitude": longitude, "latitude": latitude, "x": x, "y": y, "z": z}

    def _get_frame_names(self, tile: ComparisonTile, view_index: int) -> tuple[str, str]:
        suffix = "tile {:.0f} {:.0f} view {}".format(*tile.core_bounds[0], view_index)
        return f"{self._names[0]} {suffix}", f"{self._names[1]} {suffix}"

    def _remove_directories(self, message: str) -> str:
        for index, name in zip(self.indexes, self._names, strict=True):
            message = message.replace(index.name, name)
        return message

    def _create_overlap_error(self) -> NoOverlapError:
        return NoOverlapError(
            f"{self.indexes[0].name} and {self.indexes[1].name} do not overlap; "
            "check that they cover the same area, in the same reference system and unit"
        )

    def _load_result(self, tile: ComparisonTile) -> TileResult | None:
        directory = self.output_directory / self.get_result_path(tile)
        return load_tile_result(directory, self._compute_input_digest(tile))

    def _list_input_files(self, tile: ComparisonTile) -> list[list[InputFile]]:
        return [
            [
                (file.path.name, hashes[file.path.name][1], file.first_index)
                for file in index.find_tiles(tile.padded_bounds - offset_m[:2]) or index.tiles
            ]
            for index, hashes, offset_m in zip(
                self.indexes, self._file_hashes, self._offsets_m, strict=True
            )
        ]

    def _compute_input_digest(self, tile: ComparisonTile) -> str:
        files = [[file[:2] for file in files] for files in self._list_input_files(tile)]
        trajectories = [self._crop_trajectory(tile, epoch) for epoch in (0, 1)]
        positions = [None if t is None else t.round(2).tolist() for t in trajectories]
        return store.compute_digest([files, positions])

    def _crop_trajectory(self, tile: ComparisonTile, epoch: int) -> np.ndarray | None:
        if (trajectory := self._trajectories[epoch]) is None:
            return None
        center = tile.core_bounds.mean(axis=0) - self._offsets_m[epoch][:2]
        distance_m = np.linalg.norm(trajectory[:, :2] - center, axis=1)
        return trajectory[distance_m <= max(_MAX_SENSOR_DISTANCE_M, distance_m.min())]

    @cached_property
    def _trajectories(self) -> list[np.ndarray | None]:
        return [
            subsample_trajectory(index.trajectory, _TRAJECTORY_SPACING_M)
            if index.trajectory is not None and len(index.trajectory)
            else None
            for index in self.indexes
        ]

    @cached_property
    def _file_hashes(self) -> list[dict[str, list[str]]]:
        """For each date, the stamp and SHA-256 by file name. Only changed stamps are rehashed."""
        hashes = []
        for index, stored in zip(
            self.indexes, self._stored_state.get("files", [{}, {}]), strict=True
        ):
            entries = {}
            for path in track_progress([tile.path for tile in index.tiles], "Hashing files"):
                stamp = store.get_file_stamp(str(path))
                stored_stamp, digest = stored.get(path.name, (None, None))
                if stamp != stored_stamp:
                    with path.open("rb") as file:
                        digest = hashlib.file_digest(file, "sha256").hexdigest()
                entries[path.name] = [stamp, digest]
            hashes.append(entries)
        return hashes

    @property
    def _plan_digest(self) -> str:
        files = [[(name, sha) for name, (_, sha) in hashes.items()] for hashes in self._file_hashes]
        return store.compute_digest([files, self.settings_digest])

    def _describe_labeled_clouds(self) -> str:
        """Return a digest of what the labeled clouds are made from, and of their file sizes."""
        sizes = [
            (path.name, path.stat().st_size)
            for pattern in LABELED_CLOUD_PATTERNS
            for path in sorted(self.output_directory.glob(pattern))
        ]
        return store.compute_digest([self._plan_digest, sorted(self.results), sizes])

    @cached_property
    def _stored_state(self) -> dict[str, Any]:
        path = self.output_directory / _STATE_NAME
        with suppress(OSError, ValueError, LookupError, TypeError):
            state = json.loads(path.read_bytes())
            check_format_version(state, path, store.FORMAT_VERSION)
            return state
        return {}

    def _write_state(self, labeled_digest: str | None) -> None:
        self._stored_state = {
            "files": self._file_hashes,
            "plan_inputs": self._plan_digest,
            "tiles": self.tiles,
            "labeled": labeled_digest,
        }
        store.write_json(self.output_directory / _STATE_NAME, self._stored_state)
