"""The vLLM engine: a request for each prompt of a tree, in the order in which its prefix cache serves them."""

import gc
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from casekit.data.tokens import ChatTokenizer
from casekit.engines.base import (
    NOT_FINITE,
    Engine,
    Failure,
    Generation,
    Prompt,
    Sampling,
    finish_of,
    odds_of_labels,
    prompt_too_long,
    reply_text,
    turn_ends,
)
from casekit.engines.checkpoint import Checkpoint, rotary_switch
from casekit.engines.settings import EngineSettings
from casekit.engines.tree import Labels
from casekit.engines.vllm.startup import require_vllm, start
from casekit.errors import CasekitError

_KEY_OF_ARGUMENT = {
    **{key: key for key in ("model", "revision", "dtype", "tensor_parallel_size", "trust_remote_code")},
    "tokenizer": "model",
    "max_model_len": "context",
}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)

Request = tuple[list[int], dict[str, Any]]
"""A prompt, and the arguments of its `SamplingParams`."""


def with_float32_head(config: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """Add to the user's `hf_overrides`. With a head in half precision, many steps' verdicts would tie."""
    text = config.get_text_config()
    # vLLM refuses it for a quantised head.
    if any(getattr(each, "quantization_config", None) for each in (config, text)):
        return overrides
    head = {"head_dtype": overrides.get("head_dtype", "float32")}
    # A wrapper, such as Gemma 3's, builds its language model from the inner config alone.
    inner = {name: head | overrides.get(name, {}) for name in config.sub_configs if getattr(config, name) is text}
    return head | overrides | inner


class VllmEngine(Engine):
    def __init__(self, model: str, settings: EngineSettings) -> None:
        require_vllm()
        for name in settings.engine_args.keys() & _KEY_OF_ARGUMENT.keys():
            raise CasekitError(f"engine_args.{name} is set by casekit. Use the key `{_KEY_OF_ARGUMENT[name]}`.")
        self.settings, self._reads_verdicts = settings, False
        self.checkpoint = Checkpoint(model, settings.revision, settings.trust_remote_code)
        self.base = self.checkpoint.base

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "engine": "vllm",
            "weights": self.base.version,
            "adapter": self.checkpoint.version if self.checkpoint.adapter else None,
            "dtype": self.base.dtype(self.settings.dtype),
            "engine_args": self.settings.deciding_args,
        }

    @property
    def chat(self) -> ChatTokenizer:
        return self._tokenizer_source.chat

    @cached_property
    def context(self) -> int:
        return self.base.context(self.settings.context)

    def prompt_log_odds(self, prompts: Sequence[list[int]], labels: Labels) -> list[float | Failure]:
        self._reads_verdicts = True
        sampling = {
            "max_tokens": 1,
            "temperature": 0,
            "detokenize": False,
            "logprob_token_ids": [labels.yes, labels.no],
        }
        odds: list[float | Failure] = [prompt_too_long(len(prompt), self.context) for prompt in prompts]
        fitting = {index: (prompt, sampling) for index, prompt in enumerate(prompts) if len(prompt) < self.context}
        for index, output in self._run(fitting):
            self.tokens_computed += len(prompts[index]) - (output.num_cached_tokens or 0)
            [chosen] = output.outputs[0].logprobs
            odds[index] = odds_of_labels(chosen[labels.yes].logprob, chosen[labels.no].logprob)
        return odds

    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[int, Generation | Failure]]:
        common = {
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "stop": list(sampling.stop),
            "stop_token_ids": sorted(turn_ends(self.chat)),
            "logprobs": 0 if sampling.probabilities else None,
            # vLLM's own text serves only to find a stop, which may be made of control tokens.
            "detokenize": bool(sampling.stop),
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
        requests: dict[int, Request] = {}
        for index, prompt in enumerate(prompts):
            tokens = self.prompt_tokens(prompt)
            if (room := self.room(prompt, len(tokens))) < 1:
                yield index, prompt_too_long(len(tokens), self.context)
            else:
                requests[index] = tokens, common | {"max_tokens": room, "seed": prompt.seed}
        for index, output in self._run(requests):
            before = requests[index][0][-1:] if prompts[index].prefill else []
            yield index, self._generation(output.outputs[0], before, sampling)

    def close(self) -> None:
        if engine := self.__dict__.pop("_engine", None):
            engine.engine_core.shutdown()
            del engine
            gc.collect()

    @property
    def _tokenizer_source(self) -> Checkpoint:
        """An adapter may have been trained under a template of its own."""
        return self.checkpoint if (Path(self.checkpoint.name) / "tokenizer_config.json").exists() else self.base

    @cached_property
    def _engine(self) -> Any:
        arguments = {
            "model": self.base.name,
            **self.base.arguments,
            "tokenizer": self._tokenizer_source.name,
            "dtype": self.identity["dtype"],
            "max_model_len": self._max_model_len,
            "tensor_parallel_size": self.settings.tensor_parallel_size,
            "enable_prefix_caching": True,
        }
        if adapter := self.checkpoint.adapter:
            rank = max([adapter["r"], *(adapter.get("rank_pattern") or {}).values()])
            arguments |= {"enable_lora": True, "max_lora_rank": next((r for r in _LORA_RANKS if r >= rank), rank)}
        arguments |= self.settings.engine_args
        if self._reads_verdicts:
            arguments["hf_overrides"] = with_float32_head(self.base.config, arguments.get("hf_overrides") or {})
        return start(arguments)

    @property
    def _max_model_len(self) -> int:
        """With -1, vLLM takes as much of the model's context as its cache holds. All of 262,144 tokens seldom fit."""
        # It would hold a longrope model to its short context, and rotate it otherwise.
        return self.context if self.settings.context or rotary_switch(self.base.config) else -1

    def _require_room(self, requests: Iterable[Request]) -> None:
        """Refuse what vLLM would cut short, as a result must not depend on the memory of the GPU that made it."""
        needed = max(len(tokens) + arguments["max_tokens"] for tokens, arguments in requests)
        if needed > (room := self._engine.model_config.max_model_len):
            raise CasekitError(
                f"A prompt and its reply may take {needed:,} tokens, and vLLM has room for {room:,} of "
                f"{self.base.name}. Set context={room} or less in the section that names the model, or use more GPUs."
            )

    def _run(self, requests: Mapping[int, Request]) -> Iterator[tuple[int, Any]]:
        if not requests:
            return
        engine = self._engine
        self._require_room(requests.values())
        from vllm import SamplingParams
        from vllm.lora.request import LoRARequest
        from vllm.sampling_params import RequestOutputKind

        adapter = LoRARequest("adapter", 1, self.checkpoint.name) if self.checkpoint.adapter else None
        waiting = {uuid.uuid4().hex: index for index in requests}
        try:
            for name, index in waiting.items():
                tokens, arguments = requests[index]
                sampling = SamplingParams(**arguments, output_kind=RequestOutputKind.FINAL_ONLY)
                engine.add_request(name, {"type": "token", "prompt_token_ids": tokens}, sampling, lora_request=adapter)
            while waiting:
                for output in engine.step():
                    if output.finished and output.request_id in waiting:
                        yield waiting.pop(output.request_id), output
        finally:
            if waiting and "_engine" in self.__dict__:
                engine.abort_request(list(waiting))

    def _generation(self, output: Any, before: list[int], sampling: Sampling) -> Generation | Failure:
        if output.finish_reason not in ("stop", "length"):
            return Failure(f"vLLM gave the request up ({output.finish_reason})")
        finish, tokens = finish_of(output.finish_reason, output.stop_reason), list(output.token_ids)
        probabilities = None
        if sampling.probabilities:
            probabilities = [math.exp(top[token].logprob) for token, top in zip(tokens, output.logprobs, strict=True)]
            if any(map(math.isnan, probabilities)):
                return NOT_FINITE
        text = reply_text(self.chat, before, tokens[:-1] if finish == "end" else tokens, sampling.stop)
        return Generation(text, finish, len(tokens), probabilities)
