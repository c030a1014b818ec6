"""The one kind of stage. Generating, curating, training and evaluating differ in their work, and in nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from casekit.pipeline.inputs import RecipeExpectation, inputs_of
from casekit.pipeline.needs import Workload
from casekit.pipeline.workspace import Result, Workspace
from casekit.recipe.model import Arm
from casekit.runs.current import PRODUCTS, read_record, why_not_current
from casekit.runs.folder import Trial
from casekit.runs.records import StageName, StageRecord
from casekit.runs.set_aside import RESULTS


class Stage(ABC):
    """One piece of a recipe's work, for one arm. Making one does nothing; `runner.py` drives it."""

    name: ClassVar[StageName]

    def __init__(self, workspace: Workspace, trials: Sequence[Trial], inputs: Sequence["Stage"] = ()) -> None:
        """`trials` share its result. `inputs` are the stages of this command that it works from."""
        self.workspace, self.trials, self.trial, self.inputs = workspace, trials, trials[0], inputs
        self.notes: list[str] = []

    @abstractmethod
    def key(self) -> str:
        """Hash the settings that decide the result, and the content of the inputs, which must be ready."""

    @abstractmethod
    def check(self) -> None:
        """Raise now what can be known to fail later. It is called again once the inputs are ready."""

    @abstractmethod
    def plan(self) -> Result:
        """Estimate the work. No weights are loaded."""

    @abstractmethod
    def workload(self, force: bool = False) -> Workload | None:
        """Say what it needs of the GPUs. None stands for no model, or for one that the recipe places itself."""

    @abstractmethod
    def run(self, force: bool) -> Result:
        """Do the work and write the record, in every process of a launch. Return what only this run can tell."""

    @abstractmethod
    def summary(self) -> Result:
        """Describe the stored result."""

    def begin(self) -> StageRecord:
        """Begin the record, for the work to finish. The inputs are hashed first, so that a later edit shows as one."""
        return StageRecord(inputs=inputs_of(self.arm, self.name), key=self.key())

    def log(self) -> None:
        """Log the stored result to W&B, unless that has it."""
        return

    def reopen(self) -> None:
        """Forget what was read of the inputs, as they have been made again."""
        if self.arm.generate:
            self.workspace.forget(self.arm.require_data())

    def reuses(self) -> str | None:
        """Say which stored work will serve, if the stage has to run but has nothing to compute."""
        return None

    @property
    def arm(self) -> Arm:
        return self.workspace.recipe.all_arms[self.trial.arm]

    @property
    def folder(self) -> Path:
        """Where it writes."""
        return self.trial.folder

    @property
    def replaced(self) -> list[Path]:
        """What it sets aside."""
        return [self.folder / name for name in RESULTS[PRODUCTS[self.name]]]

    @property
    def record(self) -> StageRecord | None:
        return read_record(self.trial, self.name)

    @property
    def is_ready(self) -> bool:
        return all(each.why_not_current() is None for each in self.inputs)

    @property
    def has_traces(self) -> bool:
        """False while they are still to be generated. Nothing that depends on them can be checked or estimated then."""
        return all(
            each.why_not_current() is None if each.name == "generate" else each.has_traces for each in self.inputs
        )

    def why_not_current(self) -> str | None:
        """Say why the stage has to run, or return None if its stored result stands."""
        expected = RecipeExpectation(self.workspace.recipe)
        key = self.key if self.is_ready else None
        causes = (why_not_current(trial, self.name, expected, key) for trial in self.trials)
        return next(filter(None, causes), None if key else "what it is made from has to be made again")
