"""Loading of pretrained backbones from a local directory, the hub's cache, or the hub."""

import hashlib
import logging
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import torch
from safetensors.torch import load_file

from ...errors import PanochangeError
from ...io.atomic import StrPath

logger = logging.getLogger(__name__)

# The trained heads match these exact files, and a hub repository's main branch can change.
MODEL_SHA256 = {
    "vit_small_patch14_reg4_dinov2.lvd142m": (
        "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
    ),
    "mobilenetv3_large_100.ra_in1k": (
        "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"
    ),
    "vgg16.tv_in1k": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
}
_FILE_NAME = "model.safetensors"
_MAX_TIMEOUT_S = 86_400
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_pretrained(name: str, models_directory: StrPath | None = None) -> torch.nn.Module:
    """Return a frozen timm model. Only the first call for a model uses the network.

    Args:
        name: A key of `MODEL_SHA256`.
        models_directory: A directory with `<name>/model.safetensors`, used instead of the hub.

    Raises:
        PanochangeError: If the file cannot be obtained or has another hash.
    """
    path = _resolve_model_path(name, models_directory)
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != MODEL_SHA256[name]:
            raise PanochangeError(
                f"{path}: is damaged, or is not the revision of timm/{name} with SHA-256 "
                f"{MODEL_SHA256[name]}; fetch it again, or put that revision in `models`"
            )
    import timm

    with torch.device("meta"):  # skips the random initialization
        model = timm.create_model(name)
    model.load_state_dict(load_file(path), assign=True)
    return model.eval().requires_grad_(False)


def load_alexnet(models_directory: StrPath | None = None) -> torch.nn.Module:
    """Return torchvision's frozen AlexNet, from `models_directory` or torchvision's server."""
    from torchvision import models

    url, model = models.AlexNet_Weights.IMAGENET1K_V1.url, models.alexnet()
    try:
        if models_directory is None:
            tensors = torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)
        else:
            tensors = torch.load(Path(models_directory) / Path(url).name, weights_only=True)
        model.load_state_dict(tensors)
    except (OSError, RuntimeError, EOFError, UnpicklingError) as error:
        raise PanochangeError(
            f"AlexNet could not be loaded ({type(error).__name__}); "
            f"save {url} in a directory and pass that as `models`"
        ) from error
    return model.eval().requires_grad_(False)


def normalize_imagenet(rgb: np.ndarray, device: torch.device) -> torch.Tensor:
    """Convert uint8 (N, H, W, 3) images to normalized, channels-last (N, 3, H, W) on `device`."""
    mean, std = (255 * torch.tensor(v, device=device) for v in (_IMAGENET_MEAN, _IMAGENET_STD))
    return torch.from_numpy(rgb).to(device).float().sub_(mean).div_(std).permute(0, 3, 1, 2)


def _resolve_model_path(name: str, models_directory: StrPath | None) -> Path:
    repository = f"timm/{name}"
    if models_directory is not None:
        path = Path(models_directory) / name / _FILE_NAME
        if not path.is_file():
            raise PanochangeError(f"{path}: no such file; save {_FILE_NAME} of {repository} there")
        return path

    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached_path := try_to_load_from_cache(repository, _FILE_NAME), str):
        return Path(cached_path)
    logger.info("Downloading %s", repository)
    # The HTTP client overflows on the very large timeouts that some caching proxies configure.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_S)
    try:
        return Path(hf_hub_download(repository, _FILE_NAME))
    except Exception as error:  # the hub's client does not wrap its HTTP library's errors
        raise PanochangeError(
            f"{repository}: could not be fetched from huggingface.co ({type(error).__name__}); "
            f"connect once, or put {name}/{_FILE_NAME} in a directory and pass that as `models`"
        ) from error
