"""The answer to "did curation help?", in plain sentences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from casekit.evaluation.comparison import listed
from casekit.evaluation.measures import HELD_OUT_LOSS, measure_of
from casekit.evaluation.missing import unfinished
from casekit.report.formatting import counted
from casekit.runs.current import ArmResults
from casekit.runs.reader import StoredCuration
from casekit.runs.records import RANK

Comparison = Mapping[str, Any]
Metrics = Mapping[str, Any]
"""Each arm's pooled results."""

# A smaller share of unfinished responses is left to the table of results.
_MENTIONED = 0.05


@dataclass(frozen=True)
class Answer:
    headline: str
    tone: Literal["better", "worse", "level", "unknown"]
    explanation: str
    comparisons: Sequence[Comparison] = field(default_factory=list)
    """Those that it rests on."""
    basis: str = ""
    trade: str = ""
    """What accuracy the first curated arm has at what cost, against the least curated of its controls."""

    @property
    def by_pair(self) -> dict[tuple[str, str], dict[str, list[Comparison]]]:
        """For an arm and the one that it is against, the comparisons under what became of the first."""
        pairs: dict[tuple[str, str], dict[str, list[Comparison]]] = {}
        for each in self.comparisons:
            direction = "did better" if measure_of(each["measure"]).better * each["value"] > 0 else "did worse"
            outcome = direction if each["differs"] else "showed no detectable difference"
            pairs.setdefault((each["arm"], each["against"]), {}).setdefault(outcome, []).append(each)
        return pairs


def answer(arms: Sequence[ArmResults], summary: Mapping[str, Any]) -> Answer:
    """Answer from accuracy and held-out loss, and if those do not firmly differ, from what the responses cost.

    A judge's aspects have no say, as they would favour the data that it chose.
    """
    by_name, comparisons, metrics = {arm.name: arm for arm in arms}, summary["comparisons"], summary["arms"]

    def is_own_control(arm: ArmResults, of: ArmResults) -> bool:
        """A control of another source counts, as s1K does for a selection, unless it is there for that source's arm."""
        owners = (_source(each) for each in arms if _is_control(arm, of=each))
        return _is_control(arm, of) and (_source(arm) == _source(of) or _source(arm) not in owners)

    def side(each: Comparison) -> int:
        """Return 1 for a curated arm against its control, -1 for the reverse, and 0 for any other pair."""
        ours, theirs = by_name[each["arm"]], by_name[each["against"]]
        return is_own_control(theirs, of=ours) - is_own_control(ours, of=theirs)

    def of_kind(kind: str, some: Iterable[Comparison]) -> list[Comparison]:
        return [each for each in some if side(each) and measure_of(each["measure"]).kind == kind]

    refused = of_kind("result", (each for pooled in metrics.values() for each in pooled["not_compared"]))
    reasons = " ".join(dict.fromkeys(each["sentence"] for each in refused))
    results = of_kind("result", comparisons)
    costs = [each for each in of_kind("cost", comparisons) if each["differs"]]
    # A cost has a say only where the evidence for it is firmer than that for any result.
    firmest = max(map(_firmness, results), default=0)
    deciding = results + [each for each in costs if _firmness(each) > firmest]
    if not deciding:
        return Answer("This run cannot say.", "unknown", reasons or _what_is_missing(arms, comparisons))
    leads = [(each, side(each) * measure_of(each["measure"]).better * each["value"]) for each in deciding]
    found = _weigh(leads, complete=not reasons)
    trades = sorted(filter(side, summary["trades"]), key=lambda each: RANK[by_name[each["against"]].role])
    return replace(
        found,
        comparisons=[*found.comparisons, *(each for each in costs if each not in deciding)],
        basis=f"{_basis(metrics, found.comparisons)} {reasons}".strip(),
        trade=trades[0]["sentence"] if trades else "",
    )


def _firmness(comparison: Comparison) -> int:
    return 0 if not comparison["differs"] else 1 if comparison["warnings"] else 2


def _weigh(found: Sequence[tuple[Comparison, float]], complete: bool) -> Answer:
    """Answer from comparisons, each with the curated arm's lead. Unless `complete`, some were refused."""
    better = sum(each["differs"] and gain > 0 for each, gain in found)
    worse = sum(each["differs"] and gain < 0 for each, gain in found)
    rested_on = sorted((each for each, _ in found), key=lambda each: not each["differs"])
    if not better and not worse:
        explanation = "Curation may still have an effect that is too small for this run to detect."
        return Answer("No detectable difference.", "level", explanation, rested_on)

    counts = {"did better": better, "did worse": worse, "showed no detectable difference": len(found) - better - worse}
    clauses = [f"{what} in {count}" for what, count in counts.items() if count]
    explanation = f"Of {len(found)} comparisons with a control, curated data {listed(clauses)}."
    if len(found) == 1:
        explanation = f"In the one comparison with a control, curated data did {'better' if better else 'worse'}."
    kinds = {measure_of(each["measure"]).kind for each, _ in found if each["differs"]}
    # Only the costs that differ are here, so a count would flatter.
    if "cost" in kinds:
        explanation = "The clearest difference from a control is in length, unfinished responses or loops."
    if better and worse:
        return Answer("The evidence is mixed.", "level", explanation, rested_on)
    # Such as a single seed, or one weak difference among many.
    if not complete or all(each["warnings"] for each, _ in found if each["differs"]):
        headline = "Perhaps." if better else "It may have done harm."
        return Answer(headline, "level", f"{explanation} That is not yet firm, for the reasons below.", rested_on)
    if worse and kinds == {"cost"}:
        return Answer("It costs more.", "level", explanation, rested_on)
    if worse:
        return Answer("No: it did harm.", "worse", explanation, rested_on)
    return Answer("Yes." if better == len(found) else "In part.", "better", explanation, rested_on)


def what_was_done(curation: StoredCuration) -> str:
    """Say what a curation did. No verb comes first, as it would read oddly after an arm that is called "none"."""
    summary = curation.summary
    share = "All" if summary.rows_out == summary.rows_in else f"{summary.rows_out:,} of"
    done = f"{share} {counted(summary.rows_in, 'row')} kept"
    if summary.changes_steps:
        verb = "masked" if summary.steps_masked else "pruned" if summary.episodes is None else "removed"
        return f"{done}, and {summary.share_of_tokens_pruned:.1%} of their tokens {verb}"
    if summary.changes_rows:
        lengths = f"{summary.mean_characters_out:,.0f} characters against the pool's {summary.mean_characters_in:,.0f}"
        return f"{done}, with on average {lengths}"
    return done


def _basis(metrics: Metrics, comparisons: Sequence[Comparison]) -> str:
    """Say how many questions the answer rests on, and how many responses did not finish where no warning does."""
    sizes = {
        "held-out" if each["measure"] == HELD_OUT_LOSS else each["benchmark"]: each["questions"] for each in comparisons
    }
    asked = [
        counted(size, "held-out question") if name == "held-out" else f"{counted(size, 'question')} of {name}"
        for name, size in sizes.items()
    ]
    sentences = dict.fromkeys(
        unfinished(arm, each["benchmark"], found)
        for each in comparisons
        for arm in (each["arm"], each["against"])
        if (found := metrics[arm]["benchmarks"].get(each["benchmark"]))
        and found["truncated"] >= _MENTIONED * found["responses"]
    )
    warned = " ".join(warning for each in comparisons for warning in each["warnings"])
    return " ".join([f"This rests on {listed(asked)}.", *(each for each in sentences if each not in warned)])


def _is_control(arm: ArmResults, of: ArmResults) -> bool:
    return arm.student is not None and arm.student == of.student and arm.can_control(of)


def _source(arm: ArmResults) -> str | None:
    if arm.curation:
        return arm.curation.record.source.version
    return next((record.dataset_fingerprint for record in arm.training.values()), None)


def _what_is_missing(arms: Sequence[ArmResults], comparisons: Sequence[Comparison]) -> str:
    if any(arm.out_of_date for arm in arms):
        return "Some of its results are out of date, and are left out."
    if not any(arm.curation for arm in arms):
        return "This run curated no set." + (" The comparisons below are between models." if comparisons else "")
    if not any(arm.training for arm in arms):
        return "No model has been trained on the curated data."
    return (
        "To find out, fine-tune the same model on a curated set and on a control (strategy none or random), and "
        "evaluate both. This run has no such pair of results."
    )
