"""The strategies that need no judge, and what all that choose whole rows share."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import PositiveInt

from casekit.curation.candidates import Candidates, shuffled
from casekit.curation.decision import Decision, Keep
from casekit.curation.filters.base import SeedSettings
from casekit.curation.strategy import Strategy
from casekit.notes import note
from casekit.settings import Incidental, Settings


class SizeSettings(SeedSettings):
    size: PositiveInt = 1000
    """The number of rows to keep, for strategies that choose rows."""


class LazySettings(SizeSettings):
    lazy: Annotated[bool, Incidental] = True
    """Skip judging that cannot change which rows are selected."""


class KeepAll(Strategy[Settings]):
    """Keep all."""

    name = "none"

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        return map(Keep, traces)


class RandomRows(Strategy[SizeSettings]):
    """Any rows."""

    name, Settings = "random", SizeSettings
    per_seed = True

    def __init__(self, settings: SizeSettings) -> None:
        self.settings, self.max_rows = settings, settings.size

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        drawn = shuffled(traces.refs, "random", traces.seed)[: self.settings.size]
        note_if_few(len(drawn), self.settings.size)
        return traces.keep_only({ref.index for ref in drawn})


def note_if_few(rows: int, size: int) -> None:
    if rows < size:
        note("curate.size is %d, but there are only %d rows to choose from.", size, rows)
