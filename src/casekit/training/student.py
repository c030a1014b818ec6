"""The model to be trained: its tokenizer as it will be saved, its limits and, last of all, its weights."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from torch.distributed.fsdp import FSDPModule
from transformers import AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.quantizers import AutoQuantizationConfig

from casekit.data.formats import CONFIG_KEY, text_format
from casekit.data.layout import ChatLayout
from casekit.engines.checkpoint import Checkpoint
from casekit.engines.transformers.sinks import attention_arguments
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.training.adapter import freeze_towers
from casekit.training.settings import TrainSettings

_RECURRENT_LAYERS = {"linear_attention", "conv", "hybrid", "hybrid_sliding"}


def checkpoint_of(settings: TrainSettings) -> Checkpoint:
    keys = settings.passed_through | settings.model_arguments
    return Checkpoint(settings.model, keys.get("revision"), keys.get("trust_remote_code", False))


def given_template(settings: TrainSettings) -> str | None:
    """Return the template that `chat_template_path` names: a Jinja file, or another model's."""
    source = settings.passed_through.get("chat_template_path")
    if source is None:
        return None
    path = Path(source).expanduser()
    if path.is_file():
        return path.read_text(encoding="utf-8")
    try:
        # A repository may hold only a tokenizer, which is no `Checkpoint`.
        tokenizer = AutoTokenizer.from_pretrained(str(path), mistral_format=False, trust_remote_code=False)
        return str(tokenizer.get_chat_template())
    except (OSError, ValueError) as error:
        raise CasekitError(
            f"train.chat_template_path={source} gives no template. Name a Jinja file, or a model that has a template."
        ) from error


def _unshard(head: torch.nn.Module) -> None:
    """Have FSDP gather the output head, so that it also sums the head's gradient over the processes.

    TRL's loss reads the weight without calling the head. In a multimodal model with an untied head, such as Mistral 3,
    no other module of its FSDP group is called either, and each shard would learn from one process's rows alone.
    """
    if isinstance(head, FSDPModule):
        head.unshard()


class Student(ChatLayout):
    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.checkpoint = checkpoint_of(settings)
        self.checkpoint.require_language_model()
        self._dequantising = self._dequantising_arguments()
        self.max_length = self._max_length()
        self._check_packing()
        tokenizer = self.checkpoint.load_tokenizer()
        tokenizer.chat_template = given_template(settings) or tokenizer.chat_template
        if not tokenizer.chat_template:
            raise CasekitError(
                f"{settings.model} has no chat template. Set train.chat_template_path to a Jinja file, "
                "or to a model whose template to use."
            )
        try:
            super().__init__(tokenizer, text_format(settings.format) if settings.format else None)
        except TemplateError as error:
            raise CasekitError(
                f"The chat template of {settings.model} fails: {error}. Set train.chat_template_path to one that works."
            ) from error

    def load(self, dtype: torch.dtype | str, **overrides: Any) -> PreTrainedModel:
        """Load the weights, with configs that record the format and stop at the end token."""
        defaults = {"dtype": dtype, **self.checkpoint.weight_arguments, **attention_arguments(self.checkpoint.config)}
        arguments = defaults | self.settings.model_arguments | overrides | self._dequantising
        try:
            with self.checkpoint.explaining_errors():
                model = self.checkpoint.model_class.from_pretrained(
                    self.settings.model, **{key: value for key, value in arguments.items() if value is not None}
                )
        except (TypeError, ImportError) as error:
            raise CasekitError(f"Cannot load {self.settings.model}: {error}\nCheck train.model_init_kwargs.") from error
        model.get_decoder().register_forward_hook(lambda *_: _unshard(model.get_output_embeddings()))
        freeze_towers(model)
        setattr(model.config, CONFIG_KEY, self.format.spec)
        model.config.get_text_config().eos_token_id = self.tokenizer.eos_token_id
        model.generation_config = self._stopping(model.generation_config)
        return model

    def _stopping(self, generation: GenerationConfig) -> GenerationConfig:
        stops = generation.eos_token_id
        stops = [stops] if isinstance(stops, int) else stops or []
        try:
            generation.validate(strict=True)
        except ValueError:
            # Such a config loads but cannot be saved, which would show only after the training.
            note("The generation config of %s contradicts itself and is left out.", self.settings.model)
            generation = GenerationConfig(bos_token_id=generation.bos_token_id, pad_token_id=generation.pad_token_id)
        generation.eos_token_id = list(dict.fromkeys([self.tokenizer.eos_token_id, *stops]))
        return generation

    def _end_token(self) -> str:
        token = self.settings.passed_through.get("eos_token") or super()._end_token()
        if token not in self.tokenizer.get_vocab():
            raise CasekitError(
                f"{self.settings.model} has no token {token!r} to end a turn with. Set train.eos_token to one it has."
            )
        if str(token) in self.format.close:
            raise CasekitError(
                f"{token} would end both the thinking and the turn of {self.settings.model}. Set train.format=think."
            )
        return str(token)

    def _dequantising_arguments(self) -> dict[str, Any]:
        """Widen weights that are published in a few bits. Refuse others that could not be trained and then merged."""
        given = getattr(self.checkpoint.config, "quantization_config", None) or {}
        method = given.get("quant_method", "bitsandbytes")
        if method in ("mxfp4", "fp8"):
            return {"quantization_config": AutoQuantizationConfig.from_dict(given | {"dequantize": True})}
        if given and not (method == "bitsandbytes" and self.settings.lora):
            remedy = "set train.lora=true, or " if method == "bitsandbytes" else ""
            raise CasekitError(
                f"{self.settings.model} is quantised with {method}, so its weights cannot be trained: {remedy}"
                "set train.model to the model that it was made from."
            )
        return {}

    def _check_packing(self) -> None:
        """Refuse to join rows where the state of a recurrent layer would run on from one into the next."""
        joining = [key for key in ("packing", "padding_free") if self.settings.passed_through.get(key)]
        layers = _RECURRENT_LAYERS.intersection(
            getattr(self.checkpoint.config.get_text_config(), "layer_types", None) or ()
        )
        if not joining or not layers:
            return
        has_kernels = find_spec("causal_conv1d") and (layers == {"conv"} or find_spec("fla") or find_spec("mamba_ssm"))
        if not has_kernels or self.settings.passed_through.get("use_cpu"):
            raise CasekitError(
                f"{self.settings.model} has recurrent layers, which keep packed rows apart only with GPU kernels "
                f"(causal-conv1d, and flash-linear-attention or mamba-ssm). Set train.{joining[0]}=false."
            )

    def _max_length(self) -> int:
        context = self.settings.model_arguments.get("max_position_embeddings", self.checkpoint.stated_context)
        wanted = self.settings.max_length or context
        if not wanted:
            raise CasekitError(f"{self.settings.model} does not state how many tokens it reads. Set train.max_length.")
        if context and wanted > context:
            raise CasekitError(
                f"train.max_length={wanted} is more than the {context} tokens that {self.settings.model} can read. "
                "Lower it, or choose a model with a longer context."
            )
        return int(wanted)
