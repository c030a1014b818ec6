"""Finds a trace's scores by its key, in memory that does not grow with the number of traces."""

import json
import os
import sqlite3
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from casekit.errors import CasekitError
from casekit.judge.scores import StepScores

Notes = tuple[list[int], list[dict[str, Any]]]
"""A trace's windowed steps, and its failures."""


class ScoreIndex:
    """Scores go end to end into a temporary file, and their places into a temporary database. Both die with us."""

    def __init__(self, aspects: Sequence[str]) -> None:
        self.aspects = aspects
        self._values = tempfile.TemporaryFile()  # noqa: SIM115
        self._steps = 0
        self._places = sqlite3.connect("", check_same_thread=False)
        self._places.executescript(
            "PRAGMA cache_size = -131072; PRAGMA journal_mode = OFF;"
            "CREATE TABLE places (key TEXT PRIMARY KEY, verdicts, start, steps, notes) WITHOUT ROWID"
        )
        weakref.finalize(self, self._values.close)
        weakref.finalize(self, self._places.close)

    def add(self, keys: list[str], bounds: NDArray[Any], scores: NDArray[np.float64], notes: dict[int, Notes]) -> None:
        """`scores` is [step, aspect] with NaN for no verdict, and `bounds` cuts it into traces. Most verdicts win."""
        known = np.concatenate([[0], np.cumsum(scores == scores)])[bounds * len(self.aspects)]
        written = [json.dumps(notes[row]) if row in notes else None for row in range(len(keys))]
        places = np.diff(known), self._steps + bounds[:-1], np.diff(bounds)
        try:
            self._values.write(scores.tobytes())
            self._values.flush()
            self._steps += len(scores)
            self._places.executemany(
                "INSERT INTO places VALUES (?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE"
                " SET (verdicts, start, steps, notes) = (excluded.verdicts, excluded.start, excluded.steps,"
                " excluded.notes) WHERE excluded.verdicts >= verdicts",
                zip(keys, *(column.tolist() for column in places), written, strict=True),
            )
        except (OSError, sqlite3.OperationalError) as error:
            raise CasekitError(
                f"Cannot write to {tempfile.gettempdir()} ({error}). Make room, or set TMPDIR to another folder."
            ) from None

    def get(self, key: str) -> StepScores | None:
        found = self._places.execute("SELECT start, steps, notes FROM places WHERE key = ?", (key,)).fetchone()
        if found is None:
            return None
        start, steps, notes = found
        width = 8 * len(self.aspects)
        table = np.frombuffer(os.pread(self._values.fileno(), steps * width, start * width))
        columns: list[Any] = table.reshape(steps, len(self.aspects)).T.tolist()
        if np.isnan(table).any():
            columns = [[score if score == score else None for score in column] for column in columns]
        scores = StepScores(self.aspects, 0)
        scores.update(zip(self.aspects, columns, strict=True))
        if notes:
            scores.windowed, failures = json.loads(notes)
            scores.failed = {failure["step"]: failure["reason"] for failure in failures}
        return scores
