import json
import shutil
from pathlib import Path

import pytest
from transformers import Qwen2Config

from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.notes import collecting
from casekit.training.check import check_training, training_need
from casekit.training.student import Student
from tests.support.tiny import SMOL
from tests.support.training import run, settings_for, sums, write_rows

LONG = {"question": "Long?", "thinking": "We add the numbers. " * 200, "attempt": "5"}


@pytest.fixture
def weightless(tmp_path, tiny_model):
    """Anything that loads this model's weights fails."""
    return shutil.copytree(tiny_model(), tmp_path / "weightless", ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", [*sums(4), LONG])


def test_the_check_describes_the_rows_without_weights_and_cuts_nothing(weightless, data):
    with collecting(notes := []):
        check = check_training(settings_for(weightless, global_batch_size=2), data)
    assert json.loads(json.dumps(check)) == check
    assert check["rows"] == check["rows_with_thinking_trained"] == check["rows_with_end_token_trained"] == 5
    assert (check["steps"], notes) == (9, [])
    assert check["lengths"]["median"] < 100 and check["lengths"]["max"] > 1024
    assert check["example"] == (
        "<|im_start|>user\nWhat is 0 + 2?<|im_end|>\n<|im_start|>assistant\n"
        "⟦<think>\nThe sum is 2.\n</think>\n\nSo the answer is \\boxed{2}.<|im_end|>⟧"
    )


def test_a_long_example_is_shown_with_its_delimiters(weightless, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [LONG | {"attempt": LONG["thinking"]}])
    example = check_training(settings_for(weightless), data)["example"]
    assert len(example) < 1500 and example.count("tokens …]") == 2
    assert "⟦<think>\n" in example and "\n</think>\n" in example and example.endswith("<|im_end|>⟧")


def test_an_overlong_row_stops_training_before_weights_load_and_names_the_choices(weightless, data, tmp_path):
    with pytest.raises(CasekitError, match=r"1 of 5 rows.*row 4.*max_length=\d+.*overlong=drop.*overlong=truncate"):
        run(tmp_path / "out", weightless, data, max_length=200)


def test_dropping_and_truncating_are_chosen_and_reported(weightless, data, caplog):
    dropped = check_training(settings_for(weightless, max_length=200, overlong="drop"), data)
    assert (dropped["rows"], dropped["overlong_rows"]) == (4, 1)
    assert "left out for being longer than 200" in caplog.text
    cut = check_training(settings_for(weightless, max_length=200, overlong="truncate"), data)
    assert (cut["rows"], cut["rows_with_end_token_trained"], cut["tokens"]) == (5, 4, dropped["tokens"] + 200)
    assert "cut at 200" in caplog.text


def test_a_row_that_just_fits_is_kept(weightless, data):
    longest = check_training(settings_for(weightless), data)["lengths"]["max"]
    assert check_training(settings_for(weightless, max_length=longest), data)["rows_with_end_token_trained"] == 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_length": 5, "overlong": "drop"}, "5 of 5 rows"),
        ({"max_length": 5, "overlong": "truncate"}, "5 of 5 rows"),
        ({"max_length": 5000}, "more than the 4096 tokens"),
        ({"lora": {"target_modules": ["nowhere"]}}, "train.lora does not fit"),
    ],
)
def test_settings_that_leave_nothing_to_train_are_refused(weightless, data, keys, message):
    with pytest.raises(CasekitError, match=message):
        check_training(settings_for(weightless, **keys), data)


def test_unfinished_and_broken_rows_are_counted(weightless, tmp_path):
    rows = [{"question": "q", "response": text} for text in ("<think>a</think>b", "<think>never ends", None)]
    check = check_training(settings_for(weightless), write_rows(tmp_path / "rows.jsonl", rows))
    assert (check["rows"], check["unusable_rows"]) == (1, 2)
    with pytest.raises(CasekitError, match=r"No row can be trained on.*no attempt"):
        check_training(settings_for(weightless), write_rows(tmp_path / "unfinished.jsonl", rows[1:2]))


def test_the_memory_estimate_follows_the_parameters_and_the_way_of_training(weightless):
    shape = {"hidden_size": 5120, "intermediate_size": 27648, "num_attention_heads": 40, "num_key_value_heads": 8}
    Qwen2Config(num_hidden_layers=64, vocab_size=152064, **shape).save_pretrained(weightless)
    full, lora, unrecomputed = (
        training_need(Student(settings_for(weightless, **keys)), 1500)
        for keys in ({}, {"lora": True}, {"activation_checkpointing": False})
    )
    gib_per_byte = 32.76e9 / 2**30
    assert full.on_gpu("ddp", 2) > full.on_gpu("one_gpu", 1) > 16 * gib_per_byte
    assert gib_per_byte < full.on_gpu("fsdp", 16) < 2 * gib_per_byte
    assert 2 * gib_per_byte < lora.on_gpu("one_gpu", 1) < 2.5 * gib_per_byte
    assert unrecomputed.on_gpu("one_gpu", 1) > full.on_gpu("one_gpu", 1) + 10


def test_every_real_trace_keeps_its_thinking_and_its_end(real_data):
    data = DataSettings(path=str(Path(real_data) / "traces" / "s1_pool_sample.jsonl"))
    settings = settings_for(SMOL, format="s1", max_length=32768, model_init_kwargs={"max_position_embeddings": 32768})
    check = check_training(settings, data)
    assert check["rows"] == check["rows_with_thinking_trained"] == check["rows_with_end_token_trained"] == 56
