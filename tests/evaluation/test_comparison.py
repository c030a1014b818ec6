import pytest

from casekit.evaluation.comparison import Measured, NamedJudge, compare
from casekit.evaluation.measures import trades
from casekit.evaluation.summary import summarise
from casekit.integrations.wandb.stages import comparison_tables
from casekit.runs.folder import Trial
from tests.support.scripted_engine import write_jsonl


def arm(name, right=50, seeds=3, measure="accuracy", questions=100, **keys):
    runs = [{f"q{n}": float(n < right) for n in range(questions)} for _ in range(seeds)]
    keys |= {key: NamedJudge(value) for key, value in keys.items() if key.endswith("_by") and isinstance(value, str)}
    return Measured(
        name, {("math", measure): runs}, trained=True, **({"role": "judged"} if "curated_by" in keys else {}), **keys
    )


def only(*arms):
    [found] = compare(arms)["comparisons"]
    return found


def test_a_clear_difference_is_named_with_its_direction():
    found = only(arm("s1k"), arm("case", 70, curated_by="judge"))
    assert [found[key] for key in ("value", "low", "high")] == pytest.approx([0.2, 0.119, 0.281], abs=1e-3)
    assert all(part in found["sentence"] for part in ("better", "+20.0", "+11.9", "+28.1"))
    assert found["warnings"] == []
    assert "worse" in only(arm("s1k"), arm("case", 30))["sentence"]


def test_a_lower_loss_is_better():
    found = only(arm("s1k", measure="held_out_loss"), arm("case", 30, measure="held_out_loss"))
    assert found["value"] == pytest.approx(-0.2) and "better" in found["sentence"]


def test_no_difference_comes_with_what_could_have_been_found():
    found = only(arm("s1k", 14, questions=30), arm("case", 17, questions=30))
    assert (found["differs"], found["detectable"]) == (False, pytest.approx(0.183, abs=1e-3))
    assert "18.3" in found["sentence"] and "better" not in found["sentence"]


def test_each_curated_arm_meets_every_other_once():
    arms = [arm("pruned", curated_by="j"), arm("none"), arm("selected", curated_by="j"), arm("random")]
    assert [(each["arm"], each["against"]) for each in compare(arms)["comparisons"]] == [
        ("pruned", "none"),
        ("pruned", "random"),
        ("selected", "pruned"),
        ("selected", "none"),
        ("selected", "random"),
    ]


def test_a_judge_that_scores_its_own_choice_is_named_but_not_for_accuracy():
    def warnings(measure, scorer):
        keys = {"measure": measure, "scored_by": scorer}
        return only(arm("s1k", **keys), arm("case", curated_by="judge", **keys))["warnings"]

    assert "evaluate.judge.model" in warnings("coherence", "judge")[0]
    assert warnings("coherence", "another") == warnings("accuracy", "judge") == []


def test_one_seed_and_unshared_questions_are_named():
    one_seed, unshared = only(arm("s1k", seeds=1), arm("case", questions=90))["warnings"]
    assert "seeds=" in one_seed
    assert unshared.startswith("10 questions")


def test_a_weak_difference_among_many_is_flagged():
    case = arm("case", 56, curated_by="judge")
    assert only(case, arm("s1k"))["warnings"] == []
    weak, *_, strong = compare([case, arm("s1k"), *(arm(f"same{n}", 56) for n in range(4)), arm("bad", 20)])[
        "comparisons"
    ]
    assert weak["differs"]
    assert "Holm" in weak["warnings"][0]
    assert strong["warnings"] == []


def test_one_question_tells_nothing():
    found = only(arm("s1k", 0, questions=1), arm("case", 1, questions=1))
    assert (found["differs"], found["low"]) == (False, None)


@pytest.mark.parametrize(("other", "is_compared"), [("one", True), ("another", False), (None, True)])
def test_two_judges_of_one_name_are_not_compared(other, is_compared):
    one, two = ({"measure": "coherence", "scored_by": NamedJudge("m", each)} for each in ("one", other))
    found = compare([arm("s1k", **one), arm("case", curated_by="j", **two)])
    assert bool(found["comparisons"]) == is_compared != bool(found["not_compared"])


@pytest.mark.parametrize("has_tokens", [True, False])
def test_length_unfinished_responses_and_loops_are_compared_even_where_accuracy_is_not(run, tmp_path, has_tokens):
    endless = {"response": "Let me go over it once more. " * 20, "finish_reason": "length", "token_logprobs": [0] * 9}
    brief = {"response": "It is 2.", "finish_reason": "stop", "token_logprobs": [0] if has_tokens else None}
    trials = [Trial(tmp_path / "out", name, 0) for name in ("dirty", "clean")]
    for trial, looping in zip(trials, (30, 0), strict=True):
        rows = [{"question": f"Two, {n}?", "answer": 2} | (endless if n < looping else brief) for n in range(40)]
        run(outputs=f"twos={write_jsonl(tmp_path / f'{trial.arm}.jsonl', rows)}", on=trial)
    summary = summarise(trials)
    length = {"tokens": [1, 7]} if has_tokens else {"characters": [8, 437]}
    means = {each["measure"]: each["means"] for each in summary["comparisons"] if each["differs"]}
    assert means == {**length, "unfinished": [0, 0.75], "loops": [0, 0.75]}
    tables = comparison_tables(summary)
    assert [(row["unfinished"], row["loops"]) for row in tables["compare/accuracy"]] == [(0.75, 0.75), (0, 0)]
    assert f"{86 if has_tokens else 98}% shorter" in tables["compare/trades"][0]["sentence"]


def test_arms_are_not_called_alike_on_too_few_questions():
    def said(questions):
        arms = [arm("s1k", questions // 2, questions=questions), arm("case", questions // 2 - 1, questions=questions)]
        for each in arms:
            each.values["math", "tokens"] = [{f"q{n}": 50.0 for n in range(questions)}] * 3
        [trade] = trades(compare(arms)["comparisons"])
        return trade["sentence"]

    assert "as accurate" in said(400) and "as accurate" not in said(8)


def test_one_judge_under_two_names_is_known_to_have_scored_its_own_choice():
    keys = {"measure": "coherence", "scored_by": NamedJudge("out/judge", "one")}
    warned = [
        only(arm("s1k", **keys), arm("case", curated_by=NamedJudge("out", each), **keys))["warnings"]
        for each in ("one", "another")
    ]
    assert len(warned[0]) == len(warned[1]) + 1
