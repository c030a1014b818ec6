from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch
from safetensors.torch import load_file, save_file

from casekit.engines.settings import EngineSettings
from casekit.engines.transformers.engine import TransformersEngine
from casekit.engines.transformers.scorers import TreeScorer
from casekit.engines.tree import Span
from casekit.hardware.machine import GIB
from casekit.judge.judge import Judge
from tests.engines.transformers.test_scorers import largest_difference, load, random_tree
from tests.gpu.conftest import OFFLINE_FAMILIES, leave_only, steps
from tests.support.families import FAMILIES
from tests.support.shapes import QWEN_8B, QWEN_32B

pytestmark = pytest.mark.gpu

WIDE_HEADS = "Gemma 4 with heads of 512"
each_family = pytest.mark.parametrize("name", [*OFFLINE_FAMILIES, WIDE_HEADS])


def save_judge(name, folder):
    """None is quantised, as it would then need kernels from the Hub."""
    if name != WIDE_HEADS:
        return str(replace(FAMILIES[name], quantised=None).save(folder))
    gemma = FAMILIES["Gemma 4 31B"]
    replace(gemma, config=gemma.config | {"head_dim": 256, "global_head_dim": 512}).save(folder)
    # Gemma 4 does not scale its attention, which over wide random heads would turn on every rounding.
    weights = load_file(file := folder / "model.safetensors")
    save_file({key: value / 8 if "q_norm" in key else value for key, value in weights.items()}, file, {"format": "pt"})
    return str(folder)


def judged(model, characters, **keys):
    """Returns the scores, and the tokens that they took."""
    with Judge(model, **keys) as judge:
        scores = torch.tensor(list(dict(judge.score("Why?", steps(characters)).items()).values()))
        return scores, judge.scorer.engine.tokens_computed


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3", "qwen3_5"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.06)])
def test_the_one_pass_equals_separate_prompts_on_the_cpu(tiny_model, architecture, dtype, tolerance):
    scorer = TreeScorer(load(tiny_model(architecture), dtype).cuda(), 256)
    spans = [Span.whole(random_tree(0, steps=16))]
    assert largest_difference(scorer, load(tiny_model(architecture)), spans) < tolerance


@pytest.mark.parametrize("name", [QWEN_8B, QWEN_32B])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_the_one_pass_equals_separate_prompts_at_real_widths(model, name, dtype, tolerance, caplog):
    (found, tokens), (expected, separate_tokens) = (
        judged(model(name), 2000, method=method, dtype=dtype) for method in ("one_pass", "separate")
    )
    assert expected.std() > 0 and (found - expected).abs().max() < tolerance
    assert 20 * tokens < separate_tokens and not caplog.records


@each_family
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_a_family_judges_in_one_pass_as_it_does_on_the_cpu(tmp_path, name, dtype, tolerance):
    folder = save_judge(name, tmp_path)
    with Judge(folder, dtype=dtype) as judge:
        found = torch.tensor(list(dict(judge.score("Why?", steps(400)).items()).values()))
        assert isinstance(judge.scorer.engine._scorer, TreeScorer)
    expected, _ = judged(folder, 400, dtype="float32", device="cpu")
    assert expected.std() > 1e-3 and (found - expected).abs().max() < tolerance


@each_family
def test_a_family_gives_the_likelihoods_that_it_does_on_the_cpu(tmp_path, name):
    folder, tokens = save_judge(name, tmp_path), list(range(40, 340))
    found, expected = (
        TransformersEngine(folder, EngineSettings(**keys)).token_statistics(tokens, range(1, 300)).surprisals
        for keys in ({"dtype": "bfloat16"}, {"dtype": "float32", "device": "cpu"})
    )
    assert abs(found - expected).mean() < 0.1 * expected.std()


def test_judging_goes_on_with_smaller_batches_when_the_memory_runs_out(model):
    expected, _ = judged(model(QWEN_8B), 16_000)
    with Judge(model(QWEN_8B)) as judge:
        judge.score("This loads the weights.", steps(200))
        engine = judge.scorer.engine
        full = engine.batch_tokens
        leave_only(0.6 * GIB)
        found = torch.tensor(list(dict(judge.score("Why?", steps(16_000)).items()).values()))
        assert engine.batch_tokens < full
    assert (found - expected).abs().max() < 0.05


@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
def test_vllm_agrees_with_transformers(model):
    vllm = {"engine": "vllm", "engine_args": {"gpu_memory_utilization": 0.6, "enforce_eager": True}}
    (expected, _), (found, _) = (judged(model(QWEN_8B), 800, **keys) for keys in ({}, vllm))
    assert (found - expected).abs().max() < 0.05
