"""A survey's directory: its lock, its manifest, and the records of finished pairs."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import PanochangeError
from ..io.atomic import check_output_path, write_file_atomically
from ..io.versioning import check_format_version
from ..results import located_changes
from .inputs.frames import MANIFEST
from .options import Sources
from .pairing import PairCandidates

FORMAT_VERSION = 1
RESULTS_DIRECTORY = "results"
TABLE_NAMES = (
    "pairs.csv",
    "unpaired.csv",
    "changes.geojson",
    located_changes.CSV_NAME,
    located_changes.GEOJSON_NAME,
)
SUMMARY_NAMES = (*TABLE_NAMES, "report.html")
# The manifest's entries that distinguish one survey from another.
IDENTITY_KEYS = ("method", "settings", "drives or pairing")
_RECORD_NAME = "pair.json"
_RESULT_NAME_PATTERN = re.compile(r"[\w-]*-[0-9a-f]{12}")
_TEMPORARY_PATTERN = ".draft-*"
# The fields of Sources in release 0.1.0, in the order in which stored manifests hashed them.
_FORMAT_1_SOURCE_FIELDS = (
    *("before", "after", "before_table", "after_table", "crs"),
    *("max_distance_m", "min_spacing_m", "pairs", "by_name"),
)


@dataclass(frozen=True, slots=True)
class PairResult:
    """The outcome of comparing one pair: an error, or the values that the tables need.

    Attributes:
        error: Why the comparison failed, or empty.
        partner_index: The index of the compared candidate.
        candidate_errors: The index and the error of each other candidate that is unreadable.
        matched: Whether both images show one location.
        confidence: The match confidence, or None if the images were not matched.
        yaw_deg: The later camera's yaw relative to the earlier, or None without alignment.
        changed_share: The changed fraction of the compared pixels.
        valid_share: The compared fraction of all pixels.
        share_by_class: `changed_share` by semantic class.
        region_count: The number of changed regions.
        largest_bearing_deg: The bearing of the largest region, right of the image's center.
        model_digest: Identifies the release and weights that computed it; empty for 0.1.0.
    """

    error: str = ""
    partner_index: int = 0
    candidate_errors: tuple[tuple[int, str], ...] = ()
    matched: bool = False
    confidence: float | None = None
    yaw_deg: float | None = None
    changed_share: float = 0.0
    valid_share: float = 0.0
    share_by_class: dict[str, float] = field(default_factory=dict)
    region_count: int = 0
    largest_bearing_deg: float | None = None
    model_digest: str = ""


def compute_digest(value: object) -> str:
    """Return a 12-digit hash of a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def compute_sources_digest(sources: Sources) -> str:
    """Return a digest of the drives and the pairing rule. New fields count only if set."""
    values: list[Any] = [getattr(sources, name) for name in _FORMAT_1_SOURCE_FIELDS]
    for item in sorted(fields(sources), key=lambda item: item.name):
        value = getattr(sources, item.name)
        default = item.default if item.default_factory is MISSING else item.default_factory()
        if item.name not in _FORMAT_1_SOURCE_FIELDS and value != default:
            values += [item.name, value if isinstance(value, Path) else repr(value)]
    return compute_digest([str(v.resolve()) if isinstance(v, Path) else v for v in values])


def build_result_name(pair: PairCandidates, name_key: str) -> str:
    """Return the name of a pair's result directory. `name_key` separates different settings."""
    frames = (pair.before, *pair.candidates)
    frame_names = [frame.name for frame in frames]
    # A corrected table invalidates the result. Without intrinsics, the name is that of format 1.
    intrinsics = [frame.intrinsics for frame in frames if frame.intrinsics]
    prefix = re.sub(r"[^A-Za-z0-9_]+", "-", Path(frame_names[0]).stem).strip("-")
    return f"{prefix[:40] or 'pair'}-{compute_digest([name_key, frame_names, *intrinsics])}"


def hash_inputs(pair: PairCandidates) -> list[str]:
    """Return each input's SHA-256 and file stamp. Call it before decoding the inputs."""
    stamped_paths = ((path, get_file_stamp(path)) for path in _get_input_paths(pair))
    return [f"{_hash_file(path, stamp)} {stamp}" for path, stamp in stamped_paths]


def get_file_stamp(path: str) -> str:
    """Return a file's size and times. The ctime reveals an edit that restored the mtime."""
    try:
        status = os.stat(path)  # noqa: PTH116 - several times faster than Path
    except OSError:
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def mark_finished(result_directory: Path, input_hashes: list[str], result: PairResult) -> None:
    """Write a result's record, after all its other files. Without one, a result is unfinished."""
    paths = sorted(path for path in result_directory.glob("[!.]*") if path.name != _RECORD_NAME)
    record = {
        "inputs": input_hashes,
        "sizes": {path.name: path.stat().st_size for path in paths},
        "outcome": _serialize_result(result),
    }
    write_json(result_directory / _RECORD_NAME, record)


def mark_unfinished(result_directory: Path) -> None:
    """Delete a result's record, before its files are replaced."""
    (result_directory / _RECORD_NAME).unlink(missing_ok=True)


def has_record(result_directory: Path) -> bool:
    """Return whether a result was finished, whatever its inputs are now."""
    return (result_directory / _RECORD_NAME).exists()


def load_finished_result(
    result_directory: Path, pair: PairCandidates, update_stamps: bool = False
) -> PairResult | None:
    """Return the stored result if it is complete and its inputs are unchanged, or else None.

    Args:
        result_directory: The pair's result directory.
        pair: The inputs. A file is hashed only if its stamp differs, as after a copy.
        update_stamps: Whether to store new stamps, so that the next run hashes nothing.

    Raises:
        PanochangeError: If a later release wrote the result.
    """
    record_path = result_directory / _RECORD_NAME
    try:
        record = json.loads(record_path.read_bytes())
        check_format_version(record, record_path, FORMAT_VERSION)
        result = _deserialize_result(record["outcome"])
        sizes = {name: (result_directory / name).stat().st_size for name in record["sizes"]}
        # A candidate that was unreadable may be readable now.
        if sizes != record["sizes"] or result.candidate_errors:
            return None
        digests, stamps = zip(*map(str.split, record["inputs"]), strict=True)
    except OSError, ValueError, LookupError, TypeError:
        return None
    if stamps == tuple(map(get_file_stamp, _get_input_paths(pair))):
        return result
    input_hashes = hash_inputs(pair)
    if digests != tuple(entry.split()[0] for entry in input_hashes):
        return None
    if update_stamps:
        write_json(record_path, record | {"inputs": input_hashes})
    return result


def read_content_digest(result_directory: Path) -> str:
    """Return a digest of the content of a finished result's inputs."""
    record = json.loads((result_directory / _RECORD_NAME).read_bytes())
    return compute_digest([entry.split()[0] for entry in record["inputs"]])


@contextmanager
def lock_directory(output_directory: Path) -> Iterator[None]:
    """Create and lock a survey's directory. The system releases a killed process's lock."""
    lock = FileLock(output_directory / ".lock")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout as error:
        raise PanochangeError(
            f"{output_directory}: another survey is running there; "
            "wait for it, or choose another `output_directory`"
        ) from error
    except OSError as error:
        raise PanochangeError(
            f"{output_directory}: cannot be written ({error.strerror}); "
            "choose another `output_directory`"
        ) from error
    try:
        yield
    finally:
        lock.release()


def read_manifest(output_directory: Path) -> dict[str, Any]:
    """Return the content of survey.json, which is empty if the file is missing or damaged."""
    try:
        manifest = json.loads((output_directory / MANIFEST).read_bytes())
        check_format_version(manifest, output_directory, FORMAT_VERSION)
    except OSError, ValueError, LookupError, TypeError:
        return {}
    return manifest


def update_manifest(output_directory: Path, entries: Mapping[str, Any]) -> None:
    """Add or replace entries of survey.json."""
    write_json(output_directory / MANIFEST, read_manifest(output_directory) | dict(entries))


def check_replaceable(
    output_directory: Path, manifest: Mapping[str, Any], reused_names: Collection[str]
) -> None:
    """Check that a run without `overwrite` may write to a directory.

    Args:
        output_directory: The survey's directory.
        manifest: This run's values of `IDENTITY_KEYS`.
        reused_names: The stored results that this run uses.

    Raises:
        PanochangeError: If the directory holds unrelated files under the names that a survey
            writes, or finished results of a different survey.
    """
    if not (stored := read_manifest(output_directory)):
        for name in (*SUMMARY_NAMES, MANIFEST):
            check_output_path(output_directory / name)
        return
    differing_keys = [key for key in IDENTITY_KEYS if stored.get(key) != manifest.get(key)]
    if differing_keys and any(
        path.name not in reused_names and any(path.glob("*.json"))
        for path in list_result_directories(output_directory)
    ):
        raise PanochangeError(
            f"{output_directory}: holds a survey that differs in its {differing_keys[0]}; "
            "choose another `output_directory`, or set `overwrite`"
        )


def prepare_directory(
    output_directory: Path, manifest: Mapping[str, Any], kept_names: Collection[str] | None
) -> None:
    """Write the manifest, and delete the temporary files that a killed run left.

    Args:
        output_directory: The survey's directory.
        manifest: The entries to store in survey.json.
        kept_names: With `overwrite`, the results that this run may use; all others are deleted.
            None deletes no result.
    """
    update_manifest(output_directory, manifest)
    for pattern in ("", "*/", f"{RESULTS_DIRECTORY}/*/"):
        for path in list(output_directory.glob(pattern + _TEMPORARY_PATTERN)):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
    for path in list_result_directories(output_directory):
        if kept_names is not None and path.name not in kept_names:
            shutil.rmtree(path, ignore_errors=True)


def list_result_directories(output_directory: Path) -> list[Path]:
    """Return the directories in results/ that a survey may have written."""
    paths = (output_directory / RESULTS_DIRECTORY).glob("*")
    return [path for path in paths if _RESULT_NAME_PATTERN.fullmatch(path.name)]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write or replace a JSON file atomically, with the format version."""
    with write_file_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(
            json.dumps({"format_version": FORMAT_VERSION, **content}), "utf-8"
        )


def _serialize_result(result: PairResult) -> dict[str, Any]:
    return {
        "error": result.error,
        "partner": result.partner_index,
        "unreadable": result.candidate_errors,
        "matched": result.matched,
        "confidence": result.confidence,
        "yaw_deg": result.yaw_deg,
        "changed_share": result.changed_share,
        "valid_share": result.valid_share,
        "share_by_class": result.share_by_class,
        "regions": result.region_count,
        "largest_deg": result.largest_bearing_deg,
        "model": result.model_digest,
    }


def _deserialize_result(stored: Mapping[str, Any]) -> PairResult:
    return PairResult(
        error=stored["error"],
        partner_index=stored["partner"],
        candidate_errors=tuple(map(tuple, stored["unreadable"])),
        matched=stored["matched"],
        confidence=stored["confidence"],
        yaw_deg=stored["yaw_deg"],
        changed_share=stored["changed_share"],
        valid_share=stored["valid_share"],
        share_by_class=stored["share_by_class"],
        region_count=stored["regions"],
        largest_bearing_deg=stored["largest_deg"],
        model_digest=stored.get("model", ""),
    )


def _get_input_paths(pair: PairCandidates) -> list[str]:
    return [frame.path for frame in (pair.before, *pair.candidates)]


@lru_cache(maxsize=64)  # consecutive pairs share candidates
def _hash_file(path: str, _stamp: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"  # decoding reports the cause
