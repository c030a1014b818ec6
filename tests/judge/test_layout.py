from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from casekit.data.tokens import ChatTokenizer
from casekit.errors import CasekitError
from casekit.judge import prompts
from casekit.judge.aspects import ASPECTS
from casekit.judge.layout import Planner, window_starts
from tests.support.tiny import CHATML, CORPUS, SMOL, longest_prompt, tiny_tokenizer

THREE = list(ASPECTS.values())
TRIMMING = CHATML.replace("m['content']", "m['content'] | trim")
PIECES = ["so", " x", "2", ".", "?", "$$", "\n", "\n\n", " ", "Step:", "<|im_end|>", "</think>", "答", "é", "\r\n"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def trained(pre_tokenizer, alphabet):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=600, initial_alphabet=alphabet, special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False
    )
    backend.train_from_iterator([*CORPUS, prompts.rubric(THREE), "x.\n\n x?\n\n $$\n\n" * 5], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TRIMMING)


def joins_punctuation_to_newlines():
    """As Qwen's and Llama 3's do."""
    split = pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+"), "isolated")
    bytes_ = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return trained(pre_tokenizers.Sequence([split, bytes_]), pre_tokenizers.ByteLevel.alphabet())


def prefixes_a_space():
    """As Phi-3's and Mistral's do."""
    parts = [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Split("\n", "isolated")]
    return trained(pre_tokenizers.Sequence(parts), sorted(set("".join(PIECES) + '()"3')))


TOKENIZERS = [
    tiny_tokenizer,
    joins_punctuation_to_newlines,
    prefixes_a_space,
    lambda: AutoTokenizer.from_pretrained(SMOL),
]


@pytest.fixture(scope="module", params=list(product(TOKENIZERS, ["plain", "examples"])))
def planner(request):
    tokenizer, prompt = request.param
    chat = ChatTokenizer(tokenizer())
    bare = max(map(len, Planner(chat, THREE, 10**6, prompt).prompts("", [""], 0)))
    return Planner(chat, THREE, bare + 90, prompt)


@given(question=TEXT, steps=st.lists(TEXT, max_size=14))
@settings(max_examples=25)
@pytest.mark.slow
def test_a_tree_holds_the_tokens_of_the_separate_prompts(planner, question, steps):
    layout = planner.lay_out(question, steps)
    covered = []
    for first, span in layout.spans(0, len(steps)):
        for step, branch in enumerate(span.branches, first):
            assert span.tree.prompts(branch) == planner.prompts(question, steps[: step + 1], layout.starts[step])
            assert longest_prompt(branch) < planner.context
            covered.append(step)
    assert covered == [step for step, start in enumerate(layout.starts) if start is not None]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.integers(0, 40))
def test_no_later_step_moves_a_window(lengths, kept):
    def starts(steps):
        return window_starts(50, 4, steps, [length + 3 for length in steps])

    assert starts(lengths[:kept]) == starts(lengths)[:kept]


def test_a_full_window_drops_its_older_half_and_a_huge_step_has_none():
    lengths = [10, 10, 10, 10, 10, 10, 99, 10, 10]
    assert window_starts(45, 2, lengths, lengths) == [0, 0, 0, 0, 2, 2, None, 7, 7]


def test_thinking_is_closed_where_the_template_insists_on_opening_it():
    chat = ChatTokenizer(tiny_tokenizer("{{ messages[0]['content'] }}<|im_start|>assistant\n<think>\n"))
    prompt = Planner(chat, THREE, 4096).prompts("q", ["s"], 0)[0]
    assert chat.tokenizer.decode(prompt).endswith("<think>\n\n</think>\n\nRelevant:")


def test_the_prompt_does_not_change_with_the_date():
    chat = ChatTokenizer(tiny_tokenizer("{{ strftime_now('%Y-%m-%d') }}" + CHATML))
    assert chat.tokenizer.decode(Planner(chat, THREE, 4096).prompts("q", ["s"], 0)[0]).startswith("2025-01-01")


def test_a_template_that_rewrites_messages_is_refused():
    chat = ChatTokenizer(tiny_tokenizer(CHATML.replace("m['content']", "m['content'] | tojson")))
    with pytest.raises(CasekitError, match="method=separate"):
        Planner(chat, THREE, 4096).checked()
