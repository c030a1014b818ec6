"""Which rows of the data may not be shown, as they hold a question of a benchmark that must not be spread."""

import re
from collections.abc import Iterable, Sequence

from casekit.benchmarks.catalog import is_gated
from casekit.evaluate.results import samples_file
from casekit.report.contents import Arm
from casekit.report.rows import DROPPED, Ledger, Row
from casekit.runs.files import read_table


class Gate:
    """What one arm has found out about a row holds for every arm."""

    def __init__(self, arms: Sequence[Arm], ledgers: Iterable[Ledger]) -> None:
        self._questions: set[str] = set()
        for arm in arms:
            for trial in arm.trials:
                if gated := arm.results.get(trial.seed, {}).get("gated"):
                    samples = read_table(samples_file(trial), ["benchmark", "question"]).to_pylist()
                    self._questions |= {_words(each["question"]) for each in samples if each["benchmark"] in gated}
        self._questions.discard("")
        self._ids = {
            name
            for ledger in ledgers
            if (reasons := {reason for _, reason in ledger.reasons if is_gated(reason)})
            for name, (outcome, reason) in ledger.outcomes.items()
            if outcome == DROPPED and reason in reasons
        }

    def learn(self, rows: Iterable[Row]) -> None:
        """A kept row's columns can name its source, which the store does not record of a dropped one."""
        self._ids |= {row.id for row in rows if any(map(is_gated, row.labels))}

    def bars(self, row: Row) -> bool:
        words = _words(f"{row.question or ''} {row.evidence or ''}")
        return row.id in self._ids or any(question in words for question in self._questions)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))
