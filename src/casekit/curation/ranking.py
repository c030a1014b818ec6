"""Puts whole responses in order: by a judge's scores, their length, their likelihood or a column of the source."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from casekit.curation.budget import LengthSettings
from casekit.curation.candidates import Candidates, Draw, shuffled
from casekit.curation.decision import Drop
from casekit.curation.filters.base import Filter, FilterContext, SeedSettings
from casekit.curation.likelihood import SCORES, Likelihood
from casekit.curation.readings import LikelihoodSettings
from casekit.curation.strategy import Strategy
from casekit.data.endings import as_flag
from casekit.data.scored import ScoredTrace, TraceRef
from casekit.data.trace import Trace
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.progress import progress
from casekit.runs.keys import random_rank
from casekit.settings import section_or

_JUDGED: dict[str, Callable[[Sequence[float]], float]] = {"weakest_step": min, "mean_step": fmean}
RANKINGS = (*_JUDGED, "length", *SCORES, "random")
_COLUMN = "column:"
_STRONG_CORRELATION = 0.7


class RankingSettings(LengthSettings, SeedSettings):
    rank_by: str | None = None
    """How `top` and `pairs` rank responses: weakest_step (the default), mean_step, length, rsr, high_entropy_sum,
    mean_log_probability, aslec, random, or a column of the source."""
    prefer: Literal["highest", "lowest"] | None = None
    """Which end of the ranking is best. By default the highest, and for rsr the lowest."""
    likelihood: Annotated[LikelihoodSettings | None, section_or("model")] = None
    """The model that computes likelihood scores, by default the student. Give its name, or the keys below."""

    @property
    def ranking(self) -> str:
        return self.rank_by or "weakest_step"

    @property
    def direction(self) -> str:
        return self.prefer or ("lowest" if self.ranking == "rsr" else "highest")

    @property
    def ranked_column(self) -> str | None:
        return None if self.ranking in RANKINGS else self.ranking.removeprefix(_COLUMN)

    @property
    def likelihood_model(self) -> LikelihoodSettings:
        return (self.likelihood or LikelihoodSettings()).or_student(self.student)


@dataclass(frozen=True, slots=True)
class Ranked:
    """A row without its text, so that a whole pool can be sorted in memory."""

    ref: TraceRef
    question: int
    """A hash that the rows of one group share."""
    score: float


Keys = TypeVar("Keys", bound=RankingSettings)


class Ranking(Strategy[Keys]):
    """What the strategies that rank whole responses share."""

    def __init__(self, settings: Keys) -> None:
        self.settings, name = settings, settings.ranking
        self.uses_scores, self.per_seed = name in _JUDGED, name == "random"
        self.reader = settings.likelihood_model if name in SCORES else None

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        name = self.settings.ranking
        if column := self.settings.ranked_column:
            try:
                context.require_column("rank_by", column)
            except CasekitError as error:
                raise CasekitError(f"{error} Besides columns, there are {', '.join(RANKINGS)}.") from None
        elif name in context.pool.source.columns_schema.names:
            note("Rows are ranked by casekit's %s. For your column, set curate.rank_by=%s.", name, _COLUMN + name)
        return ()

    @property
    def keys(self) -> set[str]:
        return super().keys - (set() if self.reader else {"likelihood"})


def rank(
    traces: Candidates, settings: RankingSettings, group: Callable[[Trace], str] | None, seed: int
) -> tuple[list[Ranked], dict[int, Drop]]:
    """Return the rows from best to worst, and a `Drop` for each that has no place. Ties go by a seeded draw.

    `group` tells which rows compete with each other; without it all do. `seed` is for the ranking `random`.
    """
    name, rows, unranked = settings.ranking, list[Ranked](), dict[int, Drop]()
    draw = Draw("ranking", seed)
    for trace in progress("Ranking", "traces", items=iter(traces)):
        question = random_rank(group(trace.trace)) if group else 0
        rows.append(Ranked(trace.ref, question, _score(trace, settings, draw)))
    if name in SCORES:
        measured = traces.read(Likelihood(), settings.likelihood_model, [row.ref.index for row in rows])
        scores = {index: score for index, found in measured if (score := found[name]) is not None}
        rows = [replace(row, score=scores.get(row.ref.index, math.nan)) for row in rows]
    if unscored := [row.ref for row in rows if math.isnan(row.score)]:
        reason = _why_unscored(settings)
        note("%d of %d rows cannot be chosen, each because %s.", len(unscored), len(rows), reason)
        unranked |= {ref.index: Drop(ref, reason) for ref in unscored}
    sign = 1 if settings.direction == "lowest" else -1
    scored = {row.ref: row for row in rows if row.ref.index not in unranked}
    rows = sorted((scored[ref] for ref in shuffled(scored, "ties", settings.seed)), key=lambda row: sign * row.score)
    traces.metrics["ranking"] = _describe(rows, settings, grouped=group is not None)
    return rows, unranked


def by_question(rows: Iterable[Ranked]) -> Iterator[list[Ranked]]:
    """Group the rows, which keep their order within a group."""
    groups: dict[int, list[Ranked]] = {}
    for row in rows:
        groups.setdefault(row.question, []).append(row)
    return iter(groups.values())


def _score(trace: ScoredTrace, settings: RankingSettings, draw: Draw) -> float:
    """Return a score that needs no further model, or NaN if there is none."""
    if column := settings.ranked_column:
        return _number(trace, column)
    if settings.ranking == "length":
        return float(trace.ref.characters)
    if settings.ranking == "random":
        return draw.of(trace.trace) / 2**64
    if settings.ranking not in _JUDGED or not trace.scores.is_complete(trace.thresholds):
        return math.nan
    lowest = trace.scores.lowest(trace.thresholds, trace.closing) or trace.scores.lowest(trace.thresholds)
    return _JUDGED[settings.ranking](lowest)


def _number(trace: ScoredTrace, column: str) -> float:
    """Read a cell as a number. Every cell of a CSV file is text."""
    value = trace.trace.columns[column]
    if isinstance(value, str):
        value = (value.strip() or None) if (flag := as_flag(value)) is None else flag
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise CasekitError(
            f"curate.rank_by: row {trace.id} has {str(value)[:60]!r} in {column!r}, which is not a number. "
            "Name a column of numbers, or of true and false."
        ) from None
    return number if math.isfinite(number) else math.nan


def _why_unscored(settings: RankingSettings) -> str:
    if column := settings.ranked_column:
        return f"it has no finite number in {column}"
    if settings.ranking in _JUDGED:
        return "it has no step, or one without a verdict"
    return "it is longer than the likelihood model's context, or too short for the score"


def _describe(rows: Sequence[Ranked], settings: RankingSettings, grouped: bool) -> dict[str, Any]:
    groups = list(by_question(rows))
    correlation = length_correlation(groups)
    if correlation is not None and settings.direction == "lowest":
        correlation = -correlation
    if grouped and rows and len(groups) == len(rows):
        note("Every question has a single response, so there is nothing to choose among.")
    elif len(rows) > 1 and all(group[0].score == group[-1].score for group in groups):
        note("The rows being compared all have the same %s, so the ranking decides nothing.", settings.ranking)
    elif correlation is not None and abs(correlation) >= _STRONG_CORRELATION and settings.ranking != "length":
        message = "%s mostly prefers %s responses (rank correlation %+.2f). Compare it with curate.rank_by=length."
        note(message, settings.ranking, "long" if correlation > 0 else "short", correlation)
    return {
        "by": settings.ranking,
        "prefer": settings.direction,
        "rows": len(rows),
        "questions": len(groups) if grouped else None,
        "length_correlation": correlation,
    }


def length_correlation(groups: Iterable[Sequence[Ranked]]) -> float | None:
    """Return Spearman's correlation of score and characters within the groups, or None if either is constant."""
    sums: Counter[str] = Counter()
    for group in groups:
        scores, lengths = _centred([row.score for row in group]), _centred([row.ref.characters for row in group])
        sums.update(both=scores @ lengths, scores=scores @ scores, lengths=lengths @ lengths)
    spread = math.sqrt(sums["scores"] * sums["lengths"])
    return float(sums["both"] / spread) if spread else None


def _centred(values: Sequence[float]) -> Any:
    """Return ranks from -1 to 1, in which ties share a place, so that a large group counts only by its rows."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / len(values) - 1
