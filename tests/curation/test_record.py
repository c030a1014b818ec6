import numpy as np
import pytest

from casekit.judge.store import ScoreStore
from tests.support.scripted import scripted_judge

ROWS = [
    *(
        {"id": str(n), "question": f"q{n}", "steps": ["Fine.", f"[0.{n % 10} 0.9]" + "x" * n, "It is 4."]}
        for n in range(100)
    ),
    {"id": "bad", "question": None, "steps": ["Lost."]},
]


@pytest.mark.parametrize(("keys", "sampled"), [({"strategy": "prune"}, 100), ({"strategy": "select", "size": 5}, 20)])
def test_the_run_folder_alone_leads_to_each_decisions_scores(curated, tmp_path, keys, sampled):
    done = curated(ROWS, scripted_judge(tmp_path / "out" / "scores"), folder=tmp_path, **keys)
    assert done.record["scores"].startswith("scores/")
    assert done.record["thresholds"] == {"relevance": 0.5, "coherence": 0.5}
    assert (done.record["source"]["path"], done.record["source"]["revision"]) == (str(tmp_path / "traces.jsonl"), None)
    stored = {row.key: row for row in ScoreStore.open(tmp_path / "out" / done.record["scores"])}
    assert [stored[key].scores.unjudged for key in set(done.record["sampled"])] == [[]] * sampled
    assert [each["id"] for each in done.decisions if each["key"] is None] == ["bad"]
    failing = [each for each in done.decisions if each["step"] is not None]
    assert failing
    assert all(stored[each["key"]].scores["relevance"][each["step"]] == each["score"] for each in failing)


def test_what_does_not_apply_is_null(curated, tmp_path):
    unjudged = curated(ROWS, strategy="none").record
    assert (unjudged["scores"], unjudged["thresholds"], unjudged["sampled"]) == (None, None, [])
    ranked = curated(ROWS, judge := scripted_judge(tmp_path), drop_fraction=0.1).record
    assert (ranked["scores"], ranked["thresholds"]) == (str(judge.store.folder), None)


def test_the_funnel_and_the_lengths_count_the_rows(curated):
    done = curated(ROWS)
    assert [stage["rows"] for stage in done.summary["funnel"]] == [101, 100, 100]
    lengths = done.summary["lengths"]
    for name, rows in (("before", curated(ROWS, strategy="none").rows), ("after", done.rows)):
        assert lengths[name] == np.histogram([len(row["attempt"]) for row in rows], lengths["edges"])[0].tolist()
    assert lengths["before"] != lengths["after"]
