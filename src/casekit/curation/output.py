"""What a curation writes: the rows of the dataset, and its decisions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import pyarrow as pa

from casekit.curation.decision import Decision, Drop, Keep
from casekit.data.endings import ending
from casekit.data.formats import FORMATS
from casekit.data.trace import BadRow, Message, Trace
from casekit.data.values import encode_json
from casekit.errors import CasekitError

Row = dict[str, Any]

DECISIONS = pa.schema(
    {
        "id": pa.string(),
        "key": pa.string(),
        "action": pa.string(),
        "step": pa.int32(),
        "reason": pa.string(),
        "aspect": pa.string(),
        "score": pa.float64(),
        "text": pa.string(),
        "part": pa.string(),
        "episode": pa.int32(),
        "kind": pa.string(),
        "turn": pa.int32(),
    }
)
MESSAGES = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
# As structs, each call would gain every other call's arguments as nulls, and 1 beside 1.5 would become 1.0.
_JSON_LIST = pa.list_(pa.json_())
_SPANS = pa.list_(pa.list_(pa.int64()))
_SCORES = pa.list_(pa.float64())
_MASKS = {"masked_thinking": _SPANS, "masked_attempt": _SPANS}
_TEXTS = ("id", "question", "thinking", "attempt", "gold", "system")
_FOR_TRL = ("prompt", "completion")
# TRL, LLaMA-Factory or Axolotl would train on a column of one of these names instead of the curated text, let it
# change the prompt or the loss, or fail on it.
_READ_BY_TRAINERS = {
    *("prompt", "completion", "completions", "chosen", "rejected", "conversations", "text", "output"),
    *("input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks", "seq_lengths"),
    *("chosen_ids", "rejected_ids", "chosen_input_ids", "rejected_input_ids", "margin"),
    *("ref_chosen_logps", "ref_rejected_logps", "tools", "chat_template_kwargs", "image", "images"),
}
_RESERVED = {"messages", *_MASKS, *_READ_BY_TRAINERS}


def check_aspects(aspects: Sequence[str], columns: Mapping[str, pa.DataType]) -> None:
    """Refuse an aspect whose scores would take the place of another column. `columns` are the strategy's."""
    if taken := {*_TEXTS, "step_lengths", *_RESERVED, *columns}.intersection(aspects):
        raise CasekitError(f"{min(taken)!r} is a column that casekit or trainers read. Rename that aspect.")


def _source_masks(others: pa.Schema) -> list[str]:
    """Return the columns in which a source that is itself a masked set holds its masks."""
    if flat := [field.name for field in others if field.name in _MASKS and pa.types.is_string(field.type)]:
        raise CasekitError(f"{flat[0]!r} is text, so its masks would be lost. Save the set as JSON Lines or Parquet.")
    # Polars writes large lists, and other tools smaller integers.
    items = {field.name: getattr(getattr(field.type, "value_type", None), "value_type", None) for field in others}
    return [name for name in _MASKS if (item := items.get(name)) and pa.types.is_integer(item)]


def step_columns(columns: pa.Schema) -> list[str]:
    """Name the columns in which an earlier curation described its steps. They are wrong of any other text."""
    names = columns.names
    later = list(columns)[names.index("step_lengths") + 1 :] if "step_lengths" in names else []
    return ["step_lengths", *(field.name for field in takewhile(lambda each: each.type == _SCORES, later)), *_MASKS]


class DatasetRows:
    def __init__(
        self,
        aspects: Sequence[str],
        masking: bool,
        columns: Mapping[str, pa.DataType],
        others: pa.Schema,
        prunes: bool,
        conversations: bool = False,
    ) -> None:
        # A preference set has neither `messages` nor masks, as TRL takes a row's form from its columns.
        is_pairs = "chosen" in columns
        self._inherited = [] if is_pairs else _source_masks(others)
        self.aspects, self.masking, self.has_steps = aspects, masking or bool(self._inherited), bool(aspects) or prunes
        own = {
            **dict.fromkeys(_TEXTS, pa.string()),
            **({} if is_pairs else {"messages": MESSAGES}),
            **({"step_lengths": pa.list_(pa.int32())} if self.has_steps else {}),
            **dict.fromkeys(aspects, _SCORES),
            **(_MASKS if self.masking else {}),
            **columns,
        }
        self._splits = conversations and self.masking
        if conversations:
            own |= {name: _JSON_LIST for name, kind in own.items() if kind == MESSAGES} | {"tools": _JSON_LIST}
        if self._splits:
            own |= dict.fromkeys(_FOR_TRL, _JSON_LIST)
            self._inherited += _FOR_TRL if self._inherited else ()
        self._encoded = [name for name, kind in own.items() if kind == _JSON_LIST]
        carried = [field for field in others if field.name not in self._inherited]
        taken = {*own, *_RESERVED}
        taken |= set(step_columns(others) if self.has_steps else ())
        self._names = {}
        for field in carried:
            name = field.name
            while name in taken or (name != field.name and name in others.names):
                name = f"source_{name}"
            self._names[field.name] = name
            taken.add(name)
        self.schema = pa.schema({**own, **{self._names[field.name]: field.type for field in carried}})

    def row(self, keep: Keep) -> Row:
        scored, trace = keep.trace, keep.trace.trace
        if undeclared := [name for name in keep.columns if name not in self.schema.names]:
            raise CasekitError(f"The strategy gave a column {undeclared[0]!r} that it does not declare.")
        if keep.masked and not self.masking:
            raise CasekitError(
                "The strategy masked a step, which the dataset needs columns for. Set its `masks = True`."
            )
        kept, left = _kept_steps(keep), kept_trace(keep)
        row: Row = {
            "id": trace.id,
            "question": trace.question,
            "thinking": left.thinking,
            "attempt": left.attempt,
            "gold": trace.gold,
            "system": trace.system,
            "messages": messages_of(left),
            **{self._names[name]: value for name, value in trace.columns.items() if name not in self._inherited},
            **keep.columns,
        }
        if self.has_steps:
            columns: dict[str, Sequence[Any]] = {"step_lengths": list(map(len, scored.steps)), **scored.scores}
            row |= {name: [values[s] for s in kept["thinking"] + kept["attempt"]] for name, values in columns.items()}
        if trace.turns:
            masked = {scored.turns[each.step] for each in keep.masked}
            row |= {"tools": left.tools or None} | {column: [] for column in _MASKS if self.masking}
            row["messages"] = [each | {"weight": 0} if at in masked else each for at, each in enumerate(left.messages)]
        elif self.masking:
            unmasked: dict[str, Any] = {}
            for part in kept:
                column = f"masked_{part}"
                inherited = trace.columns[column] if column in self._inherited else None
                row[column] = _masked_spans(keep, part, inherited or [])
                unmasked[part] = _without_spans(row[part], row[column])
            # Other trainers know nothing of the spans, and would learn the failing steps from `messages`.
            row["messages"] = messages_of(replace(left, **unmasked))
        if self._splits:
            row |= zip(_FOR_TRL, _last_unmasked(row["messages"]), strict=True)
        return row | {name: list(map(encode_json, row[name])) for name in self._encoded if row.get(name)}


def _last_unmasked(messages: list[Row]) -> tuple[list[Row], list[Row]]:
    """Split off the last run of turns that holds no masked one. TRL ignores `weight`, but trains only a completion."""
    asked = next(at for at, each in enumerate(messages) if each["role"] == "user")
    own = [at for at, each in enumerate(messages) if each["role"] == "assistant" and at > asked]
    trained = [at for at in own if messages[at].get("weight") != 0]
    if not trained:
        raise CasekitError("The strategy masked every turn of a conversation, which leaves nothing to train. Drop it.")
    masked = max((at for at in own if at < trained[-1] and at not in trained), default=-1)
    start = min(at for at in trained if at > masked)
    return messages[:start], messages[start : trained[-1] + 1]


def _masked_spans(keep: Keep, part: str, inherited: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the masked spans of a part's kept text. `inherited` are the source's, in its text before pruning."""
    scored, spans = keep.trace, []
    pruned, masked = ({each.step for each in steps} for steps in (keep.pruned, keep.masked))
    texts = {step: text for step, text in enumerate(scored.steps) if scored.part_of(step) == part}
    start = removed = 0
    for step, text in (texts or {-1: getattr(scored.trace, part)}).items():
        end = start + len(text)
        if step in pruned:
            removed += len(text)
        else:
            within = [(start, end)] if step in masked else [(max(a, start), min(b, end)) for a, b in inherited]
            spans += [[a - removed, b - removed] for a, b in within if a < b]
        start = end
    return spans


def _without_spans(text: str, spans: Sequence[Sequence[int]]) -> str:
    pieces, position = [], 0
    for start, end in sorted(map(tuple, spans)):
        pieces.append(text[position:start])
        position = max(position, end)
    return "".join(pieces) + text[position:]


def kept_trace(keep: Keep) -> Trace:
    """Return the trace without its pruned steps."""
    return keep.trace.without({each.step for each in keep.pruned})


def messages_of(trace: Trace) -> list[Message]:
    """Return the conversation as TRL reads it, with a single response's thinking in <think> tags."""
    return trace.messages if trace.turns else FORMATS["think"].inline(trace.messages, ending(trace) == "whole")


def _kept_steps(keep: Keep) -> dict[str, list[int]]:
    scored, pruned = keep.trace, {each.step for each in keep.pruned}
    parts = {"thinking": range(scored.thinking_steps), "attempt": range(scored.thinking_steps, len(scored.steps))}
    return {part: [step for step in steps if step not in pruned] for part, steps in parts.items()}


def decision_rows(decision: Decision | BadRow) -> Iterator[Row]:
    """Yield a row for each trace or step that was dropped, and for each failing step that was not."""
    if isinstance(decision, BadRow):
        yield {"id": decision.id, "action": "set_aside", "reason": decision.reason}
        return
    names = {"id": decision.trace.id, "key": decision.trace.key}
    if isinstance(decision, Drop):
        cause = vars(decision.step) if decision.step else {}
        yield {**names, **cause, "action": "drop_row", "reason": decision.reason, "text": decision.text}
        return
    for action, steps in (("prune", decision.pruned), ("mask", decision.masked), ("spare", decision.spared)):
        for each in steps:
            place: Row = {"part": decision.trace.part_of(each.step), "text": decision.trace.steps[each.step]}
            place["turn"] = decision.trace.turns[each.step] if decision.trace.turns else None
            yield {**names, **vars(each), **place, "action": f"{action}_step"}
