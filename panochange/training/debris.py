"""Fitting of the debris classifier on boxes in TSUNAMI, against CamVid and the cleared streets."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ..devices import select_device
from ..errors import PanochangeError
from ..geometry.camera import Camera
from ..images.cropping import ImageBand
from ..images.debris import DebrisClassifier
from ..images.features.backbones import DinoBackbone, MobileNetBackbone
from ..images.features.encoder import Encoder, compute_cell_coverage
from ..images.features.projection import load_feature_projection
from ..images.reading import read_photo
from ..io.atomic import StrPath, check_output_path
from ..io.images import IMAGE_SUFFIXES
from ..io.weights import save_weights
from ..progress import track_progress
from .augmentation import augment_lighting
from .debris_boxes import (
    DEBRIS_BOXES,
    IMAGE_SHAPE,
    OTHER_BOXES,
    SKYLINE_BOX,
    VALIDATION_DEBRIS_BOXES,
    Box,
)

_CAMVID_IMAGE_COUNT = 60
_CAMVID_WIDTHS = (224, 336)  # at which objects are as small as in a panorama
_MIN_BOX_COVERAGE = 0.7  # of a cell that takes a box's label
_DEBRIS_WEIGHT = 0.4  # of all debris cells together, relative to all other cells
_WEIGHT_DECAY = 2e-3
_WARM_WHITE_BALANCE = (1.1, 1.0, 0.85)  # TSUNAMI's images have a blue cast


class _View(NamedTuple):
    """An image, its (H, W) bool masks of debris and of other objects, and its encoder width."""

    rgb: np.ndarray
    debris: np.ndarray
    other: np.ndarray
    width: int


def train_debris_classifier(
    root: StrPath,
    output_path: StrPath,
    *,
    seed: int = 0,
    device: str = "auto",
    models: StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, dict[str, float]]:
    """Fit a logistic regression on each backbone's appearance features, and write them.

    Args:
        root: The directory that holds `pcd/TSUNAMI` and `camvid`.
        output_path: The weights file to write.
        seed: Seeds the augmentation.
        device: A torch device name.
        models: A directory of pretrained backbones, used instead of the hub.
        overwrite: Whether an existing file may be replaced.

    Returns:
        For each backbone, the recall of the validation boxes' cells, and the false positive rate
        on their images' skylines and on CamVid's `test` split.
    """
    check_output_path(output_path, overwrite)
    training_views = list(_generate_training_views(Path(root), np.random.default_rng(seed)))
    validation_views = [
        *(_read_labeled_view(Path(root), *item) for item in VALIDATION_DEBRIS_BOXES.items()),
        *_generate_camvid_views(Path(root), "test", _CAMVID_IMAGE_COUNT // 4),
    ]
    tensors: dict[str, torch.Tensor] = {}
    scores = {}
    for backbone_type in (DinoBackbone, MobileNetBackbone):
        backbone = backbone_type(select_device(device), models)
        encoder = Encoder(backbone, load_feature_projection(backbone))
        classifier = fit_debris_classifier(*_encode_labeled_cells(encoder, training_views))
        tensors |= classifier.get_tensors(backbone.name)
        debris, other = _encode_labeled_cells(encoder, validation_views)
        scores[backbone.name] = {
            "recall": float((classifier.predict(debris) > 0.5).mean()),
            "false_positive_rate": float((classifier.predict(other) > 0.5).mean()),
        }
    metadata = {"method": "debris", "data": "TSUNAMI, CamVid train", "seed": seed}
    save_weights(output_path, tensors, metadata | {"validation": scores}, overwrite)
    return scores


def fit_debris_classifier(debris: torch.Tensor, other: torch.Tensor) -> DebrisClassifier:
    """Return the logistic regression that separates two sets of (N, channels) features."""
    weight = torch.zeros(debris.shape[1], requires_grad=True)
    bias = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        loss = _DEBRIS_WEIGHT * functional.softplus(-(debris @ weight + bias)).mean()
        loss = loss + functional.softplus(other @ weight + bias).mean()
        loss = loss + _WEIGHT_DECAY * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return DebrisClassifier(weight.detach(), bias.detach())


def _generate_training_views(root: Path, rng: np.random.Generator) -> Iterator[_View]:
    def augment(view: _View, width: int) -> _View:
        gains = np.divide(_WARM_WHITE_BALANCE, view.rgb.mean((0, 1))) * rng.uniform(110, 150)
        rgb = augment_lighting((view.rgb * gains).clip(0, 255).astype(np.uint8), rng)
        rgb, debris, other = (np.ascontiguousarray(a[:, ::-1]) for a in (rgb, *view[1:3]))
        return _View(rgb, debris, other, width)

    for index, (pair_id, boxes) in enumerate(DEBRIS_BOXES.items()):
        yield (view := _read_labeled_view(root, pair_id, boxes))
        yield augment(view, 1024 if index % 2 else 1400)
        if pair_id != 15:  # the only one that was not cleared by the time of its `t0` image
            cleared = _create_negative_view(root / f"pcd/TSUNAMI/t0/{pair_id:08d}.jpg", 1024)
            yield augment(cleared, 1024) if index % 2 else cleared
    yield from _generate_camvid_views(root, "train", _CAMVID_IMAGE_COUNT)


def _read_labeled_view(root: Path, pair_id: int, debris_boxes: Iterable[Box]) -> _View:
    rgb = read_photo(root / f"pcd/TSUNAMI/t1/{pair_id:08d}.jpg").rgb
    other_boxes = SKYLINE_BOX, *OTHER_BOXES.get(pair_id, ())
    return _View(rgb, _rasterize_boxes(debris_boxes), _rasterize_boxes(other_boxes), IMAGE_SHAPE[1])


def _generate_camvid_views(root: Path, split: str, count: int) -> Iterator[_View]:
    directory = root / "camvid" / split
    paths = sorted(p for p in directory.glob("[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        raise PanochangeError(f"{directory}: has no images; name the directory that holds camvid")
    for index, path in enumerate(paths[:: max(1, len(paths) // count)]):
        yield _create_negative_view(path, _CAMVID_WIDTHS[index % len(_CAMVID_WIDTHS)])


def _create_negative_view(path: Path, width: int) -> _View:
    rgb = read_photo(path).rgb
    return _View(rgb, np.zeros(rgb.shape[:2], bool), np.ones(rgb.shape[:2], bool), width)


def _rasterize_boxes(boxes: Iterable[Box]) -> np.ndarray:
    mask = np.zeros(IMAGE_SHAPE, bool)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = True
    return mask


def _encode_labeled_cells(
    encoder: Encoder, views: list[_View]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (N, channels) appearance of the debris cells and of the other labeled cells."""
    debris: list[torch.Tensor] = []
    other: list[torch.Tensor] = []
    for view in track_progress(views, f"Encoding: {encoder.backbone.name}"):
        camera = Camera.from_perspective(view.rgb.shape)
        [encoding] = encoder([ImageBand(view.rgb, np.ones_like(view.other), camera)], [view.width])
        for cells, mask in ((debris, view.debris), (other, view.other)):
            coverage = compute_cell_coverage(mask, *encoding.valid_share.shape)
            cells.append(
                encoding.appearance.float().cpu()[torch.from_numpy(coverage > _MIN_BOX_COVERAGE)]
            )
    return torch.cat(debris), torch.cat(other)
