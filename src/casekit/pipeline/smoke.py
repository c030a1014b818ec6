"""`casekit run --smoke`: the recipe's stages with their real models, on the longest rows, for a few steps.

It works in a scratch folder, and measures each stage's peak memory and speed.
"""

import logging
import resource
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from casekit.curation.budget import rough_size
from casekit.curation.estimate import estimate_curation, time_judge
from casekit.curation.stage import NothingKept
from casekit.data.hub import asking_once
from casekit.data.memory import as_location
from casekit.data.mixture import PoolSettings, sources_of
from casekit.data.reader import spread
from casekit.data.reading import TraceSource
from casekit.data.scored import ScoredTrace
from casekit.data.settings import DataSettings
from casekit.data.trace import Trace
from casekit.engines.base import Generation, Prompt, Sampling
from casekit.engines.registry import open_engine
from casekit.errors import CasekitError
from casekit.evaluation.settings import EvaluateSettings
from casekit.hardware.machine import GIB
from casekit.judge.judge import Judge
from casekit.judge.settings import JudgeSettings
from casekit.pipeline import needs
from casekit.pipeline.curate import Curate
from casekit.pipeline.runner import Runner
from casekit.pipeline.stage import Stage
from casekit.pipeline.stages import stages_of
from casekit.pipeline.workspace import Result, Workspace
from casekit.progress import progress
from casekit.recipe.model import Arm, Recipe
from casekit.runs.files import exclusive, scratch_beside
from casekit.runs.folder import lock_of
from casekit.runs.logger import MetricsLogger
from casekit.runs.workers import Workers
from casekit.settings import Settings

logger = logging.getLogger(__name__)

_ROWS = 16
"""Curation gets this many of the longest rows, and as many others."""
_QUESTIONS, _NEW_TOKENS = 2, 64
_HOUR = 3600


@dataclass(frozen=True)
class _Rows:
    """What the smoke run takes from a source."""

    count: int
    longest: list[Trace]
    typical: list[Trace]
    mean_tokens: float

    @classmethod
    def of(cls, source: TraceSource, wanted: int, keep_cut_off: bool) -> "_Rows":
        rows = progress("Finding the longest rows", "rows", len(source), source)
        if not (longest := needs.longest(rows, wanted, keep_cut_off)):
            raise CasekitError(f"{source.name} holds no finished trace. `casekit plan` says why.")
        sample = [row for row in source.take(spread(len(source))) if isinstance(row, Trace)] or longest
        return cls(
            len(source), longest, sample[:: max(1, len(sample) // _ROWS)][:_ROWS], fmean(map(rough_size, sample))
        )


@asking_once()
def smoke(recipe: Recipe, force: bool = False) -> Result:
    """Try the stages. Nothing is stored yet in its folder, so `force` changes nothing."""
    if Workers.current().count > 1:
        raise CasekitError("--smoke starts its own processes. Run it without `accelerate launch`.")
    whole = Runner(recipe, "run")
    whole.check()
    whole.node.require_fit(whole.stages)
    recipe = whole.workspace.recipe
    trained: dict[str, str] = {}
    # On the run's own disk, as a model and its checkpoint may be too large for any other.
    with _scratch(recipe.output_dir) as scratch:
        results, generated = _try_generating(whole, Path(scratch, "generated"))
        given = {name: _as_run(whole.workspace, arm, generated.get(name)) for name, arm in recipe.arms.items()}
        rows = _rows_of(whole.workspace, given, generated)
        for group in _alike([each for each in whole.stages if each.name != "generate"], rows):
            stage, name = group[0], group[0].trial.arm
            arm = _apart(given[name], Path(scratch, "curated" if stage.name == "curate" else "trained"))
            arm = _SMALLER[stage.name](arm, rows.get(name), trained.get(repr(arm.train)))
            [small] = stages_of(Workspace(replace(recipe, all_arms={name: arm}, chosen=[name])), stage.name)
            arms = list(dict.fromkeys(each.trial.arm for each in group))
            logger.info("Trying to %s %s", stage.name, ", ".join(arms))
            measure = partial(_measure, _Whole.of(group, rows, Path(scratch)))
            results.append({"stage": stage.name, "arms": arms, **whole.node.call(measure, small, stage.name, False)})
            if stage.name == "train":
                trained[repr(stage.arm.train)] = str(small.trial.model)
    return {"smoke": True, "stages": results, "hours": sum(each["hours"] for each in results)}


@contextmanager
def _scratch(run: Path) -> Iterator[Path]:
    """Yield a folder that `casekit clean` lists if this job is killed, and leaves alone while it lives."""
    folder = scratch_beside(run / "smoke")
    try:
        with exclusive(lock_of(folder, "train"), "trying the recipe"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _try_generating(whole: Runner, folder: Path) -> tuple[list[Result], dict[str, tuple[DataSettings, int]]]:
    """Answer a few questions in full. Give each arm those responses, and the number that it will really have."""
    results, generated = [], {}
    for stage in (each for each in whole.stages if each.name == "generate"):
        name, arm, wanted = stage.trial.arm, _apart(stage.arm, folder), stage.plan()
        data = arm.given_data().model_copy(update={"limit": min(wanted["questions"], _ROWS)})
        arm = arm.model_copy(update={"data": data})
        [small] = stages_of(Workspace(replace(whole.workspace.recipe, all_arms={name: arm}, chosen=[name])), "generate")
        measure = partial(_measure, _Whole(arm, None, wanted["questions"] / min(wanted["questions"], _ROWS)))
        results.append({"stage": "generate", "arms": [name], **whole.node.call(measure, small, "generate", False)})
        generated[name] = arm.require_data(), wanted["responses"]
    return results, generated


def _as_run(workspace: Workspace, arm: Arm, generated: tuple[DataSettings, int] | None) -> Arm:
    """Return the arm on the traces that there are, with the keys that the real run's curation takes."""
    arm = arm.model_copy(update={"generate": None, "data": generated[0] if generated else arm.data})
    return arm.model_copy(update={"curate": workspace.curate_settings(arm)}) if arm.curate and arm.data else arm


def _rows_of(
    workspace: Workspace, given: Mapping[str, Arm], generated: Mapping[str, tuple[DataSettings, int]]
) -> dict[str, _Rows]:
    arms = {name: arm for name, arm in given.items() if arm.data and (arm.curate or arm.train)}
    sources = {name: workspace.source(arm.require_data()) for name, arm in arms.items()}
    wanted, rows_of = max([_ROWS, *map(_batch_size, arms.values())]), cache(_Rows.of)
    counts = {name: generated[name][1] if name in generated else len(each) for name, each in sources.items()}
    keeps = {name: bool(arm.curate and arm.curate.keep_cut_off) for name, arm in arms.items()}
    return {name: replace(rows_of(each, wanted, keeps[name]), count=counts[name]) for name, each in sources.items()}


def _alike(stages: Sequence[Stage], rows: Mapping[str, _Rows]) -> list[list[Stage]]:
    """Group the stages that one trial stands for: an arm's curations, and all with one student or one evaluation."""
    groups: dict[tuple[int, str], list[Stage]] = {}
    for stage in stages:
        arm = stage.arm
        student = arm.train.model if arm.train else arm.evaluate and arm.evaluate.model
        evaluation = arm.evaluate and arm.evaluate.model_dump(exclude={"model", "guidance", "system_prompt"})
        keys = {"curate": stage.trial.arm, "train": arm.train, "evaluate": (student, evaluation)}
        groups.setdefault((list(keys).index(stage.name), repr(keys[stage.name])), []).append(stage)

    def least_telling(stage: Stage) -> tuple[bool, int]:
        own = rows.get(stage.trial.arm)
        return not stage.arm.train, -rough_size(own.longest[0]) if own else 0

    return [sorted(groups[key], key=least_telling) for key in sorted(groups, key=lambda key: key[0])]


def _apart(arm: Arm, folder: Path) -> Arm:
    """Return the arm with all that it writes in the folder, and nothing sent anywhere."""

    def moved(section: Any) -> Any:
        update = {key: moved(value) for key, value in section if isinstance(value, Settings) and key != "curate"}
        store = {"store": folder / "scores"} if isinstance(section, JudgeSettings) else {}
        return section.model_copy(update=update | store)

    apart: Arm = moved(arm)
    return apart.model_copy(update={"output_dir": folder, "wandb": None, "hub": None, "seeds": arm.seeds[:1]})


def _small_curation(arm: Arm, rows: _Rows | None, model: str | None) -> Arm:
    assert arm.curate and arm.data and rows
    some = list({row.id: row for row in (*rows.longest[:_ROWS], *rows.typical)}.values())
    curate = arm.curate.model_copy(update={"size": min(arm.curate.size, max(1, len(some) // 4))})
    return arm.model_copy(update={"data": _in_memory(some, arm.data), "curate": curate})


def _in_memory(rows: Sequence[Trace], source: DataSettings) -> PoolSettings:
    """Make a source of some of another's rows. The columns that it leaves unread stay so."""
    given = (each.columns for each in (source, *sources_of(source).values()))
    written = ("id", "question", "thinking", "attempt")
    columns: dict[Any, Any] = {
        field: name for each in given for field, name in each.items() if not name and field not in written
    }
    return PoolSettings(path=as_location(rows), columns=columns, part=source.part, max_unusable_fraction=1)


def _small_training(arm: Arm, rows: _Rows | None, model: str | None) -> Arm:
    """Take three steps: one to warm up, one to time, and one that follows a checkpoint."""
    assert arm.train and rows
    keys = arm.train.model_dump(exclude={"save_total_limit"}, exclude_unset=True)
    keys |= {"max_steps": 3, "logging_strategy": "steps", "logging_steps": 1, "save_steps": 2}
    keys["save_strategy"] = "steps" if needs.training_steps(arm, rows.count)[1] else "no"
    if arm.train.held_out:
        keys["held_out"] = arm.train.held_out.model_copy(update={"limit": _QUESTIONS})
    # Curation may yet shorten or leave out a row that is too long. Cut to the limit, it takes the most that any can.
    if arm.train.overlong != "error" or (arm.curate and arm.curate.may_shorten_or_drop):
        keys["overlong"] = "truncate"
    batch = (replace(row, columns={}, finish_reason=None) for row in rows.longest[: _batch_size(arm)])
    data = PoolSettings(path=as_location(batch))
    return arm.model_copy(
        update={"data": data, "curate": None, "evaluate": None, "train": arm.train.parse(keys, "train")}
    )


def _small_evaluation(arm: Arm, rows: _Rows | None, model: str | None) -> Arm:
    assert arm.evaluate
    tokens = min(arm.evaluate.max_tokens, _NEW_TOKENS)
    budget = arm.evaluate.thinking_budget and min(arm.evaluate.thinking_budget, tokens // 2)
    keys = {"model": model or arm.evaluate.model, "limit": _QUESTIONS, "max_tokens": tokens, "thinking_budget": budget}
    return arm.model_copy(update={"train": None, "evaluate": arm.evaluate.model_copy(update=keys)})


_SMALLER = {"curate": _small_curation, "train": _small_training, "evaluate": _small_evaluation}


def _batch_size(arm: Arm) -> int:
    if not arm.train:
        return 0
    from casekit.training.batches import BatchLayout

    return BatchLayout.of(arm.train, processes=1).global_size


@dataclass(frozen=True)
class _Whole:
    """The work that a trial stands for."""

    arm: Arm
    rows: _Rows | None
    amount: float
    """Training steps on rows of the mean length, responses to evaluate, or times the questions that were answered."""
    checkpoints: int = 0

    @classmethod
    def of(cls, group: Sequence[Stage], rows: Mapping[str, _Rows], scratch: Path) -> "_Whole":
        first = group[0]
        own = rows.get(first.trial.arm) or next(iter(rows.values()), None)
        if first.name == "train":
            work = (needs.training_steps(each.arm, rows[each.trial.arm].count) for each in group)
            return cls(first.arm, own, *map(sum, zip(*work, strict=True)))
        if first.name == "evaluate":
            return cls(first.arm, own, len(group) * first.plan()["responses"])
        if first.arm.generate and own:
            # The judge is timed on the few responses that there are.
            data = _in_memory(own.typical, first.arm.require_data())
            arm = _apart(first.arm, scratch / "estimate").model_copy(update={"generate": None, "data": data})
            return cls(arm, own, own.count / len(own.typical))
        # Arms share the scores of a source, so the first that judges it stands for them.
        judging = (each for each in first.workspace.recipe.arms.items() if _judging(each[1]) == _judging(first.arm))
        return cls(_apart(first.arm, scratch / "estimate"), own, next(judging)[0] == first.trial.arm)


def _judging(arm: Arm) -> tuple[str, bool] | None:
    strategy = arm.curate and arm.curate.open_strategy()
    return (arm.judging, strategy.lazy) if strategy and strategy.uses_scores else None


# The rest runs in every process of a stage's launch.


def _measure(whole: _Whole, stage: Stage, force: bool) -> Result:
    for gpu in _gpus_in_use():
        sys.modules["torch"].cuda.reset_peak_memory_stats(gpu)
    hours = {"generate": _generate, "curate": _curate, "train": _train, "evaluate": _evaluate}[stage.name](stage, whole)
    stage.workspace.close_judges()
    on_gpu = max((sys.modules["torch"].cuda.max_memory_reserved(gpu) for gpu in _gpus_in_use()), default=0)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peaks = stage.workspace.workers.gather((on_gpu, on_host))
    gpu_gib, host_gib = (max(each) / GIB for each in zip(*peaks, strict=True))
    return {"processes": len(peaks), "gpu_gib": gpu_gib or None, "host_gib": host_gib, "hours": hours}


def _gpus_in_use() -> range:
    torch = sys.modules.get("torch")
    return range(torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0)


def _generate(stage: Stage, whole: _Whole) -> float:
    began = time.perf_counter()
    stage.run(False)
    return whole.amount * (time.perf_counter() - began) / _HOUR


def _curate(stage: Stage, whole: _Whole) -> float:
    workspace, hours = stage.workspace, 0.0
    if whole.amount and _judging(whole.arm) and workspace.workers.is_main:
        recipe = replace(workspace.recipe, all_arms={stage.trial.arm: whole.arm})
        curation = Curate(Workspace(recipe, workspace.workers), [stage.trial]).open(dry_run=True)
        estimate = estimate_curation(curation, time_sample=2 * _ROWS)
        hours = estimate.get("lazy_hours", estimate.get("hours", 0)) * whole.amount / curation.pool.executor.size
    assert isinstance(stage, Curate)
    workspace.launch.run_on_main(partial(_try_curating, stage))
    return hours


def _try_curating(stage: Curate) -> None:
    # That none of so few rows is kept says nothing of the whole source.
    with suppress(NothingKept):
        stage.curate()


class _StepTimes(MetricsLogger):
    def __init__(self) -> None:
        self.times: list[float] = []

    def log(self, metrics: Mapping[str, Any]) -> None:
        if "train/loss" in metrics:
            self.times.append(time.perf_counter())


def _train(stage: Any, whole: _Whole) -> float:
    from casekit.training.held_out import saved_model

    clock = _StepTimes()
    stage.open_logger = lambda record: nullcontext(clock)
    stage.run(False)
    if not stage.workspace.workers.is_main:
        return 0
    assert whole.arm.train and whole.rows
    if stage.summary()["overlong_rows"] and whole.arm.train.overlong == "error":
        logger.warning("If curation keeps a row that is over train.max_length, training will stop. Set train.overlong.")
    if not whole.arm.evaluate:
        with saved_model(stage.settings, stage.trial):
            logger.info("The saved model loads.")
    first, second, third = clock.times
    steps = whole.amount * whole.rows.mean_tokens / fmean(map(rough_size, whole.rows.longest[: _batch_size(whole.arm)]))
    return (steps * (second - first) + whole.checkpoints * max(0, third - second - (second - first))) / _HOUR


def _evaluate(stage: Any, whole: _Whole) -> float:
    stage.run(False)
    if not stage.workspace.workers.is_main:
        return 0
    settings, rows = whole.arm.evaluate, whole.rows
    assert settings
    # A student writes about as much as its training rows hold.
    length = min(settings.max_tokens, rows.mean_tokens if rows else settings.max_tokens)
    seconds = 0 if settings.outputs else length * _seconds_a_token(stage.model, settings, stage.settings.max_tokens)
    if settings.case and settings.judge and rows:
        seconds += _seconds_a_trace(settings, rows)
    return float(whole.amount * seconds / stage.workspace.executor(stage.arm).size / _HOUR)


def _seconds_a_token(model: str, settings: EvaluateSettings, tokens: int) -> float:
    asked = (f"Explain at length how to find the prime factors of {1000 + n}." for n in range(settings.batch_size))
    prompts = [Prompt([{"role": "user", "content": text}], tokens, seed) for seed, text in enumerate(asked)]
    sampling = Sampling(settings.temperature, settings.top_p)
    with closing(open_engine(model, settings)) as engine:
        list(engine.generate(prompts[:1], sampling))
        start = time.perf_counter()
        written = sum(reply.tokens for _, reply in engine.generate(prompts, sampling) if isinstance(reply, Generation))
        return (time.perf_counter() - start) / max(1, written)


def _seconds_a_trace(settings: EvaluateSettings, rows: _Rows) -> float:
    """Time the judge of evaluation on the source's traces in place of responses, the longest among them."""
    assert settings.judge
    traces = [rows.longest[0], *rows.typical[:3]]
    seconds, _ = time_judge(Judge.from_settings(settings.judge), [ScoredTrace.of(row, settings.part) for row in traces])
    return seconds * rows.mean_tokens / sum(map(rough_size, traces))
