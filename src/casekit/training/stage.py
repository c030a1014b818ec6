"""The train stage."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch
from accelerate.utils.memory import clear_device_cache

from casekit.errors import CasekitError
from casekit.runs.files import is_disk_full
from casekit.runs.folder import TRAINING, Trial
from casekit.runs.logger import OpenLogger
from casekit.runs.provenance import model_origin
from casekit.runs.reader import curation_of, read_curation
from casekit.runs.records import StageRecord, TrainingRecord
from casekit.runs.set_aside import set_aside, take_model
from casekit.runs.workers import Workers
from casekit.training.batches import BatchLayout
from casekit.training.check import describe, note_left_out
from casekit.training.held_out import held_out_examples, measure_held_out
from casekit.training.job import TrainingJob

logger = logging.getLogger(__name__)


def train(
    job: TrainingJob, open_logger: OpenLogger | None = None, begun: StageRecord | None = None, force: bool = False
) -> bool:
    """Train and save the trial's model, unless the run holds it. Return whether it held it.

    Every process calls this.
    """
    begun = begun or StageRecord(key=job.key)
    settings, trial, workers = job.settings, job.trial, Workers.current()
    with _explaining_errors(trial), redirect_stdout(sys.stderr):
        if force and workers.is_main and "save_total_limit" in settings.passed_through:
            # Kept checkpoints would be resumed from, and training would not start over.
            set_aside(trial.folder, "checkpoints", [str(job.checkpoints.relative_to(trial.folder))])
        note_left_out(job.rows, job.student)
        reused = workers.gather(_reuse(job) if workers.is_main and not force else None)[0]
        doing = "Training" if reused is None else "Reusing the trained model of"
        logger.info("%s %s, seed %d", doing, trial.arm, trial.seed)
        if reused is None:
            # TRL takes seconds to import, which a finished run need not wait for. It may print, too.
            from casekit.training.fitting import fit

            held_out_examples(settings)
        record = reused or fit(job, open_logger, begun)
        clear_device_cache(garbage_collection=True)
        workers.wait()
        if workers.is_main:
            _finish(job, record, begun)
        return reused is not None


def _finish(job: TrainingJob, record: TrainingRecord, begun: StageRecord) -> None:
    """Give the record its key last, so that a job that is killed before the held-out loss is known is not finished."""
    loss = measure_held_out(job.settings, job.source, job.trial, record)
    record = record.model_copy(update=begun.begun() | {"held_out_loss": loss})
    data = curation.record if (curation := read_curation(job.trial) or curation_of(job.source)) else job.source
    benchmarks = job.screen.benchmarks if job.screen else ()
    record.origin = model_origin(record, job.settings, job.student.checkpoint.version, data, benchmarks)
    record.write(job.trial.model / TRAINING)


def _reuse(job: TrainingJob) -> TrainingRecord | None:
    """Put the wanted model in its place if the run holds it anywhere, and return its record."""
    if not (found := job.find()):
        return None
    place, record = found
    if place != job.trial.folder:
        take_model(job.trial, place)
    check = describe(job.rows, job.student, BatchLayout.of(job.settings, record.processes))
    record = record.model_copy(update=job.record_fields(check))
    # Its held-out loss may yet change, so a kill from here on must not leave it finished.
    record.write(job.trial.model / TRAINING)
    return record


@contextmanager
def _explaining_errors(trial: Trial) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise CasekitError(
            "The GPU is out of memory. Lower train.per_device_train_batch_size or train.max_length, set train.lora,"
            " or on several GPUs set hardware.training to fsdp or offload. `casekit plan` estimates what each needs."
        ) from error
    except BaseException as error:
        if not is_disk_full(error):
            raise
        raise CasekitError(
            f"Training cannot write to {trial.folder}, whose disk seems to be full. Make room (`casekit clean` lists "
            "what was set aside), and run the same command again; it resumes from its last checkpoint."
        ) from error
    finally:
        clear_device_cache(garbage_collection=True)
