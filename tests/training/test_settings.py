import subprocess
import sys
from dataclasses import fields

import pytest
import torch
from trl import SFTConfig

from casekit.errors import CasekitError
from casekit.training.job import deciding_settings, effective_settings
from casekit.training.settings import _RESTRICTED, TrainSettings
from tests.support.training import settings_for


def test_our_own_keys_are_checked_without_torch():
    code = (
        "import sys; from casekit.training.settings import TrainSettings;"
        "TrainSettings(model='m', learning_rate=1e-5, max_steps=2, lora={'r': 8}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_library_keys_pass_through_with_their_types_and_survive_a_round_trip():
    settings = settings_for("m", weight_decay="1e-4", save_strategy="no", lora={"lora_dropout": "1e-1"})
    assert settings.passed_through == {"weight_decay": 1e-4, "save_strategy": "no"}
    assert settings.lora.model_dump()["lora_dropout"] == 0.1
    assert TrainSettings.parse(settings.model_dump(mode="json")).model_dump() == settings.model_dump()


def test_every_restricted_key_is_one_of_trls():
    assert _RESTRICTED.keys() <= {field.name for field in fields(SFTConfig)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"weight_decy": 0}, "Did you mean 'weight_decay'"),
        ({"global_batchsize": 4}, "Did you mean 'global_batch_size'"),
        ({"warmup_ratio": 0.05}, "Did you mean 'warmup_steps'"),
        ({"lora": {"lora_dropuot": 0}}, "Did you mean 'lora_dropout'"),
        ({"format": "thinking"}, "Did you mean 'think'"),
        ({"weight_decay": "much"}, "weight_decay: .*number.*'much'"),
        ({"seed": 1}, "Set `seeds`"),
        ({"completion_only_loss": False}, "assistant's turn"),
        ({"packing": True}, "Set train.max_length"),
        ({"packing_strategy": "wrapped"}, "cut rows"),
        ({"report_to": ["wandb"]}, "`wandb` section"),
        ({"gradient_accumulation_steps": 2, "global_batch_size": 4}, "only one"),
        ({"model_init_kwargs": "bfloat16"}, "section of keys"),
        ({"model_init_kwargs": {"token": "hf_x"}}, "hf auth login"),
        ({"max_steps": 0}, "train=null"),
    ],
)
def test_a_bad_key_is_named_with_its_remedy(keys, message):
    with pytest.raises(CasekitError, match=message):
        settings_for("m", **keys)


def test_rows_are_not_padded_on_an_h100_unless_that_is_asked_for(tmp_path, monkeypatch):
    from casekit.training.trainer import launched_layout, sft_config

    def padding(**keys):
        settings = TrainSettings.parse({"model": "m", **keys})
        torch.backends.cuda.enable_cudnn_sdp(True)
        arguments = sft_config(settings, launched_layout(settings), 0, tmp_path)
        return arguments.pad_to_multiple_of, torch.backends.cuda.cudnn_sdp_enabled()

    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("trl.SFTConfig.device", torch.device("cuda"))
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (9, 0))
    assert (padding(), padding(pad_to_multiple_of="auto")) == ((None, False), ("auto", True))


def test_a_students_revision_tells_arms_apart_though_only_its_weights_decide_a_retraining():
    one, other = (TrainSettings(model="m", model_init_kwargs={"revision": name}) for name in ("v1", "v2"))
    assert deciding_settings(one) != deciding_settings(other)
    assert effective_settings(one) == effective_settings(other)
