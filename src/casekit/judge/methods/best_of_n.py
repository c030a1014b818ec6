"""The paper's baseline: the judge sees the whole trace, later steps included, and sampled judgements vote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from casekit.engines.base import Failure, Generation, Prompt
from casekit.judge import prompts
from casekit.judge.aspects import Aspect
from casekit.judge.methods.base import verdict_of
from casekit.judge.methods.written import TEMPLATE_TOKENS, Written, share_of_yes
from casekit.judge.scores import Verdict
from casekit.traces.delimiters import split_response
from casekit.traces.tokens import Message

_LINE = re.compile(r"^[^\w\n]*(?:step\s*)?(\d+)[^\w\n]+(yes|no)\b(?!\W{0,6}(?:or\b|/))", re.IGNORECASE | re.MULTILINE)
_TOKENS_A_LINE = 10


@dataclass(frozen=True)
class Whole:
    steps: int
    prompts: list[list[Prompt]]
    """The samples of each aspect; none where the trace does not fit."""
    tokens: int


def read_lines(reply: Generation | Failure, prefill: str, steps: int) -> list[bool | Failure]:
    if isinstance(reply, Failure):
        return [reply] * steps
    lines = _LINE.findall(split_response(prefill + reply.text).attempt)
    found = {int(number): word.lower() == "yes" for number, word in reversed(lines)}
    return [found.get(number, Failure("no reply has a verdict for this step")) for number in range(1, steps + 1)]


def _message(question: str, steps: Sequence[str], aspect: Aspect) -> list[Message]:
    paragraphs = [
        "You are checking each step of a solution against this criterion.",
        prompts.criteria([aspect]),
        prompts.question_paragraph(question),
        *(f"Step {number}: {step.strip()}" for number, step in enumerate(steps, 1)),
        f"Does each of the {len(steps)} steps meet the criterion? Reply with one line for each step and nothing else: "
        'the word "Step", its number, a colon, and Yes or No.',
    ]
    return [{"role": "user", "content": prompts.SEPARATOR.join(paragraphs)}]


class BestOfN(Written[Whole]):
    stepwise = False
    default_samples = 8

    @property
    def identity(self) -> dict[str, Any]:
        sample = [_message("Q", ["A", "B"], aspect) for aspect in self.aspects]
        return {**super().identity, "prompts": sample, "prefill": self._prefill}

    @property
    def _prefill(self) -> str:
        """Starting the list keeps a small judge to the form."""
        return "Step 1:" if self.engine.can_prefill else ""

    def prepare(self, question: str, steps: Sequence[str]) -> Whole:
        messages = [_message(question, steps, aspect) for aspect in self.aspects]
        listed = _TOKENS_A_LINE * len(steps)
        reply = listed if self._prefill else listed + self.settings.max_tokens
        length = TEMPLATE_TOKENS + max(self.engine.count_tokens(message[0]["content"]) for message in messages) + reply
        if length > self.engine.context:
            return Whole(len(steps), [], 0)
        groups = [self.sampled(message, reply, prefill=self._prefill, thinking=False) for message in messages]
        return Whole(len(steps), groups, length * len(groups) * self.samples)

    def tokens(self, trace: Whole) -> int:
        return trace.tokens

    def judge(self, requests: Sequence[tuple[Whole, int, int]]) -> list[list[Verdict]]:
        replies = iter(self.write([group for trace, _, _ in requests for group in trace.prompts]))
        verdicts = []
        for trace, start, stop in requests:
            if not trace.prompts:
                failure = Failure("the whole trace is longer than the judge's context")
                verdicts.append([verdict_of([failure] * len(self.aspects), False)] * (stop - start))
                continue
            votes = [[read_lines(reply, self._prefill, trace.steps) for reply in next(replies)] for _ in self.aspects]
            verdicts.append(
                [
                    verdict_of([share_of_yes([sample[step] for sample in samples]) for samples in votes], False)
                    for step in range(start, stop)
                ]
            )
        return verdicts
