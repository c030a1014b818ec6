"""The typed records of a run's stages. Each names, by content, what its result was made from."""

import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from casekit.data.trace import BadRow, Trace
from casekit.errors import CasekitError
from casekit.notes import collected, note
from casekit.runs.files import read_json, write_json
from casekit.runs.keys import fingerprint

Role = Literal["control", "baseline", "rule", "judged"]
"""What a curated set is in a comparison: a random draw, the data as it came, a rule's choice, or a judge's."""

RANK: dict[Role | None, int] = {None: 0, "control": 0, "baseline": 0, "rule": 1, "judged": 2}
"""An arm is tested against those of a lower rank, which are its controls."""

NOT_CUT_OFF, NOT_FROM_A_BENCHMARK = "not cut off", "not from a benchmark"
"""The `stage` of each filter that is on by default."""


class Record(BaseModel):
    """Fields of a later version are kept, so that a record is written back as it was read."""

    model_config = ConfigDict(extra="allow", protected_namespaces=(), defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read the record, or return None if its stage has not finished."""
        try:
            return cls.model_validate(read_json(path)) if path.exists() else None
        except ValidationError as error:
            fault = error.errors()[0]
            raise CasekitError(
                f"{path} is damaged ({'.'.join(map(str, fault['loc']))}: {fault['msg']}). "
                "Restore it, or delete it to have it made again."
            ) from None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def write(self, path: Path) -> None:
        write_json(path, self.to_dict())


class Input(Record):
    """One recipe key as a stage was given it."""

    value: str
    """A hash, since a value may be long or private. Empty if it is not known."""
    path: str | None = None
    """The local file, folder or glob that the value names, from the run folder."""
    content: str | None = None
    function: str | None = None
    """Of FILE.py:FUNCTION, since a file's content does not tell its functions apart."""

    def is_like(self, other: "Input") -> bool:
        """Whether both give the same, as far as is known. A file counts by its content, wherever it lies."""
        if self.content and other.content:
            return self.content == other.content and len({self.function, other.function} - {None}) < 2
        return self.value == other.value or not (self.value and other.value)


Inputs = dict[str, Input]
StageName = Literal["generate", "curate", "train", "evaluate"]


UNSETTLED = "Another run may give another result, as some model gave no reply, or a function of yours has no `version`."


class StageRecord(Record):
    """The record of a stage. A stage begins it with these fields, and its work adds the rest."""

    key: str | None = None
    """A hash of the settings that decide the result, and of the content of its inputs. None until it is finished."""
    inputs: Inputs | None = None
    """The recipe keys and local files that it was made from, which a reader can check without any model or network.
    None if they are not known."""
    final: bool = True
    """False if doing it again may give another result, as when a model failed on some request."""
    notes: list[str] = []
    """What the stage had to warn of."""
    origin: dict[str, Any] | None = None
    """What made a dataset or model, in a form that can be published."""
    finished: float = 0
    """In seconds since 1970, or 0 if that is not known."""

    def begun(self, final: bool = True) -> dict[str, Any]:
        """Return these fields for a stage's own record, with the notes so far."""
        if not final:
            note(UNSETTLED)
        return {"key": self.key, "inputs": self.inputs, "final": final, "notes": collected(), "finished": time.time()}


class GenerationRecord(StageRecord):
    """`generation.json`."""

    questions: int
    responses: int
    cut_off: int
    tokens: int


class Source(Record):
    path: str
    revision: str | None
    """The commit of a Hub dataset."""
    version: str
    """A hash of the traces as they were read."""
    parts: "dict[str, Source] | None" = None
    """The sources of a mixture, by name."""


class ModelUsed(Record):
    model: str
    fingerprint: str
    role: str = "judge"


class CurationInputs(Record):
    data: dict[str, Any]
    curate: dict[str, Any]
    judge: ModelUsed | None
    """The judge of steps."""
    models: list[ModelUsed] = []
    """Graders, solvers, raters and likelihood models."""


class CurationSummary(Record):
    strategy: str
    rows_in: int
    rows_out: int
    rows_set_aside: int
    steps_in: int
    steps_out: int
    steps_masked: int
    steps_without_verdict: int
    mean_characters_in: float
    mean_characters_out: float
    share_of_trained_tokens_judged: float
    share_of_tokens_pruned: float
    funnel: list[dict[str, Any]]
    filters: list[dict[str, Any]]
    """For each filter: its `stage`, the rows `removed` for each reason, and its own metrics."""
    lengths: dict[str, list[int]]
    judged: dict[str, Any] | None = None
    """Statistics of the rows that were judged in full, which stand for the pool."""
    matched: dict[str, Any] | None = None
    """How close a matched control came."""
    token_fraction: float | None = None
    """Of a shortening: the fraction of the judged part's tokens that went."""
    episodes: dict[str, dict[str, int]] | None = None
    """For each kind of episode that went, the number of `episodes` and their `tokens`."""
    ranking: dict[str, Any] | None = None
    """Of top and pairs: what the rows were ranked `by`, and the `length_correlation` of that preference."""
    asked_for: int | None = None
    """Of a selection of passing rows: how many were wanted."""
    rows_that_lost_their_thinking: int = 0
    dangling_references: int | None = None
    """Of a pruning: the kept steps that seem to refer to a pruned one."""
    labels_applied: int | None = None
    """How many of the user's labels took the place of the judge's scores."""
    calibration: dict[str, dict[str, Any]] | None = None
    """Under `threshold=auto`: each aspect's threshold, its source, and what it catches."""

    @property
    def rows_after_filters(self) -> int:
        return self.rows_in - self.rows_set_aside - sum(sum(each["removed"].values()) for each in self.filters)

    @property
    def changes_steps(self) -> bool:
        return bool(self.steps_masked or self.share_of_tokens_pruned)

    @property
    def changes_rows(self) -> bool:
        return self.rows_out < self.rows_in - self.rows_set_aside


class CurationRecord(StageRecord):
    """`curation.json`."""

    settings: CurationInputs
    source: Source
    scores: str | None
    """The folder of the judge's scores, relative to the run folder if inside it."""
    thresholds: dict[str, float] | None
    sampled: list[str]
    """The content keys of a seeded sample of the rows that were judged in full."""
    summary: CurationSummary
    control: bool
    """Whether the set is a random draw."""
    pairs: bool = False
    """Whether its rows are preference pairs."""
    exports: list[str] = []
    """The files in `export/`."""

    @property
    def chosen_by(self) -> str | None:
        """The model whose scores or ratings the strategy used."""
        raters = (each for each in self.settings.models if each.role == "rater")
        return judge.model if (judge := self.settings.judge or next(raters, None)) else None

    def role(self, shared: Collection[str] = ()) -> Role:
        """`shared` are the filters that removed the same from every arm of the run."""
        if self.control:
            return "control"
        if self.chosen_by:
            return "judged"
        summary = self.summary
        # Every arm loses these rows, so that alone is no curation.
        common = (each for each in summary.filters if each["stage"] in (NOT_CUT_OFF, NOT_FROM_A_BENCHMARK, *shared))
        lost = summary.rows_set_aside + sum(sum(each["removed"].values()) for each in common)
        chooses_rows = summary.rows_out < summary.rows_in - lost
        return "rule" if chooses_rows or summary.changes_steps else "baseline"


class TrainingRecord(StageRecord):
    """`training.json`, in the model's folder."""

    fingerprint: str
    """Names the model for good."""
    tokens_key: str | None
    """A hash of the trained tokens, the effective settings, the student's weights and the seed. Any arm that wants the
    same can take this model."""
    checkpoints: str
    """The name of its folder of checkpoints."""
    dataset_fingerprint: str
    settings: dict[str, Any]
    deciding: dict[str, Any] = {}
    """Those of the settings that had a say in the model, without any that only repeats a default."""
    seed: int
    processes: int
    check: dict[str, Any]
    """The rows and tokens that were trained on."""
    steps: int = 0
    sharded: bool = False
    resumed_from: str | None = None
    losses: list[dict[str, Any]] = []
    held_out_loss: float | None = None
    left_out: dict[str, str] = {}
    overlong: dict[str, int] = {}

    def questions(self, source: Iterable[Trace | BadRow]) -> Iterator[str]:
        """Yield all that was asked in those of its source's rows that were trained on."""
        return (row.flat.question for row in source if isinstance(row, Trace) and row.id not in self.left_out)


def judge_hash(judge: str, part: str | None) -> str:
    """Return `EvaluationRecord.judge` for a judge of this fingerprint that reads this part."""
    return fingerprint([judge, part])


class EvaluationRecord(StageRecord):
    """`results.json`."""

    arm: str
    seed: int
    model: str | None
    training: str | None = None
    """The fingerprint of the training that made the model, where that is known."""
    settings: dict[str, Any]
    setup: str
    """A hash of the questions, the judges and the settings. An arm's seeds must agree on it to be pooled."""
    responses: str
    """A hash of what gave the responses: the weights and decoding, or the files."""
    grading: int
    """The version of the grading rules."""
    decontaminated: bool = True
    """False if the model was trained on data from which the benchmarks' questions were not removed."""
    trained_on: dict[str, list[str]] = {}
    """For each benchmark, the ids of the questions of which the model's training rows hold a copy."""
    gated: list[str]
    judge: str | None = None
    """A hash of the judge of steps and what it read. One name may stand for two servers, prompts or revisions."""
    rater: str | None = None
    """The same of the judge of FRS."""
    judge_fitted_on: list[str]
    benchmarks: dict[str, Any]
