import math
import shutil

import math_verify
import pytest

from casekit import CasekitError
from casekit.benchmarks.catalog import load_benchmarks
from casekit.cli import evaluation_tables
from casekit.evaluation.stage import evaluate
from casekit.evaluation.summary import summarise
from casekit.notes import collecting
from casekit.runs.files import read_table
from tests.support.scripted_engine import write_jsonl
from tests.support.stages import is_evaluated


@pytest.fixture
def outputs(tmp_path):
    return lambda *rows: write_jsonl(tmp_path / "made.jsonl", [{"question": "Two?", "answer": 2} | row for row in rows])


def test_rows_with_one_question_are_its_samples(run, outputs):
    replies = ["2", r"\boxed{\frac12}", "3", "0.5", "It is 2.0", "1/2"]
    metrics = run(
        outputs=outputs(*({"response": reply} for reply in replies), {"question": "Other?", "response": "2"}), limit=1
    )
    assert (metrics["questions"], metrics["responses"]) == (1, 6)
    assert metrics["accuracy"]["value"] == pytest.approx(2 / 6)
    # 1 - C(4, k) / C(6, k)
    assert {k: each["value"] for k, each in metrics["pass_at"].items()} == pytest.approx(
        {"1": 1 / 3, "2": 3 / 5, "4": 14 / 15, "6": 1}
    )
    assert metrics["majority"]["value"] == 0, "a half, in three notations, outvotes the right answer"


def test_null_content_and_cut_off_responses_count_against_accuracy(run, outputs):
    rows = [{"response": None}, {"response": None, "reasoning_content": "It is 2"}, {"response": "It is 2"}]
    metrics = run(outputs=outputs(*rows, {"response": "We have 2", "finish_reason": "length"}))
    assert metrics["outcomes"] == {"right": 1, "wrong": 0, "cut_off": 2, "unparseable": 1}


def test_a_file_whose_thinking_the_prompt_opened(run, outputs):
    rows = [{"response": "Hm.</think>2"}, {"response": r"Maybe \boxed{2}. But"}, {"response": r"Or \boxed{2}"}]
    assert run(outputs=outputs(*rows))["outcomes"] == {"right": 1, "wrong": 0, "cut_off": 2, "unparseable": 0}


def test_choices_and_log_probabilities_are_read(run, outputs, trial):
    row = {"response": "The answer is Rome.", "answer": "B", "choices": ["Oslo", "Rome"]}
    assert run(outputs=outputs(row | {"token_logprobs": [0, math.log(0.25)]}))["accuracy"]["value"] == 1
    assert read_table(trial.samples)["confidence"].to_pylist() == [pytest.approx(0.25)]


def test_questions_of_one_stem_differ_by_their_options(run, outputs):
    asked = [(["Oslo", "Rome"], "B"), (["Rome", "Oslo"], "A"), (["Oslo", "Cairo"], "B"), (["Oslo", "Rome"], "B")]
    rows = ({"question": "Which is warmer?", "choices": c, "answer": a, "response": "It is Rome."} for c, a in asked)
    metrics = run(outputs=outputs(*rows))
    assert (metrics["questions"], metrics["responses"], metrics["outcomes"]["right"]) == (3, 4, 3)


def test_a_question_has_one_id_in_a_benchmark_a_file_of_responses_and_stored_samples(run, outputs, trial, tmp_path):
    file = outputs({"question": "Which is warmer?", "choices": ["Oslo", "Rome"], "answer": "B", "response": "B"})
    ids = {question.id for question in load_benchmarks([str(file)])[0].questions}
    for source in (file, tmp_path / "stored.parquet"):
        run(outputs=source)
        assert set(read_table(trial.samples)["question_id"].to_pylist()) == ids
        shutil.copy(trial.samples, tmp_path / "stored.parquet")


def lm_eval(doc_id, doc, response, target="B", **more):
    return {"doc_id": doc_id, "doc": doc, "target": target, "resps": [[response]], **more}


@pytest.mark.parametrize(
    ("options", "prompt"),
    [
        ({"option_A": "Oslo", "option_B": "Rome"}, ""),
        ({"choice1": "Oslo", "choice2": "Rome"}, ""),
        ({"choices": {"label": ["A", "B"], "text": ["Oslo", "Rome"]}}, ""),
        ({}, "Colder?\nA. ice\nB. tea\nC. soup\nAnswer: A\n\nWarmer?\nA. Oslo\nB. Rome<|im_end|>\n"),
    ],
)
def test_lm_evals_options_are_read_from_its_doc_or_prompt(run, tmp_path, options, prompt):
    row = lm_eval(0, {"question": "Warmer?", **options}, "That is Rome.", arguments={"gen_args_0": {"arg_0": prompt}})
    assert run(outputs=write_jsonl(tmp_path / "log.jsonl", [row]))["accuracy"]["value"] == 1


def test_options_are_read_from_the_question(run, outputs):
    row = {"question": "Warmer?\n(A) Oslo\n(B) Rome", "answer": "b", "response": "That is Rome."}
    assert run(outputs=outputs(row))["accuracy"]["value"] == 1


def test_lm_evals_docs_are_its_questions_and_its_filters_add_no_samples(run, tmp_path):
    docs = [{"question": "How many?", "passage": passage} for passage in ("Two cats.", "Two dogs.", "Six hens.")]
    rows = [
        lm_eval(number, doc, reply, "6" if number == 2 else "2", filter=name)
        for reply, filters in (("It is 2.", ["strict", "flexible"]), ("It is 6.", ["none"]))
        for name in filters
        for number, doc in enumerate(docs)
    ]
    metrics = run(outputs=write_jsonl(tmp_path / "log.jsonl", rows))
    assert (metrics["questions"], metrics["responses"], metrics["outcomes"]["right"]) == (3, 6, 3)


@pytest.mark.parametrize(("finish", "outcome"), [("stop", "right"), ("length", "cut_off"), (None, "cut_off")])
def test_an_unclosed_thinking_counts_only_if_the_model_stopped_on_its_answer(run, outputs, finish, outcome):
    row = {"response": "<think>\nOne and one.\n\nSo the answer is 2.", "finish_reason": finish}
    assert run(outputs=outputs(row))["outcomes"][outcome] == 1


@pytest.mark.parametrize(("unread", "is_doubted"), [(2, False), (5, True)])
@pytest.mark.parametrize("name", ["mine", "gpqa"])
def test_an_accuracy_with_many_unread_responses_says_so(settings_with, outputs, trial, name, unread, is_doubted):
    rows = [{"response": "It is as many as a bicycle has wheels."}] * unread + [{"response": "2"}] * 20
    cut_off = [{"response": "Let me see", "finish_reason": "length"}] * 100
    with collecting(notes := []):
        evaluate(settings_with(outputs=f"{name}={outputs(*rows, *cut_off)}"), None, trial)
    [table] = evaluation_tables.evaluate(summarise([trial]))[:1]
    assert any("at least" in str(cell) for column in table.columns for cell in column.cells) == is_doubted
    assert any("evaluate.columns" in text for text in notes) == is_doubted
    assert any("bicycle" in text for text in notes) == (is_doubted and name != "gpqa")


def test_a_changed_file_is_evaluated_again(run, outputs, settings_with, trial):
    run(outputs=(file := outputs({"response": "2"})))
    assert is_evaluated(settings_with(outputs=file), None, trial)
    assert not is_evaluated(settings_with(outputs=outputs({"response": "3"})), None, trial)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"response": "2"}, {"response": "2", "answer": None}], "line 2.*no gold answer"),
        ([{"response": "2"}, {"response": "2", "answer": 3}], "line 2.*another answer"),
        ([{"response": "2", "token_logprobs": [0.9]}], "not a list of log-probabilities"),
        ([{"reasoning": "The gold answer is no response."}], "needs a `question`, a `response`"),
        ([{"text": "2"}], "needs a `question`, a `response` and a gold `answer`"),
    ],
)
def test_a_bad_file_names_its_fault(run, outputs, rows, message):
    with pytest.raises(CasekitError, match=message):
        run(outputs=outputs(*rows))


@pytest.mark.parametrize(("name", "unfinished"), [("r1", 4), ("qwq", 9)])
def test_real_thinking_that_never_closed_is_cut_off(run, real_data, name, unfinished):
    outcomes = run(outputs=str(real_data / "traces" / f"{name}_aime24.jsonl"))["outcomes"]
    assert (outcomes["cut_off"], outcomes["unparseable"]) == (unfinished, 0)


@pytest.mark.parametrize(
    "row",
    [
        {"response": "<think></think>"},
        {"Response": float("nan")},
        {"messages": [{"role": "user", "content": "Two?"}, {"role": "assistant", "content": None}]},
    ],
)
def test_an_empty_response_of_any_shape_is_a_result(run, outputs, row):
    assert run(outputs=outputs(row))["outcomes"]["unparseable"] == 1


def test_a_spreadsheet_gives_the_same_results(run, tmp_path, trial):
    lines = [
        "Question;Response;Answer;Choices;Finish Reason;Token Logprobs",
        "Where?;The answer is Rome.;b;['Oslo', 'Rome'];stop;[0, -1]",
        "Two?;We have 2;2;;MAX_TOKENS;[0]",
        "Three?;3;3;;;[0]",
    ]
    (tmp_path / "made.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    outcomes = run(outputs=str(tmp_path / "made.csv"))["outcomes"]
    assert outcomes == {"right": 2, "wrong": 0, "cut_off": 1, "unparseable": 0}
    assert sorted(read_table(trial.samples)["confidence"].to_pylist()) == pytest.approx([math.exp(-1), 1, 1])


@pytest.mark.parametrize("gold", ["gt", "target"])
def test_a_models_own_answer_is_not_taken_for_the_gold(run, outputs, gold):
    assert run(outputs=outputs({"Response": 2, gold: 3}))["outcomes"]["wrong"] == 1


def test_responses_under_two_names_are_not_counted_as_missing(run, outputs):
    with pytest.raises(CasekitError, match="'response' in some rows and under 'output' in others"):
        run(outputs=outputs({"response": "2"}, {"output": "2"}))


def test_listed_generations_are_graded_and_the_reference_is_not(run, outputs):
    generations = [r"<think>Hm.</think>\boxed{3}", r"<think>Hm.</think>\boxed{2}", "We have 2"]
    row = {"solution": r"One and one make two, so it is \boxed{2}.", "generations": generations}
    metrics = run(outputs=outputs(row | {"finish_reasons": ["stop", "stop", "length"]}))
    assert (metrics["questions"], metrics["outcomes"]) == (1, {"right": 1, "wrong": 1, "cut_off": 1, "unparseable": 0})


def test_the_choices_of_a_batch_are_samples(run, outputs):
    choices = [
        {"message": {"role": "assistant", "content": "So 2"}, "finish_reason": end} for end in ("stop", "length")
    ]
    rows = [{"response": {"body": {"choices": choices}}}, {"response": None, "error": {"code": "expired"}}]
    assert run(outputs=outputs(*rows))["outcomes"] == {"right": 1, "wrong": 0, "cut_off": 1, "unparseable": 1}


def test_a_solution_that_may_be_the_reference_is_graded_only_when_named(run, outputs):
    file = outputs({"solution": r"One and one make two, so it is \boxed{2}."})
    with pytest.raises(CasekitError, match=r"evaluate\.columns\.response=solution"):
        run(outputs=file)
    assert run(outputs=file, columns={"response": "solution"})["accuracy"]["value"] == 1


def test_an_echoed_prompt_answer_tags_and_training_marks_change_no_grade(run, outputs):
    echo = "<|im_start|>user\nTwo?<|im_end|>\n<|im_start|>assistant\n"
    rows = [
        {"response": f"{echo}It is 2.<|im_end|>"},
        {"response": "<think>Hm.</think><answer>1 and 1 make 2.</answer>"},
        {"response": {"role": "assistant", "content": "2", "weight": 0}, "label": False},
    ]
    assert run(outputs=outputs(*rows))["outcomes"]["right"] == 3


def test_an_answer_forced_inside_the_thinking_is_graded_if_the_response_ended(run, outputs):
    forced = "<think>One and one.\nFinal Answer: It is \\boxed{2}."
    rows = [{"response": forced, "finish_reason": end} for end in ("stop", "length")]
    metrics = run(outputs=outputs(*rows, {"response": "<think>I give up.", "finish_reason": "stop"}))
    assert metrics["outcomes"] == {"right": 1, "wrong": 0, "cut_off": 2, "unparseable": 0}


def test_plain_solutions_beside_thinking_that_the_prompt_opened_are_not_counted_as_cut_off(run, outputs):
    rows = [{"response": text} for text in ("We add one and one.</think>2", "It is 2.")] * 3
    with pytest.raises(CasekitError, match="finish_reason"):
        run(outputs=outputs(*rows))
    assert run(outputs=outputs(*(row | {"finish_reason": "stop"} for row in rows)))["outcomes"]["right"] == 6


@pytest.mark.parametrize(
    "response",
    [
        {"role": "assistant", "content": [{"type": "text", "text": "So 2"}], "stop_reason": "max_tokens"},
        {
            "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So 2"}]}],
            "incomplete_details": {"reason": "max_output_tokens"},
        },
    ],
)
def test_an_apis_reply_says_that_it_ran_out_of_tokens(run, outputs, response):
    assert run(outputs=outputs({"response": response}))["outcomes"]["cut_off"] == 1


def test_columns_and_delimiters_may_be_given(run, outputs):
    file = outputs({"solution": r"One and one make two, so it is \boxed{2}.", "r1": r"<plan>\boxed{3}</plan>It is 2."})
    with pytest.raises(CasekitError, match=r"'r1' could be the response.*evaluate\.columns\.response=r1"):
        run(outputs=file)
    assert run(outputs=file, columns={"response": "r1"})["accuracy"]["value"] == 0
    assert run(outputs=file, columns={"response": "r1"}, delimiters="<plan>,</plan>")["accuracy"]["value"] == 1


def test_math_verify_grades_the_whole_response_and_differences_are_counted(settings_with, outputs, trial):
    replies = [r"\boxed{2}", r"\boxed{3}", r"<think>Maybe \boxed{2}, but", r"\boxed{2}. A wrong answer is \boxed{3}."]
    file = outputs(*({"response": reply} for reply in replies))
    verdicts = {}
    for grader in ("casekit", "math_verify"):
        record = evaluate(settings_with(outputs=file, grader=grader), None, trial)
        verdicts[record.settings["grader"]] = [
            each == "right" for each in read_table(trial.samples)["outcome"].to_pylist()
        ]
    assert verdicts["casekit"] == [True, False, False, True]
    assert verdicts["math_verify"] == [
        math_verify.verify(math_verify.parse("$2$"), math_verify.parse(r)) for r in replies
    ]
    assert summarise([trial])["arms"]["default"]["benchmarks"]["made"]["graders_differ"] == 2
    assert not is_evaluated(settings_with(outputs=file), None, trial)


def test_responses_whose_rows_name_gpqa_are_gated(settings_with, trial, outputs):
    settings = settings_with(outputs=outputs({"response": "2", "source": "gpqa"}))
    assert len(evaluate(settings, None, trial).gated) == 1


def test_a_files_own_name_gates_it_under_another(settings_with, trial, tmp_path):
    file = write_jsonl(tmp_path / "samples_gpqa.jsonl", [{"question": "Q?", "answer": 2, "response": "2"}])
    assert evaluate(settings_with(outputs=f"science={file}"), None, trial).gated == ["science"]
