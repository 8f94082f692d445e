"""The result directory. Every stored key is a literal here, so fields can be renamed freely.

Format 2 added keys to format 1, which are read with their defaults when they are missing.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import PanochangeError
from ..geometry.camera import Camera
from ..io.images import write_image
from ..io.versioning import check_format_version
from .alignment import Alignment
from .regions import Region

FORMAT_VERSION = 2
SUMMARY_FILE = "result.json"
FIGURE_FILES = ("figure.png", "stages.png")  # drawn from a result, so stale once it is replaced

# Each table maps a stored key to the attribute that holds its value.
_CAMERA_KEYS = {
    "projection": "projection",
    "wraps": "wraps",
    "top_deg": "top_deg",
    "bottom_deg": "bottom_deg",
    "span_deg": "span_deg",
    "center_deg": "center_deg",
}
_ALIGNMENT_KEYS = {
    "yaw_deg": "yaw_deg",
    "pitch_deg": "pitch_deg",
    "roll_deg": "roll_deg",
    "confidence": "confidence",
    "matched": "matched",
    "homography": "homography",
    "offset_m": "offset_m",
    "residual_m": "residual_m",
    "translation": "translation",
    "parallax_deg": "parallax_deg",
    "inlier_count": "inlier_count",
}
_REGION_KEYS = {
    "outline": "outline",
    "area_px": "area_px",
    "bearing_deg": "bearing_deg",
    "elevation_deg": "elevation_deg",
    "width_deg": "width_deg",
    "height_deg": "height_deg",
    "confidence": "confidence",
    "kind": "kind",
    "before": "before",
    "after": "after",
    "outline_t1": "outline_t1",
    "bearing_t1_deg": "bearing_t1_deg",
    "elevation_t1_deg": "elevation_t1_deg",
}
_READ_ERRORS = (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error)


def serialize_camera(camera: Camera) -> dict[str, Any]:
    """Return a camera as JSON values."""
    return _serialize(camera, _CAMERA_KEYS)


def deserialize_camera(content: Mapping[str, Any]) -> Camera:
    """Return the camera that `serialize_camera` stored."""
    return Camera(**_deserialize(content, _CAMERA_KEYS))


def serialize_summary(change: Any) -> dict[str, Any]:
    """Return the content of result.json for a `ChangeMap`."""
    return {
        "format_version": FORMAT_VERSION,
        "method": change.method,
        "width": change.shape[1],
        "height": change.shape[0],
        "threshold": float(change.threshold),
        "changed_share": change.changed_share,
        "valid_share": change.valid_share,
        "share_by_class": change.share_by_class,
        "warning": change.warning,
        "camera": serialize_camera(change.camera),
        "t1_camera": change.t1_camera and serialize_camera(change.t1_camera),
        "t1_shape": change.t1_shape,
        "alignment": _serialize(change.alignment, _ALIGNMENT_KEYS),
        "details": change.details,
        "regions": [_serialize(region, _REGION_KEYS) for region in change.regions],
    }


def write_result(change: Any, directory: Path) -> None:
    """Write the files of a `ChangeMap` into an existing directory. The write is not atomic."""
    write_image(directory / "mask.png", change.mask)
    write_image(directory / "valid.png", change.valid)
    write_image(directory / "preview-t0.jpg", change.t0)
    write_image(directory / "preview-t1.jpg", change.t1)
    # The format of np.savez_compressed, which has no option for the fastest compression level.
    with (
        zipfile.ZipFile(directory / "score.npz", "w", zipfile.ZIP_DEFLATED, True, 1) as archive,
        archive.open("score.npy", "w") as member,
    ):
        np.save(member, change.score)
    (directory / SUMMARY_FILE).write_text(json.dumps(serialize_summary(change)), encoding="utf-8")


def read_result(directory: Path) -> dict[str, Any]:
    """Return the keyword arguments of `ChangeMap` that a result directory holds.

    Raises:
        PanochangeError: If a file is missing or corrupt, or a later release wrote it.
    """
    try:
        content = json.loads((directory / SUMMARY_FILE).read_text(encoding="utf-8"))
        check_format_version(content, directory, FORMAT_VERSION)
        with (directory / "score.npz").open("rb") as file, np.load(file) as archive:
            score = archive["score"]
        return {
            "score": score,
            "mask": _decode_image(directory / "mask.png")[..., 0].reshape(score.shape) > 0,
            "valid": _decode_image(directory / "valid.png")[..., 0].reshape(score.shape) > 0,
            "threshold": content["threshold"],
            "camera": deserialize_camera(content["camera"]),
            "alignment": Alignment(**_deserialize(content["alignment"], _ALIGNMENT_KEYS)),
            "regions": tuple(
                Region(**_deserialize(region, _REGION_KEYS)) for region in content["regions"]
            ),
            "method": content["method"],
            "t0": _decode_image(directory / "preview-t0.jpg"),
            "t1": _decode_image(directory / "preview-t1.jpg"),
            "share_by_class": content["share_by_class"],
            "details": content["details"],
            "t1_camera": content.get("t1_camera") and deserialize_camera(content["t1_camera"]),
            "t1_shape": _convert_lists_to_tuples(content.get("t1_shape")),
        }
    except _READ_ERRORS as error:
        raise PanochangeError(
            f"{directory}: is not a complete result ({error}); name a directory that detect wrote"
        ) from error


def _serialize(instance: object, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, attribute) for key, attribute in keys.items()}


def _deserialize(content: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {keys[key]: _convert_lists_to_tuples(content[key]) for key in keys if key in content}


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _decode_image(path: Path) -> np.ndarray:
    """Return the (H, W, 1) gray levels or the (H, W, 3) RGB of a file that this module wrote."""
    data = np.fromfile(path, np.uint8)
    pixels = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR) if data.size else None
    if pixels is None:
        raise ValueError(f"{path.name} is corrupt")
    return np.ascontiguousarray(np.atleast_3d(pixels)[..., ::-1])
