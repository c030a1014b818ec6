"""The paper's baseline: the judge sees the whole trace, later steps included, and sampled judgements vote."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import expit

from casekit.data.delimiters import without_answer_tags
from casekit.data.scored import Verdict
from casekit.data.tokens import Message
from casekit.data.turn_steps import context_of
from casekit.engines.base import TEMPLATE_TOKENS, Failure
from casekit.engines.tree import Branch, Labels, PromptTree, Span
from casekit.judge import prompts
from casekit.judge.aspects import Aspect
from casekit.judge.layout import WHOLE_TOO_LONG, common_start
from casekit.judge.scorers.base import AS_A_VERDICT, GenerativeScorer, verdict_of, yes_fraction

_LINE = re.compile(rf"^[^\w\n]*(?:step\s*)?(\d+)[^\w\n]+(yes|no){AS_A_VERDICT}", re.IGNORECASE | re.MULTILINE)
_TOKENS_PER_LINE = 10

Votes = list[bool | Failure]
"""One judgement of each step."""
Guess = tuple[bool, ...]


@dataclass(frozen=True)
class TracePrompts:
    steps: int
    messages: list[list[Message]]
    """For each aspect; none where the trace does not fit."""
    tokens: int


def read_lines(text: str | Failure, steps: int) -> Votes:
    if isinstance(text, Failure):
        return [text] * steps
    lines = _LINE.findall(without_answer_tags(text))
    found = {int(number): word.lower() == "yes" for number, word in reversed(lines)}
    return [found.get(number, Failure("no reply has a verdict for this step")) for number in range(1, steps + 1)]


def _message(question: str, steps: Sequence[str], aspect: Aspect) -> list[Message]:
    paragraphs = [
        "You are checking each step of a solution against this criterion.",
        prompts.criteria([aspect]),
        prompts.question_paragraph(question),
        *(f"{context_of(step)}Step {number}: {step.strip()}" for number, step in enumerate(steps, 1)),
        f"Does each of the {len(steps)} steps meet the criterion? Reply with one line for each step and nothing else: "
        'the word "Step", its number, a colon, and Yes or No.',
    ]
    return [{"role": "user", "content": prompts.SEPARATOR.join(paragraphs)}]


class BestOfN(GenerativeScorer[TracePrompts]):
    """The judge writes its list of verdicts freely, as it must on a chat server."""

    stepwise = False
    thinking = False
    default_samples = 8

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "prompts": [_message("Q", ["A", "B"], aspect) for aspect in self.aspects]}

    def reply_tokens(self, steps: int) -> int:
        return _TOKENS_PER_LINE * steps + self.settings.max_tokens

    def prepare(self, question: str, steps: Sequence[str]) -> TracePrompts:
        messages = [_message(question, steps, aspect) for aspect in self.aspects]
        prompt = TEMPLATE_TOKENS + max(self.engine.count_tokens(message[0]["content"]) for message in messages)
        if (length := prompt + self.reply_tokens(len(steps))) > self.engine.context:
            return TracePrompts(len(steps), [], 0)
        return TracePrompts(len(steps), messages, length * len(messages) * self.samples)

    def tokens(self, trace: TracePrompts) -> int:
        return trace.tokens

    def judge(self, requests: Sequence[tuple[TracePrompts, int, int]]) -> list[list[Verdict]]:
        judgements = iter(self.vote([(message, trace.steps) for trace, _, _ in requests for message in trace.messages]))
        unfit: Votes = [Failure(WHOLE_TOO_LONG, permanent=True)]
        verdicts = []
        for trace, start, stop in requests:
            aspects = [next(judgements) if trace.messages else [unfit * trace.steps] for _ in self.aspects]
            fractions = (
                [yes_fraction([votes[step] for votes in samples]) for samples in aspects] for step in range(start, stop)
            )
            verdicts.append([verdict_of(each, windowed=False) for each in fractions])
        return verdicts

    def vote(self, asked: Sequence[tuple[list[Message], int]]) -> list[list[Votes]]:
        """Return every sample's judgement of each (conversation, steps)."""
        replies = self.write([self.sampled(message, self.reply_tokens(steps)) for message, steps in asked])
        return [
            [read_lines(reply, steps) for reply in samples] for samples, (_, steps) in zip(replies, asked, strict=True)
        ]


class ConstrainedBestOfN(BestOfN):
    """The list's form is given, and only each Yes or No is sampled.

    Left to write freely, a small judge copies the steps out and gives no verdicts, which would understate the baseline.
    """

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "form": _listed((True, False))}

    def reply_tokens(self, steps: int) -> int:
        return _TOKENS_PER_LINE * steps

    def vote(self, asked: Sequence[tuple[list[Message], int]]) -> list[list[Votes]]:
        return [self._sample_lists(message, steps) for message, steps in asked]

    def _sample_lists(self, message: list[Message], steps: int) -> list[Votes]:
        """Score a guessed list in one pass, draw every line, and guess again until the draws confirm the guess.

        The random numbers are fixed, so each round settles at least one more line, as sampling line by line would.
        """
        chat, opening = self.engine.chat, self.engine.chat.asking(message, thinking=False)
        yes, no = (chat.encode(opening + _listed((vote,))) for vote in (True, False))
        first = len(common_start([yes, no]))
        labels = Labels(yes[first], no[first])

        def tree(guess: Guess) -> PromptTree:
            ids = chat.encode(opening + _listed(guess))
            places = [place for place in range(first, len(ids)) if ids[place] in (labels.yes, labels.no)]
            return PromptTree(ids, [Branch(place - 1, (), ((ids[place - 1],),)) for place in places], first - 1)

        odds: dict[Guess, list[float | Failure]] = {}
        seeds = [prompt.seed for prompt in self.sampled(message, 0)]
        guesses = [(True,) * steps for _ in seeds]
        for _ in range(steps + 1):
            if new := [guess for guess in dict.fromkeys(guesses) if guess not in odds]:
                found = self.engine.label_log_odds([Span.whole(tree(guess)) for guess in new], labels)
                odds |= {guess: [line[0] for line in lines] for guess, lines in zip(new, found, strict=True)}
            votes = [self._draw(odds[guess], random.Random(seed)) for guess, seed in zip(guesses, seeds, strict=True)]
            guesses = [tuple(vote is not False for vote in sample) for sample in votes]
        return votes

    def _draw(self, odds: Sequence[float | Failure], draw: random.Random) -> Votes:
        scale = 1 / max(self.settings.temperature, 1e-9)
        lines = [(line, draw.random()) for line in odds]
        return [line if isinstance(line, Failure) else bool(chance < expit(line * scale)) for line, chance in lines]


def _listed(votes: Guess) -> str:
    return "\n".join(f"Step {number}:{prompts.YES if vote else prompts.NO}" for number, vote in enumerate(votes, 1))
