"""A small pool and the commands on it, for comparing runs that should end alike."""

import json
import random
import statistics
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from casekit.judge.store import ScoreStore

WORDS = ["first", "we", "add", "the", "numbers", "so", "sum", "is", "two", "and", "three", "step", "follows"]


def write_pool(folder, rows=40):
    """With a repeated row, a line that is not JSON, and a row without a response."""
    draw = random.Random(0)

    def step():
        return " ".join(draw.choices(WORDS, k=draw.randint(3, 9))).capitalize() + ".\n\n"

    lines = [
        json.dumps({"question": f"What is {number} + 2?", "attempt": "".join(step() for _ in range(4))})
        for number in range(rows)
    ]
    lines[5:5] = [lines[2], '{"question": "cut', json.dumps({"question": "Unanswered?"})]
    (folder / "pool.jsonl").write_text("\n".join(lines) + "\n")
    return folder / "pool.jsonl"


def words_for(pool, model, out):
    return [f"data.path={pool}", f"judge.model={model}", "judge.batch_tokens=256", f"output_dir={out}"]


def stored(out):
    """Each trace's scores, by its key."""
    [folder] = Path(out, "scores").iterdir()
    return {row.key: row.scores for row in ScoreStore.open(folder)}


def verdicts(out):
    return sum(score is not None for scores in stored(out).values() for score in scores["relevance"])


def passing_half(out):
    """A threshold that half of the traces pass, and no score is near."""
    weakest = [min(map(min, scores.values())) for scores in stored(out).values()]
    assert len(weakest) % 2 == 0
    return statistics.median(weakest)


def assert_same_dataset(out, reference):
    def rows(folder, name):
        return pq.read_table(Path(folder, "arms", "default", name)).to_pylist()

    found, expected = rows(out, "dataset/data"), rows(reference, "dataset/data")
    assert expected
    for row in expected:
        row |= {aspect: pytest.approx(row[aspect], abs=1e-4) for aspect in ("relevance", "coherence")}
    assert found == expected
    decided = [
        [(r["id"], r["step"], r["reason"]) for r in rows(each, "decisions.parquet")] for each in (out, reference)
    ]
    assert decided[0] == decided[1]
