"""What a judge made of many traces, and warnings where that cannot be right."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from casekit.data.scored import StepScores
from casekit.notes import note

_NEARLY_ALL = 0.98
# People fail about one step in ten, so a judge that fails this many is probably out of its depth.
_MOST = 0.6
_ENOUGH_STEPS = 10


def step_count(scores: StepScores) -> int:
    return len(next(iter(scores.values())))


def passing_steps(scores: StepScores, thresholds: Mapping[str, float]) -> dict[str, int]:
    """Count the steps that pass each aspect. With no exempt step, `StepScores.passes` holds if that is all of them."""
    return {
        aspect: sum(score is not None and score >= threshold for score in scores[aspect])
        for aspect, threshold in thresholds.items()
    }


def judged_steps(scores: StepScores) -> dict[str, int]:
    """Count the steps that have a verdict on each aspect."""
    return {aspect: len(column) - column.count(None) for aspect, column in scores.items()}


class Statistics:
    def __init__(self, thresholds: Mapping[str, float]) -> None:
        self.thresholds = thresholds
        self.traces = self.passing_traces = self.steps = self.windowed_steps = 0
        self.verdicts: Counter[str] = Counter()
        self.passes: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()

    def add(self, scores: StepScores, closing: Collection[int] = ()) -> None:
        self.traces += 1
        self.passing_traces += scores.passes(self.thresholds, closing)
        self.steps += step_count(scores)
        self.windowed_steps += len(scores.windowed)
        self.failures.update(scores.failed.values())
        self.passes.update(passing_steps(scores, self.thresholds))
        self.verdicts.update(judged_steps(scores))

    @property
    def pass_rates(self) -> dict[str, float | None]:
        """Of the steps that have a verdict."""
        return {
            aspect: self.passes[aspect] / self.verdicts[aspect] if self.verdicts[aspect] else None
            for aspect in self.thresholds
        }

    def summary(self) -> dict[str, Any]:
        return {
            "traces": self.traces,
            "steps": self.steps,
            "passing_traces": self.passing_traces,
            "pass_rates": self.pass_rates,
            "windowed_steps": self.windowed_steps,
            "failed_steps": self.failures.total(),
        }

    def warn_of_pass_rates(self, where: str = "") -> None:
        for aspect, rate in self.pass_rates.items():
            if rate is not None and self.verdicts[aspect] >= _ENOUGH_STEPS and (habit := _suspect_behaviour(rate)):
                note(
                    "The judge %s on %s (%.1f%% pass at a threshold of %.2g%s), so it may not be judging these "
                    "traces well. Test it with `casekit check`, or set curate.threshold=auto to fit the threshold.",
                    habit,
                    aspect,
                    100 * rate,
                    self.thresholds[aspect],
                    where,
                )

    def warn(self) -> None:
        self.warn_of_pass_rates()
        self.warn_of_gaps()
        if self.traces and not self.steps:
            note("No trace has a step to judge. Check data.part.")

    def warn_of_gaps(self) -> None:
        """Note the steps that were judged in part of their context, or not at all."""
        if self.windowed_steps:
            note(
                "%d of %d steps were judged without some earlier ones, as the traces exceed the judge's context.",
                self.windowed_steps,
                self.steps,
            )
        for reason, steps in self.failures.most_common(3):
            note("%d of %d steps have no verdict, and neither pass nor fail: %s.", steps, self.steps, reason)


def _suspect_behaviour(pass_rate: float) -> str | None:
    if max(pass_rate, 1 - pass_rate) >= _NEARLY_ALL:
        return f"{'passes' if pass_rate > 0.5 else 'fails'} nearly every step"
    return "fails most steps" if 1 - pass_rate >= _MOST else None
