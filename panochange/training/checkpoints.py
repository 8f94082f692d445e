"""Training checkpoints, stored beside the output so that an interrupted run resumes.

A training loop that seeds each step from the step index resumes to bit-identical weights.
"""

import hashlib
import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..io.weights import load_weights, save_weights

logger = logging.getLogger(__name__)

SAVE_INTERVAL_S = 30.0
# Stored key -> optimizer state key. Other state, such as Muon's routing flag, is recomputed.
_STATE_KEYS = {
    "step": "step",
    "momentum": "momentum_buffer",
    "exp_avg": "exp_avg",
    "exp_avg_sq": "exp_avg_sq",
}


class Checkpoint:
    """The file `<output_path>.checkpoint`, which holds a model's and an optimizer's state.

    Tensors are stored as `model/<name>` and `<parameter index>/<state key>`. The index is the
    position in `model.parameters()`, so it is independent of the optimizer's parameter groups.
    The learning rate is not stored: derive it from the step.

    Args:
        output_path: The weights file that the run will write.
        run: A JSON-serializable description of the run's data and settings.
        model: The model to save and restore.
        optimizer: An Adam, AdamW or Muon optimizer of parameters of `model`.
    """

    def __init__(
        self,
        output_path: StrPath,
        run: Mapping[str, Any] | str,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self.path = Path(f"{output_path}.checkpoint")
        self.run_digest = hashlib.sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()
        self._model, self._optimizer = model, optimizer
        self._next_save_time = -float("inf")
        indices = {parameter: index for index, parameter in enumerate(model.parameters())}
        # The model's index of each parameter, in the optimizer's order.
        self._parameter_indices = [
            indices[parameter] for group in optimizer.param_groups for parameter in group["params"]
        ]

    def resume(self, overwrite: bool = False) -> tuple[int, dict[str, Any]]:
        """Restore the model and the optimizer.

        Args:
            overwrite: Whether to ignore a corrupt checkpoint, or that of a different run.

        Returns:
            The completed step count and the saved notes; (0, {}) if nothing was restored.

        Raises:
            PanochangeError: If the checkpoint is unusable and `overwrite` is false.
        """
        if not self.path.exists():
            return 0, {}
        try:
            tensors, metadata = load_weights(self.path)
        except PanochangeError:
            tensors, metadata = {}, {}
        if metadata.get("run") != self.run_digest:
            if overwrite:
                return 0, {}
            raise PanochangeError(
                f"{self.path}: is corrupt, or from a run with other data or settings; "
                "repeat that run, choose another `output_path`, or set `overwrite`"
            )
        self._model.load_state_dict(
            {name: tensors[f"model/{name}"] for name in self._model.state_dict()}
        )
        state = {
            optimizer_index: {
                state_key: tensors[name]
                for stored_key, state_key in _STATE_KEYS.items()
                if (name := f"{model_index}/{stored_key}") in tensors
            }
            for optimizer_index, model_index in enumerate(self._parameter_indices)
        }
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        logger.info("Resuming from %s", self.path)
        return metadata["step"], metadata["notes"]

    def save(self, step: int, notes: Mapping[str, Any] | None = None) -> None:
        """Write the checkpoint, at most once in `SAVE_INTERVAL_S`.

        Args:
            step: The completed step count.
            notes: JSON-serializable values that `resume` returns.
        """
        if time.monotonic() < self._next_save_time:
            return
        tensors = {f"model/{name}": tensor for name, tensor in self._model.state_dict().items()}
        for optimizer_index, state in self._optimizer.state_dict()["state"].items():
            tensors |= {
                f"{self._parameter_indices[optimizer_index]}/{stored_key}": state[state_key]
                for stored_key, state_key in _STATE_KEYS.items()
                if state_key in state
            }
        metadata = {"method": "checkpoint", "run": self.run_digest, "step": step}
        save_weights(self.path, tensors, {**metadata, "notes": dict(notes or {})}, overwrite=True)
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_S

    def remove(self) -> None:
        """Delete the checkpoint file, if it exists."""
        self.path.unlink(missing_ok=True)
