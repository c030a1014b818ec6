import gc
import json
import shutil
import weakref

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from casekit.errors import CasekitError
from casekit.runs.folder import Trial
from casekit.training import callbacks
from casekit.training.check import check_training
from casekit.training.student import Student
from casekit.training.trainer import GlobalBatchTrainer
from tests.support.stages import is_trained, train
from tests.support.tiny import save_tiny_model, tiny_tokenizer
from tests.support.training import (
    Interrupted,
    losses,
    record,
    run,
    save_model_with_blank_tags,
    settings_for,
    stopping_at,
    sums,
    write_rows,
)

SHORT = {"global_batch_size": 2, "max_steps": 2, "learning_rate": 1e-3, "use_cpu": True}


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", sums(5))


def reference_loss(model, rows):
    """The mean over all reply tokens, with nothing of ours in it."""
    tokenizer, model = AutoTokenizer.from_pretrained(model), AutoModelForCausalLM.from_pretrained(model)
    each = []
    for row in rows:
        prompt = tokenizer.encode(f"<|im_start|>user\n{row['question']}<|im_end|>\n<|im_start|>assistant\n")
        reply = tokenizer.encode(f"<think>\n{row['thinking']}\n</think>\n\n{row['attempt']}<|im_end|>")
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        each.append(torch.nn.functional.cross_entropy(logits, torch.tensor(reply), reduction="none"))
    return torch.cat(each).mean().item()


@pytest.mark.parametrize(
    ("architecture", "keys"),
    [
        ("qwen2", {"per_device_train_batch_size": 2}),
        ("qwen3", {"packing": True, "max_length": 128}),
        ("gemma3", {}),
        ("qwen3_5", {}),
    ],
)
def test_the_loss_is_the_mean_over_the_replies_of_a_global_batch(tmp_path, tiny_model, data, architecture, keys):
    model = tiny_model(architecture)
    trial = run(tmp_path, model, data, global_batch_size=5, max_steps=1, use_cpu=True, **keys)
    assert losses(trial) == pytest.approx([reference_loss(model, sums(5))], abs=1e-4)
    assert reference_loss(trial.model, sums(5)) < losses(trial)[0]


@pytest.mark.parametrize("tied", [True, False])
def test_lora_teaches_the_tags_that_a_base_model_never_saw(tmp_path, tied):
    base, blank = save_model_with_blank_tags(tmp_path / "base", tie_word_embeddings=tied)
    keys = {"max_steps": 30, "learning_rate": 2e-2, "per_device_train_batch_size": 2, "lora": True}
    trial = run(tmp_path, base, write_rows(tmp_path / "rows.jsonl", sums(2)), **keys)

    tokenizer, model = AutoTokenizer.from_pretrained(trial.model), AutoModelForCausalLM.from_pretrained(trial.model)
    asked = [{"role": "user", "content": sums(1)[0]["question"]}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    first, second = model(**prompt).logits[0, -1].topk(2).indices.tolist()
    assert tokenizer.decode(first) == "<think>" and "spare" not in tokenizer.decode(second)
    before = AutoModelForCausalLM.from_pretrained(base).lm_head.weight
    assert (model.lm_head.weight != before).any(dim=1).nonzero().flatten().tolist() == blank


@pytest.mark.parametrize("key", ["packing", "padding_free"])
def test_rows_are_not_packed_for_recurrent_layers_that_would_join_them(tiny_model, data, key):
    with pytest.raises(CasekitError, match=f"train.{key}=false"):
        check_training(settings_for(tiny_model("qwen3_5"), max_length=128, use_cpu=True, **{key: True}), data)


def test_a_base_model_whose_pad_is_its_end_token_learns_to_stop_in_plain_transformers(tmp_path):
    tokenizer = tiny_tokenizer(eos_token="<|endoftext|>", pad_token="<|im_end|>")
    base = save_tiny_model(tmp_path / "base", tokenizer=tokenizer, num_hidden_layers=1)
    rows = [row | {"system": "Be brief."} for row in sums(2)]
    keys = {"max_steps": 60, "learning_rate": 2e-2, "per_device_train_batch_size": 2, "format": "s1"}
    trial = run(tmp_path, base, write_rows(tmp_path / "rows.jsonl", rows), **keys)

    tokenizer, model = AutoTokenizer.from_pretrained(trial.model), AutoModelForCausalLM.from_pretrained(trial.model)
    assert model.config.casekit_text_format == "s1"
    for row in rows:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": row["question"]}], add_generation_prompt=True, return_tensors="pt"
        )
        assert "Be brief." in tokenizer.decode(prompt["input_ids"][0])
        reply = model.generate(**prompt, max_new_tokens=200)[0, prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(reply) == (
            f"<|im_start|>think\n{row['thinking']}\n<|im_start|>answer\nAnswer: {row['attempt']}<|im_end|>"
        )


def test_a_finished_run_is_not_repeated_and_leaves_nothing_behind(tmp_path, tiny_model, data, capfd, monkeypatch):
    loaded, load = [], Student.load

    def watched_load(*arguments):
        model = load(*arguments)
        loaded.append(weakref.ref(model))
        return model

    monkeypatch.setattr(Student, "load", watched_load)
    settings, trial = settings_for(tiny_model(), **SHORT, save_steps=1), Trial(tmp_path, "arm", 0)
    assert not is_trained(settings, data, trial)
    gc.disable()
    try:
        first = train(settings, data, trial)
        assert [model() for model in loaded] == [None]
    finally:
        gc.enable()
    assert json.loads(json.dumps(first))["steps"] == 2 and not first["skipped"]
    assert train(settings, data, trial) == first | {"skipped": True}
    assert len(loaded) == 1
    assert [path.name for path in trial.folder.glob("[!.]*")] == ["model"]
    assert capfd.readouterr().out == ""


def test_a_model_is_stale_once_anything_that_made_it_changes(tmp_path, tiny_model, data):
    student = shutil.copytree(tiny_model(), tmp_path / "student")
    trial = run(tmp_path, student, data, **SHORT)

    def stands(data=data, **keys):
        return is_trained(settings_for(student, **SHORT | keys), data, trial)

    assert stands(logging_steps=5, save_steps=7, per_device_train_batch_size=2)
    assert stands(**settings_for(student, **SHORT).model_dump(mode="json", exclude={"model"}))
    for change in ({"learning_rate": 1}, {"format": "s1"}, {"lora": True}, {"adam_beta2": 0.9}, {"max_steps": 3}):
        assert not stands(**change)
    assert not stands(data.model_copy(update={"limit": 4}))
    assert not stands(write_rows(tmp_path / "rows.jsonl", sums(5)[::-1]))
    assert stands(write_rows(tmp_path / "rows.jsonl", sums(5)))
    save_tiny_model(student, seed=1)
    assert not stands()


def test_a_broken_run_resumes_from_its_last_whole_checkpoint_and_no_other_run_does(tmp_path, data):
    model = save_tiny_model(tmp_path / "dropout", attention_dropout=0.2)
    keys = SHORT | {"max_steps": 7, "save_steps": 2, "save_total_limit": None}
    unbroken = run(tmp_path / "unbroken", model, data, **keys)
    assert len(list(unbroken.folder.glob("checkpoints/*/checkpoint-*"))) == 4

    with pytest.raises(Interrupted), stopping_at(7):
        run(tmp_path, model, data, **keys)
    (half_written,) = tmp_path.glob("arms/*/*/checkpoints/*/checkpoint-6")
    (half_written / "complete.json").unlink()
    (half_written / "optimizer.pt").write_bytes(b"")

    assert record(run(tmp_path, model, data.model_copy(update={"limit": 4}), **keys))["resumed_from"] is None
    resumed = run(tmp_path, model, data, **keys)
    assert record(resumed)["resumed_from"] == "checkpoint-4"
    assert losses(resumed) == losses(unbroken)


@pytest.mark.parametrize(
    ("minutes_a_step", "minutes_a_save", "keys", "expected"),
    [(0.1, 0, {}, []), (11, 0, {}, [3, 6]), (16, 4, {}, [2, 7]), (11, 0, {"save_steps": 4}, [4])],
)
def test_checkpoints_go_by_the_clock_unless_steps_are_given(
    tmp_path, tiny_model, data, monkeypatch, minutes_a_step, minutes_a_save, keys, expected
):
    minutes, saved = [], []
    monkeypatch.setattr(callbacks, "monotonic", lambda: 60 * sum(minutes))
    monkeypatch.setattr(callbacks.Reporter, "on_step_begin", lambda *_, **__: minutes.append(minutes_a_step))

    def save(trainer, *_):
        saved.append(trainer.state.global_step)
        minutes.append(minutes_a_save)
        write(trainer, *_)

    write = GlobalBatchTrainer._save_checkpoint
    monkeypatch.setattr(GlobalBatchTrainer, "_save_checkpoint", save)
    keys = SHORT | keys | {"max_steps": 9}
    with pytest.raises(Interrupted), stopping_at(8):
        run(tmp_path, tiny_model(), data, **keys)
    assert saved == expected
    resumed = record(run(tmp_path, tiny_model(), data, **keys))["resumed_from"]
    assert resumed == (f"checkpoint-{expected[-1]}" if expected else None)


def test_lora_is_merged_into_a_whole_model_and_follows_the_seed(tmp_path, tiny_model, data):
    keys = SHORT | {"learning_rate": 1e-2, "lora": {"r": 4, "target_modules": ["q_proj", "up_proj"]}}
    trial = run(tmp_path, tiny_model(), data, **keys)
    before, after = load_file(f"{tiny_model()}/model.safetensors"), load_file(trial.model / "model.safetensors")
    assert {name.split(".")[-2] for name in before if not before[name].equal(after[name])} == {"q_proj", "up_proj"}

    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model()), trial.folder / "adapter")
    merged, tokens = AutoModelForCausalLM.from_pretrained(trial.model), torch.arange(20)[None]
    torch.testing.assert_close(merged(tokens).logits, adapted(tokens).logits, atol=1e-4, rtol=0)
    assert merged.config.casekit_text_format == "think"
    assert losses(run(tmp_path, tiny_model(), data, seed=1, **keys)) != losses(trial)


def test_mixed_precision_saves_a_half_size_model_that_generates_with_its_cache(tmp_path, data):
    student = save_tiny_model(tmp_path / "student", tie_word_embeddings=True)
    (student / "generation_config.json").write_text(json.dumps({"temperature": 0.6, "eos_token_id": 0}))
    trial = run(tmp_path, student, data, **SHORT, bf16=True)
    weights = load_file(trial.model / "model.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.bfloat16} and "lm_head.weight" not in weights
    model = AutoModelForCausalLM.from_pretrained(trial.model)
    assert model.dtype == torch.bfloat16 and model.config.use_cache
    assert model.generation_config.eos_token_id == [tiny_tokenizer().eos_token_id, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learning_rate": 1e30, "max_steps": 4}, "The loss is nan at step"),
        ({"lr_scheduler_type": "cosinus"}, "TRL refuses.*cosinus"),
        ({"model_init_kwargs": {"nonsense": 1}}, "train.model_init_kwargs"),
        ({"accelerator_config": {"split_batches": True}}, "changes the size of a batch"),
    ],
)
def test_a_run_that_cannot_succeed_says_why_and_saves_no_model(tmp_path, tiny_model, data, keys, message):
    with pytest.raises(CasekitError, match=message):
        run(tmp_path, tiny_model(), data, **SHORT | keys)
    assert not Trial(tmp_path, "arm", 0).model.exists()
