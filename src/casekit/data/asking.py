"""A row's whole question, where its source has the story or the options in columns of their own."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from casekit.data.cells import parse_list
from casekit.data.columns import ColumnMapping
from casekit.data.fields import Columns, as_label
from casekit.data.options import OptionColumns, with_options
from casekit.data.trace import Trace
from casekit.data.trace_columns import is_curated
from casekit.errors import CasekitError

_LABEL = 60
"""A `context` that is never longer names a topic."""


class Asking:
    def __init__(self, mapping: ColumnMapping, read: Iterable[str | None]) -> None:
        """`read` are the columns that hold other fields."""
        taken = {each for name in read if name for each in (name, name.partition(".")[0]) if each != "doc"}
        # SVAMP has the story in one column and what it asks in another.
        self.story = next((name for name in mapping.called(["body"]) if name not in taken), None)
        # Dolly and BoolQ ask of a passage. A question whose column was named is read without one.
        passages = [] if "question" in mapping.given else mapping.called(["context", "passage"])
        self.passage = next((name for name in passages if name not in taken and _is_prose(mapping.values(name))), None)
        self.options = OptionColumns.of(mapping.sample[0], taken)
        found = [self.passage, self.story, *self.options.names, *mapping.called(["arguments"])]
        self.columns = [] if is_curated(mapping.names) else [name for name in found if name]
        """Those that may add to a trace's question. A curated set's questions are whole already."""

    def with_story(self, question: str, row: Mapping[str, Any]) -> str:
        if story := _unsaid(row, self.story, question):
            question = f"{story if story[-1] in '.!?,。！？，' else story + '.'} {question}"
        return f"{passage}\n\n{question}" if (passage := _unsaid(row, self.passage, question)) else question

    def whole(self, question: str, row: Mapping[str, Any], gold: str | None) -> str:
        """Return the question with its story and its options."""
        question = self.with_story(question, row)
        with suppress(CasekitError):
            if options := self.options.read(row, gold or ""):
                return with_options(question, options)
        return question

    def completed(self, trace: Trace, row: Mapping[str, Any], columns: Columns) -> Trace:
        """Make a trace's question whole. One that came as a turn or a prompt is all that the model was sent."""
        cell = row.get(columns.get("question", ""))
        is_plain = trace.question == cell or ("input" in columns and trace.question.startswith(str(cell)))
        question = self.whole(trace.question, row, trace.gold) if is_plain and self.columns else trace.question
        if question == trace.question:
            return trace
        turns = list(trace.turns)
        if (at := next((at for at, turn in enumerate(turns) if turn.role == "user"), None)) is not None:
            turns[at] = replace(turns[at], message=turns[at].message | {"content": question}, text=question)
        return replace(trace, question=question, turns=tuple(turns))


def _unsaid(row: Mapping[str, Any], column: str | None, question: str) -> str:
    value = row[column] if column else None
    # A request to an API has a `body` too.
    text = "" if isinstance(parse_list(value), Mapping) else (as_label(value) or "").strip()
    return "" if " ".join(text.split()) in " ".join(question.split()) else text


def _is_prose(values: Sequence[Any]) -> bool:
    return all(isinstance(parse_list(each), str) for each in values) and any(len(each) > _LABEL for each in values)
