"""The protocol of object methods, and their loading. Imports no heavy library."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..labels import ObjectLabel
from ..registry import MethodKind, get_default_method, get_method_spec

if TYPE_CHECKING:
    import numpy as np

    from .scene import IndexedScene

DEFAULT_METHOD = get_default_method(MethodKind.OBJECT)


class ObjectPrediction(NamedTuple):
    """The predicted change label of one object, with a confidence in [0, 1]."""

    label: ObjectLabel
    confidence: float


UNKNOWN_PREDICTION = ObjectPrediction(ObjectLabel.UNKNOWN, 0.0)


class ObjectMethod(Protocol):
    """Predicts the change label of listed objects."""

    def __call__(self, scene: IndexedScene, positions: np.ndarray, /) -> list[ObjectPrediction]:
        """Label the object on or above each of `positions` (N, 3), in meters with Z up."""


@runtime_checkable
class TrainedObjectMethod(ObjectMethod, Protocol):
    """An object method that records its training set."""

    def find_training_objects(self, scene: IndexedScene, positions: np.ndarray) -> np.ndarray:
        """Return a mask (N,) of the `positions` (N, 3) in the training or validation set."""


def load_object_method(
    name: str = DEFAULT_METHOD, weights: StrPath | None = None, device: str = "auto"
) -> ObjectMethod:
    """Load a built-in object method, which can then be called on any number of scenes.

    Args:
        name: The method's name.
        weights: The weights file of a network.
        device: The torch device of a network, or "auto".
    """
    spec = get_method_spec(name, MethodKind.OBJECT)
    if spec.accepts_weights:
        return spec.load()(name, weights, device)
    if weights is not None:
        raise PanochangeError(
            f"{weights}: {name} takes no `weights`; set `method` to the network that they are for"
        )
    return spec.load()()
