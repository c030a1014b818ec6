"""Shortening: remove whole episodes of the thinking, and keep what later text needs."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

from casekit.curation.budget import BudgetSettings, TokenCounter, too_long
from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision, Keep, StepDecision
from casekit.curation.episodes.loops import find_repeats, split_at
from casekit.curation.episodes.outline import Outline
from casekit.curation.episodes.selection import Removal, outermost, rank_removals
from casekit.curation.episodes.sharing import RankedRemovals, share_budget
from casekit.curation.filters.base import Filter, FilterContext
from casekit.curation.strategy import Keys, Strategy
from casekit.data.scored import ScoredTrace
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.progress import progress
from casekit.settings import Settings

DEFAULT_FRACTION = 0.3


class KeepCheckSettings(Settings):
    keep_check: bool = False
    """Make `shorten` keep one passage in which the model checks its work, and `first_solution` keep a second
    solution."""


class FractionSettings(BudgetSettings):
    @property
    def fraction(self) -> float:
        if self.token_fraction is not None:
            return self.token_fraction
        return DEFAULT_FRACTION if self.max_tokens is None else 0.0


class ShortenSettings(FractionSettings, KeepCheckSettings):
    pass


class Shortening(Strategy[Keys]):
    """What the strategies that work on the thinking share."""

    prunes = counts_tokens = True

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        if context.pool.source.settings.part == "attempt":
            raise CasekitError(f"{self.name} works on the thinking. Set data.part to thinking or both.")
        return ()


class Shorten(Shortening[ShortenSettings]):
    """Remove loops, checks and abandoned attempts, with no judge."""

    name, Settings = "shorten", ShortenSettings

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        settings = self.settings
        rows = dict(traces.map(partial(_rank, traces.tokens, settings), "Finding episodes"))
        counts = share_budget({index: row for index, row in rows.items() if not row.excess}, settings.fraction)
        tally = EpisodeTally()
        with_thinking, total = 0, len(rows)
        for trace in progress("Shortening", "traces", len(rows), iter(traces)):
            trace = trace.in_paragraphs()
            with_thinking += trace.thinking_steps > 0
            row = rows.pop(trace.index)
            if row.excess:
                yield too_long(trace, settings.max_tokens, row.excess)
            else:
                split, _ = split_at(trace, row.repeats)
                yield tally.keep(split, outermost(row.removals[: counts[trace.index]]), row.tokens)
        traces.metrics |= tally.metrics
        if counts and not (with_thinking or tally.fraction):
            note(
                "Nothing was shortened: `shorten` works on the thinking, such as text between <think> and </think>, "
                "and no row has any. If yours has other tags or its own column, set data.delimiters or "
                "data.columns.thinking. For solutions without thinking, use curate.strategy=prune."
            )
        elif counts and tally.fraction < 0.9 * settings.fraction:
            message = (
                "Only %.0f%% of the tokens were removed, where curate.token_fraction asks for %.0f%%. "
                "%d of the %d rows have a thinking to shorten, and removing more would break the text that remains."
            )
            note(message, 100 * tally.fraction, 100 * settings.fraction, with_thinking, total)


class EpisodeTally:
    """Turns removed episodes into decisions, and counts them for the summary."""

    def __init__(self) -> None:
        self._episodes: Counter[str] = Counter()
        self._removed_tokens: Counter[str] = Counter()
        self._all_tokens = 0

    @property
    def fraction(self) -> float:
        return self._removed_tokens.total() / max(1, self._all_tokens)

    @property
    def metrics(self) -> dict[str, Any]:
        kinds = self._removed_tokens.most_common()
        episodes = {kind: {"episodes": self._episodes[kind], "tokens": count} for kind, count in kinds}
        return {"episodes": episodes, "token_fraction": self.fraction}

    def keep(self, trace: ScoredTrace, removals: Iterable[Removal], tokens: int) -> Keep:
        """Keep a trace of this many tokens without these episodes, which must not overlap."""
        pruned = []
        for episode, removal in enumerate(removals):
            self._episodes[removal.kind] += 1
            self._removed_tokens[removal.kind] += removal.tokens
            reason = f"{removal.kind}: {removal.reason}"
            pruned += [StepDecision(step, reason, episode=episode, kind=removal.kind) for step in removal.steps]
        self._all_tokens += tokens
        return Keep(trace, pruned=pruned)


@dataclass(frozen=True)
class Thinking:
    """One thinking of a trace, without its loops."""

    outline: Outline
    steps: list[int]
    """For each step of the outline, its number in the trace."""

    def in_trace(self, removal: Removal) -> Removal:
        """Renumber a removal from the outline's steps to the trace's."""
        return replace(removal, steps=range(self.steps[removal.steps[0]], self.steps[removal.steps[-1]] + 1))


class WithoutLoops:
    """A trace that is split at its loops, with their removals and the thinking that they leave in each turn."""

    def __init__(self, whole: ScoredTrace, counter: TokenCounter) -> None:
        self.repeats = find_repeats(trace := whole.in_paragraphs())
        self.trace, loops = split_at(trace, self.repeats)
        self.tokens = list(map(counter.text, self.trace.steps))
        self.loops = [Removal(each, "repetition", "it goes round in a loop", self.count(each)) for each in loops]
        looping, self.thinkings = _steps(self.loops), list[Thinking]()
        for steps, write_up in self.trace.thinkings:
            left = [step for step in steps if step not in looping]
            outline = Outline(trace.trace.question, [self.trace.steps[step] for step in left], write_up)
            self.thinkings.append(Thinking(outline, left))

    def count(self, steps: Iterable[int]) -> int:
        return sum(self.tokens[step] for step in steps)

    def episodes(self, budgets: Sequence[int], keep_check: bool) -> list[Removal]:
        """Rank the episodes that can go. Each thinking has a share of the budgets, by its length."""
        sizes, ranked = [self.count(each.steps) for each in self.thinkings], []
        for each, size in zip(self.thinkings, sizes, strict=True):
            own = [round(budget * size / max(1, sum(sizes))) for budget in budgets]
            tokens = [self.tokens[step] for step in each.steps]
            ranked.append(map(each.in_trace, rank_removals(each.outline, tokens, own, keep_check, limit=max(own))))
        return list(heapq.merge(*ranked, key=lambda removal: removal.use))


def _rank(counter: TokenCounter, settings: ShortenSettings, whole: ScoredTrace) -> RankedRemovals:
    """Rank the trace's removals, loops first. If `max_tokens` is out of reach, all of them are required."""
    excess = counter.excess(whole, settings.max_tokens)
    if not (settings.fraction or excess):
        return RankedRemovals([], sum(map(counter.text, whole.in_paragraphs().steps)))
    row = WithoutLoops(whole, counter)
    total, looping = sum(row.tokens), sum(loop.tokens for loop in row.loops)
    share = round(settings.fraction * total)
    # To make up for lean rows, a row gives at most half of what its own share leaves.
    ceiling = (share + total) // 2 if share else 0
    budgets = [budget - looping for budget in ([excess, share, total] if excess else [share, ceiling])]
    removals = [*row.loops, *row.episodes(budgets, settings.keep_check)]

    def excess_after(count: int) -> int:
        return counter.excess(row.trace, settings.max_tokens, _steps(removals[:count])) if excess else 0

    # Steps counted one by one need not add up to the row, so the row itself decides where to stop.
    required = bisect_left(range(len(removals)), True, len(row.loops), key=lambda count: not excess_after(count))
    allowed = sum(removed <= ceiling for removed in accumulate(removal.tokens for removal in removals))
    return RankedRemovals(removals[: max(required, allowed)], total, required, row.repeats, excess_after(required))


def _steps(removals: Iterable[Removal]) -> set[int]:
    return {step for removal in removals for step in removal.steps}
