"""Selection by FRS's reasoning score: the rows that the judge rates highest under its rubric."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from casekit.curation.answers import short_gold
from casekit.curation.candidates import Candidates, Draw
from casekit.curation.decision import Decision, Drop, Keep
from casekit.curation.filters.base import Filter, FilterContext, Removal, Removals
from casekit.curation.models import BATCH, AuxiliaryModel
from casekit.curation.strategies.rows import LazySettings, note_if_few
from casekit.curation.strategies.select import NOT_NEEDED
from casekit.curation.strategy import Strategy
from casekit.data.trace import Trace
from casekit.engines.base import Failure
from casekit.engines.cached import Reply
from casekit.judge.pool import Pool
from casekit.judge.rubric import Case, note_unrated, read_ratings, reasoning_score, rubric_prompt
from casekit.judge.scorers.registry import require_writing
from casekit.notes import note

_BEST = 100


class ReasoningScore(Strategy[LazySettings]):
    """The best rows by FRS's rubric."""

    name, Settings = "reasoning_score", LazySettings
    for_conversations = "top"

    def __init__(self, settings: LazySettings) -> None:
        self.settings, self.max_rows, self.columns = settings, settings.size, {"reasoning_score": pa.float64()}

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        return [_Rated(context, self.settings)]

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        """Keep the rows with the highest rating. `_Rated` has left only rows that have one."""
        ranks: dict[int, tuple[float, int]] = {}
        rater, ties = traces.models["rater"], Draw(self.name, self.settings.seed)
        for index, trace in traces.unsplit("ranking"):
            score = _score(rater, rater.stored(_prompt(trace)))
            assert isinstance(score, float)
            ranks[index] = -score, ties.of(trace)
        scores = {index: -rank[0] for index, rank in ranks.items()}
        chosen = set(sorted(ranks, key=ranks.__getitem__)[: self.settings.size])
        note_if_few(len(chosen), self.settings.size)
        cut_off = min((scores[index] for index in chosen), default=_BEST)
        if len(scores) > len(chosen) and len(set(scores.values())) == 1:
            note("The judge gave every row a score of %g, so the choice is a random one.", cut_off)
        for each in traces:
            score = scores[each.index]
            if each.index in chosen:
                yield Keep(each, columns={"reasoning_score": score})
            else:
                reason = "it lost the draw among equal scores" if score == cut_off else "it is rated lower"
                yield Drop(each, reason, text=f"Reasoning score {score:g}.")


class _Rated(Filter):
    """Rates rows in the order that breaks ties. Once enough have the top score, no later one can win."""

    stage = "rated by the judge"

    def __init__(self, context: FilterContext, settings: LazySettings) -> None:
        require_writing(judge := context.pool.judge.settings, "the reasoning score", "judge.model")
        self.rater, self.settings = context.model("rater", judge, thinking=False), settings
        self.enough = self.settings.size if self.settings.lazy else None
        self.identity = [_prompt(Trace("", "", "", "")), self.settings.seed, self.settings.size]

    def removals(self, pool: Pool) -> Removals:
        ties = Draw(ReasoningScore.name, self.settings.seed)
        ranks = {index: ties.of(trace) for index, trace in pool.traces("Reading")}
        order = sorted(ranks, key=ranks.__getitem__)
        requests = ((index, _prompt(trace)) for index, trace in pool.narrowed(order).traces("Rating"))
        scores: Counter[float] = Counter()
        failures: Counter[str] = Counter()
        read = 0
        with closing(self.rater.replies(requests, min(BATCH, max(32, self.enough or BATCH)))) as replies:
            for index, reply in replies:
                read += 1
                if isinstance(score := None if reply is None else _score(self.rater, reply), Failure):
                    failures[score.reason] += 1
                    yield index, Removal("the judge gave it no rating", score.reason)
                elif score is not None:
                    scores[score] += 1
                if scores[_BEST] == self.enough:
                    break
        unneeded = Removal(NOT_NEEDED)
        yield from ((index, unneeded) for index in order[read:])
        self.metrics = {"rows_by_score": {f"{score:g}": scores[score] for score in sorted(scores)}}
        note_unrated(failures, read)


def _prompt(trace: Trace) -> str:
    gold = short_gold(trace.question, trace.gold) or trace.gold or "(not known)"
    return rubric_prompt(Case.of(trace.question, trace.thinking, trace.attempt, gold))


def _score(rater: AuxiliaryModel, reply: Reply | None) -> float | Failure:
    ratings = read_ratings(rater.write_up(reply or Failure("the judge was not asked")))
    return ratings if isinstance(ratings, Failure) else reasoning_score(ratings)
