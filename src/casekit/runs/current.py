"""Which results are current. The stages ask here whether to run, and every reader which results to show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from casekit.runs.files import weights_of
from casekit.runs.folder import GENERATION, Trial
from casekit.runs.provenance import notes_of, without_folders
from casekit.runs.reader import StoredCuration, damage, read_curation, read_evaluation, read_training
from casekit.runs.records import RANK, EvaluationRecord, GenerationRecord, Role, StageName, StageRecord, TrainingRecord

NOT_DONE = "it has not been done"


@dataclass(frozen=True)
class OutOfDate:
    """A trial's first stage whose result is not what a fresh run would give. It and all after it are left out."""

    stage: StageName
    cause: str
    remedy: str


class Expectation:
    """What a reader holds stored results to, beyond each other. This one has no recipe, and so expects nothing."""

    def change(self, trial: Trial, stage: StageName, record: StageRecord) -> str | None:
        """Say how a stage's inputs now differ from those in its record, if they do."""
        return None

    def remedy(self, trial: Trial, stage: StageName) -> str:
        return "Run its recipe again."


@dataclass(frozen=True)
class ArmResults:
    """The finished stages of one arm, by seed. Only a control's curations differ between seeds."""

    name: str
    place: int
    """In the recipe, which gives the arm its colour."""
    trials: list[Trial]
    curations: dict[int, StoredCuration] = field(default_factory=dict)
    training: dict[int, TrainingRecord] = field(default_factory=dict)
    held_out: dict[int, Path] = field(default_factory=dict)
    results: dict[int, EvaluationRecord] = field(default_factory=dict)
    out_of_date: dict[int, OutOfDate] = field(default_factory=dict)
    shared_filters: frozenset[str] = frozenset()

    @property
    def curation(self) -> StoredCuration | None:
        return next(iter(self.curations.values()), None)

    @property
    def role(self) -> Role | None:
        return self.curation.record.role(self.shared_filters) if self.curation else None

    def can_control(self, other: "ArmResults") -> bool:
        """Whether its data can show that the other arm's curation helps."""
        rows, their_rows = (each.curation.summary.rows_out if each.curation else 0 for each in (self, other))
        # To beat a smaller random draw shows only that more rows help.
        return RANK[self.role] < RANK[other.role] and not (self.role == "control" and rows < their_rows)

    @property
    def student(self) -> str | None:
        return next((record.settings["model"] for record in self.training.values()), None)

    @property
    def notes(self) -> list[str]:
        """What its stages had to warn of."""
        made: list[StageRecord] = [*(each.record for each in self.curations.values()), *self.training.values()]
        made = made or [*filter(None, [read_record(self.trials[0], "generate")])]
        own = [note for record in (*made, *self.results.values()) for note in record.notes]
        # An origin also has the notes of what the result was made from, in this run or another.
        known = set(map(without_folders, own))
        earlier = [note for record in made for note in notes_of(record.origin or {}) if note not in known]
        return list(dict.fromkeys([*earlier, *own]))

    @property
    def left_out(self) -> list[dict[str, Any]]:
        """What is out of date, as an entry with a sentence for each cause."""
        found = []
        for each in dict.fromkeys(self.out_of_date.values()):
            seeds = [seed for seed, other in self.out_of_date.items() if other == each]
            named = f"{self.name} (seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))})"
            sentence = f"The {PRODUCTS[each.stage]} of {named} is out of date and is left out: {each.cause}."
            found.append({"arm": self.name, "seeds": seeds, **vars(each), "sentence": f"{sentence} {each.remedy}"})
        return found


PRODUCTS = {"generate": "generation", "curate": "dataset", "train": "model", "evaluate": "evaluation"}
_SHOWN: list[StageName] = ["curate", "train", "evaluate"]


def read_record(trial: Trial, stage: StageName) -> StageRecord | None:
    if stage == "generate":
        return GenerationRecord.read(trial.arm_folder / GENERATION)
    if stage == "curate":
        return curation.record if (curation := read_curation(trial)) else None
    return read_training(trial) if stage == "train" else read_evaluation(trial)


def why_not_current(
    trial: Trial, stage: StageName, expected: Expectation, key: Callable[[], str] | None = None
) -> str | None:
    """Say why a stage's stored result is not what the recipe gives, or return None if it is.

    Working out a stage's `key` may need its models' files and the network, so a reader goes without. It then misses
    what changed elsewhere, such as a new commit on the Hub, and a benchmark that was added after the curation.
    """
    if (record := read_record(trial, stage)) is None:
        return NOT_DONE
    if cause := _lost_basis(trial, record) or expected.change(trial, stage, record):
        return cause
    if key and not (record.final and record.key):
        return "it was left unfinished, or uses a plugin without a version"
    return "a model, a source, a benchmark or casekit's own rules have changed" if key and key() != record.key else None


def _lost_basis(trial: Trial, record: StageRecord) -> str | None:
    """Say whether a result's own files are damaged, or the result that it was made from has been replaced."""
    if isinstance(record, GenerationRecord):
        return damage(sorted(trial.generated.glob("*.parquet")) or [trial.generated / "train.parquet"])
    if isinstance(record, EvaluationRecord):
        training = read_training(trial) if record.training else None
        if record.training != (training and training.fingerprint):
            return "the arm was trained again after it" if training else "its model is gone"
        return damage([trial.samples])
    curation = read_curation(trial)
    if not isinstance(record, TrainingRecord):
        return curation.damage if curation else None
    if curation and not curation.damage and record.dataset_fingerprint != curation.dataset_version:
        return "the arm was curated again after its training"
    if not curation and record.origin and record.origin["dataset"] and "data.path" not in (record.inputs or ()):
        return "its dataset is gone"
    return damage([*weights_of(trial.model), *filter(Path.exists, [trial.held_out])])


def read_arms(
    trials: Sequence[Trial], expected: Expectation | None = None, as_stored: bool = False
) -> list[ArmResults]:
    """Read what is finished and current. With `as_stored`, what is out of date is named but not left out."""
    arms: dict[str, ArmResults] = {}
    for trial in trials:
        arm = arms.setdefault(trial.arm, ArmResults(trial.arm, len(arms), []))
        arm.trials.append(trial)
        shown, stale = _shown_stages(trial, expected or Expectation(), as_stored)
        if stale:
            arm.out_of_date[trial.seed] = stale
        if "curate" in shown and (curation := read_curation(trial)):
            arm.curations[trial.seed] = curation
        if "train" in shown and (training := read_training(trial)):
            arm.training[trial.seed] = training
        if "train" in shown and trial.held_out.exists():
            arm.held_out[trial.seed] = trial.held_out
        if "evaluate" in shown and (results := read_evaluation(trial)):
            arm.results[trial.seed] = results
    made = [arm.curation for arm in arms.values() if arm.curation or arm.training]
    first, *others = [one.summary.filters if one else [] for one in made] or [[]]
    shared = frozenset(each["stage"] for each in first if others and all(each in theirs for theirs in others))
    return [replace(arm, shared_filters=shared) for arm in arms.values()]


def _shown_stages(trial: Trial, expected: Expectation, as_stored: bool) -> tuple[list[StageName], OutOfDate | None]:
    """Return the stages before the first that is out of date, and that one."""
    causes = {stage: why_not_current(trial, stage, expected) for stage in _SHOWN}
    # The results of a model that the recipe names owe nothing to the arm's dataset, or to a model it once trained.
    results = None if causes["evaluate"] else read_evaluation(trial)
    is_named = results and not results.training and "evaluate.model" in (results.inputs or ())
    is_from_files = results and results.model is None and causes["train"] is NOT_DONE
    apart: list[StageName] = ["evaluate"] if is_named or is_from_files else []
    chain = _SHOWN[: 1 if apart else None]
    for place, stage in enumerate(chain):
        if (cause := causes[stage]) and cause is not NOT_DONE:
            return [*chain[: None if as_stored else place], *apart], OutOfDate(
                stage, cause, expected.remedy(trial, stage)
            )
    return [*chain, *apart], None
