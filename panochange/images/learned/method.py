"""The methods `accurate` and `fast`: a frozen backbone and a small trained head."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from ...devices import select_device
from ...errors import PanochangeError
from ...geometry.camera import Camera, Shape
from ...geometry.raster import resize_image
from ...io.weights import load_weights
from ..alignment.ego_vehicle import mask_ego_vehicle
from ..alignment.relative_pose import estimate_pose_and_alignment
from ..cropping import FORMAT_1_BOTTOM_DEG, get_compared_band
from ..features.backbones import DinoBackbone, MobileNetBackbone
from ..features.encoder import Encoder, Encoding
from ..features.projection import load_feature_projection
from ..methods import ImagePrediction
from ..pair import AlignedPair, build_aligned_pair
from ..registration import apply_known_yaw, register_encodings
from ..settings import Settings, get_default_width, get_weights_path
from .correlation import (
    LOCAL_CHANNELS,
    PIXELS_PER_CELL,
    STATISTICS_PER_LAYER,
    CorrelationFeatures,
    compute_correlation_features,
    resize_pair,
)
from .network import ARCHITECTURES, LOCAL_ARCHITECTURE, RECEPTIVE_RADIUS_CELLS, ChangeHead
from .transfer import transfer_objects
from .verification import suppress_static_objects

_BACKBONES: dict[str, type[DinoBackbone | MobileNetBackbone]] = {
    "accurate": DinoBackbone,
    "fast": MobileNetBackbone,
}
_MULTISCALE_WIDTH_RATIO = 1.25  # above this multiple of the default width, both are used
_IDENTICAL_COSINE = 0.998  # only a copy of the same pixels reaches it
_MAX_DEPTH_ANGLE_RAD = 1.3
# Training on long baselines leaves the head underconfident at short ones. These are two values of
# `RelativePose.inverse_depth`, and the bias at each; chosen on TSUNAMI and the GSV thumbnails.
_BIAS_INVERSE_DEPTHS, _LOGIT_BIASES = (0.2, 0.28), (0.7, 0.0)
_MAX_DEPTH_RATIO = 5.0  # an object is at most this many times nearer than the near inliers


def load_encoder(settings: Settings, path: Path) -> Encoder:
    """Return the backbone of `settings.method`, with the projection in the weights at `path`."""
    backbone = _BACKBONES[settings.method](select_device(settings.device), settings.models)
    return Encoder(backbone, load_feature_projection(backbone, path))


def load_head(path: Path) -> tuple[ChangeHead, tuple[str, ...]]:
    """Return the head in the weights at `path`, and the fingerprints of its training pairs."""
    tensors, metadata = load_weights(path)
    try:
        head = ChangeHead(ARCHITECTURES[metadata.get("architecture", LOCAL_ARCHITECTURE.name)])
        head.load_state_dict({key: tensors[f"head.{key}"] for key in head.state_dict()})
        return head, tuple(metadata["trained_on"])
    except (KeyError, RuntimeError) as error:
        raise PanochangeError(f"{path}: does not hold a complete model; train it again") from error


def build_posed_pair(
    encoding0: Encoding, encoding1: Encoding, *, align: bool = True, yaw_deg: float | None = None
) -> AlignedPair:
    """Estimate the relative pose, and build the pair; see `ImageMethod.build_pair`."""
    camera = encoding0.band.camera
    pose, alignment = estimate_pose_and_alignment(encoding0, encoding1, yaw_deg if align else 0.0)
    if yaw_deg is not None:
        alignment = apply_known_yaw(alignment, camera, yaw_deg)
    if not align:
        alignment = replace(alignment, yaw_deg=0.0, pitch_deg=0.0, roll_deg=0.0, homography=None)
    encodings = mask_ego_vehicle(encoding0, encoding1, alignment.yaw_deg)
    pair = build_aligned_pair(encodings[0].band, encodings[1].band, alignment, encodings)
    return replace(pair, pose=pose)


class LearnedMethod:
    """The `ImageMethod` for the weights that `settings` selects."""

    threshold = 0.5

    def __init__(self, settings: Settings):
        path = get_weights_path(settings)
        head, self.trained_on = load_head(path)
        self.encoder = load_encoder(settings, path)
        self._head = head.to(self.encoder.backbone.device).eval()
        self._uses_pose = head.architecture.uses_pose

    def get_compared_band(self, camera: Camera) -> Camera:
        """Return the band of `camera` that the weights were trained on."""
        if self._uses_pose:
            return get_compared_band(camera)
        return get_compared_band(camera, FORMAT_1_BOTTOM_DEG)

    def get_default_width(self, camera: Camera, shape: Shape) -> int:
        """Return the encoder's input width in pixels for a band of `camera` and `shape`."""
        return get_default_width(camera, shape)

    def build_pair(
        self, encoding0: Encoding, encoding1: Encoding, *, align: bool, yaw_deg: float | None
    ) -> AlignedPair:
        """See `ImageMethod.build_pair`."""
        build = build_posed_pair if self._uses_pose else register_encodings
        return build(encoding0, encoding1, align=align, yaw_deg=yaw_deg)

    def predict(self, pair: AlignedPair) -> ImagePrediction:
        """Return the change probabilities of `pair`."""
        features = compute_correlation_features(pair)
        logits, geometry = self._run_head(pair, features)
        band, cols = pair.encodings[0].band, features.similarity.shape[-1]
        default_width = get_default_width(band.camera, band.valid.shape)
        if cols * self.encoder.backbone.cell_size > _MULTISCALE_WIDTH_RATIO * default_width:
            # With small cells the receptive field covers only a part of a building.
            encodings = self.encoder([e.band for e in pair.encodings], [default_width] * 2)
            coarse_pair = replace(pair, encodings=tuple(encodings))
            coarse, _ = self._run_head(coarse_pair, compute_correlation_features(coarse_pair))
            logits = np.maximum(logits, [resize_image(date, logits.shape[1:]) for date in coarse])

        deepest = features.similarity[:, LOCAL_CHANNELS - STATISTICS_PER_LAYER :].cpu().numpy()
        stages = {
            "Distance at the same position": 1 - deepest[0, 0],
            "Distance to the best nearby match": 1 - deepest[:, 2].min(0),
        }
        kernel_size = 3 if logits.shape[-1] == cols * PIXELS_PER_CELL else 5

        def to_probability(values: np.ndarray) -> np.ndarray:
            return torch.from_numpy(cv2.medianBlur(values, kernel_size)).sigmoid().numpy()

        if not pair.pose:
            return ImagePrediction(to_probability(_merge_dates(*logits)), stages)
        inverse_depth = np.tan(geometry[:, 1].clip(0, _MAX_DEPTH_ANGLE_RAD))
        if pair.pose.has_baseline:
            # The matches bound the parallax, which the head overestimates at a short baseline.
            inverse_depth = inverse_depth.clip(max=_MAX_DEPTH_RATIO * pair.pose.inverse_depth)
            logits += np.float32(
                np.interp(pair.pose.inverse_depth, _BIAS_INVERSE_DEPTHS, _LOGIT_BIASES)
            )
            logits = suppress_static_objects(logits, inverse_depth, pair)
        else:
            inverse_depth = np.zeros_like(inverse_depth)
        logits1, displacement = transfer_objects(
            logits[1], resize_image(inverse_depth[1], logits.shape[1:]), pair
        )
        return ImagePrediction(
            to_probability(_merge_dates(logits[0], logits1)),
            stages | {"Baseline over range": inverse_depth[0]},
            np.stack([to_probability(date) for date in logits]),
            resize_image(geometry[0, 0], logits.shape[1:]) < 0,
            displacement,
        )

    @torch.no_grad()
    def _run_head(
        self, pair: AlignedPair, features: CorrelationFeatures
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each date's change logits (2, h, w) and geometry (2, channels, rows, cols)."""
        cols = features.similarity.shape[-1]
        margin = min(RECEPTIVE_RADIUS_CELLS, cols) * pair.camera.wraps

        def pad_seam(maps: torch.Tensor) -> torch.Tensor:
            padding = margin * maps.shape[-1] // cols
            return functional.pad(maps, (padding, padding, 0, 0), "circular")[None]

        def crop_seam(batch: torch.Tensor) -> torch.Tensor:
            scale = batch.shape[-1] // (cols + 2 * margin)
            return batch[0].narrow(-1, margin * scale, cols * scale)

        batch = CorrelationFeatures(*map(pad_seam, features))
        logits, geometry = self._head(batch)
        logits = self._head.refiner.refine_candidates(logits, batch.pixels)
        if pair.valid.shape[1] > 2 * features.pixels.shape[-1]:
            pixels = pad_seam(resize_pair(pair, 2 * PIXELS_PER_CELL))
            logits = self._head.refiner.refine_candidates(logits, pixels)
        logits = crop_seam(logits)
        cosines = features.similarity[0, :LOCAL_CHANNELS:STATISTICS_PER_LAYER]
        differs = functional.max_pool2d(
            (cosines.amin(0) < _IDENTICAL_COSINE)[None].float(), 3, 1, 1
        )
        is_identical = functional.interpolate(differs[None], logits.shape[1:])[0] == 0
        logits = logits.masked_fill(is_identical, -30)
        return logits.contiguous().cpu().numpy(), crop_seam(geometry).contiguous().cpu().numpy()


def _merge_dates(logits0: np.ndarray, logits1: np.ndarray) -> np.ndarray:
    """Return the logit of a change at either date."""
    return torch.logaddexp(torch.from_numpy(logits0), torch.from_numpy(logits1)).numpy()
