"""The stage that fine-tunes a student. TRL takes seconds to import, so the runner imports this only to train."""

from functools import cached_property, partial

from casekit.curation.filters.base import FilterContext
from casekit.curation.filters.chain import Filters, FilterSettings
from casekit.curation.filters.contamination import Decontaminate
from casekit.data.mixture import open_traces
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.integrations.wandb.stages import live_training, log_training
from casekit.judge.pool import Pool
from casekit.notes import note
from casekit.pipeline import needs
from casekit.pipeline.stage import Stage
from casekit.pipeline.workspace import Result
from casekit.runs.logger import OpenLogger
from casekit.runs.reader import read_training
from casekit.training.check import check_training
from casekit.training.examples import Screen
from casekit.training.job import TrainingJob
from casekit.training.settings import TrainSettings
from casekit.training.stage import train
from casekit.training.student import Student

_UNCURATED = "With a `curate` key, this arm needs curate.strategy=none too, or its rows will be pruned."


class Train(Stage):
    name = "train"
    open_logger: OpenLogger | None = None
    """Takes the live metrics in the place of W&B."""

    def key(self) -> str:
        return self.job().key

    def check(self) -> None:
        self.arm.require_data()
        if (strategy := self.arm.curate_or_default.built_in) and strategy.makes_pairs:
            raise CasekitError(
                "casekit does not train on preference pairs. Make them with `casekit curate`, or set train=null, and "
                "give the dataset to TRL's DPOTrainer."
            )
        Student(self.settings)
        if self.is_ready and (name := repr((self.settings, self.data))) not in self.workspace.checked:
            self.workspace.checked.add(name)
            if self.why_not_current():
                check_training(self.settings, self.data, self._screen)

    def plan(self) -> Result:
        if not self.is_ready:
            return self._plan_uncurated() if self.has_traces else {}
        return check_training(self.settings, self.data, self._screen) | {"awaits_curation": False}

    def reopen(self) -> None:
        super().reopen()
        vars(self).pop("_screen", None)
        self.notes.clear()

    def reuses(self) -> str | None:
        return f"the model in {found[0]} will serve" if self.is_ready and (found := self.job().find()) else None

    def workload(self, force: bool = False) -> needs.Workload | None:
        if not self.is_ready:
            return needs.training(self.arm, self.arm.require_data(), curated=False) if self.has_traces else None
        return needs.training(self.arm, self.data, bool(self.arm.curate)) if force or not self.reuses() else None

    def run(self, force: bool) -> Result:
        self.workspace.close_judges()
        logger = self.open_logger or partial(live_training, self.arm.wandb, self.trial)
        return {"skipped": train(self.job(), logger, self.begin(), force)}

    def summary(self) -> Result:
        record = read_training(self.trial)
        assert record
        return {
            "model": str(self.trial.model),
            "steps": record.steps,
            "loss": record.losses[-1]["loss"],
            **{
                key: record.check[key] for key in ("rows", "tokens", "trained_tokens", "unusable_rows", "overlong_rows")
            },
            **({} if record.held_out_loss is None else {"held_out_loss": record.held_out_loss}),
        }

    def log(self) -> None:
        log_training(self.arm.wandb, self.trial)

    def job(self) -> TrainingJob:
        source = open_traces(self.data) if self.arm.curate else self.workspace.source(self.data)
        return TrainingJob(self.settings, source, self.trial, self._screen)

    @property
    def settings(self) -> TrainSettings:
        assert self.arm.train
        return self.arm.train

    @property
    def data(self) -> DataSettings:
        if self.arm.curate:
            return DataSettings(path=str(self.arm.curated_folder(self.trial) / "dataset"))
        if self.trial.curated:
            raise CasekitError(
                f"{self.trial.curated} holds a curated dataset, but this command has no curate section. Repeat the "
                "keys that made it, or choose another output_dir to train on data.path as it is."
            )
        return self.arm.require_data()

    @cached_property
    def _screen(self) -> Screen | None:
        return None if self.arm.curate else self._default_filters(self.data)

    def _default_filters(self, data: DataSettings) -> Screen:
        pool = Pool(self.workspace.source(data), self.workspace.judge(self.arm))
        filters = Filters(FilterContext(pool, None), FilterSettings().evaluated_on(self.workspace.benchmarks), list)
        hint = "" if self.arm.curate else _UNCURATED

        def removed() -> dict[int, str]:
            try:
                filtered = filters.run(self.workspace.filtered)
            except CasekitError as error:
                raise CasekitError(f"{error}\n{hint}".strip()) from None
            for each in filtered.stages:
                if each["stage"] == Decontaminate.stage and (count := sum(each["removed"].values())):
                    message = "%d rows copy a question that an arm is evaluated on, and are left out. %s"
                    note(message, count, f"{Decontaminate.remedy} {hint}".strip())
            return {index: removal.reason for index, removal in filtered.removed.items()}

        return Screen(filters.identity, removed, self.workspace.benchmarks)

    def _plan_uncurated(self) -> Result:
        """Check the source in place of a set that is still to be curated. A long row may yet be pruned or left out."""
        data, settings, curate = self.arm.require_data(), self.settings, self.workspace.curate_settings(self.arm)
        if limit := needs.max_rows(self.arm):
            data = data.model_copy(update={"limit": min(limit, data.limit or limit)})
        may_shrink = settings.overlong == "error" and curate.may_shorten_or_drop
        settings = settings.model_copy(update={"overlong": "drop"}) if may_shrink else settings
        check = check_training(settings, data, None if curate.may_shorten_or_drop else self._default_filters(data))
        if may_shrink and check["overlong_rows"]:
            note(
                "If a row is still too long after curation, training stops: "
                "raise train.max_length, or set train.overlong to drop or truncate."
            )
        return check | {"awaits_curation": True}
