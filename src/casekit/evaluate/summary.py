"""Stored results pooled over the seeds of each arm, and compared between arms."""

from collections.abc import Sequence
from typing import Any

from casekit.errors import CasekitError
from casekit.evaluate.comparison import differences, rankings
from casekit.evaluate.figures import as_json, benchmark_figures
from casekit.evaluate.results import results_file, samples_file
from casekit.evaluate.samples import Sample, read_samples
from casekit.evaluate.settings import FrsSettings
from casekit.evaluate.tables import tables
from casekit.runs.files import read_json
from casekit.runs.folder import Trial

__all__ = ["summarise", "tables"]


def summarise(trials: Sequence[Trial]) -> dict[str, Any]:
    """Of the trials that have results."""
    by_arm: dict[str, list[Trial]] = {}
    for trial in trials:
        if results_file(trial).exists():
            by_arm.setdefault(trial.arm, []).append(trial)
    arms: dict[str, Any] = {}
    samples: dict[str, list[Sample]] = {}
    for arm, seeds in by_arm.items():
        samples[arm] = [sample for trial in seeds for sample in read_samples(samples_file(trial))]
        arms[arm] = _pooled(arm, [read_json(results_file(trial)) for trial in seeds], samples[arm])
    percents = {arm: frs["top_percent"] for arm, pooled in arms.items() if (frs := pooled["settings"]["frs"])}
    models = {arm: pooled["model"] for arm, pooled in arms.items()}
    return as_json({"arms": arms, "differences": differences(samples, models), **rankings(samples, percents)})


def _pooled(arm: str, results: Sequence[dict[str, Any]], samples: Sequence[Sample]) -> dict[str, Any]:
    first = results[0]
    if odd := [each["seed"] for each in results if each["setup"] != first["setup"]]:
        raise CasekitError(
            f"Seeds {first['seed']} and {odd[0]} of {arm} were evaluated with different settings, so they cannot be "
            "pooled. Run `casekit evaluate` again for all seeds."
        )
    frs = first["settings"]["frs"]
    benchmarks = benchmark_figures(samples, FrsSettings.parse(frs) if frs else None)
    for name, figures in benchmarks.items():
        # An interval over questions does not show how far one training run is from the next.
        figures["accuracy_by_seed"] = {
            str(each["seed"]): each["benchmarks"][name]["accuracy"]["value"] for each in results
        }
    return {
        "seeds": [each["seed"] for each in results],
        **{key: first[key] for key in ("model", "settings", "gated", "judge_fitted_on")},
        "benchmarks": benchmarks,
    }
