"""Between JSON values and Arrow types, without changing a value."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from casekit.data.trace import as_json

# None (only nulls so far), a scalar type, [item shape], {key: shape}, or `object` where values disagree.
Shape = Any

_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_EXACT_IN_FLOAT = 2**53
# An object with more keys than this is a table keyed by data, and as a struct it would grow with every row.
_MAX_KEYS = 256
# Arrow and Parquet cannot store a type of any depth, so what lies deeper is kept as JSON text.
_MAX_DEPTH = 16
_STRING_OR_FLOAT = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?\d++(?:\.\d++(?:e[-+]\d++)?|e[-+]\d++))')
_KEYED_BY_TOOL = re.compile(r"\b(?:arguments|parameters|input|input_schema): struct")


class _LongInt:
    """The shape of integers that a float would round."""


def widen(shape: Shape, value: Any, depth: int = 0) -> Shape:
    """Return the narrowest shape that holds the value and all that `shape` held."""
    kind: type = type(value)
    if value is None or shape is object:
        return shape
    if depth == _MAX_DEPTH and kind in (list, dict):
        return object
    if kind is list and (shape is None or type(shape) is list):
        item = shape and shape[0]
        for element in value:
            item = widen(item, element, depth + 1)
        return [item]
    if kind is dict and (shape is None or type(shape) is dict):
        fields = shape or {}
        for key, element in value.items():
            fields[key] = widen(fields.get(key), element, depth + 1)
        return fields if len(fields) <= _MAX_KEYS else object
    if kind is int and abs(value) > _EXACT_IN_FLOAT:
        kind = _LongInt if abs(value) < 2**63 else object
    return _wider(shape, kind)


def _wider(shape: Shape, kind: type) -> Shape:
    if shape is None or shape is kind:
        return kind
    return next((wider for wider in (float, _LongInt) if (shape, kind) in ((int, wider), (wider, int))), object)


def arrow_type(shape: Shape) -> pa.DataType:
    """Return a shape's Arrow type. Mixed values become text, as do empty objects, which Parquet cannot store."""
    if type(shape) is list:
        return pa.list_(arrow_type(shape[0]))
    if type(shape) is dict:
        # Arrow cannot read back a field that is always null from lists within lists, so such a field is text.
        return pa.struct({key: arrow_type(field or str) for key, field in shape.items()}) if shape else pa.string()
    if shape is None:
        return pa.null()
    return _SCALARS.get(int if shape is _LongInt else shape, pa.string())


def conform(value: Any, kind: pa.DataType) -> Any:
    """Return the value as a column of that type holds it."""
    if value is None or isinstance(value, str):
        return value
    if pa.types.is_string(kind):
        is_json = isinstance(value, list | dict | int | float)
        return as_json(value) if is_json else str(value)
    if _is_list(kind):
        return [conform(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: conform(value.get(field.name), field.type) for field in kind}
    return value


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def without_json(kind: pa.DataType) -> pa.DataType:
    """Return the type with text for JSON, which is how `datasets` saves a column of mixed types."""
    if _is_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(without_json(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_json(field.type)) for field in kind])
    return pa.string() if isinstance(kind, pa.JsonType) else kind


def without_dictionaries(schema: pa.Schema) -> pa.Schema:
    """Each batch of a categorical column has a dictionary of its own, which neither a file nor a hash can take."""
    return pa.schema(f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in schema)


def needs_decoding(kind: pa.DataType) -> bool:
    """Whether the type holds JSON, or calls or tools, each of which Arrow has given the keys of all the others."""
    return without_json(kind) != kind or bool(_KEYED_BY_TOOL.search(str(kind)))


def decode_json(value: Any, kind: pa.DataType) -> Any:
    """Return the value with the JSON texts in it parsed, and without the nulls that pad its structs."""
    if value is None:
        return None
    if _is_list(kind):
        return [decode_json(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {each.name: decode_json(value[each.name], each.type) for each in kind if value[each.name] is not None}
    if isinstance(kind, pa.JsonType):
        # `datasets` stores a string such as "025" without its quotes.
        with suppress(ValueError):
            return json.loads(value)
    return value


def encode_json(value: Any) -> str:
    """Write a value for a JSON column, so that `datasets` reads the same numbers back."""
    return _STRING_OR_FLOAT.sub(lambda found: _exact_spelling(found[1]) if found[1] else found[0], as_json(value))


def _exact_spelling(number: str) -> str:
    """`datasets` uses pandas' parser, which reads 0.3 as 0.30000000000000004. Some equal spelling comes out right."""
    from pandas.io.json import ujson_loads

    sign, digits, exponent = Decimal(number).as_tuple()
    padded = (
        f"{'-' * sign}{''.join(map(str, digits))}{'0' * zeros}e{int(exponent) - zeros}"
        for zeros in range(18 - len(digits))
    )
    spellings = [number, *(number + "0" * zeros for zeros in range(1, 15) if "e" not in number), *padded]
    return next((each for each in spellings if ujson_loads(each) == float(number)), number)


def decoded_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    encoded = {field.name: field.type for field in batch.schema if without_json(field.type) != field.type}
    return [row | {name: decode_json(row[name], kind) for name, kind in encoded.items()} for row in batch.to_pylist()]
