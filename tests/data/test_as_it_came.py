"""With no strategy and no key, a kept row is what its model wrote, and a guess never drops many."""

import json

import pytest

import casekit
from casekit import CasekitError, read_traces
from casekit.data.mixture import PoolSettings, open_traces
from casekit.data.trace import Trace

Q, T, A = "What is 6 * 7?", "Six sevens make 42.", "It is \\boxed{42}."
TAGGED = f"<think>\n{T}\n</think>\n\n{A}"
USER, ASSISTANT = {"role": "user", "content": Q}, {"role": "assistant", "content": TAGGED}
GOOD = {"question": Q, "response": TAGGED}


def kept(rows, **keys):
    return casekit.curate(rows, strategy="none", **keys).dataset.to_list()


def usable(path, **keys):
    return [row for row in open_traces(PoolSettings(path=path, **keys)) if isinstance(row, Trace)]


@pytest.mark.parametrize("write_up", ["<answer>42</answer>", "<output>\n42\n</output>"])
def test_answer_tags_stay(write_up):
    [row] = kept([{"question": Q, "response": f"<think>\n{T}\n</think>\n\n{write_up}"}])
    assert row["messages"][-1]["content"] == f"<think>\n{T}\n</think>\n\n{write_up}"


@pytest.mark.parametrize(
    ("echo", "system"),
    [
        ("<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", "S"),
        ("<|endoftext|><|endoftext|><|im_start|>user\n{} Be brief.<|im_end|>\n<|im_start|>assistant\n", None),
        ("<｜begin▁of▁sentence｜>S<｜User｜>{}<｜Assistant｜>", "S"),
        ("<|user|>1 + 1?<|end|><|assistant|>2<|end|><|user|>{}<|end|><|assistant|>", None),
        ("<s>[INST] {} [/INST]", None),
        ("system\nS\nuser\n{}\nassistant\n", "S"),
        ("user\n{}\nmodel\n", None),
    ],
)
def test_an_echoed_prompt_is_no_part_of_the_response(echo, system):
    traces = read_traces([{"prompt": Q, "output": echo.format(Q) + reply} for reply in (TAGGED, A)])
    assert [(t.system, t.question, t.thinking, t.attempt) for t in traces] == [(system, Q, T, A), (system, Q, "", A)]


def test_a_bare_question_is_an_echo_only_before_the_thinking():
    traces = read_traces([{"prompt": Q, "output": f"{Q}\n{reply}"} for reply in (TAGGED, A)])
    assert [(trace.thinking, trace.attempt) for trace in traces] == [(T, A), ("", f"{Q}\n{A}")]


ENDINGS = {
    "OpenAI chat": (lambda end: {"response": {"choices": [{"message": ASSISTANT, "finish_reason": end}]}}, "length"),
    "OpenAI's filter": (lambda end: {"finish_reason": end}, "content_filter"),
    "OpenAI Responses": (lambda end: {"incomplete_details": {"reason": end}}, "max_output_tokens"),
    "Anthropic": (lambda end: {"response": ASSISTANT | {"stop_reason": end}}, "max_tokens"),
    "Gemini": (lambda end: {"finishReason": end}, "MAX_TOKENS"),
    "Gemini's enum": (lambda end: {"finish_reason": f"FinishReason.{end}"}, "RECITATION"),
    "vLLM": (lambda end: {"finish_reason": end, "stop_reason": 151645}, "abort"),
    "SGLang": (lambda end: {"meta_info": {"finish_reason": {"type": end}}}, "length"),
    "Ollama": (lambda end: {"done_reason": end}, "length"),
    "Bedrock": (lambda end: {"stopReason": end}, "model_context_window_exceeded"),
    "TGI": (lambda end: {"details": {"finish_reason": end}}, "length"),
    "a flag": (lambda end: {"truncated": end != "stop"}, "length"),
    "a spreadsheet's flag": (lambda end: {"Is Truncated": str(end != "stop").upper()}, "length"),
}


@pytest.mark.parametrize(("columns", "spelling"), ENDINGS.values(), ids=ENDINGS)
def test_curation_and_evaluation_agree_on_what_was_cut_off(jsonl, tmp_path, columns, spelling):
    path = jsonl([GOOD | {"id": end, "answer": 42} | columns(end) for end in (spelling, "stop")])
    assert [row["id"] for row in kept(path)] == ["stop"]
    run = casekit.run(None, {"evaluate": {"outputs": str(path), "case": False}, "output_dir": tmp_path / "out"})
    [metrics] = run.summary["arms"]["default"]["benchmarks"].values()
    assert metrics["truncated"] == 1


def test_another_models_finish_reason_cuts_nothing_off():
    assert len(kept([GOOD | {"grader": {"finish_reason": "length"}}])) == 1


@pytest.mark.parametrize(
    ("opener", "rest", "finish", "is_split"),
    [
        ("<|im_start|>think\n", "", None, True),
        ("<|im_start|>think\n", "", "length", False),
        ("<|im_start|>think\n", " But wait, the", None, False),
        ("<|im_start|>think\n", " Let me check." * 999, None, False),
        ("<think>", "", "stop", True),
        ("<think>", "", None, False),
    ],
    ids=range(6),
)
def test_a_forced_answer_is_the_write_up_unless_it_was_cut_off(opener, rest, finish, is_split):
    forced = f"Final Answer: {A}{rest}"
    [trace] = read_traces([{"question": Q, "response": f"{opener}{T}\n{forced}", "finish_reason": finish}])
    assert (trace.thinking, trace.attempt) == ((T, forced) if is_split else (f"{T}\n{forced}", ""))


def test_thinking_that_ends_without_a_write_up_is_dropped():
    assert len(kept([GOOD, GOOD | {"response": "<think>I give up.", "finish_reason": "stop"}])) == 1


@pytest.mark.parametrize(("key", "on", "off"), [("weight", 1, 0), ("loss", True, False), ("train", None, False)])
def test_a_turn_that_is_marked_is_not_trained(jsonl, key, on, off):
    rows = [{"messages": [USER | {key: off}, ASSISTANT | {key: mark}]} for mark in (off, on)]
    assert [row["id"] for row in kept(rows)] == [trace.id for trace in usable(jsonl(rows))] == ["1"]


def test_an_undesirable_response_is_not_trained_unless_its_label_means_something_else(jsonl):
    path = jsonl([GOOD | {"label": label} for label in (False, True)])
    assert [trace.id for trace in usable(path)] == ["1"]
    assert len(usable(path, columns={"label": None})) == len(list(read_traces(path))) == 2
    assert len(usable(jsonl([GOOD | {"label": label} for label in (0, 1, 2)]))) == 3


@pytest.mark.parametrize(("closed", "untagged", "text"), [(21, 15, A), (250, 50, A), (9, 21, T * 9)], ids=range(3))
def test_a_doubtful_guess_about_untagged_responses_stops_until_a_key_settles_it(jsonl, closed, untagged, text):
    responses = [f"{T * 3}</think>{A}"] * closed + [text] * untagged
    path = jsonl([{"question": Q, "response": response} for response in responses])
    with pytest.raises(CasekitError, match=r"data\.starts_in_thinking"):
        kept(path)
    assert usable(path, starts_in_thinking=False)[-1].attempt == text
    assert usable(path, starts_in_thinking=True)[-1].thinking == text


def test_untagged_responses_as_long_as_a_limit_are_cut_off_with_no_key():
    assert len(kept([{"question": Q, "response": text} for text in [f"{T}</think>{A}"] * 21 + [T * 9] * 9])) == 21


def test_a_source_of_mostly_bad_rows_stops_until_a_key_allows_it(jsonl):
    path = jsonl([GOOD] * 2 + [GOOD | {"response": ""}] * 198)
    with pytest.raises(CasekitError, match=r"(?s)198 of 200.*line 3.*data\.max_unusable_fraction"):
        kept(path)
    assert len(usable(path, max_unusable_fraction=1)) == 2
    assert len(usable(None, sources={"one": {"path": str(path)}}, max_unusable_fraction=1)) == 2


def test_a_source_of_mostly_cut_off_rows_stops_until_a_key_allows_it(jsonl, tmp_path):
    path = jsonl([GOOD] + [GOOD | {"response": "<think>Six"}] * 4)
    with pytest.raises(CasekitError, match=r"(?s)curate\.keep_cut_off.*data\.max_unusable_fraction"):
        kept(path)
    assert len(kept(path, keep_cut_off=True)) == 5
    keys = [f"data.path={path}", "data.max_unusable_fraction=1", "curate.strategy=none", f"output_dir={tmp_path}/out"]
    assert len(casekit.run(None, keys).datasets["default"]) == 1


@pytest.mark.parametrize("form", ["[{}]", '{{"a": {}}}'])
def test_a_column_nested_up_to_the_limit_is_carried(jsonl, form):
    text = "7"
    for _ in range(199):
        text = form.format(text)
    [row] = kept(jsonl([GOOD | {"deep": json.loads(text)}]))
    assert json.dumps(row["deep"]).replace("\\", "").replace('"', "") == text.replace('"', "")


@pytest.mark.parametrize(("name", "rows"), [("s1_32b_en", 120), ("s1_32b_zh", 60), ("s1_3b_en", 109), ("s1_7b_ja", 92)])
def test_real_outputs_keep_their_reply_and_none_of_their_prompt(real_data, name, rows):
    path = real_data / f"piles/{name}.jsonl"
    raw = [json.loads(line)["output"] for line in path.read_text(encoding="utf-8").splitlines()]
    curated = kept(path)
    assert len(curated) == rows
    for row in curated:
        reply = raw[int(row["id"])].partition("<|im_start|>think")[2].replace("<|im_start|>answer", "")
        assert "".join((row["thinking"] + row["attempt"]).split()) == "".join(reply.split())


@pytest.mark.parametrize(
    ("ending", "is_whole"),
    [
        ("\\boxed{18}ドル", True),
        ("18", True),
        ("उत्तर अठारह है।", True),
        ("First we add the", False),
        ("\\boxed{1", False),
    ],
)
def test_a_forced_answer_is_whole_in_any_language(ending, is_whole):
    [trace] = read_traces([{"question": "How many?", "response": f"<|im_start|>think\nHm.\nFinal Answer: {ending}"}])
    assert bool(trace.attempt) == is_whole
