"""Selection by a ranking: the best rows of all, or the best responses to each question."""

from collections.abc import Iterator

import pyarrow as pa
from pydantic import PositiveInt

from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision, Drop, Keep
from casekit.curation.ranking import Ranking, RankingSettings, by_question, rank
from casekit.curation.strategies.rows import SizeSettings, note_if_few
from casekit.data.trace import same_question


class TopSettings(RankingSettings, SizeSettings):
    per_question: PositiveInt | None = None
    """Make `top` keep the best N responses to each question, instead of the best `size` rows overall."""


class Top(Ranking[TopSettings]):
    """The best rows by a ranking, of all or of each question."""

    name, Settings = "top", TopSettings

    def __init__(self, settings: TopSettings) -> None:
        super().__init__(settings)
        self.columns, self.max_rows = {"rank_score": pa.float64()}, None if settings.per_question else settings.size

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        chosen, dropped = self._best(traces)
        yield from (Keep(trace, columns={"rank_score": chosen[trace.index]}) for trace in traces.take(sorted(chosen)))
        yield from (dropped[index] for index in sorted(dropped))

    def chosen(self, traces: Candidates) -> set[int]:
        return set(self._best(traces)[0])

    @property
    def keys(self) -> set[str]:
        return super().keys - (set() if self.max_rows else {"size"})

    def _best(self, traces: Candidates) -> tuple[dict[int, float], dict[int, Drop]]:
        """Return the score of each chosen row, and a `Drop` for each of the others."""
        settings = self.settings
        rows, dropped = rank(traces, settings, same_question if settings.per_question else None, traces.seed)
        if not settings.per_question:
            note_if_few(len(rows), settings.size)
        count, chosen = settings.per_question or settings.size, dict[int, float]()
        for group in by_question(rows):
            chosen |= {row.ref.index: row.score for row in group[:count]}
            for row in group[count:]:
                is_tie = row.score == group[count - 1].score
                reason = "it lost the draw among equal scores" if is_tie else "it ranks lower"
                dropped[row.ref.index] = Drop(row.ref, reason, text=f"{settings.ranking} is {row.score!r}.")
        return chosen, dropped
