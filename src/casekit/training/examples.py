"""Turning traces into token ids and labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from jinja2 import TemplateError
from numpy.typing import NDArray

from casekit.data.mixture import refuse_unusable
from casekit.data.reading import TraceSource
from casekit.data.replies import Reply, reply_of
from casekit.data.trace import BadRow, Trace
from casekit.errors import CasekitError
from casekit.progress import progress
from casekit.training.student import Student

_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Example:
    """One row as the model sees it, or as many turns of a conversation as follow on from each other."""

    id: str
    tokens: NDArray[np.int32]
    trained: NDArray[np.bool_]
    """For each token, whether it is in the loss."""
    prompt_length: int
    thinking: slice | None
    """The tokens of the thinking, if there is any."""
    system: str | None
    in_conversation: bool = False

    def followed_by(self, turn: "Example") -> "Example":
        later = turn.thinking and slice(len(self) + turn.thinking.start, len(self) + turn.thinking.stop)
        tokens, trained = np.append(self.tokens, turn.tokens), np.append(self.trained, turn.trained)
        return replace(self, tokens=tokens, trained=trained, thinking=self.thinking or later)

    def __len__(self) -> int:
        return len(self.tokens)

    def truncated(self, length: int) -> "Example":
        return replace(self, tokens=self.tokens[:length], trained=self.trained[:length])


def tokenise(rows: Iterable[Trace | BadRow], student: Student) -> Iterator[Example | BadRow]:
    remaining = (_finished(row) for row in rows)
    while chunk := list(islice(remaining, _ROWS_AT_ONCE)):
        yield from (row for row in chunk if isinstance(row, BadRow))
        yield from _examples([row for row in chunk if isinstance(row, Trace)], student)


def _examples(traces: Sequence[Trace], student: Student) -> Iterator[Example | BadRow]:
    for are_conversations, run in groupby(traces, lambda trace: bool(trace.turns)):
        if are_conversations:
            yield from (example for trace in run for example in _conversation_or_reason(trace, student))
            continue
        prompts = ((trace, _prompt(trace, student, student.template_arguments(trace))) for trace in run)
        rows = [(trace, prompt, reply_of(trace, prompt, student)) for trace, prompt in prompts]
        encoded = student.chat.encode_with_offsets([reply.text for _, _, reply in rows])
        for (trace, prompt, reply), tokens in zip(rows, encoded, strict=True):
            yield _example(trace, student.chat.encode(prompt), reply, tokens, student)


def _conversation_or_reason(trace: Trace, student: Student) -> Sequence[Example | BadRow]:
    """Templates have rules on the order of turns that some rows of any pile break, so one row does not stop all."""
    try:
        return list(_conversation(trace, student))
    except CasekitError as error:
        return [BadRow(trace.id, f"row {trace.id}: {str(error).removesuffix('.')}")]


def _conversation(trace: Trace, student: Student) -> Iterator[Example]:
    """Yield a row for each run of turns in which a turn's prompt goes on from the reply before it.

    A template that strips earlier thinking, or otherwise rewrites its history, so gets a row for each turn.
    """
    chat, arguments = student.chat, student.template_arguments(trace)
    example, written, end = None, "", ""
    for each in student.replies(trace):
        prompt = _prompt(each, student, arguments)
        reply = reply_of(each, prompt, student)
        if example and not prompt.startswith(written):
            yield example
            example = None
        # Alone, the start of the new text could be split into other tokens than it is after the end token.
        asked = chat.encode(end + prompt[len(written) :])[1:] if example else chat.encode(prompt)
        turn = _example(each, asked, reply, chat.encode_with_offsets([reply.text])[0], student)
        example, end = example.followed_by(turn) if example else turn, chat.control(reply.end)
        written = prompt + reply.text + end
    assert example
    yield example


def _example(
    trace: Trace, prompt: list[int], reply: Reply, encoded: tuple[list[int], list[tuple[int, int]]], student: Student
) -> Example:
    tokens, offsets = encoded
    # A token often begins with the space that ends the step before, so its last character tells where it belongs.
    last_characters = np.array([end - 1 for _, end in offsets], dtype=int)
    start, stop = len(prompt) + np.searchsorted(last_characters, [reply.thinking.start, reply.thinking.stop])
    return Example(
        trace.id,
        tokens=np.array([*prompt, *tokens, student.tokenizer.convert_tokens_to_ids(reply.end)], dtype=np.int32),
        trained=np.concatenate([np.zeros(len(prompt), dtype=bool), ~reply.masked[last_characters], [True]]),
        prompt_length=len(prompt),
        thinking=slice(start, stop) if reply.thinking else None,
        system=trace.system or None,
        in_conversation=bool(trace.turns),
    )


def _finished(row: Trace | BadRow) -> Trace | BadRow:
    if isinstance(row, Trace) and not any(reply.attempt.strip() for reply in row.replies()):
        return BadRow(row.id, f"row {row.id}: no attempt follows the thinking, so it would teach stopping without one")
    return row


def _prompt(trace: Trace, student: Student, arguments: Mapping[str, Any]) -> str:
    remedy = "Set train.chat_template_path to another template"
    remedy += ", or data.columns.system=null." if trace.system else "."
    try:
        prompt = student.chat.prompt_of(trace, **arguments)
    except TemplateError as error:
        raise CasekitError(f"The chat template refuses row {trace.id}: {error}. {remedy}") from error
    instructions = [turn.text for turn in trace.turns if turn.role == "system"] or [trace.system or ""]
    asked = [*(("system", text) for text in instructions), ("user", trace.questions[-1])]
    for role, text in asked:
        if text.strip() not in prompt:
            raise CasekitError(f"The chat template loses the {role} message of row {trace.id}. {remedy}")
    return prompt


IGNORED = -100
"""The label of a token that is not in the loss."""


@dataclass
class TrainingSet:
    examples: list[Example] = field(default_factory=list)
    unusable: list[BadRow] = field(default_factory=list)
    overlong: dict[str, int] = field(default_factory=dict)
    """The length of each row that is over the limit, by id, whatever became of it."""
    lengths: list[int] = field(default_factory=list)
    """Of every usable row, before any was dropped or truncated."""

    @property
    def shared_system(self) -> str | None:
        """The system prompt, if every row has the same."""
        systems = {example.system for example in self.examples}
        return systems.pop() if len(systems) == 1 else None

    def to_dataset(self) -> Dataset:
        ends = np.cumsum([0, *map(len, self.examples)])
        tokens = np.concatenate([example.tokens for example in self.examples])
        labels = np.where(np.concatenate([example.trained for example in self.examples]), tokens, IGNORED)
        columns = {"input_ids": tokens, "labels": labels}
        table = pa.table({name: pa.LargeListArray.from_arrays(ends, values) for name, values in columns.items()})
        # Without a fingerprint `datasets` would hash the whole table, for a cache that is never used.
        return Dataset(table, fingerprint="casekit")


@dataclass(frozen=True)
class Screen:
    """The default filters of curation, for a source that is trained on as it is."""

    identity: Any
    removed: Callable[[], Mapping[int, str]]
    """Gives the reason for each row that they remove, by its index."""
    benchmarks: Sequence[str] = ()


def read_training_set(source: TraceSource, student: Student, screen: Screen | None = None) -> TrainingSet:
    removed = screen.removed() if screen else {}
    rows = (BadRow(row.id, f"row {row.id}: {removed[at]}") if at in removed else row for at, row in enumerate(source))
    found = build_training_set(progress("Tokenising", "rows", len(source), rows), student, student.settings.overlong)
    if found.unusable and (screen or source.has_conversations):
        cause = f"cannot be trained on. The first: {found.unusable[0].reason}"
        refuse_unusable(source, len(found.unusable), len(source), cause)
    return found


def build_training_set(rows: Iterable[Trace | BadRow], student: Student, overlong: str) -> TrainingSet:
    found, limit = TrainingSet(), student.max_length
    for example in tokenise(rows, student):
        if isinstance(example, BadRow):
            found.unusable.append(example)
            continue
        found.lengths.append(len(example))
        if len(example) <= limit:
            found.examples.append(example)
            continue
        found.overlong[example.id] = max(len(example), found.overlong.get(example.id, 0))
        if overlong == "truncate" and example.trained[:limit].any():
            found.examples.append(example.truncated(limit))

    if not found.lengths:
        first = f" The first fault: {found.unusable[0].reason}." if found.unusable else ""
        raise CasekitError(f"No row can be trained on.{first} Check data.path and data.columns.")
    if found.overlong and (overlong == "error" or not found.examples):
        count = sum(length > limit for length in found.lengths)
        name, longest = max(found.overlong.items(), key=lambda item: item[1])
        raise CasekitError(
            f"{count:,} of {len(found.lengths):,} rows are longer than the limit of {limit:,} tokens; "
            f"the longest, row {name}, has {longest:,}. Raise the limit with train.max_length={longest} (on a model "
            "that reads as many), leave them out with train.overlong=drop, or cut off their ends with "
            "train.overlong=truncate."
        )
    return found
