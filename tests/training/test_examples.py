"""The tokens and labels of a row, under the real templates of many families."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from casekit.data.delimiters import split_response
from casekit.data.formats import noted_format
from casekit.data.saved_template import with_default_system
from casekit.data.templates import with_stopped_clock
from casekit.data.trace import Trace
from casekit.errors import CasekitError
from casekit.training.check import mark
from casekit.training.examples import tokenise
from casekit.training.student import Student
from tests.support.tiny import CHATML, SMOL, tiny_tokenizer
from tests.support.training import real_template, settings_for

TRACE = Trace("0", "What is 2 + 3?", "First we add.\n\nThen we check.", "It is 5.")
QUESTION = [{"role": "user", "content": TRACE.question}]

TURNS = {
    "think": "<think>\nFirst we add.\n\nThen we check.\n</think>\n\nIt is 5.",
    "s1": "<|im_start|>think\nFirst we add.\n\nThen we check.\n<|im_start|>answer\nAnswer: It is 5.",
    "plain": "First we add.\n\nThen we check.\n\nIt is 5.",
}

# Template: how the prompt must end, and the token that ends a turn.
FAMILIES = {
    "qwen2_5": ("<|im_start|>assistant\n", "<|im_end|>"),
    "qwen3": ("<|im_start|>assistant\n", "<|im_end|>"),
    "qwen3_5_think": ("<|im_start|>assistant\n", "<|im_end|>"),
    "qwen3_5_nothink": ("<|im_start|>assistant\n", "<|im_end|>"),
    "deepseek_r1_distill": ("<｜Assistant｜>", "<｜end▁of▁sentence｜>"),
    "llama3": ("assistant<|end_header_id|>\n\n", "<|eot_id|>"),
    "gemma3": ("<start_of_turn>model\n", "<end_of_turn>"),
    "phi3_5": ("<|assistant|>\n", "<|end|>"),
}
OTHER_CONTROLS = ["<|return|>", "<|start|>", "<|channel|>", "<turn|>", "<|channel>", "<channel|>", "<|eot|>", "</s>"]
OTHER_CONTROLS += ["<|end_message|>"]


@pytest.fixture
def student_with(tmp_path, tiny_model):
    """A student whose EOS is a base model's, and whose tokenizer would add a BOS of its own."""

    def make(template=CHATML, **keys):
        tokenizer = tiny_tokenizer(template, eos_token="<|endoftext|>")
        tokenizer.add_special_tokens({"bos_token": "<s>"})
        tokenizer.add_tokens(sorted({end for _, end in FAMILIES.values()}), special_tokens=True)
        tokenizer.add_tokens(OTHER_CONTROLS, special_tokens=True)
        tokenizer.add_bos_token = True
        tokenizer.save_pretrained(tmp_path)
        shutil.copy(Path(tiny_model()) / "config.json", tmp_path)
        return Student(settings_for(tmp_path, **keys))

    return make


def example_of(student, trace=TRACE):
    (example,) = tokenise([trace], student)
    return example


@pytest.mark.parametrize("name", TURNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_whole_turn_is_trained_after_the_prompt_that_the_saved_template_gives(student_with, tmp_path, family, name):
    student = student_with(real_template(family), format=name)
    example = example_of(student)
    student.tokenizer.save_pretrained(tmp_path / "saved")
    saved = AutoTokenizer.from_pretrained(tmp_path / "saved")
    prompt = saved.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    prompt_end, end_token = FAMILIES[family]

    assert example.tokens[~example.trained].tolist() == example.tokens[: len(prompt)].tolist() == prompt
    assert saved.decode(prompt).endswith(prompt_end)
    assert saved.decode(example.tokens[example.trained].tolist()) == TURNS[name] + end_token
    assert saved.eos_token == end_token


@pytest.mark.parametrize("family", ["deepseek_r1_distill", "qwen3_5_think"])
def test_only_the_think_tags_leave_a_template(student_with, family):
    student = student_with(real_template(family))
    turns = [*QUESTION, {"role": "assistant", "content": "5"}, *QUESTION]
    for keys, cut in [({}, "<think>\n"), ({"enable_thinking": False}, ""), ({"add_generation_prompt": False}, "")]:
        keys = {"tokenize": False, "add_generation_prompt": True, **keys}
        original = student.tokenizer.apply_chat_template(turns, chat_template=real_template(family), **keys)
        assert student.tokenizer.apply_chat_template(turns, **keys) + cut == original


def test_thinking_is_trained_under_a_template_that_drops_it(student_with):
    student = student_with(real_template("deepseek_r1_distill"))
    conversation = [*QUESTION, {"role": "assistant", "content": TURNS["think"]}]
    assert "First we add" not in student.tokenizer.apply_chat_template(conversation, tokenize=False)
    example = example_of(student)
    assert student.tokenizer.decode(example.tokens[example.thinking].tolist()) == TRACE.thinking
    assert example.trained[example.thinking].all()


@pytest.mark.parametrize(
    ("family", "name", "switch"),
    [
        ("gptoss", "gpt_oss", {}),
        ("gemma4_v5", "gemma4", {"enable_thinking": True}),
        ("gemma4_v10", "gemma4", {"enable_thinking": True}),
        ("mistral_medium_3_5", "magistral", {"reasoning_effort": "high"}),
        ("mistral_large_4", "magistral", {}),
        ("muse_spark", "custom", {}),
        ("qwen3", "think", {}),
    ],
)
@pytest.mark.parametrize("thinking", [TRACE.thinking, ""], ids=["thinking", "none"])
def test_a_student_is_trained_as_its_own_template_writes_the_turn(student_with, family, name, switch, thinking):
    student = student_with(real_template(family))
    example = example_of(student, replace(TRACE, thinking=thinking))
    text, reply = (student.tokenizer.decode(t.tolist()) for t in (example.tokens, example.tokens[example.trained]))
    thoughts = dict.fromkeys(["thinking", "reasoning_content"], thinking) if thinking else {}
    turns = [*QUESTION, {"role": "assistant", "content": TRACE.attempt, **thoughts}]
    own = {"chat_template": real_template(family), "tokenize": False, **(switch if thinking else {})}
    own["chat_template"] = with_stopped_clock(own["chat_template"])
    assert student.format.name == name
    if (family, thinking) == ("gemma4_v10", ""):
        # This template has the empty block in its prompt, and leaves it out of a finished turn.
        prompt = student.tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, **own)
        assert text == f"{prompt}{TRACE.attempt}<turn|>" and prompt.endswith("<channel|>")
    else:
        assert text == student.tokenizer.apply_chat_template(turns, **own).rstrip()
    if thinking:
        saved_prompt = student.tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
        assert text == saved_prompt + reply
        read = split_response(reply, formats=[noted_format(student.tokenizer.chat_template)])
        assert (read.thinking, read.attempt) == (TRACE.thinking, TRACE.attempt)


@pytest.mark.parametrize(
    ("family", "keys", "block"),
    [
        ("qwen3_5_think", {}, "<think>\n\n</think>\n\n"),
        ("deepseek_r1_distill", {}, "<think>\n\n</think>\n\n"),
        ("nemotron_3_nano", {}, "<think></think>"),
        ("glm4_7", {}, "</think>"),
        ("qwen3", {"format": "s1"}, ""),
        ("qwen2_5", {}, ""),
        ("llama3", {}, ""),
    ],
)
def test_a_row_without_thinking_has_the_empty_block_of_a_thinking_student(student_with, family, keys, block):
    student = student_with(real_template(family), **keys)
    example = example_of(student, replace(TRACE, thinking=""))
    assert student.tokenizer.decode(example.tokens[example.trained][:-1].tolist()) == block + TRACE.attempt
    assert example.thinking is None


@pytest.mark.parametrize("system", [None, "/no_think"])
def test_the_empty_block_comes_once_where_the_switch_is_in_the_system_prompt(student_with, system):
    template = (
        "{% set off = enable_thinking is false or messages[0].content == '/no_think' %}"
        "Mode: {{ 'plain' if off else 'thinking' }}\n"
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{{ '<think>\n\n</think>\n' if off }}{% endif %}"
    )
    student = student_with(template)
    text = student.tokenizer.decode(example_of(student, replace(TRACE, thinking="", system=system)).tokens.tolist())
    assert text.endswith(f"assistant\n<think>\n\n</think>\n{TRACE.attempt}<|im_end|>")


def test_a_format_may_be_given_in_place_of_the_students_own(student_with):
    for spec, start in [("think", "<think>\nFirst"), (["<plan>", "</plan>"], "<plan>First")]:
        student = student_with(real_template("gptoss"), format=spec)
        assert f"<|start|>assistant<|channel|>final<|message|>⟦{start}" in mark(example_of(student), student)


def test_a_format_whose_thinking_would_end_the_turn_is_refused(student_with):
    with pytest.raises(CasekitError, match=r"end both the thinking and the turn.*train\.format=think"):
        student_with(real_template("inkling"))


def test_the_bos_is_not_doubled(student_with):
    student = student_with(real_template("llama3"))
    assert student.tokenizer("a")["input_ids"][0] == student.tokenizer.bos_token_id
    assert example_of(student).tokens.tolist().count(student.tokenizer.bos_token_id) == 1


def test_control_strings_in_a_row_stay_text(student_with):
    student = student_with("{% for m in messages %}<|im_start|>{{ m['content'] }}<|im_end|>{% endfor %}")
    quoted = "a</think><|im_end|><|im_start|>b"
    clean, quoting = (example_of(student, Trace("0", text, text, text)).tokens.tolist() for text in ("a", quoted))
    controls = student.tokenizer.added_tokens_decoder
    assert [token for token in quoting if token in controls] == [token for token in clean if token in controls]
    assert student.tokenizer.decode(quoting).count(quoted) == 3


def test_masked_steps_stay_in_the_text_and_leave_the_loss():
    student = Student(settings_for(SMOL))
    thinking, attempt = "\n Add 二. Cats purr. Check it.", "Rain falls.\n\nIt is 5."
    columns = {"masked_thinking": [[thinking.index("Cats"), thinking.index("Check")]], "masked_attempt": [[0, 13]]}
    masked, whole = (example_of(student, Trace("0", "q", thinking, attempt, columns=kept)) for kept in (columns, {}))
    assert masked.tokens.tolist() == whole.tokens.tolist()
    assert mark(masked, student).endswith(
        "assistant\n⟦<think>\nAdd 二.⟧ Cats purr.⟦ Check it.\n</think>\n\n⟧Rain falls.\n\n⟦It is 5.<|im_end|>⟧"
    )


@pytest.mark.parametrize("spans", [[[0, 99]], [[3, 1]], "0-3", [0, 3]])
def test_spans_that_do_not_fit_the_text_are_refused(student_with, spans):
    with pytest.raises(CasekitError, match="masked_attempt of row 0"):
        example_of(student_with(), Trace("0", "q", "", "short", columns={"masked_attempt": spans}))


def test_a_default_system_prompt_is_kept_to_the_letter_and_yields_to_another():
    system = 'Put it in \\boxed{}, "好" 🙂\n{{ x }} {% y %}'
    tokenizer = tiny_tokenizer(with_default_system(CHATML, system))
    for given, expected in [([], system), ([{"role": "system", "content": "Other"}], "Other")]:
        assert tokenizer.apply_chat_template([*given, *QUESTION], tokenize=False) == (
            f"<|im_start|>system\n{expected}<|im_end|>\n<|im_start|>user\n{TRACE.question}<|im_end|>\n"
        )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (real_template("gemma"), "refuses row 0: System role not supported.*data.columns.system=null"),
        ("{{ messages[-1]['content'] }}", "loses the system message of row 0"),
        (None, "no chat template.*train.chat_template_path"),
        ("{% if %}", "chat template of .* fails"),
    ],
    ids=["refusing", "losing", "missing", "broken"],
)
def test_a_template_that_cannot_hold_the_row_is_refused(student_with, template, message):
    with pytest.raises(CasekitError, match=message):
        example_of(student_with(template), Trace("0", "q", "t", "a", system="Be brief."))


def test_a_base_model_takes_a_template_from_a_file_or_a_model(student_with, tmp_path, tiny_model):
    (tmp_path / "given.j2").write_text(CHATML)
    for source in (str(tmp_path / "given.j2"), tiny_model()):
        student = student_with(None, chat_template_path=source, eos_token="<|endoftext|>")
        assert mark(example_of(student), student).endswith(f"assistant\n⟦{TURNS['think']}<|endoftext|>⟧")
    with pytest.raises(CasekitError, match="no token '<stop>'"):
        student_with(eos_token="<stop>")
