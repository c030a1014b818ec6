"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from casekit.engines.tree import Labels, Span
from casekit.traces.tokens import ChatTokenizer, Message


@dataclass(frozen=True)
class Failure:
    """Stands in place of a result that an engine could not give."""

    reason: str


LogOdds = list[list[float | Failure]]
"""log P(Yes) - log P(No), for each branch of a span and each leaf of the branch."""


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
    """The template's `enable_thinking`; None leaves its default."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    """Texts that end a generation and are left out of it."""
    probabilities: bool = False
    """Keep each chosen token's probability, before temperature and top-p."""


@dataclass(frozen=True)
class Generation:
    text: str
    """Without the prefill and the end token, but with other control tokens, which may delimit the thinking."""
    finish: Literal["end", "stop", "length"]
    """The model's end token, one of `Sampling.stop`, or no more room."""
    tokens: int
    probabilities: list[float] | None = None


class Engine(ABC):
    """A model. Making one loads no weights; the first request does."""

    tokens_computed = 0
    """Prompt tokens that went through the model for verdicts, less those that a cache supplied."""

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

    @abstractmethod
    def label_log_odds(self, spans: Sequence[Span], labels: Labels) -> list[LogOdds]:
        """The verdicts of each span, in order."""

    @abstractmethod
    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[int, Generation | Failure]]:
        """Each prompt's index and result as soon as it is done, so that the caller can store it."""

    @abstractmethod
    def close(self) -> None:
        """Free the weights. A later request loads them again."""

    def prompt_tokens(self, prompt: Prompt) -> list[int]:
        arguments = {} if prompt.thinking is None else {"enable_thinking": prompt.thinking}
        return self.chat.encode(self.chat.render(prompt.messages, **arguments) + self.chat.control(prompt.prefill))
