"""Stored results pooled over the seeds of each arm, and compared between arms."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from casekit.errors import CasekitError
from casekit.evaluation.comparison import Measured, NamedJudge, compare, unlike
from casekit.evaluation.metrics import as_json, benchmark_metrics
from casekit.evaluation.missing import why_void
from casekit.evaluation.rankings import rankings
from casekit.evaluation.samples import Sample, read_samples
from casekit.evaluation.settings import FrsSettings
from casekit.runs.current import ArmResults, Expectation, read_arms
from casekit.runs.folder import Trial
from casekit.runs.keys import fingerprint
from casekit.runs.records import EvaluationRecord, judge_hash
from casekit.stats import length


def summarise(trials: Sequence[Trial], expected: Expectation | None = None, as_stored: bool = False) -> dict[str, Any]:
    """Pool and compare the current results of these trials, and name those that are out of date.

    With `as_stored`, an arm that is out of date has its own metrics all the same, but is compared with none.
    """
    read = read_arms(trials, expected, as_stored)
    pooled: dict[str, Any] = {}
    measured, samples = [], {}
    for stored in (each for each in read if each.results or each.held_out):
        arm = _curated_and_trained(stored)
        pooled[arm.name], own_samples = _evaluated(arm, stored)
        pooled[arm.name] |= {
            **_held_out_loss(arm, stored),
            "notes": list(dict.fromkeys(text for record in stored.results.values() for text in record.notes)),
            "trained_on": {name: len(ids) for name, ids in arm.trained_on.items()},
        }
        if not (as_stored and stored.out_of_date):
            measured.append(arm)
            samples[arm.name] = own_samples
    compared = compare(measured)
    refused = compared.pop("not_compared")
    for name, entry in pooled.items():
        entry["not_compared"] = [each for each in refused if each["arm"] == name]
    percents, unranked = _rankable(measured)
    compared["notes"] += unranked
    left_out = [entry for stored in read for entry in stored.left_out]
    return as_json({"arms": pooled, "out_of_date": left_out, **compared, **rankings(samples, percents)})


def _curated_and_trained(stored: ArmResults) -> Measured:
    """Describe how an arm was made, as yet without its results."""
    record = stored.curation.record if stored.curation else None
    trained = [("train", each.deciding) for each in stored.training.values()]
    return Measured(
        stored.name,
        trained=bool(stored.training),
        role=stored.role,
        source=(fingerprint(record.settings.data), record.source.version) if record else None,
        models={each.tokens_key for each in stored.training.values() if each.tokens_key},
        settings=dict([*trained, *(("evaluate", each.settings) for each in stored.results.values())]),
    )


def _evaluated(arm: Measured, stored: ArmResults) -> tuple[dict[str, Any], list[Sample]]:
    """Return an arm's pooled metrics and its samples, and add them to `arm`."""
    if not (records := list(stored.results.values())):
        nothing: dict[str, Any] = {"settings": {}, "gated": [], "judge_fitted_on": [], "benchmarks": {}}
        return {"seeds": list(stored.held_out), "model": str(stored.trials[0].model), **nothing}, []
    samples: list[Sample] = []
    for trial in (trial for trial in stored.trials if trial.seed in stored.results):
        arm.add_samples(own := read_samples(trial.samples))
        samples += own
    pooled, first = _pooled(arm.name, records, samples), records[0]
    arm.model, arm.judge_fitted_on, arm.metrics = first.model, first.judge_fitted_on, pooled["benchmarks"]
    arm.grading = (first.grading, first.settings["grader"])
    arm.scored_by = first.settings["judge"] and NamedJudge(first.settings["judge"], first.judge)
    arm.rated_by = first.settings["frs_judge"] and NamedJudge(first.settings["frs_judge"], first.rater)
    if stored.curation and stored.role == "judged" and (name := stored.curation.record.chosen_by):
        judge = stored.curation.record.settings.judge
        arm.curated_by = NamedJudge(name, judge_hash(judge.fingerprint, first.settings.get("part")) if judge else None)
    for record in records:
        arm.decontaminated &= record.decontaminated
        for benchmark, questions in record.trained_on.items():
            arm.trained_on.setdefault(benchmark, set()).update(questions)
    return pooled, samples


def _held_out_loss(arm: Measured, stored: ArmResults) -> dict[str, Any]:
    """Return an arm's pooled loss if it has one, and add it to `arm`."""
    if not (losses := {str(seed): arm.add_held_out(file) for seed, file in stored.held_out.items()}):
        return {}
    pooled = length(pair for each in losses.values() for pair in each.items())
    return {"held_out_loss": {**vars(pooled), "by_seed": {seed: fmean(each.values()) for seed, each in losses.items()}}}


def _rankable(arms: Sequence[Measured]) -> tuple[dict[str, int], list[str]]:
    """Return the `top_percent` of each arm that can be ranked by FRS, and a note on each that has FRS and cannot."""
    rated = [(arm, frs["top_percent"]) for arm in arms if (frs := arm.settings.get("evaluate", {}).get("frs"))]
    percents, notes = {}, []
    for arm, percent in rated if len(rated) > 1 else ():
        first = next((each for each, _ in rated if each.name in percents), arm)
        causes = [why_void(arm.name, benchmark, "frs", each) for benchmark, each in arm.metrics.items()]
        differences = [unlike(arm, first, benchmark, "accuracy") for benchmark in arm.metrics]
        differences += ["they were rated by different judges."] * bool(
            arm.rated_by and not arm.rated_by.is_like(first.rated_by)
        )
        # Only the most confident traces were rated, so FRS cannot be worked out again on the shared questions.
        asked = ((own.keys(), first.golds.get(name, own).keys()) for name, own in arm.golds.items())
        differences += ["they answered different questions."] * any(ours != theirs for ours, theirs in asked)
        causes += ["it was trained on some of the questions."] * (arm.decontaminated and any(arm.trained_on.values()))
        causes += [each if first is arm else f"it is unlike {first.name}: {each}" for each in differences if each]
        if cause := next(filter(None, causes), None):
            notes.append(f"{arm.name} is not ranked by FRS, as {cause}")
        else:
            percents[arm.name] = percent
    return percents, notes


def _pooled(arm: str, results: Sequence[EvaluationRecord], samples: Sequence[Sample]) -> dict[str, Any]:
    first = results[0]
    if odd := [each.seed for each in results if each.setup != first.setup]:
        raise CasekitError(
            f"Seeds {first.seed} and {odd[0]} of {arm} were evaluated with different settings, so they cannot be "
            "pooled. Run `casekit evaluate` again for all seeds."
        )
    frs = first.settings["frs"]
    benchmarks = benchmark_metrics(samples, FrsSettings.parse(frs) if frs else None)
    for name, metrics in benchmarks.items():
        # An interval over questions does not show how far one training run is from the next.
        metrics["accuracy_by_seed"] = {str(each.seed): each.benchmarks[name]["accuracy"]["value"] for each in results}
    return {
        "seeds": [each.seed for each in results],
        **{key: getattr(first, key) for key in ("model", "settings", "gated", "judge_fitted_on")},
        "benchmarks": benchmarks,
    }
