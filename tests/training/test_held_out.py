import pytest
import torch
from transformers import AutoModelForCausalLM
from transformers.integrations import is_fsdp_enabled

from casekit.engines.registry import open_engine
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.evaluation.summary import summarise
from casekit.runs.folder import Trial
from casekit.runs.workers import Workers
from casekit.training import held_out
from casekit.training.settings import TrainSettings
from tests.support.stages import train
from tests.support.training import settings_for, sums, write_rows

SHORT = {"global_batch_size": 2, "max_steps": 2, "use_cpu": True}


@pytest.fixture
def trained(tmp_path, tiny_model):
    data = write_rows(tmp_path / "rows.jsonl", sums(4))

    def of(rows, arm="arm", **keys):
        path = rows and write_rows(tmp_path / "held.jsonl", rows).path
        trial = Trial(tmp_path / "out", arm, 0)
        return trial, train(settings_for(tiny_model(), held_out=path, **SHORT, **keys), data, trial)

    return of


def test_the_loss_is_the_models_own_on_the_reply(tmp_path, tiny_model):
    settings = settings_for(tiny_model(), held_out=write_rows(tmp_path / "held.jsonl", sums(3)).path)
    model, engine = AutoModelForCausalLM.from_pretrained(tiny_model()), open_engine(tiny_model(), EngineSettings())
    for example in held_out.held_out_examples(settings):
        tokens = torch.tensor(example.tokens).long()[None]
        labels = tokens.clone()
        labels[0, : example.prompt_length] = -100
        assert held_out.mean_loss(engine, example) == pytest.approx(model(tokens, labels=labels).loss.item(), abs=1e-5)


def test_other_held_out_traces_are_measured_without_training_again(trained):
    trial, first = trained(sums(8)[4:])
    stored = trial.held_out.stat().st_mtime_ns
    assert trained(sums(8)[4:])[1] == {**first, "skipped": True}
    assert trial.held_out.stat().st_mtime_ns == stored
    _, other = trained(sums(12)[8:])
    assert other["skipped"]
    assert other["held_out_loss"] != first["held_out_loss"]
    trained(None)
    assert not trial.held_out.exists()
    assert len(list(trial.folder.glob("set-aside/losses-*/held_out.parquet"))) == 2


def test_arms_are_compared_on_it_and_leaks_are_named(trained):
    (idle, before), (learning, after) = (
        trained(sums(10)[2:], arm, learning_rate=rate) for arm, rate in (("idle", 0), ("learning", 1e-2))
    )
    summary = summarise([idle, learning])
    assert summary["arms"]["idle"]["held_out_loss"]["value"] == pytest.approx(before["held_out_loss"])
    [found] = summary["comparisons"]
    assert found["value"] == pytest.approx(after["held_out_loss"] - before["held_out_loss"])
    assert found["sentence"].startswith("learning is better than idle in held-out loss")
    assert "idle was trained on 2 of the held-out questions." in found["warnings"]
    assert before["notes"] and trained(sums(10)[2:], "twin", learning_rate=0)[1]["notes"] == before["notes"]


def test_a_row_that_cannot_be_scored_is_refused_before_training(trained, tmp_path):
    with pytest.raises(CasekitError, match=r"train\.held_out: row .* over the limit of 200"):
        trained([{"question": "Why?", "attempt": "So. " * 500}], max_length=200)
    assert not (tmp_path / "out/arms/arm/seed-0/model").exists()


def test_after_fsdp_the_saved_model_is_loaded_as_outside_it(trained, tiny_model, monkeypatch):
    trial, _ = trained(None)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "true")
    monkeypatch.setattr("transformers.distributed.fsdp._is_torch_distributed_initialized", lambda: True)
    load, seen = AutoModelForCausalLM.from_pretrained, []
    monkeypatch.setattr(
        AutoModelForCausalLM,
        "from_pretrained",
        lambda *given, **keys: seen.append(is_fsdp_enabled()) or load(*given, **keys),
    )
    monkeypatch.setenv("WORLD_SIZE", "8")
    with held_out.saved_model(settings_for(tiny_model()), trial):
        assert Workers.current().count == 1, "a worker would keep to its own GPU"
    assert (seen, is_fsdp_enabled(), Workers.current().count) == ([False], True, 8)


def test_a_part_is_refused_as_the_loss_covers_the_whole_response():
    with pytest.raises(CasekitError, match="held_out: unknown key 'part'"):
        TrainSettings.parse({"model": "m", "held_out": {"path": "held.jsonl", "part": "attempt"}})
