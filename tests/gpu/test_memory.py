import gc

import pytest
import torch

from casekit.hardware.machine import GIB
from casekit.pipeline import needs, runner
from casekit.recipe.loading import load_recipe
from casekit.runs.folder import Trial
from tests.gpu.conftest import steps
from tests.support.shapes import QWEN_4B, QWEN_8B, QWEN_32B
from tests.support.training import losses, write_rows

pytestmark = pytest.mark.gpu

CHARACTERS = 16_000
# The allocator does not count the CUDA context, which the estimates include.
CONTEXT_GIB = 0.75


def assert_estimate_holds(estimate, work):
    """The estimate may be high by half and 2 GiB, but must never be low."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    work()
    measured = torch.cuda.max_memory_allocated() / GIB + CONTEXT_GIB
    print(
        f"estimated {estimate:.1f} GiB, measured {measured:.1f}, reserved {torch.cuda.max_memory_reserved() / GIB:.1f}"
    )
    assert measured <= estimate <= 1.5 * measured + 2


@pytest.mark.parametrize("name", [QWEN_8B, QWEN_32B])
def test_judging_takes_the_estimated_memory(model, name, tmp_path):
    rows = [{"question": f"Why {number}?", "attempt": "\n\n".join(steps(CHARACTERS))} for number in range(3)]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    recipe = load_recipe(None, {"data.path": data.path, "judge.model": model(name), "output_dir": tmp_path})
    [need] = runner.Runner(recipe, "score").stages[0].workload().need
    print(need)
    assert_estimate_holds(need.on_gpu(gpus=1, gpu_gib=80), lambda: runner.score(recipe))


@pytest.mark.parametrize(("name", "lora"), [(QWEN_4B, False), (QWEN_4B, True), (QWEN_8B, True), (QWEN_32B, True)])
def test_a_training_step_takes_the_estimated_memory(model, name, lora, tmp_path):
    row = {"question": "Why?", "attempt": " ".join(steps(CHARACTERS)), "finish_reason": "stop"}
    data = write_rows(tmp_path / "rows.jsonl", [row] * 2)
    train = {"model": model(name), "lora": lora, "max_steps": 3, "global_batch_size": 2, "learning_rate": 1e-4}
    recipe = load_recipe(None, {"data.path": data.path, "train": train, "output_dir": tmp_path})
    need = needs.training(recipe.arms["default"], data, curated=True).need
    print(need)
    assert_estimate_holds(need.on_gpu("one_gpu", 1), lambda: runner.train(recipe))
    first, *_, last = losses(Trial(tmp_path, "default", 0))
    assert last < first
