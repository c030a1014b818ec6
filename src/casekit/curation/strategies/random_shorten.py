"""The control for `shorten`: as many tokens removed from the same rows, in episodes drawn at random."""

import random
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from casekit.curation.budget import TokenCounter
from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision, Keep
from casekit.curation.episodes.selection import Removal, outermost
from casekit.curation.strategies.random_prune import matched_tokens
from casekit.curation.strategies.shorten import EpisodeTally, Shorten, ShortenSettings, WithoutLoops
from casekit.data.scored import ScoredTrace

_Choices = tuple[list[Removal], list[Removal], list[int]]
"""A trace's loops, the episodes to draw from, and each step's tokens."""


class RandomShorten(Shorten):
    """Remove as many tokens as shorten, in random episodes."""

    name = "random_shorten"
    per_seed = True

    def __init__(self, settings: ShortenSettings) -> None:
        self.settings, self.matches = settings, Shorten(settings)

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        totals: Counter[str] = Counter()
        tally = EpisodeTally()
        rows = traces.map(partial(_choices, traces.tokens), "Dividing into episodes")
        for decision, (_, choices) in zip(super().decide(traces), rows, strict=True):
            if isinstance(decision, Keep):
                drawn = self._redraw(decision, choices, traces, totals) if decision.pruned else []
                decision = tally.keep(decision.trace, drawn, sum(choices[2]))
            yield decision
        traces.metrics |= tally.metrics | {"matched": matched_tokens(totals)}

    def _redraw(self, keep: Keep, choices: _Choices, traces: Candidates, totals: Counter[str]) -> list[Removal]:
        """Draw about as many tokens as `keep` removes. The next row makes up the difference."""
        loops, episodes, tokens = choices
        theirs = {each.step for each in keep.pruned}
        target = sum(tokens[step] for step in theirs)
        # Loops go here too, so that the two arms differ only in their choice of episodes.
        drawn, ours = list(loops), {step for loop in loops for step in loop.steps}
        wanted = totals["target"] - totals["reached"] + target - sum(loop.tokens for loop in loops)
        over = traces.tokens.excess(keep.trace, self.settings.max_tokens, ours)
        random.Random(f"random_shorten {traces.seed} {keep.trace.key}").shuffle(episodes)
        for episode in episodes:
            if over > 0 or episode.tokens <= 2 * wanted:
                drawn.append(episode)
                ours.update(episode.steps)
                wanted -= episode.tokens
                if over > 0 and (over := over - episode.tokens) <= 0:
                    over = traces.tokens.excess(keep.trace, self.settings.max_tokens, ours)
        reached, common = (sum(tokens[step] for step in steps) for steps in (ours, ours & theirs))
        totals.update(target=target, reached=reached, common=common)
        return outermost(drawn)


def _choices(counter: TokenCounter, trace: ScoredTrace) -> _Choices:
    row = WithoutLoops(trace, counter)
    episodes = []
    for thinking in row.thinkings:
        ending = thinking.outline.ending
        # The steps that give the final answer stay, so each is set apart from the episode that it is in.
        edges = {*(episode.start for episode in thinking.outline.episodes()), *ending, *(step + 1 for step in ending)}
        episodes += [
            thinking.in_trace(
                Removal(range(*ends), "episode", "drawn at random", row.count(thinking.steps[slice(*ends)]))
            )
            for ends in pairwise(sorted(edges))
            if ends[0] not in ending
        ]
    return row.loops, episodes, row.tokens
