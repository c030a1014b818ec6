import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from casekit import CasekitError, Judge
from casekit.data.settings import DataSettings
from casekit.evaluation.settings import EvaluateSettings
from casekit.evaluation.stage import Evaluation
from casekit.judge.fitted.heads import Features
from casekit.judge.fitted.learning import Examples, train_head
from casekit.judge.fitted.lexical import lexical_features
from casekit.judge.fitted.settings import FitSettings
from casekit.judge.settings import JudgeSettings
from casekit.judge.stage import fit, judge_and_labels
from casekit.judge.validation.metrics import auc, folds_by_question
from casekit.notes import collecting
from tests.support.scripted import write_rows
from tests.support.tiny import save_tiny_model


def labelled(count, seed=0):
    """Bad steps differ from good ones in their letters alone, which only the states show."""
    draw = random.Random(seed)
    for number in range(count):
        labels = draw.sample([1, 1, 1, 0], 4)
        steps = ["".join(draw.choices("abcd" if label else "wxyz", k=12)) for label in labels]
        yield {"question": f"Question {seed} {number}?", "steps": steps, "relevance": labels}


def fit_to(path, model, output, **keys):
    return fit(DataSettings(path=str(path)), JudgeSettings(model=str(model)), FitSettings(folds=2, **keys), output)


@pytest.fixture(scope="module")
def fitted(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    return fit_to(write_rows(folder / "labels.jsonl", labelled(40)), tiny_model(), folder, layers=[1, 2])


def test_a_fitted_judge_finds_bad_steps_in_new_questions(fitted):
    [held_out] = fitted["held_out"]["relevance"].values()
    assert held_out["auc"] > 0.95 > 0.7 > held_out["baselines"]["length_and_position"]["auc"]
    judge, rows = Judge(fitted["judge"]), list(labelled(10, seed=1))
    scores = judge.score_many([(row["question"], row["steps"]) for row in rows])
    verdicts = [score >= judge.thresholds["relevance"] for each in scores for score in each["relevance"]]
    assert np.mean(np.equal(verdicts, [label for row in rows for label in row["relevance"]])) > 0.85
    assert judge.thresholds == fitted["thresholds"]


def test_the_folder_holds_no_pickle_and_is_judged_the_same_elsewhere(fitted, tmp_path):
    copy = shutil.copytree(fitted["judge"], tmp_path / "copy")
    assert sorted(file.name for file in copy.iterdir()) == ["README.md", "fitted_judge.json", "heads.safetensors"]
    assert set(load_file(copy / "heads.safetensors")) == {"relevance.states", "relevance.measures", "relevance.bias"}
    assert Judge(copy).fingerprint == Judge(fitted["judge"]).fingerprint


def test_a_fitted_judge_is_fetched_from_the_hub(fitted, tmp_path):
    class Hub(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return f"{fitted['judge']}/{path.rpartition('/')[2]}"

        def end_headers(self):
            self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            self.send_header("X-Repo-Commit", "c" * 40)
            super().end_headers()

    # The client reads the Hub's address when it is imported.
    client = "from casekit.judge.fitted.config import *;print(find_fitted(JudgeSettings(model='lab/judge')))"
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
        }
        fetched = subprocess.check_output([sys.executable, "-c", client], env={**os.environ, **hub}, text=True)
        server.shutdown()
    assert Judge(fetched.strip()).fingerprint == Judge(fitted["judge"]).fingerprint


def test_later_steps_do_not_move_a_fitted_score(fitted):
    steps = ["abcd abcd 12", "wxyz 12 = 7", "abcd abcd 12", "dcba"]
    whole, start = (
        Judge(fitted["judge"]).score("Why 12?", steps),
        Judge(fitted["judge"]).score("Why 12?", [*steps[:2], "zz"]),
    )
    assert start["relevance"][:2] == pytest.approx(whole["relevance"][:2], abs=1e-4)


def test_a_small_judge_learns_from_a_teachers_stored_scores(fitted, tiny_model, tmp_path):
    Judge(fitted["judge"], store=tmp_path / "scores").score_many(
        [(row["question"], row["steps"]) for row in labelled(30, 2)]
    )
    student = fit_to(tmp_path, tiny_model("qwen3"), tmp_path / "student")
    [held_out] = student["held_out"]["relevance"].values()
    assert (held_out["steps"], student["layers"]) == (120, [1])
    assert held_out["auc"] > 0.9
    assert held_out["rank_correlation"] > 0.3


def test_a_teacher_that_passes_everything_can_still_be_ranked_after(tiny_model, tmp_path):
    Judge(tiny_model(), store=tmp_path / "scores").score_many([(row["question"], row["steps"]) for row in labelled(8)])
    [description] = tmp_path.glob("scores/*/judge.json")
    description.write_text(description.read_text().replace(": 0.5", ": 1e-6"))
    student = fit_to(tmp_path / "scores", tiny_model(), tmp_path / "student", planted_faults=True)
    assert [metrics["auc"] is None for metrics in student["held_out"]["coherence"].values()] == [True, False]
    json.dumps(student, allow_nan=False)


def test_fitting_carries_on_from_a_fitted_judge(fitted, tmp_path):
    """The new labels fail steps of digits, and hold none of the bad steps that the first judge was taught."""
    draw, rows = random.Random(0), []
    for number in range(30):
        labels = draw.sample([1, 1, 1, 0], 4)
        steps = ["".join(draw.choices("abcd" if label else "ab12", k=12)) for label in labels]
        rows.append({"question": f"New {number}?", "steps": steps, "relevance": labels})
    continued = fit_to(write_rows(tmp_path / "more.jsonl", rows), fitted["judge"], tmp_path)
    [held_out] = continued["held_out"]["relevance"].values()
    assert held_out["auc"] > max(0.95, held_out["base_auc"])
    assert (continued["layers"], continued["base"]) == ([1, 2], fitted["judge"])

    judge, earlier = Judge(continued["judge"]), list(labelled(10, seed=1))
    scores = judge.score_many([(row["question"], row["steps"]) for row in earlier])
    passes = np.array([row["relevance"] for row in earlier], dtype=bool).ravel()
    assert auc(passes, np.array([each["relevance"] for each in scores]).ravel()) > 0.9


@pytest.fixture(scope="module")
def with_clarity(tiny_model, tmp_path_factory):
    """Labels that have an aspect of the user's, and the judge that was fitted to them."""
    folder = tmp_path_factory.mktemp("clarity")
    path = write_rows(folder / "labels.jsonl", [row | {"clarity": row["relevance"]} for row in labelled(8)])
    judge = JudgeSettings(model=str(tiny_model()), aspects={"relevance": None, "clarity": "it is clear."})
    return path, fit(DataSettings(path=path), judge, FitSettings(folds=2), folder)["judge"]


def test_a_judge_is_measured_on_the_users_aspect_that_it_was_fitted_for(with_clarity):
    path, model = with_clarity
    judge, [trace, *_] = judge_and_labels(DataSettings(path=path), JudgeSettings(model=model))
    assert list(judge.score(trace.question, trace.steps)) == list(trace.labels) == ["relevance", "clarity"]


def test_fitting_carries_on_with_the_users_aspect_that_the_base_has(with_clarity, tmp_path):
    assert list(fit_to(*with_clarity, tmp_path)["held_out"]) == ["relevance", "clarity"]


def test_fitting_again_keeps_the_earlier_judge(tiny_model, tmp_path):
    first = fit_to(write_rows(tmp_path / "first.jsonl", labelled(8)), tiny_model(), tmp_path)
    heads = Path(first["judge"], "heads.safetensors").read_bytes()
    fit_to(write_rows(tmp_path / "second.jsonl", labelled(8, seed=1)), tiny_model(), tmp_path)
    assert (tmp_path / "set-aside/judge-1/judge/heads.safetensors").read_bytes() == heads


def test_carrying_on_refuses_what_the_base_cannot_do(fitted, tmp_path):
    with pytest.raises(CasekitError, match=r"reads layers \[1, 2\]"):
        fit_to(write_rows(tmp_path / "a.jsonl", labelled(8)), fitted["judge"], tmp_path, layers=[1])
    rows = [{"question": row["question"], "steps": row["steps"], "coherence": row["relevance"]} for row in labelled(8)]
    with pytest.raises(CasekitError, match="no head for coherence"):
        fit_to(write_rows(tmp_path / "b.jsonl", rows), fitted["judge"], tmp_path)


def test_the_card_says_which_labels_were_not_used(fitted, tmp_path):
    rows = [row | {"coherence": row["relevance"]} for row in labelled(8)]
    with collecting([]):
        found = fit_to(write_rows(tmp_path / "both.jsonl", rows), fitted["judge"], tmp_path)
    assert any("coherence" in note for note in found["notes"])
    assert found["notes"][0] in (card := Path(found["judge"], "README.md").read_text())
    assert str(Path(fitted["judge"]).parent) not in card


def test_a_judge_moves_with_its_local_backbone(tmp_path):
    backbone = save_tiny_model(tmp_path / "project/backbone")
    judge = fit_to(write_rows(tmp_path / "labels.jsonl", labelled(6)), backbone, tmp_path / "project/out")["judge"]
    scores = Judge(judge).score("Why?", ["So."])
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert Judge(moved / "out/judge").score("Why?", ["So."]) == scores
    again = fit_to(tmp_path / "labels.jsonl", moved / "out/judge", tmp_path / "again")["judge"]
    assert Judge(again).aspects == ["relevance"]
    shutil.rmtree(moved / "backbone")
    with pytest.raises(CasekitError, match="no longer there"):
        Judge(moved / "out/judge").score("Why?", ["So."])


def test_a_changed_backbone_is_refused(tmp_path):
    backbone = save_tiny_model(tmp_path / "backbone")
    judge = fit_to(write_rows(tmp_path / "labels.jsonl", labelled(6)), backbone, tmp_path)["judge"]
    save_tiny_model(backbone, seed=5)
    with pytest.raises(CasekitError, match="other weights"):
        Judge(judge).score("Why?", ["So."])


@pytest.mark.parametrize(
    ("keys", "message"), [({"aspects": "correctness"}, "cannot judge"), ({"method": "reasoning"}, "no method")]
)
def test_a_fitted_judge_refuses_what_it_was_not_fitted_for(fitted, keys, message):
    with pytest.raises(CasekitError, match=message):
        Judge(fitted["judge"], **keys).score("Why?", ["So."])


@pytest.mark.parametrize(
    ("rows", "message"),
    [(list(labelled(3)), "at least 6"), ([{**row, "relevance": [1] * 4} for row in labelled(9)], "nothing to learn")],
)
def test_too_little_to_learn_from(tiny_model, tmp_path, rows, message):
    with pytest.raises(CasekitError, match=message):
        fit_to(write_rows(tmp_path / "labels.jsonl", rows), tiny_model(), tmp_path)


def test_no_question_is_on_both_sides_of_a_fold():
    groups = np.array([f"q{row % 13}" for row in range(100)])
    folds = list(folds_by_question(list(groups), 5))
    assert (np.sum(folds, axis=0) == 1).all()
    assert all(set(groups[held]).isdisjoint(groups[~held]) for held in folds)


def examples(features, passes, planted=False, kinds=""):
    count = len(passes)
    groups, sources = np.arange(count).astype(str), np.full(count, "a")
    return Examples(features, passes * 1.0, passes, groups, sources, np.full(count, planted), np.full(count, kinds))


def test_probabilities_are_calibrated_on_new_steps():
    draw = np.random.default_rng(0)
    states = draw.normal(size=(6000, 2, 1, 8)).astype(np.float32) * 3 + 5
    truth = 1 / (1 + np.exp(-(states[:, 0, 0, 0] - 2) / 2))
    passes = draw.random(6000) < truth
    features = Features(states, draw.normal(size=(6000, 3)))
    head = train_head(examples(features, passes)[np.arange(4000)]).head
    assert np.abs(head.predict(features[np.arange(4000, 6000)]) - truth[4000:]).mean() < 0.03


def test_planted_faults_of_opposite_kinds_are_both_found():
    draw = np.random.default_rng(0)
    kinds = np.concatenate([[""] * 1000, draw.choice(["", "", "", "off_topic", "repeated"], 1000)])
    real_fault = (np.arange(2000) < 1000) & (draw.random(2000) < 0.1)
    overlap = 5 * (kinds == "repeated") - 5 * (kinds == "off_topic")
    measures = draw.normal(size=(2000, 2)) + np.column_stack([overlap, 3 * real_fault])
    features = Features(draw.normal(size=(2000, 2, 1, 8)).astype(np.float32), measures)
    trained = train_head(examples(features, ~real_fault & (kinds == ""), planted=np.arange(2000) >= 1000, kinds=kinds))
    new = Features(np.zeros((3, 2, 1, 8), np.float32), np.array([[-6, 0], [0, 0], [6, 0]]))
    assert (trained.head.predict(new) >= trained.threshold).tolist() == [False, True, False]


def test_the_wording_features_keep_the_order_that_saved_heads_read():
    steps = ["1. Half of 12 apples is 12 / 2 = 6.", "Step 2: Half of 12 apples is 12 / 2 = 6."]
    counts = [[3.5, 0, 1, 1.39, 1.1, 0.69, 0.69, 1, 1, 0.72], [3.5, 0.69, 0, 1.39, 0, 0, 0.69, 1, 0, 0.72]]
    overlaps = [[*[0.33] * 3, *[0.5] * 3, *[0.11] * 3, 0, 0.1, 0, 1], [0.33, 1, 1, 0.5, 1, 1, 0.11, *[1] * 6]]
    expected = np.hstack([counts, overlaps]).tolist()
    assert lexical_features("Share 12 apples.", steps).round(2).tolist() == [
        pytest.approx(row, abs=0.01) for row in expected
    ]


def test_an_evaluation_knows_the_benchmarks_whose_questions_it_was_fitted_on(fitted, tmp_path):
    row = {"response": "1", "answer": "1"}
    files = [
        write_rows(tmp_path / f"{name}.jsonl", [row | {"question": f"Question {n} 3?"}]) for n, name in enumerate("ab")
    ]
    settings = EvaluateSettings(outputs=list(map(str, files)), judge={"model": fitted["judge"]})
    assert Evaluation(settings, None).judge_fitted_on == ["a"]
