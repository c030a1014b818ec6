"""The stage that evaluates a model, or files of responses."""

import logging
from collections.abc import Iterator
from pathlib import Path

from casekit.data.mixture import open_traces
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.evaluation.settings import EvaluateSettings
from casekit.evaluation.stage import Evaluation, TrainingRows, check_evaluation, evaluate
from casekit.integrations.wandb.stages import log_evaluation
from casekit.notes import note
from casekit.pipeline import needs
from casekit.pipeline.publishing import gated_text
from casekit.pipeline.stage import Stage
from casekit.pipeline.workspace import Result
from casekit.runs.files import weights_of
from casekit.runs.keys import fingerprint
from casekit.runs.reader import damage, read_curation, read_training

logger = logging.getLogger(__name__)


class Evaluate(Stage):
    name = "evaluate"

    def key(self) -> str:
        evaluation, training = Evaluation(self.settings, self.model), read_training(self.trial)
        trained_on = (
            [training.dataset_fingerprint, self._is_decontaminated, bool(self._training_data)]
            if self._is_trained and training
            else None
        )
        return fingerprint([evaluation.setup, evaluation.source, trained_on])

    def check(self) -> None:
        arms = self.workspace.recipe.all_arms.values()
        if all(arm.train for arm in arms) and self.settings.model:
            raise CasekitError(
                "evaluate.model is set, but every arm evaluates the model that it trains. Set train=null too."
            )
        if self.arm.train and self._is_trained and not self.inputs:
            self._require_model()
        self.plan()

    def plan(self) -> Result:
        # The student has the tokenizer and the context of a model that is still to be trained.
        model = self.arm.train.model if self.arm.train and self.inputs else self.model
        return check_evaluation(self.settings, model, is_new=not (self.is_ready and self.trial.evaluation.exists()))

    def workload(self, force: bool = False) -> needs.Workload | None:
        return needs.evaluation(self.arm)

    def run(self, force: bool) -> Result:
        self.workspace.close_judges()
        return self.workspace.launch.run_on_main(self._run)

    def _run(self) -> Result:
        logger.info("Evaluating %s, seed %d", self.trial.arm, self.trial.seed)
        rows = TrainingRows(self._trained_questions(), self._is_decontaminated) if self._is_trained else None
        evaluate(self.settings, self.model, self.trial, self.workspace.executor(self.arm), self.begin(), rows)
        return {}

    def summary(self) -> Result:
        """Give nothing, as the metrics are pooled over seeds and compared between arms."""
        return {}

    def log(self) -> None:
        log_evaluation(self.arm.wandb, self.trial, gated_text(self.workspace.recipe))

    @property
    def settings(self) -> EvaluateSettings:
        assert self.arm.evaluate
        return self.arm.evaluate

    @property
    def model(self) -> str | None:
        # A server knows a model only by the name that it was given.
        named = self.settings.model
        is_own = self.arm.train or (
            named and self.settings.engine != "openai" and Path(named).resolve() == self.trial.model.resolve()
        )
        return str(self.trial.model) if is_own else named

    @property
    def _is_trained(self) -> bool:
        """Whether the model is the arm's own, also if the recipe names its folder."""
        return not self.settings.outputs and self.model == str(self.trial.model)

    @property
    def _is_decontaminated(self) -> bool:
        return not (curation := read_curation(self.trial)) or "decontaminate" in curation.record.settings.curate

    @property
    def _training_data(self) -> DataSettings | None:
        if curation := read_curation(self.trial):
            return DataSettings(path=str(curation.folder / "dataset"))
        return self.arm.require_data() if self.arm.train and self.arm.data else None

    def _trained_questions(self) -> Iterator[str]:
        if (training := read_training(self.trial)) and (data := self._training_data):
            yield from training.questions(open_traces(data))
        elif training:
            note("Whether the model was trained on a benchmark's questions is not checked. To check, give its recipe.")

    def _require_model(self) -> None:
        if not self.trial.model.exists():
            raise CasekitError(
                f"Arm {self.trial.arm!r} has no model for seed {self.trial.seed} in {self.trial.model}. Run `casekit "
                "train` first, or set train=null to evaluate the model without fine-tuning it."
            )
        if cause := damage(weights_of(self.trial.model)):
            raise CasekitError(f"{cause}. Run `casekit train` to make the model again.")
