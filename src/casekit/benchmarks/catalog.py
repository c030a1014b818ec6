"""The benchmarks by name, and loading one from the Hub or a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from casekit.benchmarks.questions import Question, QuestionReader, check_golds
from casekit.data.columns import ColumnMapping
from casekit.data.labelled import is_gated, is_labelled
from casekit.data.rows import Rows, load_rows
from casekit.data.settings import SourceSettings
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.settings import file_in, suggest


@dataclass(frozen=True)
class HubBenchmark:
    path: str
    splits: tuple[str, ...]
    subset: str | None = None


BENCHMARKS = {
    "math500": HubBenchmark("HuggingFaceH4/MATH-500", ("test",)),
    "aime24": HubBenchmark("HuggingFaceH4/aime_2024", ("train",)),
    "aime25": HubBenchmark("yentinglin/aime_2025", ("train",)),
    # Diamond only: s1's training data holds other GPQA questions.
    "gpqa": HubBenchmark("Idavidrein/gpqa", ("train",), "gpqa_diamond"),
    "gsm8k": HubBenchmark("openai/gsm8k", ("test",), "main"),
    # All 1,000 problems are a test set, though this copy divides them.
    "svamp": HubBenchmark("ChilleD/SVAMP", ("test", "train")),
    "aqua": HubBenchmark("deepmind/aqua_rat", ("test",), "raw"),
    "commonsenseqa": HubBenchmark("tau/commonsense_qa", ("validation",)),
}


@dataclass(frozen=True)
class Benchmark:
    name: str
    questions: list[Question]
    gated: bool
    """Its authors ask that its text not be spread."""


def name_files(entries: Sequence[str]) -> dict[str, str | None]:
    """Return each entry's name and file, from NAME, FILE or NAME=FILE. A benchmark on the Hub has no file."""
    named: dict[str, str | None] = {}
    for entry in entries:
        name, file = _name_and_file(entry)
        if file and not Path(file).exists() and "*" not in file:
            hint = "Check the path." if Path(file).suffix else suggest(entry, BENCHMARKS)
            raise CasekitError(f"{file!r} is neither a file nor the name of a benchmark. {hint}")
        if name in named:
            raise CasekitError(f"Two benchmarks are named {name!r}. Give one another name, as NAME=FILE.")
        named[name] = file
    return named


def distinct_entries(entries: Sequence[str]) -> tuple[str, ...]:
    """Return each benchmark once. A local copy stands for the Hub's, and a second file of one name gets a number."""
    files: dict[str, str | None] = {}
    distinct = []
    for entry in entries:
        name, file = _name_and_file(entry)
        if name in files and file in (None, *files.values()):
            continue
        if name in files:
            entry = f"{(name := f'{name}-{len(files) + 1}')}={file}"
        files[name] = file
        distinct.append(entry)
    return tuple(distinct)


def _name_and_file(entry: str) -> tuple[str, str | None]:
    hub_ids = {benchmark.path: name for name, benchmark in BENCHMARKS.items()}
    if entry in BENCHMARKS or entry in hub_ids:
        return hub_ids.get(entry, entry), None
    name, file, _ = file_in(entry)
    return name or Path(file).name.partition(".")[0], str(Path(file).expanduser())


def load_benchmarks(
    entries: Sequence[str], limit: int | None = None, key: str = "evaluate.benchmarks"
) -> list[Benchmark]:
    """Load the benchmarks that the recipe names under `key`."""
    return [_load(name, file, limit, key) for name, file in name_files(entries).items()]


def _load(name: str, file: str | None, limit: int | None, key: str, whole: bool = False) -> Benchmark:
    first = None if whole else limit
    tables = [load_rows(SourceSettings(path=file, limit=first))] if file else _from_hub(name, first, key)
    questions: dict[str, Question] = {}
    repeats, gated = list[str](), is_gated(name)
    for rows in tables:
        mapping = ColumnMapping(rows, file or name, {}, key="", needs="a `question` and an `answer` column")
        reader = QuestionReader(mapping)
        if file and not whole:
            mapping.announce(reader.columns)
        for index, row in enumerate(rows):
            if len(questions) == limit:
                break
            try:
                question = reader.read(row)
            except CasekitError as error:
                raise CasekitError(f"{rows.where(index)}: {error}") from None
            gated = gated or is_labelled(row)
            earlier = questions.setdefault(question.id, question)
            if earlier.gold != question.gold:
                raise CasekitError(
                    f"{rows.where(index)}: an earlier row has this question with another answer. Fix one."
                )
            if earlier is not question:
                repeats.append(rows.where(index))
    if repeats and first:
        return _load(name, file, limit, key, whole=True)
    if repeats:
        others = f" So do {len(repeats) - 1} later rows." * (len(repeats) > 1)
        note("%s repeats an earlier question, which is asked once.%s", repeats[0], others)
    check_golds(questions.values(), file or name)
    return Benchmark(name, list(questions.values()), gated)


def _from_hub(name: str, limit: int | None, key: str) -> list[Rows]:
    hub = BENCHMARKS[name]
    try:
        return [load_rows(SourceSettings(path=hub.path, name=hub.subset, split=s, limit=limit)) for s in hub.splits]
    except CasekitError as error:
        raise CasekitError(
            f"Cannot load the benchmark {name}: {error}\n"
            f"To use a local copy, write {key}={name}=FILE. A recipe that need not evaluate can set evaluate=null"
        ) from error
