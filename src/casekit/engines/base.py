"""The interface of every engine, and where a generated reply ends."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from casekit.data.templates import end_of_turn
from casekit.data.tokens import ChatTokenizer, Message
from casekit.data.trace import FinishReason, rough_tokens
from casekit.engines.settings import EngineSettings
from casekit.engines.tree import Labels, Span, by_span, separate_prompts
from casekit.errors import CasekitError

BATCH_TOKENS = 8192
TEMPLATE_TOKENS = 128
"""Allowed for the chat template's own tokens, which a server does not show us."""
OPEN_BATCHES = 4
"""An engine keeps the keys and values of every trace that is being judged, up to this many batches of tokens."""


@dataclass(frozen=True)
class Failure:
    """Stands in place of a result that an engine could not give."""

    reason: str
    permanent: bool = field(default=False, compare=False)
    """Whether every further try would fail too."""


LogOdds = list[list[float | Failure]]
"""log P(Yes) - log P(No), for each branch of a span and each leaf of the branch."""

# SmolLM2-135M, the weakest judge that we measured, gave the two labels at least thirty times as much.
MIN_LABEL_MASS = 1e-5
NOT_FINITE = Failure("the model's output is not finite; try dtype=float32")
CUT_OFF = Failure("the reply was cut off, or is all thinking; raise the model's max_tokens")
NO_LABEL = Failure(
    "the judge gives Yes and No almost no probability; use an instruction-tuned model, and for one that always "
    "thinks first, set judge.method=reasoning",
    permanent=True,
)


def odds_of_labels(yes: float, no: float) -> float | Failure:
    """Turn the labels' log-probabilities into log-odds, unless the model was about to write something else."""
    if math.exp(yes) + math.exp(no) < MIN_LABEL_MASS:
        return NO_LABEL
    return yes - no if math.isfinite(yes - no) else NOT_FINITE


@dataclass(frozen=True)
class States:
    """Hidden states of a span's steps, after each of the layers asked for."""

    probes: NDArray[np.float32]
    """[branch, leaf, layer, width], at the last token of the leaf."""
    steps: NDArray[np.float32]
    """[branch, layer, width], the mean over the step's tokens in the trunk."""
    before: NDArray[np.float32]
    """[branch, layer, width], the mean over the trunk between the rubric and the step."""


@dataclass(frozen=True)
class Prompt:
    """One request for text."""

    messages: Sequence[Message]
    max_tokens: int
    """An engine generates fewer, and finishes with `length`, where the context ends first."""
    seed: int = 0
    """With the same seed a prompt draws the same random numbers, whatever else is in its batch."""
    prefill: str = ""
    """The start of the reply, which the model continues. Control tokens in it count as such."""
    thinking: bool | None = None
    """Whether the model is to think; None leaves that to its template."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    """Texts that end a generation and are left out of it."""
    probabilities: bool = False
    """Keep each chosen token's probability, before temperature and top-p."""


Finish = Literal["end", "stop", "length"]
"""The model's end token, one of `Sampling.stop`, or no more room."""


def finish_of(finish_reason: str | None, stop_reason: str | int | None) -> Finish:
    """Read how vLLM or a server says that a reply ended. They name a stop text as text, and an end token by its id."""
    return "length" if finish_reason == "length" else "stop" if isinstance(stop_reason, str) else "end"


@dataclass(frozen=True)
class Generation:
    text: str
    """Without the prefill and the end token, but with other control tokens, which may delimit the thinking."""
    finish: Finish
    tokens: int
    probabilities: list[float] | None = None
    confidence: float | None = None
    """What a cache returns in place of the probabilities: see `token_confidence`."""

    @property
    def finish_reason(self) -> FinishReason:
        return "length" if self.finish == "length" else "stop"


def prompt_too_long(tokens: int, context: int) -> Failure:
    return Failure(f"the prompt's {tokens} tokens leave no room in a context of {context}", permanent=True)


@dataclass(frozen=True)
class TokenStatistics:
    """For each token of a text, what the model expected after the tokens before it."""

    surprisals: NDArray[np.float64]
    """-log P of the token."""
    ranks: NDArray[np.float64]
    """One more than the number of likelier tokens."""
    entropies: NDArray[np.float64]
    """Of the whole distribution, in nats."""


class Backend:
    """What a scorer computes with. These defaults are for one that has no model, such as a user's function."""

    tokens_computed = 0
    """Prompt tokens that went through the model for verdicts, less those that a cache supplied."""

    @property
    def identity(self) -> dict[str, Any]:
        return {}

    @property
    def batch_tokens(self) -> int:
        return 4096

    @cached_property
    def usage(self) -> Counter[str]:
        """What a server has counted so far: requests, prompt_tokens, cached_tokens and completion_tokens."""
        return Counter()

    def count_tokens(self, text: str) -> int:
        return rough_tokens(text)

    def raise_if_stopped(self) -> None:
        """Raise if no more can be done. It is called after the results so far are stored, so that none is lost."""

    def close(self) -> None:
        """Free the weights. A later request loads them again."""


class Engine(Backend, ABC):
    """A model. Making one loads no weights; the first request does."""

    settings: EngineSettings
    takes_tokens = True
    """Whether `chat`, `prompt_log_odds` and `Prompt.prefill` work. If not, it has `word_log_odds`."""

    reopen: tuple[Any, ...]
    """A function and its arguments that open this engine again, which is how it travels to a worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reopen

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides the model's outputs, such as weights and precision, and nothing that does not."""

    @property
    @abstractmethod
    def chat(self) -> ChatTokenizer: ...

    @property
    @abstractmethod
    def context(self) -> int:
        """The most tokens in a prompt and its reply."""

    @property
    def batch_tokens(self) -> int:
        """About how many new tokens a call for verdicts should bring."""
        return self.settings.batch_tokens or BATCH_TOKENS

    def label_log_odds(self, spans: Sequence[Span], labels: Labels) -> list[LogOdds]:
        """Return the verdicts of each span, in order. An engine that cannot read a tree gets each prompt apart."""
        return by_span(spans, self.prompt_log_odds(separate_prompts(spans), labels))

    def prompt_log_odds(self, prompts: Sequence[list[int]], labels: Labels) -> list[float | Failure]:
        """Return the verdict that follows each of these unrelated prompts."""
        raise NotImplementedError

    def word_log_odds(self, conversations: Sequence[Sequence[Message]]) -> list[float | Failure]:
        """Return the log-odds of Yes against No, in any spelling, as the first word of each reply."""
        raise NotImplementedError

    def states(self, spans: Sequence[Span], layers: Sequence[int]) -> list[States]:
        """Return the states of each span, from no more of the model than these layers (counted from 1) need."""
        raise CasekitError("Fitted judges need hidden states, which this engine cannot give. Set engine=transformers.")

    def token_statistics(self, tokens: Sequence[int], positions: Sequence[int]) -> TokenStatistics:
        """Describe the prediction of the token at each of these positions, from 1 on. All must fit the context."""
        raise NotImplementedError

    @abstractmethod
    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[int, Generation | Failure]]:
        """Yield each prompt's index and result as soon as it is done, so that the caller can store it."""

    def count_tokens(self, text: str) -> int:
        return len(self.chat.encode(text))

    def prompt_tokens(self, prompt: Prompt) -> list[int]:
        return self.chat.encode(self.chat.asking(prompt.messages, prompt.thinking) + self.chat.control(prompt.prefill))

    def room(self, prompt: Prompt, tokens: int) -> int:
        """Return how long the reply to a prompt of so many tokens may be. Under 1, the prompt is too long."""
        return min(prompt.max_tokens, self.context - tokens)


def turn_ends(chat: ChatTokenizer) -> set[int]:
    """Return the tokenizer's end token, and the one that ends a turn: a base model's differ."""
    ends = filter(None, (chat.tokenizer.eos_token, end_of_turn(chat.tokenizer)))
    return {chat.tokenizer.convert_tokens_to_ids(token) for token in ends}


def reply_text(chat: ChatTokenizer, before: list[int], reply: Sequence[int], stops: Sequence[str]) -> str:
    """Decode a reply. `before` is a prefill's last token, without which SentencePiece drops an opening space."""
    lead, whole = (
        chat.tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        for tokens in (before, [*before, *reply])
    )
    text: str = whole[len(lead) :]
    for stop in stops:
        text = text.partition(stop)[0]
    return text
