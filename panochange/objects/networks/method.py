"""A trained Siamese network as an object method."""

from itertools import batched

import numpy as np

from ...errors import PanochangeError
from ...io.atomic import StrPath
from ...io.weights import load_weights, read_weights_metadata
from ...labels import SHREC_LABELS, ObjectLabel
from ...progress import track_progress
from ..methods import UNKNOWN_PREDICTION, ObjectPrediction
from ..scene import IndexedScene
from .config import NetworkConfig
from .crops import compute_object_fingerprint, extract_crop_pair

_OBJECTS_PER_BATCH = 32


def load_network_method(name: str, weights: StrPath | None, device: str = "auto") -> NetworkMethod:
    """Load a trained network.

    Args:
        name: The network's method name.
        weights: A file that `train_objects` wrote.
        device: A torch device name, or "auto".

    Raises:
        PanochangeError: If `weights` is None or does not belong to this network.
    """
    remedy = f"run 'panochange train' with `method` {name}"
    if weights is None:
        raise PanochangeError(f"{name} has no pretrained weights; {remedy}, and set `weights`")
    if (stored_name := read_weights_metadata(weights).get("method")) != name:
        raise PanochangeError(f"{weights}: holds weights for {stored_name}, not {name}; {remedy}")
    return NetworkMethod(name, weights, device)


class NetworkMethod:
    """An `ObjectMethod` that runs a trained network. See `load_network_method`."""

    def __init__(self, name: str, weights: StrPath, device: str) -> None:
        # Imported late, so that a missing weights file is reported before torch loads.
        from ...devices import select_device
        from .siamese import build_network

        tensors, metadata = load_weights(weights)
        try:
            self._config = NetworkConfig.deserialize(metadata["settings"])
            self._fingerprints = frozenset(metadata["trained_on"])
            self._colored_fraction = metadata["coloured_share"]
            self._network = build_network(name, self._config)
            self._network.load_state_dict(tensors)
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            raise PanochangeError(f"{weights}: does not match {name}; train it again") from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise PanochangeError(f"{weights}: holds non-finite values; train it again")
        self._network.to(select_device(device))
        self._weights_path = weights

    def __call__(self, scene: IndexedScene, positions: np.ndarray) -> list[ObjectPrediction]:
        from .siamese import predict_probabilities

        if self._colored_fraction == 1 and not scene.has_color:
            raise PanochangeError(
                f"{self._weights_path}: was trained on colored scans, and these have no color; "
                "train on scans like these, or set `method` to geometric"
            )
        use_color = self._colored_fraction > 0 and scene.has_color
        predictions = []
        for batch in batched(track_progress(positions, "Classifying"), _OBJECTS_PER_BATCH):  # noqa: B911
            pairs = [extract_crop_pair(scene, xyz, self._config, use_color) for xyz in batch]
            probabilities = predict_probabilities(self._network, pairs, self._config)
            probabilities[:, SHREC_LABELS.index(ObjectLabel.COLOR_CHANGE)] *= use_color
            predictions += [
                ObjectPrediction(SHREC_LABELS[row.argmax()], float(row.max()))
                if any(map(len, pair))
                else UNKNOWN_PREDICTION  # the input was dummy points only
                for pair, row in zip(pairs, probabilities, strict=True)
            ]
        return predictions

    def find_training_objects(self, scene: IndexedScene, positions: np.ndarray) -> np.ndarray:
        """Return a mask (N,) of the `positions` (N, 3) in the training or validation set."""
        fingerprints = (compute_object_fingerprint(scene, position) for position in positions)
        return np.array([fingerprint in self._fingerprints for fingerprint in fingerprints], bool)
