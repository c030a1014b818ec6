"""`inspect`, and the filter that removes what it finds."""

import html
import json
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import casekit
from casekit.cli import main
from casekit.curation.filters.defects import DEFECTS
from casekit.runs import rowwise
from tests.support.scripted import write_rows

LOOP = "Let me check the <b>total</b> once more to be sure. " * 60


def row(name, number, thinking="We add the two numbers, and that gives the total.", attempt=None, **more):
    attempt = f"The total is \\boxed{{{number + 2}}}." if attempt is None else attempt
    question = f"A shop has {number} pears and gets 2 more. How many pears does it have now?"
    return {"id": name, "question": question, "thinking": thinking, "attempt": attempt, "answer": number + 2, **more}


ROWS = [
    row("sound", 1),
    row("loop", 2, LOOP),
    row("language_mix", 3, "我们先把商店原来的梨和新来的梨加在一起，这样就可以得到现在梨的总数了。"),
    row("cut_off", 4, attempt=""),
    row("template_tokens", 5, attempt="It is \\boxed{7}.<|im_start|>user and so on"),
    row("identity", 6, "I am Qwen, a model made by Alibaba. We add."),
    row("answer_leak", 7, "The provided answer is 9, so I have to reach that."),
    row("duplicate", 1),
    row("near_duplicate", 1) | {"question": row("", 1)["question"].lower()},
    row("wrong", 8, attempt="The total is \\boxed{3}."),
    {"id": "bad", "question": "No response?"},
]
FOUND = {each["id"]: [each["id"]] * (each["id"] in DEFECTS) for each in ROWS}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    write_rows(Path("pile.jsonl"), ROWS)


@pytest.fixture
def command(capsys):
    def run(*words):
        main([*words, "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("data", ["pile.jsonl", ROWS])
def test_there_is_a_row_for_each_of_the_sources_in_order(data, tmp_path):
    found = casekit.inspect(data)
    assert list(zip(found.rows["id"], found.rows["defects"], strict=True)) == list(FOUND.items())
    assert [bool(each) for each in found.rows["problem"]] == [name == "bad" for name in FOUND]
    [source] = found.summary["sources"].values()
    assert (source["rows"], source["unusable_rows"], source["flagged_rows"]) == (11, 1, 8)
    assert source["answers"] == {"right": 8, "wrong": 1, "ungradable": 0}
    assert source["languages"]["zh"] == 1
    assert {name: each["rate"] for name, each in source["defects"].items()} == {
        name: 0.1 * (name in FOUND) for name in DEFECTS
    }
    assert [each.name for each in tmp_path.iterdir()] == ["pile.jsonl"]


def test_the_command_that_it_ends_with_removes_just_what_it_flagged(command):
    words = shlex.split(command("inspect", "pile.jsonl")["command"])
    dataset = Path(command(*words[1:])["arms"]["default"]["dataset"])
    assert pq.read_table(dataset / "data")["id"].to_pylist() == ["sound", "wrong"]
    decisions = {each["id"]: each for each in pq.read_table(dataset.with_name("decisions.parquet")).to_pylist()}
    assert all(name in decisions[name]["reason"] for name in DEFECTS.keys() & FOUND)
    assert "Let me check the <b>total</b>" in decisions["loop"]["text"]
    assert command("inspect", str(dataset))["command"] is None


def test_the_command_for_a_recipe_brings_no_judge_to_an_arm_without_curation(command):
    arms = {"as it is": {}, "drawn": {"curate": {"strategy": "random", "size": 1}}}
    Path("r.yaml").write_text(json.dumps({"data": {"path": "pile.jsonl"}, "arms": arms}))
    curated = command(*shlex.split(command("inspect", "r.yaml")["command"])[1:])["arms"]
    assert {name: arm["rows_out"] for name, arm in curated.items()} == {"as it is": 2, "drawn": 1}


def test_only_the_named_defects_go_under_any_strategy():
    result = casekit.curate(ROWS, lambda _, steps: [1.0] * len(steps), "prune", drop_defects="loop,duplicate")
    assert set(FOUND) - set(result.dataset["id"]) == {"loop", "duplicate", "cut_off", "bad"}
    with pytest.raises(casekit.CasekitError, match="'loop'"):
        casekit.curate(ROWS, strategy="none", drop_defects=["loops"])


def test_a_whole_row_is_not_dropped_as_the_copy_of_a_faulty_one():
    rows = [row("stopped", 1, finish_reason="length"), row("whole", 1, finish_reason="stop")]
    assert casekit.curate(rows, strategy="none", drop_defects=True).dataset["id"][:] == ["whole"]


def test_several_files_are_sources_and_copies_are_found_across_them(command):
    write_rows(Path("more [1].jsonl"), [row("again", 1), row("new", 20)])
    result = command("inspect", "pile.jsonl", "more [1].jsonl")
    counts = [(each["rows"], each["defects"]["duplicate"]["rows"]) for each in result["sources"].values()]
    assert counts == [(11, 1), (2, 1)]
    assert command(*shlex.split(result["command"])[1:])["arms"]["default"]["rows_out"] == 3


def test_a_pile_that_is_mostly_unusable_is_shown_and_can_be_cleaned(command):
    write_rows(Path("pile.jsonl"), [*ROWS[:2], *({"question": f"Why {n}?"} for n in range(30))])
    result = command("inspect", "pile.jsonl")
    assert result["unusable_rows"] == 30
    assert command(*shlex.split(result["command"])[1:])["arms"]["default"]["rows_out"] == 1


def test_lengths_are_those_that_the_student_trains_on(command, tiny_model):
    write_rows(Path("pile.jsonl"), ROWS[:2])
    keys = [f"train.model={tiny_model()}", "train.max_length=400"]
    [source] = command("inspect", "pile.jsonl", *keys)["sources"].values()
    check = command("plan", "data.path=pile.jsonl", *keys, "train.overlong=drop")["arms"]["default"]["train"]
    assert source["tokens"]["over_limit"] == check["overlong_rows"] == 1
    assert source["tokens"]["total"] - source["tokens"]["max"] == check["tokens"]


def test_the_page_marks_the_evidence_as_text(command):
    page = Path(command("inspect", "pile.jsonl")["report"]).read_text()
    assert "<mark>&lt;|im_start|&gt;</mark>" in page and "<b>total" not in page
    assert "Let me check the <b>total</b>" in html.unescape(page)
    assert "pears" not in Path(command("inspect", "pile.jsonl", "report.traces=0")["report"]).read_text()


def test_copies_of_a_benchmark_are_counted_and_a_gated_row_is_never_shown(command):
    options = {f"Incorrect Answer {n}": str(n) for n in (1, 2, 3)}
    write_rows(Path("science.jsonl"), [{"Question": ROWS[1]["question"], "Correct Answer": "4", **options}])
    write_rows(Path("pile.jsonl"), [ROWS[1], row("labelled", 50, LOOP, source="gpqa_main")])
    result = command("inspect", "pile.jsonl", "curate.decontaminate=science.jsonl")
    [source] = result["sources"].values()
    assert (source["benchmarks"], source["defects"]["loop"]["rows"]) == ({"science": 1}, 2)
    assert not any(word in json.dumps(result) + Path(result["report"]).read_text() for word in ("pears", "once more"))


def test_any_number_of_workers_gives_the_same(monkeypatch):
    monkeypatch.setattr(rowwise, "SHARED_FROM_SECONDS", 0)

    def results(workers):
        monkeypatch.setenv("CASEKIT_WORKERS", workers)
        found, curated = casekit.inspect(ROWS), casekit.curate(ROWS, strategy="none", drop_defects=True)
        return found.rows.to_list(), found.summary, curated.dataset.to_list(), curated.decisions.to_list()

    assert results("1") == results("3")


def test_a_glob_of_partitions_is_a_path_and_a_long_setting_is_none(fresh):
    (fresh.folder / "split=train").mkdir()
    (fresh.folder / "traces.jsonl").rename(fresh.folder / "split=train/a.jsonl")
    assert fresh("inspect", "curate.plugin_args.hint=" + "Think hard. " * 30, on="split=train/*.jsonl")["rows"] == 4
