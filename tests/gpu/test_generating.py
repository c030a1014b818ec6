import pytest

from casekit.engines.base import Sampling
from casekit.engines.registry import open_engine
from casekit.engines.settings import EngineSettings
from casekit.hardware.machine import GIB
from tests.engines.test_generation import WARM, ask, engine_of, run, varied
from tests.gpu.conftest import leave_only, steps
from tests.support.shapes import QWEN_8B
from tests.support.tiny import ARCHITECTURES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_are_those_of_the_cpu(tiny_model, architecture):
    engines = open_engine(tiny_model(architecture), EngineSettings(batch_size=3)), engine_of(tiny_model(architecture))
    found, expected = (run(engine, varied(8), Sampling()) for engine in engines)
    assert engines[0].device.type == "cuda" and found == expected


def test_a_seed_gives_the_same_sample_in_any_batch(tiny_model):
    alone, together = (
        [each.text for each in run(open_engine(tiny_model(), EngineSettings(batch_size=size)), varied(8), WARM)]
        for size in (1, 5)
    )
    assert alone == together and len(set(alone)) == 8


def test_generating_goes_on_with_smaller_batches_when_the_memory_runs_out(model, caplog):
    engine = open_engine(model(QWEN_8B), EngineSettings(batch_size=32))
    prompts = [ask(f"{number}. " + " ".join(steps(2000)), 8) for number in range(32)]
    run(engine, prompts[:1], Sampling())
    leave_only(GIB)
    assert [each.tokens for each in run(engine, prompts, Sampling())] == [8] * 32
    assert [record.levelname for record in caplog.records] == ["WARNING"]
