"""Token budgets, and whose tokens they count."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt

from casekit.curation.decision import Decision, Drop, Keep
from casekit.data.formats import FORMATS
from casekit.data.scored import ScoredTrace
from casekit.data.trace import BadRow, Trace, as_json
from casekit.engines.base import Backend, Engine
from casekit.notes import note
from casekit.settings import Location, Settings

TOO_LONG = "it cannot be brought under curate.max_tokens"


class LengthSettings(Settings):
    max_tokens: PositiveInt | None = None
    """The maximum length of a training row in tokens. A row that cannot be shortened to fit is dropped and reported."""
    student: Location | None = None
    """The model whose tokenizer counts `token_fraction` and `max_tokens`; by default `train.model`, else the judge.
    `shorten` and its rivals estimate them from bytes instead, unless both `max_tokens` and `judge.model` are set."""


class BudgetSettings(LengthSettings):
    token_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The fraction of tokens to remove from `data.part`, over all rows. If neither this nor `max_tokens` is set,
    `shorten` removes 0.3."""


@dataclass(frozen=True)
class TokenCounter:
    text: Callable[[str], int]
    row: Callable[[Trace], int]
    """Counts a whole row: the prompt, the thinking, the write-up and the marks between them."""
    identity: Sequence[Any] = ()
    name: str | None = None
    limit: int | None = None
    """The student whose tokens these are, and the longest row that it trains on."""

    @classmethod
    def of(cls, backend: Backend) -> Self:
        """Count as a judge does, for want of a student."""

        def row(trace: Trace) -> int:
            if trace.turns:
                texts = [*map(as_json, trace.tools), *(turn.thinking + turn.write_up for turn in trace.turns)]
                return sum(map(backend.count_tokens, texts))
            style = FORMATS["think"]
            *prompt, reply = (turn["content"] for turn in style.inline(trace.messages))
            # As in the student's count, a thinking that never ended leaves room for its closing tag.
            reply += style.close if trace.thinking and not trace.attempt else ""
            if not (isinstance(backend, Engine) and backend.takes_tokens):
                return sum(map(backend.count_tokens, filter(None, [*prompt, reply])))
            return backend.count_tokens(backend.chat.prompt_of(trace) + reply) + 1

        return cls(backend.count_tokens, row)

    def excess(self, trace: ScoredTrace, limit: int | None, removed: Collection[int] = ()) -> int:
        """Count the tokens by which the row is over `limit` once these steps have gone."""
        if limit is None:
            return 0
        return max(0, self.row(trace.without(removed)) - limit)

    def fewest_to_fit(self, trace: ScoredTrace, limit: int | None, order: Sequence[int], least: int = 0) -> int:
        """Count how many steps of `order` must go for the row to fit: at least `least`, and all if it never does."""
        counts = range(len(order))
        return bisect_left(counts, True, least, key=lambda count: not self.excess(trace, limit, set(order[:count])))


rough_size = TokenCounter.of(Backend()).row
"""Estimates a row's tokens without a tokenizer."""


def too_long(trace: ScoredTrace, limit: int | None, excess: int) -> Drop:
    assert limit
    return Drop(trace, TOO_LONG, text=f"It has {limit + excess:,} tokens at its shortest, and the limit is {limit:,}.")


def within_limit(
    decisions: Iterable[Decision | BadRow], tokens: TokenCounter, limit: int
) -> Iterator[Decision | BadRow]:
    """Drop the rows that a strategy left over the limit, and warn of all that were dropped for their length."""
    dropped = 0
    for decision in decisions:
        if isinstance(decision, Keep):
            excess = tokens.excess(decision.trace, limit, {each.step for each in decision.pruned})
            decision = too_long(decision.trace, limit, excess) if excess else decision
        dropped += isinstance(decision, Drop) and decision.reason == TOO_LONG
        yield decision
    if dropped:
        message = "%d of the rows are left out, as they cannot be shortened to %d tokens. decisions.parquet lists them."
        note(message, dropped, limit)
