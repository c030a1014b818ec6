from pathlib import Path

import pytest

from casekit.errors import CasekitError
from casekit.recipe.loading import benchmarks_of, load_recipe
from casekit.recipe.values import write_yaml

RECIPE = """
output_dir: ~/my runs
seeds: [1, 2]
data: {path: "${recipe_dir}/pool.jsonl"}
judge: {model: big, dtype: float32}
train: {model: student, learning_rate: 1e-5}
evaluate: {benchmarks: [aime24]}
arms:
  case-1k: {curate: {strategy: select, size: 7}}
  no: {train: null}
  2024:
"""


@pytest.fixture
def recipe(tmp_path):
    def write(text=RECIPE, name="recipe.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def test_arms_override_the_recipe_and_take_defaults_from_it(recipe, tmp_path):
    arms = load_recipe(recipe()).arms
    assert list(arms) == ["case-1k", "no", "2024"]
    chosen = arms["case-1k"]
    assert (chosen.curate.size, chosen.train.learning_rate, chosen.data.path) == (7, 1e-5, f"{tmp_path}/pool.jsonl")
    assert chosen.judge.store == Path.home() / "my runs" / "scores"
    assert chosen.evaluate.judge == chosen.judge
    assert (arms["no"].train, arms["no"].evaluate.model, arms["2024"].curate) == (None, "student", None)


def test_the_command_line_wins_but_does_not_revive_a_section(recipe):
    loaded = load_recipe(
        recipe(), ["curate.size=3", "train.model=other", "arms.2024.curate={strategy: random, size: 4}", "seeds=5"]
    )
    assert [arm.curate.size for arm in loaded.arms.values()] == [3, 3, 4]
    assert (loaded.arms["no"].train, loaded.arms["no"].evaluate.model, loaded.arms["no"].seeds) == (None, "other", [5])
    assert list(load_recipe(recipe(), ["arm=2024"]).arms) == ["2024"]


@pytest.mark.parametrize("text", ["007", "1.10", "a: b # c", "[ab]*.jsonl", "no", "x=y", "12", "${HOME}"])
def test_a_path_on_the_command_line_stays_as_typed(text):
    [arm] = load_recipe(None, [f"data.path={text}", f"output_dir={text}"]).arms.values()
    assert (arm.data.path, str(arm.output_dir)) == (text, text)


def test_lists_mappings_and_null_on_the_command_line():
    words = ["judge.aspects=[coherence, {tone: it is calm}]", "curate.threshold.tone=0.70", "seeds=0,3", "data=null"]
    [arm] = load_recipe(None, words).arms.values()
    assert (arm.judge.aspects, arm.curate.threshold) == ({"coherence": None, "tone": "it is calm"}, {"tone": 0.7})
    assert (arm.seeds, arm.data) == ([0, 3], None)


def test_another_judge_for_evaluation_inherits_only_the_store(recipe):
    arm = load_recipe(recipe(), ["evaluate.judge.model=other", "evaluate.frs.judge.context=99"]).arms["2024"]
    assert (arm.evaluate.judge.dtype, arm.evaluate.judge.store) == ("auto", arm.judge.store)
    assert (arm.evaluate.frs.judge.model, arm.evaluate.frs.judge.dtype, arm.evaluate.frs.judge.context) == (
        "big",
        "float32",
        99,
    )


def test_extends_builds_on_a_file_beside_it(recipe):
    recipe()
    arm = load_recipe(recipe("extends: ../recipe.yaml\njudge: {model: small}", "more/child.yaml")).arms["2024"]
    assert (arm.judge.model, arm.judge.dtype, arm.data) == ("small", "float32", load_recipe(recipe()).arms["2024"].data)


def test_decontamination_is_against_every_arms_benchmarks_and_its_own(recipe):
    def against(*words):
        arms = load_recipe(recipe(), ["arms.no.evaluate.benchmarks=gsm8k,aime24", "arm=case-1k", *words]).all_arms
        return arms["case-1k"].curate.evaluated_on(benchmarks_of(arms)).decontaminate.benchmarks

    assert against("curate.decontaminate=true") == against("curate.decontaminate.rule=s1") == ("aime24", "gsm8k")
    assert against("curate.decontaminate=math500,aqua") == ("math500", "aqua", "aime24", "gsm8k")
    assert against("curate.decontaminate.benchmarks={mine: q.jsonl}") == ("mine=q.jsonl", "aime24", "gsm8k")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("curate.size=8", "curate.size is 8, against 7"),
        ("curate.answers=right", "curate.answers is right, against any"),
        ("judge.model=small", "judge.model is small, against big"),
        ("data.part=attempt", "data.part is attempt, against both"),
    ],
)
def test_a_control_must_have_the_keys_of_an_arm_that_it_matches(recipe, word, message):
    control = ["arms.control.curate={strategy: length_matched, size: 7}", "arm=control"]
    assert list(load_recipe(recipe(), control).arms) == ["control"]
    with pytest.raises(CasekitError, match=f"'control' would not match 'case-1k'.*{message}"):
        load_recipe(recipe(), [*control, f"arms.control.{word}"])


def test_a_control_without_its_arm_is_warned_of(recipe, caplog):
    load_recipe(recipe(), ["arms.control.curate.strategy=random_prune"])
    assert "control for prune, which no arm" in caplog.text


EVERY_FILTER = "curate={strategy: s1, size: 5, balance: topic, grader: big, s1: {subject: topic, solvers: [a, b]}}"


@pytest.mark.parametrize("words", [[], ["arms=null", "evaluate.frs=true"], [EVERY_FILTER]])
def test_the_resolved_recipe_loads_to_the_same_arms(recipe, tmp_path, words):
    loaded = load_recipe(recipe(), words)
    (tmp_path / "resolved.yaml").write_text(write_yaml(loaded.resolved()))
    assert load_recipe(tmp_path / "resolved.yaml").resolved() == loaded.resolved()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same(recipe, encoding):
    assert load_recipe(recipe(RECIPE.replace("\n", "\r\n").encode(encoding), "windows.yaml")) == load_recipe(recipe())


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("jugde: {}", [], "Did you mean 'judge'"),
        ("{}", ["curate.treshold=0.4"], "Did you mean 'threshold'"),
        ("arms: {a: {curate: {sise: 1}}}", [], "In arm 'a'.*Did you mean 'size'"),
        ("{}", ["curate.strategy=prun"], "curate.strategy.*'prune'"),
        ("{}", ["curate.threshold=0.4", "curate.drop_fraction=0.1"], "Set one of them"),
        ("{}", ["curate.strategy=s1"], "needs the keys of curate.s1"),
        ("{}", ["curate.s1.subject=topic"], "needs `solved` columns or `solvers`"),
        ("{}", ["curate.balance=true"], "curate.balance.column is not set"),
        ("{}", ["curate.drop_fraction=20"], "less than or equal to 1"),
        ("{}", ["judge=Qwen/Qwen3-8B"], "judge.model=Qwen"),
        ("{}", ["data.path="], "has no value"),
        ("{}", ["other.yaml"], "section.key=value"),
        ("{}", ["seeds=1,1"], "twice"),
        (RECIPE, ["arm=case1k"], "Did you mean 'case-1k'"),
        ("arms: {../up: {}}", [], "cannot name an arm"),
        ("arms: [a, b]", [], "must map each name"),
        ("seeds: [0]\nseeds: [1]", [], "duplicate key.*line 2"),
        ("data:\n\tpath: x", [], "not valid YAML"),
        ("data: !!python/object/apply:os.getcwd []", [], "not valid YAML"),
        ("", [], "not a recipe"),
        ("- a list", [], "not a recipe"),
        ("extends: recipe.yaml", [], "extends itself"),
        ("extends: gone.yaml", [], "Cannot read the recipe .*gone.yaml"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(recipe, text, words, message):
    with pytest.raises(CasekitError, match=message):
        load_recipe(recipe(text), words)


def test_an_arm_with_a_dot_in_its_name_can_be_changed():
    arms = load_recipe("recipes/paper/prune-4b.yaml", ["arms.s1k-1.1.seeds=7"]).arms
    assert (arms["s1k-1.1"].seeds, arms["pruned"].seeds, "s1k-1" in arms) == ([7], [0, 1, 2], False)


@pytest.mark.parametrize(("words", "arm"), [([], "no"), (["train=null"], "2024")])
def test_the_untrained_model_is_the_very_checkpoint_that_would_be_trained(recipe, words, arm):
    pinned = RECIPE.replace("model: student,", "model: student, model_init_kwargs: {revision: step-9},")
    evaluate = load_recipe(recipe(pinned), words).arms[arm].evaluate
    assert (evaluate.model, evaluate.revision) == ("student", "step-9")


def test_the_untrained_model_needs_consent_to_run_code_too(recipe):
    trusting = RECIPE.replace("model: student,", "model: student, model_init_kwargs: {trust_remote_code: true},")
    with pytest.raises(CasekitError, match="--allow-code"):
        load_recipe(recipe(trusting), ["train=null"])


def test_each_arm_that_is_not_trained_evaluates_its_own_student(recipe):
    arms = load_recipe(recipe(RECIPE.replace("2024:", "2024: {train: {model: other}}")), ["train=null"]).arms
    assert [arm.evaluate.model for arm in arms.values()] == ["student", "student", "other"]
    assert (
        load_recipe(recipe(RECIPE), ["train.model=mine", "arms.2024.train=null"]).arms["2024"].evaluate.model == "mine"
    )
