"""Getting a model's responses to the benchmarks, generating only those that are not stored."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from casekit.benchmarks.catalog import Benchmark
from casekit.benchmarks.questions import BOXED_REQUEST, Question
from casekit.data.formats import TextFormat, noted_format, text_format
from casekit.data.templates import own_format
from casekit.data.tokens import Message
from casekit.engines.base import Failure, Generation, Sampling
from casekit.engines.cached import CachedGenerator, Reply, Request
from casekit.engines.registry import open_engine
from casekit.engines.responses import Responder, account_for_failures
from casekit.errors import CasekitError
from casekit.evaluation.forcing import BudgetForcing
from casekit.evaluation.samples import Sample
from casekit.evaluation.settings import EvaluateSettings, Guidance
from casekit.notes import note
from casekit.runs.executors import Executor
from casekit.runs.folder import Trial
from casekit.runs.keys import fingerprint

GUIDANCE: dict[Guidance, str] = {
    "baseline": BOXED_REQUEST,
    "multi_aspect": (
        f"{BOXED_REQUEST}\n\nMake sure that every step of your reasoning has both of these qualities.\n"
        "Relevance: the step is grounded in the question, and does a needed part of the solution.\n"
        "Coherence: the step follows logically from the steps before it."
    ),
    "correctness": (
        f"{BOXED_REQUEST}\n\nMake sure that every step of your reasoning has this quality.\n"
        "Correctness: the step has no mathematical error."
    ),
}


def system_prompt(settings: EvaluateSettings) -> str | None:
    return (
        "\n\n".join(filter(None, [settings.system_prompt, settings.guidance and GUIDANCE[settings.guidance]])) or None
    )


def messages_for(question: Question, settings: EvaluateSettings) -> list[Message]:
    """Return the question as it stands, as in training, after a system prompt only if one is asked for."""
    asked: Message = {"role": "user", "content": question.text}
    return [{"role": "system", "content": system}, asked] if (system := system_prompt(settings)) else [asked]


_NO_ANSWER = Generation("", "length", 0, confidence=0.0)
"""Stands for a refused reply, which is cut off, though at no token limit."""
_FORCING_KEYS = {"thinking_budget", "waits", "thinking_format"}
_SHOWN_KEYS = {"temperature", "top_p", "max_tokens", "thinking", "samples", "limit", "guidance", *_FORCING_KEYS}


class ModelResponses:
    def __init__(self, settings: EvaluateSettings, model: str, benchmarks: Sequence[Benchmark]) -> None:
        self.model, self.benchmarks, self.engine = model, benchmarks, open_engine(model, settings)
        self.count = settings.samples * sum(len(benchmark.questions) for benchmark in benchmarks)
        self._responder = Responder(self.engine, settings)
        self.settings = settings.model_copy(update=self._responder.sampling)

    @property
    def identity(self) -> dict[str, Any]:
        decoding = self._responder.identity | self.settings.model_dump(include=_FORCING_KEYS, exclude_defaults=True)
        if self.settings.thinking_budget and self.settings.delimiters and self.engine.takes_tokens:
            forced = self._thinking_format()
            # Budget forcing writes them into the response, unless the model has its own.
            decoding |= {"delimiters": forced.spec} if forced == text_format(self.settings.delimiters) else {}
        return decoding

    @property
    def description(self) -> dict[str, Any]:
        given = self.settings.model_dump(include={"engine", "context", "dtype"}, exclude_defaults=True)
        return {**self.settings.model_dump(include=_SHOWN_KEYS), **given, "system_prompt": system_prompt(self.settings)}

    @property
    def max_tokens(self) -> int:
        return min(self.settings.max_tokens, self.engine.context)

    def check(self) -> None:
        """Refuse a prompt that fills the context, and warn where the context is a tighter limit than `max_tokens`."""
        if not self._responder.engine.takes_tokens:
            if self.settings.thinking_budget:
                raise CasekitError(
                    "Budget forcing continues a reply, which a chat API cannot. Set evaluate.tokenizer to the served "
                    "model's Hub id or folder."
                )
            return
        context, wanted = self.engine.context, self.settings.max_tokens
        for benchmark in self.benchmarks:
            prompts = (self._responder.prompt(messages_for(each, self.settings)) for each in benchmark.questions)
            lengths = [len(self.engine.prompt_tokens(prompt)) for prompt in prompts]
            if (token_budget := context - max(lengths)) < 1:
                raise CasekitError(
                    f"Question {lengths.index(max(lengths)) + 1} of {benchmark.name} takes {max(lengths)} tokens, "
                    f"which leaves no room for a response in a context of {context}. Raise evaluate.context, or use a "
                    "model with a longer one."
                )
            if token_budget < wanted and "max_tokens" in self.settings.model_fields_set:
                message = "On %s the context of %d leaves as few as %d tokens for a response, not max_tokens=%d."
                note(message, benchmark.name, context, token_budget, wanted)

    def samples(self, trial: Trial, executor: Executor) -> list[Sample]:
        asked = [(benchmark.name, question) for benchmark in self.benchmarks for question in benchmark.questions]
        groups = [self._requests(question, trial.seed) for _, question in asked]
        folder = trial.evaluation / "generations" / fingerprint(self.identity)
        replies = self._replies(groups, CachedGenerator(self.engine, folder, self.settings.executor(executor)))
        places = product(asked, range(self.settings.samples))
        return [
            replace(
                Sample.of(name, trial.seed, question, number, answer.thinking, answer.attempt, not answer.is_finished),
                at_token_limit=None if reply is _NO_ANSWER else reply.finish == "length",
                tokens=reply.tokens,
                confidence=reply.confidence,
            )
            for ((name, question), number), reply, answer in zip(
                places, replies, self._responder.answers(replies), strict=True
            )
        ]

    def _requests(self, asked: Question, seed: int) -> list[Request]:
        columns = {"question": asked.text, "choices": asked.choices, "gold": asked.gold}
        return self._responder.requests(messages_for(asked, self.settings), seed, **columns)

    def _replies(self, groups: Sequence[Sequence[Request]], generator: CachedGenerator) -> list[Generation]:
        """Return the reply to each request in order, or raise if one may yet come."""
        settings = self.settings

        def serves(reply: Reply | None) -> bool:
            lacks = isinstance(reply, Generation) and reply.confidence is None and settings.needs_probabilities
            return reply is not None and not lacks

        # Probabilities are kept whenever they are free, so that asking for FRS later generates nothing.
        probabilities = self._responder.engine.takes_tokens or settings.needs_probabilities
        sampling = Sampling(settings.temperature, settings.top_p, probabilities=probabilities)
        forcing = self._forcing(settings.thinking_budget) if settings.thinking_budget else None
        check = partial(_require_probabilities, self.model) if settings.needs_probabilities else None
        with closing(self.engine):
            replies = generator.replies(groups, sampling, "Generating", forcing, check, serves)
        replies = [reply if serves(reply) else Failure("it has no probabilities") for reply in replies]
        account_for_failures(replies, "count as wrong")
        if not any(isinstance(reply, Generation) for reply in replies):
            raise CasekitError(f"No question got a response from {self.model}. See the warnings; --force asks again.")
        return [reply if isinstance(reply, Generation) else _NO_ANSWER for reply in replies]

    def _forcing(self, budget: int) -> BudgetForcing:
        opened = self._responder.opens_thinking
        return BudgetForcing(self.engine, self._thinking_format(), opened, budget, self.settings.waits)

    def _thinking_format(self) -> TextFormat:
        if self.settings.thinking_format:
            return text_format(self.settings.thinking_format)
        tokenizer = self.engine.chat.tokenizer
        if (own := noted_format(str(tokenizer.chat_template)) or own_format(tokenizer)) and own.open:
            return own
        if self.settings.delimiters:
            return text_format(self.settings.delimiters)
        raise CasekitError(
            f"Budget forcing needs to know where the thinking of {self.model} ends. "
            "Set evaluate.thinking_format to think or s1, give evaluate.delimiters, or remove evaluate.thinking_budget."
        )


def _require_probabilities(model: str, reply: Generation) -> None:
    if reply.confidence is None:
        raise CasekitError(
            f"The server gives no token probabilities for {model}, and FRS takes its confidence from them. "
            "Use another engine, or set evaluate.frs.confidence=self_consistency."
        )
