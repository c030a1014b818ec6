"""The stages that judge a source: `score`, and `curate`."""

import logging
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from casekit.curation.budget import TokenCounter
from casekit.curation.estimate import estimate_curation
from casekit.curation.settings import CurateSettings
from casekit.curation.stage import Curation
from casekit.data.trace import Trace
from casekit.errors import CasekitError
from casekit.integrations.wandb.stages import log_curation
from casekit.pipeline import needs
from casekit.pipeline.inputs import counting_student, inputs_of
from casekit.pipeline.publishing import gated_text
from casekit.pipeline.stage import Stage
from casekit.pipeline.workspace import Result
from casekit.runs.reader import read_curation
from casekit.runs.records import Inputs, StageRecord
from casekit.runs.rowwise import resumable
from casekit.runs.set_aside import RESULTS, set_aside
from casekit.training.settings import TrainSettings

logger = logging.getLogger(__name__)


class Curate(Stage):
    name = "curate"

    def key(self) -> str:
        return self.curation.key(self.trial.seed)

    def check(self) -> None:
        if self.has_traces:
            self.key()
        elif self.arm.curate_or_default.open_strategy().uses_scores:
            # A mistyped judge must not come to light after the responses are generated.
            self.workspace.judge(self.arm).describe()

    def plan(self) -> Result:
        return estimate_curation(self.open(dry_run=True), self.arm.plan.time_sample) if self.has_traces else {}

    def workload(self, force: bool = False) -> needs.Workload | None:
        return needs.curation(self.arm, self.curation) if self.has_traces else None

    def reopen(self) -> None:
        super().reopen()
        vars(self).pop("curation", None)

    def run(self, force: bool) -> Result:
        return self.workspace.launch.run_on_main(self.curate)

    def curate(self) -> Result:
        curation, which = self.curation, "" if self.trial.arm == "default" else f" the arm {self.trial.arm!r}"
        logger.info("Curating%s with the strategy %s.", which, curation.settings.strategy)
        self.workspace.close_judges(but=curation.pool.judge)
        used = curation.judge.usage.copy() if curation.judge else Counter()
        with resumable(self.folder, self.key()):
            curation.run(self.trial, self.begin(), self.workspace.filtered)
        for folder in self._superseded:
            set_aside(folder, "dataset")
        return {"usage": dict(curation.judge.usage - used)} if curation.judge else {}

    def begin(self) -> StageRecord:
        return StageRecord(key=self.key(), inputs=self._inputs)

    def summary(self) -> Result:
        stored = read_curation(self.trial)
        assert stored
        exports = {"exports": list(map(str, stored.exports))} if stored.exports else {}
        usage: Result = {"usage": {}} if stored.record.settings.judge else {}
        return {"dataset": str(stored.folder / "dataset"), **exports, **stored.summary.to_dict(), **usage}

    def log(self) -> None:
        log_curation(self.arm.wandb, self.trial, gated_text(self.workspace.recipe))

    @property
    def folder(self) -> Path:
        return self.arm.curated_folder(self.trial)

    @property
    def _superseded(self) -> list[Path]:
        """Where an earlier strategy may have left a set that would pass for this one: for the arm, or for each seed."""
        arm = self.trial.arm_folder
        return sorted(arm.glob("seed-*")) if self.folder == arm else [arm]

    @property
    def replaced(self) -> list[Path]:
        return [folder / name for folder in (self.folder, *self._superseded) for name in RESULTS["dataset"]]

    @cached_property
    def curation(self) -> Curation:
        # Before the source is opened, so that an edit from now on shows as one.
        self._inputs: Inputs = inputs_of(self.arm, "curate", judged=False)
        if (curation := self.open()).uses_judge:
            self._inputs = inputs_of(self.arm, "curate") | self._inputs
        return curation

    def open(self, dry_run: bool = False) -> Curation:
        settings, pool = self.workspace.curate_settings(self.arm), self.workspace.pool(self.arm)
        student = student_tokens(settings, self.arm.train) if settings.has_budget else None
        return Curation(pool, settings, dry_run, student)


class Score(Curate):
    """Judges every step. Its result is the score store, so it has no record, and always looks there."""

    def why_not_current(self) -> str:
        return "it looks for steps without a score"

    def check(self) -> None:
        if not self.has_traces:
            return
        pool = self.workspace.pool(self.arm)
        pool.judge.find_aspects(pool.usable(pool.indices))
        if not pool.judge.scorer.cacheable:
            raise CasekitError(
                f"{pool.judge.settings.model} has no `version`, so its scores cannot be stored. Give it one."
            )

    def workload(self, force: bool = False) -> needs.Workload | None:
        return None if self.arm.ray or not self.has_traces else needs.judging([self.workspace.pool(self.arm)])

    def curate(self) -> Result:
        pool = self.workspace.pool(self.arm)
        pool.judge.find_aspects(pool.usable(pool.indices))
        self.workspace.close_judges(but=pool.judge)
        before, used = pool.judge.judged_traces, pool.judge.usage.copy()
        statistics = pool.judge_fully(pool.indices, pool.judge.thresholds)[0].summary()
        pool.note_bad_rows(unusable := len(pool) - statistics["traces"])
        return {
            **statistics,
            "rows_set_aside": unusable,
            "judged_traces": pool.judge.judged_traces - before,
            "usage": dict(pool.judge.usage - used),
            "scores": str(pool.judge.store.folder),
            "notes": self.notes,
        }

    def summary(self) -> Result:
        return {}

    def log(self) -> None:
        return

    @property
    def replaced(self) -> list[Path]:
        return []

    @property
    def folder(self) -> Path:
        return self.arm.output_dir

    @property
    def record(self) -> None:
        return None


def student_tokens(curate: CurateSettings, train: TrainSettings | None) -> TokenCounter | None:
    """Count tokens exactly as training will. Return None if there is no student."""
    if (train := counting_student(curate, train)) is None:
        return None
    from casekit.training.examples import Example, tokenise
    from casekit.training.student import Student

    student = Student(train)

    def row(trace: Trace) -> int:
        # Training refuses a row without a write-up, but it has a length all the same.
        whole = replace(trace, attempt=trace.attempt if trace.attempt.strip() else ".", columns={})
        return max((len(each) for each in tokenise([whole], student) if isinstance(each, Example)), default=0)

    identity = [student.checkpoint.version, student.tokenizer.chat_template, student.format.name]
    return TokenCounter(lambda text: len(student.chat.encode(text)), row, identity, train.model, student.max_length)
