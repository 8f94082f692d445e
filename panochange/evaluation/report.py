"""The result of an evaluation, which prints as tables and saves itself with its plots."""

import json
import shlex
import shutil
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..io.atomic import StrPath, write_directory_atomically
from ..io.tables import write_table
from ..metrics import compute_precision_recall_curve, pool_counts
from ..registry import MethodKind
from .aggregation import Scores, aggregate_scores
from .method_selection import BASELINE, EvaluatedMethod
from .sample_results import SampleResult
from .serialization import FORMAT_VERSION, serialize_object, serialize_sample, serialize_scores
from .tables import ScoreTable, build_pair_tables, build_scene_tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..plots.layout import Panel

_MAX_TEXT_WIDTH, _MIN_TEXT_WIDTH = 100, 80
_MAX_WORST_PAIRS = 6
_OUTPUT_NAMES = (
    *("scores.json", "scores.md", "pairs.csv", "objects.csv", "matches.csv"),
    *("precision-recall.png", "confusion.png", "per-class.png", "worst-pairs.png"),
)


class Report(ABC):
    """The printing and saving that all kinds of evaluation share."""

    @abstractmethod
    def serialize(self) -> dict[str, Any]:
        """Return the content of scores.json, which `--json` prints."""

    @abstractmethod
    def build_tables(self) -> list[ScoreTable]:
        """Return the score tables."""

    @abstractmethod
    def list_notes(self) -> list[str]:
        """Return the paragraphs below the tables. Text after a line break is a command."""

    @abstractmethod
    def serialize_rows(self) -> dict[str, list[dict[str, Any]]]:
        """Return the rows of each CSV file, by file name."""

    def draw_figures(self) -> Iterator[tuple[str, Figure]]:
        """Yield each plot with its file stem."""
        yield from ()

    def __repr__(self) -> str:
        width = min(max(shutil.get_terminal_size().columns, _MIN_TEXT_WIDTH), _MAX_TEXT_WIDTH)
        lines = []
        for note in self.list_notes():
            text, *commands = note.split("\n")
            lines += textwrap.wrap(text, width, break_on_hyphens=False)
            lines += [f"  {command}" for command in commands]
        tables = (table.format_text(width) for table in self.build_tables())
        return "\n\n".join([*tables, "\n".join(lines)])

    def save(self, output_directory: StrPath, overwrite: bool = False) -> None:
        """Write scores.json, scores.md, the CSV files and the plots.

        Args:
            output_directory: The destination. It may contain other files, which stay.
            overwrite: Whether to replace an earlier evaluation there.
        """
        from ..plots.output import save_figure

        with write_directory_atomically(
            output_directory, overwrite, self._list_inputs(), _OUTPUT_NAMES
        ) as directory:
            markdown = "\n\n".join(table.format_markdown() for table in self.build_tables())
            (directory / "scores.md").write_text(markdown + "\n", "utf-8")
            (directory / "scores.json").write_text(json.dumps(self.serialize(), indent=2), "utf-8")
            for name, rows in self.serialize_rows().items():
                if rows:
                    write_table(directory / name, list(rows[0]), ([*r.values()] for r in rows))
            for name, figure in self.draw_figures():
                save_figure(figure, directory / f"{name}.png")

    def _list_inputs(self) -> list[Path]:
        return []


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Report):
    """Every method's scores on one dataset of image pairs or point clouds.

    Attributes:
        root: The dataset's directory.
        entries: The evaluated methods.
        results: Each row's results per sample, with the baseline last.
        threshold_source: "default", "given" or "out of fold".
        polarity: The color of change in each subset's masks.
        dataset_notes: Paragraphs about the dataset.
        draw_pair: Predicts one sample again for a plot, as maps are not kept. None for clouds.
    """

    root: Path
    entries: list[EvaluatedMethod]
    results: dict[str, list[SampleResult]]
    threshold_source: str
    polarity: dict[str, str]
    dataset_notes: list[str]
    draw_pair: Callable[[str, SampleResult], Sequence[Panel]] | None = None

    @cached_property
    def methods(self) -> dict[str, Scores]:
        """The scores by row name, as in `methods["fast"].pixels.f1`."""
        rows = self.results.items()
        return {name: aggregate_scores(results) for name, results in rows if name != BASELINE}

    @cached_property
    def baseline(self) -> Scores:
        """The scores of predicting change in every pixel."""
        return aggregate_scores(self.results[BASELINE])

    def serialize(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "dataset": str(self.root),
            "methods": {name: serialize_scores(scores) for name, scores in self.methods.items()},
            "baseline": serialize_scores(self.baseline),
            "threshold": self.threshold_source,
            "polarity": self.polarity,
            "notes": [note.replace("\n", " ") for note in self.list_notes()],
        }

    def serialize_rows(self) -> dict[str, list[dict[str, Any]]]:
        samples = [(name, result) for name, results in self.results.items() for result in results]
        return {
            "pairs.csv": [serialize_sample(name, result) for name, result in samples],
            "objects.csv": [
                serialize_object(name, result.name, item)
                for name, result in samples
                for item in result.objects
            ],
        }

    def draw_figures(self) -> Iterator[tuple[str, Figure]]:
        """Yield each plot with its file stem. Training samples show only if a row has no others."""
        from ..plots import scores as plots

        curves, objects, worst_pairs = {}, {}, []
        for name, scores in self.methods.items():
            is_training = not scores.sample_count
            label = f"{name}, training data" if is_training else name
            results = [r for r in self.results[name] if r.is_training_sample == is_training]
            curve = compute_precision_recall_curve([result.histogram for result in results])
            counts = pool_counts([result.counts for result in results])
            curves[label] = plots.PrecisionRecallCurve(
                curve.recall, curve.precision, counts.recall, counts.precision
            )
            if object_scores := scores.objects or (scores.training_data or scores).objects:
                objects[label] = object_scores
            if self.draw_pair:
                results.sort(key=lambda result: result.counts.f1)
                count = min(_MAX_WORST_PAIRS, 1 + len(results) // 3)
                worst_pairs += [self.draw_pair(name, result) for result in results[:count]]

        changed_share = pool_counts([result.counts for result in self.results[BASELINE]]).precision
        yield "precision-recall", plots.draw_precision_recall(curves, changed_share)
        if objects:
            matrices = {label: item.confusion for label, item in objects.items()}
            yield "confusion", plots.draw_confusion_matrices(matrices)
            accuracy = {label: item.class_accuracy for label, item in objects.items()}
            iou = {label: item.class_iou for label, item in objects.items()}
            yield "per-class", plots.draw_per_class_scores({"Accuracy": accuracy, "IoU": iou})
        if worst_pairs:
            yield "worst-pairs", plots.draw_worst_pairs(worst_pairs)

    def build_tables(self) -> list[ScoreTable]:
        rows = self.methods | {BASELINE: self.baseline}
        return build_scene_tables(rows) if self.baseline.objects else build_pair_tables(rows)

    def list_notes(self) -> list[str]:
        trained = [entry for entry in self.entries if self.methods[entry.name].training_data]
        notes = [*map(self._describe_training_overlap, trained), *self.dataset_notes]
        ranges = {name: _format_threshold_range(rows) for name, rows in self.results.items()}
        if listing := "; ".join(f"{name} {text}" for name, text in ranges.items() if text):
            sources = {"default": "each method's default", "given": "as given, for images"}
            source = sources.get(self.threshold_source, "chosen out of fold")
            notes.append(f"Thresholds are {source}: {listing}.")
        scored = [result for result in self.results[BASELINE] if result.valid_share]
        empty_count = sum(not result.counts.true_positives for result in scored)
        return [
            *notes,
            f"Empty masks ({empty_count} here) score 1 for an empty prediction, and otherwise 0. "
            "Pixels that a method could not compare count as unchanged.",
        ]

    def _describe_training_overlap(self, entry: EvaluatedMethod) -> str:
        total_count, test_count = (
            len(self.results[entry.name]),
            self.methods[entry.name].sample_count,
        )
        unit = "scenes" if self.baseline.objects else "pairs"
        note = (
            f"{entry.name} was trained on {total_count - test_count} of these {total_count} "
            f"{unit}, which its score excludes."
            if test_count
            else f"{entry.name} was trained on all of these {unit}, so it has no test score here."
        )
        if entry.kind != MethodKind.IMAGE:
            return note
        root = shlex.quote(self.root.as_posix())
        command = f"panochange train {root} --method {entry.method} --cross-validate"
        return f"{note} For a test score on all of them, run:\n{command}"

    def _list_inputs(self) -> list[Path]:
        return [entry.path for entry in self.entries if entry.path]


def _format_threshold_range(results: list[SampleResult]) -> str:
    thresholds = sorted(result.threshold for result in results if result.threshold is not None)
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in thresholds[:1] + thresholds[-1:]))
