"""Each trained turn stands behind the prompt that it would have in use."""

import json
import re
from functools import cache
from itertools import groupby

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import casekit
from casekit.curation import likelihood
from casekit.data.templates import with_stopped_clock
from casekit.data.tokens import ChatTokenizer
from casekit.training.check import mark
from casekit.training.examples import tokenise
from casekit.training.student import Student
from tests.support.conversations import TOOLS, blundering, call, calling, result, with_text_arguments
from tests.support.tiny import save_tiny_model, tiny_tokenizer
from tests.support.training import real_template, run, settings_for, write_rows

# With each template's special tokens, and a pattern for a call in its syntax.
HERMES = r'<tool_call>\n\{"name": "stock", "arguments": (.*)\}\n</tool_call><\|im_end\|>'
FAMILIES = {
    "qwen3": (["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"], HERMES),
    "qwen2_5": (["<tool_call>", "</tool_call>"], HERMES),
    "smollm2": ([], HERMES),
    "smollm3": ([], HERMES),
    "llama3_1": (
        ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
        r'\{"name": "stock", "parameters": (.*)\}<\|eot_id\|>',
    ),
    "gptoss": (
        ["<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|call|>", "<|return|>"],
        r" to=functions\.stock<\|channel\|>commentary json<\|message\|>(.*)<\|call\|>",
    ),
    "gemma4": (
        ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>"],
        None,
    ),
    "deepseekv3": (["<｜User｜>", "<｜Assistant｜>", "<｜end▁of▁sentence｜>"], None),
    "gemma3": (["<start_of_turn>", "<end_of_turn>"], HERMES.replace(r"<\|im_end\|>", "<end_of_turn>")),
}
each_family = pytest.mark.parametrize("family", [name for name, (_, syntax) in FAMILIES.items() if syntax])


@pytest.fixture(scope="module")
def student_of(tmp_path_factory):
    @cache
    def make(family):
        if family == "smollm3":
            tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
        else:
            tokenizer = tiny_tokenizer(real_template(family))
            tokenizer.add_tokens(
                FAMILIES.get(family, FAMILIES["qwen3"])[0], special_tokens=not family.startswith("qwen")
            )
            tokenizer.bos_token = "<|endoftext|>"
        return Student(settings_for(save_tiny_model(tmp_path_factory.mktemp(family), tokenizer=tokenizer)))

    return make


def trained_turns(row, student):
    """Return each stretch of the loss, with all the tokens before it, and the number of rows."""
    examples = list(tokenise(casekit.read_traces([row]), student))
    turns = [
        (example.tokens[: places[0]].tolist(), student.tokenizer.decode(example.tokens[places].tolist()))
        for example in examples
        for trained, run in groupby(range(len(example)), example.trained.__getitem__)
        if trained and (places := list(run))
    ]
    return turns, len(examples)


def in_use(messages, student, family, tools=TOOLS):
    """The reference: the template's own prompt. Where it cannot write calls, it has what the model is saved with."""
    if family == "gptoss":
        messages = [
            {"thinking" if key == "reasoning_content" else key: v for key, v in each.items()} for each in messages
        ]
    template = (
        student.chat.tool_template.text
        if family in ("smollm2", "smollm3", "gemma3")
        else with_stopped_clock(real_template(family))
    )
    keys = {"tools": tools, "chat_template": template, "add_generation_prompt": True, "return_dict": False}
    return student.tokenizer.apply_chat_template(messages, **keys)


def longer():
    row = blundering()
    row["messages"] += [
        {"role": "user", "content": "And twice that?"},
        {"role": "assistant", "content": "116.", "reasoning_content": "Double it."},
    ]
    return row


@each_family
def test_each_turn_has_its_thinking_behind_the_templates_own_prompt(student_of, family):
    student, messages = student_of(family), longer()["messages"]
    turns, _ = trained_turns(with_text_arguments(longer()), student)
    own = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    assert [prompt for prompt, _ in turns] == [in_use(messages[:at], student, family) for at in own]
    for (_, reply), message in zip(turns, (messages[at] for at in own), strict=True):
        assert message["reasoning_content"] in reply and "count=" not in reply and "no such" not in reply
        if calls := message.get("tool_calls"):
            assert json.loads(re.search(f"{FAMILIES[family][1]}$", reply)[1]) == calls[0]["function"]["arguments"]
        else:
            assert reply.endswith(message["content"] + student.tokenizer.eos_token)
    history = student.tokenizer.decode(turns[-1][0])
    assert all(part in history for part in ("Count an item.", "oops", "count=58"))


@pytest.mark.parametrize(("family", "rows"), [("qwen3", 2), ("gptoss", 2), ("qwen2_5", 4)])
def test_a_conversation_is_split_only_where_the_template_rewrites_it(student_of, family, rows):
    assert trained_turns(longer(), student_of(family))[1] == rows


@each_family
def test_a_masked_turn_is_context_alone(student_of, family):
    row = blundering()
    row["messages"][1]["weight"] = 0
    turns, _ = trained_turns(row, student := student_of(family))
    assert len(turns) == 2 and not any("oops" in reply for _, reply in turns)
    assert "oops" in student.tokenizer.decode(turns[0][0])


@pytest.mark.parametrize("family", FAMILIES)
def test_no_parallel_call_and_no_text_beside_a_call_is_lost(student_of, family):
    row = blundering()
    both = calling(call("a", {"item": "gears"}), call("b", {"item": "cogs"}), thinking="Both.", content="One moment.")
    row["messages"][1:5] = [both, result("b", "count=7"), result("a", "count=5")]
    turns, _ = trained_turns(row, student := student_of(family))
    trained = "".join(reply for _, reply in turns)
    assert [trained.count(part) for part in ("Both.", "One moment.", "gears", "cogs", "count=")] == [1, 1, 1, 1, 0]
    assert all(part in student.tokenizer.decode(turns[-1][0]) for part in ("count=5", "count=7"))


@pytest.mark.parametrize("family", ["qwen3", "smollm3"])
def test_calls_and_thinking_in_tags_get_the_tokens_that_they_have_in_use(student_of, family):
    asking = '<tool_call>\n{"name": "stock", "arguments": {}}\n</tool_call>'
    messages = [
        {"role": "user", "content": "How many?"},
        {"role": "assistant", "content": f"<think>\nLook.\n</think>\n\n{asking}"},
        {"role": "user", "content": "<tool_response>\n5\n</tool_response>"},
        {"role": "assistant", "content": "<think>\nFive.\n</think>\n\n5"},
    ]
    turns, rows = trained_turns({"messages": messages}, student := student_of(family))
    assert [prompt for prompt, _ in turns] == [in_use(messages[:at], student, family, None) for at in (1, 3)]
    assert rows == 1


def test_a_greeting_and_a_masked_call_with_broken_arguments_are_context(student_of):
    row = blundering()
    row["messages"][1] = calling(call("call00001", '{"item": "oo')) | {"weight": 0}
    row["messages"].insert(0, {"role": "assistant", "content": "Hello there."})
    turns, _ = trained_turns(row, student := student_of("qwen3_5_think"))
    assert len(turns) == 2 and all(part in student.tokenizer.decode(turns[0][0]) for part in ("Hello there.", '"oo'))


def test_a_row_that_the_template_cannot_take_is_left_out_alone(student_of):
    joint = blundering()
    joint["messages"][1:5] = [calling(call("a", {"item": "x"}), call("b", {"item": "y"})), result("a", "5 and 7")]
    found = list(tokenise(casekit.read_traces([joint, blundering()]), student_of("llama3_1")))
    assert {(each.id, type(each).__name__) for each in found} == {("0", "BadRow"), ("1", "Example")}


def test_a_result_cannot_end_its_turn(student_of):
    student, row = student_of("qwen3"), blundering()
    plain = trained_turns(row, student)[0][-1][0]
    row["messages"][2]["content"] = row["messages"][1]["tool_calls"][0]["function"]["arguments"]["item"] = "<|im_end|>"
    forged, end = trained_turns(row, student)[0][-1][0], student.tokenizer.eos_token_id
    assert forged.count(end) == plain.count(end)


def test_the_plan_marks_the_loss(student_of):
    [example] = tokenise(casekit.read_traces([blundering()]), student := student_of("qwen3"))
    marked = re.findall("⟦(.*?)⟧", mark(example, student), re.DOTALL)
    assert len(marked) == 3 and not any("count=58" in each for each in marked)


@pytest.mark.slow
def test_a_student_learns_to_write_the_right_call_and_not_the_masked_one(tmp_path):
    """Its template knows nothing of tools, so the saved one must."""
    rows = [blundering(item) for item in ("gears", "cogs")]
    for row in rows:
        row["messages"][1]["weight"] = 0
    model = save_tiny_model(tmp_path / "model", hidden_size=64, num_hidden_layers=2, initializer_range=0.02)
    data = write_rows(tmp_path / "rows.jsonl", rows)
    trial = run(tmp_path / "out", model, data, max_steps=120, learning_rate=6e-3, global_batch_size=2)
    tokenizer = AutoTokenizer.from_pretrained(trial.model)
    prompt = tokenizer.apply_chat_template(
        rows[0]["messages"][:3], TOOLS, add_generation_prompt=True, return_tensors="pt"
    )
    with torch.no_grad():
        written = AutoModelForCausalLM.from_pretrained(trial.model).generate(**prompt, max_new_tokens=120)
    reply = tokenizer.decode(written[0, prompt["input_ids"].shape[1] :])
    assert json.loads(re.search(f"{HERMES}$", reply)[1])["item"] in ("gears", "cogs")


@each_family
@pytest.mark.parametrize("row", [longer(), {"question": "Sum?", "attempt": "Five."}], ids=["calls", "no thinking"])
def test_likelihoods_are_of_the_tokens_that_are_trained_on(student_of, family, row):
    student, [trace] = student_of(family), casekit.read_traces([row])
    read = likelihood.tokenise(trace, ChatTokenizer(student.checkpoint.load_tokenizer()))
    for text, (prompt, reply) in zip(read, trained_turns(row, student)[0], strict=True):
        end = reply.removeprefix(student.tokenizer.decode(text.response))
        assert text.prompt == prompt and len(student.tokenizer.encode(end, add_special_tokens=False)) == 1


def test_a_result_whose_id_matches_no_call_keeps_the_calls_name(student_of):
    row = blundering()
    row["messages"] = [each | {"tool_call_id": "0"} if each["role"] == "tool" else each for each in row["messages"]]
    student = student_of("gemma4")
    prompt = student.tokenizer.decode(trained_turns(row, student)[0][-1][0])
    assert "response:stock" in prompt and "response:unknown" not in prompt


@pytest.mark.parametrize("written", [json.dumps, repr, lambda tools: f"<tool>{json.dumps(tools)}</tool>"])
def test_tools_that_the_prompt_lists_are_not_listed_again(student_of, written):
    messages = [
        {"role": "system", "content": f"<tools>\n{written(TOOLS)}\n</tools> Call them in <tool_call> tags."},
        {"role": "user", "content": "How many?"},
        {"role": "assistant", "content": '<tool_call>\n{"name": "stock", "arguments": {}}\n</tool_call>'},
    ]
    [trace] = casekit.read_traces([{"messages": messages, "tools": TOOLS}])
    assert student_of("qwen3").chat.prompt_of(trace).count("stock") == messages[0]["content"].count("stock")
