"""The stage in which a teacher answers the questions in `data`."""

from functools import cached_property
from pathlib import Path

from casekit.errors import CasekitError
from casekit.generation.stage import Teacher
from casekit.pipeline import needs
from casekit.pipeline.generation_engine import pin_engine
from casekit.pipeline.inputs import RecipeExpectation
from casekit.pipeline.stage import Stage
from casekit.pipeline.workspace import Result
from casekit.recipe.model import Arm, Recipe
from casekit.runs.cache import written_after
from casekit.runs.current import why_not_current
from casekit.runs.records import GenerationRecord


class Generate(Stage):
    name = "generate"

    def key(self) -> str:
        return self.teacher.key

    def check(self) -> None:
        self.key()

    def plan(self) -> Result:
        return self.teacher.plan()

    def workload(self, force: bool = False) -> needs.Workload | None:
        return needs.generation(self.arm)

    def run(self, force: bool) -> Result:
        self.workspace.close_judges()
        # Forcing a later stage must not cost the teacher's replies.
        before = written_after.set(written_after.get() if force else 0)
        try:
            self.workspace.launch.run_on_main(
                lambda: self.teacher.run(self.trial, self.workspace.executor(self.arm), self.begin())
            )
        finally:
            written_after.reset(before)
        return {}

    def summary(self) -> Result:
        record = self.record
        assert isinstance(record, GenerationRecord)
        counts = record.model_dump(include={"questions", "responses", "cut_off", "tokens"})
        return {"dataset": str(self.trial.generated), **counts}

    @property
    def folder(self) -> Path:
        return self.trial.arm_folder

    @cached_property
    def teacher(self) -> Teacher:
        assert self.arm.generate
        return Teacher(self.arm.generate, self.arm.given_data())


def with_responses(recipe: Recipe, arm: Arm) -> Arm:
    """For a verb that generates nothing: return this arm, or one that asks the same, whose responses are current."""
    if not arm.generate:
        return arm
    expected, causes = RecipeExpectation(pin_engine(recipe)), dict[str, str]()
    for name, each in sorted(recipe.arms.items(), key=lambda pair: pair[1] is not arm):
        if each.traces_key == arm.traces_key:
            if not (cause := why_not_current(each.trials(name)[0], "generate", expected)):
                return each
            causes[name] = cause
    name, cause = next(iter(causes.items()))
    raise CasekitError(f"Arm {name!r} has no current responses: {cause}. Run `casekit generate` first.")
