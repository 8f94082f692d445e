"""Scores a survey's located changes against the true changes of its drives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment

from ..datasets.drives import TrueChange, read_gps_bias_deg, read_true_changes
from ..errors import PanochangeError
from ..geometry.geodesy import convert_to_local
from ..io.atomic import StrPath
from ..results.located_changes import LocatedChange, read_located_changes, round_optional
from .report import Report
from .serialization import FORMAT_VERSION
from .tables import ScoreTable, format_number, format_share

MIN_SIZE_M = 0.5
MAX_ROUTE_DISTANCE_M = 15.0
MATCH_DISTANCE_M = 2.0  # from a record to a true change's footprint
_CENTER_COST_WEIGHT = 0.1  # breaks ties between overlapping footprints


class MatchOutcome(StrEnum):
    """What a record or a true change counts as. The values are stored in matches.csv."""

    TRUE_POSITIVE = "true_positive"
    FALSE_POSITIVE = "false_positive"
    FALSE_NEGATIVE = "false_negative"
    DUPLICATE = "duplicate"
    IGNORED = "ignored"  # a record of a true change that is not required


class Match(NamedTuple):
    """A record and its true change, of which one may be None, and their distance in meters."""

    outcome: MatchOutcome
    record: LocatedChange | None
    truth: TrueChange | None
    position_error_m: float | None = None


@dataclass(frozen=True)
class LocatedScores:
    """The scores of a list of located changes. A ratio whose denominator is 0 is None.

    Attributes:
        matches: One entry per record, and one per required change that has no record. Lists of
            several surveys can be concatenated for pooled scores.
    """

    matches: Sequence[Match]

    def count_outcomes(self, *outcomes: MatchOutcome) -> int:
        """Return the number of matches with any of `outcomes`."""
        return sum(match.outcome in outcomes for match in self.matches)

    @property
    def precision(self) -> float | None:
        """True positives, over true and false positives."""
        return self._compute_share(MatchOutcome.TRUE_POSITIVE, MatchOutcome.FALSE_POSITIVE)

    @property
    def recall(self) -> float | None:
        """True positives, over the required changes."""
        return self._compute_share(MatchOutcome.TRUE_POSITIVE, MatchOutcome.FALSE_NEGATIVE)

    @property
    def duplicate_share(self) -> float | None:
        """Duplicates, over all records of required changes."""
        return self._compute_share(MatchOutcome.DUPLICATE, MatchOutcome.TRUE_POSITIVE)

    @property
    def median_position_error_m(self) -> float | None:
        """The median horizontal error of the true positives, without the shared GPS bias."""
        matches = [match for match in self.matches if match.outcome == MatchOutcome.TRUE_POSITIVE]
        return float(np.median([m.position_error_m or 0 for m in matches])) if matches else None

    @property
    def kind_accuracy(self) -> float | None:
        """The share of true positives with the true kind, where that is known."""
        is_correct = [
            record.kind == truth.kind
            for outcome, record, truth, _ in self.matches
            if outcome == MatchOutcome.TRUE_POSITIVE and record and truth and truth.kind
        ]
        return float(np.mean(is_correct)) if is_correct else None

    def _compute_share(self, outcome: MatchOutcome, other: MatchOutcome) -> float | None:
        total = self.count_outcomes(outcome, other)
        return self.count_outcomes(outcome) / total if total else None


def is_required(change: TrueChange) -> bool:
    """Return whether a survey must find `change`: large, near, and visible in both drives."""
    sizes_m = [size for size in (change.width_m, change.height_m) if size is not None]
    return (
        max(sizes_m, default=MIN_SIZE_M) >= MIN_SIZE_M
        and (change.route_distance_m or 0) <= MAX_ROUTE_DISTANCE_M
        and change.passed
        and 0 not in (change.visible_frames_before, change.visible_frames_after)
    )


def score_located_changes(
    root: StrPath, records: Iterable[LocatedChange], transient: bool = False
) -> LocatedScores:
    """Match `records` one-to-one with true changes, after subtracting the mean GPS error.

    Args:
        root: The directory with true_changes.csv and, optionally, true_poses.csv.
        records: A survey's located changes. One without a position is a false positive.
        transient: Whether to score the transient records against the transient true changes,
            instead of the others against the others.
    """
    truths = [truth for truth in read_true_changes(root) if truth.transient == transient]
    records = [record for record in records if record.transient == transient]
    record_deg = np.array([(r.longitude, r.latitude) for r in records], float).reshape(-1, 2)
    distances_m, errors_m = _compute_distances_m(record_deg - read_gps_bias_deg(root), truths)
    is_near = distances_m <= MATCH_DISTANCE_M
    # A cost above any sum of real ones maximizes the number of matches first.
    costs = np.where(is_near, distances_m + _CENTER_COST_WEIGHT * errors_m, 1e9)
    assignment = {i: j for i, j in zip(*linear_sum_assignment(costs), strict=True) if is_near[i, j]}

    matches = []
    for row, record in enumerate(records):
        if not is_near[row].any():
            matches.append(Match(MatchOutcome.FALSE_POSITIVE, record, None))
            continue
        column = assignment.get(row, costs[row].argmin())
        outcome = MatchOutcome.TRUE_POSITIVE if row in assignment else MatchOutcome.DUPLICATE
        outcome = outcome if is_required(truths[column]) else MatchOutcome.IGNORED
        matches.append(Match(outcome, record, truths[column], float(errors_m[row, column])))
    unmatched = [truths[j] for j in sorted(set(range(len(truths))) - set(assignment.values()))]
    matches += [Match(MatchOutcome.FALSE_NEGATIVE, None, t) for t in filter(is_required, unmatched)]
    return LocatedScores(matches)


def _compute_distances_m(
    record_deg: np.ndarray, truths: Sequence[TrueChange]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, M) distances from (N, 2) positions to the footprints and to the centers."""
    if not (len(record_deg) and truths):
        return (np.zeros((len(record_deg), len(truths))),) * 2
    centers = shapely.points([(truth.longitude, truth.latitude) for truth in truths])
    footprints = [truth.footprint or center for truth, center in zip(truths, centers, strict=True)]
    points = [None if np.isnan(degrees).any() else shapely.Point(degrees) for degrees in record_deg]
    origin = truths[0].longitude, truths[0].latitude
    points_m, footprints_m, centers_m = (
        shapely.transform(items, partial(convert_to_local, origin=origin))
        for items in (points, footprints, centers)
    )
    return tuple(shapely.distance(points_m[:, None], m) for m in (footprints_m, centers_m))


@dataclass(frozen=True, eq=False, repr=False)
class SurveyEvaluation(Report):
    """The scores of one or more surveys of the same drives.

    Attributes:
        root: The directory with the ground truth.
        methods: Each survey's scores on the changes that are not transient, by its name.
        transient: Each survey's scores on vehicles and people.
    """

    root: Path
    methods: dict[str, LocatedScores]
    transient: dict[str, LocatedScores]

    def serialize(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "dataset": str(self.root),
            "methods": {
                name: _serialize_scores(scores)
                | {"transient": _serialize_scores(self.transient[name])}
                for name, scores in self.methods.items()
            },
            "notes": self.list_notes(),
        }

    def serialize_rows(self) -> dict[str, list[dict[str, Any]]]:
        rows = [
            {
                "survey": name,
                "transient": group is self.transient,
                "outcome": outcome,
                "id": record and record.id,
                "true_id": truth and truth.id,
                "true_name": truth and truth.name,
                "kind": record and record.kind,
                "true_kind": truth and truth.kind,
                "longitude": (location := record or truth) and location.longitude,
                "latitude": location and location.latitude,
                "position_error_m": round_optional(error_m, 2),
            }
            for group in (self.methods, self.transient)
            for name, scores in group.items()
            for outcome, record, truth, error_m in scores.matches
        ]
        return {"matches.csv": rows}

    def build_tables(self) -> list[ScoreTable]:
        rows: list[tuple[tuple[str, ...], list[str]]] = []
        for name, scores in self.methods.items():
            rows.append(((name,), _format_scores(scores)))
            if self.transient[name].matches:
                rows.append(((name, "transient"), _format_scores(self.transient[name])))
        headings = (
            "TP",
            "FP",
            "FN",
            "Ignored",
            "Prec.",
            "Rec.",
            "Dupl.",
            "Median\nerror (m)",
        )
        return [ScoreTable((*headings, "Kind\ncorrect"), rows)]

    def list_notes(self) -> list[str]:
        return ["These drives are simulated."] * (self.root / "simulation.json").exists() + [
            f"A record matches a true change within {MATCH_DISTANCE_M:g} m of its footprint, after "
            "the mean GPS error of all frames, if known, is subtracted.",
            f"Required are the changes of {MIN_SIZE_M:g} m or more, within "
            f"{MAX_ROUTE_DISTANCE_M:g} m of the route, that both drives passed and could see. "
            "A record of any other true change is ignored.",
        ]


def evaluate_surveys(root: Path, survey_paths: Sequence[StrPath]) -> SurveyEvaluation:
    """Score each of `survey_paths`, a survey's directory or its GeoJSON file, against `root`."""
    evaluation = SurveyEvaluation(root, {}, {})
    for path in map(Path, survey_paths):
        records = read_located_changes(path)
        if records and all(record.latitude is None for record in records):
            raise PanochangeError(
                f"{path}: has no positions; survey the drives with their GPS data"
            )
        name = (path if path.is_dir() else path.parent).resolve().name
        name = str(path) if name in evaluation.methods else name
        evaluation.methods[name] = score_located_changes(root, records)
        evaluation.transient[name] = score_located_changes(root, records, transient=True)
    return evaluation


def _serialize_scores(scores: LocatedScores) -> dict[str, Any]:
    return {
        "precision": scores.precision,
        "recall": scores.recall,
        "duplicate_share": scores.duplicate_share,
        "median_position_error_m": scores.median_position_error_m,
        "kind_accuracy": scores.kind_accuracy,
        "counts": {outcome.value: scores.count_outcomes(outcome) for outcome in MatchOutcome},
    }


def _format_scores(scores: LocatedScores) -> list[str]:
    outcomes = (outcome for outcome in MatchOutcome if outcome != MatchOutcome.DUPLICATE)
    return [
        *(str(scores.count_outcomes(outcome)) for outcome in outcomes),
        *map(format_number, (scores.precision, scores.recall)),
        format_share(scores.duplicate_share),
        format_number(scores.median_position_error_m, 2),
        format_share(scores.kind_accuracy),
    ]
