"""Trains one aspect's head. Hyperparameters are chosen by cross-validation within the given steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.decomposition import PCA

from casekit.judge.fitted.heads import Features, Head
from casekit.judge.fitted.states import Array
from casekit.judge.validation.metrics import Flags, auc, best_threshold, folds_by_question

_L2_PENALTY = 70.0
# The scales of the step's and the probes' components beside the scalar features. A larger one regularises them less.
# A backbone that is too small to follow the rubric has mostly noise at its probes.
_STATE_SCALES = ((0.0, 0.0), (4.0, 0.0), (10.0, 0.0), (3.0, 3.0), (10.0, 10.0), (30.0, 30.0))
# The sample weight of copies with planted faults, in the classifier of real faults.
_PLANTED_WEIGHTS = (0.0, 0.1)
# The fraction of real passing steps that the classifier of a planted fault puts below one half.
_PLANTED_FALSE_ALARMS = 0.004
# That classifier's log-odds are multiplied by this, so that it leaves the ranking of the steps that pass it alone.
_PLANTED_SHARPNESS = 3.0
_INNER_FOLDS = 4
_MAX_ROWS_FOR_PCA = 8000

Scales = tuple[float, float]


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: Array
    """From 0 to 1."""
    passes: Flags
    groups: np.ndarray
    sources: np.ndarray
    planted: Flags
    """True at every step of a trace that has planted faults."""
    kinds: np.ndarray
    """The name of the fault that was planted at a step, or empty."""

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(**{name: values[rows] for name, values in vars(self).items()})


@dataclass(frozen=True)
class TrainedHead:
    head: Head
    threshold: float
    hyperparameters: dict[str, Any]


def train_head(examples: Examples, base: Head | None = None, threshold: float | None = None) -> TrainedHead:
    """Train a classifier of real faults and one for each kind of planted fault.

    With `base`, the first learns a correction to that head's log-odds, so regularisation pulls towards `base`.
    """
    start = logit(base.predict(examples.features).clip(1e-6, 1 - 1e-6)) if base else np.zeros(len(examples.labels))
    trainer = _Trainer(examples)
    classifier, hyperparameters = trainer.real_faults(start)
    classifiers = [classifier]
    for kind in sorted(set(examples.kinds[~examples.passes].tolist()) - {""}):
        classifier, chosen = trainer.planted_fault(kind)
        classifiers.append(classifier)
        hyperparameters |= chosen
    real = ~examples.planted
    passes, scores = examples.passes[real], expit([each.out_of_fold[real] for each in classifiers]).prod(0)
    if threshold is None:
        threshold = best_threshold(passes, scores) if passes.any() and not passes.all() else 0.5
    weights, biases = np.stack([each.weights for each in classifiers]), np.array([each.bias for each in classifiers])
    head = trainer.projection.head(weights, biases)
    return TrainedHead(base.updated(head) if base else head, threshold, hyperparameters)


@dataclass(frozen=True)
class _Classifier:
    weights: Array
    bias: float
    out_of_fold: Array
    """Each step's log-odds from the fold that did not see it."""


class _Projection:
    """Standardised scalar features and the principal components of each view's states. It sees no labels."""

    def __init__(self, features: Features) -> None:
        steps, views, *self.shape = features.states.shape
        sample = features.states[:: -(-steps // _MAX_ROWS_FOR_PCA)]
        size = min(max(16, min(steps // 80, 384)), len(sample) - 1, int(np.prod(self.shape)))
        self.views = []
        for view in range(views):
            states = sample[:, view].reshape(len(sample), -1).astype(np.float32)
            # A few channels are far larger than the rest, and would make up every component.
            std = states.std(0) + 1e-5
            components = PCA(size, svd_solver="randomized", random_state=0).fit(states / std).components_
            self.views.append((states.mean(0), components / std / np.sqrt(states.shape[1])))
        self.mean, self.std = features.scalars.mean(0), features.scalars.std(0) + 0.01

    def project(self, features: Features) -> Array:
        """Return [step, column]: the scalar features, then the components."""
        blocks = np.array_split(features.states, max(1, len(features.states) // 2000))
        components = [
            np.vstack([(block[:, view].reshape(len(block), -1) - mean) @ axes.T for block in blocks])
            for view, (mean, axes) in enumerate(self.views)
        ]
        return np.hstack([(features.scalars - self.mean) / self.std, *components])

    def column_scales(self, step: float, probes: float) -> Array:
        """Return a factor for each column: 1 for the scalar features, and these for the views' components."""
        size, probe_count = len(self.views[0][1]), len(self.views) - 1
        return np.repeat([1, step, probes], [len(self.mean), size, size * probe_count]).astype(np.float32)

    def head(self, weights: Array, biases: Array) -> Head:
        """Turn classifiers of the projected columns, [classifier, column], into a head on the raw features."""
        scalars = weights[:, : len(self.mean)] / self.std
        parts = np.split(weights[:, len(self.mean) :], len(self.views), axis=1)
        states = np.stack([part @ axes for part, (_, axes) in zip(parts, self.views, strict=True)], axis=1)
        shift = np.einsum("tvs,vs->t", states, np.stack([mean for mean, _ in self.views])) + scalars @ self.mean
        return Head(states.reshape(len(weights), -1, *self.shape), scalars, biases - shift)


class _Trainer:
    def __init__(self, examples: Examples) -> None:
        self.examples, self.projection = examples, _Projection(examples.features)
        self.columns = self.projection.project(examples.features)
        self.folds = list(folds_by_question(list(examples.groups), _INNER_FOLDS))

    def real_faults(self, start: Array) -> tuple[_Classifier, dict[str, Any]]:
        """Train the main classifier. It is chosen and calibrated on real faults, as planted ones are easier."""
        examples, real = self.examples, ~self.examples.planted
        tried = {
            (scale, weight): self._cross_validate(np.where(real, 1.0, weight), scale, start)
            for scale in _STATE_SCALES
            for weight in ((0.0,) if real.all() else _PLANTED_WEIGHTS)
        }
        # With few failing steps the single best choice is mostly luck, so the best third are averaged.
        ranked = sorted(tried, key=lambda each: -_mean_auc(examples, start + tried[each][1], real))
        best = [tried[each] for each in ranked[: len(ranked) // 3]]
        weights, out_of_fold = (np.mean(column, axis=0) for column in zip(*best, strict=True))

        labels, ones = examples.labels[real], np.ones(real.sum())
        [slope], bias = _logistic(out_of_fold[real, None], labels, ones, start[real], penalty=0.01)
        # With nothing to find, out-of-fold scores run against the labels. A negative slope would fit that artefact.
        if slope < 0.01:
            slope, (_, bias) = 0.01, _logistic(np.zeros((len(labels), 0)), labels, ones, start[real], penalty=0)
        calibrated = _Classifier(slope * weights, bias, start + slope * out_of_fold + bias)
        return calibrated, dict(zip(("state_scales", "planted_weight"), ranked[0], strict=True))

    def planted_fault(self, kind: str) -> tuple[_Classifier, dict[str, Any]]:
        """Train the classifier of one kind of fault. No one direction finds both off-topic and repeated steps."""
        examples = self.examples
        rows = examples.passes | (examples.kinds == kind)
        tried = {scale: self._cross_validate(1.0 * rows, scale, np.zeros(len(rows))) for scale in _STATE_SCALES}
        scale = max(tried, key=lambda each: _mean_auc(examples, tried[each][1], examples.planted & rows))
        weights, out_of_fold = (_PLANTED_SHARPNESS * each for each in tried[scale])
        # How common the fault is in the copies says nothing of users' traces, so false alarms set the bias.
        bias = -float(np.quantile(out_of_fold[examples.passes & ~examples.planted], _PLANTED_FALSE_ALARMS))
        classifier = _Classifier(weights, bias, out_of_fold + bias)
        return classifier, {f"{kind}_state_scales": scale, f"{kind}_leniency": bias}

    def _cross_validate(self, sample_weights: Array, state_scales: Scales, start: Array) -> tuple[Array, Array]:
        """Return the weights of a logistic regression on all steps, and its out-of-fold log-odds, without a bias."""
        examples = self.examples
        scales = self.projection.column_scales(*state_scales)
        used = scales > 0
        design = (self.columns * scales)[:, used]

        def fit(rows: Flags) -> Array:
            found, _ = _logistic(design[rows], examples.labels[rows], sample_weights[rows], start[rows], _L2_PENALTY)
            weights = np.zeros(len(scales))
            weights[used] = found * scales[used]
            return weights

        out_of_fold = np.zeros(len(design))
        for held in self.folds:
            out_of_fold[held] = self.columns[held] @ fit(~held & (sample_weights > 0))
        return fit(sample_weights > 0), out_of_fold


def _logistic(
    design: Array, labels: Array, sample_weights: Array, offset: Array, penalty: float
) -> tuple[Array, float]:
    """Fit an L2-regularised logistic regression. scikit-learn's takes neither soft labels nor an offset."""
    # Clipping keeps the bias finite in a fold that has no failing step.
    labels = labels.clip(1e-4, 1 - 1e-4)

    def loss(parameters: Array) -> tuple[float, Array]:
        weights, bias = parameters[:-1], parameters[-1]
        log_odds = design @ weights.astype(design.dtype) + offset + bias
        errors = sample_weights * (expit(log_odds) - labels)
        value = sample_weights @ (np.logaddexp(0, log_odds) - labels * log_odds) + penalty * (weights @ weights) / 2
        return value, np.append(errors.astype(design.dtype) @ design + penalty * weights, errors.sum())

    found = minimize(loss, np.zeros(design.shape[1] + 1), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return found[:-1], float(found[-1])


def _mean_auc(examples: Examples, scores: Array, rows: Flags) -> float:
    """Average the files' AUCs, weighted by the root of their rarer class.

    A teacher that fails no step is split at its median.
    """
    found = []
    for source in np.unique(examples.sources[rows]):
        part = rows & (examples.sources == source)
        for passes in (examples.passes[part], examples.labels[part] > np.median(examples.labels[part])):
            if (value := auc(passes, scores[part])) is not None:
                found.append((value, np.sqrt(min(passes.sum(), (~passes).sum()))))
                break
    return float(np.average([value for value, _ in found], weights=[weight for _, weight in found])) if found else 0.5
