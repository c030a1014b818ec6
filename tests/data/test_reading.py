import csv
import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import casekit
from casekit import CasekitError, read_traces
from casekit.data.cells import MAX_CHARACTERS
from casekit.data.fields import MAX_STEPS
from casekit.data.memory import as_location
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.data.steps import steps_of
from casekit.data.trace import BadRow, Trace
from tests.conftest import ROOT

Q, T, A = "1 + 2?", "Add them.", "One and two make three, so it is \\boxed{3}."
TAGGED = f"<think>\n{T}\n</think>\n\n{A}"
USER, ASSISTANT = {"role": "user", "content": Q}, {"role": "assistant", "content": TAGGED}
S1K_1_1 = {
    "question": Q,
    "solution": "3",
    "gemini_thinking_trajectory": "G thinks.",
    "gemini_attempt": "G writes.",
    "deepseek_thinking_trajectory": T,
    "deepseek_attempt": A,
}
SHAPES = {
    "s1K": {"question": Q, "solution": "3", "thinking_trajectories": [T], "attempt": A},
    "s1K-1.1": S1K_1_1,
    "response": {"question": Q, "response": TAGGED, "answer": 3},
    "other case": {"Problem": Q, "Response": TAGGED, "Correct Answer": 3},
    "completion": {"prompt": Q, "completion": TAGGED, "ground_truth": "3"},
    "completion as turns": {"prompt": [USER], "completion": [ASSISTANT], "answer": "3"},
    "messages": {"messages": [USER, ASSISTANT], "answer": "3"},
    "messages beside a solution": {"problem": Q, "solution": "x" * 99, "answer": "3", "messages": [USER, ASSISTANT]},
    "sharegpt": {"conversations": [{"from": "human", "value": Q}, {"from": "gpt", "value": TAGGED}], "gold": "3"},
    "reasoning_content": {"messages": [USER, {**ASSISTANT, "content": A, "reasoning_content": T}], "gold": "3"},
    "parts": {
        "messages": [
            {**USER, "content": [{"type": "text", "text": Q}]},
            {**ASSISTANT, "content": [{"type": "thinking", "thinking": T}, {"type": "text", "text": A}]},
        ],
        "gold": "3",
    },
    "reasoning column": {"question": Q, "reasoning": T, "output": A, "answer": "3"},
    "reasoning column with its tags": {"question": Q, "reasoning": f"<think>{T}</think>\n", "output": A, "gt": 3},
    "reasoning twice": {"question": Q, "reasoning": T, "output": TAGGED, "answerKey": "3"},
    "indented turns": {"prompt": json.dumps([USER], indent=2), "completion": TAGGED, "answer": "3"},
    "worked solution": {"problem": Q, "solution": TAGGED, "answer": "3"},
    "worked answer": {"question": Q, "answer": TAGGED, "solution": "3"},
    "known names that hold counts": {"question": Q, "response": TAGGED, "gold": 3, "attempt": 1, "steps": 4},
}


def source(path, **keys):
    return TraceSource(DataSettings(path=path, **keys))


def only(path, **keys):
    [trace] = read_traces(path, **keys)
    return trace


@pytest.mark.parametrize("row", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_known_shapes_need_no_mapping(tmp_path, jsonl, row, suffix):
    jsonl([row])
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "rows.parquet")
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    trace = only(tmp_path / f"rows.{suffix}")
    assert (trace.question, trace.thinking, trace.attempt) == (Q, T, A)
    assert trace.gold == "3"


@pytest.mark.parametrize("columns", [{"thinking": "gemini_thinking_trajectory"}, {"attempt": "gemini_attempt"}])
def test_naming_one_part_of_a_models_response_brings_the_other(jsonl, columns):
    trace = only(jsonl([S1K_1_1]), columns=columns)
    assert (trace.thinking, trace.attempt) == ("G thinks.", "G writes.")


def test_columns_map_and_unmap(jsonl):
    path = jsonl([{"ask": Q, "reply": TAGGED, "response": "another", "answer": "3"}])
    trace = only(path, columns={"question": "ask", "response": "reply", "gold": None})
    assert trace == Trace("0", Q, T, A, columns={"response": "another", "answer": "3"})
    with pytest.raises(CasekitError, match=r"ask, reply.*data\.columns\.question"):
        only(path)
    with pytest.raises(CasekitError, match="Did you mean 'reply'"):
        only(path, columns={"response": "replay"})


def test_bare_answers_are_not_taken_for_responses(jsonl):
    with pytest.raises(CasekitError, match="no column known to hold the response"):
        only(jsonl([{"question": Q, "answer": "3"}]))
    assert only(jsonl([{"question": Q, "reasoning": T, "answer": "3"}])) == Trace("0", Q, T, "3", "3")


def test_system_turns_and_alpaca_inputs_are_kept(jsonl):
    assert only(jsonl([{"messages": [{"role": "system", "content": "S"}, USER, ASSISTANT]}])).system == "S"
    assert only(jsonl([{"instruction": "Add.", "input": Q, "output": A}])).question == f"Add.\n\n{Q}"


def test_gold_answers_are_text(jsonl):
    golds = ["025", [25], 25.0, 100.0, 1e-5, 0, "NA", "", None, float("nan")]
    traces = read_traces(jsonl([{"question": Q, "response": A, "answer": gold} for gold in golds]))
    assert [trace.gold for trace in traces] == ["025", "25", "25", "100", "0.00001", "0", "NA", None, None, None]


def test_ready_steps_keep_their_boundaries(jsonl):
    trace = only(jsonl([{"question": Q, "steps": ["So:", "a\n\nb", ["c", "d"]]}]))
    assert steps_of(trace, "both").all == ["So:\n\n", "a\n\nb\n\n", "c\nd"]
    assert trace.attempt == "".join(trace.steps)
    assert only(jsonl([{"question": Q, "response": "a. b.", "steps": ["a. ", "b."]}])).steps == ("a. ", "b.")


def test_ids_are_unique_and_the_same_by_either_route(jsonl):
    ids = ["a", "a", "a#1", None, 3, 0]
    traces = source(jsonl([{"id": name, "question": Q, "response": A} for name in ids]))
    assert [trace.id for trace in traces] == ["a", "a#1", "a#1#2", "3", "3#4", "0"]
    assert traces.take([4, 1]) == [list(traces)[4], list(traces)[1]]


def test_the_file_decides_whether_text_without_tags_is_unfinished_thinking(jsonl):
    def first(others, **keys):
        trace = next(read_traces(jsonl([{"question": Q, "response": text} for text in [T, *others]]), **keys))
        return trace.thinking, trace.attempt

    unopened = f"{T}</think>{A}"
    assert first([unopened]) == first([unopened], limit=1) == first([A], starts_in_thinking=True) == (T, "")
    assert first([unopened, A]) == first([TAGGED]) == first([unopened], starts_in_thinking=False) == ("", T)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": " ", "response": A}, "question is empty"),
        ({"question": Q, "response": "<think></think>"}, "response is empty"),
        ({"question": Q, "response": [A, A]}, "list of 2"),
        ({"question": Q, "response": {"words": A}}, "not text"),
        ({"question": Q, "response": A, "steps": ["Plan."]}, "not the response's text"),
        ({"question": Q, "response": TAGGED, "reasoning": "The grader's."}, "another beside them"),
        ({"messages": [ASSISTANT, ASSISTANT]}, "question is empty"),
        ({"messages": [USER, {"role": "tool", "content": "3"}]}, "no assistant's turn"),
        ({"messages": [{**USER, "content": [{"type": "image_url"}]}, ASSISTANT]}, "image_url"),
        ({"question": Q, "response": "x" * MAX_CHARACTERS}, "characters, and the limit"),
        ({"question": Q, "response": "x\n" * (MAX_STEPS + 1)}, "steps, and the limit"),
        ([1], "not a JSON object"),
    ],
)
def test_a_bad_row_is_set_aside_with_its_place_and_cause(jsonl, row, message):
    good = {"question": Q, "response": A}
    path = jsonl([good, row, good])
    assert [type(trace) for trace in source(path)] == [Trace, BadRow, Trace]
    with pytest.raises(CasekitError, match=rf"rows\.jsonl, line 2: .*{message}"):
        list(read_traces(path))


def test_nan_is_a_missing_value_and_leaves_its_columns_type(jsonl):
    gaps = dict.fromkeys(["steps", "system", "level"], float("nan"))
    traces = source(jsonl([{"question": Q, "response": A, **gaps}, {"question": Q, "response": A, "level": [1]}]))
    assert list(traces) == [
        Trace("0", Q, "", A, columns={"level": None}),
        Trace("1", Q, "", A, columns={"level": [1]}),
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("other", ["Answer", "solution"])
def test_joined_files_that_name_a_field_differently_are_refused(tmp_path, jsonl, suffix, other):
    for file, gold in (("a", "answer"), ("b", other)):
        jsonl(rows := [{"question": Q, "response": A, gold: "3"}], f"{file}.jsonl")
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{file}.parquet")
    with pytest.raises(CasekitError, match=f"the gold under 'answer' in some rows and under '{other}' in others"):
        source(tmp_path / f"*.{suffix}")


def test_how_the_columns_were_matched_is_said_once(jsonl, caplog):
    caplog.set_level("INFO", "casekit")
    source(jsonl([{"question": Q, "response": A}], "plain.jsonl"))
    path = jsonl([{"Problem": Q, "response": f"{T}</think>{A}", "answer": "3", "level": 1}])
    for _ in range(2):
        source(path)
    assert caplog.messages == [
        f"Reading {path}, with the response from 'response', question from 'Problem', reference answer from 'answer'. "
        "Other columns: level. A response without tags is read as thinking that never ended."
    ]


def test_a_path_may_start_at_home_and_hold_spaces(jsonl, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    jsonl([{"question": Q, "response": A}], "my 数据/a b.jsonl")
    assert {only(f"~/my 数据{rest}").attempt for rest in ("", "/*.jsonl", "/a b.jsonl")} == {A}


def test_other_columns_fit_their_schema_and_hold_no_response(jsonl):
    base = {"question": Q, "response": ASSISTANT["content"], "messages": [USER, ASSISTANT]}
    traces = source(jsonl([base | {"error": 2, "meta": {"a": 1}}, base | {"error": "N/A", "meta": {"b": "x"}}]))
    assert pa.Table.from_pylist([trace.columns for trace in traces], traces.columns_schema).to_pylist() == [
        {"error": "2", "meta": {"a": 1, "b": None}},
        {"error": "N/A", "meta": {"a": None, "b": "x"}},
    ]


def test_a_curated_row_reads_back_byte_for_byte(tmp_path):
    others = {"masked_thinking": [[0, 2]], "source_id": 7, "answer": "other", "steps": ["A plan."]}
    first = Trace("a#1", f" {Q}\r\n", f"\n{T} </think> \n\n", "<think> is a tag\n", "025", "S", columns=others)
    traces = [first, replace(first, id="b", thinking="", gold=None, system=None), replace(first, id="c", attempt="")]
    fields = ("id", "question", "thinking", "attempt", "gold", "system")
    rows = [
        {name: getattr(trace, name) for name in fields} | {"messages": [USER, ASSISTANT]} | others for trace in traces
    ]
    (tmp_path / "data").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "data/train-00000.parquet")
    assert list(read_traces(tmp_path)) == traces


def test_the_version_follows_the_content_and_the_way_it_is_read(jsonl):
    path = jsonl([S1K_1_1] * 2)
    ways = [{}, {"limit": 1}, {"columns": {"attempt": "gemini_attempt"}}]
    versions = [source(path, **keys).version for keys in ways]
    assert source(path, part="attempt").version == versions[0]
    assert len({*versions, source(jsonl([S1K_1_1 | {"solution": "4"}] * 2)).version}) == 4


def test_the_quickstart_traces_have_the_defects_that_they_say_are_planted():
    file = ROOT / "recipes/data/quickstart_traces.jsonl"
    planted = [trace.columns["planted"] for trace in read_traces(file)]
    found = [row["defects"] for row in casekit.inspect(str(file)).rows]
    assert found == [[] if each in (None, "stray step") else [each] for each in planted]


@pytest.mark.parametrize(
    ("name", "rows", "with_thinking", "unfinished"),
    [
        ("traces/s1_pool_sample", 56, 56, 0),
        ("traces/r1_aime24", 30, 30, 4),
        ("traces/qwq_aime24", 30, 30, 9),
        ("traces/r1_theoremqa", 65, 65, 1),
        ("traces/skyt1_math500", 500, 290, 94),
        ("graded/gpt3_gsm8k", 1319, 0, 0),
        ("graded/math_8_samples", 800, 0, 0),
        ("graded/qwen14b_math500", 500, 0, 0),
        ("labelled/mr_math_invalid", 159, 0, 0),
    ],
)
def test_real_files(real_data, name, rows, with_thinking, unfinished):
    traces = list(read_traces(real_data / f"{name}.jsonl"))
    assert len({trace.id for trace in traces}) == rows
    assert sum(bool(trace.thinking) for trace in traces) == with_thinking
    assert sum(not trace.attempt for trace in traces) == unfinished


def test_a_source_that_is_told_how_to_read_has_another_version_than_one_that_guesses():
    rows = [{"question": f"{n}?", "response": "Hm.</think>4" if n else "4", "finish_reason": "stop"} for n in range(10)]
    guessed, told = (TraceSource(DataSettings(path=as_location(rows), starts_in_thinking=it)) for it in (None, True))
    assert list(guessed) != list(told) and guessed.version != told.version


@pytest.mark.parametrize(
    ("row", "question"),
    [
        ({"Body": "Ann has 3 pens"}, "Ann has 3 pens. Which?"),
        ({"options": ["A)cod", "B)bat"]}, "Which?\n\nA) cod\nB) bat"),
        ({"question": "Which? (A) cod (B) bat", "choices": ["cod", "bat"]}, "Which? (A) cod (B) bat"),
        ({"options": {"top_k": 4, "seed": 2}, "answer": "B"}, "Which?"),
        ({"choices": {"text": ["cod", "bat"], "label": ["1", "2"]}}, "Which?\n\nA) cod\nB) bat"),
        ({"question": "Which?\n1. cod\n2. bat", "choices": ["cod", "bat"]}, "Which?\n1. cod\n2. bat"),
        ({"question": "Which?\nA. cod\nB. bat", "choices": ["A", "B"]}, "Which?\nA. cod\nB. bat"),
        ({"question": "哪个？A．火星B．木星", "options": ["A．火星", "B．木星"]}, "哪个？A．火星B．木星"),
        ({"question": "A: 30, B: 12?", "choices": ["12", "30"]}, "A: 30, B: 12?\n\nA) 12\nB) 30"),
        ({"A": "One response.", "B": "Another."}, "Which?"),
        ({"body": "[1, 2]"}, "[1, 2]. Which?"),
        ({"choices": [{"text": "So."}, {"text": "No."}]}, "Which?"),
        ({"body": '{"model": "m"}'}, "Which?"),
    ],
)
def test_a_question_is_read_whole_and_only_once(row, question):
    [trace] = read_traces([{"question": "Which?", "response": "B.", **row}])
    assert trace.question == question == next(read_traces([trace])).question


def test_a_column_that_is_read_as_another_field_is_no_story():
    [trace] = read_traces([{"title": "How?", "body": "Like so."}], columns={"question": "title", "response": "body"})
    assert trace.question == "How?"
