"""Choosing the episodes to remove from one trace, those that later steps use least first.

The problem counts as solved at the first step that reaches the final answer with some of the write-up's working behind
it. An episode stays if it alone supplies something to a kept step, opens with a correction, continues a series of
cases, or is referred to by a neighbouring step.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from casekit.curation.episodes.outline import Outline
from casekit.curation.episodes.seams import can_begin, can_end, describe

# A kept step that takes all it knows from an episode makes it as costly to remove as this many steps more would.
_USE_COST = 3.0
# The steps that go may have introduced no more than this fraction of the write-up's mathematics.
_MAX_WRITTEN_UP = 0.3
# This keeps the search linear in the trace. Removals that meet make longer episodes.
_MAX_STEPS = 80


@dataclass(frozen=True, slots=True)
class Removal:
    """An episode that can go once those before it in its list have gone. It may take in some of those."""

    steps: range
    kind: str
    reason: str
    tokens: int
    """Those that it adds to the earlier removals."""
    use: float = 0.0
    """How much kept steps take from it, for each step of average length. It compares between traces."""


def rank_removals(
    outline: Outline, tokens: Sequence[int], budgets: Sequence[int], keep_check: bool = False, limit: int | None = None
) -> list[Removal]:
    """List the episodes to remove in order, until the last budget is met or no more can go without breaking the text.

    Each budget is fitted closely in turn, so the list can be cut off at any of them. It never exceeds `limit` tokens.
    """
    if not tokens:
        return []
    protected = {outline.solved, *outline.ending, *(best_check(outline) if keep_check else ())}
    draft = _Draft(outline, tokens, protected, sum(tokens) if limit is None else limit)
    # A removal frees the steps that only it needed, so the last budget gets a second pass.
    return [removal for budget in [*sorted(budgets), max(budgets)] for removal in draft.remove_least_used(budget)]


def outermost(removals: Sequence[Removal]) -> list[Removal]:
    """Put removals in the order of the text, and merge each into any later one that took it in."""
    found: list[Removal] = []
    for removal in sorted(removals, key=lambda removal: removal.steps.start):
        if found and removal.steps.start < found[-1].steps.stop:
            found[-1] = replace(found[-1], tokens=found[-1].tokens + removal.tokens)
        else:
            found.append(removal)
    return found


def best_check(outline: Outline) -> range:
    """Find the check most worth keeping: the first with real working after the answer, else the last before it."""
    cues = outline.cues
    starts = [step for step, cue in enumerate(cues) if cue.opening == "check"]
    checks = []
    for start, limit in pairwise([*starts, len(cues)]):
        ends = (step for step in range(start, limit) if cues[step].confirms or step in outline.states_answer)
        checks.append(range(start, next((step for step in ends if not cues[step].announces), limit - 1) + 1))
    working = [check for check in checks if any(outline.facts[step].formulas for step in check)] or checks
    return next((check for check in working if check.start > outline.solved), working[-1] if working else range(0))


class _Draft:
    """The thinking as it stands, with the steps that are left in a linked list. The first step always stays."""

    def __init__(self, outline: Outline, tokens: Sequence[int], protected: Collection[int], limit: int) -> None:
        self.outline, self.tokens, self.protected, self.limit = outline, tokens, protected, limit
        self.average = max(1.0, sum(tokens) / len(tokens))
        self.removed_tokens, self.removed_working = 0, 0.0
        self.kept = [True] * len(tokens)
        self.previous, self.next = list(range(-1, len(tokens) - 1)), list(range(1, len(tokens) + 1))
        # For each step, how much kept steps take from it, and in order, the kept steps that need it.
        self.use = [0.0] * len(tokens)
        self.needed_by: list[list[int]] = [[] for _ in tokens]
        for step in range(len(tokens)):
            for source, fraction in outline.origins[step].items():
                self.use[source] += fraction
            for source in outline.needs[step]:
                self.needed_by[source].append(step)

    def remove_least_used(self, budget: int) -> Iterator[Removal]:
        """Remove the episodes that can go now, until `budget` tokens have gone in all."""
        if self.removed_tokens >= budget:
            return
        queue = [
            (self._cost(tokens, use, budget), first, last)
            for first in range(1, len(self.kept))
            for last, tokens, use in self._episodes_from(first)
        ]
        heapq.heapify(queue)
        while queue and self.removed_tokens < budget:
            cost, first, last = heapq.heappop(queue)
            # Earlier removals may have changed the episode, so it is looked at again.
            for _, tokens, use in list(self._episodes_from(first, only=last)) if self.kept[last] else ():
                if (now := self._cost(tokens, use, budget)) > cost:
                    heapq.heappush(queue, (now, first, last))
                else:
                    self._remove(first, last)
                    steps = range(first, last + 1)
                    yield Removal(steps, *describe(self.outline, steps), tokens, use * self.average / max(1, tokens))

    def _cost(self, tokens: int, use: float, budget: int) -> float:
        """Return the cost for each token gained. Tokens beyond the budget gain nothing, so a close fit wins."""
        return (tokens + _USE_COST * use * self.average) / max(1, min(tokens, budget - self.removed_tokens))

    def _remove(self, first: int, last: int) -> None:
        for step in self._kept_steps(first, last):
            self.kept[step] = False
            self.removed_tokens += self.tokens[step]
            self.removed_working += self.outline.written_up[step]
            for source, fraction in self.outline.origins[step].items():
                self.use[source] -= fraction
            for source in self.outline.needs[step]:
                self.needed_by[source].remove(step)
        before, after = self.previous[first], self.next[last]
        self.next[before], self.previous[after] = after, before

    def _kept_steps(self, first: int, last: int) -> Iterator[int]:
        while first <= last:
            yield first
            first = self.next[first]

    def _episodes_from(self, first: int, only: int | None = None) -> Iterator[tuple[int, int, float]]:
        """Yield the last step, tokens and use of each episode that begins at `first` and can go, or `only` of one."""
        outline, before = self.outline, self.previous[first]
        if not (self.kept[first] and can_begin(outline, before, first)):
            return
        tokens, use, working, needed_until = 0, 0.0, self.removed_working, first
        for step in islice(self._kept_steps(first, only or len(self.kept) - 1), _MAX_STEPS):
            tokens += self.tokens[step]
            working += outline.written_up[step]
            is_too_much = self.removed_tokens + tokens > self.limit or working > _MAX_WRITTEN_UP
            if is_too_much or step in self.protected or outline.later_items.get(step, first) < first:
                return
            # What the episode's own steps take from it does not count.
            use += self.use[step] - sum(
                share for source, share in outline.origins[step].items() if source >= first and self.kept[source]
            )
            if self.needed_by[step]:
                needed_until = max(needed_until, self.needed_by[step][-1])
            if needed_until <= step and only in (None, step) and can_end(outline, before, first, step, self.next[step]):
                yield step, tokens, max(0.0, use)
