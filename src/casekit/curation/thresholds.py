"""Which steps fail: those under a threshold, or a fraction of the lowest."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Protocol, Self

import numpy as np
import xxhash
from pydantic import BeforeValidator, Field, model_validator

from casekit.curation.decision import StepDecision
from casekit.curation.episodes.answer import answer_steps
from casekit.data.scored import ScoredTrace, StepScores
from casekit.errors import CasekitError
from casekit.judge.judge import Judge
from casekit.settings import Location, Settings, as_list, suggest

Probability = Annotated[float, Field(ge=0, le=1)]


class ThresholdSettings(Settings):
    threshold: Probability | dict[str, Probability] | Literal["auto"] | None = None
    """The score at which a step passes: one number, one for each aspect, or `auto`. The default is `auto` for a chat
    model, and for other judges their own or 0.5."""
    max_false_alarms: Probability = 0.1
    """With `threshold=auto` and no labels, the largest fraction of your data's steps that may fail each aspect."""
    labels: Location | None = None
    """A file of labelled steps. Its labels override the judge's verdicts, and `threshold=auto` is fitted to them."""
    drop_fraction: Probability | None = None
    """Instead of using a threshold, fail this fraction of all steps, lowest scores first."""
    aspects: Annotated[Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(as_list)] = None
    """The aspects that a step must pass; by default all that the judge scores."""

    @model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.threshold not in (None, "auto") and self.drop_fraction is not None:
            raise ValueError("threshold and drop_fraction both say which steps fail. Set one of them to null.")
        return self

    def has_threshold(self, aspect: str) -> bool:
        """Whether the user gave the aspect a number."""
        return aspect in self.threshold if isinstance(self.threshold, dict) else isinstance(self.threshold, float)


def _failing(step: int, aspect: str, score: float) -> StepDecision:
    return StepDecision(step, f"fails {aspect}", aspect, score)


class Rule(Protocol):
    def failing(self, key: str, scores: StepScores) -> list[StepDecision]:
        """Return the steps of a trace that are known to fail, in order, each under its worst aspect."""


def thresholds_of(settings: ThresholdSettings, judge: Judge) -> dict[str, float]:
    """Return the aspects that count, each with the score at which a step passes; under `auto`, the judge's own."""
    given = settings.threshold if isinstance(settings.threshold, dict) else {}
    aspects = settings.aspects or judge.aspects
    for key, names, known in (("aspects", aspects, judge.aspects), ("threshold", given, aspects)):
        for name in names:
            if name not in known:
                raise CasekitError(f"curate.{key} names {name!r}, which is not being judged. {suggest(name, known)}")
    common = settings.threshold if isinstance(settings.threshold, float) else None
    return {aspect: given.get(aspect, judge.thresholds[aspect] if common is None else common) for aspect in aspects}


@dataclass(frozen=True)
class Threshold:
    thresholds: Mapping[str, float]
    labels: Mapping[str, Mapping[tuple[str, int], float]] = field(default_factory=dict)
    """The user's, as `Corrections` has them. A label of 0 fails even at a threshold that no score can."""

    def failing(self, key: str, scores: StepScores) -> list[StepDecision]:
        worst, labels = dict[int, tuple[str, float]](), self.labels.get(key, {})
        for aspect, threshold in self.thresholds.items():
            for step, score in enumerate(scores[aspect]):
                if score is None:
                    continue
                fails = score < threshold or (score == 0 and (aspect, step) in labels)
                if fails and (step not in worst or score < worst[step][1]):
                    worst[step] = aspect, score
        return [_failing(step, *worst[step]) for step in sorted(worst)]


def final_answer_steps(trace: ScoredTrace) -> set[int]:
    """Return the steps that are never pruned: the response's last, its last to state the answer, and boxed results."""
    if trace.trace.turns:
        # A wrong last turn is masked like any other, as the turns before it still teach something.
        return set()
    # Thinking holds the final answer only where no write-up follows it.
    written_up = bool(trace.trace.attempt.strip())
    steps = range(trace.thinking_steps, len(trace.steps)) if written_up else range(trace.thinking_steps)
    return answer_steps(trace.trace.question, trace.steps, steps, every_box=written_up)


def refuse_wrecking(traces: Iterable[ScoredTrace], thresholds: Mapping[str, float]) -> None:
    """Raise if these thresholds, which the user did not choose, fail most of the text that is judged."""
    rows = failed = total = 0
    for trace in traces:
        failing = {each.step for each in Threshold(thresholds).failing(trace.key, trace.scores)}
        failed += sum(len(trace.steps[step]) for step in failing - final_answer_steps(trace) - trace.untrained)
        rows, total = rows + 1, total + sum(_sizes(trace, len))
    if 2 * failed > total:
        used = ", ".join(f"{threshold:.3g} on {aspect}" for aspect, threshold in thresholds.items())
        raise CasekitError(
            f"At a threshold of {used}, the judge fails {failed / total:.0%} of the text in {rows:,} of your traces, "
            "which would wreck the dataset. Test the judge with `casekit check`. Then set curate.threshold to auto, or "
            "to a number, which is obeyed; or set curate.drop_fraction. For long thinking, use curate.strategy=shorten."
        )


@dataclass(frozen=True)
class LowestFraction:
    """Ranks steps by their lowest aspect. Scores can tie, so ties go by a hash of the content, not by row order."""

    aspects: list[str]
    last_to_fail: tuple[float, int]

    @classmethod
    def of(
        cls, fraction: float, aspects: list[str], traces: Iterable[ScoredTrace], tokens: Callable[[str], int] | None
    ) -> "LowestFraction":
        """Fail this fraction of the steps, or of the `tokens`. Those of a final answer stay, and so do not count."""
        lowest, ties, sizes, total = array("d"), array("I"), array("I"), 0
        for trace in traces:
            size = _sizes(trace, tokens or (lambda step: 1))
            spared = trace.untrained | (final_answer_steps(trace) if tokens else set())
            total, key = total + sum(size), trace.key
            for step, score, _ in _lowest_aspects(aspects, trace.scores):
                if step not in spared:
                    lowest.append(score)
                    ties.append(_tie_breaker(key, step))
                    sizes.append(size[step])
        if not (lowest and (wanted := fraction * total if tokens else round(fraction * len(lowest)))):
            return cls(aspects, (-1.0, 0))
        order = np.lexsort((ties, lowest))
        last = order[min(len(order) - 1, int(np.searchsorted(np.cumsum(np.asarray(sizes)[order]), wanted)))]
        return cls(aspects, (lowest[last], ties[last]))

    def failing(self, key: str, scores: StepScores) -> list[StepDecision]:
        return [
            _failing(step, aspect, score)
            for step, score, aspect in _lowest_aspects(self.aspects, scores)
            if (score, _tie_breaker(key, step)) <= self.last_to_fail
        ]


def _sizes(trace: ScoredTrace, size: Callable[[str], int]) -> list[int]:
    untrained = trace.untrained
    return [0 if step in untrained else size(text) for step, text in enumerate(trace.steps)]


def _lowest_aspects(aspects: list[str], scores: StepScores) -> Iterator[tuple[int, float, str]]:
    for step, row in enumerate(zip(*(scores[aspect] for aspect in aspects), strict=True)):
        known = [score for score in row if score is not None]
        if len(known) == len(row):
            yield step, min(known), aspects[known.index(min(known))]


def _tie_breaker(key: str, step: int) -> int:
    return xxhash.xxh32_intdigest(key.encode(), seed=step)
