import json

import pytest

from casekit import grade

# The rows whose recorded verdict is the wrong one, by line from 0.
MISRECORDED = {
    "gpt3_gsm8k": set(),
    # Eight times 4:30 p.m. for 4:30 p.m.; 10000 for 10{,}000.
    "math_8_samples": {*range(24, 32), 583},
    # A closed interval for an open one; twice no thousands separators; both roots written out for a gold with \pm.
    "qwen14b_math500": {184, 198, 217, 284},
}


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(("name", "solution"), [("math500", "solution"), ("gsm8k_test", "answer")])
def test_a_reference_solution_fits_its_own_answer_and_no_other(real_data, name, solution):
    rows = rows_of(real_data / "benchmarks" / f"{name}.jsonl")
    golds = [row["answer"].rpartition("#### ")[2] for row in rows]
    for place, (row, gold) in enumerate(zip(rows, golds, strict=True)):
        assert grade(row[solution], gold).correct
        other = golds[place - 1]
        assert other == gold.removeprefix("x=") or not grade(row[solution], other).correct, (gold, other)


@pytest.mark.parametrize("name", MISRECORDED)
def test_recorded_verdicts_differ_only_where_the_record_is_wrong(real_data, name):
    rows = rows_of(real_data / "graded" / f"{name}.jsonl")
    verdicts = [grade(row["response"], row["answer"]).correct == row["recorded_correct"] for row in rows]
    assert {place for place, agrees in enumerate(verdicts) if not agrees} == MISRECORDED[name]
