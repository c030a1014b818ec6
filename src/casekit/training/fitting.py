"""One training run, from checked rows to a saved model."""

import logging
import shutil
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from casekit.data.saved_template import with_default, with_default_system
from casekit.engines.transformers.hardware import refuse_silent_cpu
from casekit.runs.folder import TRAINING, Trial
from casekit.runs.logger import MetricsLogger, OpenLogger
from casekit.runs.records import StageRecord, TrainingRecord
from casekit.runs.set_aside import replacing
from casekit.runs.workers import Workers
from casekit.training.adapter import merged
from casekit.training.callbacks import Checkpoints, Reporter
from casekit.training.check import describe
from casekit.training.job import TrainingJob
from casekit.training.student import Student
from casekit.training.trainer import GlobalBatchTrainer, forward_dtype, launched_layout, sft_config

logger = logging.getLogger(__name__)


def fit(job: TrainingJob, open_logger: OpenLogger | None, begun: StageRecord) -> TrainingRecord:
    """Train and save the model, and return the record that is saved with it."""
    settings, trial, student, rows = job.settings, job.trial, job.student, job.rows
    if not settings.passed_through.get("use_cpu"):
        refuse_silent_cpu(settings.model, student.checkpoint.config, "train.use_cpu=true")
    folder = job.checkpoints
    layout = launched_layout(settings)
    arguments = sft_config(settings, layout, trial.seed, folder)
    is_main = arguments.process_index == 0

    if any(example.in_conversation for example in rows.examples):
        student.tokenizer.chat_template = student.chat.tool_template.text
    if rows.shared_system:
        student.tokenizer.chat_template = with_default_system(student.tokenizer.chat_template, rows.shared_system)
    if not any(example.thinking for example in rows.examples):
        for name, value in student.without_thinking.items():
            student.tokenizer.chat_template = with_default(student.tokenizer.chat_template, name, value)
    check = describe(rows, student, layout)
    if is_main:
        _announce(check)
    names = {
        "fingerprint": job.tokens_key,
        "tokens_key": job.tokens_key,
        "checkpoints": folder.name,
        "seed": trial.seed,
        "processes": arguments.world_size,
    }
    record = TrainingRecord.model_validate(begun.begun() | names | job.record_fields(check))
    logging_run = open_logger(record) if open_logger and is_main else nullcontext(MetricsLogger())
    with logging_run as metrics_logger, closing(Reporter(metrics_logger)) as reporter:
        trainer = GlobalBatchTrainer(student, arguments, rows.to_dataset(), layout)
        # vLLM wants these beside a multimodal model, even for text. Fetched now, they cannot fail a finished training.
        is_multimodal = trainer.model.config.get_text_config() is not trainer.model.config
        processor = student.checkpoint.processor_files() if is_multimodal and is_main else []
        checkpoints = Checkpoints(folder, trainer.is_fsdp_enabled, keep="save_total_limit" in settings.passed_through)
        trainer.add_callback(reporter)
        trainer.add_callback(checkpoints)
        resumed = checkpoints.latest()
        if resumed and is_main:
            logger.info("Resuming from %s", resumed)
        trainer.train(resume_from_checkpoint=resumed and str(resumed))

        record.steps, record.sharded = trainer.state.global_step, trainer.is_fsdp_enabled
        record.resumed_from = resumed.name if resumed else None
        record.losses = [
            {"step": row["step"], "loss": row["loss"]} for row in trainer.state.log_history if "loss" in row
        ]
        save(trainer, student, trial, record, processor)
    if is_main and not checkpoints.keep:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            folder.parent.rmdir()
    # Writing a large model can outlast the time-out of the trainer's own barrier.
    Workers.current().wait()
    return record


def _announce(check: dict[str, Any]) -> None:
    logger.info(
        "Fine-tuning %(student)s on %(rows)d rows in batches of %(global_batch_size)d. %(trained_tokens)d of "
        "%(tokens)d tokens are in the loss. Here is one row, with those tokens between ⟦ and ⟧:\n%(example)s",
        check,
    )


def save(
    trainer: GlobalBatchTrainer, student: Student, trial: Trial, record: TrainingRecord, processor: list[Path]
) -> None:
    """Save the model. Every process calls this, as each may hold a shard, which `Trainer.save_model` would skip."""
    weights = trainer.accelerator.get_state_dict(trainer.model_wrapped)
    if not trainer.is_world_process_zero():
        return
    model = trainer.accelerator.unwrap_model(trainer.model_wrapped, keep_torch_compile=False)
    dtype = forward_dtype(trainer.args)
    with replacing(trial.folder, "model") as scratch:
        folder, adapter = scratch / trial.model.name, scratch / trial.adapter.name
        if student.settings.lora:
            with_embeddings = True if trainer.renewed_tokens else "auto"
            model.save_pretrained(adapter, state_dict=weights, save_embedding_layers=with_embeddings)
            student.tokenizer.save_pretrained(adapter)
            del weights
            # Into a fresh copy on the CPU: the one that was trained may be sharded or quantised.
            base = student.load(dtype, quantization_config=None, device_map=None)
            merged(base, adapter).save_pretrained(folder)
        else:
            # transformers takes FSDP's subclass for foreign code, and would misname a dequantised model's weights.
            plain = student.checkpoint.empty_model()
            plain.config, plain.generation_config = model.config, model.generation_config
            _save_whole(plain, weights, dtype, folder)
        student.tokenizer.save_pretrained(folder)
        for file in processor:
            shutil.copyfile(file, folder / file.name)
        record.write(folder / TRAINING)


def _save_whole(model: PreTrainedModel, weights: dict[str, torch.Tensor], dtype: torch.dtype, folder: Path) -> None:
    """Save all weights in the forward pass's precision, half the size of the optimiser's float32."""
    for name in model.all_tied_weights_keys:
        weights.pop(name, None)
    for name in weights.keys() - dict(model.named_buffers()).keys():
        weights[name] = weights[name].to("cpu", dtype)
    model.save_pretrained(folder, state_dict=weights)
    model.config.dtype = model.config.get_text_config().dtype = dtype
    # The trainer switches the cache off, and generation would take its word for it.
    model.config.use_cache = True
    model.config.save_pretrained(folder)
