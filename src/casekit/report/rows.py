"""What became of each row of a curation, and how the page shows its steps."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from casekit.curation.dropped import report_rank
from casekit.data.scored import ScoredTrace
from casekit.data.trace import as_json
from casekit.judge.store import ScoreStore
from casekit.runs.files import read_batches, read_rows
from casekit.runs.provenance import without_folders
from casekit.runs.reader import REMOVALS, Row, StoredCuration

KEPT, CHANGED, DROPPED, SET_ASIDE = "kept whole", "steps removed", "dropped", "set aside"
_OUTCOMES = {"drop_row": DROPPED, "set_aside": SET_ASIDE, **dict.fromkeys(REMOVALS, CHANGED)}
_HEADINGS = {"system": "System", "user": "User", "assistant": "Assistant", "tool": "Tool result"}
# Results are most of a conversation's text, and would make the page too large to open.
_SHOWN_OF_A_RESULT = 6000
_DECISIONS_PER_READ = 65536


@dataclass
class StepView:
    text: str
    scores: Mapping[str, float | None] = field(default_factory=dict)
    action: str | None = None
    notes: list[str] = field(default_factory=list)
    heading: str | None = None
    """The part of the response that begins here."""
    counted: bool = True
    """False for the whole of a part that `data.part` leaves out."""
    episode: int | None = None
    """Of a step that was removed with others: the number of their episode, and below, its kind."""
    kind: str | None = None
    role: str | None = None
    """In a conversation, whose turn it is."""


@dataclass
class RowView:
    id: str
    outcome: str
    trace: ScoredTrace | None = None
    """None where the run folder does not hold the row's text."""
    steps: list[StepView] = field(default_factory=list)
    reason: str | None = None
    evidence: str | None = None
    """What a filter recorded beside its reason."""
    gated: bool = False
    """Whether the curation found that the row names a gated benchmark, and so did not keep its text."""


class RowOutcomes:
    """The outcome of every row, without any text."""

    def __init__(self, curation: StoredCuration) -> None:
        self.curation = curation
        self.kept = drawn(name for batch in curation.dataset(["id"]) for name in batch["id"].to_pylist())
        self.outcomes: dict[str, tuple[str, str | None]] = dict.fromkeys(self.kept, (KEPT, None))
        self.keys: dict[str, str] = {}
        self.reasons: Counter[tuple[str, str]] = Counter()
        """Decisions, by action and reason."""
        self.highest_failing = -1.0
        columns = ["id", "key", "action", "reason"]
        for batch in read_batches(curation.decisions_file, [*columns, "score"], _DECISIONS_PER_READ):
            self.highest_failing = max(self.highest_failing, pc.max(batch["score"]).as_py() or -1.0)
            grouped = pa.table(batch).group_by(columns, use_threads=False).aggregate([([], "count_all")])
            for name, key, action, reason, count in zip(*grouped.to_pydict().values(), strict=True):
                outcome = _OUTCOMES.get(action)
                # The reason for setting a row aside names the row, so no two are alike.
                self.reasons[action, "no usable trace" if outcome == SET_ASIDE else reason] += count
                if outcome:
                    self.outcomes[name] = outcome, reason if outcome == DROPPED else None
                if key:
                    self.keys[name] = key

    def count(self, *actions: str) -> Counter[str]:
        """Count the decisions with these actions, by reason."""
        return Counter({reason: count for (action, reason), count in self.reasons.items() if action in actions})

    def readable(self) -> set[str]:
        """Return the dropped rows that have text to show."""
        return {row["id"] for row in read_rows(self.curation.dropped_file, ["id"])}

    def rows(self, ids: Collection[str], store: ScoreStore | None) -> dict[str, RowView]:
        """Return these rows as the page shows them, with the judge's own scores where the store has them."""
        decisions, dropped = self.curation.decisions(ids), self.curation.dropped(ids)
        traces = self.curation.traces(decisions) | {name: trace for name, trace in dropped.items() if trace}
        keys = {name: traces[name].key if name in traces else self.keys.get(name, "") for name in ids}
        stored = store.fetch(set(keys.values())) if store else {}
        rows = {}
        for name in ids:
            trace, judged = traces.get(name), stored.get(keys[name])
            if trace and judged:
                trace.scores = judged.scores
            rows[name] = row = self._row(name, trace, decisions[name])
            row.gated = name in dropped and not trace
            if trace and trace.trace.turns:
                row.steps = _with_turns(row.steps, trace)
            elif trace:
                _add_parts(row.steps, trace)
        return rows

    def _row(self, name: str, trace: ScoredTrace | None, decisions: Sequence[Row]) -> RowView:
        row = RowView(name, self.outcomes[name][0], trace, step_views(trace) if trace else [])
        is_kept = row.outcome in (KEPT, CHANGED)
        for decision in decisions:
            if decision["step"] is not None and row.steps:
                step = row.steps[decision["step"]]
                step.action, step.episode, step.kind = decision["action"], decision["episode"], decision["kind"]
                reason = decision["reason"] if is_kept or not decision["aspect"] else f"fails {decision['aspect']}"
                step.notes.insert(0, reason.removeprefix(f"{step.kind}: "))
        if not is_kept:
            row.reason = without_folders(decisions[0]["reason"]) if row.outcome == SET_ASIDE else decisions[0]["reason"]
            # Without the row, nothing tells whether its evidence quotes a gated benchmark.
            row.evidence = decisions[0]["text"] if trace and decisions[0]["step"] is None else None
        return row


def drawn(ids: Iterable[str]) -> list[str]:
    return sorted(ids, key=report_rank)


def step_views(trace: ScoredTrace) -> list[StepView]:
    scores = trace.scores
    views = [
        StepView(text, {aspect: scores[aspect][step] for aspect in scores}) for step, text in enumerate(trace.steps)
    ]
    for step in scores.windowed:
        views[step].notes.append("judged without some earlier steps, which did not fit")
    for step, reason in scores.failed.items():
        views[step].notes.append(f"no verdict: {reason}")
    return views


def _with_turns(steps: list[StepView], scored: ScoredTrace) -> list[StepView]:
    """Put a conversation's steps among its other turns."""
    trace, views = scored.trace, []
    if trace.tools:
        definitions = "\n".join(as_json(tool.get("function", tool)) for tool in trace.tools)
        views.append(StepView(definitions, heading="Tools", counted=False, role="tools"))
    for place, turn in enumerate(trace.turns):
        own = [step for step, at in zip(steps, scored.turns, strict=True) if at == place]
        if not own or scored.thinking_steps:
            text = turn.write_up if own else "\n\n".join(filter(None, [turn.thinking, turn.write_up]))
            own.append(StepView(_start_of_result(text) if turn.role == "tool" else text, counted=False))
        called = ", ".join(call.name for call in turn.calls)
        own[0].heading = _HEADINGS[turn.role] + f", calling {called}" * bool(called)
        if turn.role == "assistant" and not turn.is_trained and not own[0].action:
            own[0].notes.append("the source marks it as not to be trained on")
        for view in own:
            view.role = turn.role
        views += own
    return views


def _start_of_result(text: str) -> str:
    hidden = len(text) - _SHOWN_OF_A_RESULT
    return f"{text[:_SHOWN_OF_A_RESULT]}\n[{hidden:,} more characters are in the dataset]" if hidden > 0 else text


def _add_parts(steps: list[StepView], scored: ScoredTrace) -> None:
    """Add the part that was not split into steps, and a heading where the thinking and the write-up begin."""
    trace, thinking = scored.trace, scored.thinking_steps
    if trace.attempt and thinking == len(steps):
        steps.append(StepView(trace.attempt, counted=False))
    if trace.thinking and not thinking:
        steps.insert(0, StepView(trace.thinking, counted=False))
        thinking = 1
    if thinking:
        for step, heading in zip([steps[0], *steps[thinking : thinking + 1]], ("Thinking", "Write-up"), strict=False):
            step.heading = heading
