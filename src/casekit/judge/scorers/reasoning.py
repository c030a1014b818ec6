"""CaSE through chat messages: a judge that reasons before its verdict, or replies with one word."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import expit

from casekit.data.delimiters import without_answer_tags
from casekit.data.scored import Verdict
from casekit.data.tokens import Message
from casekit.data.turn_steps import context_of
from casekit.engines.base import TEMPLATE_TOKENS, Engine, Failure
from casekit.errors import CasekitError
from casekit.judge import prompts
from casekit.judge.aspects import Aspect
from casekit.judge.layout import window_starts
from casekit.judge.prompts import PromptName
from casekit.judge.scorers.base import AS_A_VERDICT, GenerativeScorer, verdict_of, yes_fraction
from casekit.judge.settings import JudgeSettings

# "That verdict is right" speaks of a verdict, and is none.
_IS = r"(?: is(?!(?<=th(?:at|is) verdict is)\W*(?:right|wrong)| (?:right|wrong)))?"
_VERDICT = re.compile(rf"\bverdict\b{_IS}\W{{0,12}}(yes|no|right|wrong){AS_A_VERDICT}", re.IGNORECASE)
_QUOTED = re.compile(r"verdict\W+(?:yes|right)\W+or\W+verdict\W+(?:no|wrong)", re.IGNORECASE)
_BARE = re.compile(r"\W*(yes|no)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Windows:
    question: str
    steps: Sequence[str]
    starts: list[int | None]
    prompt_tokens: int
    """Of one prompt for each step."""


def read_verdict(text: str | Failure) -> bool | Failure:
    """Read a judge's Yes or No, or a grader's right or wrong."""
    if isinstance(text, Failure):
        return text
    text = without_answer_tags(text).strip()
    found = _VERDICT.findall(_QUOTED.sub("", text))
    if not found and (bare := _BARE.fullmatch(text.rpartition("\n")[2])):
        found = [bare.group(1)]
    return found[-1].lower() in ("yes", "right") if found else Failure("the reply has no verdict")


class ReasoningScorer(GenerativeScorer[Windows]):
    default_samples = 1
    prompt: PromptName
    reply_form = 'Give your reasons briefly, then end with a line that reads "Verdict: Yes" or "Verdict: No".'

    def __init__(self, engine: Engine, aspects: Sequence[Aspect], settings: JudgeSettings) -> None:
        super().__init__(engine, aspects, settings)
        self.prompt = settings.prompt or "plain"
        self._rubric = (
            prompts.single_rubric(aspects) if self.prompt == "plain" else prompts.rubric(aspects, self.prompt)
        )

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "prompts": [self._message("Q", ["A", "B"], 1, aspect) for aspect in self.aspects]}

    def closing(self, aspect: Aspect) -> str:
        if self.prompt == "plain":
            return f'Does the last step meet the criterion "{aspect.word}"? {self.reply_form}'
        return f"{prompts.probe(aspect, self.prompt).text} {self.reply_form}"

    def prepare(self, question: str, steps: Sequence[str]) -> Windows:
        count = self.engine.count_tokens
        frame = TEMPLATE_TOKENS + max(count(self._message("", [], 0, aspect)[0]["content"]) for aspect in self.aspects)
        token_budget = self.engine.context - frame - self.settings.max_tokens
        if token_budget <= 0:
            raise CasekitError(
                f"judge.max_tokens={self.settings.max_tokens} leaves no room for a step in a context of "
                f"{self.engine.context} tokens. Lower it."
            )
        asked = count(context_of(question) + question)
        lengths = [count(prompts.step_paragraph(step)) + 2 for step in steps]
        starts = window_starts(token_budget - asked, count(prompts.GAP) + 2, lengths, lengths)
        shown = [sum(lengths[first : step + 1]) for step, first in enumerate(starts) if first is not None]
        return Windows(question, steps, starts, sum(shown) + len(shown) * (frame + asked))

    def tokens(self, trace: Windows) -> int:
        return (trace.prompt_tokens + len(trace.steps) * self.settings.max_tokens) * len(self.aspects) * self.samples

    def judge(self, requests: Sequence[tuple[Windows, int, int]]) -> list[list[Verdict]]:
        messages = [
            self._message(trace.question, trace.steps[: step + 1], first, aspect)
            for trace, start, stop in requests
            for step in range(start, stop)
            if (first := trace.starts[step]) is not None
            for aspect in self.aspects
        ]
        answers = iter(self.ask(messages))
        return [
            [
                self.too_long() if first is None else verdict_of([next(answers) for _ in self.aspects], bool(first))
                for first in trace.starts[start:stop]
            ]
            for trace, start, stop in requests
        ]

    def ask(self, messages: Sequence[list[Message]]) -> list[float | Failure]:
        replies = self.write([self.sampled(message, self.settings.max_tokens) for message in messages])
        return [yes_fraction(list(map(read_verdict, samples))) for samples in replies]

    def _message(self, question: str, steps: Sequence[str], first: int, aspect: Aspect) -> list[Message]:
        return prompts.step_message(self._rubric, question, steps, first, self.closing(aspect))


class ChatLogprobScorer(ReasoningScorer):
    reply_form = "Reply with one word: Yes or No."

    def __init__(self, engine: Engine, aspects: Sequence[Aspect], settings: JudgeSettings) -> None:
        super().__init__(engine, aspects, settings.model_copy(update={"samples": 1, "temperature": 1, "max_tokens": 1}))

    def ask(self, messages: Sequence[list[Message]]) -> list[float | Failure]:
        odds = self.engine.word_log_odds(messages) if messages else []
        return [each if isinstance(each, Failure) else float(expit(each)) for each in odds]
