"""A row is read, ended and graded alike on every route."""

import json

import pyarrow as pa
import pytest

import casekit
from casekit.benchmarks.catalog import load_benchmarks
from casekit.data.settings import DataSettings
from casekit.generation.questions import Questions
from tests.curation.test_shorten import LONG
from tests.support.scripted_engine import write_jsonl

PASSAGE = "Virgin Australia began to fly on 31 August 2000, with two aircraft on a single route."


def evaluated(tmp_path, **files):
    arms = {
        name: {"evaluate": {"outputs": f"quiz={write_jsonl(tmp_path / f'{name}.jsonl', rows)}"}}
        for name, rows in files.items()
    }
    return casekit.run(None, {"arms": arms, "evaluate": {"case": False}, "output_dir": tmp_path / "out"}).summary


def asked(tmp_path, row):
    [trace] = Questions(DataSettings(path=str(write_jsonl(tmp_path / "rows.jsonl", [row]))))
    return trace


@pytest.mark.parametrize(
    "row",
    [
        {"reasoning": "Hm.\n\nSo \\boxed{4}.", "gold": "4"},
        {"response": "<think>Hm.\n\nSo \\boxed{4}.</think>", "gold": "4"},
        {"response": "The answer is no.", "gold": False},
    ],
)
def test_inspection_and_evaluation_find_the_same_row_right(tmp_path, row):
    rows = [{"question": "Why?", **row}]
    assert list(casekit.inspect(rows).rows["answer"]) == ["right"]
    assert evaluated(tmp_path, one=rows)["arms"]["one"]["benchmarks"]["quiz"]["accuracy"]["value"] == 1


def test_arms_that_share_no_question_say_so(tmp_path):
    row = {"question": "Why?", "response": "4", "gold": "4"}
    summary = evaluated(tmp_path, one=[row], other=[row | {"question": "Why? Think first."}])
    assert not summary["comparisons"] and "same words" in " ".join(summary["notes"])


def test_a_curated_set_of_thinking_alone_reads_back_whole(tmp_path):
    casekit.curate(
        [{"question": "Why?", "reasoning": "So.", "finish_reason": "stop"}], strategy="none", output_dir=tmp_path
    )
    assert list(casekit.inspect(tmp_path / "arms/default/dataset").rows["defects"]) == [[]]


@pytest.mark.parametrize(
    "answer", ["<answer>18</answer>", "Answer = 18", "ANSWER 18", "She makes **18** dollars.", "So pick B. a lot"]
)
def test_the_step_that_the_grader_reads_is_never_pruned(answer):
    question = "How much?" + "\nA) little\nB) a lot" * ("pick" in answer)
    row = {"question": question, "response": f"She has eggs.\n\n{answer}\n\nAsk if you need more!"}
    curated = casekit.curate([row], lambda question, steps: [0.0] * len(steps), threshold=0.5, spare_used=False)
    assert curated.dataset[0]["attempt"].startswith(answer)


@pytest.mark.parametrize(
    ("context", "keys", "question"),
    [
        (PASSAGE, {}, f"{PASSAGE}\n\nWhen?"),
        ("travel", {}, "When?"),
        (PASSAGE, {"columns": {"question": "instruction"}}, "When?"),
    ],
)
def test_a_passage_is_part_of_the_question(context, keys, question):
    row = {"instruction": "When?", "context": context, "response": "In 2000."}
    assert casekit.curate([row], strategy="none", **keys).dataset[0]["question"] == question


def test_responses_pair_up_whatever_the_white_space_of_their_question():
    rows = [
        {"question": f"Two{gap}and two?", "response": f"It is {n}.", "gold": "4"} for gap, n in ((" ", 4), ("\xa0", 5))
    ]
    assert len(casekit.curate(rows, strategy="pairs", rank_by="random").dataset) == 1


def test_a_teacher_gets_a_benchmarks_options_and_gold(tmp_path):
    assert asked(tmp_path, {"question": "Which?", "options": ["A)1", "B)2"], "correct": "B"}).gold == "B"
    wrong = {f"Incorrect Answer {n}": f"decoy {n}" for n in (1, 2, 3)}
    trace = asked(tmp_path, {"Question": "Which?", "Correct Answer": "truth", **wrong})
    assert f"{trace.gold}) truth" in trace.question and "Incorrect Answer 3" in trace.columns


def test_nothing_of_an_earlier_response_is_carried_to_a_new_one(tmp_path):
    old = {
        "reasoning": "Hm, so.",
        "answer": PASSAGE,
        "raw": PASSAGE,
        "is_correct": True,
        "model_id": "old",
        "generation_model": "old",
        "predicted_answer": "4",
    }
    trace = asked(tmp_path, {"question": "Why?", "verification_info": "tests", **old})
    assert (trace.gold, trace.columns) == (None, {"verification_info": "tests"})


@pytest.mark.parametrize(
    "earlier", [[], [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]]
)
def test_a_conversations_last_reply_ends_as_a_single_response_does(earlier):
    replies = [*["We add.</think>So \\boxed{4}."] * 3, "So \\boxed{4}.</think>", "We add, and add again, and then we"]
    asking = [*earlier, {"role": "user", "content": "Why?"}]
    found = casekit.inspect(
        [{"messages": [*asking, {"role": "assistant", "content": text}], "gold": "4"} for text in replies]
    )
    assert list(found.rows["answer"]) == [*["right"] * 4, None]
    assert ["cut_off" in each for each in found.rows["defects"]] == [False, False, False, True, True]


@pytest.mark.parametrize("strategy", ["random", "select", "top", "length_matched"])
def test_rows_are_chosen_among_those_that_fit(strategy):
    rows = [{"question": f"Why {n}?", "response": f"So {n}. " * (1 + 200 * (n % 2))} for n in range(20)]
    assert (
        len(casekit.curate(rows, lambda question, steps: [1.0] * len(steps), strategy, size=8, max_tokens=100).dataset)
        == 8
    )


@pytest.mark.parametrize("strategy", ["none", "shorten"])
def test_a_response_that_breaks_off_in_a_loop_is_cut_off(strategy):
    loop = "We try the next value of the variable again. " * 200
    rows = [
        {"question": "Why?", "response": f"<think>Hm.</think>{start}{loop}"[:-9]} for start in ("", "So \\boxed{4}. ")
    ]
    assert list(casekit.curate(rows, strategy=strategy, max_unusable_fraction=1).dataset["id"]) == ["1"]


def test_arms_pair_up_whatever_the_white_space_of_a_question(tmp_path):
    rows = [{"question": f"Why  {n}?", "response": "4", "gold": "4"} for n in range(3)]
    assert evaluated(tmp_path, one=rows, other=[row | {"question": f"Why {n}?"} for n, row in enumerate(rows)])[
        "comparisons"
    ]


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "layout",
    [
        lambda asked, reply: {"prompt": asked, "completion": [{"role": "assistant", "content": reply}]},
        lambda asked, reply: {"prompt": asked, "completion": reply},
        lambda asked, reply: {"messages": asked, "response": reply},
    ],
)
def test_a_cut_off_last_reply_is_found_in_any_layout(layout):
    rows = [layout(turns("Hi", "Hello.", "Why?"), reply) for reply in [*["Hm.</think>So."] * 3, "Hm, and then"]]
    assert ["cut_off" in each for each in casekit.inspect(rows).rows["defects"]] == [False, False, False, True]


def test_conversations_do_not_take_on_the_guess_about_single_responses():
    rows = [{"messages": turns(f"Why {n}?", "Hm.</think>So.")} for n in range(8)]
    assert casekit.inspect([*rows, {"messages": turns("Hi", "Hello.", "Why?", "So.")}]).summary["flagged_rows"] == 0


@pytest.mark.parametrize(
    "beside",
    [
        {"options": {"temperature": 1, "seed": 2}},
        {"options": {"max_new_tokens": 512, "do_sample": True}},
        {"options": {"model": "m", "effort": "high"}},
        {"options": {"num_gpu": 1}},
        {"choices": [{"index": 0, "text": "It is 12."}, {"index": 1, "text": "No."}]},
        {"choice_a": "It is 12.", "choice_b": "No."},
    ],
)
def test_a_servers_options_are_none_of_the_questions(tmp_path, beside):
    rows = [{"question": "Why?", "response": "It is 12.", "gold": "12", **beside}]
    assert list(casekit.inspect(rows).rows["answer"]) == ["right"]
    assert evaluated(tmp_path, one=rows)["arms"]["one"]["benchmarks"]["quiz"]["accuracy"]["value"] == 1


def test_conversations_that_speak_against_the_guess_are_refused():
    replies = [*["Hm.</think>So."] * 30, *["Hm, and then we go on and on"] * 70]
    with pytest.raises(casekit.CasekitError, match="starts_in_thinking"):
        casekit.inspect([{"messages": turns("Hi", "Hello.", "Why?", reply)} for reply in replies])


def test_a_sparse_grid_at_the_end_is_no_runaway():
    working = " ".join(f"Cell {n} becomes {n * n % 97}." for n in range(200))
    rows = [{"question": "Why?", "response": working + "\n" + "0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n" * 20}]
    assert "cut_off" not in casekit.inspect(rows).rows["defects"][0]


@pytest.mark.parametrize(
    "options",
    [
        {"options": [{"id": "A", "text": "Oslo"}, {"id": "B", "text": "Rome"}]},
        {"options": [{"text": "Oslo"}, {"text": "Rome"}]},
        {"options": {"opa": "Oslo", "opb": "Rome"}},
        {"option_a": "Oslo", "option_b": "Rome"},
    ],
)
def test_a_benchmark_is_asked_with_its_options_in_any_shape(tmp_path, options):
    [benchmark] = load_benchmarks(
        [write_jsonl(tmp_path / "quiz.jsonl", [{"question": "Capital?", "answer": "B.", **options}])]
    )
    assert "B) Rome" in benchmark.questions[0].text


def test_an_unmarked_last_sentence_that_holds_the_gold_is_not_called_wrong():
    rows = [
        {"question": "Sum?", "response": f"So {n} is the sum of 313.9 and 12.6.", "gold": "326.5"}
        for n in ("326.5", "1326.5")
    ]
    assert list(casekit.inspect(rows).rows["answer"]) == ["ungradable", "wrong"]


@pytest.mark.parametrize("beside", [{}, {"question": "Why?"}])
def test_a_thinking_in_the_messages_is_not_lost_to_a_column_with_the_write_up(beside):
    rows = [{"messages": turns("Why?", "<think>Hm.</think>So."), "response": "So.", **beside}]
    with pytest.raises(casekit.CasekitError, match=r"columns\.messages=messages"):
        list(casekit.read_traces(rows))
    assert [each.thinking for each in casekit.read_traces(rows, columns={"messages": "messages"})] == ["Hm."]
    assert [each.thinking for each in casekit.read_traces(rows, columns={"thinking": None})] == [""]


@pytest.mark.parametrize("earlier", [[], ["Hi", "Hello."]])
def test_two_thinkings_are_refused_however_many_turns_there_are(earlier):
    rows = [{"messages": turns(*earlier, "Why?", "<think>Hm.</think>So."), "thinking": each} for each in ("Hm.", "No.")]
    assert casekit.inspect(rows).summary["unusable_rows"] == 1


def test_turns_that_are_not_trained_neither_fail_a_set_nor_use_up_a_fraction():
    def judge(question, steps):
        return [0.0 if "wrong" in step else 0.6 if "weak" in step else 0.9 for step in steps]

    def row(n):
        messages = turns(f"Why {n}?", "A long and wrong try. " * 9, "No.", "weak", "More.", "So.", "And?", "<think>Hm")
        return {"messages": [each | {"weight": 0} if at in (1, 7) else each for at, each in enumerate(messages)]}

    rows = list(map(row, range(10)))
    assert len(casekit.curate(rows, judge=judge).dataset) == 10
    assert casekit.curate(rows, judge=judge, drop_fraction=0.5).summary["steps_masked"] == 10


@pytest.mark.parametrize("keys", [{"deduplicate": True}, {"drop_defects": ["duplicate", "near_duplicate"]}])
@pytest.mark.parametrize("fault", [{"finish_reason": "length"}, {"response": "I am ChatGPT, made by OpenAI. {}"}])
def test_every_filter_keeps_the_copy_that_inspection_keeps(keys, fault):
    text = " ".join(f"Cell {n} becomes {n * n % 97} after {n**3} rounds." for n in range(19))
    sound = {"id": "sound", "question": "What becomes of the cells?", "response": text, "finish_reason": "stop"}
    rows = [sound | {"id": "faulty"} | {key: value.format(text) for key, value in fault.items()}, sound]
    assert not casekit.inspect(rows).rows["defects"][1]
    assert list(casekit.curate(rows, strategy="none", **keys).dataset["id"]) == ["sound"]


def test_a_runaway_is_not_right_for_the_grader_either(tmp_path):
    response = "So we have 12 apples. " * 400
    found = evaluated(tmp_path, one=[{"question": "How many?", "response": response, "gold": "12"}])
    assert found["arms"]["one"]["benchmarks"]["quiz"]["accuracy"]["value"] == 0 and not casekit.grade(response, "12")


@pytest.mark.parametrize("tags", [("<think>", "</think>"), ("<r>", "</r>")])
def test_a_column_of_whole_responses_ends_alike_in_any_tags(tags):
    rows = [{"question": f"What is {n} + 1?", "reasoning": "{}Add one.{}It is so.".format(*tags)} for n in range(9)]
    rows.append({"question": "Why?", "reasoning": f"{tags[0]}Let me think about this and then"})
    assert list(casekit.inspect(rows, delimiters=tags).rows["defects"]) == [*[[]] * 9, ["cut_off"]]


def test_instructions_are_the_system_prompt_of_one_exchange_and_of_several():
    def said(role, text):
        return {"type": "message", "role": role, "content": [{"type": "text", "text": text}]}

    inputs = [[said("user", "Hi?")], [said("user", "Hi?"), said("assistant", "Salut."), said("user", "Bye?")]]
    rows = [{"instructions": "In French.", "input": each, "output": [said("assistant", "Oui.")]} for each in inputs]
    assert [trace.system for trace in casekit.read_traces(rows)] == ["In French."] * 2
    [as_text] = casekit.read_traces(
        [{"instructions": "In French.", "messages": json.dumps([*inputs[1], *rows[1]["output"]])}]
    )
    assert as_text.system == "In French."


def test_a_mixture_grades_each_source_by_its_own_column_of_options(tmp_path):
    row = {"question": "Which is the capital of France?", "answer": "Paris", "response": "It is \\boxed{B}."}
    sources = {
        name: {"path": str(write_jsonl(tmp_path / f"{name}.jsonl", [row | {name: ["Rome", "Paris", "Bern"]}]))}
        for name in ("choices", "options")
    }
    keys = {"data": {"sources": sources}, "curate": {"strategy": "none", "answers": "right"}}
    assert len(casekit.run(None, keys | {"output_dir": tmp_path / "out"}).arms["default"].curation.dataset) == 2


def test_calls_in_blocks_lose_the_nulls_of_a_table_that_they_went_through():
    def row(name, key):
        schema = {"type": "object", "properties": {key: {"type": "string"}}, "additionalProperties": False}
        blocks = [
            {"type": "text", "text": f"Call {name}."},
            {"type": "tool_use", "id": "1", "name": name, "input": {key: "v"}},
            {"type": "tool_result", "tool_use_id": "1", "content": "ok"},
            {"type": "text", "text": "Done."},
        ]
        messages = [{"role": ["user", "assistant"][n % 2], "content": [each]} for n, each in enumerate(blocks)]
        return {"tools": json.dumps([{"name": name, "input_schema": schema}]), "messages": messages}

    padded = pa.Table.from_pylist([row("f", "x"), row("g", "y")]).to_pylist()
    assert list(casekit.inspect(padded).rows["defects"]) == [[], []]


def test_a_limit_does_not_change_how_a_conversation_is_read():
    replies = ["Plain."] * 200 + ["Let me think.</think>So."] * 700
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    rows = [{"messages": [*earlier, earlier[0], {"role": "assistant", "content": text}]} for text in replies]
    assert {next(iter(casekit.read_traces(rows, limit=limit))).attempt for limit in (20, None)} == {"Plain."}
    singles = [{"messages": earlier}] * 200
    cut_off = {"messages": [*earlier, earlier[0], {"role": "assistant", "content": "We add, and then we " * 9}]}
    *_, last = casekit.read_traces([*singles, *rows[200:], cut_off])
    assert last.thinking and not last.attempt


@pytest.mark.parametrize("keys", [{"strategy": "random"}, {"strategy": "select"}, {"strategy": "top"}], ids=str)
def test_rows_whose_judged_text_is_the_same_are_drawn_apart(keys):
    rows = [{"question": f"Why {n // 8}?", "response": f"<think>Try {n}.</think>So."} for n in range(160)]
    chosen = casekit.curate(rows, lambda question, steps: [1.0] * len(steps), size=16, part="attempt", **keys)
    assert len(set(chosen.dataset["question"])) > 6


def test_the_share_of_tokens_pruned_is_that_of_the_pairs_that_are_kept():
    rows = [LONG, *({"question": f"Why {n}?", "thinking": LONG["thinking"][:40], "attempt": "So."} for n in range(30))]
    pairs = casekit.curate(rows, strategy="pairs", pair="shortened")
    [margin] = pairs.dataset["score_margin"]
    assert pairs.summary["share_of_tokens_pruned"] == pytest.approx(margin, abs=0.03)


@pytest.mark.parametrize(
    "reply",
    [
        {"thinking": "We add.", "attempt": "It is 4."},
        {"thinking": "We add.", "attempt": "It is 4.", "response": "<think>We add.</think>It is 4. Bye."},
        {"thinking": "We add.", "attempt": {"role": "assistant", "content": "It is 4."}},
        {"thinking": "We add.", "steps": ["It is 4."]},
        {"thinking": "We add.", "response": {"content": "It is 4."}},
        {"thinking": "We add.", "attempt": "It is 4.", "system": [{"type": "text", "text": "Be brief."}]},
    ],
    ids=lambda reply: " ".join(reply),
)
def test_a_reply_in_columns_follows_one_question_as_it_does_several_turns(reply):
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    for turns in ([], earlier):
        [trace] = casekit.read_traces([{"messages": [*turns, {"role": "user", "content": "2 + 2?"}], **reply}])
        assert (trace.thinking, trace.attempt, bool(trace.system)) == ("We add.", "It is 4.", "system" in reply)


@pytest.mark.parametrize(
    ("last", "column"),
    [
        ("tool", {"steps": ["Open the file."]}),
        ("tool", {"attempt": "retry_1"}),
        ("user", {"steps": [{"action": "f"}]}),
        ("user", {"attempt": 1}),
        ("user", {"attempt": "I look."}),
    ],
)
def test_a_log_or_a_copy_beside_a_conversation_is_not_its_reply(last, column):
    turns = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "I look."}]
    [trace] = casekit.read_traces([{"messages": [*turns, {"role": last, "content": "Fine."}], **column}])
    assert [turn.text for turn in trace.turns if turn.is_trained] == ["I look."]


def test_a_thinking_that_never_had_a_write_up_is_closed_for_other_trainers():
    [messages] = casekit.curate([{"question": "Why?", "thinking": "So."}], strategy="none").dataset["messages"]
    assert messages[-1]["content"].split() == ["<think>", "So.", "</think>"]


def test_a_limit_does_not_change_what_a_teacher_is_asked(tmp_path):
    rows = [{"question": "Who won?", "context": text} for text in ("Ann won.", "Bo won.", PASSAGE)]
    path = str(write_jsonl(tmp_path / "rows.jsonl", rows))
    asked = {next(iter(Questions(DataSettings(path=path, limit=limit)))).question for limit in (2, None)}
    assert asked == {"Ann won.\n\nWho won?"}


@pytest.mark.parametrize("speaker", ["gpt", "function_call"])
def test_tools_and_calls_in_pythons_spelling_are_read_wherever_they_stand(speaker):
    turns = [
        ("system", "<tools>[{'name': 'f', 'parameters': {}}]</tools>"),
        ("human", "Go."),
        ("gpt", "<tool_call>{'name': 'g', 'arguments': {}}</tool_call>"),
        ("tool", "None."),
        (speaker, "<tool_call>{'name': 'f', 'arguments': {}}</tool_call>"),
        ("tool", "Fine."),
        ("gpt", "Done."),
    ]
    found = casekit.inspect([{"conversations": [{"from": who, "value": text} for who, text in turns]}])
    assert list(found.rows["defects"]) == [["unknown_tool"]]


def test_a_question_in_columns_is_whole_also_before_a_call():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    reply = {"role": "assistant", "content": "Hello."}
    row = {"instruction": "Translate this.", "input": "Bonjour", "thinking_trajectories": ["I think so."]}
    for output in ("Hello.", [call, {"role": "tool", "content": "Hello"}, reply]):
        [trace] = casekit.read_traces([row | {"output": output}])
        assert (trace.question, trace.thinking) == ("Translate this.\n\nBonjour", "I think so.")


def test_a_column_of_thinking_that_differs_from_the_messages_own_is_not_lost():
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So.", "reasoning_content": "Hm."}]
    found = casekit.inspect([{"messages": turns, "thinking": text} for text in ("Hm.", "Hm.", "Something else.")])
    assert [bool(each) for each in found.rows["problem"]] == [False, False, True]


def test_a_column_is_known_in_any_spelling():
    row = {"question": "Why?", "geminiThinkingTrajectory": "I think so.", "geminiAttempt": "So."}
    [named] = casekit.read_traces([row], columns={"attempt": "geminiAttempt"})
    [listed] = casekit.read_traces([{"question": "Why?", "Thinking Trajectories": "['I think so.']", "attempt": "So."}])
    assert named.thinking == listed.thinking == "I think so."


def test_a_whole_number_is_one_value_to_balance_by_however_it_is_written():
    levels = [1, 1, 1.0, 1.0, 2, 2]
    rows = [{"question": f"Why {n}?", "response": "So.", "level": level} for n, level in enumerate(levels)]
    assert len(casekit.curate(rows, strategy="none", balance="level").dataset) == 4


def test_a_limit_counts_a_benchmarks_distinct_questions(tmp_path):
    file = write_jsonl(tmp_path / "quiz.jsonl", [{"question": f"Why {n // 4}?", "answer": "1"} for n in range(20)])
    assert len(load_benchmarks([str(file)], 3)[0].questions) == 3


CALLED = [
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}], "reasoning_content": "Ask."},
    {"role": "tool", "content": "4"},
]
ANSWERED = [*CALLED, {"role": "assistant", "content": "It is 4.", "reasoning_content": "We add."}]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "user", "content": "2 + 2?"}, *CALLED], "thinking": "We add.", "attempt": "It is 4."},
        {"question": [{"type": "text", "text": "2 + 2?"}], "output": ANSWERED},
        {"question": "2 + 2?", "output": ANSWERED, "reasoning": ["Ask.", "We add."]},
        {"question": "2 + 2?", "response": ANSWERED, "attempt": "Added them up."},
    ],
    ids=lambda row: " ".join(row),
)
def test_the_reply_after_a_call_is_found_in_its_column(row):
    [trace] = casekit.read_traces([row])
    assert (trace.question, trace.thinking, trace.attempt) == ("2 + 2?", "We add.", "It is 4.")


def test_a_turn_that_cannot_be_read_before_an_attempt_costs_only_its_row():
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    asked = ["Why?", "How?", [{"type": "image_url", "image_url": {"url": "a.png"}}]]
    rows = [{"messages": [*earlier, {"role": "user", "content": each}], "attempt": "It is 4."} for each in asked]
    assert len(casekit.curate(rows, strategy="none").dataset) == 2
