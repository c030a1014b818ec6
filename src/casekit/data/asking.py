"""A row's whole question, where its source has the story or the options in columns of their own."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from casekit.data.cells import parse_list
from casekit.data.columns import ColumnMapping
from casekit.data.fields import value_at
from casekit.data.options import OptionColumns, gold_letter, with_options
from casekit.errors import CasekitError


class Asking:
    def __init__(self, mapping: ColumnMapping, read: Iterable[str | None]) -> None:
        """`read` are the columns that hold other fields."""
        taken = {each for name in read if name for each in (name, name.partition(".")[0]) if each != "doc"}
        # SVAMP has the story in one column and what it asks in another.
        self.story = next((name for name in mapping.called(["body"]) if name not in taken), None)
        self.options = OptionColumns.of(mapping.sample[0], taken)

    def with_story(self, question: str, row: Mapping[str, Any]) -> str:
        story = row[self.story].strip() if self.story and isinstance(parse_list(row[self.story]), str) else ""
        if " ".join(story.split()) in " ".join(question.split()):
            return question
        return f"{story if story[-1] in '.!?,。！？，' else story + '.'} {question}"

    def whole(self, question: str, row: Mapping[str, Any], gold: str | None) -> str:
        """Return the question with its story and its options."""
        question = self.with_story(question, row)
        with suppress(CasekitError):
            if options := self.options.read(row, gold or ""):
                listed = self.options.listed and parse_list(value_at(row, self.options.listed))
                # Any but a plain list may be a server's options or replies, unless the answer is one of them.
                if (isinstance(listed, list) and all(isinstance(each, str) for each in listed)) or gold_letter(
                    gold or "", options
                ):
                    return with_options(question, options)
        return question
