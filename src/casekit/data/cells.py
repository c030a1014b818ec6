"""Reading what a table spells in many ways: a name, and a list or a mapping that a cell holds as text."""

import ast
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

# A trace of 32,768 tokens has about 100,000 characters.
MAX_CHARACTERS = 2_000_000


@lru_cache(maxsize=1024)
def bare_name(name: str) -> str:
    """Drop case and the marks between words: `Answer Key`, `answer_key` and `answerKey` are one name."""
    return re.sub(r"[\s_-]", "", name.lower())


def parse_list(value: Any) -> Any:
    """Parse a list or a mapping that a CSV cell holds as text: JSON, or the Python literal that pandas writes."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{")) and len(value) <= 2 * MAX_CHARACTERS):
        return value
    with suppress(ValueError, RecursionError):
        return from_json(value)
    # A NumPy array prints without commas, and Python would join its strings into one.
    if not re.search(r"""(?<!\\)['"]\s+['"]""", value):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(_NanAsNone().visit(ast.parse(value.strip(), mode="eval")))
    return value


class _NanAsNone(ast.NodeTransformer):
    """Reads `nan` as missing, as pandas writes a list with a gap as `[1.0, nan]`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(None) if node.id == "nan" else node
