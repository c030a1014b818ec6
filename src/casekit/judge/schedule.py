"""Feeds traces to a scorer in batches, a few steps at a time where judging may stop early."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from casekit.data.scored import ScoredTrace, StepScores
from casekit.engines.base import OPEN_BATCHES
from casekit.judge.scorers.base import StepScorer
from casekit.judge.store import ScoreStore
from casekit.notes import collected

StopRule = Callable[[ScoredTrace], bool]
"""Whether a trace's scores so far make judging the rest of it needless."""


@dataclass
class _Open:
    """Content that is being judged, and the traces that have it. They share one `StepScores`."""

    traces: list[ScoredTrace]
    prepared: Any
    pending: list[int]
    size: int


def _size(text: str) -> int:
    """Estimate the tokens of a text and its probes."""
    return len(text) // 3 + 12


class Schedule:
    def __init__(self, scorer: StepScorer[Any], store: ScoreStore) -> None:
        self.scorer, self.store = scorer, store
        self.judged_traces = 0
        self.met_failures = self.may_yet_come = False
        # Failures are tried again by the next run, not by the next pass of this one.
        self._tried: set[str] = set()

    def run(self, traces: Iterable[ScoredTrace], stop: StopRule | None = None) -> Generator[ScoredTrace, None, None]:
        """Fill in each trace's scores, and yield it when done. The next is drawn only when there is room for it."""
        waiting = iter(traces)
        opened: dict[str, _Open] = {}
        closed = 0
        try:
            while True:
                # A search may end with any trace and waste those still open, so it starts with few.
                yield from self._admit(waiting, opened, stop, max_lazy=2 + closed // 4)
                if not opened:
                    return
                self._judge_batch(opened.values(), lazy=stop is not None)
                self.scorer.engine.raise_if_stopped()
                self.store.flush_if_due()
                for key, each in list(opened.items()):
                    if not each.pending or (stop and all(map(stop, each.traces))):
                        del opened[key]
                        closed += 1
                        self.count_failures(scores := each.traces[0].scores)
                        if scores.failed and not each.pending:
                            self._tried.add(key)
                        yield from each.traces
        finally:
            self.store.flush()

    def count_failures(self, scores: StepScores) -> None:
        self.met_failures |= bool(scores.failed)
        self.may_yet_come |= scores.may_yet_come

    def _admit(
        self, waiting: Iterator[ScoredTrace], opened: dict[str, _Open], stop: StopRule | None, max_lazy: int
    ) -> Iterator[ScoredTrace]:
        """Open traces until there is no room, and pass on those that need no judging."""
        size = sum(each.size for each in opened.values())
        while not opened or size < OPEN_BATCHES * self.scorer.engine.batch_tokens:
            if (stop and len(opened) >= max_lazy) or (trace := next(waiting, None)) is None:
                return
            if same := opened.get(trace.key):
                trace.scores = same.traces[0].scores
                same.traces.append(trace)
                continue
            stored = self.store.get(trace.key)
            trace.scores = stored or StepScores(self.store.aspects, len(trace.steps))
            if not (pending := trace.scores.unjudged) or trace.key in self._tried or (stop and stop(trace)):
                yield trace
                continue
            prepared = self.scorer.prepare(trace.question, trace.steps)
            opened[trace.key] = _Open([trace], prepared, pending, sum(map(_size, [trace.question, *trace.steps])))
            size += opened[trace.key].size
            self.judged_traces += stored is None or any(step not in trace.scores.failed for step in pending)

    def _judge_batch(self, opened: Iterable[_Open], lazy: bool) -> None:
        token_budget = self.scorer.engine.batch_tokens
        batch: list[tuple[_Open, int, int]] = []
        room = OPEN_BATCHES * token_budget
        for each in opened:
            # The last trace to be opened may be far over the limit. It then waits, with nothing cached.
            if token_budget <= 0 or (room := room - each.size) < 0 < len(batch):
                break
            steps = self._next_steps(each, token_budget, lazy)
            token_budget -= sum(_size(each.traces[0].steps[step]) for step in steps)
            batch += [(each, *run) for run in (_runs(steps) if self.scorer.stepwise else [(steps[0], steps[-1] + 1)])]
            del each.pending[: len(steps)]
        noted = collected()
        verdicts = self.scorer.judge([(each.prepared, start, stop) for each, start, stop in batch])
        self.store.keep_notes(noted)
        for (each, start, _), found in zip(batch, verdicts, strict=True):
            scores = each.traces[0].scores
            before = scores.verdicts, dict(scores.failed)
            for step, verdict in enumerate(found, start):
                scores.record(step, verdict)
            if before != (scores.verdicts, scores.failed):
                self.store.put(each.traces[0])

    def _next_steps(self, each: _Open, token_budget: int, lazy: bool) -> list[int]:
        if not self.scorer.stepwise:
            return list(each.pending)
        # A quarter of the steps that have passed: at most that much is wasted, and a long trace takes few batches.
        limit = max(1, each.pending[0] // 4) if lazy else len(each.pending)
        steps = []
        for step in each.pending[:limit]:
            steps.append(step)
            token_budget -= _size(each.traces[0].steps[step])
            if token_budget <= 0:
                break
        return steps


def _runs(steps: list[int]) -> list[tuple[int, int]]:
    """Group steps into consecutive runs, as (start, stop)."""
    present = set(steps)
    starts = [step for step in steps if step - 1 not in present]
    return list(zip(starts, [step + 1 for step in steps if step + 1 not in present], strict=True))
