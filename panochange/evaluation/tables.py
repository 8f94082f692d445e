"""Score tables, as plain text that fits the terminal and as Markdown."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..labels import SHREC_LABELS
from .aggregation import Scores

_MISSING = "-"
_UNLIMITED_WIDTH = 10_000


class ScoreTable(NamedTuple):
    """A table of formatted cells.

    Attributes:
        headings: The column titles after "Method". A line break applies to plain text only.
        rows: Each row's names, from the method down to the subset, and its cells.
    """

    headings: Sequence[str]
    rows: list[tuple[tuple[str, ...], list[str]]]

    def format_text(self, width: int) -> str:
        """Return the table in at most `width` columns; long names wrap."""
        rows = [["  " * (len(names) - 1) + names[-1], *cells] for names, cells in self.rows]
        return _render_table(self.headings, rows, box.SIMPLE_HEAD, width)

    def format_markdown(self) -> str:
        """Return the table as Markdown."""
        headings = [" ".join(heading.split()) for heading in self.headings]
        rows = [
            [re.sub(r"[\\|`*_\[\]<>&]", r"\\\g<0>", ", ".join(names)), *cells]
            for names, cells in self.rows
        ]
        return _render_table(headings, rows, box.MARKDOWN, _UNLIMITED_WIDTH)


def build_pair_tables(methods: Mapping[str, Scores]) -> list[ScoreTable]:
    """Return the table of `methods` on an image dataset."""

    def format_row(scores: Scores) -> list[str]:
        if (pixels := scores.pixels) is None:
            return ["0"]
        values = pixels.f1_pooled, pixels.f1_of_means, pixels.precision, pixels.recall, pixels.iou
        return [
            str(scores.sample_count),
            format_number(pixels.f1),
            "{:.3f}-{:.3f}".format(*pixels.f1_ci95) if scores.sample_count > 1 else _MISSING,
            *map(format_number, values),
            format_share(scores.valid_share),
        ]

    f1_headings = "F1 per\nimage", "95 %\ninterval", "F1\npooled", "F1 of\nmeans"
    headings = "Pairs", *f1_headings, "Prec.", "Rec.", "IoU", "Valid"
    return [_build_table(methods, headings, format_row)]


def build_scene_tables(methods: Mapping[str, Scores]) -> list[ScoreTable]:
    """Return the overall and the per-class table of `methods` on a point cloud dataset."""

    def format_overall(scores: Scores) -> list[str]:
        if (objects := scores.objects) is None:
            return []
        pixels = scores.pixels
        return [
            *map(format_number, (pixels.f1, pixels.iou) if pixels else (None, None)),
            format_share(scores.valid_share),
            format_number(scores.duration_s, 2),
            str(objects.object_count),
            *map(format_number, (objects.changed_mcc, objects.miou, objects.oa)),
        ]

    def format_classes(scores: Scores) -> list[str]:
        if (objects := scores.objects) is None:
            return []
        values = zip(objects.class_accuracy.values(), objects.class_iou.values(), strict=True)
        return [f"{format_number(a, 2):>4}/{format_number(iou, 2):>4}" for a, iou in values]

    pixel_headings = "Pixel\nF1", "Pixel\nIoU", "Valid", "Seconds\na scene"
    headings = *pixel_headings, "Objects", "Changed\nMCC", "mIoU", "OA"
    return [
        _build_table(methods, headings, format_overall),
        _build_table(methods, [f"{label}\nacc./ IoU" for label in SHREC_LABELS], format_classes),
    ]


def format_number(value: float | None, digit_count: int = 3) -> str:
    """Return `value` with `digit_count` decimals, or a dash for None."""
    return _MISSING if value is None else f"{value:.{digit_count}f}"


def format_share(value: float | None) -> str:
    """Return a fraction as a percentage, or a dash for None."""
    return _MISSING if value is None else f"{100 * value:.{int(0 < value < 0.095)}f} %"


def _build_table(
    methods: Mapping[str, Scores],
    headings: Sequence[str],
    format_row: Callable[[Scores], list[str]],
) -> ScoreTable:
    rows = [row for name, scores in methods.items() for row in _iterate_rows((name,), scores)]
    padding = [_MISSING] * len(headings)
    return ScoreTable(
        headings,
        [(names, (format_row(scores) + padding)[: len(headings)]) for names, scores in rows],
    )


def _iterate_rows(
    names: tuple[str, ...], scores: Scores
) -> Iterator[tuple[tuple[str, ...], Scores]]:
    yield names, scores
    if len(scores.subsets) > 1:
        for name, subset in scores.subsets.items():
            yield from _iterate_rows((*names, name), subset)
    elif scores.training_data:
        yield (*names, "training data"), scores.training_data


def _render_table(
    headings: Sequence[str], rows: list[list[str]], style: box.Box, width: int
) -> str:
    is_markdown = style is box.MARKDOWN
    table = Table(
        Column("Method", overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        box=style,
        show_edge=is_markdown,
        pad_edge=is_markdown,
        padding=(0, 1) if is_markdown else (0, 0, 0, int(width >= 100)),
    )
    for row in rows:
        table.add_row(*row)
    buffer = io.StringIO()
    Console(
        file=buffer,
        width=width,
        markup=False,
        emoji=False,
        color_system=None,
        force_jupyter=False,
        legacy_windows=False,
    ).print(table)
    lines = [line.rstrip() for line in buffer.getvalue().splitlines() if line.strip()]
    # ASCII, for standard output that is redirected on Windows.
    return "\n".join(lines).replace("\u2500", "-")
