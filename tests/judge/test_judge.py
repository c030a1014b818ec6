import shutil
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casekit import CasekitError, Judge
from casekit.judge.layout import TOO_LONG
from tests.support.tiny import SMOL, save_tiny_model

QUESTION = "What is the sum of two and three?"
STEPS = ["First we add the numbers.\n\n", "Bananas are yellow!\n\n", "$$2+3=5$$\n\n", "So the final answer is 5."]
STEP = st.lists(st.sampled_from([" the", " sum", "7", ".", "\n", "<|im_end|>", "é"]), max_size=25).map("".join)


def flat(scores, steps=None):
    return [score for column in scores.values() for score in column[:steps]]


@pytest.fixture(scope="module")
def narrow_judge(tiny_model):
    """Its context holds the rubric and a few steps."""

    @cache
    def make(architecture, method="one_pass"):
        bare = len(Judge(tiny_model(architecture)).scorer.planner.prompts(QUESTION, [""], 0)[0])
        return Judge(tiny_model(architecture), context=bare + 70, method=method, batch_tokens=100)

    return make


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "phi3", "gemma3", "qwen3_5"])
def test_the_one_pass_equals_a_prompt_for_each_step_and_aspect(tiny_model, architecture):
    keys = {"dtype": "float32", "aspects": ["relevance", "coherence", "correctness", {"brevity": "it is short."}]}
    fast, plain = (Judge(tiny_model(architecture), method=method, **keys) for method in ("one_pass", "separate"))
    found, expected = fast.score(QUESTION, STEPS), plain.score(QUESTION, STEPS)
    assert list(found) == ["relevance", "coherence", "correctness", "brevity"]
    assert flat(found) == pytest.approx(flat(expected), abs=1e-4)
    assert max(flat(found)) - min(flat(found)) > 0.02
    assert fast.scorer.engine.tokens_computed < plain.scorer.engine.tokens_computed / 8


@pytest.mark.slow
def test_the_one_pass_equals_the_reference_on_a_real_model():
    found, expected = (
        Judge(SMOL, method=method, aspects="relevance", dtype="float32").score(QUESTION, STEPS[:2])
        for method in ("one_pass", "separate")
    )
    assert flat(found) == pytest.approx(flat(expected), abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen3_5"])
@given(steps=st.lists(STEP, min_size=1, max_size=8), later=st.lists(STEP, max_size=3), kept=st.integers(1, 8))
@settings(max_examples=8)
def test_changing_or_removing_later_steps_changes_no_earlier_score(narrow_judge, architecture, steps, later, kept):
    kept = min(kept, len(steps))
    first, second = narrow_judge(architecture).score_many([(QUESTION, steps), (QUESTION, steps[:kept] + later)])
    assert flat(second, kept) == pytest.approx(flat(first, kept), abs=1e-4)
    assert [step for step in second.windowed if step < kept] == [step for step in first.windowed if step < kept]


def test_a_long_trace_is_windowed_and_says_so(narrow_judge):
    steps = [*STEPS, "x" * 200, *STEPS]
    scores, expected = (narrow_judge("llama", method).score(QUESTION, steps) for method in ("one_pass", "separate"))
    assert 0 not in scores.windowed
    assert {5, 6, 7, 8} <= set(scores.windowed)
    assert scores.failed == {4: TOO_LONG}
    assert scores.unjudged == [4]
    assert flat(scores) == pytest.approx(flat(expected), abs=1e-4)
    assert not scores.passes({"relevance": 0.0})


def test_a_question_too_long_for_the_context_fails_every_step(narrow_judge):
    assert narrow_judge("llama").score("why " * 500, STEPS).failed == dict.fromkeys(range(4), TOO_LONG)


def test_batches_come_back_in_order_and_match_single_calls(tiny_model):
    traces = [(QUESTION, STEPS), ("Other?", []), ("Other?", STEPS[::-1]), (QUESTION, STEPS)]
    batched = Judge(tiny_model()).score_many(iter(traces))
    single = Judge(tiny_model())
    assert [flat(scores) for scores in batched] == [
        pytest.approx(flat(single.score(*each)), abs=1e-5) for each in traces
    ]
    assert batched[1] == {"relevance": [], "coherence": []}
    assert not batched[1].passes({"relevance": 0.0})


def test_stored_scores_are_found_without_loading_weights(tiny_model, tmp_path):
    expected = Judge(tiny_model(), store=tmp_path).score(QUESTION, STEPS)
    again = Judge(tiny_model(), store=tmp_path, batch_tokens=77)
    assert again.score(QUESTION, STEPS) == expected
    assert (again.judged_traces, again.scorer.engine.tokens_computed) == (0, 0)
    assert "model" not in vars(again.scorer.engine)


def test_new_weights_under_an_old_name_are_judged_anew(tmp_path):
    folder = save_tiny_model(tmp_path / "model", seed=1)
    before = Judge(folder, store=tmp_path / "scores").score(QUESTION, STEPS)
    save_tiny_model(folder, seed=2)
    assert Judge(folder, store=tmp_path / "scores").score(QUESTION, STEPS) != before


def test_the_fingerprint_follows_all_that_changes_a_score_and_nothing_else(tiny_model, tmp_path):
    changes = [{}, {"dtype": "bfloat16"}, {"context": 999}, {"aspects": "relevance"}]
    changes += [{"aspects": {"relevance": "our own wording.", "coherence": None}}, {"method": "reasoning"}]
    assert len({Judge(tiny_model(), **keys).fingerprint for keys in changes}) == len(changes)
    moved = shutil.copytree(tiny_model(), tmp_path / "moved")
    assert Judge(moved, dtype="float32", batch_tokens=9).fingerprint == Judge(tiny_model()).fingerprint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dtpye": "float32"}, "Did you mean 'dtype'"),
        ({"aspects": ["relevence"]}, "Did you mean 'relevance'"),
        ({"aspects": {"steps": "it is fine."}}, "cannot name an aspect"),
        ({"context": 10**6}, "more than the 4096"),
        ({"context": 20}, "no room"),
        ({"device": "cuda:99"}, "GPUs"),
    ],
)
def test_a_mistaken_key_is_named(tiny_model, keys, message):
    with pytest.raises(CasekitError, match=message):
        Judge(tiny_model(), **keys).score(QUESTION, STEPS)


def test_unsplit_text_is_not_judged_letter_by_letter(tiny_model):
    with pytest.raises(CasekitError, match="split_steps"):
        Judge(tiny_model()).score(QUESTION, "One long text.")


def test_a_model_that_lacks_weights_is_refused_and_not_filled_with_noise(tmp_path):
    folder = save_tiny_model(tmp_path)
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"num_hidden_layers": 3', '"num_hidden_layers": 4'))
    with pytest.raises(CasekitError, match="would be random"):
        Judge(folder).score(QUESTION, STEPS)


def test_a_step_that_can_never_fit_leaves_nothing_to_ask_again(tiny_model, tmp_path):
    judge = Judge(tiny_model(), context=1024, store=tmp_path)
    assert judge.score("Why?", ["So. " * 2000]).failed and judge.met_failures and judge.is_settled
