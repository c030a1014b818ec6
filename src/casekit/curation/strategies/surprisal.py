"""A rival of `shorten`, after ASAP: drop the steps of the thinking whose first token is least surprising."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Annotated

import pyarrow as pa

from casekit.curation.candidates import Candidates
from casekit.curation.decision import Keep, StepDecision
from casekit.curation.episodes.outline import Outline
from casekit.curation.likelihood import Likelihood, tokenise
from casekit.curation.readings import Found, LikelihoodSettings
from casekit.curation.strategies.shorten import FractionSettings, Shortening
from casekit.data.scored import ScoredTrace
from casekit.engines.base import Engine
from casekit.runs.keys import fingerprint
from casekit.settings import section_or


class SurprisalSettings(FractionSettings):
    surprisal: Annotated[LikelihoodSettings | None, section_or("model")] = None
    """The model that reads the thinking for `surprisal`, by default the student. Give its name, or the keys below."""


class FirstTokens(Likelihood):
    name, columns = "surprisal", {"surprisals": pa.list_(pa.float64())}

    def key(self, row: ScoredTrace) -> str:
        return fingerprint([row.trace.content, row.steps[: row.thinking_steps]])

    def measure(self, engine: Engine, row: ScoredTrace) -> Found:
        return {"surprisals": first_token_surprisals(engine, row)}


class Surprisal(Shortening[SurprisalSettings]):
    """Drop the steps of the thinking whose first token is least surprising."""

    name, Settings = "surprisal", SurprisalSettings
    for_conversations, reading = "shorten", FirstTokens()

    def __init__(self, settings: SurprisalSettings) -> None:
        self.settings, self.reader = settings, (settings.surprisal or LikelihoodSettings()).or_student(settings.student)

    def decide(self, traces: Candidates) -> Iterator[Keep]:
        assert self.reader
        removed = total = 0
        read = traces.read(self.reading, self.reader, [ref.index for ref in traces.refs])
        for trace, (_, found) in zip(traces, read, strict=True):
            tokens, values = list(map(traces.tokens.text, trace.steps)), found["surprisals"]
            order = sorted(set(range(len(values))) - Outline.of_thinking(trace).ending, key=lambda s: (values[s], s))
            sums = list(accumulate((tokens[step] for step in order), initial=0))
            count = min(len(order), bisect_left(sums, self.settings.fraction * sum(tokens)))
            count = traces.tokens.fewest_to_fit(trace, self.settings.max_tokens, order, count)
            removed, total = removed + sums[count], total + sum(tokens)
            yield Keep(trace, [StepDecision(step, "its first token is unsurprising") for step in order[:count]])
        traces.metrics["token_fraction"] = removed / max(1, total)


def first_token_surprisals(engine: Engine, trace: ScoredTrace) -> list[float]:
    """Return -log P of each thinking step's first token, after the question and the thinking before it."""
    if not (steps := trace.steps[: trace.thinking_steps]):
        return []
    [laid] = tokenise(trace.trace, engine.chat)
    starts = accumulate(map(len, steps[:-1]), initial=0)
    visible = (start + len(step) - len(step.lstrip()) for start, step in zip(starts, steps, strict=True))
    firsts = (min(len(laid.response) - 1, bisect_right(laid.thinking_ends, at)) for at in visible)
    return surprisals(engine, laid.prompt + laid.response, [len(laid.prompt) + first for first in firsts])


def surprisals(engine: Engine, tokens: Sequence[int], positions: Sequence[int]) -> list[float]:
    """Read a text that is longer than the context in windows, each with half a context before its first position."""
    found: list[float] = []
    while waiting := positions[len(found) :]:
        start = 0 if waiting[0] <= engine.context else waiting[0] - engine.context // 2
        here = [position - start for position in waiting if position <= start + engine.context]
        found += engine.token_statistics(tokens[start : start + here[-1] + 1], here).surprisals.tolist()
    return found
