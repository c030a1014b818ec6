"""How well scores agree with labels. A label is True where the step passes."""

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Scores = NDArray[np.floating]

_FOLDS = 5


def auc(labels: Flags, scores: Scores) -> float | None:
    """The chance that a passing step outscores a failing one, with ties as half; None without both kinds."""
    passing, failing = np.sort(scores[labels]), scores[~labels]
    if not len(passing) or not len(failing):
        return None
    not_above = (passing.searchsorted(failing, "left") + passing.searchsorted(failing, "right")) / 2
    return float(1 - not_above.mean() / len(passing))


def macro_f1(labels: Flags, verdicts: Flags) -> float:
    """The mean F1 over the classes that occur among labels or verdicts."""
    wrong = int((labels != verdicts).sum())
    right = [int((labels & verdicts).sum()), int((~labels & ~verdicts).sum())]
    return float(np.mean([2 * hits / (2 * hits + wrong) for hits in right if hits + wrong]))


def best_threshold(labels: Flags, scores: Scores) -> float:
    """The least passing score with the highest macro-F1."""
    candidates = np.unique(np.quantile(scores, np.linspace(0, 1, 201)))
    return float(max(candidates, key=lambda threshold: macro_f1(labels, scores >= threshold)))


def detection(labels: Flags, failed: Flags, scores: Scores) -> dict[str, float | None]:
    """The fractions of the faulty and of the sound steps that fail, and the AUC."""
    return {
        "caught": None if labels.all() else float(failed[~labels].mean()),
        "false_alarms": float(failed[labels].mean()) if labels.any() else None,
        "auc": auc(labels, scores),
    }


def folds_by_question(groups: Sequence[str], count: int) -> Iterator[Flags]:
    """Yield the held-out rows of each fold. No question is on both sides, whichever files it stands in."""
    ordered = sorted(set(groups), key=lambda group: zlib.crc32(f"{count} {group}".encode()))
    fold_of = {group: place % count for place, group in enumerate(ordered)}
    folds = np.array([fold_of[group] for group in groups])
    return (folds == fold for fold in range(min(count, len(ordered))))


def held_out_verdicts(
    groups: Sequence[str], labels: Flags, scores: Scores, choose: Callable[[Flags, Scores], float]
) -> Flags:
    """Judge each question's steps at a threshold that was chosen without its fold."""
    verdicts = np.ones_like(labels)
    for held in folds_by_question(groups, _FOLDS):
        if len(set(labels[~held])) == 2:
            verdicts[held] = scores[held] >= choose(labels[~held], scores[~held])
    return verdicts
