"""One scene, read and registered once, with the pixels and objects that are scored."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..clouds.io.reading import read_cloud_pair
from ..clouds.registration import OffsetError
from ..datasets.shrec import SceneFiles
from ..io.images import GroundTruth
from ..labels import ObjectLabel
from ..objects.classify import classify_scene
from ..objects.lists import ObjectList
from ..objects.methods import ObjectMethod, TrainedObjectMethod
from ..objects.scene import IndexedScene
from ..pipelines.fusion import PosedPhotoPair
from ..pipelines.rasterization import rasterize_point_labels
from ..results.alignment import Alignment
from ..results.change_map import ChangeMap
from .image_pairs import Predictor
from .object_map import ObjectMap
from .sample_results import ObjectResult, Prediction, SampleResult, score_prediction
from .viewpoints import render_photo_viewpoint, select_viewpoints

if TYPE_CHECKING:
    from ..images.detector import Detector

logger = logging.getLogger(__name__)


class SceneEvaluator:
    """Scores any kind of method on one scene.

    With photos, every pixel of the earlier photo is scored. Without, the scored pixels are those of
    the objects, concatenated over all viewpoints.

    Args:
        files: The scene's files.
        objects: The objects for the methods. Those labeled `unknown` are not scored.
        subset: The subset name of the results.
        color: If false, the clouds' color is discarded.
    """

    def __init__(self, files: SceneFiles, objects: ObjectList, subset: str, color: bool) -> None:
        self.files, self.objects, self._subset = files, objects, subset
        self._true_labels = objects.labels or []
        self._scene = _load_registered_scene(files, color)
        self._positions = self._scene.clouds[0].from_file_units(objects.xyz)
        self._poses = [
            replace(pose, position=cloud.from_file_units(pose.position))
            for pose, cloud in zip(files.poses, self._scene.clouds, strict=False)
        ]
        truth = files.photos.read_ground_truth() if files.photos else None
        if truth:
            pose, shape = self._poses[0], truth.changed.shape
            self._viewpoints = [render_photo_viewpoint(self._scene, self._positions, pose, shape)]
        else:
            self._viewpoints = list(select_viewpoints(self._scene, self._positions))
        maps = [viewpoint.object_map for viewpoint in self._viewpoints]
        self._scored_masks = [(item.object_index >= 0) | bool(truth) for item in maps]
        self._object_map = ObjectMap(
            self._concatenate((item.object_index for item in maps), np.int32),
            self._concatenate((item.depth_change for item in maps), np.uint8),
        )
        if truth is None:
            changed = self._object_map.rasterize_labels(self._true_labels).mask
            truth = GroundTruth(changed, np.ones_like(changed))
        self._shape = truth.changed.shape
        self._truth = GroundTruth(truth.changed.ravel(), truth.valid.ravel())

    def score_baseline(self) -> SampleResult:
        """Score the prediction that every pixel changed."""
        return self._score_map(Prediction.from_mask(np.ones(self._shape, bool)))

    def score_on_photos(self, predict: Predictor) -> SampleResult:
        """Score an image method, or saved masks, on the scene's photos."""
        assert self.files.photos
        return self._score_map(predict(self.files.photos, self._shape))

    def score_on_renderings(self, detector: Detector) -> SampleResult:
        """Score an image method on panoramas that are rendered from the clouds."""
        from ..images.reading import Photo

        start_time = time.perf_counter()
        photo_pairs = (
            [Photo(item.rgb, item.valid, item.camera) for item in viewpoint.panoramas]
            for viewpoint in self._viewpoints
        )
        changes = [detector(photo0, photo1) for photo0, photo1 in photo_pairs]
        return self._score_map(self._merge_change_maps(changes, start_time))

    def score_point_method(self, method: str) -> SampleResult:
        """Score the point method with the name `method`."""
        start_time, pair = time.perf_counter(), self._scene.pair
        labels = pair.label_points(method)
        changes = [
            rasterize_point_labels(
                labels, item.panoramas, pair.threshold_m, method, Alignment(), {}
            )
            for item in self._viewpoints
        ]
        return self._score_map(self._merge_change_maps(changes, start_time), use_depth=True)

    def score_object_method(self, method: ObjectMethod, with_photos: bool) -> SampleResult:
        """Score an object method. The scene is a training sample if any scored object is."""
        if with_photos and (photos := self.files.photos):
            photo_pairs = [PosedPhotoPair(photos.t0, photos.t1, *self._poses)]
            method = partial(method, photo_pairs=photo_pairs)  # type: ignore[call-arg]
        start_time = time.perf_counter()
        labels = [row.classification for row in classify_scene(self._scene, self.objects, method)]
        duration_s = time.perf_counter() - start_time
        is_training = np.zeros(len(labels), bool)
        if isinstance(method, TrainedObjectMethod):
            is_training = method.find_training_objects(self._scene, self._positions)
        is_scored = np.array(self._true_labels) != ObjectLabel.UNKNOWN
        # Unscored training objects must not contribute pixels either.
        result = self.score_labels(np.where(is_training & ~is_scored, "unknown", labels).tolist())
        is_training_sample = bool((is_training & is_scored).any())
        return replace(result, duration_s=duration_s, is_training_sample=is_training_sample)

    def score_labels(self, labels: Sequence[str]) -> SampleResult:
        """Score one label per object, and the mask that is derived from the labels."""
        return self._build_result(self._object_map.rasterize_labels(labels), labels)

    def _score_map(self, prediction: Prediction, use_depth: bool = False) -> SampleResult:
        prediction = prediction.map_arrays(np.ravel)
        labels = self._object_map.derive_labels(prediction, len(self.objects), use_depth)
        return self._build_result(prediction, labels)

    def _build_result(self, prediction: Prediction, labels: Sequence[str]) -> SampleResult:
        rows = zip(self.objects.names, self._true_labels, labels, strict=True)
        objects = tuple(ObjectResult(*row) for row in rows if row[1] != ObjectLabel.UNKNOWN)
        result = score_prediction(self.files.name, self._subset, prediction, self._truth)
        return replace(result, objects=objects)

    def _merge_change_maps(self, changes: Sequence[ChangeMap], start_time: float) -> Prediction:
        duration_s = time.perf_counter() - start_time
        parts = list(map(Prediction.from_change_map, changes))
        return Prediction(
            self._concatenate((part.score for part in parts), np.float32),
            self._concatenate((part.mask for part in parts), bool),
            self._concatenate((part.valid for part in parts), bool),
            changes[0].threshold if changes else None,
            self._concatenate((part.kind_index for part in parts), np.uint8),
            duration_s,
        )

    def _concatenate(self, images: Iterable[np.ndarray | None], dtype: type) -> np.ndarray:
        """Return the scored pixels of one image per viewpoint, as one flat array."""
        pairs = zip(images, self._scored_masks, strict=True)
        return np.concatenate([np.zeros(0, dtype), *(np.asarray(a)[mask] for a, mask in pairs)])


def _load_registered_scene(files: SceneFiles, color: bool) -> IndexedScene:
    """Read, register and index both clouds. An offset that `detect` would report is removed."""
    clouds = read_cloud_pair(files.t0, files.t1, files.up, unit=files.unit)
    cloud0, cloud1 = (cloud if color else replace(cloud, rgb=None) for cloud in clouds)
    scene = IndexedScene(cloud0, cloud1)
    try:
        _ = scene.pair.scans  # shared by all methods, so not part of any method's time
    except OffsetError as error:
        logger.info("%s: removing an offset of %.2f m", files.t1, np.linalg.norm(error.offset_m))
        scene = IndexedScene(cloud0, cloud1, offset_m=error.offset_m)
        _ = scene.pair.scans
    return scene
