"""A whole survey: pair the frames, compare the unfinished pairs, and locate the changes."""

import json
import logging
import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import PanochangeError
from ..images.fingerprint import compute_model_digest, compute_settings_digest, serialize_settings
from ..images.settings import Settings
from ..io.atomic import StrPath, check_output_path
from ..progress import track_progress
from ..results.located_changes import GEOJSON_NAME, LocatedChange, read_located_changes
from . import store
from .execution import PATH_SETTINGS, PairComparer, PairJob, compare_on_cluster, remove_directories
from .export import Summary, build_pair_rows, list_unpaired_files
from .locating.run import locate_changes
from .options import Sources
from .pairing import PairCandidates, PairingPlan
from .planning import build_plan
from .publishing import publish_survey
from .scans.options import ScanOptions, is_scan_source
from .store import RESULTS_DIRECTORY, PairResult
from .tasks import connect_to_scheduler

if TYPE_CHECKING:
    from .scans.comparison import ScanComparison

logger = logging.getLogger(__name__)

_DEFAULT_SETTINGS = Settings()
_DEFAULT_SCAN_OPTIONS = ScanOptions()
_TRIAL_PAIR_COUNT = 3


@dataclass(frozen=True)
class _SurveyState:
    """The pairs and their progress. Mappings are keyed by the result directory's name."""

    plan: PairingPlan
    pairs: dict[str, PairCandidates]
    manifest: dict[str, Any]
    results: dict[str, PairResult]  # finished or failed
    reused_names: set[str]
    jobs: list[PairJob]


def survey(
    sources: Sources,
    output_directory: StrPath,
    settings: Settings = _DEFAULT_SETTINGS,
    *,
    result_width: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    scan_options: ScanOptions = _DEFAULT_SCAN_OPTIONS,
) -> Summary:
    """Compare two drives, and write the located changes, the tables and the report.

    Args:
        sources: The two drives, and the pairing rule.
        output_directory: Where to write. Finished results in it are reused.
        settings: The method and its options.
        result_width: The width in pixels of each stored result; by default, what fits in 1 MB.
        scheduler: The address of a Dask scheduler, or None to run in this process.
        overwrite: Whether to delete results of other settings or drives, and to recompute
            results of an earlier release.
        scan_options: How point clouds are read and compared.

    Returns:
        The rows and the changes. A failed pair raises nothing and is listed in `problems`.
    """
    settings, output_directory = _make_paths_absolute(settings), Path(output_directory).absolute()
    if is_scan_source(sources.before) or is_scan_source(sources.after):
        from .scans.run import survey_scans

        return survey_scans(
            sources, output_directory, settings, scan_options, result_width, scheduler, overwrite
        )
    scans = None
    if sources.before_scans or sources.after_scans:
        from .fusion.run import fuse_surveys, open_scans

        scans = open_scans(sources, output_directory, scan_options, settings.ignore, overwrite)
    plan = build_plan(sources, output_directory, settings)
    input_paths = [value for value in vars(sources).values() if isinstance(value, Path)]
    for name in store.SUMMARY_NAMES:
        check_output_path(output_directory / name, True, input_paths)
    with store.lock_directory(output_directory):
        state = _load_state(sources, plan, output_directory, settings, result_width, overwrite)
        _check_directory(output_directory, state, overwrite)
        with connect_to_scheduler(scheduler) as client:
            if client:
                compared = compare_on_cluster(client, settings, state.jobs)
            else:
                compared = (
                    PairComparer(settings).compare_pairs(state.jobs) if state.jobs else iter(())
                )
            store.prepare_directory(
                output_directory, state.manifest, state.pairs if overwrite else None
            )
            try:
                for job, result in track_progress(compared, "Comparing", len(state.jobs)):
                    state.results[job.result_directory.name] = result
                changes = locate_changes(
                    output_directory, state.pairs, state.results, settings, client, overwrite
                )
                if scans:
                    changes = fuse_surveys(
                        scans, changes, state.pairs, state.results, client, overwrite
                    )
            except KeyboardInterrupt:
                _publish_state(
                    sources, output_directory, state, _read_earlier_changes(output_directory)
                )
                logger.info(
                    "Stopped after %d of %d pairs; the same command resumes.",
                    len(state.results),
                    len(state.pairs),
                )
                raise
        return _publish_state(sources, output_directory, state, changes, scans)


def estimate_survey(
    sources: Sources,
    output_directory: StrPath | None = None,
    settings: Settings = _DEFAULT_SETTINGS,
    *,
    result_width: int | None = None,
    scan_options: ScanOptions = _DEFAULT_SCAN_OPTIONS,
) -> Summary:
    """Do a dry run: pair the drives, and time a few pairs. The arguments are those of `survey`."""
    if is_scan_source(sources.before) or is_scan_source(sources.after):
        from .scans.run import estimate_scan_survey

        return estimate_scan_survey(sources, settings, scan_options, result_width)
    settings = _make_paths_absolute(settings)
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(output_directory or temporary_directory).absolute()
        plan = build_plan(sources, output_directory, settings, Path(temporary_directory, "inputs"))
        state = _load_state(sources, plan, output_directory, settings, result_width, read_only=True)
        seconds, byte_count = _estimate_cost(settings, state.jobs, Path(temporary_directory))
    if sources.before_scans or sources.after_scans:
        logger.info("The estimate omits the scans; do a dry run on those alone to estimate them.")
    return Summary(
        build_pair_rows(state.pairs, state.results, plan.extra_cells),
        list_unpaired_files(plan, state.pairs, state.results),
        len(state.reused_names),
        estimated_seconds=seconds,
        estimated_bytes=byte_count,
    )


def _load_state(
    sources: Sources,
    plan: PairingPlan,
    output_directory: Path,
    settings: Settings,
    result_width: int | None,
    overwrite: bool = False,
    read_only: bool = False,
) -> _SurveyState:
    """Partition the pairs into finished, failed and remaining ones."""
    model_digest = compute_model_digest(settings)
    settings_key = f"{compute_settings_digest(settings)} {result_width}"
    name_key = _find_name_key(output_directory, settings, settings_key, result_width)
    manifest = {
        "method": settings.method,
        "settings": settings_key,
        "drives or pairing": store.compute_sources_digest(sources),
        "result names": name_key,
    }
    pairs = {store.build_result_name(pair, name_key): pair for pair in plan.pairs}
    state = _SurveyState(plan, pairs, manifest, {}, set(), [])
    for name, pair in track_progress(pairs.items(), "Checking results"):
        result_directory = output_directory / RESULTS_DIRECTORY / name
        if error := pair.before.error or pair.candidates[0].error:
            note = "; its earlier result is kept" if store.has_record(result_directory) else ""
            state.results[name] = PairResult(error=error + note)
            continue
        result = store.load_finished_result(result_directory, pair, update_stamps=not read_only)
        if result and (result.model_digest == model_digest or not overwrite):
            state.results[name] = result
            state.reused_names.add(name)
        else:
            state.jobs.append(PairJob(pair, result_directory, result_width, model_digest))
    outdated_count = sum(state.results[n].model_digest != model_digest for n in state.reused_names)
    if outdated_count:
        remainder = f"; the remaining {len(state.jobs)} use newer weights" if state.jobs else ""
        logger.warning(
            "%d finished pairs are from an earlier release and are kept%s. "
            "To compare them again with this release's weights, set `overwrite`.",
            outdated_count,
            remainder,
        )
    return state


def _find_name_key(
    output_directory: Path, settings: Settings, settings_key: str, result_width: int | None
) -> str:
    """Return the key in the result directories' names: the stored one, if the settings agree.

    The settings digest of release 0.1.0 included its version and weights, and cannot be
    recomputed, so the settings that a result.json lists are compared instead.
    """
    stored = store.read_manifest(output_directory)
    if "result names" in stored:
        return stored["result names"] if stored["settings"] == settings_key else settings_key
    if (
        stored.get("method") != settings.method
        or stored["settings"].split()[-1] != f"{result_width}"
    ):
        return settings_key
    for result_directory in store.list_result_directories(output_directory):
        try:
            values = json.loads((result_directory / "result.json").read_bytes())["details"]
            stored_settings = values["settings"]
        except OSError, ValueError, LookupError:
            continue
        is_equal = _describe_settings(stored_settings) == _describe_settings(
            serialize_settings(settings)
        )
        return stored["settings"] if is_equal else settings_key
    return settings_key


def _describe_settings(serialized_settings: dict[str, Any]) -> str:
    """Return comparable text for the settings that affect a result."""
    values = remove_directories(serialized_settings) | {"device": None, "models": None}
    return json.dumps(values, sort_keys=True)


def _check_directory(output_directory: Path, state: _SurveyState, overwrite: bool) -> None:
    """Refuse a run that would discard finished results."""
    if not (state.jobs or state.reused_names) and store.list_result_directories(output_directory):
        raise PanochangeError(
            f"{next(iter(state.results.values())).error}. No pair can be read, so "
            f"{output_directory} is left as it is; check that both drives are mounted"
        )
    if not overwrite:
        manifest = state.manifest
        if store.read_manifest(output_directory).get("settings") == manifest["result names"]:
            manifest = manifest | {"settings": manifest["result names"]}
        store.check_replaceable(output_directory, manifest, state.reused_names)


def _estimate_cost(
    settings: Settings, jobs: list[PairJob], temporary_directory: Path
) -> tuple[float | None, float | None]:
    """Return the seconds and the bytes that all jobs need, or None if every trial fails."""
    if not jobs:
        return 0.0, 0.0
    comparer, durations_s, byte_counts = PairComparer(settings), [], []
    for job in jobs[:: math.ceil(len(jobs) / _TRIAL_PAIR_COUNT)]:
        result_directory = temporary_directory / job.result_directory.name
        start_time = time.perf_counter()
        if error := comparer.compare_pair(job._replace(result_directory=result_directory)).error:
            logger.info("A trial pair failed: %s", error)
            continue
        durations_s.append(time.perf_counter() - start_time)
        byte_counts.append(sum(path.stat().st_size for path in result_directory.iterdir()))
    if not durations_s:
        return None, None
    return len(jobs) * min(durations_s), len(jobs) * sum(byte_counts) / len(byte_counts)


def _read_earlier_changes(output_directory: Path) -> list[LocatedChange]:
    """Return the last finished run's changes whose results still exist."""
    try:
        changes = read_located_changes(output_directory / GEOJSON_NAME)
    except PanochangeError:
        return []
    return [
        change
        for change in changes
        if all(store.has_record(output_directory / item.result) for item in change.observations)
    ]


def _publish_state(
    sources: Sources,
    output_directory: Path,
    state: _SurveyState,
    changes: list[LocatedChange],
    scans: ScanComparison | None = None,
) -> Summary:
    rows = build_pair_rows(state.pairs, state.results, state.plan.extra_cells)
    unpaired = list_unpaired_files(state.plan, state.pairs, state.results)
    named_paths = (sources.before, sources.after) if sources.before else (sources.pairs,)
    title = " → ".join(path.resolve().name for path in named_paths if path)
    rows, plan_tiles = (rows + scans.build_rows(), scans.list_plan_tiles()) if scans else (rows, [])
    changes = publish_survey(output_directory, title, rows, unpaired, changes, plan_tiles)
    return Summary(rows, unpaired, len(state.reused_names), changes)


def _make_paths_absolute(settings: Settings) -> Settings:
    """Return settings that are valid on cluster workers, whose working directories differ."""
    paths: dict[str, Any] = {
        name: Path(path).absolute() for name in PATH_SETTINGS if (path := getattr(settings, name))
    }
    return replace(settings, **paths)
