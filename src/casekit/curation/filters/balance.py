"""Leaves no more rows with one value of a column than with another."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt

from casekit.curation.candidates import Draw
from casekit.curation.filters.base import Filter, FilterContext, Removal, Removals
from casekit.data.fields import as_label
from casekit.data.trace import Trace
from casekit.judge.pool import Pool
from casekit.notes import note
from casekit.settings import Settings


class BalanceSettings(Settings):
    column: str
    """The source column to balance by."""
    rows: PositiveInt | None = None
    """The maximum rows for each value; by default the count of the rarest value."""


def value_of(trace: Trace, column: str) -> str:
    """Return a source column's value as text, empty where there is none."""
    return (as_label(trace.columns[column]) or "").strip()


class Balance(Filter):
    def __init__(self, context: FilterContext, settings: BalanceSettings, seed: int) -> None:
        context.require_column("balance.column", settings.column)
        self.settings, self.seed = settings, seed
        self.stage = f"balanced over {settings.column}"
        self.identity = [settings.column, settings.rows, self.seed]

    def removals(self, pool: Pool) -> Removals:
        column, draw = self.settings.column, Draw("balance", self.seed)
        groups: dict[str, tuple[array[int], array[int]]] = defaultdict(lambda: (array("q"), array("Q")))
        for index, trace in pool.traces("Balancing"):
            indices, ranks = groups[value_of(trace, column)]
            indices.append(index)
            ranks.append(draw.of(trace))
        maximum = self.settings.rows or self._rarest({value: indices for value, (indices, _) in groups.items()})
        self.metrics = {"values": len(groups), "most_rows_a_value": maximum}
        for value, (indices, ranks) in groups.items():
            removal = Removal(f"enough rows have its {column}", value)
            for place in np.argsort(np.asarray(ranks), kind="stable")[maximum:]:
                yield indices[place], removal

    def _rarest(self, groups: dict[str, Sequence[int]]) -> int:
        """Count the rows with the rarest value. Rows that lack a value do not decide this."""
        rarest = min([value for value in groups if value] or groups, key=lambda value: len(groups[value]))
        maximum = len(groups[rarest])
        if 10 * maximum * len(groups) < sum(map(len, groups.values())):
            note(
                "Only %d rows have the %s %r, so balancing removes over 90%% of the rows. Set curate.balance.rows.",
                maximum,
                self.settings.column,
                rarest,
            )
        return maximum
