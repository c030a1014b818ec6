"""The section of the page on each pool: what the judge made of it, and what curation did with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import takewhile

from casekit.curation.budget import TOO_LONG
from casekit.curation.strategies.select import LEAST_SAMPLE, NOT_PASSING, PASSES
from casekit.data.scored import ScoredTrace
from casekit.judge.store import ScoreStore
from casekit.report.behaviours import Behaviour, behaviours
from casekit.report.browser import TraceSample, choose
from casekit.report.charts import Axis, Colour, Plot, histogram, percent_axis
from casekit.report.funnel import Stage, funnel
from casekit.report.rows import RowOutcomes, RowView, StepView, drawn, step_views
from casekit.report.scores import Kept, PoolSample, score_plots, threshold_plot, threshold_table, trained_counts
from casekit.runs.current import ArmResults
from casekit.runs.provenance import redact_paths
from casekit.runs.reader import StoredCuration
from casekit.stats import Estimate

_SAMPLED_ROWS = 500


@dataclass(frozen=True)
class Passing:
    """What a selection established, of the rows that the filters left."""

    passed: int
    failed: int
    unknown: int


@dataclass(frozen=True)
class Thresholds:
    """What a sample of the pool says of other thresholds."""

    sampled: int
    stepless: int
    pool: int
    aspects: Sequence[str]
    plot: Plot
    table: Sequence[tuple[str, Kept, bool]]
    """In order of their thresholds: each one's label, what it keeps, and whether it is the one in use."""

    @classmethod
    def of(
        cls,
        sample: PoolSample,
        pool: int,
        aspects: Sequence[str],
        own: Mapping[str, float],
        colour: Colour,
        known: Passing | None = None,
    ) -> "Thresholds":
        plot, table = threshold_plot(sample, aspects, colour), threshold_table(sample, aspects)
        rows = {threshold: (f"{threshold:g}", kept, False) for threshold, kept in table.items()}
        kept = sample.kept(own) if own else None
        if kept and known and len(sample.sizes) < pool:
            least, most = known.passed / pool, 1 - known.failed / pool
            value, low, high = (min(most, max(least, each or 0)) for each in astuple(kept.rows)[:3])
            kept = replace(kept, rows=Estimate(value, low, high) if known.unknown else Estimate(least))
        if kept and len(set(own.values())) == 1:
            rows[min(own.values())] = f"{min(own.values()):.3g}", kept, True
        ordered = [rows[threshold] for threshold in sorted(rows)]
        if kept and len(set(own.values())) > 1:
            ordered.append((", ".join(f"{aspect} {each:.3g}" for aspect, each in own.items()), kept, True))
        return cls(len(sample.sizes), sample.stepless, pool, aspects, plot, ordered)


@dataclass(frozen=True)
class CuratedPool:
    arm: ArmResults
    curation: StoredCuration
    row_outcomes: RowOutcomes
    funnel: Sequence[Stage]
    embedded: TraceSample
    lengths: Plot
    scores: Sequence[Plot]
    sampled: int
    """The rows that were judged in full and are still in the store."""
    too_few: bool
    """Whether they are too few to stand for the pool."""
    passing: Passing | None
    thresholds: Thresholds | None
    surveyed: int
    """The rows of the set that `behaviours` is from."""
    behaviours: Mapping[str, Behaviour] = field(default_factory=dict)
    pool_behaviours: Mapping[str, Behaviour] = field(default_factory=dict)
    """Where whole rows were chosen."""


@dataclass(frozen=True)
class ScoredPool:
    """Scores that no finished curation has used."""

    judge: str
    traces: int
    unfinished: int
    """Of the sampled traces, those with a step that the judge never reached."""
    embedded: TraceSample
    scores: Sequence[Plot]
    thresholds: Thresholds | None


def curated_pool(arm: ArmResults, curation: StoredCuration, embedded: int) -> CuratedPool:
    row_outcomes, record, summary = RowOutcomes(curation), curation.record, curation.summary
    store = ScoreStore.open(curation.store) if curation.store else None
    stored = store.fetch(set(record.sampled)) if store else {}
    sampled = [stored[key] for key in record.sampled if key in stored]
    sampled_ids = list(dict.fromkeys(each.id for each in sampled if each.id in row_outcomes.outcomes))
    # A quarter of the room goes to the pool's random sample, from which a review draws.
    shown = choose(row_outcomes, embedded, row_outcomes.readable(), sampled_ids[: embedded // 4])
    random_rows = set(takewhile(set(shown).__contains__, sampled_ids))
    surveyed = row_outcomes.kept[:_SAMPLED_ROWS] if summary.changes_steps or record.sampled else []
    rows = row_outcomes.rows({*shown, *surveyed}, store)

    # The store has no row for a trace without steps.
    sample = _sample(sampled, len(record.sampled) - len(sampled))
    size, pool = len(sample.sizes) if sample else 0, summary.rows_after_filters
    too_few = 0 < size < min(LEAST_SAMPLE, pool)
    sample = None if too_few else sample
    own, passing, thresholds = record.thresholds or {}, _passing(curation, row_outcomes), None
    aspects = list(own or record.settings.curate.get("aspects") or curation.aspects)
    # A control's thresholds are those of the arm that it matches.
    if sample and arm.role != "control":
        thresholds = Thresholds.of(sample, pool, aspects, own, arm.place, passing)
    totals = Counter(outcome for outcome, _ in row_outcomes.outcomes.values())
    pool_behaviours = (
        behaviours([list(map(StepView, each.steps)) for each in sampled]) if sample and summary.changes_rows else {}
    )
    # Under drop_fraction or token_fraction, steps are coloured by the score at which it happened to cut.
    cut = dict.fromkeys(aspects, row_outcomes.highest_failing + 0.001) if row_outcomes.highest_failing >= 0 else {}
    trained = trained_counts(curation)
    # No threshold has a part in a shortening.
    lines = own if summary.episodes is None else {}
    return CuratedPool(
        arm=arm,
        curation=curation,
        row_outcomes=row_outcomes,
        funnel=funnel(summary, row_outcomes),
        embedded=TraceSample(
            arm.name, [rows[name] for name in shown], totals, own or cut, random_rows, arm.role == "control"
        ),
        lengths=_length_plot(curation, arm.place),
        scores=score_plots(sample.counts() if sample else {}, trained, lines, arm.place) if trained else [],
        sampled=size,
        too_few=too_few,
        passing=passing,
        thresholds=thresholds,
        surveyed=len(surveyed),
        behaviours=behaviours([rows[name].steps for name in surveyed])
        if summary.changes_steps or pool_behaviours
        else {},
        pool_behaviours={} if summary.changes_steps else pool_behaviours,
    )


def _passing(curation: StoredCuration, row_outcomes: RowOutcomes) -> Passing | None:
    if curation.summary.asked_for is None:
        return None
    dropped = row_outcomes.count("drop_row")
    passed = curation.summary.rows_out + dropped[TOO_LONG] + dropped[PASSES]
    failed = sum(dropped[reason] for reason in NOT_PASSING)
    return Passing(passed, failed, curation.summary.rows_after_filters - passed - failed)


def scored_pool(store: ScoreStore, embedded: int) -> ScoredPool | None:
    keys = drawn(store.pool_keys())
    if not keys:
        return None
    judge, own = redact_paths(store.description["model"]), store.description["thresholds"]
    stored = store.fetch(keys[: max(embedded, _SAMPLED_ROWS)])
    traces = [stored[key] for key in keys if key in stored]
    finished = [each for each in traces[:_SAMPLED_ROWS] if set(each.scores.unjudged) <= each.scores.failed.keys()]
    unfinished = len(traces[:_SAMPLED_ROWS]) - len(finished)
    # A selection that was stopped has finished the traces that pass, and left the others at their first failing step.
    sample = None if unfinished > len(finished) / 20 else _sample(finished)
    rows = [RowView(each.id, "scored", each, step_views(each)) for each in traces[:embedded]]
    return ScoredPool(
        judge,
        len(keys),
        unfinished,
        TraceSample(f"scored by {judge}", rows, {"scored": len(keys)}, own, {each.id for each in finished if sample}),
        score_plots(sample.counts(), {}, own, 0) if sample else [],
        Thresholds.of(sample, len(keys), list(own), own, 0) if sample else None,
    )


def _sample(traces: Sequence[ScoredTrace], stepless: int = 0) -> PoolSample | None:
    return PoolSample(traces, stepless) if any(trace.steps for trace in traces) else None


def _length_plot(curation: StoredCuration, colour: Colour) -> Plot:
    lengths = curation.summary.lengths
    filled = [
        place for place, counts in enumerate(zip(lengths["before"], lengths["after"], strict=True)) if any(counts)
    ]
    first, last = max(0, filled[0] - 2), min(len(lengths["before"]), filled[-1] + 3)
    edges = lengths["edges"][first : last + 1]
    series = [
        histogram("pool", "pool", edges, lengths["before"][first:last]),
        histogram("set", colour, edges, lengths["after"][first:last]),
    ]
    axis = Axis.logarithmic("characters in a response", edges[0], edges[-1])
    return Plot("Length", axis, percent_axis("of the rows", series), series)
