"""A whole survey of two point clouds."""

import logging
import tempfile
import time
from dataclasses import fields, replace
from pathlib import Path

from ...clouds.io.paths import LABELED_CLOUD_PATTERNS
from ...errors import PanochangeError
from ...images.settings import Settings
from ...io.atomic import check_output_path
from .. import store
from ..export import Summary
from ..options import Sources
from ..publishing import publish_survey
from ..tasks import connect_to_scheduler
from .comparison import ScanComparison
from .options import ScanOptions, is_scan_source
from .tiles import compare_tile

logger = logging.getLogger(__name__)

_SCAN_SOURCE_FIELDS = ("before", "after", "crs")
_SCAN_SETTINGS_FIELDS = ("threshold", "align", "ignore", "device", "models")


def survey_scans(
    sources: Sources,
    output_directory: Path,
    settings: Settings,
    options: ScanOptions,
    result_width: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Summary:
    """Compare two clouds tile by tile, and write the located changes, tables and report.

    The arguments are those of `survey.run.survey`. Of `settings`, only `threshold`, `align` and
    `ignore` apply; if set, they replace the values in `options`.
    """
    comparison = _create_comparison(sources, output_directory, settings, options, result_width)
    manifest = {
        "method": options.method,
        "settings": comparison.settings_digest,
        "drives or pairing": store.compute_sources_digest(sources),
    }
    with store.lock_directory(output_directory):
        if not overwrite and not store.read_manifest(output_directory):
            for pattern in (*store.SUMMARY_NAMES, *LABELED_CLOUD_PATTERNS):
                for path in output_directory.glob(pattern):
                    check_output_path(path)
        with connect_to_scheduler(scheduler) as client:
            remaining_tiles = comparison.load_results()
            names = {tile: Path(comparison.get_result_path(tile)).name for tile in comparison.tiles}
            reused_count = sum(len(result.views) for result in comparison.results.values())
            if not overwrite:
                reused_names = [names[tile] for tile in comparison.results]
                try:
                    store.check_replaceable(output_directory, manifest, reused_names)
                except PanochangeError:
                    comparison.delete_partitions()
                    raise
            kept_names = set(names.values()) if overwrite else None
            store.prepare_directory(output_directory, manifest, kept_names)
            try:
                comparison.compare_tiles(remaining_tiles, client)
            except KeyboardInterrupt:
                _publish(sources, comparison, reused_count)
                logger.info(
                    "Stopped after %d of %d tiles; the same command resumes.",
                    len(comparison.results),
                    len(comparison.tiles),
                )
                raise
        summary = _publish(sources, comparison, reused_count)
        comparison.delete_partitions()
        comparison.write_labeled_clouds()
        return summary


def estimate_scan_survey(
    sources: Sources, settings: Settings, options: ScanOptions, result_width: int | None = None
) -> Summary:
    """Do a dry run in a temporary directory: plan all tiles, and time the median one."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        comparison = _create_comparison(sources, Path(directory), settings, options, result_width)
        cell_counts = comparison.partitions[0].cell_counts
        counts = {tile: tile.count_points(cell_counts, 1) for tile in comparison.tiles}
        # Reading the input is timed here; writing the labeled clouds takes about twice as long.
        input_output_s = 3 * (time.perf_counter() - start_time)
        tile = sorted(counts, key=counts.__getitem__)[len(counts) // 2]
        task, start_time = comparison.build_task(tile), time.perf_counter()
        if error := compare_tile(task):
            comparison.errors[tile] = error
        scale = sum(counts.values()) / counts[tile]
        tile_bytes = sum(path.stat().st_size for path in task.directory.rglob("*.*"))
        input_bytes = sum(t.path.stat().st_size for i in comparison.indexes for t in i.tiles)
        cell_bytes = sum(path.stat().st_size for path in Path(directory).rglob("*.cell"))
        return Summary(
            comparison.build_rows(),
            [],
            0,
            estimated_seconds=input_output_s + scale * (time.perf_counter() - start_time),
            estimated_bytes=scale * tile_bytes + max(2 * input_bytes, cell_bytes),
        )


def _create_comparison(
    sources: Sources,
    output_directory: Path,
    settings: Settings,
    options: ScanOptions,
    result_width: int | None,
) -> ScanComparison:
    """Open both clouds, after rejecting the arguments that only apply to images."""
    before, after = sources.before, sources.after
    for path in (before, after):
        if path is not None and not Path(path).exists():
            raise PanochangeError(f"{path}: no such file or directory; check the path")
    if not (before and after and is_scan_source(before) and is_scan_source(after)):
        raise PanochangeError(
            f"{sources.before} and {sources.after}: only one is a point cloud; give two clouds, "
            "or two image drives with `before_scans` and `after_scans`"
        )
    for values, defaults, applicable in (
        (sources, Sources(), _SCAN_SOURCE_FIELDS),
        (settings, Settings(), _SCAN_SETTINGS_FIELDS),
    ):
        for name in (field.name for field in fields(values) if field.name not in applicable):
            if (value := getattr(values, name)) != getattr(defaults, name):
                raise PanochangeError(
                    f"`{name}` {value} applies only to images, but {sources.before} is a point "
                    "cloud; remove it"
                )
    options = replace(
        options,
        threshold_m=options.threshold_m if settings.threshold is None else settings.threshold,
        align=options.align if settings.align is None else settings.align,
        ignore=settings.ignore or options.ignore,
    )
    paths = Path(before), Path(after)
    return ScanComparison(paths, output_directory, options, sources.crs, result_width)


def _publish(sources: Sources, comparison: ScanComparison, reused_count: int) -> Summary:
    rows = comparison.build_rows()
    changes = publish_survey(
        comparison.output_directory,
        " → ".join(Path(path).resolve().name for path in (sources.before, sources.after) if path),
        rows,
        [],
        [record for record, _ in comparison.locate_changes()],
        plan_tiles=comparison.list_plan_tiles(),
    )
    return Summary(rows, [], reused_count, changes)
