import json
import pickle

import pytest

from casekit import CasekitError, Judge
from casekit.recipe.loading import load_recipe
from casekit.settings import FromRecipeFile


@pytest.fixture
def recipe(tmp_path):
    def write(document):
        (tmp_path / "r.yaml").write_text(document if isinstance(document, str) else json.dumps(document))
        return tmp_path / "r.yaml"

    return write


@pytest.mark.parametrize(
    "document",
    [
        {"judge": {"trust_remote_code": True}},
        {"judge": {"trust_remote_code": "yes"}},
        {"judge": {"trust_remote_code": 1}},
        {"arms": {"a": {}, "b": {"evaluate": {"frs": {"judge": {"trust_remote_code": True}}}}}},
        {"curate": {"grader": {"model": "m", "trust_remote_code": True}}},
        {"curate": {"strategy": "s1", "s1": {"subject": "s", "solvers": [{"model": "m", "trust_remote_code": True}]}}},
        {"judge": {"engine": "vllm", "engine_args": {"logits_processors": ["theirs:Processor"]}}},
        {"train": {"model": "m", "model_init_kwargs": {"trust_remote_code": True}}},
        {"train": {"model": "m", "model_init_kwargs": {"weights_only": False}}},
        {"judge": {"engine": "vllm", "engine_args": {"worker_cls": "theirs.Worker"}}},
    ],
)
def test_a_file_needs_consent_to_run_code(recipe, document):
    with pytest.raises(CasekitError, match="--allow-code"):
        load_recipe(recipe(document))
    assert load_recipe(recipe(document), allow_code=True).arms


def test_so_does_a_file_that_it_extends(recipe, tmp_path):
    (tmp_path / "base.yaml").write_text("judge: {trust_remote_code: true}")
    with pytest.raises(CasekitError, match="--allow-code"):
        load_recipe(recipe("extends: base.yaml"))


@pytest.mark.parametrize("given", [True, False])
def test_the_command_line_is_the_users_own_word(recipe, given):
    loaded = load_recipe(recipe("judge: {trust_remote_code: true}"), [f"judge.trust_remote_code={given}"])
    assert loaded.arms["default"].judge.trust_remote_code is given


@pytest.mark.parametrize("value", ["false", "no"])
def test_switching_it_off_needs_no_consent(recipe, value):
    assert not load_recipe(recipe(f"judge: {{trust_remote_code: {value}}}")).arms["default"].judge.trust_remote_code


def test_a_files_server_stays_marked_on_its_way_to_a_worker(recipe):
    file = recipe({"judge": {"engine": "openai", "base_url": "http://127.0.0.1:1/v1"}, "evaluate": {}})
    arm = pickle.loads(pickle.dumps(load_recipe(file, allow_code=True).arms["default"]))
    assert isinstance(Judge.from_settings(arm.judge).settings.base_url, FromRecipeFile)
    assert isinstance(arm.evaluate.judge.base_url, FromRecipeFile)
    chosen = load_recipe(file, ["judge.base_url=http://127.0.0.1:1/v1"]).arms["default"]
    assert not isinstance(chosen.judge.base_url, FromRecipeFile)


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_nested_aliases_are_refused_before_they_are_written_out(recipe, level):
    lines = ["a0: &a0 {x: 1}", *(f"a{n}: &a{n} {level.format(f'*a{n - 1}')}" for n in range(1, 30))]
    with pytest.raises(CasekitError, match="100,000"):
        load_recipe(recipe("\n".join(lines)))
    with pytest.raises(CasekitError, match="100,000"):
        load_recipe(None, [f"curate.plugin_args={{{', '.join(lines)}}}"])


def test_a_server_in_a_list_is_marked_too(recipe):
    solver = {"model": "m", "engine": "openai", "base_url": "http://127.0.0.1:1/v1"}
    file = recipe({"curate": {"strategy": "s1", "s1": {"subject": "s", "solvers": [solver]}}})
    assert isinstance(load_recipe(file).arms["default"].curate.s1.solvers[0].base_url, FromRecipeFile)
