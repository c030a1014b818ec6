"""A check that needs no labels: plant faults in the user's traces, and count how many the judge catches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from casekit.data.scored import StepScores
from casekit.errors import CasekitError
from casekit.judge.faults import FAULTS, Fault, Solution, faulty_copy
from casekit.judge.labels import group_of
from casekit.judge.pool import Pool
from casekit.judge.sharing import score_many
from casekit.judge.validation.metrics import detection
from casekit.judge.validation.settings import CheckSettings
from casekit.stats import Rows, bootstrap_metrics

Scored = Sequence[tuple[str, StepScores]]
"""Each trace's question and scores."""


def check_planted(
    pool: Pool, sample: Sequence[Solution], settings: CheckSettings, thresholds: Mapping[str, float], seed: int
) -> dict[str, Any]:
    traces = [trace for trace in sample if len(trace[1]) > 1]
    if len({group_of(question) for question, _ in traces}) < 2:
        raise CasekitError(
            "Planting faults needs two questions with at least two steps each. Check data.path and data.part."
        )
    clean = _scored(pool, traces)
    faults: dict[str, Any] = {}
    for kind in settings.faults:
        copies = [copy for trace in traces if (copy := faulty_copy(kind, trace, traces, seed))]
        faults[kind] = _caught(FAULTS[kind], clean, _scored(pool, copies), thresholds) if copies else {"planted": 0}
    return {"traces": len(traces), "faults": faults}


def _scored(pool: Pool, traces: Sequence[Solution]) -> Scored:
    return list(zip((question for question, _ in traces), score_many(pool.judge, pool.executor, traces), strict=True))


def _caught(fault: Fault, clean: Scored, faulty: Scored, thresholds: Mapping[str, float]) -> dict[str, Any]:
    """Compare the faults with every stretch of as many steps in the clean traces, after their first step."""
    aspects = [aspect for aspect in fault.aspects if aspect in thresholds][:1] or list(thresholds)

    def margins_of(scores: StepScores) -> list[float]:
        """Return how far each stretch's weakest score is above its threshold, or NaN if a verdict is missing."""
        by_step = np.min([np.array(scores[aspect], dtype=float) - thresholds[aspect] for aspect in aspects], axis=0)
        return [by_step[start : start + fault.width].min() for start in range(1, len(by_step) - fault.width + 1)]

    stretches = [(question, True, margin) for question, scores in clean for margin in margins_of(scores)]
    stretches += [(question, False, margins_of(scores)[-1]) for question, scores in faulty]
    known = [stretch for stretch in stretches if not np.isnan(stretch[2])]
    sound = np.array([is_sound for _, is_sound, _ in known], dtype=bool)
    margins = np.array([margin for _, _, margin in known])

    def metrics(rows: Rows) -> dict[str, float | None]:
        originals, faults = margins[rows][sound[rows]], margins[rows][~sound[rows]]
        strict = np.quantile(originals, 0.05, method="lower") if len(originals) and len(faults) else None
        at_strict = {"caught_at_5_percent_false_alarms": None if strict is None else float(np.mean(faults < strict))}
        return detection(sound[rows], margins[rows] < 0, margins[rows]) | at_strict

    counts = {"aspects": aspects, "planted": len(faulty), "without_verdict": len(stretches) - len(known)}
    return {**counts, **bootstrap_metrics(metrics, [group_of(question) for question, _, _ in known])}
