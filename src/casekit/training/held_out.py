"""The saved model's loss on traces that it was not trained on.

It moves long before accuracy does, and so tells arms apart in experiments too small for a benchmark.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import fmean

import numpy as np
import pyarrow as pa
from accelerate.utils import patch_environment

from casekit.benchmarks.overlap import Copies
from casekit.benchmarks.questions import Question
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.data.trace import BadRow, Trace, same_question
from casekit.engines.base import Engine
from casekit.engines.settings import EngineSettings
from casekit.engines.transformers.engine import TransformersEngine
from casekit.engines.transformers.hardware import choose_device, refuse_silent_cpu
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.progress import progress
from casekit.runs.files import first_damaged, read_table, write_table
from casekit.runs.folder import Trial
from casekit.runs.keys import fingerprint
from casekit.runs.records import TrainingRecord
from casekit.runs.set_aside import set_aside
from casekit.stats import question_means
from casekit.training.examples import Example, tokenise
from casekit.training.settings import TrainSettings
from casekit.training.student import Student, checkpoint_of


def held_out_source(settings: TrainSettings) -> TraceSource | None:
    return TraceSource(DataSettings(**dict(settings.held_out))) if settings.held_out else None


def held_out_examples(settings: TrainSettings) -> list[Example]:
    """Tokenise the held-out rows, each under a hash of its question. One that cannot be scored is an error."""
    if (source := held_out_source(settings)) is None:
        return []
    student, examples = Student(settings), []
    for trace in source:
        for example in tokenise([trace], student):
            if isinstance(example, BadRow):
                raise CasekitError(f"train.held_out: {example.reason}. Fix or remove that row.")
            if len(example) > student.max_length:
                raise CasekitError(
                    f"train.held_out: row {example.id} has {len(example):,} tokens, over the limit of "
                    f"{student.max_length:,}. Raise train.max_length, or remove the row."
                )
            assert isinstance(trace, Trace)
            examples.append(replace(example, id=_key(trace)))
    return examples


def measure_held_out(
    settings: TrainSettings, trained_on: TraceSource, trial: Trial, training: TrainingRecord
) -> float | None:
    """Measure the mean loss over questions, in nats a token."""
    if (source := held_out_source(settings)) is None:
        set_aside(trial.folder, "losses")
        return None
    wanted = fingerprint([training.fingerprint, source.version])
    if first_damaged([trial.held_out]) or read_table(trial.held_out)["fingerprint"][0].as_py() != wanted:
        keys = {Question(row.flat.question, ""): _key(row) for row in source if isinstance(row, Trace)}
        copies = map(Copies(list(keys)).asked_in, training.questions(trained_on))
        examples, seen = held_out_examples(settings), {keys[match.question] for matches in copies for match in matches}
        with saved_model(settings, trial) as model:
            losses = [mean_loss(model, each) for each in progress("Held-out loss", "rows", len(examples), examples)]
        rows = [
            {"question": each.id, "loss": loss, "trained_on": each.id in seen, "fingerprint": wanted}
            for each, loss in zip(examples, losses, strict=True)
        ]
        set_aside(trial.folder, "losses")
        write_table(trial.held_out, pa.Table.from_pylist(rows))
    table = read_table(trial.held_out)
    if leaked := len(table["question"].filter(table["trained_on"]).unique()):
        note("%d held-out questions are in the training set, so the held-out loss is too optimistic.", leaked)
    return fmean(question_means((row["question"], row["loss"]) for row in table.to_pylist()).values())


def mean_loss(engine: Engine, example: Example) -> float:
    places = np.flatnonzero(example.trained).tolist()
    return float(engine.token_statistics(example.tokens.tolist(), places).surprisals.mean())


@contextmanager
def saved_model(settings: TrainSettings, trial: Trial) -> Iterator[Engine]:
    """Load the model as a process that is alone would, so that a large one may spread over all GPUs."""
    student, on_cpu = checkpoint_of(settings), settings.passed_through.get("use_cpu")
    if not on_cpu:
        refuse_silent_cpu(settings.model, student.config, "train.use_cpu=true")
    # Under FSDP transformers would spread the layers over the GPUs, but add no hooks to carry tensors between them.
    with patch_environment(accelerate_use_fsdp="false", world_size=1):
        device = str(choose_device("cpu" if on_cpu else "auto"))
        keys = EngineSettings(device=device, trust_remote_code=student.trust_remote_code)
        with closing(TransformersEngine(str(trial.model), keys)) as engine:
            engine.model  # noqa: B018
            yield engine


def _key(row: Trace) -> str:
    return fingerprint(same_question(row).split())
