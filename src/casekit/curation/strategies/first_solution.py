"""A rival of `shorten`, after SkyThought: keep the thinking up to its first correct solution, and its ending."""

from collections.abc import Iterator
from functools import partial

from casekit.curation.answers import Answered, check_by_rule, checking_identity, short_gold
from casekit.curation.budget import TokenCounter
from casekit.curation.candidates import Candidates
from casekit.curation.decision import Keep
from casekit.curation.episodes.answer import final_answer, stating_steps
from casekit.curation.episodes.outline import Outline
from casekit.curation.episodes.selection import Removal
from casekit.curation.strategies.shorten import EpisodeTally, KeepCheckSettings, Shortening
from casekit.data.scored import ScoredTrace


class FirstSolution(Shortening[KeepCheckSettings]):
    """Cut the thinking after its first correct solution."""

    name, Settings = "first_solution", KeepCheckSettings
    for_conversations, identity = "shorten", checking_identity()

    def decide(self, traces: Candidates) -> Iterator[Keep]:
        tally = EpisodeTally()
        cuts = traces.map(partial(_cut, traces.tokens, 1 + self.settings.keep_check), "Finding solutions")
        for trace, (_, (removals, tokens)) in zip(traces, cuts, strict=True):
            yield tally.keep(trace, removals, tokens)
        traces.metrics |= tally.metrics


def _cut(counter: TokenCounter, solutions: int, trace: ScoredTrace) -> tuple[list[Removal], int]:
    """Return the trace's one removal, if it has any, and all its tokens."""
    tokens, steps = list(map(counter.text, trace.steps)), _after_solutions(trace, solutions)
    removal = Removal(steps, "later thinking", "it follows a correct solution", sum(tokens[step] for step in steps))
    return [removal] if steps else [], sum(tokens)


def _after_solutions(trace: ScoredTrace, solutions: int) -> range:
    """Find the steps between the last solution to keep and the thinking's last step.

    A solution is an episode that reaches the gold answer, or the response's own answer where the row has no short gold.
    """
    steps = trace.steps[: trace.thinking_steps]
    own = final_answer(steps, trace.trace.attempt)
    gold = short_gold(trace.question, trace.trace.gold)
    reaching = set(stating_steps(trace.question, steps, gold or own))
    # Cutting a trace that ends on a wrong answer would leave that answer with no reasoning for it.
    answered = Answered.of(trace.trace)
    if gold and own and not answered.is_silent and check_by_rule(answered).outcome != "right":
        return range(0)
    outline = Outline.of_thinking(trace)
    solved = [episode for episode in outline.episodes() if not reaching.isdisjoint(episode)]
    if len(solved) < solutions:
        return range(0)
    start = solved[solutions - 1].stop
    return range(start, min([len(steps) - 1, *(step for step in outline.graded if step >= start)]))
