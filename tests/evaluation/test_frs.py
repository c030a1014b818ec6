import math
import re

import pytest

import casekit
from casekit import CasekitError
from casekit.benchmarks.questions import Question
from casekit.engines.base import Failure
from casekit.engines.cached import token_confidence
from casekit.evaluation.frs import most_confident
from casekit.evaluation.samples import Sample, read_samples
from casekit.evaluation.stage import check_evaluation, evaluate
from casekit.judge.rubric import RUBRIC
from tests.support.scripted_engine import write_jsonl
from tests.support.stages import is_evaluated

JUDGE = {"judge": {"model": "rater"}}


def rate_as_told(prompt):
    told = re.search(r"rate me (\d+)", prompt.messages[0]["content"])
    return "\n".join(f"{name}: {rating}" for name, rating in zip(RUBRIC, told[1], strict=True)) if told else "No."


def trace(question, confidence, ratings, answer=2):
    response = f"<think>rate me {ratings} ({confidence})</think>\\boxed{{{answer}}}"
    return {"question": f"Q{question}?", "answer": 2, "response": response, "token_logprobs": [math.log(confidence)]}


@pytest.fixture
def twenty(tmp_path):
    """Five questions of four traces. The two most confident traces both answer the first question."""
    top = [trace(0, 0.9, 4443), trace(0, 0.8, 2232, answer=3), trace(1, 0.7, 5555), trace(2, 0.6, "badly")]
    rest = [trace(question, 0.1 + n / 100, 1111) for n, question in enumerate([0] * 2 + [1, 2] * 3 + [3, 4] * 4)]
    return write_jsonl(tmp_path / "made.jsonl", rest + top)


def test_confidence_is_the_mean_of_the_lowest_tenth():
    assert token_confidence([0.9] * 27 + [0.1, 0.3]) == pytest.approx(0.2)
    assert token_confidence([0.9] * 27 + [0.1, 0.3, 0.8]) == pytest.approx(0.4)
    assert token_confidence([0.7, 0.4]) == 0.4


def test_frs_by_hand_and_only_the_kept_traces_are_judged(script, run, twenty):
    rater = script("rater", rate_as_told)
    frs = run(outputs=twenty, frs=JUDGE)["frs"]
    assert frs["score"]["value"] == (68.75 + 31.25) / 2
    assert (frs["kept"], frs["failed"], frs["high_confidence_accuracy"]["value"]) == (2, 0, 0.5)
    assert [each["value"] for each in frs["dimensions"].values()] == [3, 3, 3.5, 2.5]
    assert len(rater.prompts) == 2


def test_the_curve_judges_only_what_it_adds_and_leaves_a_failure_out(script, run, twenty, caplog, tmp_path):
    rater, stored = script("rater", rate_as_told), {"judge": {"model": "rater", "store": tmp_path / "scores"}}
    run(outputs=twenty, frs=stored)
    curve = run(outputs=twenty, frs=stored | {"curve": "1,20,50"})["frs"]["curve"]
    scores = {percent: point["score"]["value"] for percent, point in curve.items()}
    assert scores == pytest.approx({"1": 68.75, "10": 50, "20": 200 / 3, "50": 200 / 9})
    assert (curve["20"]["kept"], curve["20"]["failed"], len(rater.prompts)) == (4, 1, 10)
    assert "1 of 10 rubric judgements failed" in caplog.text


def test_selection_gain_by_hand(script, run, tmp_path):
    rows = [row for question in range(40) for row in (trace(question, 0.2, 1111), trace(question, 0.9, 3333))]
    script("rater", rate_as_told)
    gain = run(outputs=write_jsonl(tmp_path / "made.jsonl", rows), frs=JUDGE | {"selection_gain": True})["frs"]
    # The gain is 50 where the random trace is the other one, and 0 where it is the confident one.
    other = sum(
        Sample("", 0, question, 0).random_rank("random") < Sample("", 0, question, 1).random_rank("random")
        for question in (Question(f"Q{n}?", "2").id for n in range(40))
    )
    assert 10 < other < 30
    assert gain["selection_gain"]["score"]["value"] == pytest.approx(50 * other / 40)


def test_self_consistency_needs_no_probabilities(script, run, tmp_path):
    rows = [trace(0, 0.1, 5555, answer) for answer in ("0.5", r"\frac12", "1/2")] + [trace(0, 0.9, 1111)]
    rows += [trace(1, 0.9, 1111, answer) for answer in (2, 2, 3, 4)]
    file = write_jsonl(tmp_path / "made.jsonl", [row | {"token_logprobs": None} for row in rows])
    script("rater", rate_as_told)
    with pytest.raises(CasekitError, match="token_logprobs"):
        run(outputs=file, frs=JUDGE)
    frs = run(outputs=file, frs=JUDGE | {"confidence": "self_consistency", "top_percent": 40})["frs"]
    assert (frs["kept"], frs["score"]["value"], frs["high_confidence_accuracy"]["value"]) == (3, 100, 0)


def test_ties_do_not_follow_the_order_of_rows():
    samples = [Sample("b", 0, f"q{n}", 0, confidence=1.0) for n in range(50)]
    assert most_confident(samples, 10) == most_confident(samples[::-1], 10) != samples[:5]


def test_seeds_and_runs_that_share_a_store_pay_for_a_rating_once(script, twenty, tmp_path):
    rater = script("rater", rate_as_told)
    keys = {"evaluate": {"outputs": twenty, "case": False, "frs": JUDGE}, "judge.store": tmp_path / "shared"}
    for name in ("one", "other"):
        casekit.run(None, keys | {"seeds": [0, 1], "output_dir": tmp_path / name})
    assert len(rater.prompts) == 2


def test_a_judgement_that_the_engine_failed_is_asked_for_again(script, run, twenty, settings_with, trial):
    rater = script("rater", lambda prompt: Failure("down") if len(rater.prompts) <= 2 else rate_as_told(prompt))
    assert run(outputs=twenty, frs=JUDGE)["frs"]["score"]["value"] is None
    assert not is_evaluated(settings_with(outputs=twenty, frs=JUDGE), None, trial)
    assert run(outputs=twenty, frs=JUDGE)["frs"]["score"]["value"] == 50
    assert is_evaluated(settings_with(outputs=twenty, frs=JUDGE), None, trial)


def test_a_trace_too_long_for_the_judge_is_not_cut_and_not_asked_for_again(tiny_model, settings_with, trial, tmp_path):
    file = write_jsonl(tmp_path / "made.jsonl", [trace(0, 0.9, "well"), trace(1, 0.9, "well. " * 4000)])
    frs = {"judge": {"model": tiny_model()}, "max_tokens": 2, "top_percent": 100}
    assert evaluate(settings_with(outputs=file, frs=frs), None, trial).final
    short, long = (sample.rubric_failure for sample in read_samples(trial.samples))
    assert "cut off" in short and "no room" in long


def test_asking_for_frs_later_generates_nothing(script, run):
    model, _ = script("model", lambda prompt: "rate me 3333"), script("rater", rate_as_told)
    run("model")
    assert run("model", frs=JUDGE)["frs"]["score"]["value"] == 50
    assert len(model.prompts) == 4


def test_a_fitted_judge_cannot_apply_the_rubric(settings_with, twenty):
    with pytest.raises(CasekitError, match="cannot write"):
        check_evaluation(settings_with(outputs=twenty, frs={"judge": {"model": "casekit-mini"}}), None)


def test_a_reply_may_be_as_long_as_the_judges_own_limit(script, run, twenty):
    rater = script("rater", rate_as_told)
    run(outputs=twenty, frs={"judge": JUDGE["judge"] | {"max_tokens": 3000}})
    assert {prompt.max_tokens for prompt in rater.prompts} == {3000}
