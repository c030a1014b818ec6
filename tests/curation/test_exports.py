import json
from pathlib import Path

import pytest

from casekit.data.reading import read_traces
from casekit.errors import CasekitError

ROWS = [
    {
        "id": "a",
        "question": "Sum?",
        "thinking": "Add 二.",
        "attempt": "Cats [0.1 0.9].\n\nSo 4.",
        "system": "Be brief.",
    },
    {"id": "b", "question": "Sum?", "thinking": "", "attempt": "Add.\n\nSo 5."},
]


def lines(done, name):
    [file] = (Path(each) for each in done.summary["exports"] if Path(each).name == name)
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def info(done):
    return json.loads(Path(done.summary["exports"][-1]).read_text())


def test_both_forms_hold_the_pruned_rows_and_read_back(curated):
    done = curated(ROWS, strategy="prune", export="jsonl,sharegpt")
    assert lines(done, "train.jsonl") == done.rows
    assert lines(done, "sharegpt.jsonl")[0]["conversations"] == [
        {"from": "system", "value": "Be brief."},
        {"from": "human", "value": "Sum?"},
        {"from": "gpt", "value": "<think>\nAdd 二.\n</think>\n\nSo 4."},
    ]
    assert info(done) == {
        "arm": {"file_name": "sharegpt.jsonl", "formatting": "sharegpt", "columns": {"messages": "conversations"}}
    }
    for file in done.summary["exports"][:2]:
        assert [each.attempt for each in read_traces(file)] == ["So 4.", "Add.\n\nSo 5."]


def test_pairs_in_sharegpt_are_a_ranking(curated):
    done = curated([each | {"system": None} for each in ROWS], strategy="pairs", export="sharegpt")
    [pair] = lines(done, "sharegpt.jsonl")
    assert pair["conversations"] == [{"from": "human", "value": "Sum?"}]
    assert (pair["chosen"], "Cats" in pair["rejected"]["value"]) == ({"from": "gpt", "value": "Add.\n\nSo 5."}, True)
    assert info(done)["arm"]["ranking"] is True
    assert set(info(done)["arm"]["columns"].values()) == pair.keys() - {"id"}


@pytest.mark.parametrize("strategy", ["prune", "select"])
def test_stepwise_holds_every_judged_step_whatever_was_kept(curated, strategy, caplog):
    done = curated([*ROWS, {"question": "Odd?", "attempt": "Hm [-]."}], strategy=strategy, export="stepwise")
    assert lines(done, "stepwise.jsonl") == [
        {
            "id": "a",
            "prompt": "Sum?",
            "completions": ["Add 二.", "Cats [0.1 0.9].", "So 4."],
            "labels": [True, False, True],
        },
        {"id": "b", "prompt": "Sum?", "completions": ["Add.", "So 5."], "labels": [True, True]},
    ]
    assert "leaves out 1 traces" in caplog.text


def test_an_export_never_outlives_its_dataset_and_a_lost_one_is_made_again(curated, tmp_path):
    [file] = map(Path, curated(ROWS, folder=tmp_path, strategy="none", export="jsonl").summary["exports"])
    assert curated(ROWS, folder=tmp_path, strategy="none", export="jsonl").summary["skipped"]
    file.rename(file.with_name("mine.jsonl"))
    assert len(lines(curated(ROWS, folder=tmp_path, strategy="none", export="jsonl"), file.name)) == 2
    curated(ROWS, folder=tmp_path, strategy="prune")
    assert not file.parent.exists() and list(tmp_path.glob("out/arms/arm/set-aside/*/export/mine.jsonl"))


@pytest.mark.parametrize(
    ("strategy", "form", "message"),
    [("none", "stepwise", "a strategy that judges"), ("mask", "sharegpt", "no masks"), ("mask", "jsonl", "no masks")],
)
def test_an_export_that_would_mislead_is_refused(curated, strategy, form, message):
    with pytest.raises(CasekitError, match=message):
        curated(ROWS, strategy=strategy, export=form)


@pytest.mark.parametrize("strategy", ["prune", "mask"])
def test_stepwise_labels_fail_the_steps_that_a_token_fraction_removes(curated, strategy):
    rows = [{"question": "Sum?", "attempt": "Add [0.9 0.9].\n\nCats [0.7 0.9].\n\nSo 4 [0.9 0.9]."}]
    done = curated(rows, strategy=strategy, token_fraction=0.2, export="stepwise")
    assert [each["step"] for each in done.decisions] == [1]
    assert lines(done, "stepwise.jsonl")[0]["labels"] == [True, False, True]
