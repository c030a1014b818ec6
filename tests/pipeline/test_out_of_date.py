"""No reader shows a result that a fresh run would not give, and each says what renews it."""

import json
import shlex
import shutil
from contextlib import chdir
from unittest.mock import patch

import pytest

import casekit
from casekit.curation.stage import Curation
from tests.pipeline.experiment import JUDGE, Refused, questions, stale, traces
from tests.support.stages import in_accuracy


def test_a_copied_folder_is_current_and_does_no_work(done):
    result = done("run")
    assert (stale(result["report"]), done.trained, done.generated) == ([], [], [])
    assert [each["arm"] for each in in_accuracy(result["evaluate"])] == ["pruned"]


@pytest.mark.parametrize(
    ("name", "rows", "stage"),
    [("questions.jsonl", questions(wrong=4), "evaluate"), ("traces.jsonl", traces(5), "curate")],
)
def test_an_arm_that_was_not_run_after_an_edit_is_left_out_until_the_named_command(done, name, rows, stage):
    done.write(name, rows)
    report = done("run", "arm=plain")["report"]
    assert stale(report) == [("pruned", stage, f"{name} has been edited")]
    assert report["answer"] == "This run cannot say."
    assert f"{name} has been edited" in (done.out / "report.html").read_text()
    assert "is out of date and is left out" in done("report", on="out", as_json=False)
    # From another working folder, where the recipe's relative paths lead nowhere.
    loaded = casekit.load_run(done.out)
    assert (set(loaded.metrics["arm"]), list(loaded.arms["pruned"].out_of_date)) == ({"plain"}, [0])

    _, verb, recipe, *words = shlex.split(report["out_of_date"][0]["remedy"].partition(": ")[2])
    assert stale(done(verb, *words, on=recipe)["report"]) == []


@pytest.mark.parametrize(
    ("name", "rows", "note"),
    [("questions.jsonl", questions(wrong=4), "gold answers"), ("traces.jsonl", traces(5), "versions of the same")],
)
def test_results_that_name_no_inputs_are_still_compared_only_with_their_like(done, name, rows, note):
    for file in [*done.out.glob("arms/pruned/**/*.json")]:
        record = json.loads(file.read_text())
        if record.pop("inputs", None):
            file.write_text(json.dumps(record))
    done.write(name, rows)
    assert done("run", "arm=plain")["report"]["answer"] == "This run cannot say."
    summary = casekit.load_run(done.out).summary
    assert not summary["comparisons"] and note in summary["notes"][0]


def test_a_new_model_does_not_inherit_the_old_ones_accuracy(done):
    done("train", "train.max_steps=2")
    assert casekit.load_run(done.out).metrics.empty


def test_a_changed_key_is_named_by_the_report_and_the_plan(done):
    done.recipe["train"]["learning_rate"] = 0.02
    assert stale(done("report")) == [(arm, "train", "train.learning_rate has changed") for arm in ("plain", "pruned")]
    assert stale(done("report", on="out")) == []
    assert "plain, train: train.learning_rate has changed." in done("plan", as_json=False)
    with pytest.raises(Refused, match=r"Nothing is pushed.*\n.*learning_rate.*casekit run r.yaml"):
        done("push", "--dry-run", "hub.dataset=false")
    assert [repo["type"] for repo in done("push", "--dry-run")["repos"]] == ["dataset", "dataset"]


def test_keys_that_decide_nothing_for_an_arm_leave_it_current(done):
    shutil.copy(done.folder / "traces.jsonl", done.folder / "moved.jsonl")
    keys = ["curate.threshold=0.7", "train.save_steps=9", "evaluate.batch_size=2", "data.path=moved.jsonl"]
    assert stale(done("run", "arm=pruned", *keys)["report"]) == []


def test_a_model_of_other_settings_is_evaluated_on_request_but_not_compared(done):
    summary = done("evaluate", "arms.pruned.train.learning_rate=0.5")
    assert (list(summary["arms"]), summary["comparisons"]) == (["plain", "pruned"], [])
    assert stale(summary) == [("pruned", "train", "train.learning_rate has changed")]


def test_results_whose_model_is_gone_are_left_out(done):
    shutil.rmtree(done.out / "arms/pruned/seed-0/model")
    assert stale(done("report")) == [("pruned", "evaluate", "its model is gone")]


@pytest.mark.parametrize(
    ("pattern", "stage"),
    [
        ("dataset/data/*.parquet", "curate"),
        ("decisions.parquet", "curate"),
        ("seed-0/model/model.safetensors", "train"),
        ("seed-0/eval/samples.parquet", "evaluate"),
    ],
)
def test_a_truncated_file_is_named_and_made_again(done, pattern, stage):
    before = done("run")["evaluate"]
    [file] = done.out.glob(f"arms/pruned/{pattern}")
    file.write_bytes(file.read_bytes()[:-200])
    assert stale(done("report")) == [("pruned", stage, f"{file.relative_to(done.folder)} is damaged")]
    offered = [repo["repo"] for repo in done("push", "--dry-run")["repos"] if repo["type"] == "model"]
    assert len(offered) == (2 if stage == "evaluate" else 1)
    assert done("run")["evaluate"] == before and f"{file.name} is damaged" in done.messages
    assert (len(done.trained), done.generated) == (stage == "train", [])


def test_a_copy_keeps_the_curation_that_was_in_use(done, tmp_path):
    done("curate", "arm=pruned", "curate.strategy=random", "curate.size=2")
    done("curate", "arm=pruned", "curate.strategy=prune")
    # A copy's times say nothing of which curation was the last.
    copy = shutil.copytree(done.out, tmp_path / "copy", copy_function=shutil.copy)
    assert casekit.load_run(copy).arms["pruned"].curation.summary["strategy"] == "prune"


def test_a_stage_on_a_folder_points_to_its_recipe(done):
    with pytest.raises(Refused, match=r"casekit train out/recipe\.yaml"):
        done("train", on="out")


def test_the_untrained_students_results_are_not_taken_for_the_arms_models(done):
    done("evaluate", "train=null", f"evaluate.model={done.recipe['train']['model']}")
    assert done("report", on="out")["answer"] == "This run cannot say."
    assert stale(done("report")) == [(arm, "evaluate", "evaluate.model has changed") for arm in ("plain", "pruned")]


def test_scoring_other_traces_outdates_nothing(done):
    done("score", "data.limit=2")
    assert stale(done("report", on="out")) == []


def test_a_refused_command_outdates_nothing(done):
    with pytest.raises(Refused, match="matches no file"):
        done("run", "data.path=typo.jsonl")
    assert stale(done("report", on="out")) == []


def test_an_arm_that_the_recipe_no_longer_has_is_compared_only_with_a_warning(done):
    done.recipe["arms"]["case"] = done.recipe["arms"].pop("pruned")
    done("run", "train.learning_rate=0.02")
    comparisons = in_accuracy(casekit.load_run(done.out).summary)
    warned = {each["arm"]: " ".join(each["warnings"]) for each in comparisons if each["against"] == "plain"}
    assert ["train.learning_rate" in warned[arm] for arm in ("pruned", "case")] == [True, False]


def test_a_dataset_that_an_arm_no_longer_uses_does_not_hide_its_results(done):
    done.recipe["arms"]["plain"] = {"curate": None, "train": None}
    done.write("traces.jsonl", traces(5))
    [left_out] = done("run")["report"]["out_of_date"]
    assert "plain" in set(casekit.load_run(done.out).metrics["arm"])
    (done.folder / left_out["remedy"].partition("delete ")[2].split()[0]).unlink()
    assert stale(done("report")) == []


def test_a_link_that_is_pointed_elsewhere_is_an_edit(done):
    link = done.folder / "questions.jsonl"
    link.symlink_to(link.rename(done.folder / "v1.jsonl"))
    done("run")
    done.write("v2.jsonl", questions(wrong=4))
    link.unlink()
    link.symlink_to("v2.jsonl")
    assert len(stale(done("report"))) == 2


def test_an_edit_during_a_run_outdates_the_arms_that_had_read_the_file(fresh):
    def run_and_edit(self, *arguments, run=Curation.run):
        fresh.write("traces.jsonl", traces(7))
        return run(self, *arguments)

    with patch.object(Curation, "run", run_and_edit):
        fresh("curate")
    assert len(stale(fresh("report"))) == 2


def test_a_key_that_cannot_change_the_model_is_no_confound(fresh):
    fresh.recipe["arms"]["pruned"]["train"] = {"logging_steps": 1, "per_device_train_batch_size": 2, "save_steps": 9}
    [comparison] = in_accuracy(fresh("run")["evaluate"])
    assert "train." not in " ".join(comparison["warnings"])


def test_a_budget_counted_in_another_students_tokens_is_out_of_date(fresh, tiny_model):
    fresh("curate", "curate.max_tokens=500")
    assert stale(fresh("report", "curate.max_tokens=500")) == []
    changed = stale(fresh("report", "curate.max_tokens=500", f"train.model={tiny_model('qwen3')}"))
    assert changed == [(arm, "curate", "train.model has changed") for arm in ("plain", "pruned")]


def test_a_temperature_that_is_written_out_is_held_to_the_one_that_was_used(done):
    assert stale(done("report", "evaluate.temperature=0")) == []
    results = done.out / "arms/plain/seed-0/eval/results.json"
    results.write_text(results.read_text().replace('"temperature": 0.0', '"temperature": 0.6'))
    assert stale(done("report")) == []
    assert stale(done("report", "evaluate.temperature=0")) == [
        ("plain", "evaluate", "evaluate.temperature has changed")
    ]


def test_a_log_beside_the_data_is_no_part_of_it(fresh):
    (fresh.folder / "pile").mkdir()
    fresh.write("pile/train.jsonl", traces())
    fresh("curate", "data.path=pile")
    (fresh.folder / "pile/generate.log").write_text("Done.")
    assert stale(fresh("report", "data.path=pile")) == []


def test_a_named_student_keeps_a_set_current_whoever_is_trained(fresh, tiny_model):
    budget = ["curate.max_tokens=500", f"curate.student={tiny_model('qwen3')}"]
    fresh("curate", *budget, "train=null")
    assert stale(fresh("report", *budget)) == []


def test_seeds_that_differ_only_in_an_incidental_key_are_pooled(fresh):
    for words in (["seeds=0"], ["seeds=1", "data.max_unusable_fraction=0.9"]):
        fresh("curate", "curate.strategy=random", "curate.size=2", *words)
    assert list(casekit.load_run(fresh.out).arms["plain"].curations) == [0, 1]


def test_what_an_out_of_date_arm_found_to_be_gated_stays_out_of_the_report(fresh):
    secret = "Which quokka enzyme folds at 300 kelvin in the dark, and for how long does it stay so?"
    fresh.write("gpqa.jsonl", [{"question": secret, "answer": "1"}])
    fresh.write("traces.jsonl", [*traces(), traces(1)[0] | {"question": secret}])
    fresh("curate", "arms.pruned.curate.decontaminate=gpqa.jsonl")
    report = fresh("report", "arms.pruned.curate.decontaminate=gpqa.jsonl", "arms.pruned.curate.drop_defects=true")
    assert stale(report) and "quokka" not in (fresh.out / "report.html").read_text()


def test_another_function_of_the_same_file_is_another_judge(fresh):
    (fresh.folder / "judge.py").write_text(JUDGE + "\nother = score\n")
    words = ["arm=pruned", "curate.strategy=random_prune"]
    fresh("curate", *words, "seeds=0")
    assert stale(fresh("report", *words, "judge.model=judge.py:other")) == [
        ("pruned", "curate", "judge.model has changed")
    ]
    fresh("curate", *words, "seeds=1", "judge.model=judge.py:other")
    with chdir(fresh.folder):
        assert list(casekit.load_run("out").arms["pruned"].curations) == [1]


def test_a_judge_that_can_judge_nothing_new_is_refused_before_training(fresh):
    with pytest.raises(Refused, match="casekit-mini-v2"):
        fresh("run", "arm=plain", "evaluate.case=true", "evaluate.judge.model=casekit-mini-v2")
    assert not fresh.trained


def test_an_edit_shows_in_a_data_folder_that_holds_a_config(fresh):
    (fresh.folder / "pile").mkdir()
    (fresh.folder / "pile/config.json").write_text("{}")
    words = ["arm=plain", "data.path=pile", "data.split=train"]
    fresh.write("pile/train.jsonl", traces())
    fresh("curate", *words)
    (fresh.folder / "pile/download.py").touch()
    assert not stale(fresh("report", *words))
    fresh.write("pile/train.jsonl", traces(6))
    assert stale(fresh("report", *words))


def test_a_cards_recipe_names_the_student_that_counted_and_the_benchmarks_that_screened(fresh):
    fresh.recipe["arms"] = {"raw": {}, "short": {"curate": {"strategy": "shorten"}}}
    fresh("run")
    raw = json.loads((fresh.out / "arms/raw/seed-0/model/training.json").read_text())["origin"]["recipe"]
    short = json.loads((fresh.out / "arms/short/curation.json").read_text())["origin"]["recipe"]
    assert raw["curate"]["decontaminate"] == {"benchmarks": ["questions.jsonl"]}
    assert short["curate"]["student"] == raw["train"]["model"]


def test_an_arms_own_model_is_checked_for_leaks_also_by_its_folders_name(fresh):
    fresh.write("seen.jsonl", [{"question": row["question"], "answer": "1"} for row in traces()])
    fresh("train", "arm=plain")
    fresh(
        "evaluate",
        "arm=plain",
        "train=null",
        "evaluate.model=out/arms/plain/seed-0/model",
        "evaluate.benchmarks=seen.jsonl",
    )
    assert json.loads(next(fresh.out.glob("arms/plain/seed-0/**/results.json")).read_text())["trained_on"]


def test_a_model_that_is_trained_on_another_runs_set_says_how_that_was_curated(fresh):
    fresh("curate", "arm=pruned")
    fresh.recipe = {"data": {"path": "out/arms/pruned/dataset"}, "train": fresh.recipe["train"], "output_dir": "later"}
    fresh("train")
    origin = json.loads((fresh.folder / "later/arms/default/seed-0/model/training.json").read_text())["origin"]
    assert (origin["source"]["name"], origin["recipe"]["curate"]["strategy"]) == ("traces.jsonl", "prune")
    assert not stale(fresh("report")) and "another run" in (fresh.folder / "later/report.html").read_text()
    assert len(fresh("push", "--dry-run")["repos"]) == 1
