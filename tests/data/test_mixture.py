import json
import pickle
from collections import Counter
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import casekit
from casekit.cli import main
from casekit.data.mixture import PoolSettings, open_traces
from casekit.data.trace import BadRow
from casekit.defects import checks
from casekit.errors import CasekitError
from casekit.pipeline.publishing import push
from casekit.recipe.loading import load_recipe
from tests.support.scripted import write_rows


@pytest.fixture
def sources(tmp_path):
    ours = [{"id": n, "q": f"Sum {n}?", "a": f"It is {n}.", "score": n, "when": "May"} for n in range(20)]
    theirs = [
        {"id": n, "problem": f"Sum {n}?", "response": "<think>Hm.</think>Two.", "score": 4.5, "when": date(2020, 1, 2)}
        | {"source_name": "book"}
        for n in range(10)
    ]
    pq.write_table(pa.Table.from_pylist(theirs), tmp_path / "theirs.parquet")
    return {
        "ours": {"path": write_rows(tmp_path / "ours.jsonl", ours), "columns": {"question": "q", "response": "a"}},
        "theirs": {"path": str(tmp_path / "theirs.parquet")},
    }


def mixed(sources, ours=None, theirs=None, **keys):
    given = {"ours": sources["ours"] | (ours or {}), "theirs": sources["theirs"] | (theirs or {})}
    return open_traces(PoolSettings.parse({"sources": given, **keys}, "data"))


def test_each_source_is_read_by_its_own_columns_and_named(sources):
    source = mixed(sources)
    ours, theirs = source.take([3, 23])
    assert (ours.id, ours.attempt, theirs.id, theirs.thinking) == ("ours/3", "It is 3.", "theirs/3", "Hm.")
    assert pa.Table.from_pylist([ours.columns, theirs.columns], source.columns_schema).to_pylist() == [
        {"source_name": "ours", "score": 3.0, "when": "May", "source_source_name": None},
        {"source_name": "theirs", "score": 4.5, "when": "2020-01-02", "source_source_name": "book"},
    ]
    assert source.take([29, 0, 25]) == [list(source)[index] for index in (29, 0, 25)]
    assert list(pickle.loads(pickle.dumps(source))) == list(source)


def test_a_draw_is_seeded_and_a_larger_one_holds_the_smaller(sources):
    small, large, other = (
        mixed(sources, keys, {"fraction": 0.3}) for keys in ({"rows": 5}, {"rows": 9}, {"rows": 5, "seed": 1})
    )
    assert Counter(trace.columns["source_name"] for trace in small) == {"ours": 5, "theirs": 3}
    assert {trace.id for trace in small} < {trace.id for trace in large}
    assert list(small) != list(other)
    assert len({small.version, large.version, other.version}) == 3


def test_a_limit_keeps_the_sources_in_proportion(sources):
    assert [trace.columns["source_name"] for trace in mixed(sources, limit=3)] == ["ours", "ours", "theirs"]


def test_a_bad_row_names_its_source(sources, tmp_path):
    file = write_rows(tmp_path / "gap.jsonl", [{"question": "Sum?", "response": "Two."}, {"question": "And?"}])
    [bad] = (row for row in mixed(sources, theirs={"path": file}) if isinstance(row, BadRow))
    assert (bad.id, "gap.jsonl" in bad.reason) == ("theirs/1", True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ours": {"rows": 21}}, "ours.rows asks for 21 of the 20"),
        ({"ours": {"fraction": 0.01}}, "asks for 0 of the 20"),
        ({"ours": {"rows": 2, "fraction": 0.5}}, "both say how much"),
        ({"ours": {"part": "attempt"}}, "Set data.part"),
        ({"ours": {"columns": {}}}, "data.sources.ours.columns.question"),
        ({"ours": {"path": None}}, "path is not set"),
        ({"path": "more.jsonl"}, "path belongs under each source"),
    ],
)
def test_keys_that_do_not_fit_are_named(sources, keys, message):
    with pytest.raises(CasekitError, match=message):
        mixed(sources, **keys)


def test_the_best_response_is_chosen_across_sources_and_each_is_credited(sources, tmp_path):
    out = tmp_path / "out"
    keys = {"strategy": "top", "rank_by": "score", "per_question": 1}
    run = casekit.run(None, {"data": {"sources": sources}, "curate": keys, "output_dir": out})
    assert Counter(run.datasets["default"]["source_name"]) == {"ours": 15, "theirs": 5}
    [card] = (repo["card"] for repo in push(load_recipe(out / "recipe.yaml", {}), dry_run=True)["repos"])
    assert "the local `ours.jsonl` and the local `theirs.parquet`" in card
    assert str(tmp_path) not in card

    write_rows(tmp_path / "ours.jsonl", [{"q": "Sum?", "a": "Changed.", "score": 1}])
    assert casekit.load_run(out).arms["default"].out_of_date == {0: "ours.jsonl has been edited"}
    main(["curate", str(out / "recipe.yaml"), "data.sources.theirs=null"])
    assert casekit.load_run(out).datasets["default"]["attempt"][:] == ["Changed."]
    with pytest.raises(CasekitError, match="its own source"):
        casekit.run(out / "recipe.yaml", {"data.sources.again.path": out / "arms/default/dataset"})


def test_a_source_of_thinking_alone_is_not_cut_off_beside_one_with_write_ups(tmp_path):
    parts = {"thinking": {"thinking": "We add."}, "whole": {"response": "<think>We add.</think>4"}}
    for name, row in parts.items():
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"question": "2 + 2?", **row}))
    mixed = open_traces(PoolSettings.parse({"sources": {name: {"path": f"{tmp_path}/{name}.jsonl"} for name in parts}}))
    assert list(map(checks.cut_off, mixed)) == [None, None]
