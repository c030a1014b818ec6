"""Reading the questions of a source. Any responses that it has are left behind."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from casekit.benchmarks.questions import QuestionReader, is_gpqa
from casekit.curation.output import step_columns
from casekit.data.asking import Asking
from casekit.data.building import build_trace
from casekit.data.cells import parse_list
from casekit.data.columns import KNOWN_NAMES, ColumnMapping, plain_name
from casekit.data.conversation import is_conversation
from casekit.data.endings import finish_reason
from casekit.data.fields import Columns, as_label, refuse_media, value_at
from casekit.data.mixture import sources_of
from casekit.data.reader import THINKING_ONLY, refuse_unknown_template
from casekit.data.settings import DataSettings, TraceField
from casekit.data.trace import BadRow, Trace
from casekit.data.trace_columns import SAMPLE_LISTS, TOOL_OUTPUTS, trace_columns
from casekit.data.turns import is_one_exchange
from casekit.data.values import conform
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.runs.keys import fingerprint

_ASKED = ("id", "question", "input", "system", "gold", "history")
_ANSWERED: tuple[TraceField, ...] = ("thinking", "attempt", "response", "steps", "messages")
_NAMES_A_RESULT = re.compile(
    r"(?!difficulty|reward_model)(?:\w*_)?(?:correct|correctness|scores?|rewards?|verdict|grade|passed|verified)(?:_\w*)?"
    r"|raw|(?!reward)(?:\w*_)?(?:model|teacher|generator|tokens)|(?:model|teacher|response|pred|predicted)_\w*|pred\w*"
)
"""Beside a response, such a column describes it, and would be false of a new one."""


class Questions:
    """For each row, a `Trace` that has no response yet, or a `BadRow`."""

    def __init__(self, settings: DataSettings) -> None:
        if sources_of(settings):
            raise CasekitError("`generate` reads one source. Set data.path, which may be a folder or a glob.")
        mapping = ColumnMapping.of(settings)
        self.settings, self._rows = settings, mapping.rows
        self._count = min(len(self._rows), settings.limit or len(self._rows))
        found = trace_columns(mapping, answered=False)
        self._columns = _columns(mapping, found)
        self._asking = Asking(mapping, [*self._columns.values(), *settings.columns.values()])
        self._benchmark = QuestionReader(mapping) if is_gpqa(mapping) else None
        refuse_unknown_template(mapping, self._columns)
        if "tools" in found:
            raise CasekitError(
                f"{found['tools']!r} gives these questions tools, and `generate` cannot run any. To have the teacher "
                "answer without them, set data.columns.tools=null."
            )
        mapping.announce(self._columns.items())
        answered = {
            *SAMPLE_LISTS,
            *TOOL_OUTPUTS,
            THINKING_ONLY,
            *(name for field in _ANSWERED for name in KNOWN_NAMES[field]),
        }
        left = {
            *found.values(),
            *mapping.called(answered),
            *settings.columns.values(),
            *step_columns(self._rows.schema),
        }
        results = [name for name in mapping.names if name not in left and _NAMES_A_RESULT.fullmatch(plain_name(name))]
        if results and mapping.called(answered):
            note("These columns seem to describe the source's responses, and are left behind: %s.", ", ".join(results))
            left |= set(results)
        # That an earlier response was cut off says nothing of the new ones.
        others = (each for each in self._rows.schema if not finish_reason({each.name: "length"}, ()))
        others = (each for each in others if not finish_reason({each.name: True}, ()))
        self.columns_schema = pa.schema(each for each in others if each.name not in left)
        self.version = fingerprint([self._rows.version, self._count, self._columns, *self._asking.columns])

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Trace | BadRow]:
        for index, row in enumerate(self._rows.scan(range(self._count))):
            if isinstance(row, CasekitError):
                yield BadRow(str(index), str(row))
                continue
            name = ("id" in self._columns and as_label(value_at(row, self._columns["id"]))) or str(index)
            others = {each.name: conform(row[each.name], each.type) for each in self.columns_schema}
            try:
                nested = {column: value_at(row, column) for column in self._columns.values()}
                given = {field: column for field, column in self._columns.items() if nested[column] not in (None, [])}
                trace = build_trace(name, row | nested, given, others, opened=False, formats=())
                refuse_media(row, trace)
                if self._benchmark and (asked := self._benchmark.read(row)):
                    trace = replace(trace, question=asked.text, gold=asked.gold)
            except CasekitError as error:
                yield BadRow(name, f"{self._rows.where(index)}: {error}")
            else:
                trace = self._asking.completed(trace, row | nested, given)
                yield replace(trace, thinking="", attempt="", finish_reason=None)


def _columns(mapping: ColumnMapping, found: Columns) -> Columns:
    """Choose the prompt's columns as for traces. Beside a question, messages count if they are that one exchange."""
    chats = map(parse_list, mapping.values(found.get("messages", "")))
    is_prompt = "question" not in mapping.given and all(is_conversation(c) and is_one_exchange(c) for c in chats)
    is_apart = "question" in found and (found.keys() & {"attempt", "response"} or not is_prompt)
    return {field: name for field, name in found.items() if field in _ASKED or (field == "messages" and not is_apart)}
