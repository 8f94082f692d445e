"""Selection of the torch device and of its floating-point precision."""

import torch

from .errors import PanochangeError


def select_device(name: str = "auto") -> torch.device:
    """Return a torch device.

    Args:
        name: A torch device name, or "auto" for CUDA if it is available and the CPU otherwise.

    Raises:
        PanochangeError: If the device is not available.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise PanochangeError(
            f"device {name!r} is not available on this machine; set `device` to cpu"
        ) from error


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 matrices natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def create_autocast_context(device: torch.device) -> torch.autocast:
    """Return a context that runs matrix products in bfloat16 if `device` supports it natively."""
    device_type = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(device_type, torch.bfloat16, enabled=has_bfloat16(device))
