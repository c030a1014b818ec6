"""Removes rows over `curate.max_tokens` before a strategy that cannot shorten them chooses among the others."""

from casekit.curation.budget import TokenCounter
from casekit.curation.filters.base import Filter, Removal, Removals
from casekit.judge.pool import Pool
from casekit.notes import note


class WithinLimit(Filter):
    stage = "within curate.max_tokens"
    remedy = "Raise curate.max_tokens, or use curate.strategy=shorten."

    def __init__(self, tokens: TokenCounter, limit: int) -> None:
        self.tokens, self.limit, self.identity = tokens, limit, [tokens.identity, limit]

    def removals(self, pool: Pool) -> Removals:
        sizes = ((index, self.tokens.row(trace)) for index, trace in pool.traces("Counting tokens"))
        if over := {index: size for index, size in sizes if size > self.limit}:
            note("%d of the rows are left out, as they are over %d tokens.", len(over), self.limit)
        return (
            (index, Removal("it is over curate.max_tokens", f"It has {size:,} tokens.")) for index, size in over.items()
        )
