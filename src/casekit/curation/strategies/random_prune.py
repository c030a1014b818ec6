"""The controls for `prune` and `mask`: as many tokens removed from the same rows, in steps drawn at random."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision, Keep, StepDecision
from casekit.curation.strategies.prune import Mask, Prune, PruneSettings
from casekit.curation.thresholds import final_answer_steps


class RandomPrune(Prune):
    """Drop as many tokens as prune, at random."""

    name = "random_prune"
    per_seed = True
    for_conversations = "random_mask"

    def __init__(self, settings: PruneSettings) -> None:
        super().__init__(settings)
        self.matches = Prune(settings)

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        return _redrawn(self.pruned(traces), traces, self.settings)


class RandomMask(Mask):
    """Mask as many tokens as mask, at random."""

    name = "random_mask"
    per_seed = True

    def __init__(self, settings: PruneSettings) -> None:
        super().__init__(settings)
        self.matches = Mask(settings)

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        return _redrawn(super().decide(traces), traces, self.settings)


def _redrawn(decisions: Iterable[Decision], traces: Candidates, settings: PruneSettings) -> Iterator[Decision]:
    totals: Counter[str] = Counter()
    for each in decisions:
        if isinstance(each, Keep):
            each = _redraw(each, traces, settings, totals) if each.pruned or each.masked else Keep(each.trace)
        yield each
    traces.metrics["matched"] = matched_tokens(totals)


def matched_tokens(totals: Counter[str]) -> dict[str, Any]:
    return {
        "unit": "tokens pruned",
        "target": totals["target"],
        "reached": totals["reached"],
        "share_in_common": totals["common"] / max(1, totals["reached"]),
    }


def _redraw(keep: Keep, traces: Candidates, settings: PruneSettings, totals: Counter[str]) -> Keep:
    """Draw about as many tokens. The closest sum would be the judge's own steps, so the next row makes up the rest."""
    steps = keep.trace.steps
    theirs = {each.step: traces.tokens.text(steps[each.step]) for each in keep.pruned or keep.masked}
    totals["target"] += sum(theirs.values())
    order = sorted(set(range(len(steps))) - final_answer_steps(keep.trace) - keep.trace.untrained)
    random.Random(f"random_prune {traces.seed} {keep.trace.key}").shuffle(order)
    required = traces.tokens.fewest_to_fit(keep.trace, settings.max_tokens, order) if keep.pruned else 0
    # Both arms must have the same rows, and a conversation with every turn masked is left out.
    order = order[: -1 if keep.trace.turns else None]
    drawn: list[StepDecision] = []
    for step in order:
        tokens = theirs.get(step) or traces.tokens.text(steps[step])
        if len(drawn) >= required and tokens > 2 * (totals["target"] - totals["reached"]):
            break
        drawn.append(StepDecision(step, "drawn at random"))
        totals.update(reached=tokens, common=tokens * (step in theirs))
    return Keep(keep.trace, pruned=drawn) if keep.pruned else Keep(keep.trace, masked=drawn)
