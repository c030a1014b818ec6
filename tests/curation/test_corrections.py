import pytest

import casekit
from casekit import CasekitError
from tests.support.conversations import blundering
from tests.support.scripted import write_rows

STEPS = ["Start.", "Needed [0.1 0.9].", "Padding.", "So \\boxed{5}."]
ROW = {"id": "a", "question": "Why?", "attempt": "\n\n".join(STEPS)}
OTHER = {**ROW, "id": "b", "question": "How?"}


def labels(folder, *rows):
    return write_rows(folder / "labels.jsonl", [{"question": "Why?", **row} for row in rows])


def pruned(done):
    return [(each["id"], each["step"]) for each in done.decisions if each["action"] == "prune_step"]


def test_labels_override_verdicts_both_ways_and_only_for_their_question(curated, tmp_path):
    done = curated([ROW, OTHER], labels=labels(tmp_path, {"steps": STEPS, "relevance": [None, 1, 0, None]}))
    assert pruned(done) == [("a", 2), ("b", 1)]
    assert (done.rows[0]["relevance"], done.summary["labels_applied"]) == ([0.9, 1, 0.9], 2)


def test_a_failing_label_counts_where_no_score_can_fail(curated, tmp_path):
    row = {**ROW, "attempt": ROW["attempt"].replace("0.1", "0.0")}
    file = labels(tmp_path, {"steps": ["Padding."], "relevance": [0]})
    assert pruned(curated([row], labels=file, threshold=0.0)) == [("a", 2)]
    assert curated([row, OTHER], strategy="select", size=2, labels=file, threshold=0.0).ids == ["b"]


def test_editing_the_labels_curates_again_from_the_judges_own_scores(curated, tmp_path):
    def run(label):
        file = labels(tmp_path, {"steps": [" Needed  [0.1 0.9]."], "relevance": [label]})
        return curated([ROW], folder=tmp_path, stored=True, labels=file)

    first, same, withdrawn = run(1), run(1), run(None)
    assert (pruned(first), same.summary["skipped"]) == ([], True)
    assert (pruned(withdrawn), withdrawn.judged) == ([("a", 1)], [])


def test_a_lazy_selection_reads_past_an_overruled_step(curated, tmp_path):
    sound = {"id": "c", "question": "When?", "attempt": "Now.\n\nSo."}
    file = labels(tmp_path, {"steps": STEPS[1:2], "relevance": [1]}, {**sound, "steps": ["So."], "coherence": [0]})
    assert curated([ROW, OTHER, sound], strategy="select", size=3, sample=0, labels=file).ids == ["a"]


def test_labels_that_change_nothing_are_reported(curated, tmp_path, caplog):
    file = labels(tmp_path, {"steps": STEPS[:1], "correctness": [0]}, {"steps": ["Elsewhere."], "relevance": [0]})
    assert pruned(curated([ROW], labels=file)) == [("a", 1)]
    assert "1 of the 2 rows of curate.labels match no trace's question and steps. The first is row 2" in caplog.text
    assert "labels for correctness, which this curation does not use" in caplog.text


def test_a_step_that_occurs_twice_needs_its_neighbour(curated, tmp_path):
    row = {**ROW, "attempt": "Same.\n\nOther.\n\nSame.\n\nEnd."}
    with pytest.raises(CasekitError, match="occur 2 times in trace a"):
        curated([row], labels=labels(tmp_path, {"steps": ["Same."], "relevance": [0]}))
    file = labels(tmp_path, {"steps": ["Other.", "Same."], "relevance": [None, 0]})
    assert pruned(curated([row], labels=file)) == [("a", 2)]


def test_a_turns_label_overrides_an_aspect_of_any_name(tmp_path, caplog):
    file = write_rows(tmp_path / "labels.jsonl", [blundering() | {"step_labels": {"1": -1}}])
    done = casekit.curate([blundering()], lambda question, steps: [1] * len(steps), "mask", labels=str(file))
    assert [at for at, turn in enumerate(done.dataset[0]["messages"]) if turn.get("weight") == 0] == [1]
    assert "does not use" not in caplog.text
