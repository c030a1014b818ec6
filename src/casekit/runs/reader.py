"""Reads the stored result of a stage. `current.py` says which results may be shown."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from casekit.data.reading import TraceSource
from casekit.data.scored import ScoredTrace, StepScores
from casekit.data.settings import DataSettings
from casekit.data.trace import Part, Trace
from casekit.data.turns import is_one_exchange, read_turns
from casekit.data.values import decoded_rows
from casekit.errors import CasekitError
from casekit.runs.files import first_damaged, read_batches, read_json
from casekit.runs.folder import CURATION, DROPPED_SAMPLE, EXPORTS, JUDGE, TRAINING, Trial
from casekit.runs.records import (
    CurationRecord,
    CurationSummary,
    EvaluationRecord,
    TrainingRecord,
)

Row = dict[str, Any]
REMOVALS = ("prune_step", "mask_step")


@dataclass(frozen=True)
class StoredCuration:
    """A finished curation: its record, dataset and decisions."""

    run: Path
    folder: Path
    record: CurationRecord

    @property
    def summary(self) -> CurationSummary:
        return self.record.summary

    @property
    def part(self) -> Part:
        part: Part = self.record.settings.data["part"]
        return part

    @property
    def store(self) -> Path | None:
        """The folder of the judge's scores, if it still has them."""
        folder = self.record.scores and self.run / self.record.scores
        return folder if folder and (folder / JUDGE).exists() else None

    @cached_property
    def aspects(self) -> list[str]:
        """The aspects whose scores the dataset holds."""
        names = pq.read_schema(self.dataset_files[0]).names
        if not self.record.settings.judge or "step_lengths" not in names:
            return []
        judged = (
            read_json(self.store / JUDGE)["aspects"] if self.store else (self.summary.judged or {}).get("pass_rates")
        )
        return [aspect for aspect in judged or () if aspect in names]

    @cached_property
    def dataset_version(self) -> str | None:
        """The hash under which training records the dataset."""
        return TraceSource(DataSettings(path=str(self.folder / "dataset"))).version if self.summary.rows_out else None

    @property
    def decisions_file(self) -> Path:
        return self.folder / "decisions.parquet"

    @property
    def damage(self) -> str | None:
        """Say which of its files cannot be read, if any."""
        rows = sorted(self.folder.glob("dataset/data/*.parquet")) or [self.folder / "dataset/data/*.parquet"]
        lost = (f"{file} is missing" for file in self.exports if not file.exists())
        return damage([*rows, self.decisions_file, self.dropped_file]) or next(lost, None)

    @property
    def exports(self) -> list[Path]:
        return [self.folder / EXPORTS / name for name in self.record.exports]

    @cached_property
    def dataset_files(self) -> list[Path]:
        files = sorted(self.folder.glob("dataset/data/*.parquet"))
        if not files or not self.decisions_file.exists():
            raise CasekitError(f"{self.folder} has lost its dataset or its decisions. Run `casekit curate` again.")
        return files

    def dataset(self, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        return (batch for path in self.dataset_files for batch in read_batches(path, columns))

    def decisions(self, ids: Collection[str]) -> dict[str, list[Row]]:
        """Return the decisions on each of these rows."""
        found: dict[str, list[Row]] = {name: [] for name in ids}
        for decision in _with_ids(ids, read_batches(self.decisions_file, rows=65536)):
            found[decision["id"]].append(decision)
        return found

    def traces(self, decisions: Mapping[str, Sequence[Row]]) -> dict[str, ScoredTrace]:
        """Rebuild, as they were before pruning, the kept ones among the rows that `decisions` gave."""
        return {row["id"]: self._trace(row, decisions[row["id"]]) for row in _with_ids(decisions, self.dataset())}

    @property
    def dropped_file(self) -> Path:
        return self.folder / DROPPED_SAMPLE

    def dropped(self, ids: Collection[str]) -> dict[str, ScoredTrace | None]:
        """Return those of these rows that are in the sample of dropped rows. A gated one is None."""
        rows = _with_ids(ids, read_batches(self.dropped_file))
        return {row["id"]: None if row["gated"] else self._dropped_trace(row) for row in rows}

    def _dropped_trace(self, row: Row) -> ScoredTrace:
        trace = Trace(**{name: row[name] for name in ("id", "question", "thinking", "attempt", "gold")})
        if row["messages"]:
            return ScoredTrace.of(_with_turns(trace, row), self.part)
        return ScoredTrace(trace, self._steps(row, row["step_lengths"]), row["thinking_steps"])

    def _steps(self, texts: Row, lengths: Sequence[int]) -> list[str]:
        text = texts["thinking"] + texts["attempt"] if self.part == "both" else texts[self.part]
        return [text[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

    def _trace(self, row: Row, decisions: Sequence[Row]) -> ScoredTrace:
        texts = {name: row.pop(name) for name in ("id", "question", "thinking", "attempt", "gold", "system")}
        if "tools" in row and "chosen" in row:
            row["messages"] = row["prompt"] + row["chosen"]
        if "tools" in row and (row["tools"] or not is_one_exchange(row["messages"])):
            return self._conversation(_with_turns(Trace(**texts, columns=row), row), decisions)
        if row.get("step_lengths") is None:
            steps = list(ScoredTrace.of(Trace(**texts), self.part).steps)
        else:
            steps = self._steps(texts, row["step_lengths"])
        kept_thinking = 0 if self.part == "attempt" else len(texts["thinking"])
        thinking_steps = sum(start < kept_thinking for start in accumulate(map(len, steps), initial=0))
        scores = StepScores()
        scores.update({aspect: row.pop(aspect) for aspect in self.aspects})
        for each in sorted(
            (each for each in decisions if each["action"] == "prune_step"), key=lambda each: each["step"]
        ):
            step = each["step"]
            steps.insert(step, each["text"])
            thinking_steps += each["part"] == "thinking"
            for aspect, column in scores.items():
                column.insert(step, each["score"] if aspect == each["aspect"] else None)
        for part, some in (("thinking", steps[:thinking_steps]), ("attempt", steps[thinking_steps:])):
            texts[part] = "".join(some) or texts[part]
        thresholds = self.record.thresholds or {}
        return ScoredTrace(
            Trace(**texts, columns=row), steps, thinking_steps, scores, -1, thresholds, _removed(decisions)
        )

    def _conversation(self, trace: Trace, decisions: Sequence[Row]) -> ScoredTrace:
        scored = ScoredTrace.of(trace, self.part)
        scored.scores.update({aspect: trace.columns.pop(aspect) for aspect in self.aspects})
        if pruned := [each for each in decisions if each["action"] == "prune_step"]:
            thinkings = [(place, turn.thinking) for place, turn in enumerate(trace.turns) if turn.is_trained]
            text, ends = "".join(each for _, each in thinkings), list(accumulate(len(each) for _, each in thinkings))
            spans = pairwise(accumulate(trace.columns["step_lengths"], initial=0))
            steps = [(thinkings[bisect_right(ends, start)][0], text[start:end]) for start, end in spans]
            for each in sorted(pruned, key=lambda each: each["step"]):
                steps.insert(each["step"], (each["turn"], each["text"]))
            turns, texts = zip(*steps, strict=True)
            scored = ScoredTrace(trace, texts, len(texts), turns=turns)
            scored.trace = scored.without(())
        masked = {each["step"] for each in decisions if each["action"] == "mask_step"}
        closing = tuple(step for step in scored.closing if step not in masked)
        return replace(scored, thresholds=self.record.thresholds or {}, removed=_removed(decisions), closing=closing)


def _removed(decisions: Sequence[Row]) -> dict[int, str]:
    return {each["step"]: each["reason"] for each in decisions if each["action"] in REMOVALS}


def _with_turns(trace: Trace, row: Row) -> Trace:
    return replace(trace, tools=tuple(row["tools"] or ())).with_turns(read_turns(row["messages"]))


def _with_ids(ids: Collection[str], batches: Iterator[pa.RecordBatch]) -> Iterator[Row]:
    wanted = pa.array(list(ids), pa.string())
    for batch in batches if ids else ():
        yield from decoded_rows(batch.filter(pc.is_in(batch["id"], wanted)))


def read_curation(trial: Trial) -> StoredCuration | None:
    record = (folder := trial.curated) and CurationRecord.read(folder / CURATION)
    return StoredCuration(trial.run, folder, record) if folder and record else None


def read_training(trial: Trial) -> TrainingRecord | None:
    return TrainingRecord.read(trial.model / TRAINING)


def read_evaluation(trial: Trial) -> EvaluationRecord | None:
    return EvaluationRecord.read(trial.results)


def damage(files: Iterable[Path]) -> str | None:
    """Say which of these files cannot be read, if any."""
    return f"{file} is {'damaged' if file.exists() else 'missing'}" if (file := first_damaged(files)) else None


def curation_of(source: TraceSource) -> StoredCuration | None:
    """Return the curation, of any run, whose whole dataset this source is."""
    folder = Path(source.name)
    record = None
    # Another run's record that cannot be read must not fail a training that has finished.
    with suppress(CasekitError):
        record = CurationRecord.read(folder.with_name(CURATION)) if folder.name == "dataset" else None
    stored = StoredCuration(folder.parent, folder.parent, record) if record and record.origin else None
    return stored if stored and stored.dataset_version == source.version else None
