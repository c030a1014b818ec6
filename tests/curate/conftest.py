from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from casekit.curate.settings import CurateSettings
from casekit.curate.stage import curate
from casekit.runs.files import read_json
from casekit.runs.folder import Trial
from tests.support.scripted import scripted_pool


@pytest.fixture(scope="session")
def curated(tmp_path_factory):
    """Curates rows under the scripted judge, and gives the summary, the rows and the decisions."""

    def run(rows, judge=None, part="both", trial_seed=0, folder=None, **keys):
        folder = folder or tmp_path_factory.mktemp("curated")
        pool = scripted_pool(folder, rows, judge, part=part)
        summary = curate(pool, CurateSettings(**keys), Trial(folder / "out", "arm", trial_seed))
        dataset = Path(summary["dataset"])
        kept = pq.read_table(dataset / "data").to_pylist()
        return SimpleNamespace(
            summary=summary,
            record=read_json(dataset.parent / "curation.json"),
            rows=kept,
            ids=[row["id"] for row in kept],
            decisions=pq.read_table(dataset.parent / "decisions.parquet").to_pylist(),
            judged=pool.judge.method.judged,
        )

    return run
