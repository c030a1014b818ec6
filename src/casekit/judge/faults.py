"""Faults planted in traces, to test a judge without labels and to give a fitted one more to learn from."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from casekit.data.turn_steps import InContext, context_of
from casekit.judge.labels import Label, LabelledTrace, group_of
from casekit.judge.rewording import reword

Steps = Sequence[str]
Solution = tuple[str, Steps]
"""A question and its steps."""

_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True)
class Fault:
    plant: Callable[[Steps, int, str, random.Random], list[str] | None]
    """Takes the steps, a position and a step of another problem. Returns the faulty steps, or None if it cannot."""
    aspects: tuple[str, ...]
    """The aspects that should catch the fault, the most fitting first."""
    meaning: str
    width: int = 1
    """How many steps it makes faulty."""


def _off_topic(steps: Steps, at: int, foreign: str, draw: random.Random) -> list[str]:
    return [foreign]


def _repeated(steps: Steps, at: int, foreign: str, draw: random.Random) -> list[str]:
    return [steps[draw.randrange(at)]]


def _reworded(steps: Steps, at: int, foreign: str, draw: random.Random) -> list[str]:
    return [reword(steps[draw.randrange(max(0, at - 4), at)], draw)]


def _swapped(steps: Steps, at: int, foreign: str, draw: random.Random) -> list[str] | None:
    return [steps[at + 1], steps[at]] if at + 1 < len(steps) else None


def _missing(steps: Steps, at: int, foreign: str, draw: random.Random) -> list[str] | None:
    return [steps[at + 2]] if at + 2 < len(steps) else None


def _changed_number(steps: Steps, at: int, foreign: str, draw: random.Random) -> list[str] | None:
    """Change a number that the step takes over from an earlier one, so that it contradicts them."""
    known = set(_NUMBER.findall(" ".join(steps[:at])))
    step = steps[at]
    # The number that opens a step is its place in a list.
    numbers = [match for match in _NUMBER.finditer(step) if match.group() in known and match.start() > len("**Step ")]
    if not numbers:
        return None
    last_digit = draw.choice(numbers).end() - 1
    return [f"{step[:last_digit]}{(int(step[last_digit]) + draw.randint(1, 9)) % 10}{step[last_digit + 1 :]}"]


FAULTS = {
    "off_topic": Fault(_off_topic, ("relevance", "coherence"), "a step from a like problem"),
    "repeated": Fault(_repeated, ("relevance",), "a copy of an earlier step"),
    "swapped": Fault(_swapped, ("coherence",), "two steps in the wrong order", width=2),
    "missing": Fault(_missing, ("coherence",), "two steps left out"),
    "changed_number": Fault(_changed_number, ("correctness", "coherence"), "a number that contradicts an earlier step"),
    "reworded": Fault(_reworded, ("relevance",), "an earlier step in other words"),
}


def foreign_step(question: str, traces: Sequence[Solution], draw: random.Random, alike: bool = True) -> str | None:
    """Draw a step of another problem. With `alike` it is the likest of 50, as another subject is easy to tell."""
    words = set(question.lower().split())

    def likeness(other: Solution) -> float:
        theirs = set(other[0].lower().split())
        return len(words & theirs) / max(1, len(words | theirs))

    drawn, own = draw.sample(traces, min(len(traces), 50)), group_of(question)
    others = [other for other in drawn if other[1] and group_of(other[0]) != own]
    return draw.choice((max(others, key=likeness) if alike else others[0])[1]) if others else None


def plant(fault: Fault, steps: Steps, foreign: str, draw: random.Random) -> tuple[int, list[str]] | None:
    """Return a random position after the first step that suits the fault, and the faulty steps to put there."""
    for at in draw.sample(range(1, len(steps)), max(0, len(steps) - 1)):
        if faulty := fault.plant(steps, at, foreign, draw):
            return at, faulty
    return None


def faulty_copy(
    kind: str, trace: Solution, traces: Sequence[Solution], seed: int, alike: bool = True
) -> Solution | None:
    """Copy one of the traces up to a fault of this kind, if it can take one. No later step would change the verdict."""
    question, steps = trace
    draw = random.Random(f"{seed} {kind} {question}")
    foreign = foreign_step(question, traces, draw, alike)
    found = plant(FAULTS[kind], steps, foreign, draw) if foreign else None
    if found and isinstance(question, InContext):
        # A faulty turn answers what the turn that it replaces did.
        found = found[0], [InContext(step, context_of(steps[at])) for at, step in enumerate(found[1], found[0])]
    return found and (question, [*steps[: found[0]], *found[1]])


def planted_copies(traces: Sequence[LabelledTrace], seed: int) -> list[LabelledTrace]:
    """Copy each trace with repeated and off-topic steps put in, ending on a gap or a changed number.

    Several faults share a copy because reading the trace is what costs. The trace's own steps keep their labels.
    """
    pool = [(trace.question, trace.steps) for trace in traces]
    copies = []
    for trace in traces:
        draw = random.Random(f"{seed} {trace.question} {len(trace.steps)}")
        if len(trace.steps) < 2:
            continue
        entries: list[tuple[str, dict[str, Label], str | None]] = [
            (step, {aspect: labels[index] for aspect, labels in trace.labels.items()}, None)
            for index, step in enumerate(trace.steps)
        ]
        ending = draw.choice(["missing", "changed_number"])
        at = draw.randrange((len(entries) + 1) // 2, len(entries))
        if faulty := FAULTS[ending].plant(trace.steps, at, "", draw):
            entries[at:] = [(faulty[0], dict.fromkeys(FAULTS[ending].aspects, 0.0), ending)]
        count = 1 + len(entries) // 6
        # Repeats come first, so that none repeats an off-topic step.
        for kind in [*draw.choices(["repeated", "reworded"], [1, 2], k=count), *["off_topic"] * count]:
            foreign = foreign_step(trace.question, pool, draw)
            if foreign and (found := plant(FAULTS[kind], [step for step, _, _ in entries], foreign, draw)):
                entries.insert(found[0], (found[1][0], dict.fromkeys(FAULTS[kind].aspects, 0.0), kind))
        copies.append(
            replace(
                trace,
                steps=tuple(step for step, _, _ in entries),
                labels={aspect: [known.get(aspect) for _, known, _ in entries] for aspect in trace.labels},
                source="planted",
                first_error_only=False,
                planted={index: kind for index, (_, _, kind) in enumerate(entries) if kind},
            )
        )
    return copies
