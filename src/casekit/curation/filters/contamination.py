"""Removes rows that ask a benchmark's question."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator

from casekit.benchmarks import overlap
from casekit.benchmarks.catalog import Benchmark, distinct_entries, load_benchmarks
from casekit.curation.filters.base import Filter, Removal, Removals
from casekit.data.trace import Trace
from casekit.errors import CasekitError
from casekit.judge.pool import Pool
from casekit.runs.records import NOT_FROM_A_BENCHMARK
from casekit.settings import Settings, as_entries, section_or

_RULES: dict[str, tuple[type[overlap.Copies | overlap.SharedWords], str]] = {
    "copies": (overlap.Copies, "copies a question of"),
    "s1": (overlap.SharedWords, "shares eight words with a question of"),
}


class DecontaminateSettings(Settings):
    benchmarks: Annotated[tuple[str, ...], BeforeValidator(as_entries)] = ()
    """Benchmark names, files or NAME=FILE, besides those that the recipe evaluates on."""
    rule: Literal["copies", "s1"] = "copies"
    """`copies` removes copies and near copies of a question. `s1` removes rows that share any 8-gram with one."""

    def including(self, entries: Sequence[str]) -> Self:
        return self.model_copy(update={"benchmarks": distinct_entries([*self.benchmarks, *entries])})

    def finder(self) -> overlap.BenchmarkFinder:
        benchmarks = load_benchmarks(self.benchmarks, key="curate.decontaminate")
        return overlap.BenchmarkFinder(benchmarks, _RULES[self.rule][0])


def _auto_or_section(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if value == "auto" else validate(value)


Decontamination = Annotated[
    DecontaminateSettings | Literal["auto"] | None, section_or("benchmarks"), WrapValidator(_auto_or_section)
]


class Decontaminate(Filter):
    stage = NOT_FROM_A_BENCHMARK
    remedy = "To train on the benchmark's questions all the same, set curate.decontaminate=false."

    def __init__(self, settings: DecontaminateSettings) -> None:
        if not settings.benchmarks:
            raise CasekitError(
                "curate.decontaminate has no benchmarks, as the recipe evaluates on none. "
                "Name them, as in curate.decontaminate=math500,aime24"
            )
        self.finder, self.words = settings.finder(), _RULES[settings.rule][1]
        self.identity = self.finder.identity

    def removals(self, pool: Pool) -> Removals:
        self.metrics = {"gated_reasons": [f"{self.words} {each.name}" for each in self.finder.benchmarks if each.gated]}
        return ((index, removal) for index, removal in pool.map(self.removal, "Decontaminating") if removal)

    def removal(self, trace: Trace) -> Removal | None:
        for benchmark, match in self.finder.matches(trace.flat.question):
            return Removal(f"{self.words} {benchmark.name}", _evidence(benchmark, match))
        return None


def _evidence(benchmark: Benchmark, match: overlap.Match) -> str:
    found = f"{match.fraction:.0%} of {benchmark.name}'s question {match.question.id}"
    if benchmark.gated:
        return f"Matches {found}. The benchmark is gated, so the text is withheld."
    return f"{match.passage}\n\nmatches {found}:\n\n{overlap.stem(match.question)}"
