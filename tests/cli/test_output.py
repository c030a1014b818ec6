"""What the terminal says of a run, and what it suggests next."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from casekit.cli.verbs import VERBS
from casekit.recipe.keys import keys_called
from casekit.recipe.loading import load_recipe
from tests.cli.commanding import TRACES, commands
from tests.support.scripted import write_rows


@pytest.fixture
def casekit(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(TRACES, "traces.jsonl")
    return commands(capsys)


@pytest.fixture
def judged(tiny_model):
    return ["data.path=traces.jsonl", "data.limit=4", f"judge.model={tiny_model('qwen3')}"]


def suggested(text):
    return shlex.split(text.rpartition("casekit ")[2])


def test_the_suggested_commands_lead_from_scores_to_a_comparison(casekit, judged, tiny_model):
    casekit("score", *judged, "output_dir=my run")
    text = casekit("report", "my run")
    assert "scored, but not curated" in text
    text = casekit(*suggested(casekit(*suggested(text), "curate.drop_fraction=0.3")))
    assert "All 4 rows kept, and " in text
    assert "no model has been trained" in text
    assert "cannot say" not in text

    questions = write_rows(Path("questions.jsonl"), [{"question": f"{n} + 1?", "answer": n + 1} for n in range(2)])
    small = [f"train.model={tiny_model()}", "train.max_steps=1", f"evaluate.benchmarks={questions}"]
    words = [*suggested(text), *small, "evaluate.max_tokens=4"]
    text = casekit(*words)
    assert "Did curation help? This run cannot say." in text
    assert "did not finish: 2 reached the token limit" in text
    assert text.count("Each arm is one variant") == 1
    assert "casekit run" not in text
    assert "Training was skipped for 2 of these models" in casekit(*words)


def test_the_suggestion_repeats_a_strategy_that_the_recipe_left_to_its_default(casekit, judged):
    casekit("curate", *judged)
    _, path, *overrides = suggested(casekit("report", "out"))
    arms = load_recipe(path, overrides).arms
    assert {name: arm.curate.strategy for name, arm in arms.items()} == {"default": "prune", "uncurated": "none"}


def test_the_suggested_control_has_none_of_the_filters(casekit):
    write_rows(Path("traces.jsonl"), [{"question": "2 + 3?", "response": "It is 5."}] * 2)
    casekit(
        "curate",
        "data.path=traces.jsonl",
        "curate.strategy=none",
        "curate.drop_defects=true",
        "curate.deduplicate=true",
    )
    _, path, *overrides = suggested(casekit("report", "out"))
    filters = {
        name: (arm.curate.drop_defects, arm.curate.deduplicate)
        for name, arm in load_recipe(path, overrides).arms.items()
    }
    assert filters == {"default": (True, True), "uncurated": (False, False)}


def test_a_recipe_that_has_a_model_and_a_control_is_suggested_as_it_is(casekit, judged):
    casekit("curate", "recipes/quickstart.yaml", *judged, "arm=pruned", "output_dir=out")
    assert suggested(casekit("report", "out")) == ["run", "out/recipe.yaml", "output_dir=out"]


def test_training_is_not_suggested_for_pairs(casekit):
    rows = write_rows(Path("samples.jsonl"), [{"question": "2 + 3?", "responses": ["It is 6.", "It is surely 5."]}])
    text = casekit("run", f"data.path={rows}", "curate.strategy=pairs", "curate.rank_by=length")
    assert "DPOTrainer" in text
    assert "casekit run" not in text


def test_a_curation_without_arms_names_none_and_says_when_it_was_already_done(casekit):
    words = ["curate", "data.path=traces.jsonl", "curate.strategy=none"]
    text = casekit(*words)
    assert "The dataset is in out/arms/default/dataset" in text
    assert not {"arm", "default", "default:"} & set(text.split())
    assert "already up to date" in casekit(*words)


def test_plan_says_what_its_figures_are_for_and_shows_alike_arms_once(casekit, judged, tiny_model):
    assert "these figures are for `casekit curate`" in casekit("plan", *judged)
    text = casekit("plan", "recipes/quickstart.yaml", *judged, f"train.model={tiny_model()}")
    assert "Training uncurated, pruned" in text
    assert text.count("Here is one row") == 1


def test_check_explains_its_faults_and_names_those_that_the_judge_misses(casekit):
    Path("flat.py").write_text("def flat(question, steps):\n    return [1.0] * len(steps)\n")
    text = casekit(
        "check", "data.path=traces.jsonl", "judge.model=flat.py:flat", "check.faults=off_topic", "--allow-code"
    )
    assert "off topic: a step from a like problem" in text
    assert "not clearly better than chance on: off topic." in text


def test_agreement_says_why_there_is_no_auc(casekit, judged):
    rows = [{"question": f"Why {n}?", "steps": ["So.", "Done."], "relevance": [1, 1]} for n in range(3)]
    assert "there is no AUC" in casekit("agreement", *judged, f"data.path={write_rows(Path('labels.jsonl'), rows)}")


@pytest.mark.parametrize("verb", VERBS.values(), ids=list(VERBS))
def test_help_explains_each_flag_and_ends_with_an_example_that_loads(casekit, verb):
    text = casekit(verb.name, "--help")
    assert all(f"\n  {flag} " in text for flag in verb.flags)
    assert len(text.splitlines()) <= 36 and max(map(len, text.splitlines())) <= 100
    assert all(keys_called(key) for key in re.findall(r"^  ([a-z][\w.]+)  ", text, re.MULTILINE))
    name, *words = suggested(text)
    assert name == verb.name
    if name == "inspect":
        words[0] = f"data.path={words[0]}"
    if "data" in verb.reads or "evaluate" in verb.reads:
        assert load_recipe(None if "=" in words[0] else words.pop(0), words)


def test_help_lists_a_keys_values_and_explains_the_keys_of_engines_once(casekit):
    text = casekit("curate", "--keys")
    assert "One of: transformers, vllm, openai." in " ".join(text.split())
    assert "curate.grader.engine=transformers  (see judge.engine)" in text
