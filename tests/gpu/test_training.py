import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from casekit.cli import main
from casekit.runs.files import read_table
from casekit.runs.folder import Trial
from tests.conftest import ROOT
from tests.gpu.conftest import OFFLINE_FAMILIES
from tests.support.training import Interrupted, losses, record, run, stopping_at, sums, write_rows

pytestmark = pytest.mark.gpu

KEYS = {"global_batch_size": 3, "max_steps": 6, "learning_rate": 1e-3}


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", sums(7))


@pytest.mark.parametrize("name", OFFLINE_FAMILIES)
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_a_family_trains_in_bf16_as_it_does_in_float32_on_the_cpu(tmp_path, family, data, name, lora):
    keys = KEYS | {"lora": lora and {"lora_dropout": 0}, "held_out": data.path}
    found = run(tmp_path / "gpu", family(name), data, **keys)
    assert torch.cuda.max_memory_allocated() > 0
    expected = run(tmp_path / "cpu", family(name), data, use_cpu=True, **keys)
    assert losses(found) == pytest.approx(losses(expected), abs=0.05)
    saved, reference = (read_table(trial.held_out)["loss"].to_pylist() for trial in (found, expected))
    assert saved == pytest.approx(reference, abs=0.05)


@pytest.mark.parametrize("keys", [{"per_device_train_batch_size": 3}, {"padding_free": True}], ids=str)
def test_rows_that_share_a_pass_do_not_see_each_other(tmp_path, tiny_model, data, keys):
    together = run(tmp_path / "together", tiny_model(), data, **KEYS | {"per_device_train_batch_size": 3} | keys)
    assert losses(together) == pytest.approx(losses(run(tmp_path / "alone", tiny_model(), data, **KEYS)), abs=0.02)


def test_an_interrupted_training_resumes_to_the_same_model(tmp_path, tiny_model, data):
    with stopping_at(5), pytest.raises(Interrupted):
        run(tmp_path / "stopped", tiny_model(), data, save_steps=4, **KEYS)
    resumed, whole = (run(tmp_path / name, tiny_model(), data, save_steps=4, **KEYS) for name in ("stopped", "whole"))
    assert record(resumed)["resumed_from"] == "checkpoint-4"
    torch.testing.assert_close(*(load_file(trial.model / "model.safetensors") for trial in (resumed, whole)))


def words(tiny_model, folder):
    questions = write_rows(folder / "questions.jsonl", sums(4)).path
    return [
        *(f"data.path={write_rows(folder / 'rows.jsonl', sums(8)).path}", f"output_dir={folder / 'out'}"),
        *(f"judge.model={tiny_model()}", "curate.drop_fraction=0.2", f"train.model={tiny_model()}"),
        *("train.max_steps=2", f"train.held_out={questions}"),
        *(f"evaluate.benchmarks={questions}", "evaluate.max_tokens=8", "evaluate.engine=transformers"),
    ]


def test_run_uses_every_gpu(tiny_model, tmp_path):
    main(["run", *words(tiny_model, tmp_path), "hardware.training=fsdp"])
    trial, gpus = Trial(tmp_path / "out", "default", 0), torch.cuda.device_count()
    assert (record(trial)["processes"], record(trial)["sharded"], trial.results.exists()) == (gpus, gpus > 1, True)


@pytest.mark.parametrize(
    ("config", "options"),
    [("one-gpu", []), ("fsdp2", []), ("fsdp2", ["--fsdp_offload_params", "true"])],
    ids=["one-gpu", "fsdp", "offload"],
)
def test_a_launched_training_takes_the_steps_of_a_plain_one(tiny_model, tmp_path, data, config, options):
    gpus = 1 if config == "one-gpu" else torch.cuda.device_count()
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", f"recipes/accelerate/{config}.yaml"]
    keys = KEYS | {"model": tiny_model(), "held_out": data.path, "save_steps": 4}
    recipe = [f"data.path={data.path}", f"output_dir={tmp_path / 'out'}", *(f"train.{k}={v}" for k, v in keys.items())]
    command = [*launch, f"--num_processes={gpus}", f"--main_process_port={20_000 + os.getpid() % 10_000}", *options]
    subprocess.run([*command, "train/sft.py", *recipe], cwd=ROOT, check=True, timeout=300)
    launched, plain = Trial(tmp_path / "out", "default", 0), run(tmp_path / "plain", data=data, **keys)
    assert (record(launched)["processes"], record(launched)["sharded"]) == (gpus, config == "fsdp2")
    assert losses(launched) == pytest.approx(losses(plain), abs=0.02)
    saved, reference = (read_table(trial.held_out)["loss"].to_pylist() for trial in (launched, plain))
    assert saved == pytest.approx(reference, abs=0.05)
