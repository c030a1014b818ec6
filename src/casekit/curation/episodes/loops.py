"""Cutting a loop down to one copy. A loop may begin and end inside a step, which is then split there."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from casekit.benchmarks.grading import stated_answer
from casekit.data.loops import find_loops
from casekit.data.scored import ScoredTrace
from casekit.data.steps import TraceSteps

Span = tuple[int, int]
"""A start and an end in the characters of a trace's joined steps."""


def find_repeats(trace: ScoredTrace) -> list[Span]:
    """Find the later copies of each loop, in the thinking and in the write-up."""
    parts = [steps for steps, _ in trace.thinkings]
    parts += [] if trace.turns else [range(trace.thinking_steps, len(trace.steps))]
    texts = ["".join(trace.steps[steps.start : steps.stop]) for steps in parts]
    shifted = zip(texts, accumulate(map(len, texts), initial=0), strict=False)
    return [(shift + start, shift + end) for text, shift in shifted for start, end in _repeats(text)]


def split_at(trace: ScoredTrace, spans: Sequence[Span]) -> tuple[ScoredTrace, list[range]]:
    """Return the trace with its steps split at the ends of each span, and the steps that each span then covers."""
    if not spans:
        return trace, []
    text, old_edges = "".join(trace.steps), list(accumulate(map(len, trace.steps), initial=0))
    edges = sorted({*old_edges, *(edge for span in spans for edge in span)})
    steps = [text[start:end] for start, end in pairwise(edges)]
    thinking = bisect_left(edges, old_edges[trace.thinking_steps])
    closing = TraceSteps(steps[:thinking], steps[thinking:]).closing
    covered = [range(bisect_left(edges, start), bisect_left(edges, end)) for start, end in spans]
    turns = [trace.turns[bisect_right(old_edges, edge) - 1] for edge in edges[:-1]] if trace.turns else ()
    return replace(trace, steps=steps, thinking_steps=thinking, closing=closing, turns=turns), covered


def _repeats(text: str) -> Iterator[Span]:
    for loop in find_loops(text):
        start, end = loop.period_end, loop.end
        # The white space after a copy belongs to that copy's step. Moving both ends over it leaves the same text.
        while end < len(text) and text[start] == text[end] and text[end].isspace():
            start, end = start + 1, end + 1
        # A loose loop can have new text between its copies, and that may be where the answer is given.
        if stated_answer(text[:start] + text[end:], None, True) == stated_answer(text, None, True):
            yield start, end
