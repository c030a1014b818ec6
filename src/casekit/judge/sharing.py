"""Judging traces in this process, or sharing them among workers."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import takewhile
from typing import Protocol, TypeVar

from casekit.data.scored import ScoredTrace, StepScores, TraceRef
from casekit.judge.judge import Judge, trace_of
from casekit.progress import progress
from casekit.runs.executors import LOCAL, Executor

_MIN_CHUNK, _MAX_CHUNK = 4, 256

Judged = tuple[TraceRef, StepScores]
Sent = TypeVar("Sent")


class EarlyStop(Protocol):
    """An early-stopping rule. It is monotonic, so workers may use a stale copy."""

    def outranked(self, index: int) -> bool:
        """Whether this row and all after it are needless, whatever their scores."""

    def is_out(self, ref: TraceRef, scores: StepScores) -> bool:
        """Whether the scores so far make the rest of this row needless."""


def judged(
    judge: Judge,
    executor: Executor,
    traces: Iterable[ScoredTrace],
    early_stop: EarlyStop | None,
    send: Callable[[ScoredTrace], Sent],
    read: Callable[[Sequence[Sent]], Iterable[ScoredTrace]],
) -> Generator[Judged, None, None]:
    """Yield each trace as soon as it is judged in full, or far enough to stop early.

    A worker is given what `send` makes of its traces, such as their indices, and has them back from `read`.
    """
    judge.store.repeat_notes()
    if (executor := judge.settings.executor(executor)) is LOCAL:
        yield from _here(judge, traces, early_stop)
        return
    waiting: dict[str, list[TraceRef]] = {}
    firsts: list[tuple[TraceRef, Sent]] = []
    # What the store holds comes first, so that a finished run starts no worker.
    for trace in _needed(judge, traces, early_stop):
        scores = judge.stored(ref := trace.ref)
        if not scores.unjudged or (early_stop and early_stop.is_out(ref, scores)):
            yield ref, scores
            continue
        if ref.key not in waiting:
            firsts.append((ref, send(trace)))
        waiting.setdefault(ref.key, []).append(ref)
    judge.store.flush()
    wanted = [(ref, sent) for ref, sent in firsts if not (early_stop and early_stop.outranked(ref.index))]
    parts = chunks([sent for _, sent in wanted], executor.size, lazy=early_stop is not None)
    first = 0
    with closing(executor.map(partial(_in_worker, judge, early_stop, read), parts)) as results:
        for rows, judged_traces, usage in results:
            # The scores come back too, as shared storage may be slow to show a worker's new files.
            judge.merge(((ref.key, scores) for ref, scores in rows), judged_traces, usage)
            judge.store.repeat_notes()
            yield from ((same, scores) for ref, scores in rows for same in waiting.pop(ref.key, ()))
            while first < len(wanted) and wanted[first][0].key not in waiting:
                first += 1
            if early_stop and first < len(wanted) and early_stop.outranked(wanted[first][0].index):
                return


def score_many(judge: Judge, executor: Executor, pairs: Sequence[tuple[str, Sequence[str]]]) -> list[StepScores]:
    """Score questions and steps that are no source's rows, on the workers that would judge those."""
    traces = [trace_of(*pair) for pair in pairs]
    judge.find_aspects(traces)
    rows = progress("Judging", "traces", len(traces), judged(judge, executor, traces, None, lambda each: each, list))
    found = {ref.key: scores for ref, scores in rows}
    return [found[trace.key] for trace in traces]


def _needed(judge: Judge, traces: Iterable[ScoredTrace], early_stop: EarlyStop | None) -> Iterator[ScoredTrace]:
    judge.store.refresh()
    return takewhile(lambda trace: not (early_stop and early_stop.outranked(trace.index)), traces)


def _here(judge: Judge, traces: Iterable[ScoredTrace], early_stop: EarlyStop | None) -> Iterator[Judged]:
    stop = (lambda trace: early_stop.is_out(trace.ref, trace.scores)) if early_stop else None
    with closing(judge.stream(_needed(judge, traces, early_stop), stop)) as stream:
        yield from ((trace.ref, trace.scores) for trace in stream)


def _in_worker(
    judge: Judge,
    early_stop: EarlyStop | None,
    read: Callable[[Sequence[Sent]], Iterable[ScoredTrace]],
    chunk: Sequence[Sent],
) -> tuple[list[Judged], int, Counter[str]]:
    """Return the traces' scores, how many were new, and what a server counted."""
    traces, usage = judge.judged_traces, judge.usage.copy()
    rows = list(_here(judge, read(chunk), early_stop))
    return rows, judge.judged_traces - traces, judge.usage - usage


def chunks(rows: Sequence[Sent], workers: int, lazy: bool) -> Iterator[Sequence[Sent]]:
    """Cut rows into chunks that shrink towards the end, so that all workers finish together.

    Lazy work may end anywhere, so it starts with small chunks too.
    """
    start = 0
    while left := len(rows) - start:
        size = min(left, _MAX_CHUNK, max(_MIN_CHUNK, (min(start, left) if lazy else left) // (4 * workers)))
        yield rows[start : start + size]
        start += size
