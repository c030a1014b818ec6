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
    """Precision; auto is the checkpoint's own. A CPU without hardware for it computes in float32."""
    quantization: Literal["int8"] | None = None
    """int8 makes judging on a CPU faster and moves scores a little."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one, and spreads a large model over all that are visible."""
    context: PositiveInt | None = None
    """The most tokens in a prompt and its reply; by default the model's own limit."""
    batch_tokens: PositiveInt | None = None
    """Tokens judged in one batch; by default 4,096 on a CPU and 8,192 on a GPU. Lower it if memory runs out."""
    batch_size: PositiveInt = 16
    """Prompts generated in one batch by the transformers engine."""
    trust_remote_code: bool = False
    """Allow a model to run code of its own."""
