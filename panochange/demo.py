"""The demo: one street's photos and scans, and then a survey of two short drives."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .clouds.io.writing import write_labeled_cloud
from .clouds.rendering.depth import is_nearer
from .datasets.shrec import read_scenes
from .geometry.geodesy import convert_to_local
from .images.detector import Detector
from .images.reading import read_photo
from .io.atomic import StrPath, write_directory_atomically
from .labels import POINT_LABEL_NAMES, PointLabel
from .pipelines.cloud_pair import CloudChange, compare_clouds
from .plots.change import result_figure
from .plots.layout import Panel, draw_page
from .plots.output import save_figure
from .plots.style import FONT_SIZE_PT, KIND_RGB, PAGE_WIDTH_IN, convert_to_hex
from .results.change_map import ChangeMap
from .results.located_changes import LocatedChange
from .simulation.dataset import simulate
from .simulation.drive import simulate_drive
from .survey.options import Sources
from .survey.run import survey

logger = logging.getLogger(__name__)

SEED = 8484  # selected for its appearance: sunshine at both dates, and a collapsed house
_DRIVE_SEED, _DRIVE_FRAME_COUNT = 0, 4
_ROW_RANGE = (46 / 180, 126 / 180)  # excludes the sky and the ego vehicle
_FILL_OPACITY = 0.25
_LABEL_RGB = KIND_RGB | {"unchanged": (170, 180, 195), "not_compared": (24, 30, 42)}
_MAX_CROP_COUNT = 3
_MAP_MARGIN_M = 4.0


class DemoResult(NamedTuple):
    """The change maps by directory name, and the located changes that are not transient."""

    change_maps: dict[str, ChangeMap]
    located_changes: list[LocatedChange]


def run_demo(
    output_directory: StrPath, detector: Detector, seed: int | None = None, overwrite: bool = False
) -> DemoResult:
    """Write street/, photos/, scans/ and overview.png; then town/, survey/ and map.png.

    Args:
        output_directory: The destination.
        detector: The image method.
        seed: The seed of both simulations; by default, one selected for each.
        overwrite: Whether to replace an earlier demo.
    """
    directory = Path(output_directory)
    street_seed, drive_seed = (SEED, _DRIVE_SEED) if seed is None else (seed, seed)
    logger.info("1/4 Simulating a street at two dates")
    simulate(
        directory / "street", 1, street_seed, classes="equal", split="test", overwrite=overwrite
    )
    [scene] = read_scenes(directory / "street")
    assert scene.photos

    logger.info("2/4 Comparing its photos and its scans")
    photos, pose = detector(scene.photos.t0, scene.photos.t1), scene.poses[0]
    scans = compare_clouds(scene.t0, scene.t1, at=pose.position, heading_deg=pose.heading_deg)
    change_maps = {"photos": photos, "scans": scans.change}
    with write_directory_atomically(directory, overwrite) as temporary_directory:
        for name, change in change_maps.items():
            change.save(temporary_directory / name)
            save_figure(result_figure(change), temporary_directory / name / "figure.png")
        write_labeled_cloud(scans.clouds[0], scans.t0, temporary_directory / "scans/t0-labelled")
        write_labeled_cloud(scans.clouds[1], scans.t1, temporary_directory / "scans/t1-labelled")
        save_figure(draw_overview(photos, scans), temporary_directory / "overview.png")

    logger.info("3/4 Simulating two drives with GPS error")
    simulate_drive(directory / "town", _DRIVE_FRAME_COUNT, drive_seed, overwrite=overwrite)
    logger.info("4/4 Surveying them")
    sources = Sources(directory / "town/before", directory / "town/after")
    summary = survey(sources, directory / "survey", detector.settings, overwrite=overwrite)
    changes = [change for change in summary.changes if change.latitude is not None]
    route_deg = np.array([(row["longitude"], row["latitude"]) for row in summary.rows])
    with write_directory_atomically(directory, overwrite) as temporary_directory:
        save_figure(
            draw_map(route_deg, changes, directory / "survey"), temporary_directory / "map.png"
        )
    return DemoResult(change_maps, [change for change in changes if not change.transient])


def draw_overview(photos: ChangeMap, scans: CloudChange) -> Figure:
    """Draw the street at both dates, with the changes in its `photos` and in its `scans`."""
    images = {
        "Before": photos.t0,
        "After, with the changes found in the two photos": _draw_regions(photos),
        "The changes found in the two laser scans": _draw_point_labels(scans),
    }
    region_kinds = sorted({region.kind for region in photos.regions})
    legend = [
        Patch(color=convert_to_hex(_LABEL_RGB[name]), label=name.replace("_", " "))
        for name in dict.fromkeys([*region_kinds, *POINT_LABEL_NAMES[1:]])
    ]
    panels = [Panel(title, rgb, row_range=_ROW_RANGE) for title, rgb in images.items()]
    return draw_page(panels, 1, legend=legend)


def draw_map(
    route_deg: np.ndarray, changes: Sequence[LocatedChange], survey_directory: Path
) -> Figure:
    """Draw located changes on a map, beside the crops of the first few that are not transient.

    Args:
        route_deg: (N, 2) longitudes and latitudes of the frames.
        changes: Changes that have positions, the most important first.
        survey_directory: The directory that their crop paths are relative to.
    """
    longitude, latitude = route_deg.mean(axis=0)
    route_m = convert_to_local(route_deg, (longitude, latitude))
    figure = Figure(figsize=(PAGE_WIDTH_IN, 4.2), dpi=200, layout="constrained")
    grid = figure.add_gridspec(_MAX_CROP_COUNT, 2, width_ratios=(1.7, 1))
    axes = figure.add_subplot(grid[:, 0])
    legend = axes.plot(*route_m.T, "o-", color="0.4", ms=3, lw=1, label="frames")
    lasting = [change for change in changes if not change.transient]
    for change in changes:
        degrees = np.array([(change.longitude, change.latitude)])
        xy = convert_to_local(degrees, (longitude, latitude))[0].tolist()
        color = "0.8" if change.transient else convert_to_hex(KIND_RGB[change.kind])
        axes.plot(
            *xy, "o", color=color, ms=5 if change.transient else 11, zorder=3 - change.transient
        )
        axes.update_datalim([np.subtract(xy, _MAP_MARGIN_M), np.add(xy, _MAP_MARGIN_M)])
        if not change.transient:
            axes.text(
                xy[0],
                xy[1],
                str(lasting.index(change) + 1),
                size=FONT_SIZE_PT - 1,
                ha="center",
                va="center_baseline",
            )
    colors = {change.kind: convert_to_hex(KIND_RGB[change.kind]) for change in lasting}
    for name, color in (colors | {"transient": "0.8"}).items():
        legend.append(Line2D([], [], marker="o", linestyle="", color=color, label=name))
    axes.legend(handles=legend, fontsize=FONT_SIZE_PT)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_title("Located changes from two drives", loc="left", size=FONT_SIZE_PT)
    axes.set_xlabel(f"meters east of longitude {longitude:.5f}", size=FONT_SIZE_PT)
    axes.set_ylabel(f"meters north of latitude {latitude:.5f}", size=FONT_SIZE_PT)
    axes.tick_params(labelsize=FONT_SIZE_PT)
    axes.grid(color="0.92")
    for index, change in enumerate(lasting[:_MAX_CROP_COUNT]):
        crop_axes = figure.add_subplot(grid[index, 1])
        crop_axes.set_axis_off()
        crop_axes.set_title(
            f"{index + 1}. {describe_change(change)}", loc="left", size=FONT_SIZE_PT - 1
        )
        if change.crop_before and change.crop_after:
            paths = survey_directory / change.crop_before, survey_directory / change.crop_after
            crop_axes.imshow(np.hstack([read_photo(path).rgb for path in paths]))
    return figure


def describe_change(change: LocatedChange) -> str:
    """Return the class, the kind and the coordinates of a `change` that has a position."""
    class_name = change.class_after if change.kind == "added" else change.class_before
    return (
        f"{class_name or 'object'} {change.kind} at {change.latitude:.5f}, {change.longitude:.5f}"
    )


def _draw_point_labels(scans: CloudChange) -> np.ndarray:
    """Return the earlier scan and the added points, each point in its label's color."""
    palette, images, labels = np.array([_LABEL_RGB[name] for name in POINT_LABEL_NAMES]), [], []
    for panorama, points in zip(scans.views, (scans.t0, scans.t1), strict=True):
        labels.append(np.r_[points.label, np.uint8(PointLabel.NOT_COMPARED)][panorama.index])
        shading = 0.4 + 0.8 * panorama.rgb.mean(axis=2) / 255
        shading[labels[-1] == PointLabel.NOT_COMPARED] = 1
        images.append((palette[labels[-1]] * shading[..., None]).clip(0, 255).astype(np.uint8))
    is_in_front = is_nearer(scans.views[1].range_m, scans.views[0].range_m, 0, 0)
    return np.where(
        (is_in_front & (labels[1] == PointLabel.ADDED))[..., None], images[1], images[0]
    )


def _draw_regions(change: ChangeMap) -> np.ndarray:
    """Return the later image, with each region filled and outlined in its kind's color."""
    filled = change.t1.copy()
    outlines = [
        ([np.array(ring, np.int32) for ring in region.outline], KIND_RGB[region.kind])
        for region in change.regions
    ]
    for rings, color in outlines:
        cv2.fillPoly(filled, rings, color)
    blended = cv2.addWeighted(change.t1, 1 - _FILL_OPACITY, filled, _FILL_OPACITY, 0)
    for rings, color in outlines:
        cv2.polylines(blended, rings, True, color, 2, cv2.LINE_AA)
    return blended
