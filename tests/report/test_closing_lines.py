import casekit
from casekit.judge.store import ScoreStore
from casekit.report.pools import scored_pool
from casekit.runs.files import read_table, write_table

ROWS = [{"question": f"Why {n}?", "thinking": "We add.\n\nFinal Answer: 4", "attempt": "It is four."} for n in range(3)]


def score(question, steps):
    return [0.0 if "Final" in step else 1.0 for step in steps]


score.version = "1"


def test_a_store_knows_the_rows_that_select_accepts_even_if_it_was_written_without(tmp_path):
    def passing(**keys):
        assert len(casekit.curate(ROWS, score, "select", output_dir=tmp_path, **keys).dataset) == 3
        [folder] = (tmp_path / "scores").iterdir()
        return folder, {kept.rows.value for _, kept, _ in scored_pool(ScoreStore.open(folder), 3).thresholds.table}

    folder, shares = passing(size=3)
    for file in folder.glob("*.parquet"):
        write_table(file, read_table(file).drop_columns("closing"))
    assert shares == passing(size=4)[1] == {1}
