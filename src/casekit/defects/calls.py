"""The checks of a conversation's tool calls. Each yields evidence for every call that has its defect."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from casekit.data.trace import Call, Trace, Turn, results_of
from casekit.data.turns import listed_tools, schemas_of
from casekit.defects.evidence import Evidence

# A stranger's regular expression can take for ever to match.
_Validator = validators.extend(Draft202012Validator, dict.fromkeys(["pattern", "patternProperties"], lambda *_: ()))


def unknown_tool(trace: Trace) -> Iterator[Evidence]:
    """A call of a tool that the row does not define."""
    defined = _definitions(trace)
    for place, call, _ in _calls(trace):
        if defined and call.name and call.name not in defined:
            yield _evidence(trace, place, call, f"it calls {call.name}, which is not among its tools")


def bad_arguments(trace: Trace) -> Iterator[Evidence]:
    """Arguments that are no JSON object, or that break the tool's schema."""
    defined = _definitions(trace)
    for place, call, _ in _calls(trace):
        if call.arguments is not None and (fault := _fault(call.arguments, defined.get(call.name))):
            yield _evidence(trace, place, call, f"in its call of {call.name or 'a tool'}, {fault}")


def missing_result(trace: Trace) -> Iterator[Evidence]:
    """A call that no result answers."""
    answered = {call.name for _, call, result in _calls(trace) if result}
    for place, call, result in _calls(trace):
        # A row may end on a call that is never run: a `submit`, or the call that the row is there to teach.
        if result is None and (call.name in answered or place < len(trace.turns) - 1):
            yield _evidence(trace, place, call, f"its call of {call.name or 'a tool'} has no result")


def repeated_call(trace: Trace) -> Iterator[Evidence]:
    """A call that is made again and gets the same result, although nothing new has happened since."""
    last_seen: dict[tuple[str, str, str], int] = {}
    news = previous = 0
    for number, (place, call, result) in enumerate(_calls(trace), 1):
        news = number if any(turn.role == "user" for turn in trace.turns[previous:place]) else news
        previous, key = place, (call.name, json.dumps(call.arguments, sort_keys=True), result.text if result else "")
        if result and call.arguments is not None and last_seen.get(key, -1) >= news:
            yield _evidence(trace, place, call, f"it repeats a call of {call.name}, and learns nothing new")
        news, last_seen[key] = news if key in last_seen else number, number


def _calls(trace: Trace) -> Iterator[tuple[int, Call, Turn | None]]:
    """Yield each call that would be trained, with its turn's place and its result."""
    for place, turn in enumerate(trace.turns):
        if turn.calls and turn.is_trained:
            yield from ((place, *pair) for pair in zip(turn.calls, results_of(trace.turns, place), strict=True))


def _definitions(trace: Trace) -> dict[str, Any]:
    return listed_tools(f"{trace.system or ''}{trace.question}") | schemas_of(trace.tools)


def _fault(arguments: Any, schema: Any) -> str | None:
    if not isinstance(arguments, dict):
        return "the arguments are not a JSON object"
    # A schema that is none, or that refers to another file, says nothing against a call. The registry fetches nothing.
    with suppress(SchemaError, Unresolvable, RecursionError):
        if isinstance(schema, dict) and _breaks(arguments, schema):
            Draft202012Validator.check_schema(schema)
            error = best_match(_Validator(schema, registry=Registry()).iter_errors(arguments))
            return f"{'.'.join(map(str, error.absolute_path))}{': ' * bool(error.absolute_path)}{error.message[-200:]}"
    return None


def _breaks(arguments: Any, schema: dict[str, Any]) -> bool:
    """Try the arguments first, as checking the schema itself takes a hundred times as long."""
    with suppress(Exception):
        return not _Validator(schema, registry=Registry()).is_valid(arguments)
    return False


def _evidence(trace: Trace, place: int, call: Call, detail: str) -> Evidence:
    text = trace.turns[place].write_up
    if (start := text.rfind(call.text)) < 0:
        return Evidence(detail, "attempt", max(0, text.find("<tool_call>")), len(text), place)
    return Evidence(detail, "attempt", start, start + len(call.text), place)
