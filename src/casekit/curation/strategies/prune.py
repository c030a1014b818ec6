"""Step-level filtering: prune failing steps, or mask them out of the loss."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from casekit.curation.budget import BudgetSettings, too_long
from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision, Drop, Keep, StepDecision
from casekit.curation.episodes.outline import Outline
from casekit.curation.strategy import Strategy
from casekit.curation.thresholds import LowestFraction, Rule, Threshold, ThresholdSettings, final_answer_steps
from casekit.data.scored import ScoredTrace
from casekit.notes import note

# Finding what steps refer to takes ten times as long as all the rest of pruning, so a large set's count is scaled.
_OUTLINED_ROWS = 200


class PruneSettings(BudgetSettings, ThresholdSettings):
    spare_used: bool | None = None
    """Keep a failing step if a later step seems to use it. By default `prune` does, and `mask`, under which the step
    stays readable, does not."""


class Prune(Strategy[PruneSettings]):
    """Drop failing steps."""

    name, Settings = "prune", PruneSettings
    uses_scores = prunes = True
    for_conversations: str | None = "mask"

    def __init__(self, settings: PruneSettings) -> None:
        self.counts_tokens = settings.token_fraction is not None
        if self.counts_tokens and (settings.threshold not in (None, "auto") or settings.drop_fraction is not None):
            other = "threshold" if settings.drop_fraction is None else "drop_fraction"
            raise ValueError(f"token_fraction and {other} both say which steps fail. Set one of them to null.")
        self.uses_thresholds = not self.counts_tokens and settings.drop_fraction is None
        spares = self.prunes if settings.spare_used is None else settings.spare_used
        self.settings = settings.model_copy(update={"spare_used": spares})

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        changed, used, found = 0, 0, list[int]()
        for decision in self.pruned(traces):
            if isinstance(decision, Keep):
                used += sum(each.step not in final_answer_steps(decision.trace) for each in decision.spared)
            if isinstance(decision, Keep) and decision.pruned:
                changed += 1
                if not self.settings.spare_used and len(found) < _OUTLINED_ROWS:
                    found.append(len(_outline(decision.trace).dangling({each.step for each in decision.pruned})))
            yield decision
        if used and not self.uses_thresholds:
            note(
                "Less was pruned than the fraction that you gave, as later steps use %d of the failing ones. To prune "
                "those too, set curate.spare_used=false.",
                used,
            )
        scale = changed / max(1, len(found))
        traces.metrics["dangling_references"] = round(scale * sum(found))
        if any(found):
            note(
                "%s%d of the kept steps, in %d of the rows, seem to refer to a step that was pruned. To keep the steps "
                "that they need, unset curate.spare_used.",
                "About " * (scale > 1),
                round(scale * sum(found)),
                round(scale * sum(map(bool, found))),
            )

    def pruned(self, traces: Candidates) -> Iterator[Decision]:
        """Prune the failing steps, and then the lowest of the others while a row is over `max_tokens`."""
        settings, rule = self.settings, failure_rule(traces, self.settings)
        for trace in traces:
            failing = rule.failing(trace.key, trace.scores)
            removed, spared = _sort_out(trace, failing, settings)
            if _excess(trace, removed, traces, settings):
                removed, spared = _fit(trace, failing, traces, settings)
                if excess := _excess(trace, removed, traces, settings):
                    yield too_long(trace, settings.max_tokens, excess)
                    continue
            yield Keep(trace, pruned=removed, spared=spared)


class Mask(Prune):
    """Keep failing steps out of the loss."""

    name = "mask"
    prunes, masks = False, True
    for_conversations = None

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        rule = failure_rule(traces, self.settings)
        for trace in traces:
            removed, spared = _sort_out(trace, rule.failing(trace.key, trace.scores), self.settings)
            untrained = trace.untrained
            removed = [each for each in removed if each.step not in untrained]
            if trace.turns and len(removed) + len(untrained) == len(trace.steps):
                yield Drop(trace, "every turn fails, which leaves nothing to train on", removed[0])
            else:
                yield Keep(trace, masked=removed, spared=spared)


def _sort_out(
    trace: ScoredTrace, failing: Sequence[StepDecision], settings: PruneSettings, outline: Outline | None = None
) -> tuple[list[StepDecision], list[StepDecision]]:
    """Divide the failing steps into those that go and those that are spared."""
    why = dict.fromkeys(final_answer_steps(trace) if failing else (), "holds the final answer")
    if settings.spare_used and (going := {each.step for each in failing} - why.keys()):
        why |= dict.fromkeys((outline or _outline(trace)).used_later(going), "a later step uses it")
    spared = [replace(each, reason=f"{each.reason}, but {why[each.step]}") for each in failing if each.step in why]
    return [each for each in failing if each.step not in why], spared


def _fit(
    trace: ScoredTrace, failing: Sequence[StepDecision], traces: Candidates, settings: PruneSettings
) -> tuple[list[StepDecision], list[StepDecision]]:
    settled = {each.step for each in failing} | final_answer_steps(trace)
    ranked = LowestFraction(list(traces.thresholds), (math.inf, 0)).failing(trace.key, trace.scores)
    others = [
        replace(each, reason="among the lowest in a row over curate.max_tokens")
        for each in sorted(ranked, key=lambda each: each.score or 0.0)
        if each.step not in settled
    ]
    outline = _outline(trace) if settings.spare_used else None

    def with_lowest(count: int) -> tuple[list[StepDecision], list[StepDecision]]:
        return _sort_out(trace, [*failing, *others[:count]], settings, outline)

    counts = range(len(others))
    return with_lowest(bisect_left(counts, True, key=lambda n: not _excess(trace, with_lowest(n)[0], traces, settings)))


def _excess(trace: ScoredTrace, removed: Sequence[StepDecision], traces: Candidates, settings: PruneSettings) -> int:
    return traces.tokens.excess(trace, settings.max_tokens, {each.step for each in removed})


def _outline(trace: ScoredTrace) -> Outline:
    return Outline(trace.question, trace.steps)


def failure_rule(traces: Candidates, settings: ThresholdSettings) -> Rule:
    """Return the rule for which steps fail. Under a fraction this ranks every step."""
    if isinstance(settings, PruneSettings) and settings.token_fraction is not None:
        return LowestFraction.of(settings.token_fraction, list(traces.thresholds), traces, traces.tokens.text)
    if settings.drop_fraction is not None:
        return LowestFraction.of(settings.drop_fraction, list(traces.thresholds), traces, None)
    return Threshold(traces.thresholds, traces.corrections.by_key)
