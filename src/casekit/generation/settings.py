"""The `generate` section of a recipe."""

from pydantic import NonNegativeFloat, PositiveInt

from casekit.engines.responses import DecodingSettings, TopP
from casekit.settings import Location


class GenerateSettings(DecodingSettings):
    model: Location
    """The teacher that answers the questions in `data`: a Hub id, a folder, or its name on a server."""
    samples: PositiveInt = 1
    """The number of responses to each question."""
    temperature: NonNegativeFloat = 0.6
    """The teacher's sampling temperature. Left unset, a thinking model gets the `temperature` and `top_p` of its
    generation config."""
    top_p: TopP = 0.95
    """The probability mass for nucleus sampling."""
    system_prompt: str | None = None
    """A system prompt for the teacher alone. A row's own follows it, and only that stays in the data."""
    seed: int = 0
    """The seed for sampling. All of the recipe's `seeds` train on the same responses."""
