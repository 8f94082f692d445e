import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.image import AxesImage
from matplotlib.text import Text
from PIL import Image

from panochange.geometry.camera import Camera
from panochange.labels import RegionKind
from panochange.plots.change import comparison_figure, result_figure, stages_figure
from panochange.plots.output import save_figure
from panochange.plots.panels import Scale, change_panel, error_panel, score_panel
from panochange.plots.style import ERROR_RGB, KIND_RGB, SCORE_COLORMAP, STRIPE_RGB
from panochange.results.alignment import Alignment
from panochange.results.change_map import ChangeMap
from panochange.results.regions import find_regions

KINDS = tuple(RegionKind)


def build_result(shape=(40, 200), camera=None, level=0.9, gray=128, **fields):
    """A square of each kind from left to right, above rows that could not be compared."""
    height, width = shape
    y, x = (np.indices(shape) + 0.5) / np.array(shape)[:, None, None]
    mask = (abs(y - 0.4) < 0.2) & (abs(x * 4 % 1 - 0.5) < 0.3)
    score, camera = (mask * level).astype(np.float32), camera or Camera.from_strip(shape)
    regions = tuple(
        replace(region, kind=kind)
        for index, kind in enumerate(KINDS)
        for region in find_regions(mask & (x * 4 // 1 == index), score, level / 2, camera)
    )
    rgb = np.full((height, width, 3), gray, np.uint8)
    change = ChangeMap(
        score, mask, y < 0.8, level / 2, camera, Alignment(), regions, "fast", rgb, rgb
    )
    return replace(change, **fields)


def get_texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def find_nearest_color(palette, pixel):
    return min(palette, key=lambda name: np.abs(np.subtract(palette[name], pixel)).sum())


def get_image(axes):
    return np.asarray(axes.images[0].get_array())


def test_change_panel_colors_each_kind_and_stripes_invalid_pixels():
    panel = change_panel(build_result(), (80, 400))
    assert tuple(find_nearest_color(KIND_RGB, panel[32, x]) for x in (50, 150, 250, 350)) == KINDS
    assert set(map(tuple, panel[70])) == set(STRIPE_RGB)
    assert len(np.unique(panel[:10])) == 1


def test_error_panel_counts_an_invalid_true_change_as_a_false_negative():
    mask, truth, valid = np.array([[[1, 0, 1, 0, 0]], [[1, 1, 0, 1, 0]], [[1, 1, 1, 0, 0]]], bool)
    panel = error_panel(np.full((1, 5, 3), 128, np.uint8), mask, truth, valid)[0]
    expected = ["true positive", "false negative", "false positive", "false negative"]
    assert [find_nearest_color(ERROR_RGB, pixel) for pixel in panel[:4]] == expected
    assert tuple(panel[4]) in STRIPE_RGB


def test_score_panel_matches_the_colormap():
    score = np.array([[-1, 0, 0.5, 2, np.inf, np.nan]], np.float32)
    panel = score_panel(score, Scale(0, 2))[0].astype(int)
    expected = colormaps[SCORE_COLORMAP]([0.0, 0.0, 0.25, 1.0, 1.0], bytes=True)[:, :3]
    assert np.abs(panel[:5] - expected).max() <= 2
    assert tuple(panel[5]) in STRIPE_RGB


def test_scale_spans_the_threshold_and_ignores_outliers():
    score = np.linspace(0, 3, 10_000)
    score[:2] = 1e9, np.nan
    assert Scale.from_scores([score]).high == pytest.approx(3, abs=0.05)
    assert Scale.from_scores([score], [10]).high > 10
    assert Scale.from_scores([np.zeros((4, 4))]) == Scale(0, 1)


@pytest.mark.parametrize(
    ("shape", "camera"),
    [
        ((40, 200), None),
        ((100, 200), Camera()),
        ((150, 200), Camera.from_perspective((150, 200))),
        ((200, 100), Camera.from_perspective((200, 100))),
    ],
)
def test_artists_fit_the_page_and_bearing_ticks_are_correct(shape, camera):
    change = build_result(shape, camera, details={"t0": "a" * 300, "t1": "W" * 300})
    figure = result_figure(change)
    drawn_box = figure.get_tightbbox()
    assert figure.bbox_inches.contains(*drawn_box.min) and figure.bbox_inches.contains(
        *drawn_box.max
    )
    assert set(KINDS) <= set(get_texts(figure))
    assert ("not compared" in get_texts(figure)) == (camera != Camera())  # a sphere's is cut off
    titles = [a.get_tightbbox() for a in figure.axes[:4]]
    assert all(box.count_overlaps(titles) == 1 for box in titles)
    axis = figure.axes[3].xaxis
    assert axis.get_visible() == (change.camera.projection != "perspective")
    if axis.get_visible():
        tick_positions = {tick.get_text(): tick.get_position()[0] for tick in axis.get_ticklabels()}
        assert change.camera.compute_angles(tick_positions["+90°"] * shape[1], 0, shape)[0] == 90


def test_sphere_is_cropped_without_losing_changes():
    def get_elevation_range_deg(figure):
        return pytest.approx(90 - 180 * np.array(figure.axes[0].get_ylim()))

    change = build_result((180, 360), Camera())  # it changed from +54 to -18 degrees
    figure = result_figure(change)
    assert get_elevation_range_deg(figure) == [-45, 60]
    tick_positions = {t.get_text(): t.get_position()[1] for t in figure.axes[0].get_yticklabels()}
    assert tick_positions["+30°"] == pytest.approx(1 / 3)
    image = get_image(figure.axes[3])
    column = image[:, image.shape[1] // 8].astype(int)
    orange = np.flatnonzero(np.ptp(column, axis=1) > 50)[[0, -1]]
    assert 60 - 105 * orange / len(column) == pytest.approx([54, -18], abs=0.5)

    nadir = np.zeros((180, 360), bool)
    nadir[170:175] = True
    assert get_elevation_range_deg(comparison_figure({"fast": change}, nadir)) == [-85, 60]
    assert get_elevation_range_deg(result_figure(replace(change, mask=nadir, valid=nadir))) == [
        -85,
        15,
    ]


@pytest.mark.parametrize("zoomed", [False, True])
def test_pixel_exact_image_matches_matplotlib(zoomed, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (40, 200, 3), np.uint8)
    figure = stages_figure({"noise": noise})
    if zoomed:
        figure.axes[0].set_xlim(0.6, 0.1)
    actual, _ = figure.canvas.print_to_buffer()
    monkeypatch.setattr(type(figure.axes[0].images[0]), "make_image", AxesImage.make_image)
    expected, _ = figure.canvas.print_to_buffer()
    difference = np.frombuffer(actual, np.uint8).astype(int) - np.frombuffer(expected, np.uint8)
    assert np.abs(difference).max() <= 1


def test_unmatched_pair_gets_a_warning():
    assert not any("match" in text for text in get_texts(result_figure(build_result())))
    unmatched = build_result(alignment=Alignment(matched=False))
    warning = unmatched.warning.capitalize()
    assert warning in get_texts(result_figure(unmatched))
    assert warning in get_texts(comparison_figure({"a": build_result(), "b": unmatched}))


@pytest.mark.parametrize("suffix", ["png", "PDF", "svg"])
def test_file_names_are_drawn_verbatim_in_every_format(tmp_path, suffix):
    names = {"t0": r"$\oops^$ <a>&--.jpg", "t1": "Улица 震災前\udcff\t.jpg"}
    figure, path = result_figure(build_result(details=names)), tmp_path / f"figure.{suffix}"
    save_figure(figure, path)
    assert f"T0: {names['t0']}" in get_texts(figure)
    assert any(text.startswith("T1: Улица ") for text in get_texts(figure))
    if suffix == "svg":
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
    else:
        assert suffix.upper().encode() in path.read_bytes()[:5]


def test_comparison_shares_one_scale_and_shows_one_pair_once():
    figure = comparison_figure({"low": build_result(level=1.0), "high": build_result(level=4.0)})
    assert len(figure.axes) == 2 + 2 + 1
    low, high = (get_image(axes)[80, 128] / 255 for axes in figure.axes[2:4])
    top = figure.axes[-1].get_xlim()[1]
    assert np.allclose([low, high], colormaps[SCORE_COLORMAP]([1 / top, 4 / top])[:, :3], atol=0.02)
    assert (
        len(comparison_figure({"a": build_result(), "b": build_result(gray=30)}).axes) == 2 * 3 + 1
    )


def test_comparison_states_the_f1():
    change = build_result()
    half = change.mask & (np.arange(200) < 100)
    assert "fast against the ground truth: F1 0.667" in get_texts(
        comparison_figure({"fast": change}, half)
    )


def test_stages_of_any_size_and_dtype_get_equal_panels():
    change = build_result()
    figure = stages_figure({"t0": change.t0, "grid": np.eye(2, 10), "mask": change.mask})
    assert len({get_image(axes).shape for axes in figure.axes[:3]}) == 1
    assert {"(a) T0", "(b) Grid", "(c) Mask"} <= set(get_texts(figure))


def test_command_writes_figures_and_panels(run_cli, tmp_path):
    for directory in ("a/out", "b/out"):
        build_result().save(directory)
    Image.fromarray(~build_result().mask).save("black.bmp")
    run_cli("figure", "a/out/result.json", "--out", "one.png")
    assert cv2.imread("one.png").shape[1] > 1024
    truth = ("--truth", "black.bmp", "--polarity", "black")
    run_cli("figure", "a/out", "b/out", *truth, "--out", "two.svg")
    assert "b/out against the ground truth: F1 1.000" in (tmp_path / "two.svg").read_text("utf-8")
    run_cli("figure", "a/out", *truth, "--panels", "--out", "bare")
    names = {path.stem for path in (tmp_path / "bare").iterdir()}
    assert names == {"t0", "t1", "score", "changes", "errors", "colour-bar"}
    assert cv2.imread("bare/errors.png").shape[:2] == (40, 200)


def test_command_rejects_invalid_input_and_replaces_nothing(run_cli_expecting_error, tmp_path):
    build_result().save("r")
    Image.new("L", (200, 40), 255).save("white.png")
    Image.new("L", (40, 40)).save("square.png")
    Image.fromarray(~build_result().valid).save("inverse.png")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert ".png, .pdf or .svg" in run_cli_expecting_error("figure", "r", "--out", "f.gif")
    assert "missing" in run_cli_expecting_error("figure", "missing", "--out", "f.png")
    assert "--overwrite" in run_cli_expecting_error("figure", "r", "--out", "white.png")
    assert "is an input" in run_cli_expecting_error(
        "figure", "r", "--out", "r/mask.png", "--overwrite"
    )
    assert "is an input" in run_cli_expecting_error(
        "figure", "r/result.json", "--out", "r/mask.png", "--overwrite"
    )
    assert "--polarity" in run_cli_expecting_error(
        "figure", "r", "--truth", "white.png", "--out", "f.png"
    )
    assert "--polarity" in run_cli_expecting_error(
        "figure", "r", "--truth", "inverse.png", "--out", "f.png"
    )
    assert "40x40" in run_cli_expecting_error(
        "figure", "r", "--truth", "square.png", "--out", "f.png"
    )
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_command_does_not_score_ignored_pixels(run_cli, tmp_path):
    build_result().save("r")
    truth = build_result().mask.astype(np.uint8)
    truth[:, 100:] = 255
    Image.fromarray(truth).save("truth.png")
    run_cli("figure", "r", "--truth", "truth.png", "--out", "f.svg")
    assert "F1 1.000" in (tmp_path / "f.svg").read_text("utf-8")


def test_plots_import_neither_pyplot_nor_torch():
    code = "import sys, panochange.plots.export\n"
    code += "print({'matplotlib.pyplot', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
