"""The choice of layout, on described machines and the shapes of real models."""

import json
import shutil
from dataclasses import replace
from functools import cache

import pytest
import torch
from transformers import AutoModelForCausalLM

from casekit.errors import CasekitError
from casekit.hardware import machine as machines
from casekit.hardware.layout import choose_layout, smallest_machine
from casekit.hardware.machine import GIB, Machine
from casekit.hardware.memory import Inference, Training
from casekit.hardware.shape import Shape
from casekit.pipeline import needs
from casekit.recipe.loading import load_recipe
from tests.support.shapes import LLAMA_70B, QWEN_4B, QWEN_7B, QWEN_8B, QWEN_32B, config_of

MACHINES = ["1x24", "1x80", "8x80", "2x8x80"]


@cache
def shape(name):
    with torch.device("meta"):
        return Shape.of(AutoModelForCausalLM.from_config(config_of(name)))


def chosen(need, machine, **keys):
    layout = choose_layout(need, Machine.model_validate(machine).model_copy(update=keys))
    return str(layout) if layout.fit == "fits" else layout.fit


def judge(name, longest=20_000, others=8192):
    return (Inference(shape(name), longest, others, batch=8192),)


def on_vllm(name, context=32768, **keys):
    return (Inference(shape(name), context, 4 * 32768, batch=8192, splits_heads=True, **keys),)


def test_the_shapes_have_the_models_parameters_and_cache():
    assert [round(shape(name).parameters / 1e9, 1) for name in (QWEN_4B, QWEN_8B, QWEN_32B)] == [4.0, 8.2, 32.8]
    assert shape(QWEN_32B).cached * 2 == 256 * 1024


@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        (QWEN_4B, {"adapter": 33_000_000}, ["one GPU", "one GPU", "DDP on 8 GPUs", "DDP on 16 GPUs"]),
        (QWEN_4B, {}, ["too large", "tight", "FSDP on 8 GPUs", "FSDP on 16 GPUs"]),
        (QWEN_8B, {}, ["too large", "too large", "FSDP on 8 GPUs", "FSDP on 16 GPUs"]),
        (QWEN_32B, {}, ["too large", "too large", "FSDP with offloading on 8 GPUs", "FSDP on 16 GPUs"]),
    ],
)
def test_training_takes_the_fastest_way_that_fits(name, keys, expected):
    assert [chosen(Training(shape(name), 16384, **keys), machine) for machine in MACHINES] == expected


@pytest.mark.parametrize(
    ("need", "expected"),
    [
        (
            lambda: judge(QWEN_8B, 4000),
            ["one GPU", "one GPU", "8 copies, each on one GPU", "16 copies, each on one GPU"],
        ),
        (
            lambda: judge(QWEN_8B, 32000),
            ["tight", "one GPU", "8 copies, each on one GPU", "16 copies, each on one GPU"],
        ),
        (lambda: judge(QWEN_32B), ["too large", "one GPU", "8 copies, each on one GPU", "16 copies, each on one GPU"]),
        (lambda: judge(LLAMA_70B), ["too large", "too large", "4 copies, each on 2 GPUs", "8 copies, each on 2 GPUs"]),
        (lambda: on_vllm(QWEN_32B), ["too large", "tight", "4 copies, each on 2 GPUs", "8 copies, each on 2 GPUs"]),
    ],
)
def test_a_model_gets_the_smallest_group_of_gpus_that_it_fits(need, expected):
    assert [chosen(need(), machine) for machine in MACHINES] == expected


def test_a_group_serves_every_model_of_its_stage_and_divides_vllms_heads():
    assert chosen(judge(LLAMA_70B, 32768, 4 * 32768), "6x80") == "2 copies, each on 3 GPUs"
    assert chosen((*judge(QWEN_8B), *on_vllm(LLAMA_70B, 131072)), "8x80") == "2 copies, each on 4 GPUs"
    assert chosen(on_vllm(QWEN_7B, gpus=4), "8x80") == "2 copies, each on 4 GPUs"
    assert chosen(on_vllm(QWEN_7B, gpus=4), "2x80") == "too large"


def test_no_gpus_are_given_to_a_model_that_the_engine_would_not_spread():
    layout = choose_layout(judge(QWEN_8B, 30000), Machine.model_validate("8x24"))
    assert (layout.processes, layout.gpus_each, layout.fit) == (8, 1, "tight")


def test_the_hosts_memory_counts_too():
    need = Training(shape(QWEN_32B), 32768)
    assert [chosen(need, "8x80", host_gib=host) for host in (1000, 256)] == [
        "FSDP with offloading on 8 GPUs",
        "too large",
    ]
    machine, layout = smallest_machine(Training(shape(QWEN_8B), 16384))
    assert (str(machine), layout.method) == ("2 × 80 GiB", "offload")


def test_a_named_way_of_training_is_kept_even_where_it_does_not_fit():
    layout = choose_layout(Training(shape(QWEN_8B), 16384, methods=("ddp",)), Machine.model_validate("8x80"))
    assert (layout.method, layout.fit) == ("ddp", "too large")


def test_a_dense_mask_is_counted():
    need = Training(shape(QWEN_8B), 32768)
    assert replace(need, masked=True).on_gpu("fsdp", 8) - need.on_gpu("fsdp", 8) == pytest.approx(3 * 32768**2 / GIB)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("8x80", (1, 8, 80)), ("2 × 8 × 80 GB", (2, 8, 80)), ("{gpus: 4, gpu_gib: 23.6}", (1, 4, 23.6))],
)
def test_a_machine_is_read_from_a_command(text, expected):
    machine = load_recipe(None, [f"plan.machine={text}"]).arms["default"].plan.machine
    assert (machine.nodes, machine.gpus, machine.gpu_gib) == expected


@pytest.mark.parametrize("text", ["8", "h100", "8x0", "0x8x80", "8x1.2.3"])
def test_what_is_no_machine_is_refused(text):
    with pytest.raises(CasekitError, match=r"plan\.machine"):
        load_recipe(None, [f"plan.machine={text}"])


def test_this_machine_is_as_large_as_its_smallest_gpu(monkeypatch, tmp_path):
    sizes = [type("Properties", (), {"total_memory": size * GIB}) for size in (80, 24)]
    monkeypatch.setattr(machines.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", sizes.__getitem__)
    machine = machines.this_machine(tmp_path / "not/made/yet")
    assert (str(machine), machine.host_gib > 1, machine.disk_gib > 0) == ("2 × 24 GiB", True, True)


def test_vllms_gpus_divide_the_kv_heads_or_copy_them():
    [model] = on_vllm(QWEN_7B)
    assert (model.shape.heads, model.shape.kv_heads) == (28, 4)
    assert [gpus for gpus in range(1, 9) if model.runs_on(gpus)] == [1, 2, 4]
    weightless = replace(model, weight_bytes=0, shape=replace(model.shape, heads=32))
    assert weightless.on_gpu(2, 80) > weightless.on_gpu(4, 80) == weightless.on_gpu(8, 80)


def test_a_quantised_student_is_evaluated_at_full_width(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model(), tmp_path / "fp8")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "fp8"}}
    (folder / "config.json").write_text(json.dumps(config))
    widths = []
    for key in ("evaluate.model", "train.model"):
        recipe = load_recipe(None, [f"{key}={folder}", "evaluate.case=false", "evaluate.dtype=bfloat16"])
        widths.append(needs.evaluation(recipe.arms["default"]).need[0].weight_bytes)
    assert widths == [1, 2]


def test_a_pass_is_estimated_with_the_rows_that_the_global_batch_leaves_it():
    def need(rows):
        return Training(shape(QWEN_8B), 16_384, rows=rows, global_rows=16)

    layouts = [choose_layout(need(rows), Machine.model_validate("8x80")) for rows in (1, 2, 16)]
    assert layouts[0].gpu_gib < layouts[1].gpu_gib == layouts[2].gpu_gib
