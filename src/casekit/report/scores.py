"""How a judge's scores are spread, and what each threshold would keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from casekit.data.scored import ScoredTrace
from casekit.report.charts import Axis, Colour, Plot, Series, histogram, percent_axis
from casekit.runs.files import read_batches
from casekit.runs.reader import StoredCuration
from casekit.stats import Estimate, proportion

EDGES = np.arange(21) / 20
Counts = dict[str, NDArray[np.int64]]
"""For each aspect, the steps in each bin of `EDGES`."""

_CURVE = np.arange(101) / 100
_TABLE = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Kept:
    """What passes one setting of the thresholds."""

    steps: float
    characters: float
    rows: Estimate
    steps_a_row: float | None
    """The mean over the rows whose every step passes."""


class PoolSample:
    """Traces that stand for a pool."""

    def __init__(self, traces: Sequence[ScoredTrace], stepless: int) -> None:
        self.stepless, self.aspects = stepless, list(traces[0].scores)
        self.sizes = np.array([len(trace.steps) for trace in traces] + [0] * stepless)
        self.characters = np.array([len(step) for trace in traces for step in trace.steps])
        # [aspect, step], with NaN for no verdict.
        self.scores = np.array([[s for trace in traces for s in trace.scores[a]] for a in self.aspects], dtype=float)
        weakest = [[trace.scores.weakest(a, trace.closing) for trace in traces] + [-1] * stepless for a in self.aspects]
        self.weakest = np.array(weakest)

    def counts(self) -> Counts:
        return {aspect: _binned(scores) for aspect, scores in zip(self.aspects, self.scores, strict=True)}

    def kept(self, thresholds: Mapping[str, float]) -> Kept:
        """Work out what these thresholds keep. As in `select`, a closing line does not fail its row.

        A step without a verdict is not pruned, and fails its row.
        """
        aspects = [self.aspects.index(aspect) for aspect in thresholds]
        threshold = np.array(list(thresholds.values()))[:, None]
        stays = ~(self.scores[aspects] < threshold).any(axis=0)
        whole = np.logical_and.reduce(self.weakest[aspects] >= threshold)
        return Kept(
            steps=float(stays.mean()),
            characters=float(self.characters[stays].sum() / max(1, self.characters.sum())),
            rows=proportion((str(place), float(each)) for place, each in enumerate(whole)),
            steps_a_row=float(self.sizes[whole].mean()) if whole.any() else None,
        )


def trained_counts(curation: StoredCuration) -> Counts:
    """Bin the scores of every step of the set that is in the loss."""
    if not curation.aspects:
        return {}
    masked: dict[str, list[int]] = {}
    if curation.summary.steps_masked:
        for batch in read_batches(curation.decisions_file, ["id", "action", "step"], 65536):
            some = batch.filter(pc.equal(batch["action"], "mask_step"))
            for name, step in zip(some["id"].to_pylist(), some["step"].to_pylist(), strict=True):
                masked.setdefault(name, []).append(step)
    counts = {aspect: np.zeros(len(EDGES) - 1, dtype=np.int64) for aspect in curation.aspects}
    for batch in curation.dataset(["id", *counts]):
        for aspect in counts:
            starts = zip(batch["id"].to_pylist(), batch[aspect].offsets.to_pylist(), strict=False)
            out = [start + step for name, start in starts for step in masked.get(name, ())] if masked else []
            counts[aspect] += _binned(np.delete(batch[aspect].values.to_numpy(zero_copy_only=False), out))
    return counts


def score_plots(pool: Counts, trained: Counts, thresholds: Mapping[str, float], colour: Colour) -> list[Plot]:
    plots = []
    for aspect in {**pool, **trained}:
        sides = [("pool", "pool", pool), ("set", colour, trained)]
        series = [
            histogram(label, hue, EDGES.tolist(), counts[aspect].tolist())
            for label, hue, counts in sides
            if aspect in counts
        ]
        marks = {f"threshold {thresholds[aspect]:.2f}": thresholds[aspect]} if aspect in thresholds else {}
        title = aspect.replace("_", " ").capitalize()
        plots.append(Plot(title, Axis.linear("score", (0, 1)), percent_axis("of the steps", series), series, marks))
    return plots


def threshold_plot(sample: PoolSample, aspects: Sequence[str], colour: Colour) -> Plot:
    curve = [(float(threshold), sample.kept(dict.fromkeys(aspects, threshold))) for threshold in _CURVE]
    series = [
        Series("steps that pass", "ink", [(threshold, 100 * kept.steps) for threshold, kept in curve]),
        Series(
            "rows whose every step passes",
            colour,
            [(threshold, 100 * (kept.rows.value or 0)) for threshold, kept in curve],
        ),
    ]
    return Plot("", Axis.linear("threshold", (0, 1)), Axis.linear("kept", (0, 100), "%"), series)


def threshold_table(sample: PoolSample, aspects: Sequence[str]) -> dict[float, Kept]:
    return {threshold: sample.kept(dict.fromkeys(aspects, threshold)) for threshold in _TABLE}


def _binned(scores: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.histogram(scores[~np.isnan(scores)], EDGES)[0]
