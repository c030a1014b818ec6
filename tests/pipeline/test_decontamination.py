"""No arm is trained on a question that any arm is evaluated on, unless the user asks for it."""

import json

import pytest

from tests.pipeline.experiment import Refused, traces
from tests.support.stages import in_accuracy

QUESTIONS = [
    {"question": f"A farmer from {town} sells {n + 3} crates of pears. How many crates is that?", "answer": "1"}
    for n, town in enumerate(["Ayr", "Bath", "Cork", "Derby", "Ely", "Fife", "Goole", "Hull"])
]
OTHERS = [{"question": f"Name the divisors of {n}, and add them all up for me.", "answer": "1"} for n in range(6, 10)]


@pytest.fixture
def leaky(fresh):
    """An experiment whose pool holds four clean rows and two of its benchmark's questions."""
    fresh.write("questions.jsonl", QUESTIONS)
    fresh.write("traces.jsonl", [*traces(), *(traces(1)[0] | {"question": each["question"]} for each in QUESTIONS[:2])])
    return fresh


def trained_rows(result):
    return {name: arm["seeds"]["0"]["rows"] for name, arm in result["train"]["arms"].items()}


def test_copies_leave_every_arm_whether_it_is_curated_or_not(leaky):
    leaky.recipe["arms"]["plain"] = {}
    result = leaky("run")
    assert trained_rows(result) == {"plain": 4, "pruned": 4}
    assert [each["questions"] for each in in_accuracy(result["evaluate"])] == [8]


def test_a_benchmark_of_one_arm_is_removed_from_the_others(leaky):
    leaky.write("others.jsonl", OTHERS)
    leaky.recipe["arms"]["pruned"]["evaluate"] = {"benchmarks": ["others.jsonl"]}
    assert leaky("curate", "arm=pruned")["arms"]["pruned"]["rows_out"] == 4


@pytest.mark.slow
def test_the_comparison_says_when_it_was_turned_off(leaky):
    result = leaky("run", "curate.decontaminate=false")
    assert trained_rows(result) == {"plain": 6, "pruned": 6}
    [comparison] = in_accuracy(result["evaluate"])
    assert "trained on 2 of them" in json.dumps(comparison["warnings"])


@pytest.mark.slow
def test_a_benchmark_that_is_added_after_training_is_compared_without_the_copies(leaky):
    leaky.write("others.jsonl", OTHERS)
    leaky("train", "evaluate.benchmarks=others.jsonl")
    [comparison] = in_accuracy(leaky("evaluate"))
    assert comparison["questions"] == 6


@pytest.mark.slow
def test_a_limit_on_the_questions_does_not_make_their_stock_phrase_a_copy(fresh):
    stock = "Read the whole story below with great care and then give the number of all the animals in it:"
    stories = ["two red hens", "a tall horse", "some wet frogs", "an old owl", "my fat cats", "his lost dog"]
    fresh.write("questions.jsonl", [{"question": f"{stock} {story}.", "answer": "1"} for story in stories])
    fresh.write("traces.jsonl", [*traces(), traces(1)[0] | {"question": f"{stock} six shy mice."}])
    result = fresh("run", "evaluate.limit=2")
    assert trained_rows(result) == {"plain": 5, "pruned": 5}
    assert [each["questions"] for each in in_accuracy(result["evaluate"])] == [2]


def test_an_uncurated_arm_loses_the_rows_that_the_strategy_none_loses(leaky):
    rows = [
        *traces(),
        traces(5)[4] | {"finish_reason": "length"},
        traces(1)[0] | {"question": QUESTIONS[0]["question"]},
    ]
    leaky.write("traces.jsonl", rows)
    leaky.recipe["arms"] = {"bare": {}, "none": {"curate": {"strategy": "none"}}}
    result = leaky("run")
    assert (trained_rows(result), len(leaky.trained)) == ({"bare": 4, "none": 4}, 1)
    assert "curate.decontaminate=false" in " ".join(result["train"]["arms"]["bare"]["seeds"]["0"]["notes"])


def test_many_cut_off_rows_stop_an_uncurated_training(fresh):
    fresh.write("traces.jsonl", [row | {"finish_reason": "length" if n else "stop"} for n, row in enumerate(traces())])
    fresh.recipe["arms"] = {"bare": {}}
    with pytest.raises(Refused, match=r"(?s)3 of 4 rows.*data\.max_unusable_fraction.*curate\.strategy=none"):
        fresh("plan")
    check = fresh("plan", "data.max_unusable_fraction=1")["arms"]["bare"]["train"]
    assert (check["rows"], check["unusable_rows"]) == (1, 3)


@pytest.mark.parametrize(("rule", "copies"), [("copies", 0), ("s1", 1)])
def test_inspecting_finds_the_copies_that_curation_removes(fresh, rule, copies):
    asked = "A farmer from Ayr sells 3 crates of pears. Then he walks home by the river, and wonders how far it is."
    fresh.write("questions.jsonl", QUESTIONS)
    fresh.write("traces.jsonl", [*traces(), traces(1)[0] | {"question": asked}])
    [source] = fresh("inspect", f"curate.decontaminate.rule={rule}")["sources"].values()
    assert sum((source["benchmarks"] or {}).values()) == copies
    assert fresh("curate", "arm=plain", f"curate.decontaminate.rule={rule}")["arms"]["plain"]["rows_out"] == 5 - copies


@pytest.mark.slow
def test_a_row_that_was_too_long_to_train_on_is_no_leak(fresh):
    long = traces(1)[0] | {"question": QUESTIONS[0]["question"], "thinking": "We add. " * 200}
    fresh.write("traces.jsonl", [*traces(), long])
    fresh.write("held.jsonl", [long | {"thinking": "We add."}])
    fresh.write("questions.jsonl", QUESTIONS)
    words = ["curate.decontaminate=false", "train.max_length=200", "train.overlong=drop", "train.held_out=held.jsonl"]
    result = fresh("run", "arm=plain", *words)
    assert result["evaluate"]["arms"]["plain"]["trained_on"] == {}
    assert "held-out" not in " ".join(result["train"]["arms"]["plain"]["seeds"]["0"]["notes"])


@pytest.mark.slow
def test_a_kill_while_the_held_out_loss_changes_leaves_the_training_unfinished(fresh, monkeypatch):
    fresh.write("held.jsonl", traces(6)[4:])
    fresh("train", "arm=plain", "train.held_out=held.jsonl")
    with monkeypatch.context() as killing, pytest.raises(ZeroDivisionError):
        killing.setattr("casekit.training.stage.model_origin", lambda *_: 1 / 0)
        fresh("train", "arm=plain")
    fresh("train", "arm=plain", "train.held_out=held.jsonl")
    assert (fresh.out / "arms/plain/seed-0/held_out.parquet").exists()
