"""What a judge reads. The CaSE paper does not publish its prompts; these are ours.

A fitted judge accepts only the prompts that it was fitted with, so a rewording must keep the old one for saved judges.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

from casekit.data.tokens import Message
from casekit.data.turn_steps import context_of
from casekit.judge.aspects import ASPECTS, Aspect

PromptName = Literal["examples", "plain"]
"""A name stands for its wording for good, since stored scores and fitted judges depend on it."""

SEPARATOR = "\n\n"
GAP = "(Earlier steps are left out.)"
YES, NO = " Yes", " No"

_TASK = (
    "You are checking a solution one step at a time. Below are a question and the steps written so far; "
    "the solution may be unfinished. Judge only the last step."
)


@dataclass(frozen=True)
class Probe:
    """The text that a verdict follows."""

    text: str
    in_reply: bool = True
    """Whether it opens the judge's reply. If not, it follows the step within the user's turn, as the examples do."""


# The questions that the worked examples answer.
_EXAMPLE_PROBES = {
    ASPECTS["relevance"]: Probe("Does this step work out something new?", in_reply=False),
    ASPECTS["coherence"]: Probe("Is this step logically right?"),
}


def criteria(aspects: Sequence[Aspect]) -> str:
    return "\n".join(f"{aspect.word}: {aspect.definition}" for aspect in aspects)


def rubric(aspects: Sequence[Aspect], prompt: PromptName = "plain") -> str:
    """Return what the judge reads before the question, for a verdict read from the next token."""
    if prompt != "plain":
        examples = (files("casekit.judge") / "rubrics" / f"{prompt}.txt").read_text(encoding="utf-8")
        task, worked = examples.strip().split(SEPARATOR, 1)
        others = [f"{probe(a, prompt).text} Yes if {a.definition}" for a in aspects if a not in _EXAMPLE_PROBES]
        return SEPARATOR.join([task, *others, worked])
    form = "Reply with one line for each criterion, in any order: its name, a colon, and Yes or No."
    return SEPARATOR.join([_TASK, criteria(aspects), form])


def single_rubric(aspects: Sequence[Aspect]) -> str:
    """For a reply that the judge writes itself. The aspect is named after the steps, so that prefixes are shared."""
    return SEPARATOR.join([_TASK, criteria(aspects)])


def question_paragraph(question: str) -> str:
    return f"{context_of(question)}Question: {question.strip()}".rstrip()


def step_paragraph(step: str) -> str:
    return f"{context_of(step)}Step: {step.strip()}".rstrip()


def probe(aspect: Aspect, prompt: PromptName = "plain") -> Probe:
    if prompt == "plain":
        return Probe(f"{aspect.word}:")
    return _EXAMPLE_PROBES.get(aspect, Probe(f'Does this step meet the criterion "{aspect.word}"?'))


def step_message(opening: str, question: str, steps: Sequence[str], first: int, closing: str = "") -> list[Message]:
    """Asks about the last of `steps`, showing them from `first` on. No system turn: some models lack one."""
    paragraphs = [
        opening,
        question_paragraph(question),
        GAP if first else "",
        *map(step_paragraph, steps[first:]),
        closing,
    ]
    return [{"role": "user", "content": SEPARATOR.join(filter(None, paragraphs))}]
