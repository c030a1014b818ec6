import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casekit import Judge
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.errors import CasekitError
from casekit.judge.sharing import chunks
from casekit.notes import collecting, note
from casekit.runs.executors import LaunchedExecutor, noting
from casekit.runs.workers import Workers
from tests.support.curating import write_pool
from tests.support.tiny import save_tiny_model


@given(st.integers(0, 5000), st.integers(1, 64), st.booleans())
def test_chunks_hold_each_row_once_and_in_order(rows, workers, lazy):
    assert [row for chunk in chunks(range(rows), workers, lazy) for row in chunk] == list(range(rows))


def test_a_worker_with_other_data_refuses_to_judge(tmp_path):
    sent = pickle.dumps(TraceSource(DataSettings(path=write_pool(tmp_path))))
    write_pool(tmp_path, rows=39)
    with pytest.raises(CasekitError, match="the same files"):
        pickle.loads(sent)


def test_a_worker_with_other_weights_refuses_to_judge(tmp_path):
    sent = pickle.dumps(Judge(save_tiny_model(tmp_path)))
    save_tiny_model(tmp_path, num_hidden_layers=1)
    with pytest.raises(CasekitError, match="the same files"):
        pickle.loads(sent)


def test_a_workers_note_reaches_the_stage():
    with collecting(notes := []):
        assert list(LaunchedExecutor(Workers()).map(note, ["Odd.", "Odd.", "Even."])) == [None] * 3
    assert notes == ["Odd.", "Even."]
    assert noting(note, "Odd.") == (None, ["Odd."])
