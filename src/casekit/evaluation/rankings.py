"""Ranks by accuracy beside ranks by FRS."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from casekit.evaluation.frs import most_confident
from casekit.evaluation.samples import Sample, by_benchmark
from casekit.judge.rubric import reasoning_score
from casekit.stats import Estimate, question_means, resample_questions

Arms = Mapping[str, Sequence[Sample]]
Draws = NDArray[np.float64]
"""[draw, arm]. Draw 0 is the questions as they are, and the others are bootstrap samples of them."""

_DRAWS = 1000
# Two arms correlate perfectly whatever their metrics.
_MIN_TO_CORRELATE = 3


def rankings(arms: Arms, percents: Mapping[str, int]) -> dict[str, Any]:
    """Rank the arms that have FRS at their `percents`, on the benchmarks where all of them have it."""
    split = {arm: by_benchmark(arms[arm]) for arm in percents}
    split = {arm: each for arm, each in split.items() if any(sample.ratings for sample in arms[arm])}
    if len(split) < 2:
        return {}
    accuracy: dict[str, Draws] = {}
    frs: dict[str, Draws] = {}
    for seed, name in enumerate(next(iter(split.values()))):
        on_benchmark = [(each.get(name, []), percents[arm]) for arm, each in split.items()]
        if drawn := _bootstrap(on_benchmark, seed):
            accuracy[name], frs[name] = drawn
    if not frs:
        return {}
    overall = (np.mean(list(figure.values()), axis=0) for figure in (accuracy, frs))
    pairs = [{"benchmarks": [a, b], "correlation": _correlation(frs[a], frs[b])} for a, b in combinations(frs, 2)]
    return {
        "rankings": {
            "overall": _ranking(list(split), *overall),
            "benchmarks": {name: _ranking(list(split), accuracy[name], frs[name]) for name in frs},
            "frs_between_benchmarks": pairs,
        }
    }


def _bootstrap(arms: Sequence[tuple[Sequence[Sample], int]], seed: int) -> tuple[Draws, Draws] | None:
    """Draw accuracy and FRS from each arm's samples of one benchmark and its percent, if every arm has ratings."""
    kept = (most_confident(samples, percent) for samples, percent in arms)
    scores = [[(s.question_id, reasoning_score(s.ratings)) for s in some if s.ratings] for some in kept]
    if not all(scores):
        return None
    right = [question_means((s.question_id, s.correct) for s in samples).items() for samples, _ in arms]
    questions = sorted({question for observed in right for question, _ in observed})
    drawn = [np.bincount(rows, minlength=len(questions)) for rows in resample_questions(questions, _DRAWS, seed)]
    weights = np.vstack([np.ones(len(questions)), *drawn])
    return _means(right, questions, weights), _means(scores, questions, weights)


def _means(arms: Sequence[Iterable[tuple[str, float]]], questions: Sequence[str], weights: Draws) -> Draws:
    places = {question: place for place, question in enumerate(questions)}
    sums, counts = np.zeros((2, len(questions), len(arms)))
    for arm, observations in enumerate(arms):
        for question, value in observations:
            sums[places[question], arm] += value
            counts[places[question], arm] += 1
    with np.errstate(invalid="ignore"):
        return (weights @ sums) / (weights @ counts)


def _ranking(arms: Sequence[str], accuracy: Draws, frs: Draws) -> dict[str, Any]:
    by_accuracy, by_frs = (rankdata(-figure[0].round(9), method="min").tolist() for figure in (accuracy, frs))
    ranked = {
        arm: {
            "accuracy": Estimate(float(accuracy[0, place])),
            "accuracy_rank": by_accuracy[place],
            "frs": Estimate(float(frs[0, place])),
            "frs_rank": by_frs[place],
        }
        for place, arm in enumerate(arms)
    }
    return {"arms": ranked, "correlation": _correlation(accuracy, frs)}


def _correlation(one: Draws, other: Draws) -> Estimate:
    """Estimate Spearman's correlation over arms."""
    if one.shape[1] < _MIN_TO_CORRELATE:
        return Estimate(None)
    # Rounding lets equal metrics tie whatever order they were summed in.
    a, b = (rankdata(figure.round(9), axis=1) - (figure.shape[1] + 1) / 2 for figure in (one, other))
    with np.errstate(invalid="ignore"):
        return _percentiles((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)))


def _percentiles(draws: NDArray[np.float64]) -> Estimate:
    if np.isnan(draws[0]):
        return Estimate(None)
    return Estimate(float(draws[0]), *np.nanpercentile(draws, [2.5, 97.5]).tolist())
