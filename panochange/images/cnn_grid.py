"""Sakurada and Okatani's method (BMVC 2015), with one function for each stage."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..devices import create_autocast_context, select_device
from ..errors import PanochangeError
from ..geometry.camera import Shape
from ..geometry.raster import merge_labels_across_seam, resize_image, resize_nearest
from ..io.atomic import StrPath
from ..labels import CLASSES
from .cropping import get_compared_band
from .features.backbones import DinoBackbone
from .features.encoder import Encoder
from .features.pretrained import load_alexnet, load_pretrained, normalize_imagenet
from .features.projection import load_feature_projection
from .methods import ImagePrediction
from .pair import AlignedPair
from .registration import register_encodings
from .settings import Settings, get_default_width

# The number of modules in each network's `features` up to and including a pooling layer.
_LAYER_DEPTHS = {
    "vgg16": {"pool1": 5, "pool2": 10, "pool3": 17, "pool4": 24, "pool5": 31},
    "alexnet": {"pool1": 3, "pool2": 6, "pool5": 13},
}
# The thresholds of the best F1 on TSUNAMI, from benchmarks/cnn_grid.py. AlexNet has none.
_THRESHOLDS = {"vgg16": {"pool1": 0.81, "pool2": 1.0, "pool3": 1.11, "pool4": 1.07, "pool5": 0.96}}
_STRIDE_PX = 32  # of pool5: the input is a multiple of it, and is padded by it across the seam
_SUPERPIXEL_MARGIN_PX = 8


def load_network(
    name: str = "vgg16", layer: str = "pool5", models: StrPath | None = None
) -> torch.nn.Module:
    """Return a pretrained network, truncated after a pooling layer.

    Args:
        name: "vgg16" or "alexnet".
        layer: The name of the pooling layer.
        models: A directory of pretrained backbones, to use instead of the hub.
    """
    if layer not in _LAYER_DEPTHS.get(name, ()):
        choices = "; ".join(f"{key} has {', '.join(keys)}" for key, keys in _LAYER_DEPTHS.items())
        raise PanochangeError(f"`network` {name!r} has no `layer` {layer!r}: {choices}")
    model = load_alexnet(models) if name == "alexnet" else load_pretrained("vgg16.tv_in1k", models)
    modules = list(model.get_submodule("features").children())[: _LAYER_DEPTHS[name][layer]]
    return torch.nn.Sequential(*modules).to(memory_format=torch.channels_last)


@torch.no_grad()
def grid_features(network: torch.nn.Module, rgb: np.ndarray, wraps: bool = False) -> np.ndarray:
    """Return the (rows, columns, channels) unit feature vectors of an image's grid cells.

    Args:
        network: The result of `load_network`.
        rgb: (H, W, 3) uint8.
        wraps: Whether the last column is adjacent to the first.
    """
    device, margin = next(network.parameters()).device, _STRIDE_PX * wraps
    padded = np.pad(rgb, ((0, 0), (margin, margin), (0, 0)), mode="wrap")
    with create_autocast_context(device):
        features = network(normalize_imagenet(padded[None], device))[0].float()
    margin_cells = round(margin * features.shape[2] / padded.shape[1])
    features = features[..., margin_cells : features.shape[2] - margin_cells]
    return functional.normalize(features, dim=0).permute(1, 2, 0).cpu().numpy()


def grid_distance(features0: np.ndarray, features1: np.ndarray, shape: Shape) -> np.ndarray:
    """Equation 1: return the Euclidean distance of two `grid_features`, enlarged to `shape`."""
    return resize_nearest(np.linalg.norm(features0 - features1, axis=2), shape)


def superpixels(rgb: np.ndarray, wraps: bool = False, scale: float = 200) -> np.ndarray:
    """Return the (H, W) labels of Felzenszwalb and Huttenlocher's segmentation.

    Args:
        rgb: (H, W, 3) uint8.
        wraps: Whether to join segments across the seam.
        scale: Higher values give larger segments.
    """
    from skimage.segmentation import felzenszwalb

    margin = _SUPERPIXEL_MARGIN_PX * wraps
    padded = np.pad(rgb, ((0, 0), (0, margin), (0, 0)), mode="wrap")
    labels = felzenszwalb(padded, scale=scale, sigma=0.5, min_size=50)
    if not wraps:
        return labels
    # A segment that extends into the padding is joined to the one that it overlaps most.
    padding, start = labels[:, -margin:].ravel(), labels[:, :margin].ravel()
    left = np.intersect1d(padding, labels[:, -margin - 1])
    right = np.array([np.bincount(start[padding == label]).argmax() for label in left], int)
    return merge_labels_across_seam(labels, left, right)[labels[:, :-margin]]


def superpixel_maximum(distance: np.ndarray, *segmentations: np.ndarray) -> np.ndarray:
    """Equation 2: return the mean distance in each superpixel, maximized over the dates.

    Args:
        distance: (H, W), from `grid_distance`.
        segmentations: The (H, W) `superpixels` of each date.
    """

    def average_over_segments(labels: np.ndarray) -> np.ndarray:
        sums, counts = np.bincount(labels.ravel(), distance.ravel()), np.bincount(labels.ravel())
        return (sums / counts.clip(min=1))[labels]

    return np.maximum.reduce(list(map(average_over_segments, segmentations))).astype(np.float32)


def sky_and_ground(
    classes0: np.ndarray, classes1: np.ndarray, t_sky: float = 0.2, t_ground: float = 0.8
) -> np.ndarray:
    """Equation 3's condition: return the (H, W) pixels that are sky or ground at both dates.

    Args:
        classes0: (H, W, len(CLASSES)) probabilities at t0.
        classes1: The same at t1.
        t_sky: The probability of sky that both must exceed.
        t_ground: The same of ground.
    """
    both = np.minimum(classes0, classes1)
    is_sky = both[..., CLASSES.index("sky")] > t_sky
    return is_sky | (both[..., CLASSES.index("ground")] > t_ground)


class CnnGrid:
    """The three stages as an `ImageMethod`."""

    trained_on: tuple[str, ...] = ()
    get_compared_band = staticmethod(get_compared_band)
    get_default_width = staticmethod(get_default_width)
    build_pair = staticmethod(register_encodings)

    def __init__(self, settings: Settings):
        self._settings: Any = settings  # its cnn-grid fields are not None
        network, layer = str(settings.network), str(settings.layer)
        if network in _LAYER_DEPTHS.keys() - _THRESHOLDS and settings.threshold is None:
            raise PanochangeError(
                f"`network` {network} has no calibrated threshold; set `threshold`, "
                "which `panochange evaluate` can select out of fold on labeled pairs"
            )
        device = select_device(settings.device)
        self._network = load_network(network, layer, settings.models).to(device)
        backbone = DinoBackbone(device, settings.models)
        self.encoder = Encoder(backbone, load_feature_projection(backbone))
        self.threshold = (
            _THRESHOLDS[network][layer] if settings.threshold is None else settings.threshold
        )

    def predict(self, pair: AlignedPair) -> ImagePrediction:
        settings, (height, width) = self._settings, pair.valid.shape
        scale = (settings.width or get_default_width(pair.camera, (height, width))) / width
        shape = tuple(
            _STRIDE_PX * max(2, round(side * scale / _STRIDE_PX)) for side in (height, width)
        )
        wraps, valid = pair.camera.wraps, resize_nearest(pair.valid, shape)
        images = [
            resize_image(rgb, shape) * valid[..., None] for rgb in (pair.rgb0, pair.warped_rgb1)
        ]
        features0, features1 = (grid_features(self._network, rgb, wraps) for rgb in images)
        distance = grid_distance(features0, features1, shape)
        with ThreadPoolExecutor(2) as pool:
            segmented = superpixel_maximum(distance, *pool.map(superpixels, images, (wraps, wraps)))
        before, after = pair.compute_class_probabilities(shape[1])
        suppressed = sky_and_ground(before, after, settings.t_sky, settings.t_ground)
        suppressed = resize_nearest(suppressed, shape)
        stages = {
            f"Grid distance ({settings.layer})": distance,
            "Superpixel maximum": segmented,
            "Sky and ground at both dates": suppressed,
        }
        return ImagePrediction(segmented * ~suppressed, stages)
