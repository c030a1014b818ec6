"""A source's traces with their steps and scores, read as needed and never held in memory."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

from casekit.judge.judge import Judge
from casekit.judge.schedule import Task
from casekit.judge.scores import StepScores, content_key
from casekit.judge.statistics import Statistics
from casekit.progress import progress
from casekit.traces.reading import TraceSource
from casekit.traces.steps import TraceSteps, steps_of
from casekit.traces.trace import BadRow, Trace


@dataclass(frozen=True)
class Row:
    index: int
    trace: Trace
    steps: TraceSteps

    @cached_property
    def key(self) -> str:
        return content_key(self.trace.question, self.steps.all)


Settled = Callable[[Row, StepScores], bool]


class Pool:
    def __init__(self, source: TraceSource, judge: Judge) -> None:
        self.source, self.judge = source, judge

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Iterable[int]) -> Iterator[Row | BadRow]:
        for index in indices:
            [trace] = self.source.take([index])
            yield trace if isinstance(trace, BadRow) else Row(index, trace, steps_of(trace, self.source.settings.part))

    def first_bad_row(self) -> str:
        return next((trace.reason for trace in self.source if isinstance(trace, BadRow)), "")

    def stored(self, row: Row) -> StepScores:
        return self.judge.store.get(row.key) or StepScores(self.judge.aspects, len(row.steps.all))

    def scored(
        self, indices: Iterable[int], settled: Settled | None = None
    ) -> Generator[tuple[Row, StepScores], None, None]:
        """The usable rows among these, each as soon as it is judged, or judged far enough to be settled."""

        def task(row: Row) -> Task:
            enough = None if settled is None else lambda scores: settled(row, scores)
            return Task(row.trace.id, row.trace.question, row.steps.all, enough, tag=row)

        with closing(self.judge.stream(task(row) for row in self.read(indices) if isinstance(row, Row))) as stream:
            yield from ((done.tag, scores) for done, scores in stream)

    def judge_fully(self, indices: Sequence[int], thresholds: Mapping[str, float]) -> Statistics:
        statistics = Statistics(thresholds)
        with closing(self.scored(indices)) as scored:
            for _, scores in progress("judging", "traces", len(indices), scored):
                statistics.add(scores)
        statistics.warn()
        return statistics
