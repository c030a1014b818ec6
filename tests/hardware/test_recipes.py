"""Each shipped recipe's stated hardware, held to the estimate for its models' shapes and rows as long as it allows."""

import json
import re
import shutil
from functools import cache
from pathlib import Path

import pytest

from casekit.engines.checkpoint import Checkpoint
from casekit.hardware.machine import Machine
from casekit.pipeline.fit import fit
from casekit.pipeline.runner import Runner
from casekit.recipe.loading import load_recipe
from casekit.recipe.shipped import shipped_names
from tests.cli.commanding import commands, refusal
from tests.conftest import ROOT
from tests.support.shapes import QWEN_4B, QWEN_8B, SHAPES, save_weightless
from tests.support.training import sums, write_rows

STATED = re.compile(r"^# Hardware: (\d+ × \d+) GB of GPU memory, ([\d,]+) GB on the host and ([\d,]+) GB of disk", re.M)
# With the tiny tokenizer, over 32,768 tokens. The write-up has about 4,000 of a real one's.
LONG = {
    "question": "Why?",
    "thinking": "z" * 33_000,
    "attempt": "Then the sum is 5.\n\n" * 600 + "\\boxed{5}",
    "answer": "5",
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder in which the recipes' Hub ids name weightless models."""
    folder = tmp_path_factory.mktemp("shapes")
    for name in SHAPES:
        save_weightless(folder / name, name)
    write_rows(folder / "rows.jsonl", [*sums(2), LONG])
    write_rows(folder / "questions.jsonl", [{"question": "How many legs has a cat?", "answer": 4}])
    return folder


empty_model = cache(Checkpoint.empty_model)


@pytest.fixture(autouse=True)
def among_them(stand_ins, monkeypatch):
    monkeypatch.chdir(stand_ins)
    monkeypatch.setattr("casekit.engines.vllm.engine.require_vllm", lambda: None)


def estimate(name, machine, *more):
    words = ["evaluate.benchmarks=questions.jsonl", *more]
    if any(arm.train for arm in load_recipe(name).arms.values()):
        # So few rows would otherwise write no checkpoint.
        words += ["data.path=rows.jsonl", "train.save_steps=1"]
    return fit(Runner(load_recipe(name, words), "run").stages, machine)


@pytest.mark.parametrize("name", [name for name in shipped_names() if "quickstart" not in name])
def test_a_recipe_fits_the_hardware_that_it_states(name, monkeypatch):
    if "lora" not in name:
        monkeypatch.setattr(Checkpoint, "empty_model", empty_model)
    gpus, host, disk = (text.replace(",", "") for text in STATED.search((ROOT / name).read_text()).groups())
    machine = Machine.model_validate(gpus).model_copy(update={"host_gib": int(host), "disk_gib": int(disk)})
    assert machine.gpus <= 8
    found = estimate(name, machine, "evaluate.engine=vllm")
    assert {layout.fit for _, layout in found.stages.values()} == {"fits"}
    assert found.to_dict()["disk_gib"] <= machine.disk_gib


def test_plan_shows_the_layout_on_a_named_machine_and_what_would_fit(capsys):
    words = ["data.path=rows.jsonl", f"train.model={QWEN_8B}", "train.max_length=16384", "train.overlong=truncate"]
    assert re.search(
        rf"train +{QWEN_8B} +FSDP on 8 GPUs +34 +55 +fits", commands(capsys)("plan", *words, "plan.machine=8x80")
    )
    [fault] = commands(capsys)("plan", *words, "plan.machine=1x80", "--json")["hardware"]["faults"]
    assert "154 GiB on each GPU" in fault and "It fits 2 × 80 GiB" in fault and "train.lora=true" in fault


@pytest.mark.parametrize(
    ("machine", "key", "message"),
    [
        (Machine(gpus=1, gpu_gib=80), "train.max_steps=1", "To train with Qwen/Qwen3-8B"),
        (Machine(gpus=1, gpu_gib=12), "train=null", "To curate with Qwen/Qwen3-8B"),
        (Machine(gpus=8, gpu_gib=80, disk_gib=50), "train.save_steps=1", "the disk has 50 free"),
    ],
)
def test_run_refuses_before_any_work(machine, key, message, monkeypatch, capsys):
    monkeypatch.setattr("casekit.pipeline.node.this_machine", lambda folder: machine)
    words = ["data.path=rows.jsonl", "curate.strategy=prune", *[f"train.model={QWEN_8B}"] * ("null" not in key), key]
    said = refusal(capsys, "run", *words, "output_dir=refused")
    assert message in said and "hardware.check=false" in said
    assert not Path("refused").exists()


def test_vllm_needs_room_for_a_response_and_not_for_a_models_whole_context(stand_ins):
    long = shutil.copytree(stand_ins / QWEN_4B, stand_ins / "long")
    config = json.loads((long / "config.json").read_text()) | {"max_position_embeddings": 262_144}
    (long / "config.json").write_text(json.dumps(config))
    keys = ["arm=untrained", "evaluate.engine=vllm", "evaluate.case=false", "arms.untrained.evaluate.model=long"]
    machine = Machine(gpus=1, gpu_gib=24)
    assert not estimate("recipes/lora-24gb.yaml", machine, *keys).faults
    assert estimate("recipes/lora-24gb.yaml", machine, *keys, "evaluate.context=262144").faults
