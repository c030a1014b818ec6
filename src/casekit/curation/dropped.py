"""A sample of the rows that a curation dropped, kept with their text so that the report can show them."""

import heapq
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from casekit.curation.decision import Drop
from casekit.data.labelled import is_labelled
from casekit.data.scored import ScoredTrace, TraceRef
from casekit.data.trace import as_json
from casekit.judge.pool import Pool
from casekit.runs.files import table_writer
from casekit.runs.keys import random_rank

_ROWS_PER_REASON = 100
# A plugin may give every row a reason of its own.
_MAX_REASONS = 20
DROPPED = pa.schema(
    {
        **dict.fromkeys(["id", "question", "thinking", "attempt", "gold"], pa.string()),
        "step_lengths": pa.list_(pa.int32()),
        "thinking_steps": pa.int32(),
        "gated": pa.bool_(),
        **dict.fromkeys(["messages", "tools"], pa.list_(pa.json_())),
    }
)


def report_rank(name: str) -> int:
    """Return a row's place in the order that the report draws in. It goes by the id, so that arms agree."""
    return random_rank("report", name)


class DroppedSample:
    def __init__(self, gated_reasons: Collection[str]) -> None:
        """Rows that are dropped for one of `gated_reasons` copy a gated question, and are left out."""
        self._gated_reasons = gated_reasons
        self._by_reason: dict[str | None, list[TraceRef]] = {}

    def add(self, drop: Drop) -> None:
        if drop.reason not in self._gated_reasons:
            has_room = drop.reason in self._by_reason or len(self._by_reason) < _MAX_REASONS
            self._by_reason.setdefault(drop.reason if has_room else None, []).append(drop.ref)

    def write(self, path: Path, pool: Pool, sampled: Collection[str]) -> None:
        """Write a draw for each reason, and the rows whose content key is in `sampled`, which stand for the pool."""
        indices: set[int] = set()
        for refs in self._by_reason.values():
            drawn = heapq.nsmallest(_ROWS_PER_REASON, refs, key=lambda ref: report_rank(ref.id))
            indices.update(ref.index for ref in drawn)
            indices.update(ref.index for ref in refs if ref.key in sampled)
        with table_writer(path, DROPPED) as write_row:
            for trace in pool.usable(sorted(indices)):
                write_row(_row(trace))


def _row(scored: ScoredTrace) -> dict[str, Any]:
    trace = scored.trace
    if is_labelled({**trace.columns, "id": trace.id}):
        return {"id": trace.id, "gated": True}
    return {
        **{name: getattr(trace, name) for name in ("id", "question", "thinking", "attempt", "gold")},
        "step_lengths": list(map(len, scored.steps)),
        "thinking_steps": scored.thinking_steps,
        "gated": False,
        **(
            {"messages": list(map(as_json, trace.messages)), "tools": list(map(as_json, trace.tools))}
            if trace.turns
            else {}
        ),
    }
