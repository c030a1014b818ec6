"""Commands on a described machine. One test launches for real, on CPUs; the others run the work in place."""

import json
import os
import pickle
from contextlib import chdir
from pathlib import Path

import pytest
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import prepare_multi_gpu_env, prepare_simple_launcher_cmd_env

import casekit
import casekit.cli.tables
from casekit.cli import worker
from casekit.data.memory import as_location
from casekit.hardware.layout import Layout
from casekit.hardware.machine import Machine
from casekit.pipeline import generation_engine, launcher, node
from casekit.pipeline.runner import Runner
from casekit.recipe.loading import load_recipe
from casekit.runs.folder import Trial
from casekit.runs.workers import Workers
from tests.pipeline.experiment import Experiment, Refused, traces
from tests.support.training import losses, record

TWO = Machine(gpus=2, gpu_gib=80)


@pytest.fixture
def on(monkeypatch):
    def describe(machine):
        for module in ("node", "plan"):
            monkeypatch.setattr(f"casekit.pipeline.{module}.this_machine", lambda folder: machine)

    describe(TWO)
    return describe


@pytest.fixture
def launches(on, monkeypatch):
    """The layouts that were launched."""
    layouts = []

    def in_place(layout, work):
        layouts.append(str(layout))
        return pickle.loads(pickle.dumps(work))(Workers())

    monkeypatch.setattr(launcher, "launch", in_place)
    return layouts


@pytest.fixture
def one_arm(tiny_model, tmp_path):
    experiment = Experiment(tmp_path / "project", tiny_model())
    experiment.recipe["judge"] = {"model": tiny_model()}
    experiment.recipe["arms"] = {"pruned": {"curate": {"strategy": "prune", "drop_fraction": 0.3}}}
    return experiment


@pytest.mark.slow
def test_the_chosen_launch_gives_on_two_cpu_processes_what_one_process_does(one_arm, on, tmp_path, monkeypatch):
    for name, value in {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, value)
    one_arm("curate", "hardware.launch=false")
    alone = one_arm.copy(tmp_path / "alone")
    alone("train", "hardware.launch=false")
    assert one_arm("train")["arms"]["pruned"]["seeds"]["0"]["steps"] == 1
    assert "starts DDP on 2 GPUs" in one_arm.messages
    two, one = (Trial(each.out, "pruned", 0) for each in (one_arm, alone))
    assert (record(two)["processes"], record(one)["processes"], record(two)["key"]) == (2, 1, record(one)["key"])
    assert losses(two) == pytest.approx(losses(one), abs=1e-4)


def test_each_stage_is_launched_once_and_a_finished_one_not_at_all(one_arm, launches, on):
    one_arm("run")
    assert launches == ["2 copies, each on one GPU", "DDP on 2 GPUs", "2 copies, each on one GPU"]
    one_arm("run")
    one_arm("score")
    on(Machine(gpus=1, gpu_gib=0.1))
    assert one_arm("run")["evaluate"]["arms"]["pruned"] and len(launches) == 3


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["hardware.launch=false"], []),
        (["judge.device=cpu", "train.use_cpu=true"], []),
        (["judge.model=judge.py:score", "hardware.training=fsdp"], ["FSDP on 2 GPUs"]),
        (["curate.strategy=none", "train.global_batch_size=null", "train.gradient_accumulation_steps=2"], ["one GPU"]),
    ],
)
def test_explicit_keys_decide(one_arm, launches, keys, expected):
    one_arm("train", *keys)
    assert launches == expected


def test_one_gpu_runs_in_this_process_and_its_refusal_can_be_overruled(one_arm, launches, on):
    on(Machine(gpus=1, gpu_gib=1))
    with pytest.raises(Refused, match=r"(?s)To curate with.*To train with.*It fits 1 × 24 GiB"):
        one_arm("train")
    one_arm("train", "hardware.check=false")
    assert (launches, len(one_arm.trained)) == ([], 1)


def launch_arguments(layout):
    words = launcher.command(layout, Path("folder"))[3:]
    return _validate_launch_command(launch_command_parser().parse_args(words))[0]


def test_the_users_own_launch_and_a_programs_own_objects_start_no_process(launches, monkeypatch, tmp_path, tiny_model):
    keys = {"data.path": as_location(traces()), "judge.model": tiny_model(), "curate.drop_fraction": 0.3}
    assert casekit.run(None, {**keys, "output_dir": tmp_path}).datasets and launches == []
    assert node.Node(load_recipe(None)).machine == TWO
    _, environment = prepare_simple_launcher_cmd_env(launch_arguments(Layout("one_gpu", 1, 1, 0, 0, "fits")))
    for launched in (environment, {"WORLD_SIZE": "1"}):
        monkeypatch.setattr(os, "environ", launched)
        assert node.Node(load_recipe(None)).machine is None


@pytest.mark.parametrize(
    ("method", "expected"), [("ddp", [None, None]), ("fsdp", ["2", "false"]), ("offload", ["2", "true"])]
)
def test_accelerate_reads_the_launch_as_meant(method, expected):
    arguments = launch_arguments(Layout(method, 4, 1, 0, 0, "fits"))
    environment = prepare_multi_gpu_env(arguments)
    assert [environment.get(name) for name in ("FSDP_VERSION", "FSDP_OFFLOAD_PARAMS")] == expected
    assert (arguments.nproc_per_node, arguments.training_script_args) == ("4", ["folder", "0"])


def test_a_process_sees_only_its_own_gpus_and_nothing_of_the_launch(monkeypatch):
    launch = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "MASTER_PORT": "1", "CUDA_VISIBLE_DEVICES": "4,5,6,7"}
    monkeypatch.setattr(os, "environ", launch)
    monkeypatch.setattr("torch.distributed.init_process_group", lambda backend: None)
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    worker.take_own_gpus(Workers.current(), 2)
    assert (os.environ["CUDA_VISIBLE_DEVICES"], Workers.current(), "MASTER_PORT" in os.environ) == (
        "6,7",
        Workers(),
        False,
    )


def refuse(workers):
    raise casekit.CasekitError("No room.")


def test_a_processs_error_becomes_the_commands(monkeypatch):
    def in_place(words):
        with pytest.raises(SystemExit) as stopped:
            worker.main(Path(words[-2]), 0)
        return stopped.value.code

    monkeypatch.setattr(worker.signal, "signal", lambda *_: None)
    monkeypatch.setattr(launcher, "_wait_for", in_place)
    with pytest.raises(casekit.CasekitError, match=r"^No room\.$"):
        launcher.launch(Layout("ddp", 2, 1, 0, 0, "fits"), refuse)
    monkeypatch.setattr(launcher, "_wait_for", lambda words: 1)
    with pytest.raises(casekit.CasekitError, match="host memory"):
        launcher.launch(Layout("ddp", 2, 1, 0, 0, "fits"), refuse)


@pytest.mark.parametrize(("gpus", "launched"), [(1, 1), (2, 3)])
def test_vllm_generates_where_it_is_installed_and_the_folder_keeps_to_its_engine(
    one_arm, launches, on, monkeypatch, gpus, launched
):
    on(Machine(gpus=gpus))

    def engine(*keys):
        one_arm("evaluate", "train=null", f"evaluate.model={one_arm.recipe['train']['model']}", *keys)
        return load_recipe(one_arm.folder / keys[0].partition("=")[2] / "recipe.yaml").arms["pruned"].evaluate.engine

    assert engine("output_dir=before") == "transformers" and "Without vLLM" in one_arm.messages
    monkeypatch.setattr(generation_engine, "find_spec", lambda name: True)
    assert engine("output_dir=before") == engine("output_dir=named", "evaluate.engine=transformers") == "transformers"
    assert engine("output_dir=out") == "vllm"
    on(Machine(gpus=0))
    assert engine("output_dir=out") == "vllm" and len(launches) == launched


def test_an_interrupted_evaluation_goes_on_with_vllm(one_arm, launches, on, monkeypatch):
    def interrupted(layout, work):
        (one_arm.out / "arms/pruned/seed-0/eval/generations").mkdir(parents=True)
        raise KeyboardInterrupt

    one_arm("curate")
    monkeypatch.setattr(generation_engine, "find_spec", lambda name: True)
    monkeypatch.setattr(launcher, "launch", interrupted)
    with pytest.raises(Refused):
        one_arm("evaluate", "train=null", f"evaluate.model={one_arm.recipe['train']['model']}")
    recipe = load_recipe(None, [f"output_dir={one_arm.out}", "evaluate.model=m"])
    assert node.Node(recipe).recipe.arms["default"].evaluate.engine == "vllm"


def test_a_teacher_moves_to_vllm_unless_it_has_begun_or_has_a_programs_own_rows(on, monkeypatch, tmp_path):
    def engine(path="questions.jsonl"):
        recipe = load_recipe(None, {"data.path": path, "generate.model": "teacher", "output_dir": tmp_path})
        return node.Node(recipe).recipe.arms["default"].generate.engine

    on(Machine(gpus=1))
    monkeypatch.setattr(generation_engine, "find_spec", lambda name: True)
    assert (engine(), engine(as_location(traces()))) == ("vllm", "transformers")
    (tmp_path / "generations/earlier").mkdir(parents=True)
    assert engine() == "transformers"


def test_vllm_is_spread_over_a_group_unless_the_recipe_says_otherwise():
    keys = ["judge.engine=vllm", "evaluate.engine=vllm", "evaluate.judge.tensor_parallel_size=2"]
    arm = node._on_groups(load_recipe(None, keys).arms["default"], 4)
    assert [each.tensor_parallel_size for each in (arm.judge, arm.evaluate, arm.evaluate.judge)] == [4, 4, 2]


def test_a_smoke_run_takes_every_stage_on_the_longest_rows_and_keeps_nothing(one_arm, launches, monkeypatch):
    from casekit.training import fitting

    rows = traces(40)
    rows[29]["thinking"] = "We add. " * 50
    one_arm.write("traces.jsonl", rows)
    one_arm.recipe["evaluate"]["case"] = True
    one_arm.recipe["train"] |= {"max_steps": 100, "global_batch_size": 2}
    one_arm.recipe["arms"] |= {"none kept": {"curate": {"strategy": "select", "threshold": 1}}, "base": {"train": None}}
    checks, saves, announce, on_save = [], [], fitting._announce, fitting.Checkpoints.on_save
    monkeypatch.setattr(fitting, "_announce", lambda check: checks.append(check) or announce(check))
    monkeypatch.setattr(fitting.Checkpoints, "on_save", lambda *given, **keys: saves.append(on_save(*given, **keys)))
    result = one_arm("run", "--smoke", "judge.store=kept")

    assert [(each["stage"], each["arms"]) for each in result["stages"]] == [
        ("curate", ["pruned"]),
        ("curate", ["none kept"]),
        ("train", ["pruned", "none kept"]),
        ("evaluate", ["pruned", "none kept", "base"]),
    ]
    assert len(launches) == 3 and all(each["hours"] > 0 and each["host_gib"] > 0.1 for each in result["stages"])
    [check] = checks
    assert (check["steps"], len(saves)) == (3, 1) and check["lengths"]["max"] > 3 * check["lengths"]["min"]
    assert {weights for weights, _, _ in one_arm.generated} == set(one_arm.trained)
    assert list(one_arm.out.iterdir()) == [] and not (one_arm.folder / "kept").exists()
    assert "The whole run would take about" in "".join(map(str, casekit.cli.tables.run(json.loads(json.dumps(result)))))


def test_a_smoke_run_leaves_unread_the_columns_that_the_recipe_does(one_arm):
    one_arm.write("traces.jsonl", [row | {"label": False, "history": "Written in 1990."} for row in traces()])
    unread = ["data.columns.label=null", "data.columns.history=null", "train=null", "evaluate=null"]
    assert [each["stage"] for each in one_arm("run", "--smoke", *unread)["stages"]] == ["curate"]


def test_a_smoke_run_passes_over_long_rows_that_were_cut_off(one_arm):
    long = [row | {"attempt": "So. " * 99, "finish_reason": "length"} for row in traces(24)[20:]]
    one_arm.write("traces.jsonl", [*traces(20), *long])
    assert [each["stage"] for each in one_arm("run", "--smoke", "evaluate=null")["stages"]] == ["curate", "train"]


def test_kept_cut_off_rows_count_for_the_memory(one_arm):
    one_arm.write("traces.jsonl", [*traces(), traces(5)[4] | {"attempt": "So. " * 99, "finish_reason": "length"}])
    one_arm("curate", "curate.keep_cut_off=true")
    with chdir(one_arm.folder):
        stage = Runner(load_recipe("r.yaml", ["curate.keep_cut_off=true"], allow_code=True), "train").stages[-1]
        assert stage.workload().need.longest == stage.plan()["lengths"]["max"] > 99
