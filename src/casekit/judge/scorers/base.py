"""The scorer interface, and the base of the scorers whose model writes its verdicts out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from scipy.special import expit

from casekit.data.scored import Verdict
from casekit.data.tokens import Message
from casekit.engines.base import Backend, Engine, Failure, Prompt, Sampling
from casekit.engines.reply_reader import ReplyReader
from casekit.judge.aspects import Aspect
from casekit.judge.layout import TOO_LONG
from casekit.judge.prompts import PromptName
from casekit.judge.settings import JudgeSettings
from casekit.runs.keys import fingerprint

Prepared = TypeVar("Prepared")


class StepScorer(ABC, Generic[Prepared]):
    """Scores steps in batches. CaSE, a fitted judge and a user's function are all subclasses."""

    engine: Backend
    aspects: Sequence[Aspect]
    stepwise = True
    """Whether judging some of a trace's steps costs less than judging all."""
    cacheable = True
    """Whether its identity decides its scores, so that they may be stored and reused."""
    thresholds: Mapping[str, float] = MappingProxyType({})
    """The scores at which steps pass, for the aspects where that is not 0.5."""
    seen_benchmarks: Sequence[str] = ()
    """The benchmarks whose test questions it was fitted on."""
    seen_questions: frozenset[str] = frozenset()
    prompt: PromptName | None = None
    """The name of its prompt, if it has a choice of them."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All, beyond the engine's identity, that decides its verdicts."""

    @abstractmethod
    def prepare(self, question: str, steps: Sequence[str]) -> Prepared:
        """Work out a trace's prompts, without loading weights."""

    @abstractmethod
    def tokens(self, trace: Prepared) -> int:
        """Count the tokens that judging all of a trace takes; for written judgements, an upper bound."""

    @abstractmethod
    def judge(self, requests: Sequence[tuple[Prepared, int, int]]) -> list[list[Verdict]]:
        """Return, for each (trace, start, stop), the verdicts of those steps."""

    def require_judging(self) -> None:
        """Refuse now if only stored scores can be had of it."""
        return

    def too_long(self) -> Verdict:
        return Verdict((None,) * len(self.aspects), failure=TOO_LONG, permanent=True)


class ModelScorer(StepScorer[Prepared]):
    """A scorer that prompts a language model."""

    engine: Engine

    def __init__(self, engine: Engine, aspects: Sequence[Aspect]) -> None:
        self.engine, self.aspects = engine, aspects


def verdict_of(probabilities: Sequence[float | Failure], windowed: bool) -> Verdict:
    failures = [found for found in probabilities if isinstance(found, Failure)]
    known = tuple(None if isinstance(found, Failure) else found for found in probabilities)
    return Verdict(known, windowed, failures[0].reason if failures else None, all(each.permanent for each in failures))


def verdict_of_log_odds(log_odds: Sequence[float | Failure], windowed: bool) -> Verdict:
    return verdict_of([odds if isinstance(odds, Failure) else float(expit(odds)) for odds in log_odds], windowed)


AS_A_VERDICT = r"\b(?!\W{0,6}(?:or\b|/)|(?<=no)(?: \w+){0,2} (?:error|mistake|issue|problem)s?\b)"
"""Follows a verdict's word. "Yes or No" is the instruction quoted back, and "No errors" is no No."""


class GenerativeScorer(ModelScorer[Prepared]):
    default_samples: int
    thinking: bool | None = None

    def __init__(self, engine: Engine, aspects: Sequence[Aspect], settings: JudgeSettings) -> None:
        super().__init__(engine, aspects)
        self.settings, self._reader = settings, ReplyReader(engine, self.thinking)
        self.samples = settings.samples or self.default_samples

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "samples": self.samples,
            "temperature": self.settings.temperature,
            "max_tokens": self.settings.max_tokens,
            "context": self.engine.context,
        }

    def sampled(self, messages: Sequence[Message], max_tokens: int) -> list[Prompt]:
        """Make a prompt for each sample, seeded by its text so that neither the batch nor a later step matters."""
        seeds = (int(fingerprint([messages, sample])[:7], 16) for sample in range(self.samples))
        return [Prompt(messages, max_tokens, seed, thinking=self.thinking) for seed in seeds]

    def write(self, groups: Sequence[list[Prompt]]) -> list[list[str | Failure]]:
        """Return the write-up of the reply to each prompt."""
        prompts = [prompt for group in groups for prompt in group]
        done = dict(self.engine.generate(prompts, Sampling(self.settings.temperature))) if prompts else {}
        replies = (self._reader.write_up(done[index]) for index in range(len(prompts)))
        return [[next(replies) for _ in group] for group in groups]


def yes_fraction(votes: Sequence[bool | Failure]) -> float | Failure:
    """Return the fraction of votes for Yes. A reply without a verdict casts no vote."""
    cast = [vote for vote in votes if not isinstance(vote, Failure)]
    return sum(cast) / len(cast) if cast else votes[0]
