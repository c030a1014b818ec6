"""What a strategy decides about a trace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import index
from typing import Any

from casekit.data.scored import ScoredTrace, TraceRef
from casekit.errors import CasekitError


@dataclass(frozen=True)
class StepDecision:
    """A step, counted from 0, with the reason for what happens to it and the score behind that."""

    step: int
    reason: str = "chosen by the strategy"
    aspect: str | None = None
    score: float | None = None
    episode: int | None = None
    """Of a step that went with others: the number of their episode in the trace, and below, its kind."""
    kind: str | None = None


Steps = Iterable[StepDecision | int]


class Keep:
    """Put a trace in the dataset. Its text cannot be rewritten.

    `pruned` steps are deleted and `masked` ones are kept out of the loss. `spared` ones are only recorded: they failed,
    but stay. `columns` are the row's values for the columns that the strategy declares.
    """

    def __init__(
        self,
        trace: ScoredTrace,
        pruned: Steps = (),
        masked: Steps = (),
        spared: Steps = (),
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self.trace, self.columns = trace, columns or {}
        self.pruned, self.masked, self.spared = (self._checked(steps) for steps in (pruned, masked, spared))
        if trace.trace.turns and self.pruned and not trace.thinking_steps:
            raise CasekitError(f"Row {trace.id} is a conversation, whose later turns need every earlier one. Mask it.")

    @property
    def ref(self) -> TraceRef:
        return self.trace.ref

    def _checked(self, steps: Steps) -> list[StepDecision]:
        given = (each if isinstance(each, StepDecision) else StepDecision(index(each)) for each in steps)
        by_step = {each.step: each for each in given}
        if outside := [step for step in by_step if not 0 <= step < len(self.trace.steps)]:
            raise CasekitError(
                f"Row {self.trace.id} has {len(self.trace.steps)} steps, so none is number {outside[0]}."
            )
        return [by_step[step] for step in sorted(by_step)]


@dataclass(frozen=True)
class Drop:
    """Leave a trace out of the dataset."""

    trace: ScoredTrace | TraceRef
    reason: str
    """One of a few, so that rows can be counted by it."""
    step: StepDecision | None = None
    """The step that it is left out for."""
    text: str | None = None
    """The evidence."""

    @property
    def ref(self) -> TraceRef:
        return self.trace if isinstance(self.trace, TraceRef) else self.trace.ref


Decision = Keep | Drop
