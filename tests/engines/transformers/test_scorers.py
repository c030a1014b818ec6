import random
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModelForCausalLM

from casekit import Judge
from casekit.engines.settings import EngineSettings
from casekit.engines.transformers import attention
from casekit.engines.transformers.engine import TransformersEngine
from casekit.engines.transformers.scorers import CopiedState, SeparatePrompts, TreeScorer, check_one_pass
from casekit.engines.tree import Branch, Labels, PromptTree, Span
from casekit.errors import CasekitError
from tests.support.tiny import longest_prompt, save_tiny_model

LABELS = Labels(7, 8)
RUBRIC = list(range(10, 40))


def random_tree(seed, steps=12, longest=70):
    draw = random.Random(seed)

    def tokens(count):
        return tuple(draw.randrange(5, 300) for _ in range(count))

    trunk, branches = list(RUBRIC) + list(tokens(9)), []
    for _ in range(steps):
        since = len(trunk)
        trunk += tokens(draw.randint(1, longest))
        branches.append(Branch(len(trunk), tokens(draw.randint(0, 4)), (tokens(2), tokens(1), tokens(3)), since))
    return PromptTree(trunk, branches, len(RUBRIC))


def load(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


def largest_difference(scorer, model, spans):
    """Of the scores. The probability that the labels hold together must agree too."""
    expected, found = (torch.cat(each.log_probabilities(spans, LABELS)) for each in (SeparatePrompts(model), scorer))
    assert expected.diff().std() > 0.1
    difference = float((found.diff().sigmoid() - expected.diff().sigmoid()).abs().max())
    assert (found.logsumexp(-1) - expected.logsumexp(-1)).abs().max() < 1e-3 + 20 * difference
    return difference


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "phi3", "gemma3", "mistral"])
@pytest.mark.parametrize("batch_tokens", [48, 4096])
def test_the_one_pass_equals_separate_prompts(tiny_model, either_kernels, architecture, batch_tokens):
    model = load(tiny_model(architecture))
    spans = [Span.whole(random_tree(0, steps=16)), Span.whole(random_tree(1, steps=1)), Span(random_tree(2), 3, 6)]
    assert spans[0].tree.branches[-1].at > attention._MERGE_FROM + 128
    assert largest_difference(TreeScorer(model, batch_tokens), model, spans) < 1e-4


LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [2.0, 4.0, 8.0, 16.0],
}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.5, "logits_scaling": 2.0}


@pytest.mark.parametrize(
    ("architecture", "overrides"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0}}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1}),
        ("mistral", {"sliding_window": 50}),
        ("smollm3", {"no_rope_layer_interval": 2}),
        ("granite", GRANITE),
        ("phi3", {"sliding_window": 50, "partial_rotary_factor": 0.5}),
        ("gemma3", {"final_logit_softcapping": 1.0}),
    ],
)
def test_the_one_pass_follows_the_options_of_a_config(tmp_path, either_kernels, architecture, overrides):
    model = load(save_tiny_model(tmp_path, architecture, **overrides))
    assert largest_difference(TreeScorer(model, 128), model, [Span.whole(random_tree(3, steps=6))]) < 1e-4


def test_each_prompt_gets_the_rotary_scheme_of_its_own_length(tmp_path):
    tree = random_tree(4, steps=6)
    # Between the lengths of one branch's prompts.
    switch = longest_prompt(tree.branches[2]) - 1
    rope = {**LONGROPE, "original_max_position_embeddings": switch}
    model = load(save_tiny_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=switch))
    scorer = TreeScorer(model, 4096)
    assert scorer.switch == switch
    assert largest_difference(scorer, model, [Span.whole(tree)]) < 1e-4


def test_copied_states_equal_separate_prompts_on_a_recurrent_model(tiny_model):
    model = load(tiny_model("qwen3_5"))
    tree = random_tree(5, steps=5)
    assert largest_difference(CopiedState(model), model, [Span(tree, 0, 2), Span(tree, 2, 4), Span(tree, 1, 5)]) < 1e-4


@pytest.mark.parametrize("make", [lambda model: TreeScorer(model, 64), CopiedState])
def test_a_tree_read_in_pieces_costs_and_scores_the_same(tiny_model, make):
    model, tree = load(tiny_model("llama")), random_tree(6)
    whole, pieces = make(model), make(model)
    [expected] = whole.log_probabilities([Span.whole(tree)], LABELS)
    found = [pieces.log_probabilities([Span(tree, *part)], LABELS)[0] for part in ((0, 1), (1, 5), (5, 12))]
    torch.testing.assert_close(torch.cat(found), expected, atol=1e-4, rtol=0)
    assert pieces.tokens_computed == whole.tokens_computed


def test_the_rubric_and_each_trunk_are_read_once(tiny_model):
    scorer, trees = TreeScorer(load(tiny_model("llama")), 64), [random_tree(seed) for seed in range(3)]
    scorer.log_probabilities([Span.whole(tree) for tree in trees], LABELS)
    own = sum(len(tree.trunk) - len(RUBRIC) + sum(branch.tokens for branch in tree.branches) for tree in trees)
    assert scorer.tokens_computed == len(RUBRIC) + own


@pytest.mark.parametrize("architecture", ["qwen3", "gemma3", "qwen3_5"])
def test_half_precision_stays_near_the_reference(tiny_model, architecture):
    scorer = TreeScorer(load(tiny_model(architecture), torch.bfloat16), 128)
    assert 0 < largest_difference(scorer, load(tiny_model(architecture)), [Span.whole(random_tree(7))]) < 0.06


def test_unpacked_half_precision_as_on_a_gpu_stays_near_the_reference(tiny_model, monkeypatch):
    monkeypatch.setenv("CASEKIT_CPU_KERNELS", "0")
    monkeypatch.setattr("casekit.engines.transformers.projection.can_pack", lambda weight: False)
    scorer = TreeScorer(load(tiny_model("qwen3"), torch.bfloat16), 128)
    assert 0 < largest_difference(scorer, load(tiny_model("qwen3")), [Span.whole(random_tree(7))]) < 0.06


def test_states_are_those_of_the_models_own_layers(tiny_model):
    tree = random_tree(10, steps=5)
    engine = TransformersEngine(tiny_model("qwen3"), EngineSettings(batch_tokens=64))
    _, states = engine.states([Span(tree, 0, 2), Span(tree, 2, 5)], [1, 2])
    branch = tree.branches[3]
    with torch.inference_mode():
        output = load(tiny_model("qwen3"))(torch.tensor(tree.prompts(branch)[2:]), output_hidden_states=True)
    own = torch.stack(output.hidden_states[1:3], 2)[0]
    close = {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(torch.tensor(states.probes[1, 2]), own[-1], **close)
    torch.testing.assert_close(torch.tensor(states.steps[1]), own[branch.since : branch.at].mean(0), **close)
    torch.testing.assert_close(torch.tensor(states.before[1]), own[tree.shared : branch.since].mean(0), **close)
    assert len(engine._state_readers[2].decoder.body.layers) == 2


def test_the_self_check_catches_a_kernel_that_merges_wrongly(tiny_model, monkeypatch):
    monkeypatch.setenv("CASEKIT_CPU_KERNELS", "0")
    engine = TransformersEngine(tiny_model("llama"), EngineSettings())
    check_one_pass(TreeScorer(engine.model, 4096).short, engine.model, engine.chat)
    kernel = attention._kernel
    monkeypatch.setattr(attention, "_kernel", lambda *arguments: (kernel(*arguments)[0], -kernel(*arguments)[1]))
    with pytest.raises(CasekitError, match="differs from"):
        check_one_pass(TreeScorer(engine.model, 4096).short, engine.model, engine.chat)


@pytest.mark.parametrize(
    ("dtype", "width", "flashes"),
    [(torch.float32, 64, False), (torch.bfloat16, 256, True), (torch.bfloat16, 512, False)],
)
def test_the_cuda_kernels_are_called_with_shapes_that_they_accept(monkeypatch, dtype, width, flashes):
    """The flash kernel takes only half precision, and heads up to 256 wide. Gemma 4 has some of 512."""
    flash = Mock(wraps=torch.ops.aten._scaled_dot_product_flash_attention)
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_flash_attention", flash)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    queries, keys = (
        torch.empty(2, 4, 37, width, dtype=dtype, device="meta"),
        torch.empty(2, 600, width, dtype=dtype, device="meta"),
    )
    sight = attention.BlockMask(0, 500, torch.empty(37, 37, dtype=dtype, device="meta"))
    assert attention.attend(queries, keys, keys, sight, 0.125).shape == queries.shape
    assert flash.called == flashes


def test_copied_state_reads_a_shared_rubric_once(tiny_model):
    model, first = load(tiny_model("granite")), random_tree(0, steps=2)
    second = PromptTree(list(first.trunk), first.branches, first.shared)
    scorer, costs = CopiedState(model), []
    for tree in (first, second):
        assert largest_difference(scorer, model, [Span.whole(tree)]) < 1e-4
        costs.append(scorer.tokens_computed - sum(costs))
    assert costs[0] - costs[1] == first.shared > 0


@pytest.mark.parametrize(
    ("architecture", "method"),
    [
        ("llama", "one_pass"),
        ("llama", "separate"),
        ("llama", "best_of_n"),
        ("olmo2", "one_pass"),
        ("qwen3_5", "one_pass"),
    ],
)
def test_a_model_that_is_about_to_write_something_else_gives_no_verdict(tmp_path, architecture, method):
    model = load(save_tiny_model(tmp_path, architecture, tie_word_embeddings=False))
    steps = ["One.\n\n", "Two."]
    assert Judge(tmp_path, method=method).score("Why?", steps).unjudged == []
    with torch.no_grad():
        # Whatever the state, one of each pair of opposite rows gets a huge logit.
        model.lm_head.weight[10:42], model.lm_head.weight[42:74] = 30 * torch.eye(32), -30 * torch.eye(32)
    model.save_pretrained(tmp_path)
    scores = Judge(tmp_path, method=method).score("Why?", steps)
    assert scores["relevance"] == scores["coherence"] == [None, None]
    assert "judge.method=reasoning" in scores.failed[0]
