"""Preference pairs, in TRL's conversational form: a better and a worse response to one prompt."""

from collections.abc import Iterator, Sequence
from math import isclose
from typing import Any, Literal

import pyarrow as pa
from pydantic import NonNegativeFloat

from casekit.curation.answers import Answered, check_answers, checking_identity
from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision, Drop, Keep
from casekit.curation.filters.base import Filter, FilterContext
from casekit.curation.output import MESSAGES, kept_trace, messages_of
from casekit.curation.ranking import Ranked, Ranking, RankingSettings, by_question, rank
from casekit.curation.strategies.shorten import Shorten, ShortenSettings
from casekit.data.trace import Trace, same_question
from casekit.settings import Settings

_TOO_CLOSE = "the margin is under curate.min_margin"
_OTHERS_PAIRED, _REJECTED = "other responses make its question's pair", "it is the rejected response of a pair"
_COLUMNS = {
    **dict.fromkeys(["prompt", "chosen", "rejected"], MESSAGES),
    "rejected_id": pa.string(),
    "score_margin": pa.float64(),
}


class PairingSettings(Settings):
    pair: Literal["ranked", "right_wrong", "shortened"] = "ranked"
    """What `pairs` pairs up: a question's best and worst response, a right and a wrong one, or a shortened response and
    its original."""
    min_margin: NonNegativeFloat = 0
    """The minimum score gap between the chosen and rejected response. For shortened pairs, it is the minimum fraction
    of tokens removed."""


class ShortenedPairSettings(PairingSettings, ShortenSettings):
    pass


class PairSettings(PairingSettings, RankingSettings):
    @property
    def pairs_at_random(self) -> bool:
        """Whether the answers alone decide, and a seeded draw picks among the right and among the wrong."""
        return self.pair == "right_wrong" and self.rank_by is None


class Pairs(Ranking[PairSettings]):
    """A chosen and a rejected response to each question, for DPO."""

    name, Settings = "pairs", PairSettings
    columns = _COLUMNS

    def __init__(self, settings: PairSettings) -> None:
        super().__init__(settings)
        self.uses_scores &= not settings.pairs_at_random
        self.identity = checking_identity() if settings.pair == "right_wrong" else None
        if settings.pairs_at_random and settings.min_margin:
            raise ValueError("min_margin is in the units of a ranking. Set curate.rank_by too.")

    @classmethod
    def of(cls, section: Any) -> Any:
        if section.pair == "right_wrong" and section.answers != "any":
            raise ValueError("curate.answers removes the wrong responses that the pairs need. Set it to any.")
        return ShortenedPairs.of(section) if section.pair == "shortened" else super().of(section)

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        if self.settings.pair == "right_wrong":
            context.require_gold("pair=right_wrong")
            context.use_grader()
        return () if self.settings.pairs_at_random else super().prepare(context)

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        settings = self.settings
        ranking = settings.model_copy(update={"rank_by": "random"}) if settings.pairs_at_random else settings
        seed = settings.seed if settings.pairs_at_random else traces.seed
        rows, dropped = rank(traces, ranking, _whole_prompt, seed)
        right = _graded(traces, rows, dropped) if settings.pair == "right_wrong" else None
        found: list[tuple[Ranked, Ranked]] = []
        for group in by_question(row for row in rows if row.ref.index not in dropped):
            pair = _pair(group, right, settings)
            if isinstance(pair, tuple):
                found.append(pair)
            reason, paired = (pair, ()) if isinstance(pair, str) else (_OTHERS_PAIRED, pair)
            dropped |= {row.ref.index: Drop(row.ref, reason) for row in group if row not in paired}
        found.sort(key=lambda pair: pair[0].ref.index)
        better, worse = (traces.take([pair[side].ref.index for pair in found]) for side in (0, 1))
        for pair, chosen, rejected in zip(found, better, worse, strict=True):
            margin = None if settings.pairs_at_random else _lead(*pair, settings)
            columns = _columns(chosen.trace, rejected.trace, margin)
            if columns["chosen"] == columns["rejected"]:
                yield from (
                    Drop(each, "its question's best and worst response are one text") for each in (chosen, rejected)
                )
            else:
                yield Keep(chosen, columns=columns)
                yield Drop(rejected, _REJECTED, text=f"Row {chosen.id} is the chosen one.")
        yield from (dropped[index] for index in sorted(dropped))


def _whole_prompt(trace: Trace) -> str:
    """Return what two responses must share to be a pair. Call ids differ between runs, so only text counts."""
    if not trace.turns:
        return repr((trace.prompt[:-1], same_question(trace)))
    return repr(
        ([turn.write_up.strip() for turn in trace.turns[: len(trace.prompt)]], same_question(trace), trace.tools)
    )


def _pair(group: Sequence[Ranked], right: set[int] | None, settings: PairSettings) -> tuple[Ranked, Ranked] | str:
    """Return the chosen and the rejected among a question's ranked responses, or else why there are none."""
    if len(group) == 1:
        return "its question has no other response"
    chosen = [row for row in group if right is None or row.ref.index in right]
    rejected = [row for row in group if right is None or row.ref.index not in right]
    if not (chosen and rejected):
        return f"its question has no {'wrong' if chosen else 'right'} response"
    lead = _lead(chosen[0], rejected[-1], settings)
    if right is None and not lead:
        return "its question's responses all score the same"
    return _TOO_CLOSE if _is_short_of(lead, settings.min_margin) else (chosen[0], rejected[-1])


def _lead(chosen: Ranked, rejected: Ranked, settings: PairSettings) -> float:
    return chosen.score - rejected.score if settings.direction == "highest" else rejected.score - chosen.score


def _is_short_of(lead: float, margin: float) -> bool:
    # In floating point, 0.3 - 0.1 is under 0.2.
    return margin > 0 and lead < margin and not isclose(lead, margin)


def _graded(traces: Candidates, rows: Sequence[Ranked], dropped: dict[int, Drop]) -> set[int]:
    """Return the rows with the right answer, and drop those that are neither right nor wrong."""
    refs, right = {row.ref.index: row.ref for row in rows}, set()
    waiting = ((index, trace) for index, trace in traces.unsplit("grading") if index in refs)
    cases = ((index, Answered.of(trace)) for index, trace in waiting)
    for index, check in check_answers(cases, traces.models.get("grader")):
        if check.outcome == "right":
            right.add(index)
        elif check.outcome != "wrong":
            dropped[index] = Drop(refs[index], check.reason, text=check.detail)
    return right


class ShortenedPairs(Shorten):
    """A shortened response, chosen over its original, for DPO."""

    Settings = ShortenedPairSettings
    columns = _COLUMNS
    settings: ShortenedPairSettings

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        for decision in super().decide(traces):
            if isinstance(decision, Drop):
                yield decision
                continue
            original, shortened = decision.trace.trace, kept_trace(decision)
            before, after = (
                traces.tokens.text(each.thinking + each.attempt) for each in (original.flat, shortened.flat)
            )
            if not decision.pruned:
                yield Drop(decision.trace, "shorten removes nothing from it")
            elif _is_short_of(saved := 1 - after / before, self.settings.min_margin):
                yield Drop(decision.trace, _TOO_CLOSE, text=f"Shortening saves {saved:.1%} of its tokens.")
            else:
                yield Keep(decision.trace, decision.pruned, columns=_columns(shortened, original, saved))


def _columns(chosen: Trace, rejected: Trace, margin: float | None) -> dict[str, Any]:
    asked = len(chosen.prompt)
    turns = {"prompt": chosen.prompt, "chosen": messages_of(chosen)[asked:], "rejected": messages_of(rejected)[asked:]}
    return {**turns, "rejected_id": rejected.id, "score_margin": margin}
