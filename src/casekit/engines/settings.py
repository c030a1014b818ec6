"""How a model is run."""

from typing import Literal

from pydantic import PositiveInt

from casekit.settings import Settings


class EngineSettings(Settings):
    """The keys that `judge` and `evaluate` share."""

    engine: Literal["transformers"] = "transformers"
    """What runs the model."""
    revision: str | None = None
    """A branch, tag or commit of a model on the Hub."""
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    """Precision. auto is the checkpoint's own on a GPU, and float32 on a CPU."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one, and spreads a large model over all that are visible."""
    context: PositiveInt | None = None
    """The most tokens in a prompt and its reply; by default the model's own limit."""
    batch_tokens: PositiveInt | None = None
    """Tokens in one forward pass when judging; by default 1,024 on a CPU and 8,192 on a GPU."""
    trust_remote_code: bool = False
    """Allow a model to run code of its own."""
