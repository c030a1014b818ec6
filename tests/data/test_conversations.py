"""Conversations of every form are read whole, and come out as they went in."""

import json

import pandas
import pyarrow as pa
import pytest
from datasets import Dataset, load_dataset
from hypothesis import given
from hypothesis import strategies as st
from pandas.io.json import ujson_loads

import casekit
from casekit import read_traces
from casekit.data.turns import read_turns
from casekit.data.values import encode_json
from tests.support.conversations import STOCK, TOOLS, blundering, call, calling, result, with_text_arguments
from tests.support.scripted import write_rows

ASKED = {"role": "user", "content": "How many gears and cogs?"}
GEARS, COGS = {"item": "gears"}, {"item": "cogs"}
CALLS = [{"name": "stock", "arguments": each} for each in (GEARS, COGS)]
OPENAI = [
    ASKED,
    calling(call("a", GEARS), call("b", COGS), thinking="Look up both."),
    result("a", "5"),
    result("b", "7"),
    {"role": "assistant", "content": "Twelve."},
]
ITEMS = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look up both."}]},
    *(
        {"type": "function_call", "call_id": n, "name": "stock", "arguments": json.dumps(a)}
        for n, a in zip("ab", (GEARS, COGS), strict=True)
    ),
    *({"type": "function_call_output", "call_id": n, "output": text} for n, text in zip("ab", "57", strict=True)),
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Twelve."}]},
]
TAGGED = "\n".join(f"<tool_call>\n{json.dumps(each)}\n</tool_call>" for each in CALLS)
FORMS = {
    "openai": {"messages": OPENAI, "tools": TOOLS},
    "text arguments": with_text_arguments({"messages": OPENAI, "tools": TOOLS}),
    "prompt and completion": {"prompt": OPENAI[:1], "completion": OPENAI[1:], "tools": TOOLS},
    "responses": {
        "responses_create_params": {"input": [ASKED], "tools": [{"type": "function", **STOCK}]},
        "response": {"output": ITEMS},
    },
    "responses, flat": {"input": ASKED["content"], "output": ITEMS, "tools": [{"type": "function", **STOCK}]},
    "sharegpt": {
        "conversations": [
            {"from": "human", "value": ASKED["content"]},
            {"from": "function_call", "value": f"<think>\nLook up both.\n</think>\n\n{json.dumps(CALLS)}"},
            {"from": "observation", "value": "5 7"},
            {"from": "gpt", "value": "Twelve."},
        ],
        "tools": json.dumps([STOCK]),
    },
    "tags": {
        "messages": [
            ASKED,
            {"role": "assistant", "content": f"<think>Look up both.</think>\n{TAGGED}"},
            {"role": "user", "content": "<tool_response>5</tool_response>\n<tool_response>7</tool_response>"},
            OPENAI[-1],
        ],
        "tools": TOOLS,
    },
    "anthropic": {
        "messages": [
            ASKED,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Look up both.", "signature": "x"},
                    *(
                        {"type": "tool_use", "id": n, "name": "stock", "input": a}
                        for n, a in zip("ab", (GEARS, COGS), strict=True)
                    ),
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "5"},
                    {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "7"}]},
                ],
            },
            {"role": "assistant", "content": [{"type": "text", "text": "Twelve."}]},
        ],
        "tools": [{"name": "stock", "description": STOCK["description"], "input_schema": STOCK["parameters"]}],
    },
}


def meaning(trace):
    own = [turn for turn in trace.turns if turn.role == "assistant"]
    results = "".join(turn.text for turn in trace.turns if turn.role == "tool")
    said = [(turn.thinking, [(each.name, each.arguments) for each in turn.calls]) for turn in own]
    return trace.questions, said, "".join(filter(str.isdigit, results)), trace.attempt, list(trace.tools)


EXPECTED = (
    [ASKED["content"]],
    [("Look up both.", [("stock", GEARS), ("stock", COGS)]), ("", [])],
    "57",
    "Twelve.",
    TOOLS,
)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_means_the_same_before_and_after_curation(form):
    [trace] = casekit.read_traces([FORMS[form]])
    assert meaning(trace) == EXPECTED
    assert casekit.inspect([FORMS[form]]).rows["defects"] == [[]]
    [again] = casekit.read_traces(casekit.curate([FORMS[form]], strategy="none").dataset)
    assert (meaning(again), again.messages) == (EXPECTED, trace.messages)
    assert [meaning(each) for each in casekit.read_traces([trace])] == [EXPECTED]


def test_a_csv_file_gives_the_same(tmp_path):
    pandas.DataFrame([FORMS["openai"]]).to_csv(tmp_path / "rows.csv", index=False)
    assert [meaning(each) for each in casekit.read_traces(tmp_path / "rows.csv")] == [EXPECTED]


def varied():
    def row(arguments):
        return {"messages": [ASKED, calling(call("a", arguments)), result("a", "5"), OPENAI[-1]], "tools": TOOLS}

    chat = [ASKED, {"role": "assistant", "content": "<think>Hm.</think>7"}, ASKED, OPENAI[-1] | {"name": "bot"}]
    arguments = [{"size": 1}, {"size": 0.3, "unit": None}, {"deep": {"tiny": 6.674e-05, "whole": 2.0}}, '{"size":1}']
    return [*map(row, arguments), {"messages": chat}, FORMS["tags"], {"messages": [ASKED, OPENAI[-1]]}]


def test_none_gives_back_every_key_and_number_to_every_reader(tmp_path):
    rows, out = varied(), tmp_path / "out"
    done = casekit.curate(write_rows(tmp_path / "rows.jsonl", rows), strategy="none", export="jsonl", output_dir=out)
    [export] = out.rglob("train.jsonl")
    loaded = load_dataset(str(out / "arms/default/dataset"), split="train", cache_dir=tmp_path / "cache")
    for found in (done.dataset, loaded, map(json.loads, export.read_text().splitlines())):
        # As text, since 1 equals 1.0.
        assert [json.dumps([row["messages"], row["tools"]]) for row in found] == [
            json.dumps([row["messages"], row.get("tools")]) for row in rows
        ]


@given(st.floats(-1e6, 1e6), st.integers(0, 8))
def test_a_float_is_the_same_in_both_parsers(number, digits):
    value = {"text": f'" {number}', "number": round(number, digits)}
    assert repr(json.loads(encode_json(value))) == repr(value)
    assert ujson_loads(encode_json(value)) == value


def test_nulls_that_arrow_added_to_a_source_do_not_stay():
    rows = [{"messages": [ASKED, calling(call("a", each))], "tools": TOOLS} for each in (GEARS, {"shelf": "top"})]
    padded = Dataset.from_list(rows)
    assert padded[0]["messages"] != rows[0]["messages"]
    assert casekit.curate(padded, strategy="none").dataset["messages"] == [row["messages"] for row in rows]


def test_turns_that_are_marked_or_in_the_prompt_are_only_context():
    earlier = {"role": "assistant", "content": "A guess."}
    rows = [
        [{"prompt": [ASKED, earlier, ASKED], "completion": OPENAI[-1:]}],
        [{"messages": [ASKED, earlier | {"loss": False}, ASKED, OPENAI[-1]]}],
    ]
    for each in rows:
        [trace] = casekit.read_traces(each)
        assert [message.get("weight") for message in trace.messages] == [None, 0, None, None]


PICTURE = {"type": "image_url", "image_url": {"url": "a.png"}}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"messages": [{"role": "user", "content": [PICTURE]}, *OPENAI[1:]]}, "image_url"),
        ({"messages": [*OPENAI[:2], result("a", [PICTURE]), OPENAI[-1]]}, "image_url"),
        ({"messages": [{"role": "user", "content": "<image> What?"}, *OPENAI[1:]], "images": ["a.png"]}, "images"),
        ({"messages": [ASKED, calling({"function": {}}), OPENAI[-1]]}, "name"),
        ({"messages": [ASKED, {"role": "critic", "content": "No."}, OPENAI[-1]]}, "critic"),
        ({"messages": OPENAI, "tools": [*TOOLS, {"about": "nothing"}]}, "tools"),
        ({"messages": [ASKED, {"role": "assistant", "function_calls": "stock()"}, *OPENAI[2:]]}, "function_calls"),
        ({"messages": [ASKED, OPENAI[-1] | {"weight": 0}, ASKED]}, "trained"),
    ],
)
def test_a_row_that_cannot_be_used_is_skipped_with_its_reason(bad, cause):
    done = casekit.curate([blundering(), bad, blundering("cogs")], strategy="none")
    [decision] = done.decisions
    assert (len(done.dataset), decision["id"], decision["action"]) == (2, "1", "set_aside")
    assert cause in decision["reason"]


def test_the_public_trajectories_are_kept_whole(real_data):
    for file in sorted((real_data / "agents").glob("*.jsonl")):
        rows = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        kept = casekit.curate(file, strategy="none").dataset
        assert len(kept) == len(rows)
        if "messages" in rows[0]:
            assert list(kept["messages"]) == [row["messages"] for row in rows]


def test_a_column_with_empty_fields_deep_in_its_lists_can_be_read_back(tmp_path):
    output = [{"content": [{"text": "a", "logprobs": None}] * 3}, {"content": None, "id": "b"}] * 4
    rows = [blundering(f"part {n}") | {"raw": {"response": {"output": output}}} for n in range(3)]
    casekit.curate(rows, strategy="none", output_dir=tmp_path)
    assert len(list(casekit.read_traces(tmp_path / "arms/default/dataset"))) == 3


@pytest.mark.parametrize("response", [{"choices": [{"message": OPENAI[-1]}]}, OPENAI[-1:], "Twelve."])
def test_a_logged_request_that_ends_in_a_result_keeps_its_response(response):
    [trace] = casekit.read_traces([{"messages": OPENAI[:-1], "tools": TOOLS, "response": response}])
    assert [turn.text for turn in trace.turns if turn.is_trained] == ["Twelve."]


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Translate", "input": "bonjour", "output": "<think>Easy.</think>Hello."},
        {"messages": [ASKED, OPENAI[-1]], "reasoning_content": "Add them."},
        {"question": "Sum?", "steps": ["One.", "Two."], "system": "Be brief."},
    ],
)
def test_tools_change_nothing_else_in_a_single_exchange(row):
    [plain], [with_tools] = (casekit.read_traces([each]) for each in (row, row | {"tools": TOOLS}))
    assert (with_tools.content[:4], list(with_tools.tools)) == (plain.content, TOOLS)


def test_a_table_pads_no_call_however_its_rows_arrive(tmp_path):
    rows = [{"messages": [ASKED, calling(call("a", each))], "tools": TOOLS} for each in (GEARS, {"shelf": "top"})]
    table = Dataset.from_list(rows)
    large = table.data.table.schema.field("messages").type.value_type
    for padded in (
        table.to_pandas(),
        table.data.table.cast(table.data.table.schema.set(0, pa.field("messages", pa.large_list(large)))),
    ):
        assert [trace.messages for trace in casekit.read_traces(padded)] == [row["messages"] for row in rows]


def test_a_plain_chat_stays_whole_without_a_column_of_tools():
    chat = [{"role": "system", "content": "Be brief."}, ASKED, OPENAI[-1], ASKED, OPENAI[-1]]
    traces = list(casekit.read_traces([{"messages": chat, "answer": "12"}]))
    for again in (traces, casekit.curate(traces, strategy="none").dataset.remove_columns("tools")):
        assert [trace.messages for trace in casekit.read_traces(again)] == [chat]


def test_a_result_in_the_assistants_own_text_is_not_its_to_learn():
    text = f"<think>Look.</think>{TAGGED}\n<tool_response>SECRET</tool_response>\n<think>Done.</think>Twelve."
    [trace] = casekit.read_traces([{"messages": [ASKED, {"role": "assistant", "content": text}], "tools": TOOLS}])
    assert [(turn.role, turn.thinking, "SECRET" in turn.text) for turn in trace.turns[1:]] == [
        ("assistant", "Look.", False),
        ("tool", "", True),
        ("assistant", "Done.", False),
    ]


@pytest.mark.parametrize(
    ("reply", "keys"),
    [
        ("Okay, let me add two and", {"starts_in_thinking": True}),
        ("<|im_start|>think\nWe add.\nFinal Answer: The final answer is $\\boxed{4}$", {}),
    ],
)
def test_a_conversations_last_reply_ends_as_a_single_one_does(reply, keys):
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    last = [{"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": reply}]
    alone, after = read_traces([{"messages": last}, {"messages": earlier + last}], **keys)
    assert alone.thinking and (after.thinking, after.attempt) == (alone.thinking, alone.attempt)


THOUGHT = "<think>We add.</think>Four."


@pytest.mark.parametrize(
    "reply",
    [
        {"response": "2 + 2?\n" + THOUGHT},
        {"attempt": "Four.", "response": THOUGHT},
        {"thinking": "We add.", "attempt": "", "response": "Four."},
        {"thinking": THOUGHT},
        {"thinking": "We add.", "steps": ["Four."]},
        {"response": {"message": {"role": "assistant", "content": "Four.", "reasoning_content": "We add."}}},
    ],
    ids=["echo", "both", "empty attempt", "all in the thinking", "steps", "choice"],
)
@pytest.mark.parametrize(
    "asked",
    [
        {"question": "2 + 2?"},
        {"question": "2 + 2?", "tools": TOOLS},
        {"question": [{"type": "text", "text": "2 + 2?"}]},
        {"prompt": [ASKED, OPENAI[-1], {"role": "user", "content": "2 + 2?"}]},
        {"prompt": "<|user|>Hi<|end|><|assistant|>Hello.<|end|><|user|>2 + 2?<|end|><|assistant|>"},
    ],
    ids=["text", "tools", "parts", "earlier turns", "templated turns"],
)
def test_a_reply_in_columns_is_read_alike_after_any_prompt(asked, reply):
    [trace] = read_traces([asked | reply])
    assert (trace.questions[-1], trace.thinking, trace.attempt) == ("2 + 2?", "We add.", "Four.")


@pytest.mark.parametrize("prompt", [ASKED["content"], [ASKED]])
def test_a_response_that_repeats_its_prompt_is_asked_once(prompt):
    [trace] = read_traces([{"prompt": prompt, "completion": [ASKED, OPENAI[-1]]}])
    assert (trace.questions, trace.attempt, trace.turns) == ([ASKED["content"]], "Twelve.", ())


def test_a_question_with_tools_and_no_reply_is_not_trained_on():
    with pytest.raises(casekit.CasekitError):
        list(read_traces([{"question": "2 + 2?", "response": "", "tools": TOOLS}]))


@pytest.mark.parametrize(
    "answer",
    ["Are you sure?", "<tool_response>5</tool_response>", [{"type": "tool_result", "content": "5"}]],
    ids=["follow-up", "tags", "blocks"],
)
def test_a_reply_of_several_turns_follows_a_question_in_text(answer):
    reply = [{"role": "assistant", "content": "Five."}, {"role": "user", "content": answer}, OPENAI[-1]]
    [trace] = read_traces([{"prompt": ASKED["content"], "completion": reply}])
    assert trace.messages[0] == ASKED and [turn.is_trained for turn in trace.turns] == [False, True, False, True]


WITH_TOOLS = {"question": ASKED["content"], "tools": TOOLS}


@pytest.mark.parametrize(
    "beside",
    [{"response": "Twelve."}, {"id": "1", "thinking": "", "attempt": "Twelve.", "gold": None, "system": None}],
    ids=["copied", "curated"],
)
def test_one_exchange_with_tools_keeps_its_messages_beside_a_copy_in_columns(beside):
    messages = [{"role": "developer", "content": "Be brief."}, ASKED | {"name": "ada"}, OPENAI[-1]]
    [trace] = read_traces([WITH_TOOLS | beside | {"messages": messages}])
    assert trace.messages == messages


def test_a_copy_of_a_masked_reply_is_not_trained_on():
    with pytest.raises(casekit.CasekitError, match="trained on"):
        list(read_traces([WITH_TOOLS | {"response": "Twelve.", "messages": [ASKED, OPENAI[-1] | {"weight": 0}]}]))


def test_a_passage_joins_a_question_in_text_and_never_a_logged_turn():
    passage = "The stockroom holds five gears and seven cogs, which makes twelve parts in all."
    row = WITH_TOOLS | {"context": passage}
    [logged], [asked] = read_traces([row | {"messages": OPENAI}]), read_traces([row | {"completion": OPENAI[1:]}])
    assert logged.messages[0] == ASKED and asked.messages[0]["content"].startswith(passage)


@pytest.mark.parametrize("prompt", [ASKED["content"], [ASKED, OPENAI[-1], ASKED]])
def test_a_response_in_json_that_holds_no_turns_is_text(prompt):
    response = json.dumps([{"value": 5, "item": "gears"}, {"value": 7, "item": "cogs"}])
    [trace] = read_traces([{"prompt": prompt, "response": response}])
    assert trace.attempt == response


@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS}])
def test_ready_steps_are_the_write_up_whatever_the_prompt_opened(tools):
    [trace] = read_traces([{"prompt": "<|user|>2 + 2?<|end|><|assistant|><think>", "steps": ["Four."], **tools}])
    assert (trace.thinking, trace.attempt) == ("", "Four.")


@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS}])
def test_messages_in_which_the_assistant_says_nothing_are_a_bad_row(tools):
    with pytest.raises(casekit.CasekitError, match="response is empty"):
        list(read_traces([{"messages": [ASKED, {"role": "assistant", "content": ""}], **tools}]))


@pytest.mark.parametrize(
    "messages",
    [[ASKED, ITEMS[0], ITEMS[-1]], "<|user|>How many?<|end|><|assistant|><think>Look up both.</think>Twelve.<|end|>"],
    ids=["items", "templated"],
)
def test_a_response_that_lacks_the_thinking_of_its_messages_is_refused(messages):
    with pytest.raises(casekit.CasekitError, match="have a thinking that 'response' lacks"):
        list(read_traces([{"question": ASKED["content"], "response": "Twelve.", "messages": messages}]))


def test_a_thinking_that_only_the_response_column_has_is_not_lost():
    row = {"messages": [ASKED, OPENAI[-1], ASKED, {"role": "assistant", "content": "Four."}], "response": THOUGHT}
    with pytest.raises(casekit.CasekitError, match="'response' holds"):
        list(read_traces([row]))


@pytest.mark.parametrize("beside", [{}, {"question": ASKED["content"]}])
def test_the_reply_in_messages_does_not_stand_in_for_an_empty_response(beside):
    with pytest.raises(casekit.CasekitError, match="the response is empty"):
        list(read_traces([{"messages": [ASKED, OPENAI[-1]], "response": "", **beside}]))


@pytest.mark.parametrize("messages", [OPENAI[:-1], [ASKED, OPENAI[-1], ASKED], OPENAI], ids=["result", "user", "reply"])
@pytest.mark.parametrize(
    "others", [[], [{"id": "b", "question": "2 + 2?", "thinking": "Add them up.", "attempt": "4."}]]
)
def test_traces_in_memory_read_back_as_they_were(messages, others):
    traces = list(read_traces([{"id": "a", "messages": messages, "tools": TOOLS}, *others]))
    assert list(read_traces(traces)) == traces


@pytest.mark.parametrize("after", ["", "<|im_end|>", "\n<tool_response>SECRET</tool_response>\nTwelve."])
@pytest.mark.parametrize("in_messages", [True, False])
def test_calls_of_the_tools_that_a_prompt_lists_are_calls(after, in_messages):
    system, reply = f"<tools>{json.dumps(TOOLS)}</tools>", TAGGED + after
    turns = {"messages": [ASKED, {"role": "assistant", "content": reply}]}
    [trace] = read_traces(
        [{"system": system} | (turns if in_messages else {"question": "How many?", "response": reply})]
    )
    assert len(trace.turns[2].calls) == 2 and "SECRET" not in trace.flat.attempt


@pytest.mark.parametrize("copy", ["", "<think>Count them.</think>"])
def test_tags_around_a_turns_thinking_are_removed_as_in_one_exchange(copy):
    reply = {"role": "assistant", "content": f"{copy}Twelve.", "reasoning": "<think>Count them.</think>"}
    single, longer = read_traces([{"messages": [ASKED, reply]}, {"messages": [*OPENAI[:-1], reply]}])
    assert single.thinking == longer.thinking == "Count them."
    assert "Count" not in json.dumps(longer.turns[-1].with_thinking("Add.").message)


@pytest.mark.parametrize("copy", ["", "<think>I need the stock first.</think>"])
@pytest.mark.parametrize("after", ["", "\nTwelve."])
def test_a_column_of_thinking_comes_before_the_calls_of_its_reply(copy, after):
    reply = f"{copy}{TAGGED}\n<tool_response>12</tool_response>{after}"
    row = {"system": f"<tools>{json.dumps(TOOLS)}</tools>", "question": "How many?"}
    [trace] = read_traces([row | {"thinking": "I need the stock first.", "response" if copy else "attempt": reply}])
    assert trace.turns[2].calls and trace.turns[2].thinking == trace.flat.thinking == "I need the stock first."


def test_a_row_that_was_curated_as_one_exchange_stays_one():
    system, thinking = f"<tools>{json.dumps(TOOLS)}</tools>", "Cats purr.\n\nI need the stock first."
    attempt = f"{TAGGED}\n<tool_response>12</tool_response>\nTwelve."
    reply = {"role": "assistant", "content": f"<think>I need the stock first.</think>{attempt}"}
    row = {"id": "a", "question": ASKED["content"], "thinking": thinking, "attempt": attempt, "system": system}
    row |= {"messages": [{"role": "system", "content": system}, ASKED, reply], "step_lengths": [12, 23]}
    [trace] = read_traces([row | {"gold": None, "masked_thinking": [[0, 12]], "masked_attempt": []}])
    assert (trace.turns, trace.thinking, trace.attempt) == ((), thinking, attempt)


def test_a_call_that_is_only_drafted_in_the_thinking_makes_no_conversation():
    row = {"system": f"<tools>{json.dumps(TOOLS)}</tools>", "question": "How many?"}
    [trace] = read_traces([row | {"response": f"<think>I could write {TAGGED}, but I know it.</think>Twelve."}])
    assert not trace.turns and trace.attempt == "Twelve."


@pytest.mark.parametrize(("empty", "other"), [("response", "attempt"), ("attempt", "response")])
def test_an_empty_column_gives_way_to_the_others_turn(empty, other):
    [trace] = read_traces([{"question": "How many?", empty: "", other: [{"role": "assistant", "content": "Twelve."}]}])
    assert trace.attempt == "Twelve."


@given(
    st.lists(
        st.fixed_dictionaries(
            {"role": st.sampled_from(["system", "user", "assistant"]), "content": st.sampled_from(["", "Hi", THOUGHT])}
        )
    )
)
def test_plain_messages_are_read_as_those_that_need_converting(messages):
    assert read_turns(messages) == read_turns([each | {"name": None} for each in messages])
