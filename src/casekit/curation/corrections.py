"""`curate.labels`: the user's labels override the judge's scores. The score store keeps the judge's own."""

from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from casekit.data.options import before_options
from casekit.data.scored import ScoredTrace, StepScores, TraceRef
from casekit.errors import CasekitError
from casekit.judge.labels import LabelledTrace
from casekit.judge.sharing import EarlyStop
from casekit.notes import note


@dataclass(frozen=True)
class Corrections:
    by_key: dict[str, dict[tuple[str, int], float]] = field(default_factory=dict)
    """By a trace's content key, the label of each (aspect, step)."""

    @classmethod
    def match(
        cls, labelled: Sequence[LabelledTrace], traces: Iterable[ScoredTrace], aspects: Collection[str]
    ) -> "Corrections":
        """Apply each labelled row to the traces of its question that hold its steps in a row. A later row wins."""
        rows_of: dict[tuple[str, ...], list[int]] = {}
        for number, row in enumerate(labelled):
            rows_of.setdefault(tuple(before_options(row.question).split()), []).append(number)
        by_key: dict[str, dict[tuple[str, int], float]] = {}
        unmatched = set(range(len(labelled)))
        for trace in traces:
            for number in rows_of.get(tuple(before_options(trace.question).split()), ()):
                if (first := _find_steps(labelled[number], number, trace)) is None:
                    continue
                unmatched.discard(number)
                by_key.setdefault(trace.key, {}).update(
                    ((aspect, step), label)
                    for aspect in aspects
                    for step, label in enumerate(labelled[number].labels.get(aspect, ()), first)
                    if label is not None
                )
        if unmatched:
            message = "%d of the %d rows of curate.labels match no trace's question and steps. The first is row %d."
            note(message, len(unmatched), len(labelled), min(unmatched) + 1)
        named = {aspect for row in labelled if not row.for_any_aspect for aspect in row.labels}
        if unused := sorted(named - set(aspects)):
            note("curate.labels has labels for %s, which this curation does not use.", ", ".join(unused))
        return cls(by_key)

    @property
    def labels(self) -> int:
        return sum(map(len, self.by_key.values()))

    def apply(self, key: str, scores: StepScores) -> StepScores:
        """Return the scores with 1 or 0 at each labelled step. The given ones are left as they are."""
        if key not in self.by_key:
            return scores
        scores = deepcopy(scores)
        for (aspect, step), label in self.by_key[key].items():
            scores[aspect][step] = label
        return scores


@dataclass(frozen=True)
class CorrectedEarlyStop:
    """Shows an early-stopping rule the corrected scores, so that an overruled verdict does not end a trace."""

    rule: EarlyStop
    corrections: Corrections

    def outranked(self, index: int) -> bool:
        return self.rule.outranked(index)

    def is_out(self, ref: TraceRef, scores: StepScores) -> bool:
        return self.rule.is_out(ref, self.corrections.apply(ref.key, scores))


def _find_steps(row: LabelledTrace, number: int, trace: ScoredTrace) -> int | None:
    """Return where the row's steps begin in the trace, ignoring differences of white space."""
    wanted, steps = ([step.split() for step in each] for each in (row.steps, trace.steps))
    starts = [start for start in range(len(steps)) if steps[start : start + len(wanted)] == wanted]
    if len(starts) > 1:
        raise CasekitError(
            f"The steps in row {number + 1} of curate.labels occur {len(starts)} times in trace {trace.id}. "
            "Add a neighbouring step to the row, with the label null, to say which is meant."
        )
    return starts[0] if starts else None
