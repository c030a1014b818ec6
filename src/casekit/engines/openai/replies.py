"""What servers answer (vLLM, SGLang, llama.cpp, Ollama and OpenAI), and the verdict read from their top tokens."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Self

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from casekit.data.endings import is_refusal, reason_of
from casekit.data.formats import FORMATS
from casekit.engines.base import NO_LABEL, Failure, Generation, finish_of


class Candidate(BaseModel):
    token: str
    logprob: float | None
    """JSON has no minus infinity, so some servers write null."""
    id: int | None = None

    @property
    def probability(self) -> float:
        return 0.0 if self.logprob is None else math.exp(min(self.logprob, 0.0))


class Position(Candidate):
    top_logprobs: list[Candidate] | None = None


class Logprobs(BaseModel):
    """Chat replies have `content`, and so have llama.cpp's completions. Other completions have the three lists."""

    content: list[Position] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None

    @property
    def positions(self) -> list[Position]:
        if self.content:
            return self.content
        tops = [[Candidate(token=t, logprob=p) for t, p in (top or {}).items()] for top in self.top_logprobs or ()]
        return [
            Position(token=token, logprob=logprob, top_logprobs=tops[place] if place < len(tops) else None)
            for place, (token, logprob) in enumerate(zip(self.tokens or (), self.token_logprobs or (), strict=False))
        ]


class Part(BaseModel):
    """Mistral's reasoning models, among others, give their content as a list of these."""

    text: str | None = None
    thinking: "str | list[Part] | None" = None


def _text_of(content: str | list[Part] | None) -> str | None:
    return "".join(part.text or "" for part in content) if isinstance(content, list) else content


class ChatMessage(BaseModel):
    content: str | list[Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None

    @property
    def text(self) -> str | None:
        """With the thinking put back that a reasoning parser took out. Without content, it never ended."""
        content, parts = _text_of(self.content), self.content if isinstance(self.content, list) else []
        thinking = self.reasoning or self.reasoning_content or "".join(_text_of(part.thinking) or "" for part in parts)
        if not thinking:
            return content
        opening, closing = FORMATS["think"].tags
        return f"{opening}{thinking}{closing}{content}" if content else opening + thinking


class Choice(BaseModel):
    text: str | None = None
    message: ChatMessage | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = Field(None, validation_alias=AliasChoices("stop_reason", "matched_stop"))


class PromptDetails(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: PromptDetails | None = None


class Reply(BaseModel):
    choices: Annotated[list[Choice], Field(min_length=1)]
    usage: Usage | None = None

    @classmethod
    def cut_off(cls, prompt_tokens: int, completion_tokens: int) -> Self:
        usage = Usage(prompt_tokens=prompt_tokens, completion_tokens=completion_tokens)
        return cls.model_validate({"choices": [{"finish_reason": "length"}], "usage": usage})

    @property
    def positions(self) -> list[Position]:
        logprobs = self.choices[0].logprobs
        return logprobs.positions if logprobs else []

    @property
    def candidates(self) -> list[Candidate]:
        """For the reply's first token."""
        return (positions[0].top_logprobs or []) if (positions := self.positions) else []

    def generation(self, with_probabilities: bool) -> Generation | Failure:
        choice, positions = self.choices[0], self.positions
        text = choice.message.text if choice.message else choice.text
        if (ended := reason_of(choice.finish_reason or "")) not in ("stop", "length"):
            reason = f"the server ended the reply with finish_reason={choice.finish_reason}"
            return Failure(reason, permanent=is_refusal(choice.finish_reason or ""))
        # A model whose thinking is hidden has no content if it was still thinking at the limit.
        if text is None and ended != "length":
            return Failure("the server's reply has no content")
        if not self.usage and not positions:
            return Failure("the server's reply does not say how many tokens it has")
        return Generation(
            text or "",
            finish_of(ended, choice.stop_reason),
            self.usage.completion_tokens if self.usage else len(positions),
            [position.probability for position in positions] if with_probabilities and positions else None,
        )


class ServedModel(BaseModel):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = Field(
        default=None, validation_alias=AliasChoices("max_model_len", AliasPath("meta", "n_ctx"))
    )

    @property
    def is_on_llama_cpp(self) -> bool:
        return self.owned_by == "llamacpp"

    @property
    def is_on_ollama(self) -> bool:
        """Ollama lists [NAMESPACE/]MODEL:TAG as owned by its namespace, which by default is `library`."""
        return ":" in self.id and self.owned_by == ["library", *self.id.split("/")][-2]


class Listing(BaseModel):
    data: list[ServedModel]

    def find(self, model: str) -> ServedModel | None:
        # With one model, llama.cpp answers to any name.
        if len(self.data) == 1 and self.data[0].is_on_llama_cpp:
            return self.data[0]
        return next((served for served in self.data if served.id in (model, f"{model}:latest")), None)


# An unlisted label may leave a score in this much doubt, which is about as far as bfloat16 moves one.
_MAX_DOUBT = 0.04
_LEAST_PROBABILITY = 1e-300

Matches = Callable[[Candidate], bool]


def spelt(word: str) -> Matches:
    """Make a test for tokens that spell a word, in any case and with any space or mark around it."""
    pattern = re.compile(rf"[\W_Ġ]*{word}[\W_]*", re.IGNORECASE)
    return lambda candidate: pattern.fullmatch(candidate.token) is not None


def log_odds(candidates: Sequence[Candidate], yes: Matches, no: Matches, min_mass: float) -> float | Failure:
    """Return the log-odds of Yes. An unlisted label counts as the most it could be, if that hardly matters."""
    shown = [candidate.probability for candidate in candidates]
    found = [[candidate.probability for candidate in candidates if matches(candidate)] for matches in (yes, no)]
    if any(map(math.isnan, shown)):
        return Failure("the server's log-probabilities are not finite")
    if (listed := sum(map(sum, found))) < min_mass:
        return NO_LABEL
    maximum = min(*shown, max(1 - sum(shown), 1e-7))
    if not all(found) and maximum / (listed + maximum) > _MAX_DOUBT:
        return Failure("one of Yes and No is not among the server's likeliest tokens, and the other is not far ahead")
    for_yes, for_no = (math.log(max(sum(label) if label else maximum, _LEAST_PROBABILITY)) for label in found)
    return for_yes - for_no
