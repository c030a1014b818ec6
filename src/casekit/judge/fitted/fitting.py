"""Fits a judge: reads the backbone's states, measures heads on held-out questions, and saves those fitted on all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from casekit.engines.checkpoint import Checkpoint
from casekit.engines.registry import open_engine
from casekit.errors import CasekitError
from casekit.judge.aspects import Aspect
from casekit.judge.faults import planted_copies
from casekit.judge.fitted.card import model_card
from casekit.judge.fitted.config import CONFIG, HEADS, FittedConfig, find_fitted
from casekit.judge.fitted.heads import Head, save_heads, step_features, text_features
from casekit.judge.fitted.learning import Examples, TrainedHead, train_head
from casekit.judge.fitted.saved import SavedJudge
from casekit.judge.fitted.settings import FitSettings
from casekit.judge.fitted.states import Array, Backbone
from casekit.judge.labels import LabelledTrace, question_hash
from casekit.judge.settings import JudgeSettings
from casekit.judge.validation.agreement import Judged, agreement
from casekit.judge.validation.metrics import Flags, auc, folds_by_question
from casekit.notes import collected, note
from casekit.progress import progress
from casekit.runs.files import remove_leftovers, write_json
from casekit.runs.provenance import without_folders
from casekit.runs.set_aside import replacing

_MIN_QUESTIONS = 6

Place = tuple[int, int]
"""The numbers of a trace and of a step in it."""


@dataclass(frozen=True)
class Fit:
    config: FittedConfig
    heads: dict[str, Head]
    held_out_scores: list[dict[str, list[float | None]]]
    """For each trace, its scores from heads that never saw its question, shifted so that the threshold is one half."""

    def save(self, output: Path) -> None:
        remove_leftovers(output.parent, "judge")
        with replacing(output.parent, "judge", [output.name]) as scratch:
            (folder := scratch / output.name).mkdir()
            save_heads(folder / HEADS, self.heads)
            write_json(folder / CONFIG, self.config.saved_in(output).model_dump(mode="json"))
            (folder / "README.md").write_text(model_card(self.config), encoding="utf-8")


def fit_judge(
    traces: Sequence[LabelledTrace],
    aspects: Sequence[Aspect],
    judge: JudgeSettings,
    settings: FitSettings,
    cache: Path,
    fixed_thresholds: Mapping[str, float] | None = None,
) -> Fit:
    """Fit heads on a chat model, or continue from a fitted judge. The backbone's states are cached in `cache`.

    An aspect that is not in `fixed_thresholds` gets the threshold with the best cross-validated macro-F1.
    """
    if base := _open_base(judge, settings):
        aspects = _continued_aspects(base, aspects, judge)
    for aspect in aspects:
        _require_enough(traces, aspect.name)
    if settings.planted_faults:
        traces = [*traces, *planted_copies(traces, seed=0)]
    backbone = base.backbone if base else _open_backbone(judge, aspects, settings)
    states = backbone.read_all([(trace.question, trace.steps) for trace in traces], cache)
    backbone.engine.close()

    config, heads = (base.config, dict(base.require_heads())) if base else (_new_config(backbone, judge), {})
    thresholds, choices, metrics = dict(config.thresholds), {}, {}
    scores: list[dict[str, list[float | None]]] = [{} for _ in traces]
    judged = list(zip(traces, scores, strict=True))
    for name in (aspect.name for aspect in aspects):
        places, examples = _examples(traces, states, name)
        train = partial(train_head, base=heads.get(name), threshold=(fixed_thresholds or {}).get(name))
        held_out = _held_out_scores(
            examples, list(folds_by_question(list(examples.groups), settings.folds)), train, name
        )
        for own, column in zip(scores, _by_trace(traces, places, held_out), strict=True):
            own[name] = column
        metrics[name] = _held_out_metrics(name, judged, examples, held_out, heads.get(name))
        trained = train(examples)
        heads[name], thresholds[name], choices[name] = trained.head, trained.threshold, trained.hyperparameters

    fitting = {"traces": len(traces), "folds": settings.folds, "notes": list(map(without_folders, collected()))}
    updates = {
        "thresholds": thresholds,
        "seen_questions": sorted({*config.seen_questions, *(question_hash(trace.question) for trace in traces)}),
        "default_aspects": config.default_aspects and list(dict.fromkeys([*config.default_aspects, *choices])),
        "fitting": {**fitting, "choices": choices, "held_out": metrics} | ({"base": judge.model} if base else {}),
    }
    return Fit(config.model_copy(update=updates), heads, scores)


def _require_enough(traces: Sequence[LabelledTrace], aspect: str) -> None:
    labelled = [(trace.group, label) for trace in traces for label in trace.labels.get(aspect, ()) if label is not None]
    if (questions := len({group for group, _ in labelled})) < _MIN_QUESTIONS:
        raise CasekitError(f"{questions} questions have labels for {aspect}; fitting needs at least {_MIN_QUESTIONS}.")
    if len({label for _, label in labelled}) < 2:
        raise CasekitError(
            f"Every {aspect} label is the same, so there is nothing to learn. Leave it out of judge.aspects."
        )


def _open_base(judge: JudgeSettings, settings: FitSettings) -> SavedJudge | None:
    """Open the fitted judge to continue from, if `judge.model` names one."""
    if not (folder := find_fitted(judge)):
        return None
    base = SavedJudge(folder, judge)
    if settings.layers and sorted(set(settings.layers)) != base.config.layers:
        raise CasekitError(f"{judge.model} reads layers {base.config.layers}, and so must its fit. Unset fit.layers.")
    return base


def _continued_aspects(base: SavedJudge, labelled: Sequence[Aspect], judge: JudgeSettings) -> list[Aspect]:
    """Return the labelled aspects that the base has a head for. Another would change the prompt that its heads read."""
    known = [aspect for aspect in labelled if aspect.name in base.require_heads()]
    others = ", ".join(aspect.name for aspect in labelled if aspect.name not in base.require_heads())
    if not known:
        raise CasekitError(f"{judge.model} has no head for {others}. To fit one, set judge.model to a chat model.")
    if others:
        note("%s has no head for %s, so those labels are not used.", judge.model, others)
    return known


def _open_backbone(judge: JudgeSettings, aspects: Sequence[Aspect], settings: FitSettings) -> Backbone:
    depth = Checkpoint(judge.model, judge.revision, judge.trust_remote_code).config.get_text_config().num_hidden_layers
    layers = sorted(set(settings.layers or (max(1, depth * eighths // 8) for eighths in (2, 3, 4))))
    if layers[-1] > depth:
        raise CasekitError(f"fit.layers has {layers[-1]}, but {judge.model} has {depth} layers.")
    return Backbone(open_engine(judge.model, judge), aspects, layers)


def _new_config(backbone: Backbone, judge: JudgeSettings) -> FittedConfig:
    local = Path(judge.model).is_dir()
    return FittedConfig(
        backbone=str(Path(judge.model).resolve()) if local else judge.model,
        revision=None if local else backbone.identity["weights"],
        weights=backbone.identity["weights"],
        prompt=backbone.identity["prompt"],
        layers=list(backbone.layers),
        aspects=list(backbone.aspects),
        thresholds={},
        seen_benchmarks=[],
        fitting={},
    )


def _examples(
    traces: Sequence[LabelledTrace], states: Sequence[dict[int, Array]], aspect: str
) -> tuple[list[Place], Examples]:
    """Return the place of each labelled step that fits the context, and those steps as examples."""
    places = [
        (index, step)
        for index, trace in enumerate(traces)
        for step, label in enumerate(trace.labels.get(aspect, ()))
        if label is not None and step in states[index]
    ]
    if not places:
        raise CasekitError(f"No step labelled for {aspect} fits the backbone's context. Raise judge.context.")
    text = {index: text_features(traces[index].question, traces[index].steps) for index in dict(places)}
    features = step_features(
        np.stack([states[index][step] for index, step in places]),
        np.stack([text[index][step] for index, step in places]),
    )
    return places, Examples(
        features,
        labels=np.array([traces[index].labels[aspect][step] for index, step in places]),
        passes=np.array([traces[index].passes(aspect, step) for index, step in places]),
        groups=np.array([traces[index].group for index, _ in places], dtype=object),
        sources=np.array([traces[index].source for index, _ in places]),
        planted=np.array([bool(traces[index].planted) for index, _ in places]),
        kinds=np.array([traces[index].planted.get(step, "") for index, step in places]),
    )


def _held_out_scores(
    examples: Examples, folds: Sequence[Flags], train: Callable[[Examples], TrainedHead], aspect: str
) -> Array:
    """Score each fold with a head trained on the rest."""
    scores = np.empty(len(examples.labels))
    for held in progress(f"Fitting {aspect}", "folds", len(folds), folds):
        trained = train(examples[~held])
        probabilities = trained.head.predict(examples.features[held])
        # Scores are shifted in log-odds so that every fold's threshold lies at one half.
        shifted = probabilities * (1 - trained.threshold)
        scores[held] = shifted / (shifted + (1 - probabilities) * trained.threshold)
    return scores


def _by_trace(traces: Sequence[LabelledTrace], places: Sequence[Place], scores: Array) -> list[list[float | None]]:
    columns: list[list[float | None]] = [[None] * len(trace.steps) for trace in traces]
    for (index, step), score in zip(places, scores, strict=True):
        columns[index][step] = float(score)
    return columns


def _held_out_metrics(
    aspect: str, judged: Judged, examples: Examples, scores: Array, base: Head | None
) -> dict[str, dict[str, Any]]:
    """Return each file's agreement, its rank correlation with a teacher's probabilities, and the base judge's AUC."""
    by_source = {}
    for source in dict.fromkeys(examples.sources.tolist()):
        own = [pair for pair in judged if pair[0].source == source]
        metrics = by_source[source] = agreement(own, {aspect: 0.5})[aspect]
        # The thresholds are on the shifted scale, which is not the saved judge's.
        del metrics["threshold"], metrics["best_threshold"]
        rows = examples.sources == source
        if len(set(examples.labels[rows])) > 2:
            metrics["rank_correlation"] = float(spearmanr(examples.labels[rows], scores[rows]).statistic)
        if base:
            metrics["base_auc"] = auc(examples.passes[rows], base.predict(examples.features[rows]))
    return by_source
