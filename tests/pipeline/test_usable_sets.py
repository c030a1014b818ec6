"""A curated set is safe in any trainer, and one that is of no use is an error before any training."""

import pytest

from casekit import read_traces
from casekit.runs.files import read_table
from casekit.runs.folder import Trial
from casekit.runs.reader import read_curation
from tests.pipeline.experiment import JUDGE, Refused, traces


def rows(experiment):
    [file] = experiment.out.glob("arms/pruned/dataset/data/*.parquet")
    return read_table(file).to_pylist()


@pytest.mark.parametrize("strategy", ["prune", "select"])
def test_too_many_steps_without_a_verdict_stop_the_run_unless_a_key_allows_them(fresh, strategy):
    (fresh.folder / "judge.py").write_text(JUDGE.replace("0.1 if", "None if"))
    with pytest.raises(Refused, match=r"no verdict on 2 of \d+ steps(.|\n)*curate.max_unjudged_fraction"):
        fresh("run", f"arms.pruned.curate.strategy={strategy}")
    assert not fresh.trained and not (fresh.out / "arms/pruned/dataset").exists()
    fresh("curate", f"curate.strategy={strategy}", "curate.max_unjudged_fraction=0.2")
    assert rows(fresh)


def test_an_empty_set_is_an_error_and_the_earlier_one_stays(fresh):
    fresh("curate")
    with pytest.raises(Refused, match="keeps none of the 4 rows"):
        fresh("curate", "arm=pruned", "curate.strategy=select", "curate.threshold=0.95")
    assert len(rows(fresh)) == 4 and not fresh("report")["out_of_date"]


def test_traces_that_were_cut_off_are_left_out_and_counted_unless_asked_for(fresh):
    responses = ["<think>We add.</think>It is 4.", "<think>We add, and", "<think>We add.</think>It i"]
    ends = ["stop", "length", "length"]
    fresh.write(
        "traces.jsonl",
        [{"question": "2 + 2?", "response": r, "finish_reason": end} for r, end in zip(responses, ends, strict=True)],
    )
    *_, counted = fresh("curate")["arms"]["pruned"]["filters"]
    assert counted["removed"] == {"it was cut off in its thinking": 1, "it was cut off at the token limit": 1}
    assert len(rows(fresh)) == 1
    assert read_curation(Trial(fresh.out, "plain", 0)).record.role() == "baseline"
    fresh("curate", "curate.keep_cut_off=true")
    assert rows(fresh)[1]["messages"][-1]["content"] == "<think>\nWe add, and"


def test_no_row_of_real_traces_gets_an_invented_end(fresh, real_data):
    path = real_data / "traces/r1_aime24.jsonl"
    summary = fresh("curate", f"data.path={path}", "curate.strategy=none")["arms"]["pruned"]
    assert summary["rows_in"] - summary["rows_out"] == sum(not each.attempt for each in read_traces(path)) == 4


def test_a_masked_sets_cards_name_the_columns_that_hold_the_masks(fresh):
    for strategy in ("mask", "prune"):
        fresh("curate", "arm=pruned", f"curate.strategy={strategy}")
        [repo] = fresh("push", "arm=pruned", "--dry-run", on="out")["repos"]
        cards = (repo["card"], (fresh.out / "arms/pruned/dataset/README.md").read_text())
        assert ["`masked_thinking`" in card for card in cards] == [strategy == "mask"] * 2


def test_a_row_that_loses_all_its_thinking_is_counted(fresh):
    fresh.write("traces.jsonl", [*traces(), {"question": "Why?", "thinking": "Cats purr.", "attempt": "So 1."}])
    assert fresh("curate", "arm=pruned")["arms"]["pruned"]["rows_that_lost_their_thinking"] == 1
    assert "1 rows lost every step of their thinking" in fresh.messages


def test_escape_codes_in_a_row_do_not_reach_the_terminal(fresh):
    fresh.write("traces.jsonl", [{"id": "\x1b[2J", "question": "\x1b]0;title\x07Why?", "attempt": "\x1b[8mSo 1."}])
    for verb in ("plan", "train"):
        shown = fresh(verb, "arm=plain", as_json=False) + fresh.messages
        assert "\x1b" not in shown and "\\x1b[8m" in shown
    with pytest.raises(Refused, match=r"row \\x1b\[2J"):
        fresh("train", "arm=plain", "train.max_length=2")
