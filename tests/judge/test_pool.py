import logging
import time

import pytest

from casekit.data.scored import ScoredTrace, StepScores
from casekit.judge.store import ScoreStore
from casekit.runs.cache import written_after
from tests.support.scripted import scripted_pool


@pytest.mark.parametrize(("scores", "warning"), [("0.9", "passes nearly every step"), ("0.1", "fails nearly every")])
def test_a_long_run_warns_after_a_random_sample(tmp_path, caplog, monkeypatch, scores, warning):
    rows = [{"question": f"{n}", "steps": [f"One [{scores} 0.9].", f"Two [{scores} 0.1]."]} for n in range(200)]
    pool, judged_by_then = scripted_pool(tmp_path, rows), []
    judged = pool.judge.scorer.judged
    note = [lambda record: judged_by_then.append({int(question) for question, _ in judged}) or True]
    monkeypatch.setattr(logging.getLogger("casekit.notes"), "filters", note)
    statistics, _ = pool.judge_fully(pool.indices, pool.judge.thresholds)
    assert warning in caplog.messages[0]
    assert "on relevance" in caplog.messages[0]
    assert "first sample of 20 of 200" in caplog.messages[0]
    assert len(judged_by_then[0]) < 40
    assert max(judged_by_then[0]) > 150
    assert statistics.traces == 200
    assert "coherence" not in caplog.text


def test_a_trace_stays_gated_when_it_is_stored_again_without_the_label(tmp_path):
    trace = ScoredTrace.from_steps("Why?", ["So."], "a", StepScores(["relevance"], 1))
    for gated in (True, False):
        token = written_after.set(time.time_ns())
        store = ScoreStore(tmp_path, ["relevance"], {})
        written_after.reset(token)
        store.put(store.claim(trace, gated))
        store.flush()
    assert ScoreStore.open(tmp_path).fetch([trace.key])[trace.key].trace.columns == {"gated": True}
