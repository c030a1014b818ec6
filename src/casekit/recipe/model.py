"""A recipe, with each arm's overrides applied."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator

from casekit.curation.settings import CurateSettings
from casekit.data.mixture import PoolSettings, sources_of
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.evaluation.settings import EvaluateSettings
from casekit.generation.settings import GenerateSettings
from casekit.hardware.machine import Machine
from casekit.hardware.settings import HardwareSettings
from casekit.integrations.hub.settings import HubSettings
from casekit.integrations.wandb.settings import WandbSettings
from casekit.judge.fitted.settings import FitSettings
from casekit.judge.settings import JudgeSettings
from casekit.judge.validation.settings import AgreementSettings, CheckSettings
from casekit.recipe.documents import RECIPE_DIR
from casekit.report.settings import ReportSettings
from casekit.runs.folder import Trial
from casekit.runs.ray_executor import RaySettings
from casekit.settings import LocalPath, Settings, as_list, section_or
from casekit.training.settings import TrainSettings


class PlanSettings(Settings):
    time_sample: NonNegativeInt = 0
    """Time the judge on this many traces to estimate the hours. Unlike the rest of `plan`, this loads its weights."""
    machine: Machine | None = None
    """Plan for another machine: 8x80 for 8 GPUs of 80 GB, 2x8x80 for two such nodes, or the keys below."""


class Arm(Settings):
    """All that a recipe says, as it holds for one arm."""

    data: PoolSettings | None = None
    generate: GenerateSettings | None = None
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    curate: CurateSettings | None = None
    train: TrainSettings | None = None
    evaluate: EvaluateSettings | None = None
    hardware: HardwareSettings = Field(default_factory=HardwareSettings)
    ray: RaySettings | None = None
    wandb: WandbSettings | None = None
    hub: Annotated[HubSettings | None, section_or()] = None
    report: ReportSettings = Field(default_factory=ReportSettings)
    plan: PlanSettings = Field(default_factory=PlanSettings)
    agreement: AgreementSettings = Field(default_factory=AgreementSettings)
    check: CheckSettings = Field(default_factory=CheckSettings)
    fit: FitSettings = Field(default_factory=FitSettings)
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(as_list), Field(min_length=1)] = [0]  # noqa: RUF012
    """The training seeds. Each arm, or variant of the experiment, is trained and evaluated once per seed."""
    output_dir: LocalPath = Path("out")
    """The run folder, where all results are written."""

    _name: str = ""
    """Of an arm that generates, whose traces are in its own folder."""

    @field_validator("seeds")
    @classmethod
    def _refuse_repeats(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice, and would count as two runs. Remove one.")
        return seeds

    def require_data(self) -> DataSettings:
        """Return the traces: those that `data` names, or with `generate` the responses to its questions."""
        given = self.given_data()
        if not self.generate:
            return given
        keys = given.model_dump(include={"part", "max_unusable_fraction"})
        return PoolSettings(path=str(Trial(self.output_dir, self._name, 0).generated), **keys)

    def given_data(self) -> DataSettings:
        if self.data is None or not (self.data.path or sources_of(self.data)):
            raise CasekitError("data.path is not set. Add it to the recipe, or pass data.path=FILE_OR_HUB_ID.")
        return self.data

    def named(self, name: str) -> "Arm":
        self._name = name if self.generate else ""
        return self

    @property
    def curate_or_default(self) -> CurateSettings:
        """Its section, or the defaults, which `casekit curate` takes where there is none."""
        return self.curate or CurateSettings()

    @property
    def traces_key(self) -> str:
        """Equal for arms that have the same traces."""
        return repr((self.data, self.generate))

    @property
    def judging(self) -> str:
        """Equal for arms that have the same traces and the same judge."""
        return repr((self.traces_key, self.judge.instance_key))

    @property
    def draws_for_each_seed(self) -> bool:
        return bool(self.curate and (strategy := self.curate.built_in) and strategy.per_seed)

    def curated_folder(self, trial: Trial) -> Path:
        """Return the folder that holds the trial's `dataset/` and decisions."""
        return trial.curation_folder(self.draws_for_each_seed)

    def trials(self, name: str) -> list[Trial]:
        return [Trial(self.output_dir, name, seed) for seed in self.seeds]


@dataclass(frozen=True)
class Recipe:
    all_arms: dict[str, Arm]
    chosen: list[str]
    """The arms that this command is for."""
    command: tuple[str, ...] = ()
    """The words that give `casekit run` this recipe, where those are not just the run folder's own `recipe.yaml`."""

    @property
    def arms(self) -> dict[str, Arm]:
        return {name: self.all_arms[name] for name in self.chosen}

    @property
    def trials(self) -> list[tuple[Arm, Trial]]:
        return [(arm, trial) for name, arm in self.arms.items() for trial in arm.trials(name)]

    @property
    def whole(self) -> "Recipe":
        """With every arm chosen."""
        return replace(self, chosen=list(self.all_arms))

    @property
    def output_dir(self) -> Path:
        return self.all_arms[self.chosen[0]].output_dir

    def resolved(self) -> dict[str, Any]:
        """Return the recipe for the run folder, with every default written out. A copy of the folder is its own run."""
        arms = {name: arm.model_dump(mode="json") for name, arm in self.all_arms.items()}
        for name, arm in self.all_arms.items():
            if arm.curate:
                # A plugin gets the keys that were given, and has defaults of its own.
                has_plugin = bool(arm.curate.filters) or not arm.curate.built_in
                # Unless it is given, the strategy depends on whether the rows are conversations.
                left_out = {*arm.curate.unused_keys, *{"strategy"} - arm.curate.model_fields_set}
                arms[name]["curate"] = arm.curate.model_dump(mode="json", exclude_unset=has_plugin, exclude=left_out)
        first, *others = arms.values()
        common = {key: value for key, value in first.items() if all(other[key] == value for other in others)}
        own = {name: {key: value for key, value in arm.items() if key not in common} for name, arm in arms.items()}
        return within_folder(common if list(arms) == ["default"] else {**common, "arms": own}, str(self.output_dir))


def within_folder(section: dict[str, Any], folder: str) -> dict[str, Any]:
    """Name the run folder, and a score store inside it, by where the recipe's file is."""

    def placed(key: str, value: Any) -> Any:
        if key in ("output_dir", "store") and value and Path(value).is_relative_to(folder):
            return str(RECIPE_DIR / Path(value).relative_to(folder))
        return within_folder(value, folder) if isinstance(value, dict) else value

    return {key: placed(key, value) for key, value in section.items()}
