"""Locates the changes in one segment: a bounded group of neighboring pairs."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ...errors import PanochangeError
from ...geometry.camera import Camera
from ...geometry.geodesy import Origin, convert_from_local, find_local_origin
from ...geometry.pose import Pose
from ...images.reading import Photo, read_photo
from ...images.settings import Settings
from ...labels import ALL_CLASSES
from ...results.change_map import ChangeMap
from ...results.located_changes import (
    LocatedChange,
    Observation,
    compute_change_id,
    extract_crop,
    write_crop,
)
from ..inputs.frames import DriveFrame, compute_pose, get_coordinates
from ..store import RESULTS_DIRECTORY
from .bundle_adjustment import AdjustedPose, adjust_poses
from .pose_graph import Edges, PosePrior, refine_poses
from .relative_poses import (
    Keypoints,
    RelativePose,
    detect_keypoints,
    estimate_relative_pose,
    reduce_image,
)
from .verification import TrackedChange, find_changes, select_clearest_view
from .views import NOT_COMPARED, View, compute_bounding_box, list_detections, read_class_map

_PHOTO_WIDTH_PX = 1920
_CACHED_PHOTO_COUNT = 12
_UNKNOWN_STATIC_CLASS = ALL_CLASSES.index("building")
_MAX_EDGE_LENGTH_M = 20.0
_DATE_NAMES: tuple[Literal["before", "after"], ...] = ("before", "after")


class SegmentPair(NamedTuple):
    """A finished pair whose images match.

    Attributes:
        name: The name of its result directory.
        frames: The earlier frame and its partner.
        content_digest: Identifies the content of its inputs.
        is_core: Whether the segment reports its changes. The other pairs are only evidence.
        other_frames: The later frames that were candidates, and were not selected.
    """

    name: str
    frames: tuple[DriveFrame, DriveFrame]
    content_digest: str
    is_core: bool = True
    other_frames: tuple[DriveFrame, ...] = ()


class _Frame(NamedTuple):
    source: DriveFrame
    date: int
    camera: Camera
    classes: np.ndarray | None
    rgb: np.ndarray | None


type _PhotoReader = Callable[[str, Camera], Photo | None]


def uses_volume_stage(settings: Settings) -> bool:
    """Return False for the baseline and for a user's method or weights, which are not mixed."""
    return settings.method in ("accurate", "fast") and not settings.weights


def locate_segment_changes(
    output_directory: Path, pairs: Sequence[SegmentPair], settings: Settings
) -> list[LocatedChange]:
    """Return the changes that a segment's core pairs show best, and write their crops."""
    read_frame = lru_cache(_CACHED_PHOTO_COUNT)(_read_frame)
    uses_volume = uses_volume_stage(settings)
    views, origin, poses = build_views(output_directory, pairs, read_frame, uses_volume)
    core_indices = {index for index, pair in enumerate(pairs) if pair.is_core}
    views, posed_views = views[: 2 * len(pairs)], views
    changes = find_changes(views)
    if poses:
        from .volume.changes import add_volume_changes  # imports torch
        from .volume.tiles import plan_tiles

        tiles = list(plan_tiles(posed_views, poses, core_indices))
        changes = add_volume_changes(changes, views, tiles, poses, settings.ignore)
    changes = [change for change in changes if change.anchor[0].pair_index in core_indices]
    changes.sort(key=lambda change: change.anchor[0].pair_index)  # for the photo cache
    records: list[LocatedChange] = []
    for change in changes:
        view, detection = change.anchor
        pair, region = pairs[view.pair_index], detection.region
        angles_deg = round(region.bearing_deg), round(region.elevation_deg)
        keys: tuple[str | int, ...] = (
            pair.frames[0].name,
            pair.content_digest,
            view.date,
            *angles_deg,
        )
        while (change_id := compute_change_id(*keys)) in (record.id for record in records):
            keys = (*keys, 0)
        crops = [
            write_crop(output_directory, change_id, name, rgb)
            for name, rgb in zip(
                _DATE_NAMES,
                _extract_crops(change, views, pairs, output_directory, read_frame),
                strict=True,
            )
        ]
        records.append(build_record(change, pairs, origin, change_id, crops))
    return records


def build_views(
    output_directory: Path, pairs: Sequence[SegmentPair], read_frame: _PhotoReader, adjusts: bool
) -> tuple[list[View], Origin | None, dict[int, AdjustedPose]]:
    """Return both views of every pair, the origin of their axes, and the adjusted poses.

    There are adjusted poses only with `adjusts`, and if any frame is a panorama. The panoramas
    among `other_frames` then follow as further views, without detections.
    """
    frames: list[_Frame] = []
    frame_indices: dict[tuple[int, str], int] = {}
    entries = []
    for pair_index, pair in enumerate(pairs):
        result_directory = output_directory / RESULTS_DIRECTORY / pair.name
        change = ChangeMap.load(result_directory)
        for date, source in enumerate(pair.frames):
            index = frame_indices.setdefault((date, source.path), len(frames))
            if index == len(frames):
                camera = (change.t1_camera or change.camera) if date else change.camera
                photo = read_frame(source.path, camera)
                rgb = reduce_image(photo.rgb, camera) if photo else None
                frames.append(
                    _Frame(source, date, camera, read_class_map(result_directory, date), rgb)
                )
            entries.append((pair_index, index, list_detections(change, date)))
    partners = [(t0[1], t1[1]) for t0, t1 in itertools.batched(entries, 2, strict=True)]
    neighbors = _list_neighbors(partners)
    paired_count = len(frames)
    for pair_index, (pair, ends) in enumerate(zip(pairs, partners, strict=True)):
        partner = frames[ends[1]]
        for source in pair.other_frames if adjusts and partner.camera.wraps else ():
            index = frame_indices.setdefault((1, source.path), len(frames))
            if index == len(frames):
                frames.append(_read_unpaired_frame(source, partner, read_frame))
                entries.append((pair_index, index, []))
            if index >= paired_count:
                neighbors += [(end, index) for end in ends]
    coordinates = get_coordinates([frame.source for frame in frames])
    origin = find_local_origin(coordinates) if np.isfinite(coordinates).any() else None
    priors = [_build_prior(frame, origin) for frame in frames]
    keypoints = [
        None if f.rgb is None else detect_keypoints(f.rgb, f.camera, f.classes) for f in frames
    ]
    edges = _match_frames(keypoints, priors, neighbors)
    estimates, poses = refine_poses(priors, edges), {}
    if adjusts and any(frame.camera.wraps for frame in frames):
        poses = adjust_poses(estimates, [frame.date for frame in frames], keypoints, edges)
    views = [
        View(
            pair_index,
            index,
            frame.date,
            frame.camera,
            estimates[index],
            frame.classes,
            found,
            frame.rgb,
        )
        for pair_index, index, found in entries
        for frame in [frames[index]]
    ]
    return views, origin, poses


def build_record(
    change: TrackedChange,
    pairs: Sequence[SegmentPair],
    origin: Origin | None,
    change_id: str,
    crops: Sequence[str | None],
) -> LocatedChange:
    """Return a change's record, in WGS 84 if its frames have positions.

    Args:
        change: The change, in the segment's local axes.
        pairs: The segment's pairs.
        origin: The longitude and latitude of the axes' origin, or None.
        change_id: The record's id.
        crops: The paths of the earlier and the later crop.
    """
    track, cylinder = change.tracks[0], change.cylinder
    estimate = change.anchor[0].estimate
    longitude = latitude = error_m = None
    if origin and estimate.georeference_sigma_m is not None:
        position, sigma_m = np.array([cylinder.x, cylinder.y]), track.position_sigma_m
        if not estimate.is_oriented:  # it is somewhere on a circle around the camera
            position, sigma_m = (
                estimate.pose.position,
                math.dist(position, estimate.pose.position[:2]),
            )
        [(longitude, latitude)] = convert_from_local(position[None], origin).tolist()
        error_m = math.hypot(sigma_m, estimate.georeference_sigma_m)
    observations: dict[int, Observation] = {}
    for view, detection in (change.anchor, *change.observations):
        pair = pairs[view.pair_index]
        name0, name1 = (frame.name for frame in pair.frames)
        observation = Observation(
            f"{RESULTS_DIRECTORY}/{pair.name}", name0, name1, detection.preview_box
        )
        observations.setdefault(view.pair_index, observation)
    return LocatedChange(
        id=change_id,
        kind=change.kind,
        class_before=change.classes[0],
        class_after=change.classes[1],
        transient=change.is_transient,
        longitude=longitude,
        latitude=latitude,
        position_error_m=error_m,
        width_m=float(2 * cylinder.radius_m) if track.has_range else None,
        height_m=float(cylinder.top_z - cylinder.bottom_z) if track.has_range else None,
        confidence=change.confidence,
        observation_count=len(observations),
        crop_before=crops[0],
        crop_after=crops[1],
        observations=tuple(observations.values()),
    )


def _read_frame(path: str, camera: Camera) -> Photo | None:
    try:
        return read_photo(path, camera, _PHOTO_WIDTH_PX)
    except PanochangeError:  # it was readable when its pair was compared
        return None


def _read_unpaired_frame(source: DriveFrame, partner: _Frame, read_frame: _PhotoReader) -> _Frame:
    """Return a frame that has no result, with the camera and the excluded pixels of `partner`."""
    photo, classes = read_frame(source.path, partner.camera), partner.classes
    if classes is not None:
        classes = np.where(classes == NOT_COMPARED, classes, np.uint8(_UNKNOWN_STATIC_CLASS))
    rgb = reduce_image(photo.rgb, partner.camera) if photo else None
    return _Frame(source, 1, partner.camera, classes, rgb)


def _build_prior(frame: _Frame, origin: Origin | None) -> PosePrior:
    fix = frame.source.fix
    pose = origin and compute_pose(frame.source, origin)
    angles_deg = (angle or 0.0 for angle in (fix.heading_deg, fix.pitch_deg, fix.roll_deg))
    return PosePrior(
        pose or Pose.from_angles((0, 0, 0), *angles_deg),
        frame.date,
        has_position=pose is not None,
        has_heading=fix.heading_deg is not None,
        camera_height_m=fix.camera_height_m,
    )


def _list_neighbors(partners: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join each frame with the next of its drive, and with its own and the next pair's partner."""
    neighbors = list(partners)
    for previous, current in itertools.pairwise(partners):
        neighbors += [(previous[0], current[0]), (previous[1], current[1])]
        neighbors.append((previous[0], current[1]))
    return neighbors


def _match_frames(
    keypoints: Sequence[Keypoints | None],
    priors: Sequence[PosePrior],
    neighbors: Sequence[tuple[int, int]],
) -> Edges:
    edges: dict[tuple[int, int], RelativePose | None] = {}
    for first, second in neighbors:
        prior0, prior1 = priors[first], priors[second]
        distance_m = math.dist(prior0.pose.position[:2], prior1.pose.position[:2])
        is_far = prior0.has_position and prior1.has_position and distance_m > _MAX_EDGE_LENGTH_M
        if first == second or is_far or {(first, second), (second, first)} & edges.keys():
            continue
        keypoints0, keypoints1 = keypoints[first], keypoints[second]
        edges[first, second] = (
            estimate_relative_pose(keypoints0, keypoints1) if keypoints0 and keypoints1 else None
        )
    return edges


def _extract_crops(
    change: TrackedChange,
    views: Sequence[View],
    pairs: Sequence[SegmentPair],
    output_directory: Path,
    read_frame: _PhotoReader,
) -> list[np.ndarray]:
    """Return each date's crop: by projection into its clearest frame, or else from a preview."""
    anchor_view, detection = change.anchor
    crops = []
    for date in range(2):
        view = select_clearest_view(change, views, date)
        photo = view and read_frame(pairs[view.pair_index].frames[date].path, view.camera)
        if view and photo:
            box = compute_bounding_box(change.cylinder.project_outline(view), view.camera.wraps)
            crops.append(extract_crop(photo.rgb, box, view.camera.wraps))
        else:
            name = pairs[anchor_view.pair_index].name
            result = ChangeMap.load(output_directory / RESULTS_DIRECTORY / name)
            preview = (result.t0, result.t1)[date]
            crops.append(extract_crop(preview, detection.preview_box, result.camera.wraps))
    return crops
