"""The shipped weights. README.md in this directory gives their training data and terms."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parent
CLASSES_WEIGHTS = WEIGHTS_DIRECTORY / "classes.safetensors"
VOLUME_WEIGHTS = WEIGHTS_DIRECTORY / "volume.safetensors"
