"""s1's selection: well-formed rows that smaller models cannot solve, spread over subjects, the longest favoured."""

import random
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from casekit.benchmarks.questions import BOXED_REQUEST
from casekit.curation.answers import Answered, can_check, check_answers, checking_identity
from casekit.curation.candidates import Candidates
from casekit.curation.decision import Decision
from casekit.curation.filters.balance import value_of
from casekit.curation.filters.base import Filter, FilterContext, Removal, Removals
from casekit.curation.models import ModelSettings
from casekit.curation.strategies.rows import SizeSettings, note_if_few
from casekit.curation.strategy import Strategy
from casekit.data.endings import as_flag
from casekit.data.trace import Trace
from casekit.defects.checks import cut_off
from casekit.engines.base import Failure
from casekit.errors import CasekitError
from casekit.judge.pool import Pool
from casekit.notes import note
from casekit.settings import Settings, as_list, section_or

_FAULTS = {
    "its question has an image": re.compile(
        r"!\[[^\]\n]{0,200}\]\(|<img\b|\[img\b|\\includegraphics|\[figure ?\d+\]|\w\.(?:png|jpe?g|gif|svg)\b",
        re.IGNORECASE,
    ),
    "its question has a drawing": re.compile(r"\[asy\]|\\begin\{(?:tikzpicture|picture|asy)\}"),
    "its question refers to a figure": re.compile(
        r"\b(?:in|see) (?:the )?(?:(?:following|above|adjoining|accompanying) )?(?:figure|diagram|picture)\b"
        r"|\b(?:figure|diagram|picture) (?:below|above|shows)\b|\bfig(?:ure|\.) ?\d|如图",
        re.IGNORECASE,
    ),
}


def _as_items(value: Any) -> Any:
    return [value] if isinstance(value, Mapping) else as_list(value)


class S1Settings(Settings):
    subject: str
    """The column that holds each row's subject, for the diversity stage."""
    solved: Annotated[tuple[str, ...] | None, BeforeValidator(as_list)] = None
    """Columns that say whether a model solved the question. A row is dropped as too easy if any is true."""
    solvers: Annotated[tuple[Annotated[ModelSettings, section_or("model")], ...], BeforeValidator(_as_items)] = ()
    """Models that try each question in turn; a solved row is dropped. Give names, or sections like `curate.grader`."""

    @model_validator(mode="after")
    def _require_difficulty(self) -> Self:
        if self.solved is None and not self.solvers:
            raise ValueError("difficulty needs `solved` columns or `solvers`. To leave that stage out, set solved=[].")
        return self


class S1SelectionSettings(SizeSettings):
    s1: S1Settings | None = None
    """The settings of the `s1` strategy."""


class S1(Strategy[S1SelectionSettings]):
    """s1's quality, difficulty and diversity."""

    name, Settings = "s1", S1SelectionSettings
    for_conversations = "select"

    def __init__(self, settings: S1SelectionSettings) -> None:
        if settings.s1 is None:
            raise ValueError("this strategy needs the keys of curate.s1. `casekit curate --keys` lists them.")
        self.settings, self.stages, self.max_rows = settings, settings.s1, settings.size

    def prepare(self, context: FilterContext) -> Sequence[Filter]:
        context.require_column("s1.subject", self.stages.subject)
        solved = [_NotMarkedSolved(context, self.stages.solved)] if self.stages.solved else []
        return [_WellFormed(), *solved, *(_Unsolved(context, solver) for solver in self.stages.solvers)]

    def decide(self, traces: Candidates) -> Iterator[Decision]:
        """Draw a subject uniformly, then a row of it with weight 2^-rank by the length of its thinking."""
        subjects: dict[str, list[tuple[int, int, str, int]]] = defaultdict(list)
        keys = {ref.index: ref.key for ref in traces.refs}
        for index, trace in traces.unsplit("reading subjects"):
            rank = len(trace.thinking), len(trace.attempt), keys[index], index
            subjects[value_of(trace, self.stages.subject)].append(rank)
        if lacking := len(subjects.get("", ())):
            note("%d rows have no %s, and count as one subject.", lacking, self.stages.subject)

        draw, chosen = random.Random(f"s1 {self.settings.seed}"), set[int]()
        longest_last = [sorted(subjects[subject]) for subject in sorted(subjects)]
        while longest_last and len(chosen) < self.settings.size:
            rows = longest_last[subject := draw.randrange(len(longest_last))]
            # Beyond these the weights are lost in rounding.
            ranks = range(min(len(rows), 64))
            chosen.add(rows.pop(-1 - draw.choices(ranks, [0.5**rank for rank in ranks])[0])[-1])
            if not rows:
                del longest_last[subject]
        note_if_few(len(chosen), self.settings.size)
        return traces.keep_only(chosen)


class _WellFormed(Filter):
    stage = "complete and without figures"
    identity = tuple(pattern.pattern for pattern in _FAULTS.values())

    def removals(self, pool: Pool) -> Removals:
        for index, trace in pool.traces("Checking quality"):
            faults = (
                Removal(reason, found[0]) for reason, each in _FAULTS.items() if (found := each.search(trace.question))
            )
            if removal := Removal(ending.detail) if (ending := cut_off(trace)) else next(faults, None):
                yield index, removal


class _NotMarkedSolved(Filter):
    stage = "not marked as solved"

    def __init__(self, context: FilterContext, columns: Sequence[str]) -> None:
        for column in columns:
            context.require_column("s1.solved", column)
        self.identity = self.columns = columns

    def removals(self, pool: Pool) -> Removals:
        removals = {column: Removal(f"it is solved, says {column}") for column in self.columns}
        unknown = 0
        for index, trace in pool.traces("Reading difficulty"):
            marks = [_says_solved(trace, column) for column in self.columns]
            if True in marks:
                yield index, removals[self.columns[marks.index(True)]]
            else:
                unknown += None in marks
        if unknown:
            note("%d rows lack a value in a column of curate.s1.solved, and count as unsolved.", unknown)


def _says_solved(trace: Trace, column: str) -> bool | None:
    if (value := value_of(trace, column)) and as_flag(value) is None:
        raise CasekitError(
            f"curate.s1.solved: row {trace.id} has {value[:40]!r} in {column!r}. "
            "Name a column of true and false, yes and no, or 1 and 0."
        )
    return as_flag(value)


class _Unsolved(Filter):
    def __init__(self, context: FilterContext, solver: ModelSettings) -> None:
        context.require_gold("s1.solvers")
        self.solver, self.grader = context.model("solver", solver, thinking=None), context.use_grader()
        self.stage = f"not solved by {solver.model}"
        self.identity = [BOXED_REQUEST, checking_identity()]

    def removals(self, pool: Pool) -> Removals:
        # All is solved before any is graded, so that the two models never share the memory.
        deque(self.solver.replies((None, self._prompt(trace)) for _, trace in pool.traces("Solving")), maxlen=0)
        model, counts = self.solver.settings.model, Counter[str]()

        def attempts() -> Iterator[tuple[int, Answered]]:
            for index, trace in pool.traces("Grading"):
                reply = self.solver.stored(prompt) if (prompt := self._prompt(trace)) else None
                if not prompt or isinstance(reply, Failure):
                    counts["ungradable"] += 1
                elif reply and isinstance(attempt := self.solver.write_up(reply), str):
                    yield index, Answered(trace.question, attempt, trace.gold, columns=trace.columns)
                elif reply:
                    counts["cut_off"] += 1

        removal = Removal(f"it is solved by {model}")
        for index, check in check_answers(attempts(), self.grader):
            counts[check.outcome] += 1
            if check.outcome == "right":
                yield index, removal
        if counts["ungradable"]:
            note(
                "On %d rows there is no answer of %s's that can be graded, and they count as unsolved.%s",
                counts["ungradable"],
                model,
                "" if self.grader else " With curate.grader=MODEL, a model compares those that have a gold.",
            )
        if counts["cut_off"]:
            message = "On %d rows %s ran out of tokens, and they count as unsolved. Raise its max_tokens."
            note(message, counts["cut_off"], model)

    def _prompt(self, trace: Trace) -> str | None:
        """Return the solver's prompt, or None where its reply could not be graded."""
        return f"{trace.question}\n\n{BOXED_REQUEST}" if can_check(trace.question, trace.gold, self.grader) else None
