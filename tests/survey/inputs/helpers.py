"""Small tables and plans for the tests of survey inputs."""

from pathlib import Path

from panochange.survey.options import Sources
from panochange.survey.planning import build_plan

from ...helpers.drives import HOME, offset_position

BEFORE, AFTER = Path("before"), Path("after")
PAIRED = [(f"a{n}.jpg", f"b{n}.jpg") for n in range(4)]


def list_nearest_pairs(before=BEFORE, after=AFTER, **sources):
    plan = build_plan(Sources(before, after, **sources))
    return [(pair.before.name, pair.candidates[0].name) for pair in plan.pairs]


def write_text(path, text):
    Path(path).write_text(text, encoding="utf-8")
    return Path(path)


def write_positions(
    path, letter, north_m, header="file,lon,lat", origin=HOME, convert=lambda *p: p
):
    positions = [convert(*offset_position(20 * n, north_m, origin)) for n in range(4)]
    rows = [f"{letter}{n},{x:.7f},{y:.7f}" for n, (x, y) in enumerate(positions)]
    return write_text(path, "\n".join([header, *rows]))
