"""The control for `select`, or with `rank_by` for `top`: as many rows, as long, drawn at random."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, Self

from casekit.curation.candidates import Candidates, shuffled
from casekit.curation.decision import Decision
from casekit.curation.filters.base import Filter, FilterContext
from casekit.curation.strategies.select import Select
from casekit.curation.strategies.top import Top
from casekit.curation.strategy import Strategy
from casekit.data.scored import TraceRef

_WIDTH, _ROWS = 1.05, 16


class LengthMatched(Strategy[Any]):
    """Random rows as long as select's, or with rank_by, as top's."""

    name = "length_matched"
    per_seed = True
    matches: Select | Top

    def __init__(self, theirs: Select | Top) -> None:
        self.matches, self.settings = theirs, theirs.settings
        self.uses_scores, self.uses_thresholds, self.lazy = theirs.uses_scores, theirs.uses_thresholds, theirs.lazy
        self.max_rows, self.reader = theirs.max_rows, theirs.reader

    @classmethod
    def of(cls, section: Any) -> Self:
        return cls(Top.of(section) if section.rank_by else Select.of(section))

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        return _as_long_as(self.matches.chosen(traces), traces)

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        return self.matches.prepare(context)

    @property
    def keys(self) -> set[str]:
        return self.matches.keys


def _as_long_as(selected: set[int], traces: Candidates) -> Iterator[Decision]:
    theirs: list[TraceRef] = []
    drawn: list[TraceRef] = []
    for stratum in _strata(traces.refs):
        wanted = [ref for ref in stratum if ref.index in selected]
        theirs += wanted
        drawn += shuffled(stratum, "length_matched", traces.seed)[: len(wanted)] if wanted else []
    chosen = {ref.index for ref in drawn}
    traces.metrics["matched"] = {
        "unit": "mean characters",
        "target": fmean([ref.characters for ref in theirs] or [0]),
        "reached": fmean([ref.characters for ref in drawn] or [0]),
        "share_in_common": len(chosen & selected) / max(1, len(chosen)),
    }
    return traces.keep_only(chosen)


def _strata(refs: Sequence[TraceRef]) -> Iterator[list[TraceRef]]:
    """Group rows of about one length. A row's nearest match would be itself, so each group has several."""
    ordered = sorted(refs, key=lambda ref: ref.characters)
    minimum, start = min(_ROWS, math.isqrt(len(ordered))), 0
    for place, ref in enumerate(ordered):
        is_new = ref.characters > max(_WIDTH * ordered[start].characters, ordered[place - 1].characters)
        if is_new and min(place - start, len(ordered) - place) >= minimum:
            yield ordered[start:place]
            start = place
    yield ordered[start:]
