"""Redraws the documentation's figures from simulated streets: `python -m figures.redraw`.

The screenshot of the survey report needs the dev extra, and Chromium on PATH.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import panochange
from panochange.datasets.shrec import SceneFiles, read_scenes
from panochange.demo import run_demo
from panochange.labels import SHREC_LABELS
from panochange.objects.classify import classify_scene
from panochange.objects.lists import LabeledObject, read_objects
from panochange.objects.methods import load_object_method
from panochange.objects.scene import IndexedScene
from panochange.plots.change import stages_figure
from panochange.plots.layout import Panel, draw_page
from panochange.plots.objects import draw_object_figure
from panochange.simulation.drive import simulate_drive
from panochange.survey.options import Sources
from panochange.survey.run import survey

WIDTH_PX = 1400


def save_jpeg(name: str, rgb: np.ndarray) -> None:
    """Write figures/`name`.jpg without chroma subsampling, which would blur thin outlines."""
    image = Image.fromarray(rgb).convert("RGB")
    image.thumbnail((WIDTH_PX, 4 * WIDTH_PX), Image.Resampling.LANCZOS)
    path = Path(__file__).with_name(f"{name}.jpg")
    image.save(path, quality=80, subsampling=0, optimize=True)
    print(path)


def read_rgb(path: Path) -> np.ndarray:
    """Return an image file as uint8 (H, W, 3)."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def render_figures(*figures: Figure) -> np.ndarray:
    """Return `figures` of one width, stacked vertically."""
    canvases = list(map(FigureCanvasAgg, figures))
    for canvas in canvases:
        canvas.draw()
    return np.vstack([canvas.buffer_rgba() for canvas in canvases])


def render_simulated_files(files: SceneFiles, scene: IndexedScene) -> np.ndarray:
    """Return a scene's photos, its mask, and a rendering of its earlier scan."""
    images = {f"photos/{n}": read_rgb(getattr(files.photos, n)) for n in ("t0", "t1", "mask")}
    scan = panochange.project(scene.clouds[0], files.poses[0], width=2048)
    images["The 2016 scan, from the pose of t0"] = scan.rgb
    panels = [Panel(title, rgb, panochange.Camera()) for title, rgb in images.items()]
    return render_figures(draw_page(panels, 2))


def render_objects(files: SceneFiles, scene: IndexedScene) -> np.ndarray:
    """Return, for each change label of the default method, the object with the most points."""

    def count_points(row: LabeledObject) -> int:
        return sum(map(len, scene.find_object_indices(np.array([row.x, row.y, row.z]))))

    rows = classify_scene(scene, read_objects(files.test), load_object_method())
    largest = {row.classification: row for row in sorted(rows, key=count_points)}
    labels = [label for label in SHREC_LABELS[1:] if label in largest]
    return render_figures(*(draw_object_figure(scene, largest[label]) for label in labels))


def capture_report(directory: Path) -> np.ndarray:
    """Run the documentation's example survey in `directory`, and return a screenshot."""
    simulate_drive(directory / "town")
    survey(Sources(directory / "town/before", directory / "town/after"), directory / "changes")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            args=["--disable-gpu", "--disable-background-networking"],
        )
        page = browser.new_page(viewport={"width": WIDTH_PX, "height": 850})
        page.goto((directory / "changes/report.html").as_uri(), wait_until="networkidle")
        page.screenshot(path=directory / "report.png")
    return read_rgb(directory / "report.png")


def redraw_figures(directory: Path) -> None:
    """Write every figure, with intermediate files in the empty `directory`."""
    detector, demo_directory = panochange.Detector(), directory / "demo"
    run_demo(demo_directory, detector)
    sources = {
        "demo": "overview",
        "map": "map",
        "detect": "photos/figure",
        "clouds": "scans/figure",
    }
    for name, source in sources.items():
        save_jpeg(name, read_rgb(demo_directory / f"{source}.png"))

    [files] = read_scenes(demo_directory / "street")
    _, stages, camera = detector.with_stages(files.photos.t0, files.photos.t1)
    save_jpeg("stages", render_figures(stages_figure(stages, camera)))
    scene = IndexedScene(panochange.read_cloud(files.t0), panochange.read_cloud(files.t1))
    save_jpeg("simulation", render_simulated_files(files, scene))
    save_jpeg("objects", render_objects(files, scene))
    save_jpeg("survey", capture_report(directory))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        redraw_figures(Path(temporary_directory))
