"""Splitting text into steps."""

import re
from dataclasses import dataclass

from casekit.traces.trace import Part, Trace


@dataclass(frozen=True)
class TraceSteps:
    """The steps to judge. A part that is not judged has none."""

    thinking: list[str]
    attempt: list[str]

    @property
    def all(self) -> list[str]:
        return self.thinking + self.attempt


def steps_of(trace: Trace, part: Part) -> TraceSteps:
    thinking = [] if part == "attempt" else split_steps(trace.thinking)
    if part == "thinking":
        return TraceSteps(thinking, [])
    return TraceSteps(thinking, split_steps(trace.attempt) if trace.steps is None else list(trace.steps))


def split_steps(text: str) -> list[str]:
    """Steps that join to the text."""
    body = text.strip()
    gap = r"\n[^\S\n]*\n\s*" if re.search(r"\n[^\S\n]*\n", body) else r"\n\s*"
    lead = len(text) - len(text.lstrip())
    cuts = [0, *(lead + match.end() for match in re.finditer(gap, body)), len(text)]
    return [text[start:end] for start, end in zip(cuts, cuts[1:], strict=False) if end > start]
