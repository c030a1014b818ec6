"""Expensive work is never done twice, and neither it nor a user's file is deleted."""

import errno
import shutil
import threading
from unittest.mock import patch

import pytest
import torch
from filelock import FileLock
from safetensors import SafetensorError

from casekit.runs import files
from casekit.training import fitting
from tests.pipeline.experiment import JUDGE, Experiment, Refused, traces


@pytest.mark.slow
def test_a_quick_test_sets_the_models_aside_and_going_back_finds_them(done):
    before, weights = done("run")["evaluate"], done.weights()
    done("run", "data.limit=2", "train.max_steps=2")
    assert "is now in out/arms/pruned/seed-0/set-aside/model-1" in done.messages
    assert done.weights("*/seed-0/set-aside/*") == weights

    done.trained, done.generated = [], []
    done("curate")
    assert "set-aside/model-1 will serve" in done("plan", as_json=False)
    assert (done("run")["evaluate"], done.trained, done.generated) == (before, [], [])
    assert done.weights("*/seed-0") == weights and len(done.weights()) == 4


def test_clean_lists_what_is_set_aside_and_deletes_it_only_when_told(done):
    weights = done.weights()
    assert "nothing to clean" in done("clean", on="out", as_json=False)
    done("train", "train.max_steps=2")
    assert "1 steps on 4 rows" in done("clean", on="out", as_json=False) and len(done.weights()) == 4
    deleted = done("clean", "arm=plain", "--delete", on="out")["entries"]
    assert [each["path"] for each in deleted] == ["out/arms/plain/seed-0/set-aside/model-1"]
    assert len(done.weights()) == 3 and len(done.weights() & weights) == 1


def test_a_users_files_and_edits_survive(done):
    done("train", "arm=pruned", "train.lora=true")
    arm = done.out / "arms/pruned"
    mine = ["dataset/notes.txt", "dataset/README.md", "seed-0/model/notes.txt", "seed-0/adapter/deep/notes.txt"]
    for name in mine:
        (arm / name).parent.mkdir(exist_ok=True)
        (arm / name).write_text(f"my {name}")
    done("train", "arm=pruned", "curate.threshold=0.7")
    kept = {file.read_bytes() for file in arm.rglob("*") if file.is_file()}
    assert {f"my {name}".encode() for name in mine} <= kept
    done("curate", "arm=pruned")
    assert len(list(arm.glob("set-aside/*/dataset"))) == 2


def test_kept_checkpoints_survive_another_training(fresh):
    fresh("train", "arm=plain", "train.max_steps=2", "train.save_steps=1", "train.save_total_limit=null")
    assert not fresh("clean", on="out")["entries"]
    fresh("train", "arm=plain")
    assert len(list(fresh.out.glob("arms/plain/seed-0/checkpoints/*/checkpoint-*"))) == 2
    assert "checkpoints of a model that was replaced" in fresh("clean", "--delete", on="out", as_json=False)
    assert not list(fresh.out.glob("arms/plain/seed-0/checkpoints/*"))


def test_force_starts_over_though_checkpoints_were_kept(fresh):
    for force in ((), ("--force",)):
        fresh("train", "arm=plain", "train.max_steps=2", "train.save_steps=1", "train.save_total_limit=null", *force)
    assert "Resuming" not in fresh.messages and len(list(fresh.out.rglob("checkpoint-1"))) == 2


def test_clean_leaves_the_checkpoint_of_an_unfinished_training(done):
    words = ["arm=plain", "train.max_steps=3", "train.save_steps=1"]
    with patch.object(fitting, "_save_whole", side_effect=OSError(errno.ENOSPC, "full")), pytest.raises(Refused):
        done("train", *words)
    assert not done("clean", "--delete", on="out")["entries"] and "unfinished training" in done.messages
    done("train", *words)
    assert "Resuming from" in done.messages


def test_a_users_edit_of_an_export_survives(fresh):
    fresh("curate", "arm=pruned", "curate.export=jsonl")
    [file] = fresh.out.glob("arms/pruned/export/*")
    file.write_text("mine")
    fresh("curate", "arm=pruned", "curate.export=jsonl", "curate.threshold=0.7")
    assert [each.read_text() for each in fresh.out.glob("arms/pruned/set-aside/*/export/*")] == ["mine"]


def _unused_column(done):
    done.write("traces.jsonl", traces(note="b"))


def _final_newline(done):
    (done.folder / "traces.jsonl").write_text((done.folder / "traces.jsonl").read_text() + "\n")


def _defaults_spelt_out(done):
    done.recipe["train"] |= {"max_length": 500, "weight_decay": 0.0, "format": "think", "num_train_epochs": 9}


def _renamed_arm(done):
    done.recipe["arms"]["case"] = done.recipe["arms"].pop("pruned")


def _other_score_same_verdict(done):
    (done.folder / "judge.py").write_text(JUDGE.replace("0.1", "0.2").replace('"1"', '"2"'))


def _moved_student(done):
    moved = shutil.copytree(done.recipe["train"]["model"], done.folder / "student")
    (moved / "README.md").write_text("A better card.")
    done.recipe["train"]["model"] = "student"


@pytest.mark.parametrize(
    "edit",
    [_unused_column, _final_newline, _defaults_spelt_out, _renamed_arm, _other_score_same_verdict, _moved_student],
)
def test_an_edit_that_changes_no_trained_token_trains_and_generates_nothing(done, edit):
    edit(done)
    result = done("run")
    assert (done.trained, done.generated, result["report"]["out_of_date"]) == ([], [], [])
    assert result["evaluate"]["comparisons"]
    assert len(done("push", "--dry-run")["repos"]) == 4


def test_two_arms_with_the_same_tokens_train_and_generate_once(fresh):
    summary = fresh("run", "curate.threshold=0.05")["evaluate"]
    assert (len(fresh.trained), len(fresh.generated)) == (1, 8)
    assert "are the same model" in summary["notes"][0]


def test_force_does_a_finished_stage_again(done):
    assert not done("curate", "arm=pruned", "--force")["arms"]["pruned"]["skipped"]
    done("train", "arm=pruned", "--force")
    assert len(done.trained) == 1 and done.weights("pruned/seed-0/set-aside/*")
    done("evaluate", "arm=plain")
    assert "Evaluating" not in done.messages
    done("evaluate", "arm=plain", "--force")
    assert "Evaluating" in done.messages


def test_a_second_job_on_one_arm_waits_and_then_finds_the_model(done):
    model, started, waiting = done.out / "arms/plain/seed-0/model", threading.Event(), threading.Event()
    elsewhere = model.rename(done.folder / "being-trained")

    def first_job():
        # Taken in this thread, as filelock refuses to wait for a lock that the waiting thread took.
        with FileLock(model.with_name(".training")):
            started.set()
            waiting.wait(120)
            elsewhere.rename(model)

    (thread := threading.Thread(target=first_job)).start()
    assert started.wait(120)
    with patch.object(files.logger, "info", lambda *_: waiting.set()):
        done("train", "arm=plain")
    waited = waiting.is_set()
    waiting.set()
    thread.join()
    assert waited and not done.trained


def _written_to_full_disk():
    with pytest.raises(RuntimeError) as caught:
        torch.save(torch.ones(10**5), "/dev/full")
    return caught.value


@pytest.mark.parametrize(
    "error",
    [
        _written_to_full_disk,
        lambda: SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)"),
    ],
)
def test_a_full_disk_in_training_is_one_message_and_the_earlier_model_stays(done, error):
    weights = done.weights("*/seed-0")
    with patch.object(fitting, "_save_whole", side_effect=error()), pytest.raises(Refused, match="seems to be full"):
        done("train", "train.max_steps=2")
    assert done.weights("*/seed-0") == weights and not list(done.out.rglob("*.tmp"))


def test_a_curation_does_not_overwrite_its_source(done):
    for path in ("out/arms/pruned/dataset", "out/arms/*/dataset/data/*.parquet"):
        with pytest.raises(Refused, match="overwrite its own source"):
            done("curate", "arm=pruned", f"data.path={path}")


@pytest.mark.parametrize(
    "words",
    [
        ["train.model=out/arms/pruned/seed-0/model", "curate.threshold=0.7"],
        ["curate.student=out/arms/pruned/seed-0/model", "curate.max_tokens=1000"],
        ["evaluate.outputs=out/arms/pruned/seed-0/eval/samples.parquet", "evaluate.columns.response=attempt"],
    ],
)
def test_no_stage_runs_if_one_would_replace_its_own_source(done, words):
    for verb in ("plan", "run"):
        with pytest.raises(Refused, match="overwrite its own source"):
            done(verb, "arm=pruned", *words)
    assert not list(done.out.rglob("set-aside"))


def test_an_arm_starts_from_anothers_model_only_once_that_is_trained(done):
    first, second = done.recipe["arms"]
    with pytest.raises(Refused, match=f"arm={second}"):
        done("train", f"arms.{first}.train.model=out/arms/{second}/seed-0/model", "train.max_steps=2")
    words = f"arms.{second}.train.model=out/arms/{first}/seed-0/model", "train.max_steps=2"
    done("train", *words)
    done.trained.clear()
    done("train", *words)
    assert not done.trained


def test_an_arm_evaluates_anothers_model_only_once_that_is_trained(done):
    plain, other = done.recipe["arms"]["plain"], {"train": None, "evaluate": {"model": "out/arms/plain/seed-0/model"}}
    done.recipe["arms"] = {"other": other, "plain": plain}
    with pytest.raises(Refused, match=r"evaluate\.model of arm 'other'.* arm=plain"):
        done("run", "train.max_steps=2")
    done.recipe["arms"] = {"plain": plain, "other": other}
    assert not done("run", "train.max_steps=2")["report"]["out_of_date"]


def test_folders_may_have_brackets_in_their_names(tiny_model, tmp_path):
    experiment = Experiment(tmp_path / "proj [old]", tiny_model())
    for _ in range(2):
        result = experiment("run", "output_dir=out[1]")
        assert result["evaluate"]["comparisons"] and not result["report"]["out_of_date"]
    assert len(experiment.trained) == 2
    experiment.write("traces.jsonl", traces(5))
    assert len(experiment("report", on="out[1]")["out_of_date"]) == 2


def test_one_models_greedy_responses_serve_every_seed(fresh):
    words = ["arm=plain", f"evaluate.model={fresh.recipe.pop('train')['model']}", "seeds=0,1,2"]
    for temperature, responses in ((0, 8), (0.6, 24)):
        fresh.generated = []
        for limit in (2, 8):
            fresh("evaluate", *words, f"evaluate.temperature={temperature}", f"evaluate.limit={limit}")
        assert len(fresh.generated) == responses
