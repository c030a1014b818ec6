"""The sample of traces that the page embeds, and the data that its script shows them from."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

from casekit.data.formats import FORMATS
from casekit.data.turn_steps import InContext, context_of
from casekit.report.maths import Formulas
from casekit.report.review import review_queue
from casekit.report.rows import CHANGED, DROPPED, RowOutcomes, RowView, StepView, drawn

_MAX_REASONS = 8


@dataclass(frozen=True)
class TraceSample:
    """The embedded rows of one arm."""

    name: str
    rows: Sequence[RowView]
    totals: Mapping[str, int]
    """The arm's rows, by outcome."""
    thresholds: Mapping[str, float]
    random_rows: Collection[str]
    """Those of the rows that are a random sample of the pool, and were judged in full."""
    is_control: bool = False

    @property
    def shown(self) -> Counter[str]:
        return Counter(row.outcome for row in self.rows)


def choose(row_outcomes: RowOutcomes, size: int, with_text: Collection[str], first: Sequence[str]) -> list[str]:
    """Choose `first`, then equally many rows of each outcome and reason at random, so that rare ones are seen.

    Dropped rows that are not in `with_text` have nothing to read, and get only the room that is left.
    """
    reasons = Counter(reason for outcome, reason in row_outcomes.outcomes.values() if outcome == DROPPED)
    common = dict(reasons.most_common(_MAX_REASONS))
    readable: dict[object, list[str]] = {}
    bare: dict[object, list[str]] = {}
    for name in drawn(row_outcomes.outcomes):
        outcome, reason = row_outcomes.outcomes[name]
        groups = bare if outcome == DROPPED and name not in with_text else readable
        groups.setdefault((outcome, reason if reason in common else None), []).append(name)
    in_turn = chain.from_iterable(chain(*zip_longest(*groups.values())) for groups in (readable, bare))
    return list(islice(dict.fromkeys(name for name in chain(first, in_turn) if name is not None), size))


def page_data(samples: Sequence[TraceSample], withheld: Collection[str]) -> dict[str, Any]:
    """Build the data of the page's script. Each text and formula is held once, as arms show the same rows."""
    formulas = Formulas()
    numbers: dict[str, int] = {}

    def number(text: str | None) -> int | None:
        return None if text is None else numbers.setdefault(text, len(numbers))

    def step(each: StepView, aspects: Sequence[str]) -> dict[str, Any]:
        # Cut off, not rounded, so that a score just under its threshold is not shown as reaching it.
        scores = [None if (score := each.scores.get(a)) is None else int(1000 * score + 1e-9) / 1000 for a in aspects]
        optional = {
            "scores": scores if each.scores else None,
            "action": each.action,
            "notes": each.notes,
            "heading": each.heading,
            "role": each.role,
            "uncounted": not each.counted,
            "episode": None if each.episode is None else [each.episode, each.kind],
        }
        return {"text": number(each.text), **{key: value for key, value in optional.items() if value}}

    def row(each: RowView, aspects: Sequence[str]) -> dict[str, Any]:
        plain = {"id": each.id, "outcome": each.outcome, "reason": each.reason}
        if each.id in withheld:
            return {**plain, "withheld": True, "steps": []}
        question, gold = (each.trace.question, each.trace.trace.gold) if each.trace else (None, None)
        texts: dict[str, Any] = {"question": number(question), "gold": number(gold), "evidence": number(each.evidence)}
        key = each.trace.key if each.trace else None
        if each.trace and isinstance(question, InContext):
            # A download of marks must give the judge all that it read.
            texts["contexts"] = [number(context_of(text)) for text in (question, *each.trace.steps)]
        return {**plain, **texts, "key": key, "steps": [step(one, aspects) for one in each.steps]}

    arms = []
    for sample in samples:
        aspects = list(dict.fromkeys(a for each in sample.rows for one in each.steps for a in one.scores))
        rows = [row(each, aspects) for each in sample.rows]
        open_rows = [each for each in sample.rows if each.id not in withheld]
        queue = list(map(vars, review_queue(open_rows, sample.random_rows, sample.thresholds)))
        arms.append(
            {"name": sample.name, "aspects": aspects, "thresholds": sample.thresholds, "rows": rows, "queue": queue}
        )
    texts = [formulas.parts(text) for text in numbers]
    curated = (
        place
        for place, sample in enumerate(samples)
        if (sample.thresholds or CHANGED in sample.totals) and not sample.is_control
    )
    first = next(curated, 0)
    return {
        "arms": arms,
        "first": first,
        "think": [FORMATS["think"].open, FORMATS["think"].close],
        "texts": texts,
        "latex": formulas.sources,
        "mathml": formulas.trees,
    }
