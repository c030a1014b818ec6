"""What a stage has to warn of. A note is logged at once, and stored in the stage's record for every later reader."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from casekit.progress import is_first_process

logger = logging.getLogger(__name__)

_notes: ContextVar[list[str]] = ContextVar("notes")
_quietly: ContextVar[bool] = ContextVar("quietly", default=False)


def note(message: str, *values: object) -> None:
    """Warn of something that bears on a result. The values fill in the message as they do for `logging`."""
    text, notes = message % values if values else message, _notes.get([])
    if text not in notes:
        notes.append(text)
        if is_first_process() and not _quietly.get():
            logger.warning("%s", text)


def repeat(earlier: Iterable[str]) -> None:
    """Add the notes of work that another stage of this command has done, and logged, already."""
    notes = _notes.get([])
    notes += [text for text in earlier if text not in notes]


@contextmanager
def collecting(notes: list[str], quietly: bool = False) -> Iterator[None]:
    """Add the block's notes to this list. With `quietly`, it is for the caller to log them."""
    token, before = _notes.set(notes), _quietly.set(quietly)
    try:
        yield
    finally:
        _notes.reset(token)
        _quietly.reset(before)


def collected() -> list[str]:
    return list(_notes.get([]))
