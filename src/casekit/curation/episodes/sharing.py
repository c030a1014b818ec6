"""Sharing a budget among traces, so that those that ramble make up for those that are lean.

Each makes up for the others by at most half of what its own share leaves.
"""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from casekit.curation.episodes.loops import Span
from casekit.curation.episodes.selection import Removal


@dataclass(frozen=True, slots=True)
class RankedRemovals:
    """The removals that a trace can make, in order."""

    removals: Sequence[Removal]
    tokens: int
    """Of the whole trace."""
    required: int = 0
    """How many of the removals are made whatever the budget: loops, and those that bring the row under its limit."""
    repeats: Sequence[Span] = ()
    """Where its loops are. The removals count the steps as they are once split there."""
    excess: int = 0
    """The tokens by which it is still over its limit after the required removals."""


def share_budget(rows: Mapping[int, RankedRemovals], fraction: float) -> dict[int, int]:
    """Count the removals that each row makes, until `fraction` of all the tokens have gone.

    No row gives more than its own share while another can still give some of its own. The least used go first.
    """
    counts = {index: row.required for index, row in rows.items()}
    lost = {index: sum(each.tokens for each in row.removals[: row.required]) for index, row in rows.items()}
    wanted = fraction * sum(row.tokens for row in rows.values()) - sum(lost.values())
    queue: list[tuple[bool, float, int]] = []

    def queue_next(index: int) -> None:
        for removal in rows[index].removals[counts[index] : counts[index] + 1]:
            is_beyond_share = lost[index] + removal.tokens / 2 > fraction * rows[index].tokens
            heapq.heappush(queue, (is_beyond_share, removal.use, index))

    for index in rows:
        queue_next(index)
    while queue and wanted > 0:
        *_, index = heapq.heappop(queue)
        tokens = rows[index].removals[counts[index]].tokens
        # A removal is made only if it brings the total nearer to the budget.
        if tokens <= 2 * wanted:
            wanted -= tokens
            lost[index] += tokens
            counts[index] += 1
            queue_next(index)
    return counts
