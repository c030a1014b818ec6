import json

import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from casekit.data.settings import DataSettings
from casekit.judge.labels import LabelledTrace, read_labels
from casekit.judge.validation.agreement import agreement, worst_disagreements
from casekit.judge.validation.metrics import auc, macro_f1
from casekit.judge.validation.outcomes import answer_tables


def judged(question, labels, scores, aspect="relevance", **more):
    steps = tuple("x" * (50 if label == 0 else 5) for label in labels)
    return LabelledTrace(question, steps, {aspect: labels}, **more), {aspect: scores}


@pytest.mark.parametrize("seed", range(3))
def test_the_metrics_are_scikit_learns(seed):
    draw = np.random.default_rng(seed)
    labels, scores = draw.random(200) < 0.8, draw.integers(0, 10, 200) / 10
    assert auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))
    assert macro_f1(labels, scores >= 0.3) == pytest.approx(f1_score(labels, scores >= 0.3, average="macro"))


def test_a_small_table_worked_out_on_paper():
    rows = [
        judged("a", [1, 0, 1], [0.9, 0.2, 0.4]),
        judged("b", [1, 1, None], [0.8, 0.7, 0.6]),
        judged("c", [0, 1], [0.6, None]),
        judged("d", [1], [0.5]),
    ]
    found = agreement(rows, {"relevance": 0.5, "coherence": 0.5})
    assert list(found) == ["relevance"]
    steps = found["relevance"]
    assert (steps["steps"], steps["steps_without_verdict"], steps["failing_steps"]) == (7, 1, 2)
    assert (steps["accuracy"], steps["macro_f1"], steps["auc"]) == pytest.approx((5 / 7, (0.8 + 0.5) / 2, 0.8))
    assert steps["baselines"]["always_pass"]["macro_f1"] == pytest.approx(5 / 12)
    assert (steps["baselines"]["length"]["auc"], steps["baselines"]["length"]["judge_auc_gain"]) == pytest.approx(
        (1, -0.2)
    )
    assert (steps["solution"]["solutions"], steps["solution"]["accuracy"]) == (2, 1.0)
    json.dumps(found, allow_nan=False)


def test_the_best_threshold_is_found_beside_the_one_in_use():
    found = agreement([judged(name, [1, 1, 0, 0], [0.99, 0.95, 0.9, 0.8]) for name in "abc"], {"relevance": 0.5})[
        "relevance"
    ]
    best = found["best_threshold"]
    assert (found["macro_f1"], best["macro_f1"], best["caught"], best["false_alarms"]) == (1 / 3, 1, 1, 0)
    assert 0.9 < best["threshold"] <= 0.95
    assert agreement([judged("a", [1], [0.9])], {"relevance": 0.5})["relevance"]["best_threshold"] is None


def test_the_worst_disagreements_of_each_kind_are_listed():
    rows = [judged("a", [1, 1, 0, None], [0.4, 0.9, 0.6, 0.0]), judged("b", [0, 1, 0, 1], [0.7, 0.1, 0.2, None])]
    worst = worst_disagreements(rows, {"relevance": 0.5, "coherence": 0.5}, count=1)
    assert [(each["kind"], each["row"], each["step"]) for each in worst] == [("false_alarm", 1, 1), ("miss", 1, 0)]
    assert len(worst_disagreements(rows, {"relevance": 0.5}, count=9)) == 4


def test_copies_of_a_question_do_not_narrow_the_interval():
    draw = np.random.default_rng(0)
    rows = [judged(f"q{n}", [1, 0, 1], draw.random(3).tolist()) for n in range(20)]
    once, often = (agreement(rows * copies, {"relevance": 0.5})["relevance"]["intervals"]["auc"] for copies in (1, 5))
    assert often == pytest.approx(once)
    assert once[1] - once[0] > 0.15


def test_processbench_wants_the_first_wrong_step_itself():
    cases = [
        ([1, 0, None], [0.9, 0.1, 0.1]),
        ([1, 0, None], [0.1, 0.1, 0.9]),
        ([1, 0, None], [0.9, 0.9, 0.1]),
        ([1, 0, None], [0.9, None, 0.9]),
        ([1, 1], [0.9, 0.9]),
        ([1, 1], [0.9, None]),
    ]
    rows = [judged(str(n), *case, "correctness", first_error_only=True) for n, case in enumerate(cases)]
    found = agreement(rows, {"correctness": 0.5})["correctness"]["processbench"]
    assert (found["accuracy_with_error"], found["accuracy_without_error"], found["f1"]) == pytest.approx(
        (0.25, 0.5, 1 / 3)
    )


def test_solutions_are_crossed_with_their_final_answers():
    def solution(name, coherence, right):
        labels = {"correctness": [1, 0], "relevance": [1, 1], "coherence": coherence}
        return LabelledTrace(name, ("a", "b"), labels, answer_correct=right), {}

    rows = [solution("a", [1, 1], True), solution("b", [1, 1], False), solution("c", [1, 0], False)]
    tables = answer_tables(rows, {})["labels"]
    cells = [(cell["relevant_and_coherent"], cell["solutions"], cell["right_answer"]) for cell in tables["cross_table"]]
    assert cells == [(True, 2, 0.5), (False, 1, 0.0)]
    assert tables["step_means"]["wrong_answer"]["coherence"] == 0.75


def test_reasonevals_recorded_predictions_get_their_known_figures(real_data):
    traces = read_labels(DataSettings(path=str(real_data / "labelled/mr_math_redundant.jsonl")), [])
    recorded = map(json.loads, (real_data / "labelled/mr_math_redundant.reasoneval34b.jsonl").read_text().splitlines())
    scores = [{"relevance": [1 - step[1] for step in row["scores"]]} for row in recorded]
    found = agreement(list(zip(traces, scores, strict=True)), {"relevance": 0.85})["relevance"]
    assert (found["auc"], found["macro_f1"]) == pytest.approx((0.661, 0.578), abs=1e-3)
