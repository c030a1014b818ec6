"""Progress bars on standard error."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def is_first_process() -> bool:
    """Whether this is the process of a launch that speaks to the user."""
    return os.environ.get("RANK", "0") == "0"


def progress(description: str, unit: str, total: int | None = None, items: Iterable[Any] | None = None) -> tqdm:
    """Make a bar with rate and time left. In a log file it is redrawn rarely, to keep that readable."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, description, total, unit=f" {unit}", mininterval=interval, disable=not is_first_process())
