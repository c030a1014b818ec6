"""The pool: a source's traces with their steps and scores, read as needed and never held in memory."""

import random
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import partial
from itertools import chain, islice
from operator import attrgetter

from casekit.data.labelled import is_labelled
from casekit.data.reading import TraceSource
from casekit.data.scored import ScoredTrace
from casekit.data.trace import BadRow, Trace
from casekit.judge.judge import Judge
from casekit.judge.sharing import EarlyStop, Judged, judged
from casekit.judge.statistics import Statistics
from casekit.notes import note
from casekit.progress import progress
from casekit.runs.executors import LOCAL, Executor
from casekit.runs.rowwise import Result, map_rows

# Each read opens a file and its table of contents, which grows with the file.
_ROWS_PER_READ = 256
_EARLY_SAMPLE, _LONG_RUN = 20, 100


class Pool:
    def __init__(self, source: TraceSource, judge: Judge, executor: Executor = LOCAL) -> None:
        self.source, self.executor, self.judge = source, executor, judge
        self.indices: Sequence[int] = range(len(source))
        """The source's rows that are in the pool."""

    def __len__(self) -> int:
        return len(self.indices)

    def narrowed(self, indices: Sequence[int]) -> "Pool":
        pool = copy(self)
        pool.indices = indices
        return pool

    def traces(self, description: str | None = None) -> Iterator[tuple[int, Trace]]:
        """Yield the usable rows, not split into steps. With a description, show a progress bar."""
        traces = self._take(self.indices)
        for index, trace in progress(description, "traces", len(self), traces) if description else traces:
            if isinstance(trace, Trace):
                yield index, trace

    def map(self, function: Callable[[Trace], Result], description: str) -> Iterator[tuple[int, Result]]:
        """Yield each usable row's index and result, in order. The work is spread over the cores, so it must be pure."""
        return filter(
            None, map_rows(partial(_on_trace, function), self.source, self.indices, description, self.executor)
        )

    def read(self, indices: Iterable[int]) -> Iterator[ScoredTrace | BadRow]:
        """Yield these rows split into steps, without their scores."""
        for index, trace in self._take(indices):
            yield trace if isinstance(trace, BadRow) else self.source.split(index, trace)

    def usable(self, indices: Iterable[int]) -> Iterator[ScoredTrace]:
        """Yield the usable ones among `read`'s rows."""
        return (trace for trace in self.read(indices) if isinstance(trace, ScoredTrace))

    def note_bad_rows(self, count: int) -> None:
        if count:
            first = next(trace.reason for trace in self.source if isinstance(trace, BadRow))
            note("%d rows hold no usable trace, and are skipped. The first: %s", count, first)

    def judged(self, indices: Iterable[int], early_stop: EarlyStop | None = None) -> Generator[Judged, None, None]:
        """Yield the usable rows among these, each as soon as it is judged in full or far enough to stop early."""
        read = Pool(self.source, self.judge).claimed
        return judged(self.judge, self.executor, read(indices), early_stop, attrgetter("index"), read)

    def claimed(self, indices: Iterable[int]) -> Iterator[ScoredTrace]:
        """Yield the usable rows, having told the store that they are a recipe's data, and which are gated."""
        for trace in self.usable(indices):
            yield self.judge.store.claim(trace, is_labelled({**trace.trace.columns, "id": trace.id}))

    def judge_fully(self, indices: Sequence[int], thresholds: Mapping[str, float]) -> tuple[Statistics, list[str]]:
        """Judge every step of these rows. Return their statistics, and their content keys.

        A long run starts with a random sample, so that a judge that passes or fails nearly everything shows at once.
        """
        statistics, keys = Statistics(thresholds), []
        sample = set(random.Random(0).sample(indices, _EARLY_SAMPLE)) if len(indices) >= _LONG_RUN else set()
        with closing(self.judged(chain(sorted(sample), (index for index in indices if index not in sample)))) as rows:
            for ref, scores in progress("Judging", "traces", len(indices), rows):
                statistics.add(scores, ref.closing)
                keys.append(ref.key)
                if statistics.traces == len(sample):
                    statistics.warn_of_pass_rates(f", in a first sample of {len(sample)} of {len(indices)} traces")
        statistics.warn()
        return statistics, keys

    def sample(
        self, size: int, seed: int, but: Callable[[Trace], object] | None = None
    ) -> list[tuple[str, Sequence[str]]]:
        """Draw rows at random, and return the question and steps of the usable ones."""
        drawn = sorted(random.Random(seed).sample(self.indices, min(len(self), size)))
        return [(trace.question, trace.steps) for trace in self.usable(drawn) if not (but and but(trace.trace))]

    def _take(self, indices: Iterable[int]) -> Iterator[tuple[int, Trace | BadRow]]:
        waiting = iter(indices)
        while some := list(islice(waiting, _ROWS_PER_READ)):
            yield from zip(some, self.source.take(some), strict=True)


def _on_trace(function: Callable[[Trace], Result], index: int, row: Trace | BadRow) -> tuple[int, Result] | None:
    return (index, function(row)) if isinstance(row, Trace) else None
