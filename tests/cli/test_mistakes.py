"""The mistakes of a first-time user, each answered with what to write instead."""

import shutil
from pathlib import Path

import pytest

import casekit
from casekit.cli import main
from tests.cli.commanding import TRACES, refusal
from tests.support.scripted import write_rows


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(TRACES, "traces.jsonl")


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("shorten", "`casekit curate curate.strategy=shorten` with your other settings."),
        ("curate traces.jsonl", "Pass it as data.path=traces.jsonl"),
        ("curate --data.path traces.jsonl", "write data.path=traces.jsonl"),
        ("curate --output-dir=there", "write output_dir=there"),
        ("curate --strategy --json", "write curate.strategy=VALUE"),
        ("curate --smoke", "It is a flag of `casekit run`."),
        ("curate --dry-run", "use `casekit plan`."),
        ("curate --force=true", "Write --force alone."),
        ("curate data.path traces.jsonl", "without spaces: data.path=traces.jsonl"),
        ("curate data.path = traces.jsonl", "without spaces: data.path=traces.jsonl"),
        ("curate data=traces.jsonl", "Did you mean data.path=traces.jsonl?"),
        ("curate curate=shorten", "Did you mean curate.strategy=shorten?"),
        ("curate evaluate=math500", "Did you mean evaluate.benchmarks=math500?"),
        ("curate strategy=shorten", "Did you mean curate.strategy?"),
        ("curate data.path=trace.jsonl", "Did you mean traces.jsonl?"),
        ("curate data.path=traces.jsonl judge.model=casekit_mini", "Did you mean 'casekit-mini'?"),
        ("agreement data.path=traces.jsonl", "use `casekit check`."),
    ],
)
def test_the_error_says_what_to_write(capsys, command, ending):
    assert refusal(capsys, *command.split()).strip().endswith(ending)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("curate.threshold=50", "curate.threshold must be less than or equal to 1, not 50. For 50%, write 0.5."),
        ("curate.threshold=high", "curate.threshold must be a number or a mapping or 'auto', not 'high'."),
        ("curate.threshold.relevance=x", "curate.threshold.relevance must be a number, not 'x'."),
        ("curate.token_fraction=30%", "curate.token_fraction must be a number, not '30%'. For 30%, write 0.3."),
        ("curate.token_fraction=1", "curate.token_fraction must be less than 1, not 1."),
        ("curate.lazy=maybe", "curate.lazy must be true or false, not 'maybe'."),
        ("wandb=mine", "wandb must be a section of keys, not 'mine'."),
    ],
)
def test_a_bad_value_gets_one_sentence_without_the_names_of_types(capsys, setting, message):
    assert refusal(capsys, "curate", setting).strip() == message


def test_a_column_mapped_the_wrong_way_round_is_an_unknown_key(capsys):
    assert "data.columns: unknown key 'ask'. It takes 'id', " in refusal(capsys, "curate", "data.columns.ask=question")


def test_help_takes_a_command(capsys):
    main(["help", "curate"])
    assert "usage: casekit curate" in capsys.readouterr().out


def test_the_sample_data_is_found_without_a_clone_unless_the_user_has_such_a_file():
    name = "recipes/data/quickstart_traces.jsonl"
    assert casekit.curate(name, strategy="none").summary["rows_in"] == 29
    Path(name).parent.mkdir(parents=True)
    write_rows(Path(name), [{"question": "Why?", "response": "So."}])
    assert len(list(casekit.read_traces(name))) == 1


def test_shortening_says_when_there_is_no_thinking(caplog):
    rows = [{"question": "What is 2 + 3?", "response": "Add them.\n\nIt is 5."}]
    casekit.curate(rows, lambda question, steps: [1.0] * len(steps), "shorten")
    assert "no row has any" in caplog.text
    assert "would break" not in caplog.text


def test_a_threshold_is_not_blamed_where_there_is_no_judge():
    rows = [{"question": "What is 2 + 3?", "responses": ["It is 5.", "The answer is 5."], "answer": "5"}]
    with pytest.raises(casekit.CasekitError, match="no wrong response") as refused:
        casekit.curate(rows, strategy="pairs", pair="right_wrong")
    assert "threshold" not in str(refused.value)
