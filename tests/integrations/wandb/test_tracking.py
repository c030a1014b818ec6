"""The real W&B client against a stand-in on loopback, which goes away and comes back."""

import json
import re
import shlex
import subprocess
import sys

import pytest
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli

from casekit.errors import CasekitError
from casekit.integrations.wandb import connection
from casekit.integrations.wandb.connection import check_login
from casekit.integrations.wandb.ledger import Ledger, TrackedStage
from casekit.integrations.wandb.settings import WandbSettings
from casekit.integrations.wandb.tracker import log_stored, needs_logging, tracked
from tests.integrations.wandb.fake_wandb_server import wandb_at_fake_server

SETTINGS = WandbSettings(project="p")


@pytest.fixture
def server(monkeypatch, tmp_path):
    # `wandb sync` writes its log under the working folder.
    monkeypatch.chdir(tmp_path)
    with wandb_at_fake_server(monkeypatch, tmp_path / "home") as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    return lambda: monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.5)


@pytest.fixture
def stage(tmp_path):
    return TrackedStage(tmp_path / "my study", "train", "content", "arm", 0)


@pytest.fixture
def dataset(tmp_path):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/rows.txt").write_text("rows")
    return tmp_path / "dataset"


def sync(server, text):
    """End the outage, and run the command that the last warning gave."""
    server.refused = None
    command = shlex.split(re.findall(r"To upload it: (.*)", text)[-1])
    assert CliRunner().invoke(cli, command[1:]).exit_code == 0


def warnings(caplog):
    return [record.message for record in caplog.records if record.name.startswith("casekit")]


def losses(server):
    [run_id] = server.named("arm/seed-0/train")
    return [row["loss"] for row in server.history(run_id)]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_the_clients_own_resuming_logs_a_finished_run_twice(server, mode):
    """This is why there is a ledger. Online the client at least says that the run exists, but not that it finished."""
    for _ in range(2):
        with wandb.init(project="p", name="arm/seed-0/train", id="key", resume="allow", mode=mode) as run:
            run.log({"loss": 2})
            knows_of_the_first = run.resumed
    assert CliRunner().invoke(cli, ["sync", "wandb"]).exit_code == 0
    assert (losses(server), knows_of_the_first) == ([2, 2], mode == "online")


def test_a_run_arrives_and_is_not_wanted_again(server, stage, dataset, caplog):
    check_login(SETTINGS)
    assert needs_logging(SETTINGS, stage)
    with tracked(SETTINGS, stage, {}) as tracker:
        tracker.log({"loss": 2})
        tracker.log_dataset(dataset, {})
    assert (losses(server), server.uploads["my-study-arm-seed-0/rows.txt"]) == ([2], b"rows")
    assert [run["groupName"] for run in server.runs.values()] == ["my study"]
    assert not needs_logging(SETTINGS, stage)
    assert needs_logging(WandbSettings(project="another"), stage)
    assert (Ledger(SETTINGS, stage.run).sync_command(), warnings(caplog)) == (None, [])


@pytest.mark.parametrize("key", [None, "b" * 40, "short"])
def test_a_missing_or_refused_key_is_the_users_to_mend(server, monkeypatch, key):
    monkeypatch.setenv("WANDB_API_KEY", key) if key else monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(CasekitError, match=r"wandb login.*wandb\.mode=offline"):
        check_login(SETTINGS)
    asked = len(server.requests)
    check_login(WandbSettings(mode="offline"))
    assert len(server.requests) == asked


def test_the_recipes_mode_overrides_the_environments(server, stage, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_MODE", "offline")
    check_login(online := WandbSettings(project="p", mode="online"))
    with tracked(online, stage, {}) as tracker:
        tracker.log({"loss": 2})
    assert (losses(server), warnings(caplog)) == ([2], [])


def test_disabled_logs_nothing_and_counts_nothing_as_logged(server, stage):
    with tracked(WandbSettings(project="p", mode="disabled"), stage, {}) as tracker:
        tracker.log({"loss": 2})
    assert (stage.run.exists(), server.requests, needs_logging(SETTINGS, stage)) == (False, [], True)


@pytest.mark.parametrize("since", ["the check", "the start"])
def test_after_an_outage_at_the_start_the_given_command_uploads_the_run(server, stage, impatient, caplog, since):
    if since == "the start":
        check_login(SETTINGS)
    server.refused = "."
    impatient()
    if since == "the check":
        check_login(SETTINGS)
    with tracked(SETTINGS, stage, {}) as tracker:
        tracker.log({"loss": 2})
    assert "out of reach" in caplog.text
    assert (server.runs, needs_logging(SETTINGS, stage)) == ({}, False)
    assert Ledger(SETTINGS, stage.run).sync_command() in caplog.text

    sync(server, caplog.text)
    assert (losses(server), Ledger(SETTINGS, stage.run).sync_command()) == ([2], None)


def test_after_an_outage_half_way_the_given_command_uploads_the_rest(server, stage, monkeypatch, caplog):
    monkeypatch.setattr("casekit.integrations.wandb.tracker.FINISH_SECONDS", 0.3)
    with tracked(SETTINGS, stage, {}) as tracker:
        tracker.log({"loss": 3})
        server.refused = "."
        tracker.log({"loss": 2})
    assert (2 in losses(server), needs_logging(SETTINGS, stage)) == (False, False)
    sync(server, caplog.text)
    assert (losses(server), Ledger(SETTINGS, stage.run).sync_command()) == ([3, 2], None)


@pytest.mark.parametrize(("refused", "status"), [(".", 503), ("CreateArtifact", 503), ("CreateArtifact", 403)])
def test_a_dataset_that_does_not_arrive_is_logged_again_offline(
    server, stage, dataset, monkeypatch, caplog, refused, status
):
    def log(tracker):
        server.refused, server.refusal = refused, status
        tracker.log_dataset(dataset, {})

    if status == 503:
        monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 0.3)
        monkeypatch.setattr("casekit.integrations.wandb.tracker.FINISH_SECONDS", 0.3)
    log_stored(SETTINGS, stage, {}, log)
    assert not needs_logging(SETTINGS, stage)
    (dataset / "rows.txt").write_text("curated anew")
    sync(server, caplog.text)
    assert server.uploads["my-study-arm-seed-0/rows.txt"] == b"rows"
    assert (len(Ledger(SETTINGS, stage.run).superseded()), Ledger(SETTINGS, stage.run).sync_command()) == (1, None)


def test_a_run_that_began_online_and_was_resumed_offline_ends_as_one_curve(server, stage, caplog):
    with pytest.raises(KeyboardInterrupt), tracked(SETTINGS, stage, {}) as tracker:
        tracker.log({"loss": 3})
        raise KeyboardInterrupt
    assert needs_logging(SETTINGS, stage)
    connection.note_outage("for the test")
    with tracked(SETTINGS, stage, {}) as tracker:
        tracker.log({"loss": 2})
    sync(server, caplog.text)
    assert losses(server) == [3, 2]


def test_a_client_that_dies_stops_no_work_and_the_stage_is_still_to_be_logged(server, stage, caplog):
    with tracked(SETTINGS, stage, {}) as tracker:
        service = wandb.setup().assert_service()._proc._process
        service.kill()
        service.wait()
        for step in range(3):
            tracker.log({"loss": step})
    assert "Weights & Biases" in caplog.text
    assert needs_logging(SETTINGS, stage)
    with tracked(SETTINGS, stage, {}) as tracker:
        tracker.log({"loss": 2})
    assert not needs_logging(SETTINGS, stage)


@pytest.mark.parametrize("keys", [{"project": "team/project"}, {"tags": ["x" * 65]}])
def test_what_wandb_would_refuse_is_refused_with_the_recipe(keys):
    with pytest.raises(CasekitError, match=f"wandb.{next(iter(keys))}"):
        WandbSettings.parse(keys, "wandb")


@pytest.mark.slow
def test_neither_the_command_line_nor_a_local_folder_is_logged(tmp_path):
    (tmp_path / "private-folder").mkdir()
    (tmp_path / "private-folder/t.jsonl").write_text('{"question": "Why?", "response": "So."}')
    words = [f"data.path={tmp_path}/private-folder/t.jsonl", "curate.strategy=none", "wandb.mode=offline"]
    words += ["judge.engine=openai", "judge.base_url=http://127.0.0.1:1/private-server"]
    subprocess.run([sys.executable, "-m", "casekit", "curate", *words], cwd=tmp_path, check=True)
    logged = b"".join(file.read_bytes() for file in tmp_path.glob("out/wandb/offline-*/*.wandb"))
    assert b"rows_out" in logged and b"private-" not in logged


@pytest.mark.slow
def test_a_gated_question_in_another_benchmark_is_no_example(tmp_path):
    row = {"question": "Which quokka enzyme folds at 300 kelvin in the dark?", "answer": "1", "response": "1"}
    (tmp_path / "gpqa.jsonl").write_text(json.dumps(row))
    (tmp_path / "mix.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(row | {'question': 'Why do owls hoot?'})}")
    words = ["evaluate.outputs=gpqa.jsonl,mix.jsonl", "evaluate.case=false", "wandb.mode=offline"]
    subprocess.run([sys.executable, "-m", "casekit", "evaluate", *words], cwd=tmp_path, check=True)
    logged = "".join(file.read_text() for file in tmp_path.glob("out/wandb/**/*.table.json"))
    assert "owls" in logged and "quokka" not in logged
