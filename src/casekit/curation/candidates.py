"""The rows that a strategy chooses from, with their scores."""

import heapq
import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from casekit.curation.budget import TokenCounter
from casekit.curation.corrections import CorrectedEarlyStop, Corrections
from casekit.curation.decision import Decision, Drop, Keep
from casekit.curation.models import AuxiliaryModel
from casekit.curation.readings import Found, LikelihoodSettings, Reading, Readings
from casekit.curation.thresholds import refuse_wrecking
from casekit.data.scored import ScoredTrace, Split, StepScores, TraceRef
from casekit.data.trace import Part, Trace
from casekit.engines.base import Backend
from casekit.judge.pool import Pool
from casekit.judge.sharing import EarlyStop, Judged
from casekit.judge.statistics import step_count
from casekit.progress import progress
from casekit.runs.keys import random_rank
from casekit.runs.rowwise import Result

_MAX_SAMPLED = 500
_CHECKED_ROWS = (20, 500)
"""A judge that fails nearly everything shows in the first sample, and one that fails just over half in the second."""


class Candidates:
    """The traces that a strategy chooses from. They are read on demand, so the pool need not fit in memory.

    Iterating gives every `ScoredTrace` with the scores that are known, and may be done more than once.
    """

    def __init__(
        self,
        pool: Pool,
        thresholds: Mapping[str, float],
        seed: int,
        models: Iterable[AuxiliaryModel] = (),
        student: TokenCounter | None = None,
        corrections: Corrections | None = None,
        unchecked_aspects: Sequence[str] = (),
    ) -> None:
        """`unchecked_aspects` have thresholds of casekit's choosing, which must not fail most of the text."""
        self._unchecked_aspects = unchecked_aspects
        self.corrections = corrections or Corrections()
        self._pool, self._judged_keys = pool, list[str]()
        self._judged_indices: Sequence[int] | None = None
        self._student = student
        self.thresholds = thresholds
        """For each aspect that counts, the score at which a step passes. Empty if the strategy uses no scores."""
        self.seed = seed
        """The trial's seed, for a strategy that draws anew for each."""
        self.models = {model.role: model for model in models}
        """The models that the strategy's filters used, with their replies."""
        self.metrics: dict[str, Any] = {"judged": None, "matched": None}
        """What the strategy adds to the curation's summary."""
        if corrections:
            self.metrics["labels_applied"] = corrections.labels
        self._lazy_keys: set[str] = set()

    def __iter__(self) -> Iterator[ScoredTrace]:
        return self.take(self._pool.indices)

    def __len__(self) -> int:
        return len(self.refs)

    @cached_property
    def refs(self) -> list[TraceRef]:
        """Every trace without its text, in the source's order. Nothing is judged for this."""
        traces = self._pool.usable(self._pool.indices)
        return [trace.ref for trace in progress("Reading", "traces", len(self._pool), traces)]

    def unsplit(self, description: str) -> Iterator[tuple[int, Trace]]:
        """Yield each row's index and trace, without the cost of splitting it into steps."""
        return self._pool.traces(description)

    def map(self, function: Callable[[ScoredTrace], Result], description: str) -> Iterator[tuple[int, Result]]:
        """Yield each row's index and result, in order, from all cores. The function sees neither scores nor index."""
        source = self._pool.source
        for index, (split, result) in self._pool.map(partial(_on_steps, function, source.settings.part), description):
            source.remember_split(index, split)
            yield index, result

    def take(self, indices: Iterable[int]) -> Iterator[ScoredTrace]:
        """Yield these rows with the scores that are known so far."""
        for trace in self._pool.usable(indices):
            if self.thresholds:
                trace.scores, trace.thresholds = self.scores(trace.ref), self.thresholds
            yield trace

    def scores(self, ref: TraceRef) -> StepScores:
        return self.corrections.apply(ref.key, self._pool.judge.stored(ref))

    def judge_fully(self, indices: Sequence[int] | None = None) -> None:
        """Judge every step of these rows, or of all. They then stand for the pool in the summary and the report."""
        indices = self._pool.indices if indices is None else indices
        if indices is self._judged_indices:
            return
        for size in _CHECKED_ROWS if self._unchecked_aspects else ():
            sample = sorted(random.Random(0).sample(indices, min(size, len(indices))))
            deque(progress("Trying the judge", "traces", len(sample), self._pool.judged(sample)), maxlen=0)
            # The user's own labels may fail what they like, so this looks at the judge's scores alone.
            judged = (replace(each, scores=self._pool.judge.stored(each.ref)) for each in self._pool.usable(sample))
            refuse_wrecking(judged, {name: self.thresholds[name] for name in self._unchecked_aspects})
        statistics, self._judged_keys = self._pool.judge_fully(indices, self.thresholds)
        self.metrics["judged"], self._judged_indices = statistics.summary(), indices

    def judge_lazily(self, indices: Iterable[int], early_stop: EarlyStop) -> Generator[Judged, None, None]:
        """Judge these rows in order, and only as far as `early_stop` needs."""
        with closing(self._pool.judged(indices, CorrectedEarlyStop(early_stop, self.corrections))) as judged:
            for ref, scores in judged:
                self._lazy_keys.add(ref.key)
                yield ref, self.corrections.apply(ref.key, scores)

    def count_verdicts(self) -> tuple[int, Counter[str]]:
        """Count the steps that have a verdict, and for each cause those on which the judge failed to give one."""
        verdicts, failures = 0, Counter[str]()
        for key in self._lazy_keys.union(self._judged_keys):
            if scores := self._pool.judge.store.get(key):
                verdicts += step_count(scores) - len(scores.unjudged)
                failures.update(scores.failed.values())
        return verdicts, failures

    def sampled_keys(self, seed: int) -> list[str]:
        """Return the content keys of a seeded sample of the rows that were judged in full."""
        return heapq.nsmallest(_MAX_SAMPLED, self._judged_keys, lambda key: random_rank("sample", seed, key))

    def read(self, reading: Reading, model: LikelihoodSettings, indices: Sequence[int]) -> Iterator[tuple[int, Found]]:
        """Yield what a model finds in these rows. It reads only those that it has not read before."""
        return Readings(reading, model, self._pool).of(indices)

    @cached_property
    def tokens(self) -> TokenCounter:
        """Counts for the budgets: with the student's tokenizer, else the judge's, else by an estimate."""
        return self._student or TokenCounter.of(self._pool.judge.scorer.engine if self.thresholds else Backend())

    def keep_only(self, chosen: Collection[int], drop: Callable[[TraceRef], Drop] | None = None) -> Iterator[Decision]:
        """Keep the chosen rows whole and drop the others, in the source's order. Only the chosen are read again."""
        kept = self.take(ref.index for ref in self.refs if ref.index in chosen)
        for ref in self.refs:
            yield Keep(next(kept)) if ref.index in chosen else drop(ref) if drop else Drop(ref, "not drawn")


def _on_steps(function: Callable[[ScoredTrace], Result], part: Part, trace: Trace) -> tuple[Split, Result]:
    scored = ScoredTrace.of(trace, part)
    return scored.split, function(scored)


class Draw:
    """A random order of rows by their content. Each copy gets a place of its own, so ask once for each row."""

    def __init__(self, purpose: str, seed: int) -> None:
        self._rank, self._seen = partial(random_rank, purpose, seed), Counter[int]()

    def place(self, *content: object) -> int:
        earlier = self._seen[first := self._rank(*content)]
        self._seen[first] += 1
        return self._rank(*content, earlier) if earlier else first

    def of(self, trace: Trace) -> int:
        """Place a row that need not be split into steps, by all but its system prompt."""
        return self.place(*trace.content[1:])


def shuffled(refs: Iterable[TraceRef], purpose: str, seed: int) -> list[TraceRef]:
    """Order the rows by their judged text."""
    draw = Draw(purpose, seed)
    return sorted(refs, key=lambda ref: draw.place(ref.key))
