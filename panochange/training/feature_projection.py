"""Fitting of each backbone's feature projection and semantic classifier on CamVid."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional

from ..devices import select_device
from ..errors import PanochangeError
from ..geometry.raster import resize_image
from ..images.alignment.descriptors import subtract_local_mean
from ..images.features.backbones import Backbone, DinoBackbone, MobileNetBackbone
from ..images.features.projection import (
    APPEARANCE_CHANNELS,
    DESCRIPTOR_CHANNELS,
    FeatureProjection,
    serialize_feature_projection,
)
from ..images.reading import read_photo
from ..io.atomic import StrPath, check_output_path
from ..io.images import IMAGE_SUFFIXES, open_image
from ..io.weights import save_weights
from ..labels import CLASSES
from ..progress import track_progress
from .augmentation import augment_lighting

# Our class for each CamVid label: its poles, signs and fences are furniture, its cyclists people.
_CAMVID_CLASSES = (
    "sky building furniture ground ground vegetation furniture furniture vehicle person person"
)
_GRID_SHAPES = ((12, 16), (18, 24), (12, 16), (24, 32))  # small, as objects are in a panorama
_STEP_COUNT, _BATCH_SIZE, _STRIP_COUNT = 600, 2048, 30


def train_feature_projection(
    root: StrPath,
    output_path: StrPath,
    *,
    seed: int = 0,
    device: str = "auto",
    models: StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, dict[str, float]]:
    """Fit the projections on CamVid's `train` split, and write them.

    Args:
        root: The CamVid directory, with `train`, `test` and their `annot` directories.
        output_path: The weights file to write.
        seed: Seeds the augmentation and the batches.
        device: A torch device name.
        models: A directory of pretrained backbones, used instead of the hub.
        overwrite: Whether an existing file may be replaced.

    Returns:
        For each backbone, the IoU of each class on `test`.
    """
    check_output_path(output_path, overwrite)
    train, test = (list_camvid_files(Path(root), split) for split in ("train", "test"))
    tensors: dict[str, torch.Tensor] = {}
    scores = {}
    for backbone_type in (DinoBackbone, MobileNetBackbone):
        backbone = backbone_type(select_device(device), models)
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        projection = _fit_projection(backbone, *_encode_labeled_cells(backbone, train, rng))
        photos = [photo for photo, _ in train]
        projection.descriptor_basis = _fit_descriptor_basis(backbone, projection, photos, rng)
        tensors |= serialize_feature_projection(projection, backbone)
        features, shares = _encode_labeled_cells(backbone, test, None)
        predicted, expected = (
            functional.one_hot(x.argmax(1), len(CLASSES))
            for x in (projection(features).class_logits, shares)
        )
        ious = (predicted & expected).sum(0) / (predicted | expected).sum(0)
        scores[backbone.name] = dict(zip(CLASSES, ious.tolist(), strict=True))
    metadata = {"method": "classes", "data": "CamVid train", "seed": seed, "test_iou": scores}
    save_weights(output_path, tensors, metadata, overwrite)
    return scores


def list_camvid_files(root: Path, split: str) -> list[tuple[Path, Path]]:
    """Return the photo and the label image of each frame in a `split` of CamVid at `root`."""
    photos = sorted(p for p in root.glob(f"{split}/[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES)
    if not photos:
        raise PanochangeError(f"{root}: has no images in {split}/; name the directory of CamVid")
    return [(photo, root / f"{split}annot" / f"{photo.stem}.png") for photo in photos]


def read_camvid_labels(path: Path) -> np.ndarray:
    """Return the uint8 (H, W) label values in the CamVid label image at `path`."""
    with open_image(path) as image:
        return np.asarray(image)


def _encode_labeled_cells(
    backbone: Backbone, files: Sequence[tuple[Path, Path]], rng: np.random.Generator | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each labeled cell's features, and the share of each class in it."""
    one_hot = np.zeros((256, len(CLASSES)), np.float32)
    for label, name in enumerate(_CAMVID_CLASSES.split()):
        one_hot[label, CLASSES.index(name)] = 1
    features, shares = [], []
    for index, (photo, labels) in enumerate(track_progress(files, f"Encoding: {backbone.name}")):
        rows, cols = _GRID_SHAPES[index % len(_GRID_SHAPES)]
        size = cols * backbone.cell_size, rows * backbone.cell_size
        rgb = cv2.resize(read_photo(photo).rgb, size, interpolation=cv2.INTER_AREA)
        if rng and rng.random() < 0.6:
            rgb = augment_lighting(rgb, rng)
        pixels = torch.from_numpy(one_hot[read_camvid_labels(labels)]).permute(2, 0, 1)
        share = functional.adaptive_avg_pool2d(pixels, (rows, cols)).flatten(1).T
        is_labeled = (share.sum(1) > 0.5).to(backbone.device)
        features.append(backbone(rgb[None], wraps=False).flatten(0, 2)[is_labeled])
        shares.append(functional.normalize(share.to(backbone.device)[is_labeled], p=1))
    return torch.cat(features), torch.cat(shares)


def _fit_projection(
    backbone: Backbone, features: torch.Tensor, shares: torch.Tensor
) -> FeatureProjection:
    """Fit the standardization, the appearance basis and the classifier."""
    projection = FeatureProjection(backbone.channels).to(backbone.device)
    projection.mean = features.mean(0)
    projection.std = features.std(0) + 0.1 * features.std(0).mean()
    deep = projection(features).standardized[:, projection.deep]
    variances, axes = (
        x[..., -APPEARANCE_CHANNELS:] for x in torch.linalg.eigh(deep.T @ deep / len(deep))
    )
    # Partial whitening, since the first components (sky against ground) would dominate.
    scales = variances**-0.25
    projection.appearance_basis = axes * scales / (variances * scales**2).mean().sqrt()

    class_weights = shares.mean(0).clamp(min=1e-3) ** -0.35
    optimizer = torch.optim.AdamW(projection.parameters(), weight_decay=2.0)
    for step in range(_STEP_COUNT):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / _STEP_COUNT)
        batch = torch.randint(len(deep), (_BATCH_SIZE,))
        logits = projection.classifier(deep[batch])
        optimizer.zero_grad()
        functional.cross_entropy(logits, shares[batch], class_weights).backward()
        optimizer.step()
    return projection.requires_grad_(False)


def _fit_descriptor_basis(
    backbone: Backbone,
    projection: FeatureProjection,
    photos: Sequence[Path],
    rng: np.random.Generator,
) -> torch.Tensor:
    """Return the linear discriminant axes that separate cells and ignore lighting.

    Four photos side by side imitate a panorama, which is encoded twice: relit, rolled and shifted.
    """
    cell_size, cols, views = backbone.cell_size, 1024 // backbone.cell_size, []
    for _ in track_progress(range(_STRIP_COUNT), f"Fitting descriptors: {backbone.name}"):
        indices = rng.choice(len(photos), 4).tolist()
        tiles = [resize_image(read_photo(photos[i]).rgb, (360, 480)) for i in indices]
        strip, roll = (
            resize_image(np.hstack(tiles), (224, cols * cell_size)),
            int(rng.integers(cols)),
        )
        shift = np.rint(rng.uniform(-1, 1, 2) * (cell_size / 3, cell_size / 2)).astype(int)
        shift[1] += roll * cell_size
        images = [
            augment_lighting(strip, rng),
            np.roll(augment_lighting(strip, rng), shift, (0, 1)),
        ]
        features = projection(backbone(np.stack(images), True)).standardized
        first, second = features[..., projection.shallow].permute(0, 3, 1, 2)
        cells = torch.cat([first, second.roll(-roll, 2)])
        views.append(subtract_local_mean(cells, torch.ones_like(cells[:1]), True).flatten(1))
    first, second = torch.cat(views, 1).chunk(2)
    noise = (first - second) @ (first - second).T / 2
    signal = (first @ second.T + second @ first.T) / 2
    variances, axes = torch.linalg.eigh(noise)
    whitening = axes * (variances + 0.3 * variances.mean()) ** -0.5
    gains, axes = (
        x[..., -DESCRIPTOR_CHANNELS:] for x in torch.linalg.eigh(whitening.T @ signal @ whitening)
    )
    basis = whitening @ axes * gains.clamp(min=1e-3) ** -0.35
    return basis / (first.T @ basis).std()
