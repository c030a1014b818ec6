"""Folders that releases wrote, which are never made again."""

import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from datasets import load_dataset

from casekit import Judge, load_run, read_traces
from casekit.engines.transformers.engine import TransformersEngine
from casekit.pipeline import migration
from casekit.pipeline.inputs import RecipeExpectation, content_of, inputs_of
from casekit.recipe.loading import load_recipe
from casekit.runs.files import FORMAT_VERSION, format_of
from casekit.runs.records import StageRecord
from tests.cli.commanding import commands
from tests.released.make_folder import PROBE

pytestmark = pytest.mark.slow

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def released(request):
    return request.param


@pytest.fixture
def casekit(released, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(released, tmp_path / "moved"))
    return commands(capsys)


@pytest.fixture
def as_made(released):
    """The keys whose defaults have changed since the folder was made."""
    first = ["judge.prompt=plain", "train.format=think", "curate.spare_used=false"]
    return first if "70b1383" in released.name else []


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(TransformersEngine, "_load", lambda *_: pytest.fail("stored work was done again"))


def shown(folder):
    """All that a reader gets from the folder."""
    run = load_run(folder)
    assert not any(arm.out_of_date for arm in run.arms.values())
    arms = {
        name: [list(arm.models), arm.curation.dataset.to_list(), [trace.to_rows() for trace in arm.curation.traces]]
        for name, arm in run.arms.items()
    }
    return arms, run.metrics.to_json(), run.comparisons.to_json()


def test_there_is_a_folder_of_every_format():
    assert {folder.name.split("-")[1] for folder in FOLDERS} == {str(n + 1) for n in range(FORMAT_VERSION)}


def test_it_opens_whole_in_the_current_format(casekit):
    arms, _, _ = shown("run")
    originals = [(trace.thinking, trace.attempt) for trace in read_traces("traces.jsonl")]
    for name, (seeds, _, traces) in arms.items():
        texts = [
            tuple("".join(s["text"] for s in steps if s["part"] == part) for part in ("thinking", "attempt"))
            for steps in traces
        ]
        assert (seeds, texts) == ([0], originals), name
    records = [file for file in Path("run/arms").rglob("*.json") if format_of(file)]
    assert (len(records), {format_of(file) for file in records}) == (6, {FORMAT_VERSION})


def test_a_key_that_was_written_into_an_arm_that_does_not_read_it_is_no_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(FOLDERS[0].with_name("format-1-d6d4499"), tmp_path / "moved"))
    recipe = Path("run/recipe.yaml")
    unread = "strategy: none\n      threshold: auto"
    recipe.write_text(recipe.read_text().replace("strategy: random_prune\n      threshold: null", unread))
    assert unread in recipe.read_text()
    assert commands(capsys)("curate", recipe, "arm=control", "--json")["arms"]["control"]["strategy"] == "none"


class Killed(BaseException):
    pass


def test_a_kill_at_any_moment_of_the_migration_loses_nothing(casekit, released):
    expected, replace = shown("run"), os.replace
    for moment in count():
        shutil.rmtree("run")
        shutil.copytree(released / "run", "run")
        calls = count()

        def dying(source, target, calls=calls, moment=moment):
            if Path(target).resolve().is_relative_to(Path("run").resolve()) and next(calls) == moment:
                raise Killed
            replace(source, target)

        with patch("os.replace", dying), suppress(Killed):
            load_run("run")
            break
        assert shown("run") == expected
    assert moment >= 7 or released.name.startswith(f"format-{FORMAT_VERSION}")


def test_a_folder_that_cannot_be_written_to_is_read_all_the_same(casekit, released, monkeypatch):
    before = {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}
    with patch("os.access", lambda path, mode, **_: mode != os.W_OK):
        found = shown("run")
        assert shown("run/recipe.yaml")[:2] == found[:2]
    assert {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()} == before
    assert found[:2] == shown("run")[:2]


def test_its_scores_give_the_same_dataset_again(casekit, as_made, no_weights, tmp_path):
    stored = [(trace.thinking, trace.attempt) for trace in read_traces("run/arms/pruned/dataset")]
    assert stored != [(trace.thinking, trace.attempt) for trace in read_traces("traces.jsonl")]
    words = ["recipe.yaml", *as_made, "arm=pruned", "output_dir=again", "judge.store=run/scores", "--json"]
    again = casekit("curate", *words)
    for folder in ("run/arms/pruned/dataset", again["arms"]["pruned"]["dataset"]):
        rows = load_dataset(folder, split="train", cache_dir=tmp_path / "cache")
        assert [(row["thinking"], row["attempt"]) for row in rows] == stored


@pytest.mark.parametrize("recipe", ["recipe.yaml", "run/recipe.yaml"])
def test_its_models_and_responses_are_taken_up(casekit, as_made, no_weights, recipe):
    samples = Path("run/arms/pruned/seed-0/eval/samples.parquet")
    stored = pq.read_table(samples)["attempt"].to_pylist()
    result = casekit("run", recipe, *(as_made if recipe == "recipe.yaml" else ()), "--json")
    assert [arm["seeds"]["0"]["skipped"] for arm in result["train"]["arms"].values()] == [True, True]
    assert pq.read_table(samples)["attempt"].to_pylist() == stored
    assert "held_out_loss" in {each["measure"] for each in result["evaluate"]["comparisons"]}
    assert result["report"]["out_of_date"] == []


def test_it_can_be_reported_and_pushed(casekit):
    assert "Cats purr." in Path(casekit("report", "run", "--json")["report"]).read_text(encoding="utf-8")
    repos = casekit("push", "run", "--dry-run", "--json")["repos"]
    assert [repo["type"] for repo in repos] == ["dataset", "dataset", "model", "model"]


def test_its_fitted_judge_scores_as_it_did(casekit):
    stored = json.loads(Path("fitted_scores.json").read_text())
    assert Judge("fitted/judge").score(*PROBE)["relevance"] == pytest.approx(stored["relevance"], abs=1e-4)


def test_its_models_serve_a_renamed_arm_and_an_edit_that_changes_no_token(casekit, as_made, monkeypatch):
    def only_trained_models(engine, *given, load=TransformersEngine._load):
        assert engine.checkpoint.name.endswith("seed-0/model"), "the edited file is also held out, and is read again"
        return load(engine, *given)

    monkeypatch.setattr(TransformersEngine, "_load", only_trained_models)
    Path("traces.jsonl").write_text(Path("traces.jsonl").read_text() + "\n")
    first = casekit("run", "recipe.yaml", *as_made, "train.weight_decay=0.0", "--json")
    Path("recipe.yaml").write_text(Path("recipe.yaml").read_text().replace("pruned:", "renamed:"))
    for result in (first, casekit("run", "recipe.yaml", *as_made, "--json")):
        assert [arm["seeds"]["0"]["skipped"] for arm in result["train"]["arms"].values()] == [True, True]
        assert result["report"]["out_of_date"] == []


def test_a_source_folders_log_and_an_unrecorded_tokenizer_make_nothing_out_of_date(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("train.jsonl", "generate.log"):
        (tmp_path / "data" / name).write_text(json.dumps({"question": "Why?", "response": name}))
    keys = {"data.path": str(tmp_path / "data"), "curate.strategy": "none", "curate.max_tokens": 900}
    recipe = load_recipe(None, keys | {"train.model": "student", "output_dir": str(tmp_path / "out")})
    [(arm, trial)] = recipe.trials
    stored = {key: each.to_dict() for key, each in inputs_of(arm, "curate", False).items() if "train" not in key}
    stored["data.path"]["content"] = content_of(keys["data.path"], trial.run, [".md"])
    record = StageRecord(inputs=migration._inputs(stored, arm, "curate", trial.run))
    assert RecipeExpectation(recipe).change(trial, "curate", record) is None


def test_it_can_be_inspected_and_its_set_trained_on_elsewhere(casekit, tiny_model):
    shutil.copytree("run", "untouched")
    assert casekit("inspect", "recipe.yaml", "--json")["rows"]
    keys = ["data.path=untouched/arms/pruned/dataset", f"train.model={tiny_model()}", "train.max_steps=1"]
    casekit("train", *keys, "output_dir=later")
    origin = json.loads(Path("later/arms/default/seed-0/model/training.json").read_text())["origin"]
    assert origin["dataset"] == json.loads(Path("untouched/arms/pruned/curation.json").read_text())["origin"]


def test_a_trials_ratings_go_to_the_score_store(tmp_path):
    run = shutil.copytree(FOLDERS[0] / "run", tmp_path / "run")
    (rated := run / "arms/pruned/seed-0/eval/ratings/judge/1.parquet").parent.mkdir(parents=True)
    rated.write_bytes(b"ratings")
    migration.migrate(run)
    assert (run / "scores/ratings/judge/1.parquet").read_bytes() == b"ratings"


@pytest.mark.parametrize(
    ("stage", "keys"),
    [
        ("evaluate", {"model": "m", "benchmarks": "math500", "engine": "vllm", "engine_args": {"enforce_eager": True}}),
        ("curate", {"strategy": "s1", "s1": {"subject": "topic", "solvers": [{"model": "m", "batch_size": 4}]}}),
        ("train", {"model": "m", "model_init_kwargs": {"cache_dir": "models", "dtype": "float32"}}),
    ],
)
def test_a_recorded_key_that_decides_nothing_makes_nothing_out_of_date(tmp_path, stage, keys):
    recipe = load_recipe(None, {"data.path": "a/b", stage: keys, "output_dir": str(tmp_path)}, opens_models=False)
    [(arm, trial)] = recipe.trials
    with patch("casekit.pipeline.inputs._given", lambda keys, unused=None: keys.given(unused or ()) if keys else {}):
        stored = {key: each.to_dict() for key, each in inputs_of(arm, stage).items() if "store" not in key}
    changes = (
        RecipeExpectation(recipe).change(trial, stage, StageRecord(inputs=inputs))
        for inputs in (stored, migration._inputs(stored, arm, stage, tmp_path))
    )
    assert [bool(each) for each in changes] == [True, False]
