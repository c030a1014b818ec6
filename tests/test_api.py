"""The Python interface, held against the command line."""

import gc
import inspect
import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset, DatasetDict, load_dataset

import casekit
from casekit import CasekitError, Judge, read_traces
from casekit.cli import main
from casekit.judge.settings import JudgeSettings
from tests.support.scripted import scripted_judge, write_rows

# The scripted scores are numbers in the text, which later steps would seem to use.
AS_SCRIPTED = {"threshold": 0.5, "spare_used": False}
ROWS = [
    {
        "id": f"r{n}",
        "question": f"What is {n} + 1?",
        "thinking": f"Start from {n}.\n\nAdd one.\n\nCats purr. [0.1 0.9]",
        "attempt": f"Owls <b>hoot</b>. [0.9 0.2]\n\nSo {n + 1}.",
        "topic": ["sums", None][n % 2],
    }
    for n in range(4)
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        Dataset.from_list,
        pd.DataFrame,
        pa.Table.from_pylist,
        read_traces,
        lambda rows: Dataset.from_list(rows[::-1]).select([3, 2, 1, 0]).with_format("numpy"),
        lambda rows: Dataset.from_list(rows).to_iterable_dataset(),
        lambda rows: pd.DataFrame(rows).convert_dtypes(),
    ],
)
def test_rows_in_memory_read_as_their_file_does(form):
    assert list(read_traces(form(ROWS))) == list(read_traces(write_rows(Path("rows.jsonl"), ROWS)))
    assert [trace.id for trace in read_traces(form(ROWS), limit=2)] == ["r0", "r1"]


def test_a_dataframes_own_types_are_kept_as_values():
    frame = pd.DataFrame({"question": ["Q?"], "steps": [np.array(["a", "b"])], "answer": [np.int64(7)]})
    [trace] = read_traces(frame.assign(day=pd.Timestamp("2024-01-02")))
    assert (trace.attempt, trace.gold, trace.columns) == ("a\n\nb", "7", {"day": "2024-01-02T00:00:00"})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "has no rows"),
        (["text"], "row 1 is a str"),
        ([ROWS[0], ROWS[1] | {"question": ""}], "<list>, row 2: the question is empty"),
        ([ROWS[0] | {"image": b"x"}], "row 1 cannot be stored.*bytes"),
        (DatasetDict(train=Dataset.from_list(ROWS)), "one split of a Dataset"),
        (7, "of type int"),
    ],
)
def test_data_that_cannot_be_read_is_named_briefly(data, message):
    with pytest.raises(CasekitError, match=message) as raised:
        list(read_traces(data))
    assert len(str(raised.value)) < 300


def test_curate_gives_what_the_command_does(tiny_model, capsys, tmp_path):
    words = [f"data.path={write_rows(Path('rows.jsonl'), ROWS)}", f"judge.model={tiny_model()}", "data.part=thinking"]
    main(["curate", *words, "curate.drop_fraction=0.4", "--json"])
    printed = json.loads(capsys.readouterr().out)["arms"]["default"]
    result = casekit.curate(Dataset.from_list(ROWS), judge=tiny_model(), part="thinking", drop_fraction=0.4)
    stored = load_dataset(printed["dataset"], split="train", cache_dir=tmp_path / "cache")
    assert result.dataset.to_list() == stored.to_list()
    assert result.summary == {key: printed[key] for key in result.summary}
    assert len(result.decisions) == result.summary["steps_in"] - result.summary["steps_out"] == 5


def test_curate_leaves_nothing_behind_and_its_dataset_outlives_it(tmp_path):
    result = casekit.curate(ROWS, scripted_judge(), **AS_SCRIPTED)
    dataset, folder = result.dataset, result._curation.run
    del result
    gc.collect()
    assert not folder.exists()
    assert not list(tmp_path.iterdir())
    assert dataset["thinking"][0] == "Start from 0.\n\nAdd one.\n\n"


def test_a_judge_keeps_its_scores_from_one_call_to_the_next():
    judge = scripted_judge()
    results = (casekit.curate(ROWS, judge, threshold=each, spare_used=False) for each in (0.15, 0.5))
    assert [each.summary["steps_out"] for each in results] == [16, 12]
    assert len(judge.scorer.judged) == 20


def test_pruned_traces_come_back_whole_with_the_end_of_their_thinking():
    judge = scripted_judge("scores")
    trace, original = casekit.curate(ROWS, judge, **AS_SCRIPTED).traces[0], judge.score_traces(ROWS)[0]
    assert (trace.steps, trace.thinking_steps, trace.scores) == (original.steps, 3, original.scores)
    assert (trace.trace.thinking, trace.trace.attempt) == (ROWS[0]["thinking"], ROWS[0]["attempt"])
    table = trace.to_pandas()
    assert table["part"].tolist() == ["thinking"] * 3 + ["attempt"] * 2
    assert table["removed"].dropna().to_dict() == {2: "fails relevance", 3: "fails coherence"}
    assert table["relevance"].tolist() == [0.9, 0.9, 0.1, 0.9, 0.9]


def test_a_trace_shows_its_steps_as_coloured_text():
    page = casekit.curate(ROWS, scripted_judge(), **AS_SCRIPTED).traces[0]._repr_html_()
    assert "<del>Owls &lt;b&gt;hoot&lt;/b&gt;. [0.9 0.2]</del>" in page
    assert (page.count("#e66101"), page.count("#2b83ba")) == (2, 3)


def test_a_judge_frees_its_weights_after_a_with_block(tiny_model):
    with Judge(tiny_model()) as judge:
        [trace] = judge.score_traces(ROWS[:1], part="attempt")
        assert "_scorer" in vars(judge.scorer.engine)
    assert "_scorer" not in vars(judge.scorer.engine)
    assert trace.scores == judge.score(trace.question, trace.steps)


def test_every_judge_key_is_a_keyword_of_its_own():
    assert set(JudgeSettings.model_fields) == set(inspect.signature(Judge).parameters) - {"keys"}
    with pytest.raises(CasekitError, match="Did you mean 'aspects'"):
        Judge(aspect="relevance")


def test_run_takes_overrides_in_any_form_and_returns_the_run(tiny_model):
    Path("recipe.yaml").write_text(
        f"data: {{path: {write_rows(Path('rows.jsonl'), ROWS)}}}\ncurate: {{strategy: random}}"
    )
    forms = [
        {"seeds": [0, 1], "curate": {"size": 3}},
        {"seeds": [0, 1], "curate.size": 3},
        ["seeds=0,1", "curate.size=3"],
    ]
    for overrides in forms:
        arm = casekit.run("recipe.yaml", overrides=overrides).arms["default"]
        assert {seed: len(each.dataset) for seed, each in arm.curations.items()} == {0: 3, 1: 3}
    assert Path("out/report.html").exists()


def test_load_run_opens_a_released_folder_as_tables(tmp_path):
    run = casekit.load_run(shutil.copytree(Path(__file__).parent / "released/format-1-70b1383/run", tmp_path / "run"))
    assert {name: len(rows) for name, rows in run.datasets.items()} == {"pruned": 6, "control": 6}
    assert (run.arms["pruned"].models[0] / "model.safetensors").exists()
    scores = run.scores.query("arm == 'pruned'")
    assert (len(scores), scores["removed"].count(), scores["relevance"].count()) == (24, 1, 24)
    assert {"accuracy", "held_out_loss", "aspects.relevance.steps"} <= set(run.metrics["metric"])
    assert run.comparisons[["arm", "against"]].drop_duplicates().to_numpy().tolist() == [["pruned", "control"]]
    originals = list(read_traces(Path(__file__).parent / "released/format-1-70b1383/traces.jsonl"))
    for arm in run.arms.values():
        rebuilt = [(each.trace.thinking, each.trace.attempt) for each in arm.curation.traces]
        assert rebuilt == [(each.thinking, each.attempt) for each in originals]


def test_the_version_is_the_packages():
    assert casekit.__version__ == version("casekit")


TAGGED = [{"question": f"{n} + 1?", "reasoning": f"<think>\nAdd.\n</think>\n\nIt is {n + 1}."} for n in range(3)]


@pytest.mark.parametrize("form", [list, lambda rows: list(read_traces(rows))])
def test_a_column_of_thinking_with_tags_has_write_ups_and_can_be_cut_off(form):
    result = casekit.curate(form([*TAGGED, {"question": "9 + 1?", "reasoning": "<think>\nAdd 9 and"}]), strategy="none")
    assert list(result.dataset["attempt"]) == ["It is 1.", "It is 2.", "It is 3."]


def test_traces_of_thinking_alone_stay_when_they_are_passed_on():
    traces = list(read_traces([{"question": "Why?", "thinking": "Because."}]))
    assert list(casekit.curate(traces, strategy="none").dataset["thinking"]) == ["Because."]


def test_an_edit_to_a_categorical_column_is_seen(tmp_path):
    for text in ("It is four.", "It is five."):
        table = pa.table({"question": ["2 + 2?"], "response": pa.array([text]).dictionary_encode()})
        assert casekit.curate(table, strategy="none", output_dir=tmp_path).dataset[0]["attempt"] == text


def cats_fail(question, steps):
    return [float("Cats" not in step) for step in steps]


WITH_CATS = [{"question": "2 + 2?", "response": "We add the two numbers.\n\nCats purr.\n\nSo 4."}]


def test_masks_survive_a_tool_that_writes_other_lists():
    table = casekit.curate(WITH_CATS, cats_fail, "mask").dataset.with_format("arrow")[:]
    wide = pa.large_list(pa.large_list(pa.int32()))
    table = table.cast(pa.schema(f.with_type(wide) if f.name.startswith("masked_") else f for f in table.schema))
    [row] = casekit.curate(table, strategy="none").dataset
    assert row["masked_attempt"] and "Cats" not in row["messages"][-1]["content"]


def test_earlier_scores_are_renamed_with_their_steps():
    again = casekit.curate(casekit.curate(WITH_CATS, cats_fail, "prune").dataset, strategy="shorten").dataset
    assert {"source_step_lengths", "source_score"} <= set(again.column_names) and "score" not in again.column_names


def test_an_argument_that_cannot_be_recorded_is_refused():
    with pytest.raises(CasekitError, match=r"functools\.partial"):
        casekit.curate(WITH_CATS, strategy="none", filters=lambda trace, m: True, plugin_args={"m": object()})


def test_a_result_keeps_its_rows_when_its_folder_is_used_again(tmp_path):
    rows = [{"question": f"{n} + 1?", "response": "So."} for n in range(9)]
    sweep = [casekit.curate(rows, strategy="random", size=size, output_dir=tmp_path) for size in (8, 5, 3)]
    assert [(len(each.dataset), len(each.decisions)) for each in sweep[1:]] == [(5, 4), (3, 6)]
    shutil.rmtree(tmp_path / "arms/default/seed-0/set-aside")
    with pytest.raises(CasekitError, match="replaced"):
        len(sweep[0].dataset)


@pytest.mark.parametrize("closed", [1, 10])
def test_tags_around_a_thinking_alone_do_not_make_it_cut_off(closed):
    rows = [{"question": f"{n}?", "thinking": "<think>Hm.</think>" if n < closed else "Hm."} for n in range(10)]
    assert len(casekit.curate(rows, strategy="none").dataset) == 10


def test_masks_that_were_saved_as_text_are_refused():
    with pytest.raises(CasekitError, match="masked_attempt"):
        casekit.curate([WITH_CATS[0] | {"masked_attempt": "[[0, 4]]"}], strategy="none")


def test_a_users_own_list_of_numbers_keeps_its_name():
    once = casekit.curate([WITH_CATS[0] | {"topic": "sums", "embedding": [0.5]}], strategy="shorten").dataset
    assert "embedding" in casekit.curate(once, strategy="shorten").dataset.column_names


def test_a_conversations_last_thinking_is_written_once(tmp_path):
    texts = ["Hi", "Hello.", "2 + 2?", "Let me double it.\n\nThe answer is \\boxed{4}."]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    read = read_traces([{"messages": messages, "finish_reason": "stop"}], starts_in_thinking=True)
    [again] = read_traces(casekit.curate(list(read), strategy="none").dataset)
    assert (again.thinking, again.attempt) == ("Let me double it.", "The answer is \\boxed{4}.")
