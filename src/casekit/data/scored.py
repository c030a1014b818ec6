"""The scored trace: the one record that passes from the reader through the judge and strategies to the report."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from itertools import accumulate
from typing import Any, Self

import xxhash

from casekit.data.steps import split_steps, steps_of
from casekit.data.trace import Part, Trace
from casekit.data.turn_steps import InContext, context_of, question_in_context, turn_steps

Split = tuple[list[int], int, tuple[int, ...]]
"""A trace's steps without their text: where each ends, how many are thinking, and the closing ones."""


@dataclass(frozen=True)
class Verdict:
    """What a scorer found for one step."""

    probabilities: tuple[float | None, ...]
    """For each aspect, the probability that the step passes."""
    windowed: bool = False
    failure: str | None = None
    """Why a probability is missing."""
    permanent: bool = False
    """Whether another try would fail too."""


class StepScores(dict[str, list[float | None]]):
    """For each aspect, each step's probability of passing; None where there is no verdict."""

    def __init__(self, aspects: Iterable[str] = (), steps: int = 0) -> None:
        super().__init__({aspect: [None] * steps for aspect in aspects})
        self.windowed: list[int] = []
        """The steps that were judged without some earlier ones, which did not fit the context."""
        self.failed: dict[int, str] = {}
        """The steps that could not be judged, and why."""
        self.may_yet_come = False
        """Whether a verdict failed just now that another try may give."""

    @property
    def unjudged(self) -> list[int]:
        """The steps that lack a verdict, whether they failed or were never reached."""
        if not any(None in column for column in self.values()):
            return []
        return [step for step, row in enumerate(zip(*self.values(), strict=True)) if None in row]

    @property
    def verdicts(self) -> int:
        """The number of known scores, over all aspects."""
        return sum(len(column) - column.count(None) for column in self.values())

    def passes(self, thresholds: Mapping[str, float], closing: Collection[int] = ()) -> bool:
        """Whether there are steps, and each has a verdict at or above the threshold of each aspect named."""
        return all(self.weakest(aspect, closing) >= threshold for aspect, threshold in thresholds.items())

    def weakest(self, aspect: str, closing: Collection[int] = ()) -> float:
        """Return the highest threshold at which the trace passes, or -1 if it has no steps or lacks a verdict.

        A `closing` step only repeats the answer, so it needs a verdict but may fail.
        """
        known = [score for score in self[aspect] if score is not None]
        if not known or len(known) < len(self[aspect]):
            return -1.0
        return min((score for step, score in enumerate(known) if step not in closing), default=1.0)

    def lowest(self, aspects: Iterable[str], closing: Collection[int] = ()) -> list[float]:
        """Return each step's lowest known score. A `closing` step only repeats the answer, and so is left out."""
        steps = enumerate(zip(*(self[aspect] for aspect in aspects), strict=True))
        known = ([score for score in row if score is not None] for step, row in steps if step not in closing)
        return [min(scores) for scores in known if scores]

    def is_complete(self, aspects: Iterable[str]) -> bool:
        """Whether there are steps, and each has a verdict on these aspects."""
        return self.passes(dict.fromkeys(aspects, 0.0))

    def record(self, step: int, verdict: Verdict) -> None:
        """Fill in what is missing; a probability that is known stands."""
        for column, probability in zip(self.values(), verdict.probabilities, strict=True):
            if column[step] is None:
                column[step] = probability
        if verdict.windowed and step not in self.windowed:
            self.windowed.append(step)
        self.failed.pop(step, None)
        if any(column[step] is None for column in self.values()):
            self.failed[step] = verdict.failure or "no verdict"
            self.may_yet_come |= not verdict.permanent


def content_key(question: str, steps: Sequence[str]) -> str:
    """Hash all that a judge sees of a trace. Scores are cached under this key."""
    parts = [question, *steps]
    if isinstance(question, InContext):
        parts += map(context_of, [question, *steps])
    return xxhash.xxh3_128_hexdigest(f"{list(map(len, parts))}{''.join(parts)}".encode())


@dataclass(frozen=True, slots=True)
class TraceRef:
    """A trace without its text, so that a whole pool fits in memory."""

    index: int
    id: str
    key: str
    steps: int
    characters: int
    closing: tuple[int, ...] = ()


@dataclass
class ScoredTrace:
    """A trace, the steps of the part that is judged, and their scores so far."""

    trace: Trace
    steps: Sequence[str]
    thinking_steps: int = 0
    """How many of the steps belong to the thinking. The others are the write-up's."""
    scores: StepScores = field(default_factory=StepScores)
    """Empty until a judge has seen the trace."""
    index: int = -1
    """The trace's row in its source."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """For each aspect that counts, the score at which a step passes."""
    removed: Mapping[int, str] = field(default_factory=dict)
    """After a curation: the steps that were pruned or masked, and why."""
    closing: tuple[int, ...] = ()
    """The steps that may fail: they only close a part by stating the answer, or are turns that are not trained."""
    turns: Sequence[int] = ()
    """In a conversation, the place of each step's turn. Its steps are whole turns, or else paragraphs of thinking."""

    @classmethod
    def of(cls, trace: Trace, part: Part = "both", index: int = -1) -> Self:
        """Split a part of the trace into steps."""
        if trace.turns:
            turns = turn_steps(trace, part)
            untrained = tuple(step for step, place in enumerate(turns) if not trace.turns[place].is_trained)
            return cls(trace, list(turns.values()), index=index, closing=untrained, turns=list(turns))
        steps = steps_of(trace, part)
        return cls(trace, steps.all, len(steps.thinking), index=index, closing=steps.closing)

    @property
    def untrained(self) -> set[int]:
        """The steps that are only context, which nothing is gained by removing."""
        return set(self.closing if self.trace.turns else ())

    @classmethod
    def from_steps(cls, question: str, steps: Sequence[str], name: str = "", scores: StepScores | None = None) -> Self:
        """Make one from bare steps, which count as a write-up."""
        return cls(Trace(name, question, "", "".join(steps)), steps, scores=scores or StepScores())

    @property
    def id(self) -> str:
        return self.trace.id

    @property
    def question(self) -> str:
        return question_in_context(self.trace) if self.trace.turns else self.trace.question

    def in_paragraphs(self) -> "ScoredTrace":
        """Split a conversation for shortening, into the paragraphs of its thinking. A response is split so already."""
        turns = enumerate(self.trace.turns)
        steps = [(place, step) for place, turn in turns if turn.is_trained for step in split_steps(turn.thinking)]
        if not steps:
            return self
        places, texts = zip(*steps, strict=True)
        return ScoredTrace(self.trace, texts, len(texts), index=self.index, turns=places)

    @property
    def thinkings(self) -> list[tuple[range, str]]:
        """The steps of each thinking, with the write-up that follows it."""
        if not self.trace.turns:
            return [(range(self.thinking_steps), self.trace.attempt)]
        return [
            (range(bisect_left(self.turns, place), bisect_right(self.turns, place)), self.trace.turns[place].write_up)
            for place in dict.fromkeys(self.turns[: self.thinking_steps])
        ]

    def without(self, removed: Collection[int]) -> Trace:
        """Return the trace that is left when these steps are deleted."""

        def kept(steps: range) -> str:
            return "".join(self.steps[step] for step in steps if step not in removed)

        if not self.trace.turns:
            parts = {"thinking": range(self.thinking_steps), "attempt": range(self.thinking_steps, len(self.steps))}
            texts: dict[str, Any] = {part: kept(steps) for part, steps in parts.items() if steps}
            return replace(self.trace, **texts)
        turns = list(self.trace.turns)
        for steps, _ in self.thinkings:
            if (thinking := kept(steps)) != (turn := turns[self.turns[steps[0]]]).thinking:
                turns[self.turns[steps[0]]] = turn.with_thinking(thinking)
        return self.trace.with_turns(turns)

    @cached_property
    def key(self) -> str:
        return content_key(self.question, self.steps)

    @property
    def ref(self) -> TraceRef:
        flat = self.trace.flat
        characters = len(flat.thinking) + len(flat.attempt)
        return TraceRef(self.index, self.id, self.key, len(self.steps), characters, self.closing)

    @property
    def split(self) -> Split:
        return list(accumulate(map(len, self.steps), initial=0)), self.thinking_steps, self.closing

    def part_of(self, step: int) -> Part:
        return "thinking" if step < self.thinking_steps else "attempt"

    def to_rows(self) -> list[dict[str, Any]]:
        """Return a row for each step, with its part, text and scores, and why it was removed if it was."""
        return [
            {"id": self.id, "step": step, "part": self.part_of(step), "text": text}
            | {aspect: column[step] for aspect, column in self.scores.items()}
            | {"removed": self.removed.get(step)}
            for step, text in enumerate(self.steps)
        ]

    def to_pandas(self) -> Any:
        """Return `to_rows` as a DataFrame."""
        import pandas

        return pandas.DataFrame(self.to_rows())

    def _repr_html_(self) -> str:
        """Show the steps in a notebook: orange under a threshold, blue otherwise, and struck out if removed."""
        rows = []
        for row in self.to_rows():
            known = {aspect: row[aspect] for aspect in self.scores if row[aspect] is not None}
            fails = any(score < self.thresholds.get(aspect, 0) for aspect, score in known.items())
            colour = "#e6610140" if fails else "#2b83ba26" if known else "none"
            notes = [row["part"], *(f"{aspect} {score:.2f}" for aspect, score in known.items()), row["removed"]]
            text = escape(row["text"].strip())
            rows.append(
                f'<div style="background:{colour};margin:2px 0;padding:4px 8px;white-space:pre-wrap">'
                f"<small>{escape(', '.join(filter(None, notes)))}</small>\n"
                f"{f'<del>{text}</del>' if row['removed'] else text}</div>"
            )
        # The classes keep MathJax from reading a trace's text as commands.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.question)}</b></p>{"".join(rows)}</div>'
