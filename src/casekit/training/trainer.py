"""TRL's SFTTrainer, set up from a recipe."""

import logging
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import torch
from accelerate import ParallelismConfig
from datasets import Dataset, concatenate_datasets
from transformers import PreTrainedModel, PrinterCallback, ProgressCallback, set_seed
from transformers.integrations import is_fsdp_enabled
from trl import SFTConfig, SFTTrainer

from casekit.errors import CasekitError
from casekit.notes import note
from casekit.runs.workers import Workers
from casekit.training.adapter import renew_blank_tokens, with_adapter
from casekit.training.batches import BatchLayout, GlobalBatchSampler
from casekit.training.callbacks import SaveByTime
from casekit.training.examples import IGNORED
from casekit.training.settings import SAVE_STEPS, TrainSettings
from casekit.training.student import Student

logger = logging.getLogger(__name__)

# Acted on before the trainer sees the model and the rows.
_ALREADY_APPLIED = ("model_init_kwargs", "chat_template_path", "eos_token", "assistant_only_loss")


def launched_layout(settings: TrainSettings) -> BatchLayout:
    return BatchLayout.of(settings, Workers.current().count // ParallelismConfig().non_data_parallel_size)


def sft_config(settings: TrainSettings, layout: BatchLayout, seed: int, checkpoints: Path) -> SFTConfig:
    """Make TRL's config, which also joins the launcher's other processes."""
    given = {key: value for key, value in settings.passed_through.items() if key not in _ALREADY_APPLIED}
    on_cpu = given.get("use_cpu", not torch.accelerator.is_available())
    has_bf16 = not on_cpu and torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    defaults = {
        "use_cpu": on_cpu,
        "bf16": has_bf16 and not given.get("fp16"),
        "logging_steps": 1,
        # The filter would show a diverged run's loss as a plausible number.
        "logging_nan_inf_filter": False,
        "save_steps": SAVE_STEPS,
        "save_strategy": "no" if settings.saves_by_time else "steps",
        # TRL pads on H100s for cuDNN's sake, and a padded row gets a dense mask in place of flash attention.
        "pad_to_multiple_of": None,
    }
    decided = {
        "output_dir": str(checkpoints),
        "seed": seed,
        "learning_rate": settings.learning_rate,
        "num_train_epochs": settings.num_train_epochs,
        "max_steps": settings.max_steps,
        "per_device_train_batch_size": layout.per_device,
        "gradient_accumulation_steps": layout.accumulation,
        # The rows fit already, and TRL would cut any that did not without a word.
        "max_length": settings.max_length if given.get("packing") else None,
    }
    try:
        arguments = SFTConfig(**defaults | given | decided)
    except (ValueError, TypeError, ImportError) as error:
        raise CasekitError(f"TRL refuses the `train` section: {error}") from error
    if arguments.pad_to_multiple_of is None:
        # It would build a graph for each length of row.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if arguments.n_gpu > 1:
        note(
            "Training on one of %d GPUs. To use all of them, see `hardware.training` in `casekit train --keys`.",
            arguments.n_gpu,
        )
        arguments._n_gpu = 1
    return arguments


def forward_dtype(arguments: SFTConfig) -> torch.dtype:
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(arguments.mixed_precision, torch.float32)


class GlobalBatchTrainer(SFTTrainer):
    """Takes the same optimiser steps on any number of processes."""

    def __init__(self, student: Student, arguments: SFTConfig, dataset: Dataset, layout: BatchLayout) -> None:
        lora = student.settings.lora
        set_seed(arguments.seed)
        # Trained weights stay in float32: most updates at a learning rate of 1e-5 are too small to change a bf16 one.
        # FSDP2 casts them on the first process alone. The others leave them unread, as long as they cast nothing.
        casts_later = not lora and "dtype" not in student.settings.model_arguments and is_fsdp_enabled()
        model = student.load(forward_dtype(arguments) if lora else "auto" if casts_later else torch.float32)
        if model.config.get_text_config() is not model.config and arguments.ddp_find_unused_parameters is None:
            # The towers are frozen, but DDP would wait for ever on any other weight that text does not reach.
            arguments.ddp_find_unused_parameters = True
        self.renewed_tokens = _renew_blank_tokens(model, student, dataset) if lora else []
        model = with_adapter(model, lora) if lora else model
        try:
            super().__init__(model, arguments, train_dataset=dataset, processing_class=student.tokenizer)
        except (ValueError, ImportError) as error:
            raise CasekitError(f"TRL refuses the `train` section: {error}") from error
        if casts_later and not (self.accelerator.is_fsdp2 and self.accelerator.mixed_precision != "no"):
            model.float()
        if self.get_total_train_batch_size(arguments) != layout.slots or self.accelerator.split_batches:
            raise CasekitError(
                "The launcher or train.accelerator_config changes the size of a batch. "
                "Launch with one of recipes/accelerate/, and set the size with train.global_batch_size."
            )
        self.layout = layout
        self.train_dataset: Dataset = _with_blank_row(self.train_dataset, student.tokenizer.eos_token_id)
        # TRL's loss can divide by the global batch's tokens for any model, but is told them only if this is set.
        self.model_accepts_loss_kwargs = True
        if self.is_fsdp_enabled:
            # Otherwise each GPU keeps the whole model's gradients while they accumulate: 122 GiB for 32B.
            self.accelerator.gradient_state.plugin_kwargs["sync_each_batch"] = True
        if student.settings.saves_by_time:
            self.add_callback(SaveByTime())
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)

    def _get_train_sampler(self, train_dataset: Any = None) -> GlobalBatchSampler:
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return GlobalBatchSampler(
            lengths=pc.list_value_length(self.train_dataset.with_format("arrow")["input_ids"]).to_pylist()[:-1],
            layout=self.layout,
            seed=None if self.args.train_sampling_strategy == "sequential" else seed,
            steps_done=lambda: self.state.global_step,
        )

    def _send_telemetry(self) -> None:
        """Send nothing: training reports only to the recipe's W&B project."""


def _renew_blank_tokens(model: PreTrainedModel, student: Student, dataset: Dataset) -> list[int]:
    """Renew the added tokens in the loss that the student was never taught, such as a base model's <think>."""
    written = pc.unique(pc.list_flatten(dataset.data["labels"])).to_pylist()
    added, is_main = sorted(student.tokenizer.added_tokens_decoder.keys() & written), Workers.current().is_main
    # Under FSDP the other processes get their weights from the first.
    blank = renew_blank_tokens(model, added) if added and (is_main or not is_fsdp_enabled()) else []
    if blank and is_main:
        names = " ".join(student.tokenizer.convert_ids_to_tokens(blank))
        logger.info("The student was never taught %s, so they get new embeddings that LoRA can learn to write.", names)
    return blank


def _with_blank_row(dataset: Dataset, token: int) -> Dataset:
    blank = {"input_ids": [token, token], "labels": [IGNORED, IGNORED], "seq_lengths": [2]}
    row = Dataset.from_dict({name: [blank[name]] for name in dataset.column_names}, features=dataset.features)
    return concatenate_datasets([dataset, row])
