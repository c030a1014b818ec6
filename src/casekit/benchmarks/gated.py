"""The one policy on gated text: which rows of a run's data may not leave in a report, in W&B or in public."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from casekit.benchmarks.catalog import load_benchmarks, name_files
from casekit.benchmarks.overlap import Copies
from casekit.benchmarks.questions import Question
from casekit.data.labelled import RESPONSE_COLUMNS, is_gated, is_labelled
from casekit.data.values import decoded_rows
from casekit.errors import CasekitError
from casekit.runs.files import read_batches, read_rows
from casekit.runs.folder import CURATION
from casekit.runs.records import CurationRecord, EvaluationRecord, Source


class GatedText:
    def __init__(self, run: Path, planned: Sequence[str] = ()) -> None:
        """`planned` are the benchmarks that the recipe names. They count before any stage has run."""
        self.run, self.planned = run, planned

    @cached_property
    def _questions(self) -> Copies | None:
        questions = {
            Question(row["question"], "", row["choices"] and tuple(row["choices"]))
            for file in self.run.glob("arms/*/seed-*/eval/results.json")
            if (record := EvaluationRecord.read(file)) and record.gated
            for row in read_rows(file.with_name("samples.parquet"), ["benchmark", "question", "choices"])
            if row["benchmark"] in record.gated
        }
        sections = (record.settings.curate.get("decontaminate") for _, record in self._curations())
        earlier = (entry for each in sections if isinstance(each, dict) for entry in each["benchmarks"])
        for entry in dict.fromkeys([*self.planned, *earlier]):
            # A benchmark that cannot be loaded is the evaluation's to report.
            with suppress(CasekitError):
                [(name, path)] = name_files([entry]).items()
                # Whether a file is gated shows only in its columns.
                loaded = load_benchmarks([entry]) if path or is_gated(name) else []
                questions |= {question for each in loaded if each.gated for question in each.questions}
        # A question that is both planned and answered must not count as two, which would make its words stock ones.
        return Copies(list({each.id: each for each in questions}.values())) if questions else None

    def covers(self, row: Mapping[str, Any], data: Mapping[str, Any] | None = None) -> bool:
        """Whether a row is gated: it is labelled as from a gated benchmark, or asks one's question."""
        return is_labelled(row, data) or bool(self._questions and self._questions.find(row.get("question") or ""))

    def rows(self, folder: Path) -> set[str]:
        """Return the ids of the gated rows in the dataset that was curated into this folder."""
        record = CurationRecord.read(folder / CURATION)
        data, removed = (record.settings.data, self.removed_from(record.source)) if record else (None, set())
        unread = set(RESPONSE_COLUMNS) - {"messages", "prompt"}
        return {
            row["id"]
            for path in folder.glob("dataset/data/*.parquet")
            for batch in read_batches(path, [name for name in pq.read_schema(path).names if name not in unread], 256)
            for row in decoded_rows(batch)
            if row["id"] in removed or self.covers(row | {"question": _asked(row)}, data)
        }

    def removed_from(self, source: Source) -> set[str]:
        """Return the ids of the source's rows that any arm's decontamination found to copy a gated question."""
        return {
            row["id"]
            for file, record in self._curations()
            if record.source.version == source.version
            if (reasons := {reason for each in record.summary.filters for reason in each.get("gated_reasons", ())})
            for row in read_rows(file.with_name("decisions.parquet"), ["id", "reason"])
            if row["reason"] in reasons
        }

    def _curations(self) -> list[tuple[Path, CurationRecord]]:
        files = [*self.run.glob(f"arms/*/{CURATION}"), *self.run.glob(f"arms/*/seed-*/{CURATION}")]
        return [(file, record) for file in files if (record := CurationRecord.read(file))]


def _asked(row: Mapping[str, Any]) -> str:
    """Return all that the user wrote in a dataset's row."""
    messages = row.get("messages") or row.get("prompt") or ()
    return "\n\n".join(each["content"] or "" for each in messages if each["role"] == "user") or row["question"]
