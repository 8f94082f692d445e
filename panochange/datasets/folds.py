"""Cross-validation folds, shared by training and by out-of-fold threshold selection."""

from collections.abc import Sequence

FOLD_COUNT = 5


def compute_pcd_fold(pair_id: int) -> int:
    """Return the published fold that tests a pair of PCD's TSUNAMI or GSV subset."""
    return pair_id % 10 // 2


def assign_folds(published_folds: Sequence[int | None]) -> list[int]:
    """Return each sample's test fold.

    Args:
        published_folds: Each sample's published fold. A sample with None is assigned by its index,
            round-robin; so are all samples if that leaves fewer than two folds.
    """
    round_robin = [index % FOLD_COUNT for index in range(len(published_folds))]
    folds = [
        default if published is None else published
        for published, default in zip(published_folds, round_robin, strict=True)
    ]
    return folds if len(set(folds)) > 1 else round_robin
