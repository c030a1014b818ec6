"""The transformers engine: loads the model, and hands it to the scorer and the generator.

All that needs torch is imported when the model runs, so that reading stored scores does not wait for it.
"""

import copy
import gc
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from casekit.data.tokens import ChatTokenizer
from casekit.engines.base import (
    BATCH_TOKENS,
    Engine,
    Failure,
    Generation,
    LogOdds,
    Prompt,
    Sampling,
    States,
    TokenStatistics,
    odds_of_labels,
)
from casekit.engines.checkpoint import Checkpoint, rotary_switch
from casekit.engines.settings import EngineSettings
from casekit.engines.tree import Labels, Span
from casekit.errors import CasekitError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_BATCH_TOKENS = 128
# The rest of a GPU is for the keys and values of long traces.
MAX_WEIGHT_FRACTION = 0.7


class TransformersEngine(Engine):
    def __init__(self, model: str, settings: EngineSettings) -> None:
        self.settings = settings
        self.checkpoint = Checkpoint(model, settings.revision, settings.trust_remote_code)
        self._state_readers: dict[int, Any] = {}
        self._halvings = 0

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "weights": self.checkpoint.version,
            "dtype": self.checkpoint.dtype(self.settings.dtype),
            # Stored scores and responses are found by a hash of this mapping, which has always had the entry.
            "quantization": None,
        }

    @property
    def chat(self) -> ChatTokenizer:
        return self.checkpoint.chat

    @cached_property
    def context(self) -> int:
        # Every stage asks for the context when it is planned.
        self.checkpoint.require_language_model()
        return self.checkpoint.context(self.settings.context)

    @cached_property
    def device(self) -> Any:
        from casekit.engines.transformers.hardware import choose_device

        return choose_device(self.settings.device)

    @property
    def batch_tokens(self) -> int:
        return (self.settings.batch_tokens or (4096 if self.device.type == "cpu" else BATCH_TOKENS)) >> self._halvings

    @cached_property
    def model(self) -> Any:
        return self._load(self.checkpoint.config)

    def label_log_odds(self, spans: Sequence[Span], labels: Labels) -> list[LogOdds]:
        scorer = self._scorer
        before = scorer.tokens_computed
        found = self._within_memory(scorer, spans, lambda some: scorer.log_probabilities(some, labels))
        self.tokens_computed += scorer.tokens_computed - before
        return [[[odds_of_labels(*leaf) for leaf in branch] for branch in span.tolist()] for span in found]

    def prompt_log_odds(self, prompts: Sequence[list[int]], labels: Labels) -> list[float | Failure]:
        from casekit.engines.transformers.scorers import SeparatePrompts

        self.tokens_computed += sum(map(len, prompts))
        reader = SeparatePrompts(self.model)
        found = self._within_memory(reader, prompts, lambda some: [reader.read(each, labels) for each in some])
        return [odds_of_labels(*pair) for pair in found]

    def states(self, spans: Sequence[Span], layers: Sequence[int]) -> list[States]:
        depth = max(layers)
        if depth not in self._state_readers:
            self._state_readers[depth] = self._state_reader(depth)
        reader = self._state_readers[depth]
        before = reader.tokens_computed
        states = self._within_memory(reader, spans, lambda some: reader.states(some, layers))
        self.tokens_computed += reader.tokens_computed - before
        return states

    def token_statistics(self, tokens: Sequence[int], positions: Sequence[int]) -> TokenStatistics:
        from casekit.engines.transformers.token_statistics import token_statistics

        self.tokens_computed += len(tokens) - 1
        return token_statistics(self.model, tokens, positions)

    def generate(self, prompts: Sequence[Prompt], sampling: Sampling) -> Iterator[tuple[int, Generation | Failure]]:
        from casekit.engines.transformers.generation import generate

        return generate(self, lambda: self._packed, self.settings.batch_size, prompts, sampling)

    def close(self) -> None:
        self._state_readers.clear()
        for loaded in ("model", "_packed", "_scorer"):
            self.__dict__.pop(loaded, None)
        if torch := sys.modules.get("torch"):
            gc.collect()
            torch.cuda.empty_cache()

    def _within_memory(
        self, reader: Any, items: Sequence[Item], read: Callable[[Sequence[Item]], list[Result]]
    ) -> list[Result]:
        """Read a batch. Whenever the GPU's memory runs out, halve this and all later batches, and go on."""
        import torch

        results: list[Result] = []
        size = len(items)
        while len(results) < len(items):
            with suppress(torch.OutOfMemoryError):
                results += read(items[len(results) :][:size])
                continue
            # Outside the handler, whose traceback would keep the failed pass's tensors.
            if size == 1 and self.batch_tokens < 2 * _MIN_BATCH_TOKENS:
                raise CasekitError(
                    f"{self.checkpoint.name} runs out of GPU memory on one trace alone. Its scores so far are kept. "
                    "Lower `context`, so that long traces are judged through a window, or give it more GPUs."
                )
            size = max(1, size // 2)
            self._halvings += self.batch_tokens >= 2 * _MIN_BATCH_TOKENS
            logger.warning("The GPU's memory ran out; going on with batches of %d tokens.", self.batch_tokens)
            reader.resize(self.batch_tokens)
            gc.collect()
            torch.cuda.empty_cache()
        return results

    @cached_property
    def _packed(self) -> Any:
        from casekit.engines.transformers.projection import PackedModel

        return PackedModel(self.model)

    @cached_property
    def _scorer(self) -> Any:
        from casekit.engines.transformers.scorers import CopiedState, SeparatePrompts, tree_scorer

        model = self.model
        if scorer := tree_scorer(model, self.batch_tokens, self.chat):
            return scorer
        logger.warning(
            "The one pass does not cover this %s model; a slower exact way is used.", model.config.model_type
        )
        return SeparatePrompts(model) if rotary_switch(model.config) else CopiedState(model)

    def _state_reader(self, depth: int) -> Any:
        from casekit.engines.transformers.decoder import Decoder, RopeMode, Unsupported
        from casekit.engines.transformers.one_pass import OnePass
        from casekit.engines.transformers.scorers import check_one_pass

        config = copy.deepcopy(self.checkpoint.config)
        text = config.get_text_config()
        # Gemma 4's layers differ in their sizes, and its weights fit only a model that has all of them.
        if not text.is_heterogeneous:
            text.num_hidden_layers = depth
            if getattr(text, "layer_types", None):
                text.layer_types = text.layer_types[:depth]
        model = self._load(config, partial=True)
        try:
            decoder = Decoder(model)
        except Unsupported:
            decoder = None
        if decoder is None or not hasattr(decoder.body, "layers"):
            raise CasekitError(
                f"A fitted judge cannot be built on a {config.model_type} model. Use one of plain attention layers, "
                "such as a Llama or a Qwen3."
            )
        # Heads are fitted for one rotary scheme, so a model that has two keeps to the one for long prompts.
        reader = OnePass(decoder, self.batch_tokens, RopeMode(reaches=rotary_switch(config) or 0))
        if self.device.type == "cuda" and not reader.rope_mode.reaches:
            check_one_pass(reader, model, self.chat)
        return reader

    def _model_class(self) -> Any:
        return self.checkpoint.model_class

    def _needs_several_gpus(self, config: Any, dtype: Any) -> bool:
        """Whether the weights leave too little room on one GPU. Layers on several take turns, which gains no speed."""
        import torch

        weights = self.checkpoint.empty_model(config).num_parameters() * (
            self.checkpoint.quantised_bytes or dtype.itemsize
        )
        return bool(weights > MAX_WEIGHT_FRACTION * torch.cuda.get_device_properties(0).total_memory)

    def _load(self, config: Any, partial: bool = False) -> Any:
        import torch

        from casekit.engines.transformers.hardware import arithmetic, refuse_silent_cpu

        name = self.checkpoint.name
        if self.settings.device == "auto":
            refuse_silent_cpu(name, config, "device=cpu in the section that names the model, as in judge.device=cpu")
        dtype = getattr(torch, self.identity["dtype"])
        spread = self.device.type == "cuda" and self.device.index is None and self._needs_several_gpus(config, dtype)
        # The library's report would list every layer that was left out on purpose.
        report = logging.getLogger("transformers.modeling_utils")
        report.disabled = partial
        try:
            with self.checkpoint.explaining_errors():
                model, loading = self._model_class().from_pretrained(
                    name,
                    config=config,
                    dtype=dtype,
                    device_map="auto"
                    if spread
                    else {"": self.device if self.device.type == "cpu" else self.device.index or 0},
                    output_loading_info=True,
                    **self.checkpoint.weight_arguments,
                )
        except torch.OutOfMemoryError as error:
            raise CasekitError(f"{name} does not fit on {self.device}. Use more GPUs, or a smaller model.") from error
        finally:
            report.disabled = False
        if missing := sorted(loading["missing_keys"]):
            raise CasekitError(f"{name} has no weights for {missing[0]}, which would be random. Use a whole causal LM.")
        if spread and any(parameter.device.type != "cuda" for parameter in model.parameters()):
            raise CasekitError(f"{name} does not fit on the visible GPUs. Use more of them, or a smaller model.")
        if arithmetic(dtype, self.device) != dtype:
            model.float()
        return model.eval()
