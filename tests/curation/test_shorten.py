import json
import logging
from unittest.mock import patch

import pytest
import torch

import casekit
from casekit.curation.episodes.answer import final_answer, stating_steps
from casekit.curation.strategies.surprisal import first_token_surprisals, surprisals
from casekit.data.scored import ScoredTrace
from casekit.data.trace import Trace, rough_tokens
from casekit.engines.base import Backend
from casekit.engines.registry import open_engine
from casekit.engines.settings import EngineSettings
from casekit.engines.transformers.engine import TransformersEngine
from casekit.errors import CasekitError
from casekit.runs.files import read_table
from tests.support.training import write_rows

QUESTION = "A tank holds 240 litres. Two pipes fill 14 and 16 litres a minute. How many seconds does it take?"
SOLUTION = (
    "The tank has 240 litres, and both pipes run together.\n\n"
    "Together they fill 14 + 16 = 30 litres a minute.\n\n"
    "So it takes 240 / 30 = 8 minutes.\n\n"
    "In seconds that is 8 * 60 = 480. So the answer is 480.\n\n"
)
CHECK = "Wait, let me double-check by multiplying back.\n\nWe get 30 * 8 = 240 litres.\n\nYes, so it is 480.\n\n"
SECOND = "Alternatively, maybe I can work in seconds.\n\nThe rate is 30 / 60 = 0.5, and 240 / 0.5 = 480.\n\n"
END = "**Final Answer**\n\\boxed{480}"
WRITE_UP = "It takes \\boxed{480} seconds."


def row(name, thinking, **more):
    return {"id": name, "question": f"{QUESTION} ({name})", "thinking": thinking, "attempt": WRITE_UP, **more}


LEAN, LONG = row("lean", SOLUTION + END), row("long", SOLUTION + CHECK + SECOND + END)


def estimated(text):
    return sum(map(rough_tokens, casekit.split_steps(text)))


def thinking(result):
    return {each["id"]: each["thinking"] for each in result.rows}


def test_a_rambling_row_gives_what_a_lean_one_cannot(curated):
    result = curated([LEAN, LONG], part="thinking", strategy="shorten", token_fraction=0.28)
    assert thinking(result) == {"lean": SOLUTION + END, "long": SOLUTION + END}
    assert {each["attempt"] for each in result.rows} == {WRITE_UP}
    total = estimated(LEAN["thinking"]) + estimated(LONG["thinking"])
    assert result.summary["token_fraction"] == pytest.approx(estimated(CHECK + SECOND) / total)


def test_decisions_and_summary_say_what_went_and_why(curated):
    result = curated([row("a", SOLUTION + CHECK + END)], part="thinking", strategy="shorten")
    assert "".join(each["text"] for each in result.decisions) == CHECK
    assert {(each["action"], each["episode"], each["kind"], each["aspect"]) for each in result.decisions} == {
        ("prune_step", 0, "check", None)
    }
    assert result.decisions[0]["reason"] == "check: the answer was already reached"
    assert result.summary["episodes"] == {"check": {"episodes": 1, "tokens": estimated(CHECK)}}


@pytest.mark.parametrize(
    "keys", [{"strategy": "shorten"}, {"strategy": "random_shorten"}, {"strategy": "pairs", "pair": "shortened"}]
)
@pytest.mark.parametrize("judge", [None, "no-such-folder/no-such-judge"])
def test_no_judge_is_opened_even_if_one_is_named(judge, keys):
    with patch("casekit.judge.judge.open_scorer", side_effect=AssertionError):
        assert casekit.curate([LONG], judge, **keys).summary["token_fraction"] > 0


def test_with_neither_student_nor_judge_max_tokens_is_estimated(caplog):
    length = rough_tokens(f"{LEAN['question']}<think>\n{LEAN['thinking']}\n</think>\n\n{WRITE_UP}") + 1
    with patch("casekit.judge.judge.open_scorer", side_effect=AssertionError):
        [kept] = casekit.curate([LONG], strategy="shorten", max_tokens=length).traces
    assert "".join(kept.steps[step] for step in kept.removed) == CHECK + SECOND
    assert "only estimated" in caplog.text


COPY = "Perhaps one of the pipes is blocked, so I should look at them again."
LOOPS = {
    "paragraphs": lambda n: row("a", SOLUTION + f"{COPY}\n\n" * n + END),
    "in a paragraph": lambda n: row("a", f"{SOLUTION}Hmm. " + f"{COPY} " * n + f"Never mind.\n\n{END}"),
    "in the write-up": lambda n: row("a", SOLUTION + END, attempt=f"{WRITE_UP} " + f"{COPY} " * n + "That is all."),
    "no thinking": lambda n: row("a", "", attempt=f"{COPY}\n\n" * n + WRITE_UP),
}


@pytest.mark.parametrize("strategy", ["shorten", "random_shorten"])
@pytest.mark.parametrize("make", LOOPS.values(), ids=LOOPS)
def test_a_loop_leaves_one_copy_and_the_original_can_be_rebuilt(make, strategy, caplog):
    result = casekit.curate([make(150)], strategy=strategy)
    [kept], [rebuilt] = result.dataset, result.traces
    for part in ("thinking", "attempt"):
        assert (kept[part], getattr(rebuilt.trace, part)) == (make(1)[part], make(150)[part])
    assert result.summary["episodes"] == {
        "repetition": {"episodes": 1, "tokens": pytest.approx(149 * estimated(COPY), 0.02)}
    }
    assert "were removed" not in caplog.text and "Nothing was shortened" not in caplog.text


def test_episodes_go_beside_a_loop_until_the_row_fits():
    looping = row("lean", f"{COPY} " * 9 + f"Never mind.\n\n{SOLUTION}{CHECK}{END}")
    wanted = f"{COPY} Never mind.\n\n{SOLUTION}{END}"
    length = rough_tokens(f"{LEAN['question']}<think>\n{wanted}\n</think>\n\n{WRITE_UP}") + 1
    assert casekit.curate([looping], strategy="shorten", max_tokens=length).dataset[0]["thinking"] == wanted


def test_a_final_answer_that_repeats_itself_is_not_cut():
    rows = [row("a", SOLUTION + END, attempt="It is \\boxed{" + "9" * 2000 + "}")]
    assert casekit.curate(rows, strategy="shorten").dataset[0]["attempt"] == rows[0]["attempt"]


@pytest.mark.parametrize("form", ["\\boxed{%d}", "%d"])
def test_cutting_a_loop_does_not_turn_a_right_answer_wrong(form):
    right, wrong = (f"Adding the parts once more, the answer is {form % value}. " for value in (480, 240))
    rows = [row("a", SOLUTION + END, attempt=(right + wrong) * 30 + right.strip(), gold="480", finish_reason="stop")]
    [kept] = casekit.curate(rows, strategy="shorten", answers="right").dataset
    assert casekit.inspect([rows[0] | {"attempt": kept["attempt"]}]).rows["answer"][0] == "right"


def test_a_budget_out_of_reach_is_said(curated, caplog):
    assert thinking(curated([LEAN], strategy="shorten")) == {"lean": LEAN["thinking"]}
    assert "Only 0% of the tokens were removed" in caplog.text


@pytest.mark.parametrize("strategy", ["shorten", "random_shorten", "prune", "random_prune", "first_solution", "none"])
def test_no_row_is_over_max_tokens_and_none_is_cut(curated, strategy, caplog):
    endless = row("endless", SOLUTION + END, attempt="\\boxed{" + "9" * 2000 + "}")
    result = curated([LEAN, LONG, endless], strategy=strategy, max_tokens=500)
    assert result.ids == (["lean"] if strategy == "none" else ["lean", "long"])
    assert thinking(result)["lean"] == LEAN["thinking"]
    assert all(sum(len(turn["content"]) for turn in each["messages"]) <= 500 for each in result.rows)
    dropped = [each for each in result.decisions if each["id"] == "endless"]
    assert [(each["action"], "max_tokens" in each["reason"]) for each in dropped] == [("drop_row", True)]
    assert "500 tokens" in caplog.text


def test_max_tokens_alone_removes_no_more_than_it_must(curated):
    result = curated([LONG], strategy="shorten", max_tokens=560)
    assert thinking(result)["long"] in (SOLUTION + CHECK + END, SOLUTION + SECOND + END)


def test_budgets_count_the_row_as_the_student_is_trained_on_it(tiny_model, tmp_path):
    model = str(tiny_model("qwen3"))
    from casekit.training.examples import tokenise
    from casekit.training.settings import TrainSettings
    from casekit.training.student import Student

    [example] = tokenise([Trace("", LEAN["question"], LEAN["thinking"], WRITE_UP)], Student(TrainSettings(model=model)))
    keys = {"strategy": "shorten", "student": model}
    assert casekit.curate([LEAN], max_tokens=len(example), **keys).summary["rows_out"] == 1
    with pytest.raises(CasekitError, match="cannot be brought under"):
        casekit.curate([LEAN], max_tokens=len(example) - 1, **keys)


def test_the_write_up_alone_cannot_be_shortened(curated):
    with pytest.raises(CasekitError, match=r"Set data\.part to thinking or both"):
        curated([LONG], part="attempt", strategy="shorten")


def test_the_control_removes_as_many_tokens_in_other_episodes(curated):
    rows = [row(str(n), SOLUTION + (CHECK + SECOND) * (1 + n % 3) + END) for n in range(20)]
    real = curated(rows, strategy="shorten")
    first, second = (curated(rows, strategy="random_shorten", trial_seed=seed) for seed in (0, 1))
    matched = first.summary["matched"]
    assert matched["target"] == sum(estimated(each["text"]) for each in real.decisions)
    assert matched["reached"] == sum(estimated(each["text"]) for each in first.decisions)
    assert matched["reached"] == pytest.approx(matched["target"], rel=0.05)
    assert thinking(real) != thinking(first) != thinking(second)
    assert all(text.endswith(END) for text in thinking(first).values())


def test_first_solution_cuts_after_the_gold_answer_and_needs_no_judge(curated):
    rows = [{**LONG, "gold": "480"}, row("wrong", LONG["thinking"], gold="240")]
    result = curated(rows, strategy="first_solution")
    assert thinking(result) == {"long": SOLUTION + END, "wrong": LONG["thinking"]}
    assert not result.judged
    assert thinking(curated(rows, strategy="first_solution", keep_check=True))["long"] == SOLUTION + CHECK + END


def test_a_set_without_scores_can_be_read_back():
    [trace] = casekit.curate([LONG], strategy="first_solution").traces
    assert trace.trace.thinking == LONG["thinking"]
    assert "".join(trace.steps[step] for step in trace.removed) == CHECK + SECOND


def test_surprisal_is_the_models_own_and_the_lowest_steps_go(curated, tiny_model):
    model = str(tiny_model("qwen3"))
    engine = open_engine(model, EngineSettings(dtype="float32"))
    trace = ScoredTrace.of(Trace("", LONG["question"], LONG["thinking"], ""))
    found = first_token_surprisals(engine, trace)
    prompt = engine.chat.encode(engine.chat.render([{"role": "user", "content": trace.question}]))
    prompt += engine.chat.encode(engine.chat.control("<think>\n"))
    [(tokens, offsets)] = engine.chat.encode_with_offsets([LONG["thinking"]])
    first = next(place for place, (_, end) in enumerate(offsets) if end > len(SOLUTION))
    with torch.inference_mode():
        logits = engine.model(torch.tensor([prompt + tokens[:first]])).logits[0, -1]
    assert found[4] == pytest.approx(-logits.log_softmax(-1)[tokens[first]].item(), abs=1e-4)

    result = curated([LONG], part="thinking", strategy="surprisal", surprisal={"model": model, "dtype": "float32"})
    gone = {each["step"] for each in result.decisions}
    others = set(range(len(found))) - gone - {3, len(found) - 1}
    assert max(found[step] for step in gone) <= min(found[step] for step in others)
    assert 0.3 <= result.summary["token_fraction"] < 0.5


def test_another_fraction_of_surprisal_reads_nothing_again(tmp_path, tiny_model):
    keys = {"data.path": write_rows(tmp_path / "rows.jsonl", [LONG]).path, "output_dir": str(tmp_path / "out")}
    keys |= {"curate.strategy": "surprisal", "curate.surprisal": tiny_model()}

    def removed(fraction):
        casekit.run(overrides=keys | {"curate.token_fraction": fraction})
        return set(read_table(tmp_path / "out/arms/default/decisions.parquet")["step"].to_pylist())

    fewer = removed(0.1)
    with patch.object(TransformersEngine, "token_statistics", side_effect=AssertionError):
        assert set() < fewer < removed(0.5)


def test_surprisal_reads_a_long_text_in_windows(tiny_model):
    model = str(tiny_model("qwen3"))
    short, whole = (open_engine(model, EngineSettings(dtype="float32", context=size)) for size in (16, 64))
    tokens = list(range(10, 60))
    found = surprisals(short, tokens, [3, 16, 40])
    assert found == pytest.approx([*surprisals(whole, tokens, [3, 16]), *surprisals(whole, tokens[32:], [8])], abs=1e-4)


def scored(*steps):
    return row("a", "".join(f"{text} [{score} 0.9]\n\n" for text, score in steps) + END)


def test_prune_takes_the_lowest_steps_up_to_a_token_fraction(curated):
    rows = [scored(("Aaaa.", 0.8), ("Bbbb.", 0.6), ("Cccc.", 0.7), ("Dddd.", 0.9))]
    result = curated(rows, part="thinking", token_fraction=0.3)
    assert [each["step"] for each in result.decisions] == [1, 2]
    with pytest.raises(CasekitError, match="token_fraction and threshold both"):
        curated(rows, token_fraction=0.3, threshold=0.5)


def test_prune_counts_dangling_references_and_can_spare_what_is_used(curated, caplog):
    rows = [scored(("Start.", 0.9), ("An aside.", 0.2), ("Let k = 17 * 31 = 527.", 0.1), ("Now halve k, or 527.", 0.9))]
    with caplog.at_level(logging.WARNING):
        assert curated(rows).summary["dangling_references"] == 1
        with patch("casekit.curation.strategies.prune._OUTLINED_ROWS", 2):
            assert curated([rows[0] | {"id": str(n)} for n in range(5)]).summary["dangling_references"] == 5
    assert "curate.spare_used" in caplog.text
    result = curated(rows, spare_used=None)
    assert result.summary["dangling_references"] == 0
    assert [(each["action"], each["step"]) for each in result.decisions] == [("prune_step", 1), ("spare_step", 2)]
    assert result.decisions[1]["reason"] == "fails relevance, but a later step uses it"


@pytest.mark.parametrize("order", ["random", "strongest"])
def test_a_closing_line_is_no_reason_to_reject_a_row(curated, order):
    closing = "Final Answer: The final answer is $\\boxed{4}$ [0.1 0.1]"
    rows = [
        {"id": "closing", "question": "q", "thinking": f"One.\n\n{closing}", "attempt": f"Two.\n\n{closing}"},
        {"id": "working", "question": "q", "thinking": "One.", "attempt": "Two.\n\n2 + 2 = \\boxed{5} [0.1 0.1]"},
        {"id": "nothing else", "question": "q", "thinking": "", "attempt": closing},
    ]
    assert curated(rows, strategy="select", size=3, order=order).ids == ["closing"]


def test_the_report_names_the_episodes(tmp_path):
    source = tmp_path / "traces.jsonl"
    source.write_text(json.dumps(LONG))
    casekit.run(
        overrides={"data.path": str(source), "curate.strategy": "first_solution", "output_dir": str(tmp_path / "out")}
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "Episodes removed" in page and "it follows a correct solution" in page


@pytest.mark.parametrize(
    ("write_up", "answer"),
    [("Answer: D\n\nIt has 4 legs.", "D"), ("The answer is Rome.", "Rome"), ("The answer is 100 apples.", "100")],
)
def test_a_responses_own_answer_is_read_as_the_grader_reads_it(write_up, answer):
    assert final_answer([], write_up) == answer


def test_first_solution_leaves_a_trace_whose_answer_only_holds_the_gold(curated):
    steps = ["So the answer is 5.", "Wait, that is wrong, I forgot the root.", "Taking it gives sqrt(5).", "So done."]
    rows = [{"question": "Root?", "thinking": "\n\n".join(steps), "attempt": "\\boxed{\\sqrt{5}}", "gold": "5"}]
    assert curated(rows, strategy="first_solution").rows[0]["thinking"] == rows[0]["thinking"]


@pytest.mark.parametrize(
    ("end", "finish", "answer", "is_cut"),
    [
        ("I get \\boxed{480}.\n\nNo, the answer is 240.", "stop", "wrong", False),
        ("Maybe \\boxed{240}.\n\nNo, the answer is 480.", "stop", "right", True),
        (END, "length", None, True),
    ],
)
def test_first_solution_grades_a_thinking_with_no_write_up_as_inspect_does(curated, end, finish, answer, is_cut):
    rows = [row("a", SOLUTION + CHECK + SECOND + end, attempt="", gold="480", finish_reason=finish), LONG]
    assert casekit.inspect(rows).rows["answer"][0] == answer
    assert (CHECK not in thinking(curated(rows, strategy="first_solution", keep_cut_off=True))["a"]) == is_cut


def test_without_a_tokenizer_chinese_is_not_counted_by_its_clauses():
    assert Backend().count_tokens("我们先把两个数加起来" * 10) > 50


def test_a_yes_in_passing_is_not_the_answer():
    steps = ["Is it odd? Yes, it is odd.", "We try 17, and 17 * 23 = 391.", "So the answer is Yes."]
    assert stating_steps("Is 391 a product of two primes?", steps, "Yes") == [2]
