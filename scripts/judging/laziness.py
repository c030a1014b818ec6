"""Counts the tokens of selecting 1 row in 59 lazily and after judging everything, and checks that the rows agree.

python scripts/judging/laziness.py TRACES --judge casekit-mini --part attempt
python scripts/judging/laziness.py TRACES --pass-rates 0.02 0.1 0.5     # a small random model as the judge
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from workloads import save_small_model

from casekit.curation.candidates import Candidates
from casekit.curation.settings import CurateSettings
from casekit.curation.strategies.select import Select
from casekit.curation.thresholds import thresholds_of
from casekit.data.reading import TraceSource
from casekit.data.settings import DataSettings
from casekit.judge.judge import Judge
from casekit.judge.pool import Pool


def chosen(pool: Pool, settings: CurateSettings) -> list[int]:
    return sorted(Select.of(settings).chosen(Candidates(pool, thresholds_of(settings, pool.judge), seed=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces")
    parser.add_argument("--judge")
    parser.add_argument("--part", default="both")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--store", help="scores to reuse for judging everything")
    parser.add_argument(
        "--pass-rates", type=float, nargs="*", help="fractions of rows that pass; by default the judge's own"
    )
    parser.add_argument("--orders", nargs="*", default=["random"])
    arguments = parser.parse_args()
    model = arguments.judge or save_small_model(Path(tempfile.mkdtemp(prefix="casekit-laziness-")))
    source = TraceSource(DataSettings(path=arguments.traces, part=arguments.part, limit=arguments.limit))

    whole = Pool(source, Judge(model, prompt="plain", dtype="float32", store=arguments.store))
    whole.judge_fully(range(len(whole)), whole.judge.thresholds)
    whole.judge.close()
    rows = list(whole.usable(whole.indices))
    scorer = whole.judge.scorer
    everything = sum(scorer.tokens(scorer.prepare(row.trace.question, row.steps)) for row in rows)
    scores = [whole.judge.stored(row.ref) for row in rows]
    weakest = [min((score or 0 for column in each.values() for score in column), default=0) for each in scores]
    size = max(1, round(len(rows) / 59))

    print(f"{size} of {len(rows)} rows; judging all takes {everything:,} tokens")
    print("| rows that pass | order | tokens | times fewer | same rows |\n|---|---|---|---|---|")
    for rate in arguments.pass_rates or [None]:
        threshold = None if rate is None else float(np.quantile(weakest, 1 - rate))
        thresholds = whole.judge.thresholds if threshold is None else dict.fromkeys(whole.judge.aspects, threshold)
        passing = np.mean([each.passes(thresholds) for each in scores])
        for order in arguments.orders:
            settings = CurateSettings(strategy="select", size=size, threshold=threshold, order=order)
            lazy = Pool(source, Judge(model, prompt="plain", dtype="float32"))
            same = chosen(lazy, settings) == chosen(whole, settings.model_copy(update={"lazy": False}))
            tokens = lazy.judge.scorer.engine.tokens_computed
            print(f"| {passing:.1%} | {order} | {tokens:,} | {everything / tokens:.1f} | {same} |", flush=True)


if __name__ == "__main__":
    main()
