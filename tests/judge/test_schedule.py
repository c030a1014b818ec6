import pyarrow.parquet as pq
import pytest

from casekit.data.scored import ScoredTrace, content_key
from tests.support.scripted import scripted_judge

TRACES = [(f"q{number}", [f"step {step} [0.{number + 1} 0.{step + 1}]" for step in range(6)]) for number in range(8)]


def test_an_interrupted_run_resumes_and_judges_no_step_twice(tmp_path):
    first = scripted_judge(tmp_path)
    judge_some = first.scorer.judge

    def until_interrupted(requests):
        if len(first.scorer.judged) > 14:
            raise KeyboardInterrupt
        return judge_some(requests)

    first.scorer.judge = until_interrupted
    with pytest.raises(KeyboardInterrupt):
        first.score_many(TRACES)
    second = scripted_judge(tmp_path)
    assert second.score_many(TRACES) == scripted_judge().score_many(TRACES)
    assert first.scorer.judged
    assert sorted(first.scorer.judged + second.scorer.judged) == [(q, step) for q, _ in TRACES for step in range(6)]


def test_added_and_repeated_rows_cost_only_what_is_new(tmp_path):
    scripted_judge(tmp_path).score_many(TRACES[:5])
    judge = scripted_judge(tmp_path, batch_tokens=10**4)
    judge.score_many(TRACES[::-1] + TRACES)
    assert (judge.judged_traces, len(judge.scorer.judged)) == (3, 18)


def test_a_partly_judged_trace_is_stored_and_completed_when_needed(tmp_path):
    question, steps = TRACES[0]
    [trace] = scripted_judge(tmp_path).stream(
        [ScoredTrace.from_steps(question, steps)], lambda trace: trace.scores["coherence"][1] is not None
    )
    assert (trace.scores.unjudged, trace.scores.failed) == ([2, 3, 4, 5], {})
    judge = scripted_judge(tmp_path)
    assert judge.score(question, steps).unjudged == []
    assert [step for _, step in judge.scorer.judged] == [2, 3, 4, 5]
    assert scripted_judge(tmp_path).store.get(content_key(question, steps)).unjudged == []


def test_a_failed_step_is_tried_again_by_the_next_run_only(tmp_path):
    trace = "q", ["fine", "lost [-]", "fine too", "lost too [-]"]
    judge = scripted_judge(tmp_path)
    assert judge.score(*trace).failed == {1: "scripted", 3: "scripted"}
    judge.score(*trace)
    assert len(judge.scorer.judged) == 4
    later = scripted_judge(tmp_path)
    later.scorer.fixed = True
    scores = later.score(*trace)
    assert (later.scorer.judged, scores.failed, scores["relevance"]) == ([("q", 1), ("q", 3)], {}, [0.9] * 4)


def test_a_stored_row_has_the_key_the_id_the_steps_and_a_list_for_each_aspect(tmp_path):
    judge = scripted_judge(tmp_path)
    list(judge.stream([ScoredTrace.from_steps("q", ["a [0.25 0.5]", "b [-]"], "row-7")]))
    [file] = (tmp_path / judge.fingerprint).glob("*.parquet")
    assert pq.read_schema(file).metadata[b"casekit_format"] == b"2"
    assert pq.read_table(file).to_pylist() == [
        {
            "key": "5b921306e8a9821072d91e1f846b443e",
            "id": "row-7",
            "question": "q",
            "steps": ["a [0.25 0.5]", "b [-]"],
            "relevance": [0.25, None],
            "coherence": [0.5, None],
            "windowed": [],
            "failures": [{"step": 1, "reason": "scripted"}],
            "gated": False,
            "closing": [],
        }
    ]


def test_the_key_tells_where_steps_are_cut():
    assert len({content_key("q", ["ab", "c"]), content_key("q", ["a", "bc"]), content_key("qa", ["b", "c"])}) == 3
