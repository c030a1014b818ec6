"""One reading of a trace's thinking, which every shortening strategy works from."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

from casekit.curation.answers import ASKS_FOR_PROOF
from casekit.curation.episodes.answer import answer_steps, final_answer, stating_steps
from casekit.curation.episodes.cues import SECOND_THOUGHTS, Cues
from casekit.curation.episodes.dependencies import find_origins, find_series, find_strays, find_suppliers
from casekit.curation.episodes.facts import Facts, read_facts
from casekit.data.scored import ScoredTrace

# A write-up that takes fewer facts than this from the thinking does not show where the working is.
_ENOUGH_FACTS = 10
# With less of the write-up's working behind it, an answer is a guess. With most of it, a proof can be complete.
_SOME_WORKING, _MOST_WORKING = 0.3, 0.75
# Pruning spares a step that introduced this fraction of what a later one takes over.
_MAIN_ORIGIN = 0.3


class Outline:
    """What the text alone tells about the steps. Each part is worked out when it is first asked for."""

    def __init__(self, question: str, steps: Sequence[str], write_up: str = "") -> None:
        self.question, self.steps, self.write_up = question, steps, write_up
        self.cues = list(map(Cues, steps))
        self._given = read_facts(question)

    @classmethod
    def of_thinking(cls, trace: ScoredTrace) -> Self:
        return cls(trace.question, trace.steps[: trace.thinking_steps], trace.trace.attempt)

    @cached_property
    def facts(self) -> list[Facts]:
        return list(map(read_facts, self.steps))

    @cached_property
    def origins(self) -> list[dict[int, float]]:
        """For each step, the fraction of what it takes over that each earlier step introduced."""
        return find_origins(self._given, self.facts)

    @cached_property
    def later_items(self) -> dict[int, int]:
        """For each step that goes on with a series, as "Case 2:" does, the item before it."""
        return find_series(self.cues)

    @cached_property
    def needs(self) -> list[set[int]]:
        """For each step, the earlier ones without which it cannot be read, wherever they stand."""
        needs = find_suppliers(self._given, self.facts)
        for step, earlier in self.later_items.items():
            needs[step].add(earlier)
        latest: dict[str | None, int] = {}
        for step in range(self.solved + 1, len(self.steps)):
            # "Both methods agree" needs a second method, or failing that a check.
            if not self.cues[step].compares_methods:
                latest[self.cues[step].opening] = step
            elif method := latest.get("alternative", latest.get("check")):
                needs[step].add(method)
        return needs

    @cached_property
    def states_answer(self) -> set[int]:
        """The steps that give the final answer as a result. A proof has none."""
        if ASKS_FOR_PROOF.search(self.question):
            return set()
        return set(stating_steps(self.question, self.steps, final_answer(self.steps, self.write_up)))

    @cached_property
    def written_up(self) -> list[float]:
        """Of the mathematics that the write-up takes from the thinking, the fraction that each step introduces."""
        write_up = read_facts(self.write_up)
        unclaimed = (write_up.formulas | write_up.numbers) - self._given.content
        counts = []
        for mentioned in self.facts:
            introduced = unclaimed & (mentioned.formulas | mentioned.numbers)
            counts.append(len(introduced))
            unclaimed -= introduced
        total = sum(counts)
        return [count / total if total >= _ENOUGH_FACTS else 0.0 for count in counts]

    @cached_property
    def solved(self) -> int:
        """The first step to give the answer with working behind it, or the last step if that cannot be told."""
        last, stating = len(self.steps) - 1, sorted(self.states_answer)
        if stating and stating[0] in self.later_items.values():
            # The result of one case among several is not the answer until a later step concludes so.
            stating = [step for step in stating[1:] if self.cues[step].concludes]
        covered = list(accumulate(self.written_up))
        if early := [step for step in stating if step < last]:
            return next((step for step in early if covered[step] >= _SOME_WORKING * covered[-1]), last)
        return next((step for step in range(last) if self._completes_proof(step, covered)), last)

    @cached_property
    def ending(self) -> set[int]:
        """The steps that give the final answer: the last, the last to call it the answer, and any that are graded."""
        claims = [step for step in sorted(self.states_answer) if self.cues[step].mentions_answer]
        return {*claims[-1:], *self.graded, len(self.steps) - 1}

    @cached_property
    def graded(self) -> set[int]:
        """The steps from which the grader reads the answer, as it does where no write-up follows."""
        return set() if self.write_up.strip() else answer_steps(self.question, self.steps, range(len(self.steps)))

    def episodes(self) -> list[range]:
        """Divide the steps wherever one opens with a check, a doubt, an alternative or another turn of thought."""
        starts = [step for step, cue in enumerate(self.cues) if step == 0 or cue.opening in SECOND_THOUGHTS]
        return [range(start, end) for start, end in pairwise([*starts, len(self.steps)])]

    def dangling(self, removed: Collection[int]) -> list[int]:
        """List the kept steps that probably refer to something which only removed steps gave."""
        return [step for step, used in enumerate(self._uses) if step not in removed and not used.isdisjoint(removed)]

    def used_later(self, removed: Collection[int]) -> set[int]:
        """Find the steps of `removed` that must stay for no kept step to dangle."""
        gone = set(removed)
        for step in reversed(range(len(self.steps))):
            if step not in gone:
                gone -= self._uses[step]
        return set(removed) - gone

    @cached_property
    def _uses(self) -> list[set[int]]:
        """For each step, the earlier ones that pruning must leave. Unlike an episode, a lone step has no safe edges."""
        firsts: dict[str, int] = {}
        original = [firsts.setdefault(text.strip(), step) for step, text in enumerate(self.steps)]
        strays = find_strays(self._given, self.facts)
        uses, before = [], 0
        for step, cue in enumerate(self.cues):
            used = {original[source] for source in self.needs[step]}
            used.update(source for source, fraction in self.origins[step].items() if fraction >= _MAIN_ORIGIN)
            if step and (cue.leans or cue.points_back or self.cues[step - 1].announces == "work"):
                used.add(before)
            uses.append(used)
            # "This" and "so" reach past a stray step or a copy, to the work before it.
            if not strays[step] and original[step] == step:
                before = step
        return uses

    def _completes_proof(self, step: int, covered: Sequence[float]) -> bool:
        """Whether second thoughts follow most of the write-up's working, which is all that marks a proof's end."""
        cue = self.cues[step]
        # Without a write-up to go by, only a conclusion in the second half is trusted.
        complete = covered[step] >= _MOST_WORKING if covered[-1] else step >= len(covered) / 2 and cue.concludes
        following = self.cues[step + 1].opening
        return complete and (following == "check" or (following == "alternative" and cue.concludes))
