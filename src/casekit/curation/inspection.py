"""What is in a source and what is wrong with it. It needs no model."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from casekit.benchmarks.gated import GatedText
from casekit.benchmarks.overlap import BenchmarkFinder
from casekit.curation.answers import Answered, check_by_rule
from casekit.curation.budget import rough_size
from casekit.curation.filters.defects import DEFECTS, DefectFinder, Findings, excerpt
from casekit.data.mixture import ORIGIN
from casekit.data.reading import TraceSource
from casekit.data.trace import BadRow, Trace
from casekit.defects.language import language_of
from casekit.runs.executors import Executor
from casekit.runs.rowwise import map_rows

_EXAMPLES = 3


@dataclass(frozen=True, slots=True)
class InspectedRow:
    source: str
    findings: Findings
    problem: str | None = None
    """Why the row holds no usable trace. Nothing else is known of it then."""
    tokens: int = 0
    thinking_bytes: int = 0
    write_up_bytes: int = 0
    language: str | None = None
    answer: str | None = None
    """Right, wrong or ungradable, if the row has a gold answer and a final one."""
    benchmark: str | None = None
    """One whose question it copies."""
    gated: bool = False
    is_conversation: bool = False
    calls: int = 0


@dataclass(frozen=True)
class Inspector:
    source: TraceSource
    name: str
    """What the tables call the source, unless it is a mixture."""
    count_tokens: Callable[[Trace], int] | None
    benchmarks: BenchmarkFinder | None
    gated: GatedText | None = None
    """What a page may not show."""

    def rows(self, executor: Executor, description: str) -> list[InspectedRow]:
        """Return a row for each of the source's, in order."""
        finder, keys = DefectFinder(), self.source.settings.model_dump(mode="json")
        work = partial(self._row, finder, keys)
        rows = list(map_rows(work, self.source, range(len(self.source)), description, executor))
        finder.add_duplicates([row.findings for row in rows if not row.problem])
        return rows

    def _row(self, finder: DefectFinder, keys: dict[str, Any], index: int, trace: Trace | BadRow) -> InspectedRow:
        # In a mixture, an id begins with the name of the row's source.
        source = trace.id.partition("/")[0] if keys.get("sources") else self.name
        if isinstance(trace, BadRow):
            return InspectedRow(source, Findings(trace.id, {}, b""), trace.reason)
        flat = trace.flat
        copied = next((each for each, _ in self.benchmarks.matches(flat.question)), None) if self.benchmarks else None
        asked = {**trace.columns, "id": trace.id, "question": flat.question}
        return InspectedRow(
            str(trace.columns.get(ORIGIN) or source),
            finder.of_row(trace),
            tokens=(self.count_tokens or rough_size)(trace),
            thinking_bytes=len(flat.thinking.encode()),
            write_up_bytes=len(flat.attempt.encode()),
            language=language_of(f"{flat.thinking}\n\n{flat.attempt}"),
            answer=_answer(trace),
            benchmark=copied.name if copied else None,
            gated=bool((copied and copied.gated) or (self.gated and self.gated.covers(asked))),
            is_conversation=bool(trace.turns),
            calls=sum(len(turn.calls) for turn in trace.turns),
        )


def as_table(rows: Sequence[InspectedRow]) -> pa.Table:
    text, texts = pa.string(), pa.list_(pa.string())
    columns = {
        "id": pa.array((row.findings.id for row in rows), text),
        "source": pa.array((row.source for row in rows), text),
        "defects": pa.array((list(row.findings.defects) for row in rows), texts),
        "evidence": pa.array(([each.detail for each in row.findings.defects.values()] for row in rows), texts),
        "tokens": pa.array((None if row.problem else row.tokens for row in rows), pa.int64()),
    }
    others = ("language", "answer", "benchmark", "problem")
    return pa.table(columns | {name: pa.array((getattr(row, name) for row in rows), text) for name in others})


def _answer(trace: Trace) -> str | None:
    if not (trace.gold and trace.gold.strip()):
        return None
    # A response that never got to its answer is counted as cut off, and says nothing of the teacher's accuracy.
    return None if (case := Answered.of(trace)).is_silent else check_by_rule(case).outcome


@dataclass(frozen=True)
class SourceRows:
    """The rows of one source, each with its index in the pool that it was read from."""

    pool: TraceSource
    rows: list[tuple[int, InspectedRow]]

    @property
    def usable(self) -> list[InspectedRow]:
        return [row for _, row in self.rows if not row.problem]

    def examples(self, defect: str, count: int) -> list[tuple[InspectedRow, Trace]]:
        """Return some rows with this defect, evenly spaced. A gated row's text is never shown."""
        flagged = [(index, row) for index, row in self.rows if defect in row.findings.defects and not row.gated]
        count = min(count, len(flagged))
        chosen = [flagged[place * len(flagged) // count] for place in range(count)]
        traces = self.pool.take(index for index, _ in chosen)
        return [(row, trace) for (_, row), trace in zip(chosen, traces, strict=True) if isinstance(trace, Trace)]

    def summary(self, token_limit: int, has_benchmarks: bool) -> dict[str, Any]:
        usable = self.usable
        thinking, write_up = sum(row.thinking_bytes for row in usable), sum(row.write_up_bytes for row in usable)
        answers = Counter(row.answer for row in usable if row.answer)
        defects = Counter(name for row in usable for name in row.findings.defects)
        return {
            "rows": len(self.rows),
            "unusable_rows": len(self.rows) - len(usable),
            "first_unusable": next((row.problem for _, row in self.rows if row.problem), None),
            "flagged_rows": sum(bool(row.findings.defects) for row in usable),
            "tokens": _lengths([row.tokens for row in usable], token_limit),
            "conversations": sum(row.is_conversation for row in usable),
            "tool_calls": sum(row.calls for row in usable),
            "rows_with_thinking": sum(row.thinking_bytes > 0 for row in usable),
            "thinking_share": thinking / (thinking + write_up) if thinking + write_up else None,
            "write_up_share": write_up / (thinking + write_up) if thinking + write_up else None,
            "languages": dict(Counter(row.language or "unknown" for row in usable).most_common()),
            "answers": {name: answers[name] for name in ("right", "wrong", "ungradable")} if answers else None,
            "benchmarks": dict(Counter(filter(None, (row.benchmark for row in usable)))) if has_benchmarks else None,
            "defects": {name: self._defect(name, defects[name], len(usable)) for name in DEFECTS},
        }

    def _defect(self, name: str, count: int, of: int) -> dict[str, Any]:
        examples = [
            {
                "id": trace.id,
                "detail": (evidence := row.findings.defects[name]).detail,
                "text": excerpt(trace, evidence),
            }
            for row, trace in (self.examples(name, _EXAMPLES) if count else ())
        ]
        return {"rows": count, "rate": count / max(1, of), "examples": examples}


def _lengths(tokens: Sequence[int], limit: int) -> dict[str, int]:
    median, p90, longest = np.percentile(tokens or [0], [50, 90, 100], method="nearest").tolist()
    over = sum(count > limit for count in tokens)
    return {"total": sum(tokens), "median": median, "p90": p90, "max": longest, "over_limit": over}
