"""Sample-level filtering: keep rows whose every step passes, judging no more than it takes to know which."""

import math
from bisect import insort
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Literal

from pydantic import NonNegativeInt

from casekit.curation.candidates import Candidates, shuffled
from casekit.curation.decision import Decision, Drop, StepDecision
from casekit.curation.strategies.prune import failure_rule
from casekit.curation.strategies.rows import LazySettings
from casekit.curation.strategy import Strategy
from casekit.curation.thresholds import Rule, Threshold, ThresholdSettings
from casekit.data.scored import ScoredTrace, StepScores, TraceRef
from casekit.notes import note
from casekit.progress import progress

LEAST_SAMPLE = 20
"""Fewer rows than this say too little of a pool."""

Rank = tuple[float, int]
"""Lower is better: minus the weakest step's score where that counts, then the row's place in the order."""

_STEPLESS, _FAILS, _NO_VERDICT = "no step to judge", "a step fails", "a step has no verdict"
NOT_PASSING = (_STEPLESS, _FAILS, _NO_VERDICT)
"""The reasons of the rows that are known not to pass. A report counts stored reasons, so keep their words."""
PASSES = "it passes, but the set was complete without it"
NOT_NEEDED = "the set was complete without it, so its scores were not needed"


class SelectSettings(LazySettings, ThresholdSettings):
    order: Literal["random", "longest", "strongest"] = "random"
    """Which passing rows `select` takes: random ones, the longest, or those with the highest minimum step score."""
    sample: NonNegativeInt | None = None
    """How many rows `select` judges in full to estimate pass rates; by default 2%, at least 20 and at most 500."""

    @property
    def is_lazy(self) -> bool:
        return self.lazy and self.drop_fraction is None

    def sample_size(self, rows: int) -> int:
        """Return how many rows are judged in full. Rows that are read only in part would bias the statistics."""
        return min(500, rows, max(LEAST_SAMPLE, math.ceil(rows / 50))) if self.sample is None else self.sample


def _failing(rule: Rule, ref: TraceRef, scores: StepScores) -> list[StepDecision]:
    """Return the steps that count against the row. A closing line only repeats the answer, so it never does."""
    return [each for each in rule.failing(ref.key, scores) if each.step not in ref.closing]


class TopK:
    """The best passing rows so far. More verdicts can only worsen a row's rank, and the cut-off only tightens."""

    def __init__(self, order: Sequence[TraceRef], settings: SelectSettings, rule: Rule, aspects: Sequence[str]) -> None:
        self.size, self.rule = settings.size, rule
        self.aspects, self.by_strength = aspects, settings.order == "strongest"
        self.places = {ref.index: place for place, ref in enumerate(order)}
        self.closing = {ref.index: ref.closing for ref in order if ref.closing}
        self.best: list[tuple[Rank, int]] = []
        self.sampled: set[int] = set()
        """The rows that are judged in full in any case, whatever the laziness and the number of workers."""

    @property
    def chosen(self) -> set[int]:
        return {index for _, index in self.best}

    def rank(self, index: int, scores: StepScores | None) -> Rank:
        """Return the best rank that the row can still reach."""
        known = scores.lowest(self.aspects, self.closing.get(index, ())) if scores and self.by_strength else []
        return -min(known, default=1.0), self.places[index]

    def outranked(self, index: int, scores: StepScores | None = None) -> bool:
        return len(self.best) == self.size and self.rank(index, scores) > self.best[-1][0]

    def is_out(self, ref: TraceRef, scores: StepScores) -> bool:
        return bool(_failing(self.rule, ref, scores)) or self.outranked(ref.index, scores)

    def offer(self, ref: TraceRef, scores: StepScores) -> None:
        if scores.is_complete(self.aspects) and not self.is_out(ref, scores):
            insort(self.best, (self.rank(ref.index, scores), ref.index))
            del self.best[self.size :]


def _selection(traces: Candidates, settings: SelectSettings) -> TopK:
    order = shuffled(traces.refs, "select", settings.seed)
    sample = [ref.index for ref in order[: settings.sample_size(len(order))]]
    if settings.is_lazy:
        traces.judge_fully(sample)
    if settings.order == "longest":
        order.sort(key=lambda ref: -ref.characters)
    top = TopK(order, settings, failure_rule(traces, settings), list(traces.thresholds))
    top.sampled = set(sample if settings.drop_fraction is None else top.places)
    # Under the other orders the end comes when the set is full, so the bar counts chosen rows.
    unit, total = ("traces", len(order)) if top.by_strength else ("rows chosen", min(top.size, len(order)))
    indices = (ref.index for ref in order)
    with progress("Selecting", unit, total) as bar, closing(traces.judge_lazily(indices, top)) as judged:
        for ref, scores in judged:
            top.offer(ref, scores)
            bar.update(1 if top.by_strength else len(top.best) - bar.n)
    if len(top.best) < settings.size:
        message = "Only %d of %d rows pass every step, so the dataset has fewer than the %d that curate.size asks for."
        note(message, len(top.best), len(order), settings.size)
    return top


class Select(Strategy[SelectSettings]):
    """Rows whose every step passes."""

    name, Settings = "select", SelectSettings
    uses_scores = True

    def __init__(self, settings: SelectSettings) -> None:
        self.settings, self.max_rows = settings, settings.size
        self.lazy, self.uses_thresholds = settings.is_lazy, settings.drop_fraction is None

    def chosen(self, traces: Candidates) -> set[int]:
        return _selection(traces, self.settings).chosen

    def fraction_judged(
        self, rows: Sequence[ScoredTrace], scores: Sequence[StepScores], thresholds: Mapping[str, float], pool: int
    ) -> float:
        settings, read, whole, passing = self.settings, 0, 0, 0.0
        for row, found in zip(rows, scores, strict=True):
            failing = _failing(Threshold(thresholds), row.ref, found)
            read += sum(map(len, [row.question, *row.steps[: failing[0].step + 1 if failing else None]]))
            whole += sum(map(len, [row.question, *row.steps]))
            passing += found.passes(thresholds, row.closing) * pool / len(rows)
        reached = 1.0 if settings.order == "strongest" or passing <= settings.size else settings.size / passing
        return min(1.0, read / whole * reached + settings.sample_size(pool) / pool)

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        top = _selection(traces, self.settings)

        def drop(ref: TraceRef) -> Drop:
            if not ref.steps:
                return Drop(ref, _STEPLESS)
            if top.outranked(ref.index) and ref.index not in top.sampled:
                return Drop(ref, NOT_NEEDED)
            if failing := _failing(top.rule, ref, scores := traces.scores(ref)):
                return Drop(ref, _FAILS, failing[0])
            if ref.index in top.sampled:
                return Drop(ref, PASSES if scores.is_complete(top.aspects) else _NO_VERDICT)
            if top.outranked(ref.index, scores):
                return Drop(ref, "its weakest step is weaker than those of the chosen rows")
            return Drop(ref, _NO_VERDICT)

        traces.metrics["asked_for"] = self.settings.size
        return traces.keep_only(top.chosen, drop)
