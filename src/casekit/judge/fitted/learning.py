"""Learns one aspect's head. Every choice is made by cross-validation within the steps that it is given."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from casekit.judge.checks.metrics import Flags, auc, best_threshold
from casekit.judge.fitted.features import Features
from casekit.judge.fitted.heads import Head
from casekit.judge.fitted.states import Array

# How freely the head may use the states, beside the measures.
_STATE_SCALES = (0.0, 0.3, 1.0, 3.0, 10.0)
_PLANTED_WEIGHTS = (0.3, 1.0)
_INNER_FOLDS = 4
_MOST_ROWS_FOR_PCA = 8000


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: Array
    """From 0 to 1."""
    passes: Flags
    groups: np.ndarray
    sources: np.ndarray
    planted: Flags

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(**{name: values[rows] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Learnt:
    head: Head
    threshold: float
    choices: dict[str, float]


def folds_by_question(groups: Sequence[str], count: int) -> Iterator[Flags]:
    """Marks the held-out rows of each fold. No question is on both sides, whichever files it stands in."""
    ordered = sorted(set(groups), key=lambda group: zlib.crc32(f"{count} {group}".encode()))
    fold_of = {group: place % count for place, group in enumerate(ordered)}
    folds = np.array([fold_of[group] for group in groups])
    return (folds == fold for fold in range(min(count, len(ordered))))


class _Basis:
    """Standardised measures and the main components of each view's states. It sees no labels."""

    def __init__(self, features: Features) -> None:
        steps, views, *self.shape = features.states.shape
        sample = features.states[:: -(-steps // _MOST_ROWS_FOR_PCA)]
        size = min(max(16, min(steps // 40, 384)), len(sample) - 1, int(np.prod(self.shape)))
        self.views = []
        for view in range(views):
            states = sample[:, view].reshape(len(sample), -1).astype(np.float32)
            # A few channels are far larger than the rest, and would make up every component.
            spread = states.std(0) + 1e-5
            components = PCA(size, svd_solver="randomized", random_state=0).fit(states / spread).components_
            self.views.append((states.mean(0), components / spread / np.sqrt(states.shape[1])))
        self.mean, self.spread = features.measures.mean(0), features.measures.std(0) + 0.01

    def states(self, features: Features) -> Array:
        blocks = np.array_split(features.states, max(1, len(features.states) // 2000))
        return np.vstack(
            [
                np.hstack(
                    [
                        (block[:, view].reshape(len(block), -1) - mean) @ axes.T
                        for view, (mean, axes) in enumerate(self.views)
                    ]
                )
                for block in blocks
            ]
        )

    def measures(self, features: Features) -> Array:
        return (features.measures - self.mean) / self.spread

    def head(self, measures: Array, states: Array, bias: float) -> Head:
        """The same function, of the features as they come."""
        parts = list(zip(np.split(states, len(self.views)), self.views, strict=True))
        weights = np.stack([part @ axes for part, (_, axes) in parts])
        shift = (
            sum(view @ mean for view, (mean, _) in zip(weights, self.views, strict=True))
            + (measures / self.spread) @ self.mean
        )
        return Head(weights.reshape(-1, *self.shape), measures / self.spread, np.array([bias - shift]))


def learn(examples: Examples) -> Learnt:
    basis = _Basis(examples.features)
    measures, states = basis.measures(examples.features), basis.states(examples.features)
    # Each file gets an offset of its own, so that the head does not learn which topics come from a strict file.
    offsets = 10.0 * (examples.sources[:, None] == np.unique(examples.sources))
    width = measures.shape[1] + states.shape[1]
    folds = list(folds_by_question(list(examples.groups), _INNER_FOLDS))

    def direction(rows: Flags, scale: float, planted_weight: float) -> Array:
        design = np.hstack([measures[rows], scale * states[rows], offsets[rows]])
        weights = np.where(examples.planted[rows], planted_weight, 1.0)
        found, _ = _logistic(design, examples.labels[rows], weights, strength=0.1)
        return found[:width] * np.repeat([1.0, scale], [measures.shape[1], states.shape[1]])

    def held_out_scores(choice: tuple[float, float]) -> Array:
        scores = np.zeros(len(measures))
        for held in folds:
            scores[held] = np.hstack([measures[held], states[held]]) @ direction(~held, *choice)
        return scores

    planted_weights = _PLANTED_WEIGHTS if examples.planted.any() else (1.0,)
    tried = {(scale, weight): held_out_scores((scale, weight)) for scale in _STATE_SCALES for weight in planted_weights}
    choice = max(tried, key=lambda each: _mean_auc(examples, tried[each]))

    # Calibrated on held-out scores of real faults, as planted ones are easier and commoner.
    real = ~examples.planted
    [slope], bias = _logistic(tried[choice][real, None], examples.labels[real], np.ones(real.sum()), strength=100.0)
    # With nothing to find, held-out scores run against the labels; turning them round would fit that artefact.
    if slope < 0.01:
        slope, bias = 0.01, _logistic(np.zeros((real.sum(), 1)), examples.labels[real], np.ones(real.sum()), 1.0)[1]
    passes = examples.passes[real]
    mixed = passes.any() and not passes.all()
    threshold = best_threshold(passes, expit(slope * tried[choice][real] + bias)) if mixed else 0.5
    weights = slope * direction(np.ones(len(measures), dtype=bool), *choice)
    head = basis.head(weights[: measures.shape[1]], weights[measures.shape[1] :], bias)
    return Learnt(head, threshold, {"state_scale": choice[0], "planted_weight": choice[1]})


def _logistic(design: Array, labels: Array, weights: Array, strength: float) -> tuple[Array, float]:
    """A label between 0 and 1 counts as that much of a pass, and the rest of a failure."""
    # Keeps both classes present, also in a fold that has no failing step.
    labels = labels.copy()
    labels[0] = np.clip(labels[0], 1e-3, 1 - 1e-3)
    passing, failing = labels > 0, labels < 1
    model = LogisticRegression(C=strength, solver="newton-cholesky").fit(
        np.vstack([design[passing], design[failing]]),
        np.repeat([1, 0], [passing.sum(), failing.sum()]),
        sample_weight=np.concatenate([(weights * labels)[passing], (weights * (1 - labels))[failing]]),
    )
    return model.coef_[0], float(model.intercept_[0])


def _mean_auc(examples: Examples, scores: Array) -> float:
    """Over the files, weighted by the root of their failing steps. A teacher that fails none is split at its median."""
    found = []
    for source in np.unique(examples.sources):
        part = examples.sources == source
        for passes in (examples.passes[part], examples.labels[part] > np.median(examples.labels[part])):
            if (value := auc(passes, scores[part])) is not None:
                found.append((value, np.sqrt(min(passes.sum(), (~passes).sum()))))
                break
    return float(np.average([value for value, _ in found], weights=[weight for _, weight in found])) if found else 0.5
