from dataclasses import replace

import pytest

from casekit.data.formats import FORMATS, noted_format
from casekit.data.saved_template import template_for
from casekit.data.trace import Trace
from tests.support.tiny import tiny_tokenizer


def test_s1_labels_only_an_attempt_that_lacks_the_label():
    assert FORMATS["s1"].before_attempt("t", "It is 5.") == "\n<|im_start|>answer\nAnswer: "
    assert FORMATS["s1"].before_attempt("t", "So.\nFinal Answer:5") == "\n<|im_start|>answer\n"


@pytest.mark.parametrize("name", FORMATS)
def test_a_response_without_thinking_gets_no_delimiters(name):
    assert FORMATS[name].before_thinking("") + FORMATS[name].before_attempt("", "5") == ""


def test_a_rows_turns_hold_its_thinking_apart_until_a_format_writes_it():
    trace = Trace("0", "Sum?", "Add.", "3", system="Be brief.")
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Sum?"}]
    assert (trace.prompt, replace(trace, system=None).prompt) == (prompt, prompt[1:])
    assert trace.messages == [*prompt, {"role": "assistant", "content": "3", "reasoning_content": "Add."}]
    replies = {"[THINK]Add.[/THINK]3": {}, "3": {"thinking": ""}, "[THINK]Add.": {"attempt": ""}}
    for reply, change in replies.items():
        turns = FORMATS["magistral"].inline(replace(trace, **change).messages)
        assert turns == [*prompt, {"role": "assistant", "content": reply}]


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_read_back_from_its_note(name):
    assert noted_format(FORMATS[name].note + "{{ '<think>' }}") is FORMATS[name]
    assert noted_format("{{ '<think>' }}") is None


def test_a_model_trained_several_times_has_its_latest_format():
    tokenizer = tiny_tokenizer()
    for name in ("think", "s1", "think"):
        tokenizer.chat_template = template_for(tokenizer, FORMATS[name])
        assert noted_format(tokenizer.chat_template) == FORMATS[name]
