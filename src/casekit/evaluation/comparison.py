"""Did curation help? Which arms are compared, on what, and the reasons to doubt each difference."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from casekit.evaluation.measures import HELD_OUT, HELD_OUT_LOSS, Comparison, measure_of, sentence, trades
from casekit.evaluation.metrics import costs, solutions_passing
from casekit.evaluation.missing import Metrics, unanswered, unfinished, why_void
from casekit.evaluation.samples import Sample, by_benchmark
from casekit.runs.files import read_table
from casekit.runs.records import RANK, Role
from casekit.stats import Difference, paired_difference, question_means

ByQuestion = dict[str, float]


@dataclass(frozen=True)
class NamedJudge:
    name: str
    hash: str | None = None
    """Of all that decides its verdicts, where the record has it."""

    def is_like(self, other: "NamedJudge | None") -> bool:
        """Whether the two give the same verdicts. One name may stand for two servers, prompts or revisions."""
        return other is not None and (self.hash == other.hash if self.hash and other.hash else self.name == other.name)

    def shares_model(self, other: "NamedJudge | None") -> bool:
        return other is not None and (self.name == other.name or self.is_like(other))


@dataclass
class Measured:
    """An arm as it is compared: each run's value on each question, and which judges had a hand in it."""

    name: str
    values: dict[tuple[str, str], list[ByQuestion]] = field(default_factory=dict)
    """For a benchmark and a measure, an entry for each seed."""
    model: str | None = None
    trained: bool = False
    role: Role | None = None
    curated_by: NamedJudge | None = None
    scored_by: NamedJudge | None = None
    rated_by: NamedJudge | None = None
    judge_fitted_on: Sequence[str] = ()
    held_out_seen: int = 0
    source: tuple[str, str] | None = None
    """Hashes of its `data` keys, and of the traces that they gave when it was curated."""
    models: Set[str] = frozenset()
    """The key of each seed's trained model."""
    grading: tuple[int, str | None] | None = None
    """The version of the rules, and the grader."""
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `train` and `evaluate` keys that its results were made with."""
    decontaminated: bool = True
    trained_on: dict[str, set[str]] = field(default_factory=dict)
    """For each benchmark, the questions that the training rows of any seed hold."""
    golds: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each benchmark, each question's gold answer."""
    metrics: Mapping[str, Metrics] = field(default_factory=dict)
    """For each benchmark, pooled over the seeds."""

    def add_samples(self, samples: Sequence[Sample]) -> None:
        """Add the samples of one seed."""
        for benchmark, some in by_benchmark(samples).items():
            self.golds[benchmark] = {sample.question_id: sample.gold for sample in some}
            for measure, means in _measures(some):
                self.values.setdefault((benchmark, measure), []).append(means)

    def add_held_out(self, file: Path) -> ByQuestion:
        rows = read_table(file).to_pylist()
        losses = question_means((row["question"], row["loss"]) for row in rows)
        self.values.setdefault((HELD_OUT, HELD_OUT_LOSS), []).append(losses)
        self.held_out_seen = max(self.held_out_seen, len({row["question"] for row in rows if row["trained_on"]}))
        return losses


def _measures(samples: Sequence[Sample]) -> Iterator[tuple[str, ByQuestion]]:
    yield "accuracy", question_means((sample.question_id, sample.correct) for sample in samples)
    for measure, values in costs(samples).items():
        yield measure, question_means(values)
    for aspect in samples[0].passing_steps or ():
        yield aspect, question_means(solutions_passing(samples, aspect))


_NONE_SHARED = "no question that neither was trained on is asked of both in the same words."


def compare(arms: Sequence[Measured]) -> dict[str, Any]:
    comparisons, not_compared, notes = [], [], list(_notes(arms))
    for arm, against in _pairs(arms):
        if arm.models and arm.models == against.models:
            notes.append(f"{arm.name} and {against.name} were trained on the same tokens, and are the same model.")
        refused: dict[str, list[tuple[str, str]]] = {}
        for key in _shared_measures(arm, against):
            if cause := unlike(arm, against, *key) or _void(arm, against, *key):
                refused.setdefault(cause, []).append(key)
            elif found := _compare_on(arm, against, *key):
                comparisons.append(found)
            else:
                refused.setdefault(_NONE_SHARED, []).append(key)
        for cause, keys in refused.items():
            what = listed(list(dict.fromkeys(measure_of(measure).name for _, measure in keys)))
            notes.append(f"{arm.name} and {against.name} are not compared in {what}, as {cause}")
            pair = {"arm": arm.name, "against": against.name, "sentence": notes[-1]}
            not_compared += [{**pair, "benchmark": name, "measure": measure} for name, measure in keys]
    tested = sorted((found for found in comparisons if found["p"] is not None), key=lambda found: found["p"])
    stands = True
    for rank, found in enumerate(tested):
        # Holm's method.
        stands &= found["p"] < 0.05 / (len(tested) - rank)
        if found["differs"] and not stands:
            found["warnings"].append(
                f"Among {len(tested)} comparisons, a difference this weak may be chance: it fails Holm's correction."
            )
    said = {"trades": list(trades(comparisons)), "notes": list(dict.fromkeys(notes))}
    return {"comparisons": comparisons, "not_compared": not_compared, **said}


def _shared_measures(arm: Measured, against: Measured) -> list[tuple[str, str]]:
    """Return each benchmark and measure that both arms have. Length is in characters only if it is not in tokens."""
    shared = [key for key in arm.values if key in against.values]
    return [(name, measure) for name, measure in shared if measure != "characters" or (name, "tokens") not in shared]


def unlike(arm: Measured, against: Measured, benchmark: str, measure: str) -> str | None:
    """Say why a difference between two arms would not be their own, if it would not."""
    if arm.source and against.source and arm.source[0] == against.source[0] and arm.source != against.source:
        return "they were curated from different versions of the same source. Run both again."
    if benchmark == HELD_OUT:
        return None
    if arm.grading != against.grading:
        return "their responses were graded by different rules. Evaluate both again, with the same grader."
    ours, theirs = (side.golds.get(benchmark, {}) for side in (arm, against))
    if any(theirs.get(question, gold) != gold for question, gold in ours.items()):
        return f"their gold answers on {benchmark} differ. Evaluate both again."
    if ours and _seen(arm, against, benchmark) >= ours.keys():
        return f"every question of {benchmark} was in the training data. `casekit run` trains without them."
    if measure_of(measure).kind == "aspect" and arm.scored_by and not arm.scored_by.is_like(against.scored_by):
        return "they were scored by different judges. Evaluate both again with one judge and --force."
    return None


def _seen(arm: Measured, against: Measured, benchmark: str) -> set[str]:
    """Return the questions that slipped into training, as when a benchmark is added later. They prove nothing."""
    return {each for side in (arm, against) if side.decontaminated for each in side.trained_on.get(benchmark, ())}


def _void(arm: Measured, against: Measured, benchmark: str, measure: str) -> str | None:
    sides = (side for side in (arm, against) if benchmark in side.metrics and measure_of(measure).kind != "cost")
    return next(
        filter(None, (why_void(each.name, benchmark, measure, each.metrics[benchmark]) for each in sides)), None
    )


def _pairs(arms: Sequence[Measured]) -> Iterator[tuple[Measured, Measured]]:
    """Pair each curated arm with its controls, and with the earlier arms of its own rank.

    If no judge curated an arm, each is also compared with the first arm of its model, or else with the first arm.
    """
    ranks, pairs = [RANK[arm.role] for arm in arms], set[tuple[int, int]]()
    for place, arm in enumerate(arms[1:], 1) if RANK["judged"] not in ranks else ():
        pairs.add((place, next((at for at in range(place) if arm.model and arms[at].model == arm.model), 0)))
    for place, at in permutations(range(len(arms)), 2):
        if (ranks[at] < ranks[place] or (0 < ranks[at] == ranks[place] and at < place)) and (at, place) not in pairs:
            pairs.add((place, at))
    return ((arms[place], arms[at]) for place, at in sorted(pairs))


def _compare_on(arm: Measured, against: Measured, benchmark: str, measure: str) -> Comparison | None:
    ours, theirs = arm.values[benchmark, measure], against.values[benchmark, measure]
    asked = [set(run) for run in (*ours, *theirs)]
    seen = _seen(arm, against, benchmark)
    if not (shared := sorted(set.intersection(*asked) - seen)):
        return None
    tables = [np.array([[run[question] for question in shared] for run in side]) for side in (ours, theirs)]
    difference = paired_difference(tables[0], tables[1], fractions=measure_of(measure).unit == "points")
    warnings = [*_warnings(arm, benchmark, measure, len(ours)), *_warnings(against, benchmark, measure, len(theirs))]
    if seen:
        warnings.append(f"{len(seen):,} questions of {benchmark} are left out, as an arm was trained on them.")
    if unshared := len(set.union(*asked) - seen) - len(shared):
        warnings.append(f"{unshared:,} questions are left out, as not every run has a result for them.")
    if arm.trained and against.trained and RANK[arm.role] != RANK[against.role]:
        warnings += _confounds(arm, against)
    if difference.differs and benchmark in arm.metrics and measure_of(measure).kind != "cost":
        warnings += _cut_off_more(arm, against, benchmark, difference)
    found = {
        "arm": arm.name,
        "against": against.name,
        "benchmark": benchmark,
        "measure": measure,
        "questions": len(shared),
        "seeds": [len(ours), len(theirs)],
        "means": [float(table.mean()) for table in tables],
        **asdict(difference),
        "differs": difference.differs,
    }
    return found | {"sentence": sentence(found), "warnings": list(dict.fromkeys(warnings))}


def _cut_off_more(arm: Measured, against: Measured, benchmark: str, difference: Difference) -> Iterator[str]:
    """Warn if the worse arm's surplus of responses that were cut off before an answer could close the gap."""
    better, worse = (arm, against) if difference.value > 0 else (against, arm)
    fewer, more = (
        side.metrics[benchmark]["outcomes"]["cut_off"] / side.metrics[benchmark]["responses"]
        for side in (better, worse)
    )
    if more - fewer >= min(abs(difference.low or 0), abs(difference.high or 0)):
        yield f"{unfinished(worse.name, benchmark, worse.metrics[benchmark])} That alone may explain the difference."


def _confounds(arm: Measured, against: Measured) -> Iterator[str]:
    """Name the keys besides the data in which a curated arm and its control differ."""
    for section, ours in arm.settings.items():
        theirs = against.settings.get(section, ours)
        if keys := [f"{section}.{key}" for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]:
            yield f"{arm.name} and {against.name} also differ in {listed(keys)}, which may be the cause."


def _warnings(arm: Measured, benchmark: str, measure: str, seeds: int) -> Iterator[str]:
    if arm.trained and seeds == 1:
        yield (
            "With one seed for an arm, the interval leaves out the variation between training runs: it compares two "
            "models, not two datasets. Set seeds=0,1,2."
        )
    if measure_of(measure).kind == "cost":
        return
    if not arm.decontaminated and measure != HELD_OUT_LOSS:
        count = f": it was trained on {len(seen):,} of them" if (seen := arm.trained_on.get(benchmark)) else ""
        yield f"Decontamination was off, so the data of {arm.name} may hold questions of {benchmark}{count}."
    if measure == "accuracy" and arm.metrics.get(benchmark, {}).get("accuracy_is_lower_bound"):
        yield unanswered(arm.name, benchmark, arm.metrics[benchmark])
    if measure == HELD_OUT_LOSS:
        if arm.held_out_seen:
            yield f"{arm.name} was trained on {arm.held_out_seen:,} of the held-out questions."
    elif measure != "accuracy":
        if arm.curated_by and arm.curated_by.shares_model(arm.scored_by):
            yield (
                f"The judge that chose the data of {arm.name} also scored the result, so a gain may only reflect "
                "that judge's preferences. Set evaluate.judge.model to a different judge."
            )
        if benchmark in arm.judge_fitted_on:
            yield f"The judge was fitted on solutions to questions of {benchmark}."


def _notes(arms: Sequence[Measured]) -> Iterator[str]:
    for arm in arms:
        if arm.curated_by and arm.curated_by.shares_model(arm.rated_by):
            yield (
                f"The judge that chose the data of {arm.name} also gave its Filtered Reasoning Score. "
                "Set evaluate.frs.judge.model to a different judge."
            )


def listed(clauses: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
