import json
import logging
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import casekit
from casekit.curation.calibration import Observation, calibrate, fit_threshold, separating_threshold
from casekit.curation.settings import CurateSettings
from casekit.judge.sharing import score_many
from casekit.judge.validation.metrics import best_threshold
from casekit.runs.executors import Executor
from tests.cli.commanding import commands
from tests.support.scripted import scripted_judge, scripted_pool, write_rows


def steps_of(number):
    return [f"Topic{number} has part {letter}." for letter in "abcde"]


ROWS = [{"question": f"Topic{number}?", "steps": steps_of(number)} for number in range(24)]
ROWS[0]["steps"].insert(2, "Cats purr.")
AUTO = CurateSettings(threshold="auto")


def lenient(question, steps):
    """Ranks faults lowest, and still passes them all at 0.5."""
    own = [
        question[:-1] + " " in step and step.strip()[-3:] not in "".join(steps[:at]) for at, step in enumerate(steps)
    ]
    return {"relevance": [0.99 if good else 0.9 for good in own]}


def labelled(path, rows):
    steps = ["Good [0.8 0.9].", "Bad [0.6 0.9]."]
    return write_rows(path, [{"question": f"Q{n}?", "steps": steps, "relevance": [1, 0]} for n in range(rows)])


def test_auto_makes_a_lenient_judge_prune(caplog):
    caplog.set_level(logging.INFO, "casekit")
    assert casekit.curate(ROWS, lenient).summary["share_of_tokens_pruned"] == 0
    result = casekit.curate(ROWS, lenient, threshold="auto")
    assert [(row["id"], row["step"]) for row in result.decisions if row["step"] is not None] == [("0", 2)]
    found = result.summary["calibration"]["relevance"]
    assert (found["source"], found["threshold"]) == ("injected faults", pytest.approx(0.945))
    assert found["caught"] > 0.6
    assert found["false_alarms"] == pytest.approx(1 / 97)
    assert "from injected faults: it catches" in caplog.text
    assert "chance" not in caplog.text


def test_labels_come_first_and_only_for_their_aspect(curated, tmp_path, caplog):
    result = curated(ROWS, threshold="auto", labels=labelled(tmp_path / "labels.jsonl", 12))
    relevance, coherence = (result.summary["calibration"][name] for name in ("relevance", "coherence"))
    assert (relevance["source"], relevance["caught"], relevance["false_alarms"]) == ("labels", 1, 0)
    assert 0.6 < result.record["thresholds"]["relevance"] <= 0.8
    assert (coherence["source"], coherence["threshold"], coherence["caught"]) == ("injected faults", 0, 0)
    assert "On coherence the judge does not clearly beat chance" in caplog.text


def test_labels_that_were_picked_as_mistakes_do_not_condemn_the_judge(curated, tmp_path):
    rows = [json.loads(line) for line in Path(labelled(tmp_path / "labels.jsonl", 12)).read_text().splitlines()]
    drawn = [{"aspect": "relevance", "step": step} for step in range(len(rows[0]["steps"]))]
    wrong = [row | {"relevance": [each if each is None else 1 - each for each in row["relevance"]]} for row in rows]
    marks = [row | {"drawn_at_random": []} for row in wrong] + [row | {"drawn_at_random": drawn} for row in rows]
    result = curated(ROWS, threshold="auto", labels=write_rows(tmp_path / "marks.jsonl", marks))
    assert result.summary["calibration"]["relevance"]["caught"] == 1


def test_a_few_corrections_do_not_set_a_threshold(tmp_path):
    result = casekit.curate(ROWS, lenient, threshold="auto", labels=labelled(tmp_path / "labels.jsonl", 3))
    assert result.summary["calibration"]["relevance"]["source"] == "injected faults"


def test_one_question_keeps_the_judges_thresholds_and_says_so(curated, caplog):
    assert curated(ROWS[:1], threshold="auto").record["thresholds"] == {"relevance": 0.5, "coherence": 0.5}
    assert "too few labels or faults for relevance" in caplog.text


def test_a_finished_curation_is_not_calibrated_again(curated, tmp_path):
    keys = {"threshold": "auto", "labels": labelled(tmp_path / "labels.jsonl", 12)}
    first, again = (curated(ROWS, folder=tmp_path, **keys) for _ in range(2))
    assert first.judged
    assert not again.judged
    assert again.summary["calibration"] == first.summary["calibration"]


@pytest.mark.parametrize("keys", [{"drop_fraction": 0.2}, {"token_fraction": 0.2}])
def test_auto_gives_way_to_a_fraction(keys):
    with_auto, without = casekit.curate(ROWS, lenient, threshold="auto", **keys), casekit.curate(ROWS, lenient, **keys)
    assert with_auto.summary == without.summary
    assert with_auto.summary["share_of_tokens_pruned"] > 0


def test_workers_give_the_same_calibration(tmp_path):
    class Elsewhere(Executor):
        size, chunks = 2, 0

        def map(self, function, chunks):
            for chunk in chunks:
                self.chunks += 1
                yield function(chunk)

    rows = [{**row, "steps": [f"{step} [0.{n % 9} 0.5]" for step in row["steps"]]} for n, row in enumerate(ROWS)]
    pool = scripted_pool(tmp_path, rows)
    pool.executor = Elsewhere()
    traces = pool.sample(24, 0)
    shared = partial(score_many, pool.judge, pool.executor)
    assert calibrate(pool.judge, traces, AUTO, shared) == calibrate(scripted_judge(), traces, AUTO)
    assert pool.executor.chunks > 1


@pytest.mark.parametrize(("limit", "expected"), [(0, 0.15), (0.1, 0.35), (0.5, 0.55)])
def test_false_alarms_stay_within_their_limit(limit, expected):
    faults, others = [0.1, 0.3, 0.5], [0.2, 0.4, *[0.6] * 8]
    passes = np.array([False] * 3 + [True] * 10)
    assert separating_threshold(passes, np.array(faults + others), limit) == pytest.approx(expected)


def test_the_metrics_are_of_questions_that_the_threshold_has_not_seen():
    seen = [Observation(f"q{n}", passes, 0.9 if passes else 0.1) for n in range(4) for passes in (True, False)]
    found = fit_threshold([*seen, Observation("q4", False, 0.8)], best_threshold)
    assert found["threshold"] > 0.8
    assert found["caught"] == pytest.approx(4 / 5)


def test_agreement_sets_auto_without_the_labels_under_test(tmp_path, capsys, caplog):
    caplog.set_level(logging.INFO, "casekit")
    rows = [{**row, "relevance": [1, 0, 1, 1, 1]} for row in ROWS[1:13]]
    words = [f"data.path={write_rows(tmp_path / 'labels.jsonl', rows)}", f"output_dir={tmp_path / 'out'}"]
    (tmp_path / "judge.py").write_text("def score(q, steps): return {'relevance': [1.0] + [0.4] * (len(steps) - 1)}")
    result = commands(capsys)(
        "agreement", *words, f"judge.model={tmp_path}/judge.py:score", "--allow-code", "curate.threshold=auto", "--json"
    )
    # As in curation, no step fails an aspect at chance. A liking for first steps, where no fault lies, is no skill.
    assert any("chance" in each for each in result["notes"])
    assert "from injected faults" in caplog.text and result["aspects"]["relevance"]["threshold"] == 0


def test_check_tests_a_chat_model_at_the_threshold_that_curation_chooses(tmp_path, capsys, tiny_model, caplog):
    caplog.set_level(logging.INFO, "casekit")
    words = [f"data.path={write_rows(tmp_path / 'rows.jsonl', ROWS[1:13])}", f"output_dir={tmp_path / 'out'}"]
    words += [f"judge.model={tiny_model()}", "judge.aspects=relevance", "check.faults=repeated", "--json"]
    commands(capsys)("check", *words, "curate.threshold=0.5")
    assert "from injected faults" not in caplog.text
    commands(capsys)("check", *words)
    assert "from injected faults" in caplog.text


@pytest.mark.parametrize("keys", [[], ["curate.threshold=auto"]])
def test_labels_of_correctness_do_not_change_the_judge_that_agreement_measures(tmp_path, capsys, tiny_model, keys):
    def measured(**labels):
        rows = [{**row, "relevance": [1, 0, 1, 1, 1], **labels} for row in ROWS[1:7]]
        words = [f"data.path={write_rows(tmp_path / 'labels.jsonl', rows)}", f"output_dir={tmp_path / 'out'}", *keys]
        return commands(capsys)("agreement", *words, f"judge.model={tiny_model()}", "--json")["aspects"]

    both = measured(correctness=[1, 1, 0, 1, 1])
    assert both["relevance"] == measured()["relevance"] and both["correctness"]["steps"] == 30
