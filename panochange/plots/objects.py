"""A figure of each labeled object: both epochs, from the front and from above."""

import glob
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ..errors import PanochangeError
from ..io.atomic import StrPath, check_output_path, write_directory_atomically
from ..objects.lists import LabeledObject
from ..objects.scene import IndexedScene
from ..progress import track_progress
from .layout import Panel, draw_page
from .output import PNG_SOFTWARE, save_figure
from .style import BLUE, FONT_SIZE_PT, escape_label, truncate_middle

_PANEL_SIZE_PX = 240
_MIN_SPAN_M = 2.5
_SPAN_FACTOR = 1.3  # of the object's largest extent
_BACKGROUND_RGB, _BACKGROUND_OPACITY = (90, 90, 90), 0.3
_FILE_PATTERN = "[0-9][0-9][0-9][0-9]*-*.png"


def draw_object_figure(scene: IndexedScene, labeled_object: LabeledObject) -> Figure:
    """Draw the object in its own colors, or in blue if it has none, over a faded background."""
    position = scene.clouds[0].from_file_units([getattr(labeled_object, axis) for axis in "xyz"])
    indices = scene.find_object_indices(position)
    points = np.concatenate([c.xyz[i] for c, i in zip(scene.clouds, indices, strict=True)])
    points = points if len(points) > 1 else position + np.array([(0, 0, 0), (0, 0, 1)])
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    span_m = max(_MIN_SPAN_M, _SPAN_FACTOR * np.ptp(points, axis=0).max())
    east, north = np.linalg.eigh(np.cov(points[:, :2].T))[1][:, 1]  # the principal axis
    rotations = {
        "front": np.array([(east, north, 0), (0, 0, 1), (north, -east, 0)]),
        "above": np.array([(east, north, 0), (-north, east, 0), (0, 0, 1)]),
    }

    panels = {}
    for epoch, (cloud, foreground) in enumerate(zip(scene.clouds, indices, strict=True)):
        background = np.setdiff1d(scene.crop(epoch, center, span_m / np.sqrt(2)), foreground)
        layers = (background, _BACKGROUND_RGB, _BACKGROUND_OPACITY), (foreground, BLUE, 1.0)
        for view, rotation in rotations.items():
            image = np.full((_PANEL_SIZE_PX, _PANEL_SIZE_PX, 3), 255, np.uint8)
            for rows, default_rgb, opacity in layers:
                rgb = np.tile(default_rgb, (len(rows), 1)) if cloud.rgb is None else cloud.rgb[rows]
                view_xyz = (cloud.xyz[rows] - center) @ rotation.T / span_m
                _draw_points(image, view_xyz, 255 - opacity * (255 - rgb))
            title = f"t{epoch}, {view}" + ("" if epoch else f", {span_m:.1f} m across")
            panels[view, epoch] = Panel(title, image)
    ordered_panels = [panels[view, epoch] for view in rotations for epoch in (0, 1)]
    figure = draw_page(ordered_panels, 4, warning=" ")  # reserves a line for the heading
    heading = (
        f"{truncate_middle(labeled_object.name, 60)}: "
        f"{labeled_object.classification} ({labeled_object.confidence:.2f})"
    )
    escape_label(figure.text(0.028, 0.97, heading, va="top", size=FONT_SIZE_PT + 1, weight="bold"))
    return figure


def check_figure_directory(output_directory: Path, overwrite: bool) -> None:
    """Reject a directory that has earlier figures. Call it before long work, to fail early."""
    if output_directory.is_file():
        raise PanochangeError(f"{output_directory}: is a file; name a directory for the figures")
    for path in output_directory.glob(_FILE_PATTERN):
        check_output_path(path, overwrite)


def save_object_figures(
    scene: IndexedScene,
    objects: Sequence[LabeledObject],
    output_directory: StrPath,
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
) -> None:
    """Write `<row>-<name>.png` for each object.

    Args:
        scene: The two clouds.
        objects: The rows that `classify` returned.
        output_directory: The directory for the figures.
        overwrite: Whether to replace the figures of an earlier run, all of which are deleted.
        inputs: Files that must not be replaced.
    """
    paths = Path(output_directory).glob(_FILE_PATTERN)
    patterns = [glob.escape(path.name) for path in paths if _is_saved_figure(path)]
    with write_directory_atomically(output_directory, overwrite, inputs, patterns) as directory:
        for row, labeled_object in enumerate(track_progress(objects, "Drawing"), 1):
            name = re.sub(r"\W+", "-", labeled_object.name).strip("-")[:40]
            figure = draw_object_figure(scene, labeled_object)
            save_figure(figure, directory / f"{row:04d}-{name}.png")


def _is_saved_figure(path: Path) -> bool:
    """Return whether `save_figure` wrote a file. A user's 2024-05-01.png has a figure's name."""
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == PNG_SOFTWARE
    except OSError:
        return False


def _draw_points(image: np.ndarray, view_xyz: np.ndarray, rgb: np.ndarray) -> None:
    """Draw (N, 3) points from far to near. Axes are right, up and toward the viewer, within 0.5."""
    order = np.flatnonzero((np.abs(view_xyz[:, :2]) < 0.499).all(axis=1))
    order = order[np.argsort(view_xyz[order, 2])]
    columns, rows = ((0.5 + view_xyz[order, :2] * (1, -1)) * _PANEL_SIZE_PX).astype(int).T
    ranks = np.zeros(image.shape[:2], np.float32)
    ranks[rows, columns] = np.arange(1, len(order) + 1)
    nearest = cv2.dilate(ranks, np.ones((2, 2), np.uint8)).astype(int)
    image[nearest > 0] = rgb[order[nearest[nearest > 0] - 1]]
