import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM, GenerationConfig

from casekit import CasekitError
from casekit.engines.base import Failure, Prompt, Sampling
from casekit.engines.registry import open_engine
from casekit.engines.settings import EngineSettings
from casekit.engines.transformers import batch, generation
from casekit.engines.transformers.reward import RewardEngine
from tests.judge.scorers.test_reward import save_classifier
from tests.support.tiny import ARCHITECTURES, save_tiny_model, tiny_tokenizer

QUESTIONS = ["Two?", "What is the sum of two and three? " * 6, "Two?", "First we add the numbers, so what is it?"]
WARM = Sampling(temperature=0.9, top_p=0.8, probabilities=True)


def engine_of(model, **keys):
    return open_engine(str(model), EngineSettings(dtype="float32", device="cpu", **keys))


def ask(text, max_tokens=12, **keys):
    return Prompt([{"role": "user", "content": text}], max_tokens, **keys)


def run(engine, prompts, sampling):
    results = dict(engine.generate(prompts, sampling))
    return [results[index] for index in range(len(prompts))]


@torch.inference_mode()
def reference(model, engine, prompt, sampling):
    """One prompt, read again from the start for every token, with no cache and no padding."""
    tokens, reply, probabilities = engine.prompt_tokens(prompt), [], []
    generator = torch.Generator().manual_seed(prompt.seed)
    while len(reply) < prompt.max_tokens and engine.chat.tokenizer.eos_token_id not in reply:
        logits = model(torch.tensor([tokens + reply]), use_cache=False).logits[:, -1]
        reply.append(int(generation.draw(logits, [generator], sampling)))
        probabilities.append(float(logits.softmax(-1)[0, reply[-1]]))
    return engine.chat.tokenizer.decode(reply).removesuffix("<|im_end|>"), probabilities


def assert_matches_reference(folder, prompts, engine=None):
    engine, model = engine or engine_of(folder), AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt, result in zip(prompts, run(engine, prompts, WARM), strict=True):
        text, probabilities = reference(model, engine, prompt, WARM)
        assert (result.text, result.tokens) == (text, len(probabilities))
        assert result.probabilities == pytest.approx(probabilities, rel=2e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_gives_what_each_prompt_gives_alone(tiny_model, architecture, monkeypatch):
    # Short, so that some chunks of some rows are all padding.
    monkeypatch.setattr(batch, "PREFILL_COLUMNS", 16)
    monkeypatch.setattr(batch, "SPARE_COLUMNS", 4)
    lengths = [3, 9, 20, 6]
    prompts = [ask(text, length, seed=length) for text, length in zip(QUESTIONS, lengths, strict=True)]
    assert_matches_reference(tiny_model(architecture), prompts)


def varied(count):
    return [ask(QUESTIONS[n % 4], 2 + 7 * n % 23, seed=n) for n in range(count)]


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen3_5"])
def test_rows_that_join_later_get_what_they_would_alone(tiny_model, architecture):
    engine, sizes = engine_of(tiny_model(architecture), batch_size=3), []
    embeddings = engine.model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, inputs: sizes.extend([len(inputs[0])] * (inputs[0].shape[1] == 1)))
    assert_matches_reference(tiny_model(architecture), varied(12), engine)
    # A row's first token comes from reading its prompt. Sliding and recurrent layers are not refilled.
    assert (sum(sizes) / len(sizes) > 2.4) == (architecture == "llama")


def limit_memory(model, tokens):
    def check(_, arguments, keywords):
        if keywords["attention_mask"].numel() > tokens:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(check, with_kwargs=True)


@pytest.mark.parametrize("architecture", ["llama", "gemma3"])
def test_running_out_of_memory_shrinks_the_batch_and_changes_no_response(tiny_model, architecture, caplog, monkeypatch):
    monkeypatch.setattr(generation, "_ROOM_TO_GROW", 2)
    engine = engine_of(tiny_model(architecture))
    limit_memory(engine.model, 200)
    assert_matches_reference(tiny_model(architecture), varied(12), engine)
    assert caplog.text.count("memory ran out") == 1


def test_a_batch_grows_back_once_there_is_memory_again(tiny_model, monkeypatch):
    # So that a hundred steps stand for thousands.
    monkeypatch.setattr(generation, "_REGROW", generation._REGROW**500)
    monkeypatch.setattr(generation, "_ROOM_TO_GROW", 2)
    engine, sizes = engine_of(tiny_model(), batch_size=8), []

    def short_of_memory_at_first(_, arguments, keywords):
        rows, columns = keywords["attention_mask"].shape
        if len(sizes) < 20 and rows * columns > 60:
            raise torch.OutOfMemoryError
        sizes.append(rows)

    engine.model.register_forward_pre_hook(short_of_memory_at_first, with_kwargs=True)
    run(engine, [ask(f"{number}?", 12) for number in range(60)], Sampling())
    assert max(sizes[:20]) < 4 and max(sizes) == 8


def test_a_response_that_does_not_fit_alone_is_one_error(tiny_model):
    limit_memory((engine := engine_of(tiny_model())).model, 30)
    with pytest.raises(CasekitError, match="one response alone"):
        run(engine, varied(4), WARM)


WHOLE_TEXTS = {
    "statistics": lambda engine: engine.token_statistics([5, 6, 7, 8], [2, 3]),
    "rewards": lambda engine: engine.step_log_odds([5, 6, 7, 8], [3]),
}


@pytest.mark.parametrize("kind", WHOLE_TEXTS)
def test_a_whole_text_is_read_without_cudnn_and_running_out_of_memory_is_explained(tiny_model, tmp_path, kind):
    engine, enabled = engine_of(tiny_model()), []
    if kind == "rewards":
        save_classifier(tmp_path)
        engine = RewardEngine(str(tmp_path), engine.settings, "token_classifier")

    def run_out(*_):
        enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
        raise torch.OutOfMemoryError

    engine.model.register_forward_pre_hook(run_out)
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]), pytest.raises(CasekitError, match="`context`"):
        WHOLE_TEXTS[kind](engine)
    assert enabled == [False]


def test_generation_does_not_use_cudnns_attention(tiny_model):
    engine, enabled = engine_of(tiny_model()), []
    engine.model.register_forward_pre_hook(lambda *_: enabled.append(torch.backends.cuda.cudnn_sdp_enabled()))
    # Set here, as a training in the same process may have switched it off.
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]):
        run(engine, [ask("Two?", 2)], WARM)
        assert enabled == [False, False] and torch.backends.cuda.cudnn_sdp_enabled()


def test_longrope_switches_for_each_row_at_its_own_length(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [6.0] * 4}
    save_tiny_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=28)
    assert_matches_reference(tmp_path, [ask(text, 20, seed=seed) for seed, text in enumerate(QUESTIONS)])


def test_greedy_decoding_is_that_of_transformers(tiny_model):
    engine, prompt = engine_of(tiny_model()), ask(QUESTIONS[1])
    tokens = torch.tensor([engine.prompt_tokens(prompt)])
    expected = engine.model.generate(tokens, max_new_tokens=12, do_sample=False)[0, tokens.shape[1] :]
    assert run(engine, [prompt], Sampling())[0].text == engine.chat.tokenizer.decode(expected)


def test_draws_follow_the_tempered_nucleus():
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().repeat(6000, 1)
    generators = [torch.Generator().manual_seed(seed) for seed in range(len(logits))]
    drawn = generation.draw(logits, generators, Sampling(temperature=0.5, top_p=0.9))
    # Squared, the weights are 1, 16, 4 and 9 thirtieths; the likeliest three are the first to reach 0.9.
    assert (drawn.bincount() / len(drawn)).tolist() == pytest.approx([0, 16 / 29, 4 / 29, 9 / 29], abs=0.02)
    assert 0 not in drawn


def test_a_seed_decides_the_text_whatever_the_batch(tiny_model):
    prompts = [ask(text, seed=seed) for seed, text in enumerate(QUESTIONS)]
    together = [result.text for result in run(engine_of(tiny_model()), prompts, WARM)]
    assert together == [result.text for result in run(engine_of(tiny_model(), batch_size=1), prompts, WARM)]
    assert together[0] != together[2]


def test_the_checkpoints_sampling_defaults_do_not_leak_in(tiny_model, tmp_path):
    save_tiny_model(tmp_path)
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=9.0, max_new_tokens=2).save_pretrained(tmp_path)
    assert run(engine_of(tmp_path), [ask("Two?")], WARM) == run(engine_of(tiny_model()), [ask("Two?")], WARM)


def test_a_finished_row_is_given_at_once_and_leaves_the_batch(tiny_model):
    engine, rows_seen = engine_of(tiny_model()), []
    engine.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: rows_seen.append(len(inputs[0])))
    results = engine.generate([ask("Two?", 5, seed=1), ask("Two?", 2, seed=2)], WARM)
    assert next(results)[0] == 1
    assert rows_seen == [1, 2], "the shared prompt is read once"
    assert next(results)[0] == 0
    assert rows_seen == [1, 2, 1, 1, 1]


def test_a_stop_text_ends_the_generation_and_is_left_out(tiny_model):
    engine = engine_of(tiny_model())
    whole = run(engine, [ask("Two?", 40)], Sampling())[0].text
    stop = next(whole[n : n + 3] for n in range(8, len(whole)) if whole[n : n + 3].isascii())
    (result,) = run(engine, [ask("Two?", 40)], Sampling(stop=(stop,)))
    assert (result.text, result.finish) == (whole.partition(stop)[0], "stop")
    assert result.tokens < 40


def test_a_base_model_stops_at_its_templates_end_of_turn(tmp_path):
    save_tiny_model(tmp_path, tokenizer=tiny_tokenizer(eos_token="<|endoftext|>"))
    engine = engine_of(tmp_path)
    end_of_turn = engine.chat.tokenizer.convert_tokens_to_ids("<|im_end|>")
    engine.model.lm_head.register_forward_hook(lambda _, __, out: out.index_fill(-1, torch.tensor(end_of_turn), 99))
    (result,) = run(engine, [ask("Two?")], Sampling())
    assert (result.text, result.finish, result.tokens) == ("", "end", 1)


def test_the_budget_gives_way_to_the_prompt(tiny_model):
    engine = engine_of(tiny_model(), context=32)
    prompts = [ask("Two?", 32), ask(QUESTIONS[1], 32)]
    short, long = run(engine, prompts, Sampling())
    assert (short.finish, short.tokens) == ("length", 32 - len(engine.prompt_tokens(prompts[0])))
    assert isinstance(long, Failure)
    assert "no room" in long.reason


def test_an_overflow_is_a_failure_and_not_a_text(tiny_model):
    engine = engine_of(tiny_model())
    engine.model.lm_head.register_forward_hook(lambda _, __, out: out * torch.nan)
    assert "not finite" in run(engine, [ask("Two?")], WARM)[0].reason
