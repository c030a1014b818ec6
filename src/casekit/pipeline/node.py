"""Where a stage runs: in this process, or in processes that casekit launches for it."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from casekit.data import hub
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.hardware.layout import choose_layout
from casekit.hardware.machine import this_machine
from casekit.notes import collecting
from casekit.pipeline import launcher
from casekit.pipeline.fit import OVERRULE, fit, too_large
from casekit.pipeline.generation_engine import pin_engine, sections_for_vllm, with_vllm
from casekit.pipeline.migration import migrate, migrate_around
from casekit.pipeline.stage import Stage
from casekit.pipeline.stages import stages_of
from casekit.pipeline.workspace import Result, Workspace
from casekit.recipe.model import Arm, Recipe
from casekit.runs.cache import written_after
from casekit.runs.folder import Trial
from casekit.runs.workers import Workers
from casekit.settings import Bound, Settings

logger = logging.getLogger(__name__)

Section = TypeVar("Section", bound=Settings)
Work = Callable[[Stage, bool], Result]


class Node:
    def __init__(self, recipe: Recipe, may_launch: bool = True) -> None:
        migrate(recipe.output_dir, for_work=True)
        for data in filter(None, (arm.data for arm in recipe.arms.values() if arm.train)):
            migrate_around(data)
        recipe = pin_engine(recipe)
        may_launch &= not _is_launched() and all(arm.hardware.launch for arm in recipe.arms.values())
        machine = this_machine(recipe.output_dir) if may_launch else None
        # Another process could not get at a program's own functions or rows.
        portable = not any(isinstance(each, Bound) and each.startswith("<") for each in _values(recipe))
        if machine and machine.gpus > 1 and not portable:
            machine = None
        self.machine = machine if machine and machine.gpus else None
        """None where casekit has no GPUs to lay out."""
        self.moved_to_vllm = sections_for_vllm(recipe) if self.machine and portable else []
        self.recipe = with_vllm(recipe, self.moved_to_vllm)
        # vLLM wants nearly all of a GPU, and only a process that has ended gives back all that it took.
        uses_vllm = any(isinstance(each, EngineSettings) and each.engine == "vllm" for each in _values(self.recipe))
        self._launches = self.machine and (self.machine.gpus > 1 or (uses_vllm and portable))

    def require_fit(self, stages: Sequence[Stage]) -> None:
        checked = [stage for stage in stages if stage.arm.hardware.check]
        if self.machine and (faults := fit(checked, self.machine).faults):
            raise CasekitError("\n".join([*faults, OVERRULE]))

    def call(self, work: Work, stage: Stage, verb: str, force: bool) -> Result:
        """Call `work` on one of the verb's stages, in the processes that the stage needs."""
        if not (self.machine and (workload := stage.workload(force))):
            return work(stage, force)
        layout = choose_layout(workload.need, self.machine)
        if (fault := too_large(workload, layout, self.machine)) and stage.arm.hardware.check:
            raise CasekitError(f"{fault}\n{OVERRULE}")
        if layout.fit != "fits":
            message = "To %s may take %.0f GiB on each GPU, and there are %s. Add --smoke to test whether it fits."
            logger.warning(message, workload.name, layout.gpu_gib, self.machine)
        if not self._launches:
            return work(stage, force)
        logger.info("To %s, casekit starts %s.", workload.name, layout)
        recipe = stage.workspace.recipe
        spread = replace(
            recipe, all_arms={name: _on_groups(arm, layout.gpus_each) for name, arm in recipe.all_arms.items()}
        )
        job = Job(work, spread, verb, stage.name, stage.trial, force, written_after.get(), hub.plain_answers())
        return launcher.launch(layout, job)


@dataclass(frozen=True)
class Job:
    """What a launched process is told. It makes the same list of stages, and does one of them."""

    work: Work
    recipe: Recipe
    verb: str
    stage: str
    trial: Trial
    force: bool
    written_after: int
    from_hub: dict[hub.Key, Any]

    def __call__(self, workers: Workers) -> Result:
        workspace = Workspace(self.recipe, workers)
        workspace.join()
        written_after.set(self.written_after)
        [stage] = (s for s in stages_of(workspace, self.verb) if (s.name, s.trial) == (self.stage, self.trial))
        with collecting(stage.notes), hub.asking_once(self.from_hub):
            return self.work(stage, self.force)


def _is_launched() -> bool:
    """Whether the user's own launcher started this process. For one process accelerate sets no rank."""
    return "WORLD_SIZE" in os.environ or "ACCELERATE_DYNAMO_USE_FULLGRAPH" in os.environ


def _on_groups(arm: Arm, gpus: int) -> Arm:
    """Spread each of vLLM's judges and generators over a process's GPUs, unless the recipe names their number."""

    def spread(section: Section) -> Section:
        update: dict[str, Any] = {key: spread(value) for key, value in section if isinstance(value, Settings)}
        if isinstance(section, EngineSettings) and section.engine == "vllm" and section.tensor_parallel_size == 1:
            update["tensor_parallel_size"] = gpus
        return section.model_copy(update=update)

    return arm.model_copy(
        update={name: spread(each) for name in ("generate", "judge", "evaluate") if (each := getattr(arm, name))}
    )


def _values(value: Any) -> Iterator[Any]:
    """Yield every section and value of a recipe, at any depth."""
    yield value
    if isinstance(value, Recipe | Settings | list | tuple):
        for inner in value.all_arms.values() if isinstance(value, Recipe) else value:
            yield from _values(inner)
