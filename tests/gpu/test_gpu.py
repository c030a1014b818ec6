"""`make test-gpu`: the scorer, training and the memory estimates on a real GPU, with random weights of real shapes.

Each model has its real widths and vocabulary, and only a few layers, so that a 24 GB GPU is enough.
"""

import gc
import os
import time
from importlib.util import find_spec

import pytest
import torch
from transformers import AutoModelForCausalLM

from casekit.cli import main
from casekit.hardware.machine import GIB
from casekit.judge.judge import Judge
from casekit.pipeline import needs, runner
from casekit.recipe.loading import load_recipe
from casekit.runs.folder import Trial
from tests.support.shapes import QWEN_4B, QWEN_8B, QWEN_32B, config_of
from tests.support.tiny import SHAPE, tiny_tokenizer
from tests.support.training import losses, record, sums, write_rows

pytestmark = pytest.mark.gpu

REHEARSAL = bool(os.environ.get("CASEKIT_REHEARSE_GPU"))
"""Runs this file on a CPU with tiny sizes, to find faults in the tests themselves. No memory is measured."""
CHARACTERS = 1500 if REHEARSAL else 16_000
"""Of a long trace. The tiny tokenizer makes about a token of each."""
# The allocator does not count the CUDA context, which the estimates include.
CONTEXT_GIB = 0.75


@pytest.fixture(scope="module", autouse=True)
def _has_a_gpu():
    assert REHEARSAL or torch.cuda.is_available(), "torch sees no GPU"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folders = {}

    def of(name):
        if name not in folders:
            sizes = {**SHAPE, "vocab_size": 1024, "head_dim": 8, "max_position_embeddings": 32768} if REHEARSAL else {}
            torch.manual_seed(0)
            with torch.device("cpu" if REHEARSAL else "cuda"):
                built = AutoModelForCausalLM.from_config(config_of(name, **sizes | {"num_hidden_layers": 2}))
            built.save_pretrained(folder := tmp_path_factory.mktemp("model"))
            tiny_tokenizer().save_pretrained(folder)
            folders[name] = str(folder)
        return folders[name]

    return of


def steps(characters):
    return [
        f"Twice {number} is {2 * number}, and {number} more make {3 * number}." for number in range(characters // 40)
    ]


def assert_estimate_holds(estimate, work):
    """The estimate may be high by half and 2 GiB, but must never be low."""
    if REHEARSAL:
        return work()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    work()
    measured = torch.cuda.max_memory_allocated() / GIB + CONTEXT_GIB
    print(
        f"estimated {estimate:.1f} GiB, measured {measured:.1f}, reserved {torch.cuda.max_memory_reserved() / GIB:.1f}"
    )
    assert measured <= estimate <= 1.5 * measured + 2
    return None


@pytest.mark.parametrize("name", [QWEN_8B, QWEN_32B])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_the_one_pass_equals_separate_prompts(model, name, dtype, tolerance):
    scores = []
    for method in ("one_pass", "separate"):
        with Judge(model(name), method=method, dtype=dtype) as judge:
            scores.append(torch.tensor(list(dict(judge.score("Why?", steps(CHARACTERS // 8)).items()).values())))
    assert scores[1].std() > 0
    assert (scores[0] - scores[1]).abs().max() < tolerance


def test_the_one_pass_is_faster_than_separate_prompts(model):
    seconds = {}
    for method in ("one_pass", "separate"):
        with Judge(model(QWEN_8B), method=method) as judge:
            judge.score("This loads the weights.", steps(200))
            start = time.perf_counter()
            judge.score("Why?", steps(CHARACTERS // 2))
            seconds[method] = time.perf_counter() - start
    print(", ".join(f"{method}: {value:.2f} s" for method, value in seconds.items()))
    # Separate prompts have some hundred times the tokens, so only a broken fast path can miss this.
    assert 3 * seconds["one_pass"] < seconds["separate"]


@pytest.mark.parametrize("name", [QWEN_8B, QWEN_32B])
def test_judging_takes_the_estimated_memory(model, name, tmp_path):
    rows = [{"question": f"Why {number}?", "attempt": "\n\n".join(steps(CHARACTERS))} for number in range(3)]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    recipe = load_recipe(None, {"data.path": data.path, "judge.model": model(name), "output_dir": tmp_path})
    [need] = runner.Runner(recipe, "score").stages[0].workload().need
    assert_estimate_holds(need.on_gpu(gpus=1, gpu_gib=80), lambda: runner.score(recipe))


@pytest.mark.parametrize(("name", "lora"), [(QWEN_4B, False), (QWEN_8B, True), (QWEN_32B, True)])
def test_a_training_step_takes_the_estimated_memory(model, name, lora, tmp_path):
    data = write_rows(
        tmp_path / "rows.jsonl",
        [{"question": "Why?", "attempt": " ".join(steps(CHARACTERS)), "finish_reason": "stop"}] * 2,
    )
    train = {"model": model(name), "lora": lora, "max_steps": 3, "global_batch_size": 2, "learning_rate": 1e-4}
    recipe = load_recipe(None, {"data.path": data.path, "train": train, "output_dir": tmp_path})
    need = needs.training(recipe.arms["default"], data, curated=True).need
    assert_estimate_holds(need.on_gpu("one_gpu", 1), lambda: runner.train(recipe))
    first, *_, last = losses(Trial(tmp_path, "default", 0))
    assert last < first


def words(tiny_model, folder):
    questions = write_rows(folder / "questions.jsonl", sums(4)).path
    return [
        *(f"data.path={write_rows(folder / 'rows.jsonl', sums(8)).path}", f"output_dir={folder / 'out'}"),
        *(
            f"judge.model={tiny_model()}",
            "curate.drop_fraction=0.2",
            f"train.model={tiny_model()}",
            "train.max_steps=2",
        ),
        *(f"train.held_out={questions}", f"evaluate.benchmarks={questions}", "evaluate.max_tokens=8"),
    ]


def test_run_uses_every_gpu(tiny_model, tmp_path):
    main(["run", *words(tiny_model, tmp_path), "evaluate.engine=transformers", "hardware.training=fsdp"])
    trial, gpus = Trial(tmp_path / "out", "default", 0), max(1, torch.cuda.device_count())
    assert (record(trial)["processes"], record(trial)["sharded"], trial.results.exists()) == (gpus, gpus > 1, True)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_training_offloads(tiny_model, tmp_path):
    main(["train", *words(tiny_model, tmp_path), "curate=null", "hardware.training=offload"])
    assert record(Trial(tmp_path / "out", "default", 0))["sharded"]


@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
def test_vllm_agrees_with_transformers(model):
    scores = []
    for keys in ({}, {"engine": "vllm", "engine_args": {"gpu_memory_utilization": 0.6, "enforce_eager": True}}):
        with Judge(model(QWEN_8B), **keys) as judge:
            scores.append(judge.score("Why?", steps(800))["relevance"])
    assert scores[0] == pytest.approx(scores[1], abs=0.05)
