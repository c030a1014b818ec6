"""The recipe's `train` section: a few keys of our own, and those of TRL's SFTConfig and peft's LoraConfig."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from casekit.data.formats import text_format
from casekit.data.settings import TraceSettings
from casekit.runs.workers import DDP_TIMEOUT
from casekit.settings import Location, Settings, section_or, suggest

SAVE_STEPS = 50
"""For checkpoints that go by steps. The usual 500 is more than a whole run on 1,000 rows."""

_WHOLE_TURN = "The loss always covers the assistant's turn, and only that"
_NO_EVAL_SET = "train.held_out and the `evaluate` section test the finished model"
_NO_PUSH = "Set the `hub` section and run `casekit push`"

# SFTConfig's keys that would undo a promise of ours: the values that do not, and the reason for refusing others.
_RESTRICTED: dict[str, tuple[tuple[Any, ...], str]] = {
    "output_dir": ((), "Set output_dir at the top of the recipe"),
    "seed": ((), "Set `seeds` at the top of the recipe"),
    "resume_from_checkpoint": ((), "Training resumes by itself"),
    "save_only_model": ((False,), "Training could not resume from such a checkpoint"),
    "ignore_data_skip": ((False,), "A resumed run would see other rows than an unbroken one"),
    "assistant_only_loss": ((True,), _WHOLE_TURN),
    "completion_only_loss": ((True,), _WHOLE_TURN),
    "dataset_text_field": ((), "Name the columns in data.columns"),
    "dataset_kwargs": ((), "casekit prepares the rows itself"),
    "truncation_mode": (("keep_start",), "train.overlong decides what happens to long rows"),
    "packing_strategy": (("bfd",), "The other strategies cut rows in two"),
    "train_sampling_strategy": (("random", "sequential"), "Batches would depend on the number of processes"),
    "auto_find_batch_size": ((False,), "It would change the global batch; lower per_device_train_batch_size instead"),
    "average_tokens_across_devices": ((True,), "The loss would depend on the number of processes"),
    "eval_strategy": (("no",), _NO_EVAL_SET),
    "eval_on_start": ((False,), _NO_EVAL_SET),
    "load_best_model_at_end": ((False,), _NO_EVAL_SET),
    "push_to_hub": ((False,), _NO_PUSH),
    "hub_token": ((), _NO_PUSH),
}

# Keys that change speed, memory or what is logged and kept, but not the model; a run that ran out of memory or time
# can change them and go on.
_INCIDENTAL = (
    "activation_",
    "assistant_only_loss",
    "completion_only_loss",
    "gradient_checkpointing",
    "dataloader_num_workers",
    "dataloader_pin_memory",
    "dataset_num_proc",
    "ddp_",
    "disable_tqdm",
    "log_",
    "logging_",
    "report_to",
    "run_name",
    "save_",
    "torch_empty_cache_steps",
)

_RENAMED = {
    "warmup_ratio": "warmup_steps",
    "max_seq_length": "max_length",
    "block_size": "max_length",
    "model_name_or_path": "model",
    "epochs": "num_train_epochs",
    "lr": "learning_rate",
    "batch_size": "global_batch_size",
    "use_peft": "lora",
    "attn_implementation": "model_init_kwargs.attn_implementation",
    "dtype": "model_init_kwargs.dtype",
}

# The libraries check their richer types themselves, but would take any string for a number or a switch.
# peft's annotations are strings.
_PLAIN_TYPES: dict[Any, Any] = {
    annotation: meaning
    for kind in (bool, int, float)
    for annotation, meaning in ((kind, kind), (kind.__name__, kind), (kind | None, kind | None))
}


def _with_library_keys(values: Mapping[str, Any], own: Mapping[str, Any], config: type) -> dict[str, Any]:
    """Check the keys that are not ours against a library's dataclass, and give their values its types."""
    types = {field.name: _PLAIN_TYPES.get(field.type, Any) for field in fields(config) if field.init}
    checked = dict(values)
    for key in (key for key in values if key not in own):
        if key not in types:
            raise ValueError(f"unknown key {key!r}. {suggest(str(key), [*own, *types])}")
        adapter: TypeAdapter[Any] = TypeAdapter(types[key])
        try:
            checked[key] = adapter.dump_python(adapter.validate_python(values[key]), mode="json")
        except ValidationError as error:
            raise ValueError(f"{key}: {error.errors()[0]['msg']}, not {values[key]!r}.") from None
    return checked


class LoraSettings(Settings):
    """Takes the other keys of peft's LoraConfig too."""

    model_config = ConfigDict(extra="allow")

    r: PositiveInt = 16
    """The adapter's rank."""
    lora_alpha: PositiveFloat = 32.0
    """The adapter's update is scaled by lora_alpha / r."""
    target_modules: list[str] | str = "all-linear"
    """The layers to adapt: a list of names, or a regular expression."""

    @model_validator(mode="before")
    @classmethod
    def _check_peft_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or values.keys() <= cls.model_fields.keys():
            return values
        from peft import LoraConfig

        return _with_library_keys(values, cls.model_fields, LoraConfig)


class TrainSettings(Settings):
    """Supervised fine-tuning. Takes the other keys of TRL's SFTConfig too."""

    model_config = ConfigDict(extra="allow")

    model: Location
    """A Hub id or folder of the student, the model to fine-tune."""
    format: str | tuple[str, ...] | None = None
    """How the thinking is delimited: a format's name, or two tags. By default the chat template's own, else `think`."""
    max_length: PositiveInt | None = None
    """The maximum tokens in a row; by default the model's own limit."""
    overlong: Literal["error", "drop", "truncate"] = "error"
    """What to do with a row over `max_length`. A truncated row loses its answer and its end token."""
    global_batch_size: PositiveInt | None = None
    """The rows per optimiser step, over all processes; by default 16, unless `gradient_accumulation_steps` is set."""
    per_device_train_batch_size: PositiveInt = 1
    """The maximum rows in one forward pass. It changes speed and memory, not the global batch."""
    learning_rate: NonNegativeFloat = 2e-5
    """The peak learning rate. LoRA needs about ten times that of a full fine-tune."""
    num_train_epochs: PositiveFloat = 3.0
    """The number of passes over the data."""
    max_steps: int = -1
    """If positive, the number of optimiser steps, in place of num_train_epochs."""
    lora: Annotated[LoraSettings | None, section_or()] = None
    """Train a LoRA adapter and merge it, instead of training every weight. `true` takes the defaults."""
    held_out: TraceSettings | None = None
    """Traces for measuring and comparing each trained model's loss. Give a path, or keys as for one source."""

    @property
    def passed_through(self) -> dict[str, Any]:
        """The SFTConfig keys that are not declared here."""
        return dict(self.model_extra or {})

    @property
    def model_arguments(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        return self.passed_through.get("model_init_kwargs") or {}

    @property
    def recomputes_activations(self) -> bool:
        keys = self.passed_through
        return keys.get("activation_checkpointing", keys.get("gradient_checkpointing")) is not False

    @property
    def saves_by_time(self) -> bool:
        """Whether checkpoints serve only to resume, and the user has not said when to write them."""
        return not self.passed_through.keys() & {"save_steps", "save_strategy", "save_total_limit"}

    @property
    def timeout(self) -> int:
        return self.passed_through.get("ddp_timeout", DDP_TIMEOUT)

    def is_incidental(self, key: str) -> bool:
        """Whether a key leaves the trained model as it is."""
        if key == "per_device_train_batch_size":
            return "gradient_accumulation_steps" not in self.passed_through
        return key.startswith(_INCIDENTAL) or key in ("trust_remote_code", "cache_dir")

    def deciding(self, unused: Collection[str] = ()) -> dict[str, Any]:
        keys = super().deciding(unused)
        if given := keys.pop("model_init_kwargs", None):
            arguments = {name: value for name, value in given.items() if not self.is_incidental(name)}
            keys |= {"model_init_kwargs": arguments} if arguments else {}
        return keys

    @model_validator(mode="before")
    @classmethod
    def _check_trl_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or values.keys() <= cls.model_fields.keys():
            return values
        if renamed := [key for key in values if key in _RENAMED]:
            raise ValueError(f"unknown key {renamed[0]!r}. Did you mean {_RENAMED[renamed[0]]!r}?")
        from trl import SFTConfig

        return _with_library_keys(values, cls.model_fields, SFTConfig)

    @field_validator("format")
    @classmethod
    def _check_format(cls, spec: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        if spec is not None:
            text_format(spec)
        return spec

    @field_validator("held_out", mode="before")
    @classmethod
    def _read_path(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and not value.get("path"):
            raise ValueError("it names no traces. Set train.held_out.path.")
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        given = self.passed_through
        for key, (allowed, reason) in _RESTRICTED.items():
            if key in given and given[key] not in allowed:
                raise ValueError(f"{key} cannot be {'changed' if allowed else 'set'} here. {reason}.")
        if not isinstance(self.model_arguments, dict):
            raise ValueError("model_init_kwargs is a section of keys, as in train.model_init_kwargs.dtype=bfloat16.")
        if "token" in self.model_arguments:
            raise ValueError("a token would be saved with the recipe and the model. Run `hf auth login` instead.")
        if self.max_steps == 0 or given.get("gradient_accumulation_steps", 1) < 1:
            raise ValueError("there would be no step to take. To evaluate a model as it is, set train=null.")
        reporters = given.get("report_to")
        if any(name in ("wandb", "all") for name in (reporters if isinstance(reporters, list) else [reporters])):
            raise ValueError("report_to cannot turn on W&B. Add a `wandb` section, or pass wandb.project=NAME.")
        if "gradient_accumulation_steps" in given and self.global_batch_size:
            raise ValueError("global_batch_size decides gradient_accumulation_steps. Set only one of them.")
        if given.get("packing") and not self.max_length:
            raise ValueError("packing fills sequences of max_length tokens. Set train.max_length.")
        return self
