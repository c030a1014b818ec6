"""The one pass through a model's own layers, and what the engine does as a GPU's memory allows."""

import math
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from peft import LoraConfig
from transformers import AutoModelForCausalLM, PreTrainedModel

from casekit.engines.settings import EngineSettings
from casekit.engines.transformers import attention, decoder
from casekit.engines.transformers.blocks import Block
from casekit.engines.transformers.cpu_kernels import cpu_kernels
from casekit.engines.transformers.engine import TransformersEngine
from casekit.engines.transformers.projection import PackedModel
from casekit.engines.transformers.scorers import CopiedState, SeparatePrompts, TreeScorer, tree_scorer
from casekit.engines.tree import Span
from casekit.errors import CasekitError
from casekit.runs.folder import Trial
from casekit.training.held_out import saved_model
from casekit.training.student import Student
from tests.engines.transformers.test_scorers import LABELS, LONGROPE, largest_difference, load, random_tree
from tests.support.tiny import ARCHITECTURES, longest_prompt, save_tiny_model
from tests.support.training import settings_for

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8, "v_head_dim": 8}
MODELS = {
    "olmo2": {},
    "olmo3": {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "qwen3_moe": {"num_experts": 4, **EXPERTS},
    "mixtral": {"num_local_experts": 4, "sliding_window": 50},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16, "sliding_window": 24},
    "deepseek_v3": {"num_key_value_heads": 4, **LATENT},
    "cohere": {"logit_scale": 0.5},
    "phi": {},
    "qwen3_5": {},
    "qwen3_5_moe_text": {**ARCHITECTURES["qwen3_5"][1], "num_experts": 4, **EXPERTS},
}
QWEN3_NEXT = MODELS["qwen3_5_moe_text"]


def scorer_of(folder, **keys):
    engine = TransformersEngine(str(folder), EngineSettings(dtype="float32", device="cpu", **keys))
    return engine._scorer


@pytest.mark.parametrize("architecture", MODELS)
def test_any_attention_model_takes_the_one_pass_and_equals_separate_prompts(tmp_path, either_kernels, architecture):
    scorer = scorer_of(save_tiny_model(tmp_path, architecture, **MODELS[architecture]), batch_tokens=200)
    assert isinstance(scorer, TreeScorer)
    tree = random_tree(0, steps=14)
    spans = [Span(tree, 0, 2), Span(random_tree(1), 1, 2), Span(tree, 12, 14)]
    assert tree.branches[12].at > attention._MERGE_FROM
    assert largest_difference(scorer, load(tmp_path), spans) < 1e-4


@pytest.mark.parametrize("decay", [1e-3, 1.0, 1e3])
@pytest.mark.parametrize("batch_tokens", [2, 4096])
def test_recurrent_layers_equal_separate_prompts_however_long_they_remember(tiny_model, decay, batch_tokens):
    model, tree = load(tiny_model("qwen3_5")), random_tree(3, steps=10 if batch_tokens > 2 else 2)
    for layer in model.model.layers[::2]:
        layer.linear_attn.A_log.data += math.log(decay)
    scorer = TreeScorer(model, batch_tokens)
    # The second time, the tree goes on from the state that the first left.
    for spans in ([Span(tree, 0, 1)], [Span(tree, 1, len(tree.branches)), Span(random_tree(4), 0, 1)]):
        assert largest_difference(scorer, model, spans) < 1e-4


def test_recurrent_layers_keep_the_hooks_that_carry_them_between_gpus(tiny_model):
    model = load(tiny_model("qwen3_5"))
    layer = add_hook_to_module(model.model.layers[0].linear_attn, AlignDevicesHook("cpu"))
    hooked = layer.forward
    assert largest_difference(TreeScorer(model, 128), model, [Span.whole(random_tree(2, steps=2))]) < 1e-4
    assert layer.forward is hooked


def test_a_model_with_an_adapter_takes_the_one_pass(tiny_model):
    model = load(tiny_model("qwen3"))
    model.add_adapter(LoraConfig(target_modules="all-linear", init_lora_weights=False))
    model.eval()
    assert largest_difference(TreeScorer(model, 128), model, [Span.whole(random_tree(2, steps=4))]) < 1e-4


def test_each_prompt_gets_the_rotary_scheme_of_its_own_length(tmp_path):
    tree = random_tree(4, steps=6)
    switch = longest_prompt(tree.branches[2]) - 1
    rope = {**LONGROPE, "original_max_position_embeddings": switch}
    model = load(save_tiny_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=switch))
    assert largest_difference(TreeScorer(model, 4096), model, [Span.whole(tree)]) < 1e-4


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [("qwen3_next", QWEN3_NEXT), ("gemma2", {"head_dim": 16}), ("bloom", {}), ("lfm2", {"full_attn_idxs": [1]})],
)
def test_a_model_whose_tokens_meet_in_other_ways_keeps_to_its_own_code(tmp_path, architecture, overrides, caplog):
    assert isinstance(scorer_of(save_tiny_model(tmp_path, architecture, **overrides)), CopiedState)
    assert "slower exact way" in caplog.text


def test_masks_are_built_where_they_are_used():
    tree = random_tree(0, steps=2)
    block = Block.of(tree.trunk, 30, len(tree.trunk), tree.branches)
    assert block.visibility(0, 24, torch.device("meta")).is_meta


def limited(fits):
    def verdict_states(self, work, rope_mode, real=decoder.Decoder.verdict_states):
        if not fits(work):
            raise torch.OutOfMemoryError
        return real(self, work, rope_mode)

    return patch.object(decoder.Decoder, "verdict_states", verdict_states)


def test_judging_halves_its_batch_when_memory_runs_out_and_gives_the_same_verdicts(tiny_model):
    engine, spans = TransformersEngine(tiny_model(), EngineSettings()), [Span.whole(random_tree(n)) for n in range(3)]
    engine.label_log_odds(spans[:1], LABELS)
    with limited(lambda work: sum(len(block.tokens) for block, _ in work) < 400):
        found = engine.label_log_odds(spans, LABELS)
    expected = torch.stack(SeparatePrompts(load(tiny_model())).log_probabilities(spans, LABELS))
    torch.testing.assert_close(torch.tensor(found), expected[..., 0] - expected[..., 1], atol=1e-3, rtol=0)
    assert engine.batch_tokens == 256
    with limited(lambda work: False), pytest.raises(CasekitError, match="one trace alone"):
        engine.label_log_odds(spans, LABELS)


def test_long_traces_do_not_hold_their_caches_at_the_same_time(tiny_model):
    engine, held = TransformersEngine(tiny_model(), EngineSettings(batch_tokens=200)), []
    with limited(lambda work: not held.append(len({id(cache) for _, cache in work}))):
        engine.label_log_odds([Span.whole(random_tree(n, steps=16)) for n in range(3)], LABELS)
        assert max(held) == 1
        engine.label_log_odds([Span.whole(random_tree(n, steps=1)) for n in range(3)], LABELS)
        assert max(held) > 1


@pytest.mark.parametrize(("gpu_bytes", "device_map"), [(10**9, {"": 0}), (10**5, "auto")])
def test_a_model_is_spread_over_gpus_only_if_one_is_too_small(tiny_model, monkeypatch, gpu_bytes, device_map):
    engine = TransformersEngine(tiny_model(), EngineSettings())
    engine.device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gpu_bytes))
    with (
        patch.object(AutoModelForCausalLM, "from_pretrained", side_effect=torch.OutOfMemoryError) as loading,
        pytest.raises(CasekitError, match="does not fit"),
    ):
        engine.model  # noqa: B018
    assert loading.call_args.kwargs["device_map"] == device_map


def test_no_kernel_is_fetched_from_the_hub(tiny_model, tmp_path):
    save_tiny_model((trial := Trial(tmp_path, "arm", 0)).model)
    with patch.object(PreTrainedModel, "set_use_kernels") as kernels:
        load(tiny_model())
        TransformersEngine(tiny_model(), EngineSettings()).model  # noqa: B018
        Student(settings_for(tiny_model())).load(torch.float32)
        with saved_model(settings_for(tiny_model()), trial):
            pass
    assert [call.args[0] for call in kernels.call_args_list] == [True] + 3 * [False], "the library's default is to"


def test_packed_layers_give_what_the_model_does_and_leave_it_as_it_was(tiny_model):
    model, tokens = load(tiny_model("qwen2")), torch.arange(3, 40)[None]
    packed = PackedModel(model)
    assert {model.lm_head, model.model.norm, model.model.layers[0].mlp} <= packed.forwards.keys() or not cpu_kernels(
        model.lm_head.weight
    )
    with torch.inference_mode():
        expected = model(tokens).logits
        assert torch.allclose(packed(input_ids=tokens).logits, expected, atol=1e-5)
        with pytest.raises(IndexError):
            packed(input_ids=tokens + 10**6)
    assert not any("forward" in vars(layer) for layer in model.modules())


def negated(forward):
    return lambda self, rows: -forward(self, rows)


def test_a_layer_with_a_familiar_name_and_another_function_keeps_its_own(tiny_model):
    model, tokens = load(tiny_model("qwen2")), torch.arange(3, 40)[None]
    for layer in (model.model.norm, model.model.layers[0].mlp):
        own = type(layer)
        layer.__class__ = type(own.__name__, (own,), {"forward": negated(own.forward)})
    with torch.inference_mode():
        assert torch.allclose(PackedModel(model)(input_ids=tokens).logits, model(tokens).logits, atol=1e-5)


def test_a_large_model_is_not_copied(tiny_model, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    assert not PackedModel(load(tiny_model("qwen2"))).forwards


@pytest.mark.parametrize("quantised", [True, False])
def test_only_a_quantised_model_may_differ_by_rounding_in_float32(tiny_model, quantised):
    engine = TransformersEngine(str(tiny_model("qwen3")), EngineSettings(dtype="float32", device="cpu"))
    engine.model.config.quantization_config = {"quant_method": "bitsandbytes"} if quantised else None
    torch.manual_seed(0)
    engine.model.model.norm.register_forward_hook(lambda _, __, states: states * (1 + torch.randn_like(states) / 150))
    assert isinstance(tree_scorer(engine.model, 512, engine.chat), TreeScorer) == quantised
