import pytest

import casekit
from tests.support.conversations import STOCK, TOOLS, blundering, call, calling, result

ASKED, DONE = {"role": "user", "content": "How many gears?"}, {"role": "assistant", "content": "Five."}
GEARS = {"item": "gears"}
LOOKED = [calling(call("a", GEARS)), result("a", "5")]
AGAIN = [calling(call("b", '{"item":"gears"}')), result("b", "5")]
ORDER = {"type": "function", "function": {"name": "order", "parameters": {"type": "object"}}}


def defects(turns, tools=(*TOOLS, ORDER), asked=ASKED):
    return casekit.inspect([{"messages": [asked, *turns], "tools": list(tools)}]).rows["defects"][0]


def tagged(text):
    return [
        {"role": "assistant", "content": f"<tool_call>{text}</tool_call>"},
        {"role": "user", "content": "<tool_response>5</tool_response>"},
        DONE,
    ]


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([*LOOKED, DONE], []),
        ([calling(call("a", GEARS, "count")), result("a", "5"), DONE], ["unknown_tool"]),
        ([calling(call("a", {"item": 3})), result("a", "5"), DONE], ["bad_arguments"]),
        ([calling(call("a", {})), result("a", "5"), DONE], ["bad_arguments"]),
        ([calling(call("a", '{"item": "gea')), result("a", "5"), DONE], ["bad_arguments"]),
        (tagged('{"name": "stock", "arguments": {"item": }}'), ["bad_arguments"]),
        ([LOOKED[0], DONE], ["missing_result"]),
        ([calling(call("a", GEARS), call("b", {"item": "cogs"})), result("b", "5"), DONE], ["missing_result"]),
        ([*LOOKED, calling(call("b", {"item": "cogs"}))], ["missing_result"]),
        (LOOKED[:1], []),
        ([*LOOKED, calling(call("c", {}, "order"))], []),
        ([*LOOKED, calling(call("c", {"item": "cogs"})), result("c", "1"), *AGAIN, DONE], []),
        ([*[*LOOKED, calling(call("c", {}, "order")), result("c", "sent")] * 2, DONE], ["repeated_call"]),
        (tagged("\n<function=sell>\n<parameter=item>\ngears\n</parameter>\n</function>\n"), ["unknown_tool"]),
        (tagged("\\n{'name': 'stock', 'arguments': {'item': 'gears'}}\\n"), []),
        ([*LOOKED, *AGAIN, DONE], ["repeated_call"]),
        ([*LOOKED, AGAIN[0], result("b", "6"), DONE], []),
        ([*LOOKED, calling(call("c", {}, "order")), result("c", "sent"), *AGAIN, DONE], []),
        ([*LOOKED, DONE, ASKED, *AGAIN, DONE], []),
        ([calling(call("a", {})) | {"weight": 0}, result("a", "error"), *AGAIN, DONE], []),
        ([calling(call("a", GEARS), thinking="Let me look again. " * 60), result("a", "5"), DONE], ["loop"]),
        ([LOOKED[0], result("a", "Same line again. " * 60 + "I am Qwen.<|im_end|>"), DONE], []),
    ],
)
def test_each_defect_is_found_and_its_likeness_is_not(turns, expected):
    assert defects(turns) == expected


def test_tools_that_only_the_prompt_lists_count():
    asked = {"role": "user", "content": '<tools>\n{"name": "stock"}\n{"name": "order"}\n</tools> How many?'}
    found = [defects(tagged(f'{{"name": "{name}", "arguments": {{}}}}'), (), asked) for name in ("order", "sell")]
    assert found == [[], ["unknown_tool"]]


@pytest.mark.parametrize("schema", [{"type": "dict"}, {"$ref": "missing.json"}, {"item": {"type": "str, optional"}}])
def test_a_schema_that_cannot_be_read_faults_no_call(schema):
    assert defects([*LOOKED, DONE], [STOCK | {"parameters": schema}]) == []


def test_the_filter_records_the_call_and_conversations_that_only_end_alike_are_no_duplicates():
    faulty = {"messages": [ASKED, calling(call("a", {"item": 3})), result("a", "5"), DONE], "tools": TOOLS}
    sound, direct = ({"messages": [ASKED, *turns, DONE], "tools": TOOLS} for turns in (LOOKED, []))
    done = casekit.curate([sound, faulty, direct, sound, blundering()], strategy="none", drop_defects=True)
    assert list(done.decisions["reason"]) == ["defect: bad_arguments", "defect: duplicate"]
    assert '"item": 3' in done.decisions[0]["text"]


def test_a_prompts_tools_count_beside_the_rows():
    asked = {"role": "user", "content": '<tools>\n{"name": "sell"}\n</tools> How many?'}
    assert defects(tagged('{"name": "sell", "arguments": {}}'), asked=asked) == []
