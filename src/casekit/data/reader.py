"""Turning a table's rows into traces, for curation and for the evaluation of responses made elsewhere."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import Any

from casekit.data.asking import Asking
from casekit.data.building import build_conversation, build_trace, finish_of, is_bare_reply, response_of
from casekit.data.cells import parse_list
from casekit.data.columns import SAMPLE_ROWS, ColumnMapping, plain_name
from casekit.data.conversation import is_conversation, looks_templated, roles_of
from casekit.data.delimiters import Response, prompt_opened_thinking, split_response, split_verbatim, unknown_markup
from casekit.data.endings import as_flag, is_opened
from casekit.data.fields import Columns, is_content_parts, value_at
from casekit.data.gathering import Gathered, conversation_of
from casekit.data.rows import Row
from casekit.data.trace import Trace
from casekit.data.trace_columns import SAMPLE_LISTS, lacks_write_up, refuse_unread_thinking, trace_columns
from casekit.data.turns import read_turns
from casekit.errors import CasekitError
from casekit.notes import note

# Lists that describe the question, however many items they have.
_OF_THE_QUESTION = ("choices", "options", "tags")
_ENDS_IN_A_BOX = re.compile(r"\\boxed\{.*\}[\s$.*\\\])]*\Z")
THINKING_ONLY = "thinking_only"
"""The column by which a curated set remembers that a row never had a write-up."""
_SPREAD = 1000
_LONG_RESPONSE = 1000


def spread(length: int) -> range | list[int]:
    """Return the indices of a sample of a whole source, whose end may be unlike its start."""
    return range(length) if length <= _SPREAD else sorted(random.Random(0).sample(range(length), _SPREAD))


def is_many(count: int, total: int, fraction: float = 0.05) -> bool:
    """Whether so many rows are reason to stop. One or two are not, unless none is allowed."""
    return count > fraction * total and (count > 2 or not fraction)


def refuse_unknown_template(mapping: ColumnMapping, columns: Columns) -> None:
    """Refuse questions that would be put in a chat template a second time, unless their column was named."""
    name = columns.get("question", "")
    if "question" not in mapping.given and 2 * sum(map(looks_templated, mapping.values(name))) > len(mapping.sample):
        raise CasekitError(
            f"In {mapping.source}, the questions seem to be in a chat template that casekit cannot take apart, and "
            "would be templated a second time. Give the user's text alone, or read them as they are with "
            f"{mapping.key}.question={name}."
        )


class TraceReader:
    """Reads the rows of one source. A row that lists several responses holds several samples of its question."""

    def __init__(self, mapping: ColumnMapping, *, numeric_responses: bool = False) -> None:
        self.mapping, self.formats = mapping, mapping.formats
        self.columns = trace_columns(mapping, numeric_responses=numeric_responses)
        """The column that each field is read from."""
        refuse_unread_thinking(mapping, self.columns)
        self.asking = Asking(mapping, self.columns.values())
        self.thinking_only = lacks_write_up(mapping, self.columns)
        self.listed = self._listed_column()
        """The column that lists a row's responses, if there is one."""
        self.per_sample = self._per_sample_columns()
        """The columns with an item for each of those, such as `finish_reasons`."""
        self.first_responses = list(self.responses(mapping.sample))

    def samples(self, row: Row) -> list[Row]:
        """Return a row for each of the row's responses, with nested fields under their dotted names."""
        row = row | {name: value_at(row, name) for name in self.columns.values()}
        if not self.listed or (responses := self._responses(row[self.listed])) is None:
            return [row]
        lists = {name: items for name in self.per_sample if _has_length(items := parse_list(row[name]), len(responses))}
        lists[self.listed] = responses
        blank = dict.fromkeys(self.per_sample)
        return [row | blank | {name: items[at] for name, items in lists.items()} for at in range(len(responses))]

    def is_opened(self, sample: Row, opened: bool, guessed: bool = True) -> bool:
        return opened and is_opened(opened, guessed, finish_of(sample, self.columns))

    def trace(self, name: str, sample: Row, others: dict[str, Any], *, opened: bool) -> Trace:
        trace = build_trace(name, sample, self.columns, others, opened=opened, formats=self.formats)
        trace = self.asking.completed(trace, sample, self.columns)
        is_only = self.thinking_only or as_flag(sample.get(THINKING_ONLY))
        return replace(trace, thinking_only=True) if is_only and not trace.attempt else trace

    def conversation(self, name: str, sample: Row, others: dict[str, Any], items: Gathered, *, opened: bool) -> Trace:
        trace = build_conversation(name, sample, self.columns, others, items, opened=opened, formats=self.formats)
        return self.asking.completed(trace, sample, self.columns) if items.is_asked_in_text else trace

    def guess_for_conversations(self, remedy: str) -> bool:
        """Guess whether the prompt opened their thinking, as they often come from a model of their own."""
        first = self._bare_replies(sample for row in self.mapping.sample for sample in self.samples(row))
        spread = first if len(self.mapping.rows) <= SAMPLE_ROWS else self._bare_replies(self.spread_samples)
        # The first rows decide, as they are the same under any limit. In a pile, the conversations may all come later.
        opened = prompt_opened_thinking(first[1] or spread[1], of_one_model=False)
        self.check_guess(opened, remedy, spread)
        return opened

    def _bare_replies(self, rows: Iterable[Row]) -> tuple[list[Row], list[Response]]:
        """Return the conversations that end in a bare reply, and those replies."""
        samples, replies = [], []
        for row in rows:
            with suppress(CasekitError):
                gathered = conversation_of(row, self.columns)
                if gathered and (turns := read_turns(gathered.items, self.formats)) and is_bare_reply(turns[-1]):
                    samples.append(row)
                    replies.append(split_verbatim(turns[-1].message["content"] or "", formats=self.formats))
        return samples, replies

    def responses(self, rows: Iterable[Row]) -> Iterator[Response]:
        """Split each response as if no prompt had opened its thinking."""
        return (self._unopened(sample) for row in rows for sample in self.samples(row))

    def _unopened(self, sample: Row) -> Response:
        return split_response(response_of(sample, self.columns), formats=self.formats)

    def announce(self, opened: bool, also: Iterable[tuple[str, str]] = ()) -> None:
        """Log how the source is read, and warn of unread columns and of tags that no format explains."""
        notes = [f"Each item of {self.listed!r} is one sample."] * bool(self.listed)
        notes += ["A response without tags is read as thinking that never ended."] * opened
        stories = [
            ("question", name) for name in (self.asking.passage, self.asking.story) if name in self.asking.columns
        ]
        self.mapping.announce([*stories, *self.columns.items(), *also], " ".join(notes))
        if self.thinking_only:
            self._warn(
                f"it has a thinking and no write-up. If a column holds one, set {self.mapping.key}.attempt=NAME."
            )
        # A known tag that is left over is a defect of the row, which no setting would mend.
        responses, known = self.first_responses, {tag for each in self.formats for tag in each.tags}
        if tags := [tag for tag in unknown_markup(responses) if tag not in known]:
            section = self.mapping.key.partition(".")[0]
            self._warn(
                f"{len(tags)} of the first {len(responses)} responses hold markup such as {tags[0]!r}, which is read "
                f"as text. If it delimits the thinking, set {section}.delimiters=OPEN,CLOSE."
            )

    def check_guess(self, opened: bool, remedy: str, split: tuple[list[Row], list[Response]] | None = None) -> None:
        """Refuse a guess that the prompt opened the thinking, or that it did not, if many responses speak against it.

        A limit that cut one thinking off would have cut off longer responses too, and seldom falls just after a box.
        """
        samples, responses = split or self._spread_responses()
        closed = [len(each.thinking) + len(each.attempt) for each in responses if each.unopened]
        # A finish reason settles a row, whatever the guess.
        responses = [each for each, row in zip(responses, samples, strict=True) if not finish_of(row, self.columns)]
        untagged = [each.attempt for each in responses if not each.format and each.attempt.strip()]
        if closed and (opened or is_many(len(closed), len(samples))):
            usual = median(closed)
            whole = sum(len(text) < usual or bool(_ENDS_IN_A_BOX.search(text[-200:])) for text in untagged)
            if is_many(against := whole if opened else len(untagged) - whole, len(samples)):
                raise CasekitError(
                    f"In {self.mapping.source}, {len(closed):,} of {len(samples):,} responses close a thinking that "
                    f"the prompt opened, and {len(untagged):,} have no tags. Those may be thinking that was cut off, "
                    f"or solutions without thinking; {against:,} look {'whole' if opened else 'cut off'}. {remedy}"
                )
        if count := _count_long_untagged(responses):
            self._warn(
                f"{count} of {len(samples)} responses are long and have no tags, while others finish a "
                f"thinking. They are read as {'thinking that never ended' if opened else 'write-ups'}. {remedy}"
            )

    @cached_property
    def spread_samples(self) -> list[Row]:
        """Samples from all over the source."""
        rows, count = self.mapping.sample, len(self.mapping.rows)
        if count > SAMPLE_ROWS:
            rows = [row for row in self.mapping.rows.scan(spread(count)) if isinstance(row, dict)]
        return [sample for row in rows for sample in self.samples(row)]

    def _spread_responses(self) -> tuple[list[Row], list[Response]]:
        samples = self.spread_samples
        if len(self.mapping.rows) <= SAMPLE_ROWS:
            return samples, self.first_responses
        return samples, list(map(self._unopened, samples))

    def _warn(self, message: str) -> None:
        note("%s: %s", self.mapping.source, message.rstrip())

    def _listed_column(self) -> str | None:
        name = self.columns.get("attempt") or self.columns.get("response")
        if not name or (plain_name(name) in ("solution", "answer") and name not in self.mapping.given.values()):
            return None
        # One response may itself be a list in JSON, so a CSV cell is parsed only under a name that promises a list.
        self._parses_text = plain_name(name) in SAMPLE_LISTS
        lists = [self._responses(value) for value in self.mapping.values(name)]
        return name if 2 * sum(items is not None for items in lists) >= len(lists) > 0 else None

    def _responses(self, value: Any) -> list[Any] | None:
        value = parse_list(value) if self._parses_text else value
        # lm-eval lists the samples of each request, of which there is one.
        if _has_length(value, 1) and isinstance(value[0], list) and not is_conversation(value[0]):
            value = value[0]
        if not isinstance(value, list) or is_content_parts(value) or any(type(item) in (int, float) for item in value):
            return None
        return None if is_conversation(value) and set(roles_of(value)) != {"assistant"} else value or [None]

    def _per_sample_columns(self) -> list[str]:
        if not (listed := self.listed):
            return []
        rows = [(row, len(items)) for row in self.mapping.sample if (items := self._responses(value_at(row, listed)))]
        is_several = any(count > 1 for _, count in rows)
        shared = {name for field, name in self.columns.items() if field != "thinking"}

        def follows_responses(name: str) -> bool:
            lists = [(parse_list(row[name]), count) for row, count in rows if row[name] is not None]
            return bool(lists) and all(
                _has_length(items, count) and not is_conversation(items) for items, count in lists
            )

        names = (name for name in self.mapping.names if name not in shared and plain_name(name) not in _OF_THE_QUESTION)
        return [
            name for name in names if (is_several or plain_name(listed) in SAMPLE_LISTS) and follows_responses(name)
        ]


def _count_long_untagged(responses: Sequence[Response]) -> int:
    """Count the responses that may be cut-off thinking: long and without tags, where others finish a thinking."""
    if not any(response.thinking and response.finished for response in responses):
        return 0
    long = (each.attempt for each in responses if not each.format and len(each.attempt) > _LONG_RESPONSE)
    return sum(not text.rstrip().endswith("</answer>") for text in long)


def _has_length(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length
