"""A judge against labelled steps: the CaSE paper's Table 1, with intervals and baselines."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from casekit.judge.labels import LabelledTrace
from casekit.judge.validation.metrics import Flags, Scores, auc, best_threshold, detection, held_out_verdicts, macro_f1
from casekit.notes import note
from casekit.stats import Rows, bootstrap_metrics

logger = logging.getLogger(__name__)

Judged = Sequence[tuple[LabelledTrace, Mapping[str, Sequence[float | None]]]]


@dataclass(frozen=True)
class Predictor:
    scores: Scores
    threshold: float

    def metrics(self, labels: Flags, rows: Rows) -> dict[str, float | None]:
        verdicts = self.scores[rows] >= self.threshold
        return {
            "accuracy": float(np.mean(labels[rows] == verdicts)),
            "macro_f1": macro_f1(labels[rows], verdicts),
            "auc": auc(labels[rows], self.scores[rows]),
        }


def agreement(judged: Judged, thresholds: Mapping[str, float]) -> dict[str, Any]:
    """Measure each aspect that is both judged and labelled. Steps without a verdict are counted, and left out."""
    aspects = {}
    for aspect, threshold in thresholds.items():
        labelled = [(trace, scores) for trace, scores in judged if aspect in trace.labels]
        if any(label is not None for trace, _ in labelled for label in trace.labels[aspect]):
            aspects[aspect] = {
                **_step_level(labelled, aspect, threshold),
                "threshold": threshold,
                "solution": _solution_level(labelled, aspect, threshold),
            }
            first_errors = [(trace, scores) for trace, scores in labelled if trace.first_error_only]
            if first_errors and aspect == "correctness":
                aspects[aspect]["processbench"] = _first_errors(first_errors, threshold)
    return aspects


def worst_disagreements(judged: Judged, thresholds: Mapping[str, float], count: int) -> list[dict[str, Any]]:
    """List, for each aspect, the `count` false alarms with the lowest scores and the misses with the highest."""
    worst = []
    for aspect, threshold in thresholds.items():
        wrong: list[dict[str, Any]] = [
            {
                "aspect": aspect,
                "kind": "false_alarm" if passes else "miss",
                "score": score,
                "row": row,
                "step": step,
                "question": trace.question,
                "text": trace.steps[step],
            }
            for row, (trace, scores) in enumerate(judged)
            if aspect in trace.labels
            for step, score in enumerate(scores[aspect])
            if score is not None and (passes := trace.passes(aspect, step)) is not None
            if passes != (score >= threshold)
        ]
        wrong.sort(key=lambda each: -abs(each["score"] - threshold))
        for kind in ("false_alarm", "miss"):
            worst += [each for each in wrong if each["kind"] == kind][:count]
    return worst


def _step_level(judged: Judged, aspect: str, threshold: float) -> dict[str, Any]:
    labelled = [
        (trace.group, trace.passes(aspect, step), scores[aspect][step], step, len(trace.steps[step].strip()))
        for trace, scores in judged
        for step, label in enumerate(trace.labels[aspect])
        if label is not None
    ]
    known = [row for row in labelled if row[2] is not None]
    counts = {"steps": len(known), "steps_without_verdict": len(labelled) - len(known)}
    if not known:
        undefined = dict.fromkeys(["accuracy", "macro_f1", "auc", "best_threshold"])
        return {**counts, **undefined, "intervals": {}, "baselines": {}}
    groups, *columns = zip(*known, strict=True)
    labels, scores, positions, lengths = map(np.array, columns)
    judge = Predictor(scores, threshold)

    def beside_judge(baseline: Predictor) -> dict[str, Any]:
        def metrics(rows: Rows) -> dict[str, float | None]:
            own, judges = baseline.metrics(labels, rows), auc(labels[rows], scores[rows])
            return {**own, "judge_auc_gain": None if judges is None or own["auc"] is None else judges - own["auc"]}

        return bootstrap_metrics(metrics, groups)

    return {
        **counts,
        "failing_steps": int((~labels).sum()),
        "pass_rate": float(np.mean(scores >= threshold)),
        "best_threshold": _best_threshold(groups, labels, scores),
        **bootstrap_metrics(lambda rows: judge.metrics(labels, rows), groups),
        "baselines": {name: beside_judge(each) for name, each in _baselines(labels, positions, lengths).items()},
    }


def _best_threshold(groups: Sequence[str], labels: Flags, scores: Scores) -> dict[str, float | None] | None:
    """Find the threshold with the highest macro-F1, and cross-validate that choice as `threshold=auto` does."""
    if labels.all() or not labels.any() or len(set(groups)) < 2:
        return None
    passes = held_out_verdicts(groups, labels, scores, best_threshold)
    found = {"threshold": best_threshold(labels, scores), "macro_f1": macro_f1(labels, passes)}
    return found | detection(labels, ~passes, scores)


def _baselines(labels: Flags, positions: np.ndarray, lengths: np.ndarray) -> dict[str, Predictor]:
    """Give each baseline its best direction and threshold on these labels, which flatters it and not the judge."""
    baselines = {"always_pass": Predictor(np.ones(len(labels)), 0.5)}
    if labels.all() or not labels.any():
        return baselines
    both = np.log1p(np.stack([lengths, positions], axis=1))
    fitted = LogisticRegression(C=100).fit(both, labels).decision_function(both)
    for name, values in (("position", positions), ("length", lengths), ("length_and_position", fitted)):
        scores = values.astype(float) * (1 if (auc(labels, values) or 0) >= 0.5 else -1)
        baselines[name] = Predictor(scores, best_threshold(labels, scores))
    return baselines


def _solution_level(judged: Judged, aspect: str, threshold: float) -> dict[str, Any]:
    """A solution passes only if every step does, so its score is that of its weakest."""
    known = [
        (trace.group, label, min(score for score in scores[aspect] if score is not None))
        for trace, scores in judged
        if (label := trace.solution_passes(aspect)) is not None and None not in scores[aspect]
        # A review marks single steps, which settle a solution only where it fails.
        if trace.drawn_at_random is None
    ]
    if not known:
        return {"solutions": 0}
    groups, labels, weakest = zip(*known, strict=True)
    judge, flags = Predictor(np.array(weakest), threshold), np.array(labels)
    return {"solutions": len(known), **bootstrap_metrics(lambda rows: judge.metrics(flags, rows), groups)}


def _first_errors(judged: Judged, threshold: float) -> dict[str, Any]:
    """ProcessBench's F1: the harmonic mean of naming the first wrong step, and of passing a solution that has none."""
    faulty, named = [], []
    for trace, scores in judged:
        wrong = next((step for step, label in enumerate(trace.labels["correctness"]) if label == 0), None)
        # A missing verdict before the first flag leaves the judge's answer unknown, which counts as a miss.
        stop = next(
            ((step, score) for step, score in enumerate(scores["correctness"]) if score is None or score < threshold),
            None,
        )
        faulty.append(wrong is not None)
        named.append(wrong is None if stop is None else stop[0] == wrong and stop[1] is not None)
    has_error, right = np.array(faulty), np.array(named)

    def metrics(rows: Rows) -> dict[str, float | None]:
        found, passed = (
            float(part.mean()) if len(part := right[rows][has_error[rows] == kind]) else None for kind in (True, False)
        )
        f1 = None if found is None or passed is None else 2 * found * passed / (found + passed or 1)
        return {"f1": f1, "accuracy_with_error": found, "accuracy_without_error": passed}

    return {"solutions": len(judged), **bootstrap_metrics(metrics, [trace.group for trace, _ in judged])}


def without_picked_labels(traces: Sequence[LabelledTrace]) -> Sequence[LabelledTrace]:
    """Blank the labels that a review picked, as they are of hard steps or known mistakes. Rows keep their places."""
    kept = [trace.drawn_only() for trace in traces]
    before, after = _count_labels(traces), _count_labels(kept)
    if before and not after:
        note("No label was drawn at random, so these figures hold only for the steps that were picked.")
        return traces
    if after < before:
        message = "Agreement is measured on the %d labels that were drawn at random, and not on the %d picked ones."
        logger.info(message, after, before - after)
    return kept


def _count_labels(traces: Sequence[LabelledTrace]) -> int:
    return sum(label is not None for trace in traces for column in trace.labels.values() for label in column)
