"""What curating a pool will cost, worked out from a sample of it."""

import logging
import random
import time
from collections.abc import Sequence
from typing import Any

from casekit.curation.models import TOKENISED_ROWS
from casekit.curation.readings import Readings
from casekit.curation.stage import Curation
from casekit.data.scored import ScoredTrace, StepScores
from casekit.judge.judge import Judge
from casekit.progress import progress

logger = logging.getLogger(__name__)


def estimate_curation(curation: Curation, time_sample: int) -> dict[str, Any]:
    """Estimate the cost of a curation that was made as a dry run."""
    pool, strategy, filters = curation.pool, curation.strategy, curation.filters
    filtered = filters.run({})
    rows = steps = 0
    unjudged: dict[int, int] = {}
    for row in progress("Reading", "traces", len(pool), pool.usable(pool.indices)):
        rows += 1
        steps += len(row.steps)
        if strategy.uses_scores and row.index not in filtered.removed and pool.judge.stored(row.ref).unjudged:
            unjudged[row.index] = _characters(row.steps)
    counts: dict[str, Any] = {"rows": rows, "rows_set_aside": len(pool) - rows, "steps": steps}
    pool.note_bad_rows(len(pool) - rows)
    left = rows - len(filtered.removed)
    if filters.filters:
        counts |= {"rows_after_filters": left, "funnel": filtered.funnel(rows), "filters": filtered.stages}
        counts["replies_to_write"] = [model.cost() for model in filters.models if model.unasked]
        _log_filters(counts)
    if strategy.reader:
        counts |= (cost := Readings(strategy.reading, strategy.reader, pool.narrowed(filtered.left)).cost())
        logger.info(
            "The likelihood model has %(likelihood_traces)d traces to read, of about %(likelihood_tokens)d tokens.",
            cost,
        )
    if not strategy.uses_scores:
        return {**counts, "traces_to_judge": 0, "judge_tokens": 0}

    thresholds = curation.thresholds
    if curation.calibrates:
        logger.info(
            "The estimate leaves out the sample that curate.threshold=auto judges first to choose its thresholds."
        )
    if strategy.matches and unjudged:
        logger.info(
            "This control needs the same scores as the strategy %s, so they are computed once for both.",
            strategy.matches.name,
        )
    drawn = random.Random(0).sample(list(unjudged), min(len(unjudged), max(TOKENISED_ROWS, time_sample)))
    sample = list(pool.usable(drawn))
    scorer = pool.judge.scorer
    costs = [scorer.tokens(scorer.prepare(row.question, row.steps)) for row in sample]
    tokens = round(sum(costs) * sum(unjudged.values()) / max(1, sum(unjudged[index] for index in drawn)))
    counts |= {
        "traces_to_judge": len(unjudged),
        "judge_tokens": tokens,
        "judge_tokens_exact": len(drawn) == len(unjudged) and filters.settled,
    }
    counts["lazy"] = strategy.lazy
    if not time_sample or not sample:
        return counts

    timed = sample[:time_sample]
    seconds, scores = time_judge(pool.judge, timed)
    counts["tokens_a_second"] = sum(costs[:time_sample]) / seconds
    counts["hours"] = tokens / counts["tokens_a_second"] / 3600
    if counts["lazy"]:
        fraction = (strategy.matches or strategy).fraction_judged(timed, scores, thresholds, left)
        counts |= {"lazy_judge_tokens": round(fraction * tokens), "lazy_hours": fraction * counts["hours"]}
    return counts


def _log_filters(counts: dict[str, Any]) -> None:
    waiting = counts["replies_to_write"]
    logger.info(
        "The filters leave %s%d of %d rows.",
        "at most " if waiting else "",
        counts["rows_after_filters"],
        counts["rows"],
    )
    for cost in waiting:
        logger.info(
            "The %(role)s, %(model)s, has up to %(replies)d replies to write: about %(prompt_tokens)d tokens to read, "
            "and at most %(most_reply_tokens)d to write.",
            cost,
        )


def _characters(steps: Sequence[str]) -> int:
    return sum(map(len, steps))


def time_judge(stored: Judge, rows: Sequence[ScoredTrace]) -> tuple[float, list[StepScores]]:
    """Time the judge on these rows, without its store, so that a plan writes nothing."""
    judge = Judge.from_settings(stored.settings.model_copy(update={"store": None}))
    judge.score("What is 1 + 1?", ["This loads the weights, which is not timed."])
    start = time.perf_counter()
    scores = judge.score_many([(row.question, row.steps) for row in rows])
    seconds = time.perf_counter() - start
    judge.close()
    return seconds, scores
