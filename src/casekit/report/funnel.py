"""The stages from a pool to its set, each with the reasons for which it left rows out."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from casekit.report.rows import RowOutcomes
from casekit.runs.records import CurationSummary

_MAX_REASONS = 6


@dataclass(frozen=True)
class Stage:
    label: str
    """Describes the rows that are left."""
    rows: int
    removed: Mapping[str, int]


def funnel(summary: CurationSummary, row_outcomes: RowOutcomes) -> list[Stage]:
    """Put the reasons beside the record's counts."""
    by_filter = [Counter[str](each["removed"]) for each in summary.filters]
    by_strategy = row_outcomes.count("drop_row") - sum(by_filter, Counter())
    reasons = [Counter(), row_outcomes.count("set_aside"), *by_filter, by_strategy]
    stages = [Stage(s["stage"], s["rows"], commonest(why)) for s, why in zip(summary.funnel, reasons, strict=True)]
    return stages if summary.rows_set_aside else [stages[0], *stages[2:]]


def commonest(reasons: Counter[str]) -> dict[str, int]:
    """Return the commonest reasons, and the sum of the others as one more."""
    ranked = reasons.most_common()
    if len(ranked) <= _MAX_REASONS + 1:
        return dict(ranked)
    others = ranked[_MAX_REASONS:]
    return {**dict(ranked[:_MAX_REASONS]), f"{len(others):,} other reasons": sum(count for _, count in others)}
