"""What each stage of a recipe needs of the hardware. No weights are loaded."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from casekit.curation.budget import rough_size
from casekit.curation.stage import Curation
from casekit.data.mixture import open_traces
from casekit.data.reader import spread
from casekit.data.settings import DataSettings
from casekit.data.trace import BadRow, Trace, rough_tokens
from casekit.defects.checks import cut_off
from casekit.engines.base import BATCH_TOKENS, OPEN_BATCHES
from casekit.engines.checkpoint import Checkpoint
from casekit.engines.settings import EngineSettings
from casekit.hardware.layout import Need
from casekit.hardware.memory import Inference, Training
from casekit.hardware.settings import Method
from casekit.hardware.shape import Shape
from casekit.judge.judge import Judge
from casekit.judge.pool import Pool
from casekit.recipe.model import Arm
from casekit.training.settings import SAVE_STEPS

_TOKENISED = 8
_BESIDE_A_TRACE = 3072
"""The tokens of a judge's rubric, and of the probes in flight."""
_RESPONSES = 4
"""A generator should have room for this many more responses of full length. Most are far shorter."""

# With these the trainer has a layout of its own, or a memory that the estimate does not describe.
_OWN_LAYOUT = {"use_cpu", "fsdp", "deepspeed", "parallelism_config", "device_map", "quantization_config"}
_OTHER_MEMORY = {"optim", "dtype"}


@dataclass(frozen=True)
class Workload:
    """The models that a stage runs, and the memory that they take."""

    name: str
    models: tuple[str, ...]
    need: Need
    certain: bool = True
    """Whether the estimate's assumptions hold, so that the stage may be refused."""


def judging(pools: Iterable[Pool]) -> Workload | None:
    """Return what `score` needs, or None if it runs no model here, or the recipe places its models itself."""
    return _inference("score", [model for pool in pools for model in _judge_of(pool, lazy=False)])


def generation(arm: Arm) -> Workload | None:
    settings = arm.generate
    assert settings
    return None if arm.ray else _inference("generate", [_writer(settings.model, settings, settings.max_tokens)])


def curation(arm: Arm, work: Curation) -> Workload | None:
    judges = _judge_of(work.pool, work.strategy.lazy) if work.judge else []
    writers = [_writer(each.settings.model, each.settings, each.settings.max_tokens) for each in work.filters.models]
    # Their keys are part of the dataset's fingerprint, so their number of GPUs is left as it is.
    writers = [replace(each, gpus=each.settings.tensor_parallel_size) for each in writers]
    readers = []
    if (likelihood := work.strategy.reader) and likelihood.model:
        sizes = (
            rough_size(row)
            for row in longest(work.pool.source.take(spread(len(work.pool))), 1, work.settings.keep_cut_off)
        )
        readers = [_Model(likelihood.model, likelihood.engine_settings, size, 0) for size in sizes]
    return None if arm.ray else _inference("curate", [*judges, *writers, *readers])


def training(arm: Arm, data: DataSettings, curated: bool) -> Workload | None:
    """Return what training on these rows needs. Unless they are `curated`, they stand for a set still to come."""
    from casekit.training.check import training_need
    from casekit.training.examples import Example, tokenise
    from casekit.training.student import Student

    assert arm.train
    given = {key for key, value in (arm.train.passed_through | arm.train.model_arguments).items() if value}
    if given & _OWN_LAYOUT:
        return None
    student, source = Student(arm.train), open_traces(data)
    some = source if curated else source.take(spread(len(source)))
    rows = tokenise(longest(some, _TOKENISED, bool(arm.curate and arm.curate.keep_cut_off)), student)
    tokens = max((len(row) for row in rows if isinstance(row, Example)), default=1)
    limit = min(student.max_length, (not curated and arm.curate and arm.curate.max_tokens) or student.max_length)
    need = training_need(student, min(tokens, limit))
    return Workload("train", (arm.train.model,), replace(need, methods=_methods(arm, need)), not given & _OTHER_MEMORY)


def evaluation(arm: Arm) -> Workload | None:
    settings = arm.evaluate
    assert settings
    name = arm.train.model if arm.train else settings.model
    models = [_writer(name, settings, settings.max_tokens)] if name and not settings.outputs else []
    models = [replace(model, is_trained=arm.train is not None) for model in models]
    if settings.case and settings.judge:
        models += _judge(Judge.from_settings(settings.judge), settings.max_tokens, lazy=False)
    if settings.frs and (rater := settings.frs.judge):
        models.append(_writer(rater.model, rater, settings.max_tokens))
    return None if arm.ray else _inference("evaluate", models)


def training_steps(arm: Arm, rows: int) -> tuple[int, int]:
    """Count the optimiser steps and the checkpoints of one training, on what curation leaves of so many rows."""
    from casekit.training.batches import BatchLayout, count_steps

    assert arm.train
    keys = arm.train.passed_through
    rows = min(rows, max_rows(arm) or rows)
    steps = count_steps(arm.train, BatchLayout.of(arm.train, processes=1), rows)
    if arm.train.saves_by_time:
        # How many the clock will ask for is not known, so one is allowed for.
        return steps, int(steps > 1)
    every = keys.get("save_steps", SAVE_STEPS)
    if keys.get("save_strategy") == "epoch":
        every = rows / BatchLayout.of(arm.train, processes=1).global_size
    # As in TRL, a number below 1 is a share of all steps.
    between = max(1, every * steps if every < 1 else every)
    return steps, 0 if keys.get("save_strategy") == "no" else int((steps - 1) // between)


def max_rows(arm: Arm) -> int | None:
    """Return the size that the arm's strategy holds its dataset to, if there is one."""
    return strategy.max_rows if arm.curate and (strategy := arm.curate.built_in) else None


def longest(rows: Iterable[Trace | BadRow], count: int, keep_cut_off: bool) -> list[Trace]:
    """Return the longest traces. Those that were cut off count only if they are kept, and have a write-up to train."""
    traces = (row for row in rows if isinstance(row, Trace))
    return heapq.nlargest(
        count, (t for t in traces if (keep_cut_off and t.attempt.strip()) or not cut_off(t)), rough_size
    )


def _methods(arm: Arm, need: Training) -> tuple[Method, ...]:
    assert arm.train
    if arm.hardware.training != "auto":
        return (arm.hardware.training,)
    # That key makes the global batch grow with the processes, so more of them would train another model.
    return ("one_gpu",) if "gradient_accumulation_steps" in arm.train.passed_through else need.methods


@dataclass(frozen=True)
class _Model:
    name: str
    settings: EngineSettings
    longest: int
    others: int
    gpus: int | None = None
    is_trained: bool = False
    """Whether it stands for a student, which is saved unquantised."""


def _writer(name: str, settings: EngineSettings, max_tokens: int) -> _Model:
    return _Model(name, settings, max_tokens, _RESPONSES * max_tokens)


def _judge_of(pool: Pool, lazy: bool) -> list[_Model]:
    """Return the pool's judge, unless the store leaves it nothing to do."""
    rows = pool.usable(spread(len(pool)))
    sizes = [rough_tokens(row.question, *row.steps) for row in rows if pool.judge.stored(row.ref).unjudged]
    return _judge(pool.judge, max(sizes), lazy) if sizes else []


def _judge(judge: Judge, tokens: int, lazy: bool) -> list[_Model]:
    # A fitted judge runs its backbone, and a function no model of ours.
    checkpoint, settings = getattr(judge.scorer.engine, "checkpoint", None), judge.settings
    others = (settings.batch_tokens or BATCH_TOKENS) * (OPEN_BATCHES if lazy else 1)
    if checkpoint is None and settings.engine != "openai":
        return []
    if checkpoint is not None:
        settings = settings.model_copy(update={"revision": checkpoint.revision})
    return [_Model(checkpoint.name if checkpoint else settings.model, settings, tokens + _BESIDE_A_TRACE, others)]


def _inference(stage: str, models: list[_Model]) -> Workload | None:
    if any(map(_is_placed, (model.settings for model in models))):
        return None
    local = [model for model in models if model.settings.engine != "openai"]
    needs = tuple(_needs(local))
    return Workload(stage, tuple(dict.fromkeys(model.name for model in local)), needs) if needs else None


def _is_placed(settings: EngineSettings) -> bool:
    """Whether the recipe says where the model runs, or has a budget that one process must keep."""
    own_parallelism = any(key.endswith("parallel_size") for key in settings.engine_args)
    return settings.device != "auto" or settings.token_cap is not None or own_parallelism


def _needs(models: list[_Model]) -> Iterator[Inference]:
    for model in models:
        settings = model.settings
        checkpoint = Checkpoint(model.name, settings.revision, settings.trust_remote_code).base
        if not (shape := _shape(checkpoint)):
            continue
        context, on_vllm = checkpoint.context(settings.context), settings.engine == "vllm"
        bytes_each = 4 if checkpoint.dtype(settings.dtype) == "float32" else 2
        gpus = model.gpus or (settings.tensor_parallel_size if settings.tensor_parallel_size > 1 else None)
        yield Inference(
            shape,
            # Given a context, vLLM starts only if all of it fits its cache.
            longest=context if on_vllm and settings.context else min(model.longest, context),
            others=min(model.others, _RESPONSES * context),
            batch=settings.batch_tokens or BATCH_TOKENS,
            bytes_each=bytes_each,
            weight_bytes=(None if model.is_trained else checkpoint.quantised_bytes) or bytes_each,
            splits_heads=on_vllm,
            gpus=gpus if on_vllm else None,
        )


def _shape(checkpoint: Checkpoint) -> Shape | None:
    """Return None for a model that transformers cannot build as a causal LM, such as some reward models."""
    try:
        return Shape.of(checkpoint.empty_model())
    except ValueError:
        return None
