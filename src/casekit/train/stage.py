"""The train stage."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from accelerate.utils.memory import clear_device_cache

from casekit.errors import CasekitError
from casekit.runs.folder import Trial
from casekit.runs.settings import WandbSettings
from casekit.traces.reading import TraceSource
from casekit.traces.settings import DataSettings
from casekit.train.record import finished_record, training_fingerprint
from casekit.train.settings import TrainSettings


def is_trained(settings: TrainSettings, data: DataSettings, trial: Trial) -> bool:
    """Whether the trial's model was made from these rows, this student and these settings."""
    if not trial.model.exists():
        return False
    return finished_record(trial, training_fingerprint(settings, TraceSource(data).version, trial.seed)) is not None


def train(settings: TrainSettings, data: DataSettings, trial: Trial, wandb: WandbSettings | None) -> dict[str, Any]:
    """Train and save the trial's model, unless that is done. Every process of a launch calls this."""
    if Path(settings.model).resolve() == trial.model.resolve():
        raise CasekitError(f"Training would overwrite its own student, {trial.model}. Choose another output_dir.")
    source = TraceSource(data)
    fingerprint = training_fingerprint(settings, source.version, trial.seed)
    if record := finished_record(trial, fingerprint):
        return _summary(record, trial, skipped=True)

    try:
        with redirect_stdout(sys.stderr):
            # TRL takes seconds to import, which a finished run need not wait for. Importing it may print, too.
            from casekit.train.fitting import fit

            return _summary(fit(settings, source, trial, wandb, fingerprint), trial, skipped=False)
    except torch.OutOfMemoryError as error:
        raise CasekitError(
            "The GPU is out of memory. Lower train.per_device_train_batch_size or train.max_length, set train.lora,"
            " or shard the model with recipes/accelerate/fsdp2.yaml. `casekit plan` estimates what each needs."
        ) from error
    finally:
        clear_device_cache(garbage_collection=True)


def _summary(record: dict[str, Any], trial: Trial, skipped: bool) -> dict[str, Any]:
    check = record["check"]
    return {
        "model": str(trial.model),
        "rows": check["rows"],
        "steps": record["steps"],
        "loss": record["losses"][-1]["loss"],
        "skipped": skipped,
        **{key: check[key] for key in ("tokens", "trained_tokens", "unusable_rows", "overlong_rows")},
    }
