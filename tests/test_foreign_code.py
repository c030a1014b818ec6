"""Nothing that is loaded runs code of its own, unless the user sets trust_remote_code."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch

from casekit import CasekitError, Judge, read_traces
from casekit.engines.checkpoint import Checkpoint
from casekit.judge.fitted.config import CONFIG, HEADS, MINI, find_fitted
from casekit.recipe.loading import load_recipe
from casekit.training.student import Student
from tests.support.scripted import write_rows
from tests.support.training import settings_for


class Tripwire:
    """Leaves a file behind if it is run: as a module, an expression or a pickle."""

    def __init__(self, file):
        self.file = file
        self.code = f"open({str(file)!r}, 'w').close()"

    def __reduce__(self):
        return exec, (self.code,)


@pytest.fixture
def tripwire(tmp_path):
    return Tripwire(tmp_path / "ran")


@pytest.fixture
def model(tmp_path, tiny_model):
    return Path(shutil.copytree(tiny_model(), tmp_path / "model"))


@pytest.fixture
def model_with_code(model, tripwire, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr("sys.path", [*sys.path])
    source = "from transformers import LlamaConfig\nclass Own(LlamaConfig):\n    model_type = 'own'\n"
    (model / "own.py").write_text(source + tripwire.code)
    edit(model / "config.json", model_type="own", auto_map={"AutoConfig": "own.Own"})
    return str(model)


@pytest.fixture
def fitted(tmp_path):
    return Path(shutil.copytree(find_fitted(Judge(MINI).settings), tmp_path / "fitted"))


def edit(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def test_a_datasets_loading_script_is_not_run(tmp_path, tripwire):
    (folder := tmp_path / "set").mkdir()
    write_rows(folder / "train.jsonl", [{"question": "Why?", "response": "So."}])
    (folder / "set.py").write_text(tripwire.code)
    with pytest.raises(CasekitError, match="scripts are no longer supported"):
        read_traces(folder)
    assert [trace.attempt for trace in read_traces(folder / "train.jsonl")] == ["So."]
    assert not tripwire.file.exists()


def test_a_list_in_a_cell_is_not_evaluated(tmp_path, tripwire):
    path = write_rows(tmp_path / "rows.jsonl", [{"question": "Why?", "steps": f"[{tripwire.code}]"}])
    with pytest.raises(CasekitError, match="not a list of texts"):
        list(read_traces(path))
    assert not tripwire.file.exists()


def test_a_recipe_builds_no_python_object(tmp_path, tripwire):
    value = f"[!!python/object/apply:builtins.exec [{json.dumps(tripwire.code)}]]"
    (tmp_path / "recipe.yaml").write_text(f"seeds: {value}")
    for arguments in ((tmp_path / "recipe.yaml", []), (None, [f"seeds={value}"])):
        with pytest.raises(CasekitError, match="takes no tags"):
            load_recipe(*arguments)
    assert not tripwire.file.exists()


def test_a_models_code_runs_only_when_it_is_trusted(model_with_code, tripwire):
    with pytest.raises(CasekitError, match="set trust_remote_code=true"):
        Judge(model_with_code).score("Why?", ["So."])
    with pytest.raises(CasekitError, match="set trust_remote_code=true"):
        Student(settings_for(model_with_code))
    with pytest.raises(CasekitError, match="Set it to true or false"):
        Student(settings_for(model_with_code, model_init_kwargs={"trust_remote_code": "false"}))
    assert not tripwire.file.exists()
    assert Checkpoint(model_with_code, trust_remote_code=True).config.model_type == "own"
    assert tripwire.file.exists()


def test_the_model_that_lends_its_template_does_not_ask_to_run_its_code(
    model_with_code, tiny_model, tripwire, monkeypatch
):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    monkeypatch.setenv("HOME", str(Path(model_with_code).parent))
    for source in (model_with_code, "~/model"):
        assert Student(settings_for(tiny_model(), chat_template_path=source)).tokenizer.chat_template
    assert not tripwire.file.exists()


def test_a_known_architecture_loads_without_the_code_beside_it(model, tripwire):
    (model / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (model / name).write_text(tripwire.code)
    edit(model / "config.json", auto_map={"AutoConfig": "own.Own", "AutoModelForCausalLM": "own.Own"})
    edit(model / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.Own"]})
    assert len(Judge(model).score("Why?", ["So."])["relevance"]) == 1
    assert not tripwire.file.exists()


def test_a_fitted_judge_cannot_trust_its_own_backbone(fitted, model_with_code, tripwire):
    edit(fitted / CONFIG, backbone=model_with_code, revision=None, trust_remote_code=True)
    with pytest.raises(CasekitError, match="set trust_remote_code=true"):
        Judge(fitted).score("Why?", ["So."])
    assert not tripwire.file.exists()


def test_a_fitted_judges_heads_are_not_unpickled(fitted, model, tripwire):
    edit(fitted / CONFIG, backbone=str(model), revision=None)
    (fitted / HEADS).write_bytes(pickle.dumps(tripwire))
    with pytest.raises(CasekitError, match="missing or damaged"):
        Judge(fitted).score("Why?", ["So."])
    assert not tripwire.file.exists()


def test_pickled_weights_may_hold_only_tensors(model, tripwire):
    (model / "model.safetensors").unlink()
    torch.save({"weight": tripwire}, model / "pytorch_model.bin")
    with pytest.raises(CasekitError, match="holds more than tensors"):
        Judge(model).score("Why?", ["So."])
    assert not tripwire.file.exists()


def test_a_chat_template_stays_in_its_sandbox(model, tripwire):
    builtins = "cycler.__init__.__globals__.__builtins__"
    (model / "chat_template.jinja").write_text(f"{{{{ {builtins}.exec({json.dumps(tripwire.code)}) }}}}")
    with pytest.raises(CasekitError, match="chat template"):
        Judge(model).score("Why?", ["So."])
    assert not tripwire.file.exists()
