import json
import socket
import struct

import pytest
import trl.trainer.base_trainer
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from casekit.runs.settings import WandbSettings
from casekit.traces.reading import TraceSource
from tests.support.training import Interrupted, losses, run, stopping_at, sums, write_rows


def records_of(log):
    """A .wandb file is a LevelDB log: 32 KiB blocks of fragments, each after a checksum, a length and a kind."""
    at, record = 7, b""
    while at + 7 <= len(log):
        _, length, kind = struct.unpack_from("<IHB", log, at)
        record += log[at + 7 : at + 7 + length]
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""
        at += 7 + length
        at += -at % 2**15 if -at % 2**15 < 7 else 0


def stored(path):
    """The description and the logged rows of an offline run."""
    records = list(records_of(path.read_bytes()))
    (description,) = (record.run for record in records if record.HasField("run"))
    return description, [values(record.history.item) for record in records if record.HasField("history")]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_logs_on_under_its_experiment_arm_and_seed(tmp_path, tiny_model, capfd):
    data = write_rows(tmp_path / "rows.jsonl", sums(3))
    keys = {"seed": 7, "wandb": WandbSettings(project="p", mode="offline"), "max_steps": 3, "save_steps": 2}
    with pytest.raises(Interrupted), stopping_at(3):
        run(tmp_path / "study", tiny_model(), data, **keys)
    trial = run(tmp_path / "study", tiny_model(), data, **keys)
    wandb.teardown()

    (first, before), (second, after) = map(stored, sorted(trial.run.glob("wandb/offline-run-*/*.wandb")))
    assert first.run_id == second.run_id
    assert (first.project, first.run_group, first.job_type) == ("p", "study", "train")
    config = values(first.config.update)
    assert (config["arm"], config["seed"], config["dataset_fingerprint"]) == ("arm", 7, TraceSource(data).version)
    curve = [(row["train/step"], row["train/loss"]) for row in before + after if "train/loss" in row]
    assert curve == list(enumerate(losses(trial), start=1))
    assert capfd.readouterr().out == ""


def test_without_settings_nothing_logs_in_or_connects(tmp_path, tiny_model, monkeypatch):
    calls = []
    for name in ("WANDB_MODE", "CI"):
        monkeypatch.delenv(name, raising=False)
    watched = [(wandb, "init"), (wandb, "login"), (socket, "getaddrinfo"), (socket.socket, "connect")]
    for owner, name in [*watched, (trl.trainer.base_trainer, "send_telemetry")]:
        monkeypatch.setattr(owner, name, lambda *arguments, name=name, **keys: calls.append(name))
    trial = run(tmp_path, tiny_model(), write_rows(tmp_path / "rows.jsonl", sums(3)), max_steps=2, save_steps=1)
    assert len(losses(trial)) == 2
    assert calls == []
