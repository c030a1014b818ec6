"""The two ways to a server: token ids to /completions where we have its tokenizer, else messages to its chat."""

import logging
import string
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from casekit.data.tokens import ChatTokenizer, Message
from casekit.engines.base import (
    MIN_LABEL_MASS,
    TEMPLATE_TOKENS,
    Engine,
    Failure,
    Generation,
    Prompt,
    Sampling,
    prompt_too_long,
    reply_text,
    turn_ends,
)
from casekit.engines.checkpoint import Checkpoint
from casekit.engines.openai.limits import Request
from casekit.engines.openai.replies import Matches, Reply, ServedModel, log_odds, spelt
from casekit.engines.openai.server import Server
from casekit.engines.settings import EngineSettings
from casekit.engines.tree import Labels
from casekit.errors import CasekitError
from casekit.notes import note

logger = logging.getLogger(__name__)

_TOP_LOGPROBS = 20
# It cannot be asked for tokens by id, but has no limit on their number.
_TOP_LOGPROBS_OF_LLAMA_CPP = 400
_SERVERS_WITH_RAW_PROBABILITIES = ("vllm", "llamacpp")
# A chat model is asked for one word, and every spelling counts, so more is expected of it than of two exact tokens.
_MIN_WORD_MASS = 1e-3


def open_route(model: str, settings: EngineSettings) -> Engine:
    return (TokenRoute if settings.tokenizer else ChatRoute)(model, settings)


class _Route(Engine):
    def __init__(self, model: str, settings: EngineSettings, path: str, trivial: dict[str, Any]) -> None:
        self.model, self.settings, self._path = model, settings, path
        self.server = Server(settings, self.usage, path, trivial)
        self._gives_logprobs, self._reported_requests = False, 0

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Two servers may give one name to different models. Neither names its weights, but a folder may."""
        return {
            "engine": "openai",
            "server": self.server.address.rstrip("/"),
            "route": self._path,
            "served": self.model,
            "weights": Checkpoint(self.model).version if Path(self.model).is_dir() else self.settings.revision,
            "engine_args": self.settings.deciding_args,
        }

    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[int, Generation | Failure]]:
        requests: dict[int, Request] = {}
        for index, prompt in enumerate(prompts):
            request = self._text_request(prompt, sampling)
            if request.max_tokens < 1:
                yield index, prompt_too_long(request.prompt_tokens, self.context)
            else:
                requests[index] = request
        if not requests:
            return
        self._check_context()
        self._warn_if_not_raw(sampling)
        indices = list(requests)
        for place, reply in self.server.ask(list(requests.values())):
            yield indices[place], reply if isinstance(reply, Failure) else self._generation(reply, sampling)

    def raise_if_stopped(self) -> None:
        # A program that goes on after this error may find the server back.
        cause, self.server.stopped = self.server.stopped, None
        if cause:
            raise CasekitError(f"Stopped, with finished work kept: {cause}.")

    def close(self) -> None:
        self.server.close()
        if self.usage["requests"] > self._reported_requests:
            self._reported_requests = self.usage["requests"]
            logger.info(
                "%s has used %d prompt tokens (%d of them cached) and %d generated ones, in %d requests.",
                self.model,
                *(self.usage[name] for name in ("prompt_tokens", "cached_tokens", "completion_tokens", "requests")),
            )

    @abstractmethod
    def _text_request(self, prompt: Prompt, sampling: Sampling) -> Request: ...

    def _generation(self, reply: Reply, sampling: Sampling) -> Generation | Failure:
        return reply.generation(sampling.probabilities)

    @cached_property
    def _served(self) -> ServedModel:
        return self.server.describe(self.model) or ServedModel(id=self.model)

    @property
    def _verdict_sampling(self) -> dict[str, float]:
        """Some servers report probabilities after temperature and top-p; these settings leave them as they were."""
        # llama.cpp's are always raw, and it fails a request for which it has drawn a part of a character.
        return {"temperature": 0.0 if self._served.is_on_llama_cpp else 1.0, "top_p": 1.0}

    def _check_context(self) -> None:
        limit = self._served.max_model_len
        if limit and limit < self.context:
            raise CasekitError(f"The server reads only {limit} tokens, not {self.context}. Set context={limit}.")

    def _warn_if_not_raw(self, sampling: Sampling) -> None:
        is_raw = self._served.owned_by in _SERVERS_WITH_RAW_PROBABILITIES
        if sampling.probabilities and (sampling.temperature, sampling.top_p) != (1, 1) and not is_raw:
            note(
                "This server may give token probabilities after temperature and top-p, as SGLang does. "
                "Confidences from it then cannot be compared with those from other engines."
            )

    def _request(self, fields: dict[str, Any], prompt_tokens: int, max_tokens: int) -> Request:
        body = {"model": self.model, **fields, **self.settings.engine_args}
        return Request({name: value for name, value in body.items() if value is not None}, prompt_tokens, max_tokens)

    def _verdicts(
        self, requests: Sequence[Request], yes: Matches, no: Matches, min_mass: float
    ) -> list[float | Failure]:
        self._check_context()
        replies = dict(self.server.ask(requests))
        shown = {index: reply.candidates for index, reply in replies.items() if not isinstance(reply, Failure)}
        self._gives_logprobs |= any(shown.values())
        if shown and not self._gives_logprobs:
            raise CasekitError(
                f"The server gives no log-probabilities for {self.model}. Set judge.method=reasoning, in which the "
                "judge writes its verdict out."
            )
        return [
            reply if isinstance(reply, Failure) else log_odds(shown[index], yes, no, min_mass)
            for index, reply in sorted(replies.items())
        ]


class TokenRoute(_Route):
    """The other engines' prompts, token for token."""

    def __init__(self, model: str, settings: EngineSettings) -> None:
        super().__init__(model, settings, "/completions", {"prompt": [0]})
        self.checkpoint = Checkpoint(str(settings.tokenizer), settings.revision, settings.trust_remote_code)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "tokenizer": self.checkpoint.version}

    @property
    def chat(self) -> ChatTokenizer:
        return self.checkpoint.chat

    @cached_property
    def context(self) -> int:
        return self.settings.context or self.checkpoint.context(None)

    def prompt_log_odds(self, prompts: Sequence[list[int]], labels: Labels) -> list[float | Failure]:
        fields = {
            **self._verdict_sampling,
            "max_tokens": 1,
            "logprobs": _TOP_LOGPROBS_OF_LLAMA_CPP if self._served.is_on_llama_cpp else _TOP_LOGPROBS,
            # vLLM then gives both labels however unlikely they are. Other servers pass over these two.
            "logprob_token_ids": [labels.yes, labels.no],
            "return_tokens_as_token_ids": True,
        }
        requests = [self._request({**fields, "prompt": prompt}, len(prompt), 1) for prompt in prompts]
        computed = self.usage["prompt_tokens"] - self.usage["cached_tokens"]
        odds = self._verdicts(requests, self._is_token(labels.yes), self._is_token(labels.no), MIN_LABEL_MASS)
        self.tokens_computed += self.usage["prompt_tokens"] - self.usage["cached_tokens"] - computed
        return odds

    def _is_token(self, token: int) -> Matches:
        names = {f"token_id:{token}", self.chat.tokenizer.decode([token]), reply_text(self.chat, [token], [token], ())}
        return lambda candidate: candidate.token in names if candidate.id is None else candidate.id == token

    @cached_property
    def _turn_ends(self) -> list[int]:
        return sorted(turn_ends(self.chat))

    def _text_request(self, prompt: Prompt, sampling: Sampling) -> Request:
        tokens = self.prompt_tokens(prompt)
        maximum = self.room(prompt, len(tokens))
        fields = {
            **_sampling_fields(prompt, sampling),
            "prompt": tokens,
            "max_tokens": maximum,
            "logprobs": 1 if sampling.probabilities else None,
            "stop_token_ids": self._turn_ends,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            # Left out, these would come from the checkpoint or the server, and differ from the other engines'.
            "top_k": -1,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
        }
        return self._request(fields | self._llama_cpp_fields, len(tokens), maximum)

    @cached_property
    def _llama_cpp_fields(self) -> dict[str, Any]:
        if not self._served.is_on_llama_cpp:
            return {}
        added = self.chat.tokenizer.added_tokens_decoder.values()
        return {
            # It would drop control tokens, which may delimit the thinking, and take the nucleus before the temperature.
            "preserved_tokens": [each.content for each in added if each.special],
            "samplers": ["temperature", "top_p"],
        }

    def _generation(self, reply: Reply, sampling: Sampling) -> Generation | Failure:
        generation, tokenizer = super()._generation(reply, sampling), self.chat.tokenizer
        if isinstance(generation, Generation) and generation.finish == "end":
            # With the other control tokens, llama.cpp writes the one that ended the reply. Qwen's pad token is one.
            for end in filter(None, [*tokenizer.convert_ids_to_tokens(self._turn_ends), tokenizer.pad_token]):
                generation = replace(generation, text=generation.text.removesuffix(end))
        return generation


class ChatRoute(_Route):
    """For hosted APIs, Ollama, and any server whose tokenizer is not at hand."""

    takes_tokens = False

    def __init__(self, model: str, settings: EngineSettings) -> None:
        super().__init__(model, settings, "/chat/completions", {"messages": [{"role": "user", "content": "Hello."}]})
        # OpenAI's own service refuses fields that it does not know, and has renamed `max_tokens`.
        self._at_openai = str(urlsplit(self.server.address).hostname).endswith((".openai.com", ".openai.azure.com"))

    @property
    def chat(self) -> ChatTokenizer:
        raise CasekitError(
            f"This needs the tokens of {self.model}, which a chat API does not show. Set `tokenizer` to the served "
            "model's Hub id or folder, or use another engine."
        )

    @cached_property
    def context(self) -> int:
        if context := self.settings.context or self._served.max_model_len:
            return context
        raise CasekitError(
            f"{self.server.address} does not state how many tokens {self.model} reads. Set `context`. For Ollama, "
            "which silently cuts a longer prompt, that is the context that `ollama ps` shows, and not the model's."
        )

    def count_tokens(self, text: str) -> int:
        """Overestimate the tokens: one for each digit, and one for every two other bytes."""
        return (len(text.encode()) + sum(map(text.count, string.digits)) + 1) // 2

    def word_log_odds(self, conversations: Sequence[Sequence[Message]]) -> list[float | Failure]:
        fields = {**self._verdict_sampling, "logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        requests = [self._chat_request(Prompt(messages, 1, thinking=False), fields) for messages in conversations]
        return self._verdicts(requests, spelt("yes"), spelt("no"), _MIN_WORD_MASS)

    def _text_request(self, prompt: Prompt, sampling: Sampling) -> Request:
        if prompt.prefill:
            raise CasekitError("A chat API cannot continue a reply. Set `tokenizer`, or use another engine.")
        fields = {**_sampling_fields(prompt, sampling), "logprobs": sampling.probabilities or None}
        return self._chat_request(prompt, fields)

    def _chat_request(self, prompt: Prompt, fields: dict[str, Any]) -> Request:
        length = TEMPLATE_TOKENS + sum(self.count_tokens(message["content"]) for message in prompt.messages)
        maximum = self.room(prompt, length)
        fields = {**fields, "messages": list(map(dict, prompt.messages))}
        fields["max_completion_tokens" if self._at_openai else "max_tokens"] = maximum
        if prompt.thinking is not None and not self._at_openai:
            fields["chat_template_kwargs"] = {"enable_thinking": prompt.thinking}
        # Ollama passes over the field above, and other servers may refuse this one.
        if prompt.thinking is False and self._served.is_on_ollama:
            fields["reasoning_effort"] = "none"
        return self._request(fields, length, maximum)


def _sampling_fields(prompt: Prompt, sampling: Sampling) -> dict[str, Any]:
    stop = list(sampling.stop) or None
    return {"temperature": sampling.temperature, "top_p": sampling.top_p, "seed": prompt.seed, "stop": stop}
