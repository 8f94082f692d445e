"""Training samples: the correlation features of two labeled views, with their targets."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..geometry.camera import wrap_angle_deg
from ..images.alignment.warping import warp_image
from ..images.cropping import ImageBand
from ..images.features.encoder import Encoder, Encoding
from ..images.learned.correlation import (
    PIXELS_PER_CELL,
    compute_correlation_features,
)
from ..images.learned.method import build_posed_pair
from ..images.pair import AlignedPair, build_aligned_pair
from ..images.settings import get_default_width
from ..results.alignment import Alignment
from .views import LabeledView, find_hidden_pixels

# A dataset's mask outlines t1's objects where its own alignment has them, so that one is used.
_DATASET_YAW_TOLERANCE_DEG = 12
_CHANGED_DEPTH_WEIGHT = 8  # depth matters where an object is transferred to the other frame


@dataclass(frozen=True, eq=False)
class Sample:
    """One training pair on t0's grid, on the CPU.

    Attributes:
        features: The fields of `CorrelationFeatures`, in float16 except for the pixels.
        targets: uint8 (2, 2, h, w): for each date the changed share and the loss weight, times 255.
        geometry: float16 (2, 4, rows, cols): for each date the hidden share, the arctangent of the
            inverse depth, and the loss weight of each.
        is_union: Whether the label is one mask for the changes of both dates.
        is_matched: Whether the two views were recognized as one location.
        wraps: Whether the left and right edges join.
        source: A key of `loop.SOURCE_SHARES`.
    """

    features: tuple[np.ndarray, ...]
    targets: np.ndarray
    geometry: np.ndarray
    is_union: bool
    is_matched: bool
    wraps: bool
    source: str


class EncodedView(NamedTuple):
    """A labeled view and its features."""

    view: LabeledView
    encoding: Encoding


@dataclass(frozen=True)
class SampleBuilder:
    """Builds samples for one backbone, with epipolar features if `uses_pose` is set."""

    encoder: Encoder
    uses_pose: bool

    def encode(self, view: LabeledView, width: int | None = None) -> EncodedView:
        """Encode `view` at `width` pixels, or at the default width."""
        band = ImageBand(view.rgb, view.valid, view.camera)
        width = width or get_default_width(view.camera, view.valid.shape)
        [encoding] = self.encoder([band], [width])
        return EncodedView(view, encoding)

    def build_union_sample(self, first: EncodedView, second: EncodedView, source: str) -> Sample:
        """Return the sample of two aligned photos whose one mask is `first`'s."""
        pair = build_posed_pair(first.encoding, second.encoding)
        yaw_deg = wrap_angle_deg(second.view.pose.heading_deg - first.view.pose.heading_deg)
        yaw_error_deg = abs(wrap_angle_deg(pair.alignment.yaw_deg - yaw_deg))
        if pair.camera.wraps and yaw_error_deg < _DATASET_YAW_TOLERANCE_DEG:
            bands = [encoding.band for encoding in pair.encodings]
            aligned = build_aligned_pair(
                bands[0],
                bands[1],
                Alignment(yaw_deg, matched=pair.alignment.matched),
                pair.encodings,
            )
            pair = replace(aligned, pose=pair.pose)
        zeros = np.zeros(first.view.valid.shape, np.float32)
        labels = [first.view.changed, first.view.labeled, zeros, zeros, zeros + 0.2, zeros]
        return self._build_sample(pair, [labels, labels], source, is_union=True)

    def build_per_date_sample(self, first: EncodedView, second: EncodedView, source: str) -> Sample:
        """Return the sample of two views that each have labels in their own frame."""
        pair = build_posed_pair(first.encoding, second.encoding)
        baseline_m = np.linalg.norm(first.view.pose.position - second.view.pose.position)
        labels = []
        for view, other in ((first.view, second.view), (second.view, first.view)):
            has_geometry = np.full(view.valid.shape, view.has_geometry)
            hidden = find_hidden_pixels(view, other) if view.has_geometry else has_geometry
            changed = view.changed & ~hidden
            depth_angle = np.arctan(np.float32(baseline_m) / view.range_m)
            depth_weight = has_geometry * (1 + _CHANGED_DEPTH_WEIGHT * changed)
            labels.append([changed, view.labeled, hidden, depth_angle, has_geometry, depth_weight])
        return self._build_sample(pair, labels, source, is_union=False)

    def _build_sample(
        self, pair: AlignedPair, labels: list[list[np.ndarray]], source: str, is_union: bool
    ) -> Sample:
        """`labels` holds each date's maps in the order of `targets` and `geometry`."""
        rows, cols = pair.encodings[0].valid_share.shape

        def shrink(array: np.ndarray, scale: int = PIXELS_PER_CELL) -> np.ndarray:
            size = scale * cols, scale * rows
            return cv2.resize(array.astype(np.float32), size, interpolation=cv2.INTER_AREA)

        dates = [[shrink(array) for array in maps] for maps in labels]
        if not is_union:
            dates[1] = [warp_image(array, pair.alignment, pair.camera) for array in dates[1]]
        stacked = torch.from_numpy(np.array(dates))
        stacked[:, [1, 4, 5]] *= torch.from_numpy(shrink(pair.valid))
        geometry = torch.nn.functional.avg_pool2d(stacked[:, 2:], PIXELS_PER_CELL)
        *cells, pixels = compute_correlation_features(
            pair if self.uses_pose else replace(pair, pose=None)
        )
        features = tuple(
            tensor.contiguous().cpu().numpy() for tensor in (*(c.half() for c in cells), pixels)
        )
        targets = (255 * stacked[:, :2]).round().byte().numpy()
        return Sample(
            features,
            targets,
            geometry.half().numpy(),
            is_union,
            pair.alignment.matched,
            pair.camera.wraps,
            source,
        )
