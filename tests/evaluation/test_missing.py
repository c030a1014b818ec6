"""Responses that are unfinished, blank or without verdicts give no figure that could pass for a result."""

from dataclasses import replace

import pytest

from casekit.cli.evaluation_tables import evaluate as tables
from casekit.engines.base import Generation
from casekit.evaluation.measures import measure_of
from casekit.evaluation.summary import summarise
from casekit.integrations.wandb.stages import comparison_tables
from casekit.judge.rubric import RUBRIC
from tests.support.scripted_engine import write_jsonl

RIGHT, WRONG = "Fine.\n\nSo \\boxed{1}.", "Fine.\n\nSo \\boxed{2}."
REFUSED, FAILING = f"Refused.\n\n{RIGHT}", f"Bad.\n\n{RIGHT}"
TOO_LONG, UNCLOSED = Generation("Let me", "length", 2), Generation("<think>So 1.", "end", 3)


def relevance(question, steps):
    return {"relevance": [None if "Refused" in step else float("Bad" not in step) for step in steps]}


def another(question, steps):
    return relevance(question, steps)


@pytest.fixture
def arm(run, script, trial, tmp_path):
    """Evaluates a model that gives these replies to the first of 40 questions, and right ones to the others."""
    questions = write_jsonl(tmp_path / "q.jsonl", [{"question": str(n), "answer": 1} for n in range(40)])

    def of(name, replies=(), judge=relevance, **keys):
        engine = script(name, lambda prompt: [*replies, *[RIGHT] * 40][int(prompt.messages[0]["content"])])
        engine.identity = {"weights": name}
        run(name, on := replace(trial, arm=name), benchmarks=questions, case=True, judge={"model": judge}, **keys)
        return on

    return of


def compared(summary):
    return {each["measure"]: each for each in summary["comparisons"] if measure_of(each["measure"]).kind != "cost"}


def metrics(summary):
    return summary["arms"]["b"]["benchmarks"]["q"]


@pytest.mark.parametrize(
    ("replies", "void"),
    [
        (["Refused \\boxed{1}"] * 40, {"relevance"}),
        ([REFUSED] * 3, {"relevance"}),
        ([TOO_LONG] * 40, {"accuracy", "relevance"}),
        ([UNCLOSED] * 21, {"accuracy", "relevance"}),
    ],
)
def test_an_arm_is_not_compared_on_what_is_missing_and_every_reader_says_why(arm, replies, void):
    summary = summarise([arm("a"), arm("b", replies)])
    assert set(compared(summary)) == {"accuracy", "relevance"} - void
    assert {each["measure"] for each in summary["arms"]["b"]["not_compared"]} == void
    [note] = summary["notes"]
    assert f"{len(replies)} " in note and "of b on q" in note
    assert f"Note: {note}" in tables(summary)
    assert comparison_tables(summary)["compare/notes"] == [{"note": note}]


def test_an_arm_without_verdicts_has_no_pass_rate(arm):
    rates = metrics(summarise([arm("b", ["Refused."] * 40)]))["aspects"]["relevance"]
    assert rates["solutions"]["value"] is rates["steps"]["value"] is None


def test_a_few_missing_verdicts_are_no_failures_and_hide_none(arm):
    summary = summarise([arm("a"), arm("b", [REFUSED] * 2 + [f"Refused.\n\n{FAILING}"] * 19)])
    found, rates = compared(summary)["relevance"], metrics(summary)["aspects"]["relevance"]
    assert (found["questions"], found["value"], rates["solutions"]["value"]) == (38, -0.5, 0.5)
    assert rates["steps"]["value"] == pytest.approx(1 - 19 / 3 / 40)


def test_a_blank_response_does_not_pass(arm):
    found = metrics(summarise([arm("b", ["\n" * 16] * 10)]))
    assert (found["aspects"]["relevance"]["solutions"]["value"], found["responses_without_steps"]) == (0.75, 10)


def test_only_a_response_that_reached_the_token_limit_is_said_to_have(arm):
    summary = summarise([arm("a"), arm("b", [TOO_LONG] * 3 + [UNCLOSED] * 30), arm("c", [UNCLOSED] * 30)])
    assert [metrics(summary)[key] for key in ("truncated", "at_token_limit", "thinking_unclosed")] == [33, 3, 30]
    of_b, of_c = summary["notes"]
    assert "3 reached the token limit" in of_b and "token" not in of_c


@pytest.mark.parametrize(("replies", "doubted"), [([TOO_LONG] * 16, True), ([TOO_LONG] + [WRONG] * 15, False)])
def test_a_difference_that_cut_off_responses_could_explain_is_doubted(arm, replies, doubted):
    found = compared(summarise([arm("a"), arm("b", replies)]))["accuracy"]
    assert (found["value"], found["differs"], bool(found["warnings"])) == (-0.4, True, doubted)


def test_an_answer_that_ends_unclosed_thinking_counts_as_it_does_in_a_file(arm):
    text = f"<think>{RIGHT}"
    found = metrics(summarise([arm("b", [Generation(text, "end", 5)] * 10 + [Generation(text, "length", 5)] * 4)]))
    assert (found["accuracy"]["value"], found["truncated"]) == (0.9, 4)


def test_a_file_that_does_not_say_why_a_response_is_unfinished_is_not_guessed_at(run, tmp_path):
    rows = [{"question": "Q", "answer": 1, "response": "<think>So 1."}]
    found = run(outputs=write_jsonl(tmp_path / "made.jsonl", rows))
    assert [found[key] for key in ("truncated", "at_token_limit", "thinking_unclosed")] == [1, 0, 0]
    assert found["length"]["characters"]["value"] == len("So 1.")


def test_two_judges_pass_rates_are_not_compared(arm):
    assert set(compared(summarise([arm("a"), arm("b", judge=another)]))) == {"accuracy"}


def test_an_arm_that_is_mostly_unfinished_or_unrated_is_not_ranked(arm, script):
    ratings = "\n".join(f"{name}: 4" for name in RUBRIC)
    script("rater", lambda prompt: "No." if "Refused." in prompt.messages[0]["content"] else ratings)
    replies = {"a": [], "b": [WRONG], "c": [UNCLOSED] * 30, "d": [REFUSED] * 30}
    frs = {"judge": {"model": "rater"}, "top_percent": 100}
    confident = Generation(UNCLOSED.text, "end", 3, [0.5])
    trials = [
        arm(name, [confident if each is UNCLOSED else each for each in some], frs=frs) for name, some in replies.items()
    ]
    assert set(summarise(trials)["rankings"]["overall"]["arms"]) == {"a", "b"}


def test_a_files_finish_reason_says_which_responses_reached_the_token_limit(run, tmp_path):
    rows = [{"question": "Q", "answer": 1, "response": "<think>Hm", "finish_reason": r} for r in ("length", "stop")]
    found = run(outputs=write_jsonl(tmp_path / "made.jsonl", rows))
    assert [found[key] for key in ("truncated", "at_token_limit", "thinking_unclosed")] == [2, 1, 1]
