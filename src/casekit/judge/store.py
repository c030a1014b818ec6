"""The score store: a cache of each trace's step scores, in a folder for each judge."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casekit.data.scored import ScoredTrace, StepScores
from casekit.errors import CasekitError
from casekit.runs.cache import Entry, ParquetCache
from casekit.runs.files import read_json, write_json
from casekit.runs.folder import JUDGE

UNNAMED_ID = 12
"""A trace that is no source's row has so many characters of its key for an id."""


class ScoreStore(ParquetCache):
    """Where several files hold one trace, the row with the most verdicts counts."""

    def __init__(self, folder: Path | None, aspects: Sequence[str], description: Mapping[str, Any]) -> None:
        if folder and (blocked := next((parent for parent in folder.parents if parent.is_file()), None)):
            raise CasekitError(f"{blocked} is a file, so scores cannot be kept in it. Set judge.store to a folder.")
        schema = {
            **dict.fromkeys(["key", "id", "question"], pa.string()),
            "steps": pa.list_(pa.string()),
            **dict.fromkeys(aspects, pa.list_(pa.float64())),
            "windowed": pa.list_(pa.int32()),
            "failures": pa.list_(pa.struct({"step": pa.int32(), "reason": pa.string()})),
            "gated": pa.bool_(),
            "closing": pa.list_(pa.int32()),
        }
        super().__init__(folder, pa.schema(schema), ["key", "id", "windowed", "failures", "gated", "closing", *aspects])
        self.aspects, self.description = list(aspects), description
        self._unclaimed: set[str] = set()
        self._gated: set[str] = set()

    @classmethod
    def open(cls, folder: Path) -> "ScoreStore":
        description = read_json(folder / JUDGE)
        return cls(folder, description["aspects"], description)

    def entries(self, table: pa.Table) -> Iterable[Entry]:
        """Encode each row as a line of JSON notes, then its [step, aspect] scores with NaN for no verdict."""
        unnamed = pc.equal(table["id"], pc.utf8_slice_codeunits(table["key"], 0, UNNAMED_ID))
        unclaimed = pc.or_(unnamed, pc.is_null(table["closing"]))
        if self._unclaimed:
            self._unclaimed.difference_update(table["key"].to_pylist())
        self._unclaimed.update(table["key"].filter(unclaimed).to_pylist())
        self._gated.update(table["key"].filter(table["gated"]).to_pylist())
        columns = [table[aspect].combine_chunks() for aspect in self.aspects]
        scores = np.stack([column.values.to_numpy(zero_copy_only=False) for column in columns], axis=1)
        bounds = columns[0].offsets.to_numpy().astype(np.int64) * len(self.aspects)
        verdicts = np.diff(np.concatenate([[0], np.cumsum(scores == scores)])[bounds]).tolist()
        windowed, failures = table["windowed"], table["failures"]
        noted = np.flatnonzero(pc.add(pc.list_value_length(windowed), pc.list_value_length(failures))).tolist()
        notes = {row: json.dumps([windowed[row].as_py(), failures[row].as_py()]).encode() for row in noted}
        data, ends = scores.tobytes(), (8 * bounds).tolist()
        for row, key in enumerate(table["key"].to_pylist()):
            yield key, verdicts[row], notes.get(row, b"") + b"\n" + data[ends[row] : ends[row + 1]]

    def get(self, key: str) -> StepScores | None:
        if (value := self.index.get(key)) is None:
            return None
        notes, _, data = value.partition(b"\n")
        table = np.frombuffer(data)
        columns: list[Any] = table.reshape(-1, len(self.aspects)).T.tolist()
        if np.isnan(table).any():
            columns = [[score if score == score else None for score in column] for column in columns]
        return _scores(zip(self.aspects, columns, strict=True), *(json.loads(notes) if notes else ([], [])))

    def put(self, trace: ScoredTrace) -> None:
        """Add a trace's scores. They are known at once, and on disk after the next `flush`."""
        if self.folder and not (self.folder / JUDGE).exists():
            write_json(self.folder / JUDGE, {**self.description, "aspects": self.aspects})
        texts = {"key": trace.key, "id": trace.id, "question": trace.question, "steps": trace.steps}
        notes = {"windowed": trace.scores.windowed, "failures": _failures(trace.scores), "closing": trace.closing}
        self.write({**texts, **trace.scores, **notes, "gated": trace.key in self._gated})
        self.remember(trace.key, trace.scores)
        (self._unclaimed.add if trace.id == trace.key[:UNNAMED_ID] else self._unclaimed.discard)(trace.key)

    def claim(self, trace: ScoredTrace, gated: bool = False) -> ScoredTrace:
        """Note that a trace is of a recipe's data, and whether it is labelled as from a gated benchmark.

        It may have been stored without its id or closing lines, or from a source without the label.
        """
        newly_gated = gated and trace.key not in self._gated
        if newly_gated:
            self._gated.add(trace.key)
        if (newly_gated or trace.key in self._unclaimed) and (scores := self.get(trace.key)):
            self.put(replace(trace, scores=scores))
            self.flush_if_due()
        return trace

    def remember(self, key: str, scores: StepScores) -> None:
        """Add scores to the index alone, as when another process has written them."""
        table = np.array([scores[aspect] for aspect in self.aspects], dtype=float).T
        notes = json.dumps([scores.windowed, _failures(scores)]) if scores.windowed or scores.failed else ""
        self.index.add([(key, scores.verdicts, f"{notes}\n".encode() + table.tobytes())])

    def __iter__(self) -> Iterator[ScoredTrace]:
        """Yield each trace on disk, once."""
        seen = set()
        for row in self.scan(["key", "id", "question", "steps"]):
            if row["key"] not in seen and (scores := self.get(row["key"])):
                seen.add(row["key"])
                yield ScoredTrace.from_steps(row["question"], row["steps"], row["id"], scores)

    def fetch(self, keys: Collection[str]) -> dict[str, ScoredTrace]:
        """Read a few traces, by key, without indexing a store that may hold millions."""
        found, gated = dict[str, ScoredTrace](), set[str]()
        for row in self.scan(self._schema.names, keys):
            scores = _scores(((aspect, row[aspect]) for aspect in self.aspects), row["windowed"], row["failures"])
            if row["key"] not in found or scores.verdicts >= found[row["key"]].scores.verdicts:
                found[row["key"]] = ScoredTrace.from_steps(row["question"], row["steps"], row["id"], scores)
                found[row["key"]].closing = tuple(row["closing"] or ())
            gated |= {row["key"]} if row["gated"] else set()
        for key in gated:
            found[key].trace.columns["gated"] = True
        return found

    def pool_keys(self) -> set[str]:
        """Return the keys of the traces that came from a recipe's data.

        The others have ids cut from their keys: planted faults, and responses that may quote a gated benchmark.
        """
        return {row["key"] for row in self.scan(["key", "id"]) if row["id"] != row["key"][:UNNAMED_ID]}


def stored_aspects(store: Path | None, identity: Mapping[str, Any]) -> list[str]:
    """Return the aspects of the scores that a scorer of this identity has stored, if it has."""
    descriptions = map(read_json, store.glob(f"*/{JUDGE}") if store else ())
    return next((each["aspects"] for each in descriptions if each | dict(identity) == each), [])


def _scores(columns: Iterable[tuple[str, Any]], windowed: list[int], failures: list[dict[str, Any]]) -> StepScores:
    scores = StepScores()
    scores.update(columns)
    scores.windowed, scores.failed = windowed, {failure["step"]: failure["reason"] for failure in failures}
    return scores


def _failures(scores: StepScores) -> list[dict[str, Any]]:
    return [{"step": step, "reason": reason} for step, reason in scores.failed.items()]
