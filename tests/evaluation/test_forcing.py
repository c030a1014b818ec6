import pytest

from casekit import CasekitError
from casekit.data.formats import FORMATS
from casekit.engines.base import Failure, Prompt, Sampling
from casekit.evaluation.forcing import BudgetForcing
from casekit.runs.files import read_table
from tests.support.scripted_engine import ScriptedEngine
from tests.support.tiny import CHATML, save_tiny_model, tiny_tokenizer

PROMPT = Prompt([{"role": "user", "content": "Two?"}], max_tokens=30)


def thinker(close):
    def reply(prompt):
        if close in prompt.prefill:
            return " 2"
        return f", check.\n{close} 1" if prompt.prefill.endswith("Wait") else f"a b c d.\n{close} 1"

    return ScriptedEngine(reply)


def force(engine, budget, waits=0, text_format="think", opened=False):
    forcing = BudgetForcing(engine, FORMATS[text_format], opened, budget, waits)
    ((_, result),) = forcing.generate([PROMPT], Sampling(probabilities=True))
    return result


def test_thinking_within_the_budget_ends_by_itself():
    assert force(thinker("</think>"), 20).text == "<think>\na b c d.\n</think>\n\n 2"


def test_the_cap_ends_the_thinking_and_asks_for_the_answer():
    result = force(thinker("<|im_start|>answer"), 2, text_format="s1")
    assert result.text == "<|im_start|>think\na b\n<|im_start|>answer\nFinal Answer: 2"
    assert result.tokens == len(result.probabilities) == 4


def test_wait_takes_the_place_of_the_end_as_often_as_asked():
    engine = thinker("</think>")
    assert force(engine, 20, waits=2, opened=True).text == "a b c d.\nWait, check.\nWait, check.\n</think>\n\n 2"
    assert [prompt.max_tokens for prompt in engine.prompts] == [20, 16, 14, 22]
    assert len({prompt.seed for prompt in engine.prompts}) == 4


def test_waiting_stops_at_the_cap():
    assert force(thinker("</think>"), 5, waits=9).text == "<think>\na b c d.\nWait,\n</think>\n\nFinal Answer: 2"


def test_a_failure_in_any_round_is_the_result():
    engine = ScriptedEngine(lambda prompt: Failure("down") if "Wait" in prompt.prefill else "a</think>")
    assert force(engine, 20, waits=1) == Failure("down")


def test_a_tight_context_keeps_room_for_the_answer_or_cuts_off():
    engine = ScriptedEngine(lambda prompt: "a " * 99)
    engine.context = len(engine.prompt_tokens(PROMPT)) + 12
    result = force(engine, 20, opened=True)
    assert [prompt.max_tokens for prompt in engine.prompts] == [6]
    assert (result.finish, result.text) == ("length", "a a a a a a\n</think>\n\nFinal Answer:")


def test_a_real_model_is_forced_in_the_format_it_was_trained_in(run, trial, tmp_path):
    model = save_tiny_model(tmp_path / "s1", tokenizer=tiny_tokenizer(FORMATS["s1"].note + CHATML))
    run(str(model), thinking_budget=8, max_tokens=16, limit=2)
    for row in read_table(trial.samples).to_pylist():
        assert row["thinking"]
        assert row["attempt"].startswith("Final Answer:")
        assert len(row["attempt"]) > len("Final Answer:")


def test_a_model_with_no_delimiters_cannot_be_forced(run, tmp_path):
    with pytest.raises(CasekitError, match=r"evaluate\.thinking_format"):
        run(
            str(save_tiny_model(tmp_path / "plain", tokenizer=tiny_tokenizer(FORMATS["plain"].note + CHATML))),
            thinking_budget=5,
        )


def test_other_delimiters_are_forced_anew(run, trial, tmp_path):
    model = str(save_tiny_model(tmp_path / "bare", tokenizer=tiny_tokenizer("{{ messages[0]['content'] }}")))
    for tags in (["<a>", "</a>"], ["<b>", "</b>"]):
        run(model, thinking_budget=4, max_tokens=40, limit=1, delimiters=tags)
        assert read_table(trial.samples)["attempt"][0].as_py().startswith("Final Answer:")
