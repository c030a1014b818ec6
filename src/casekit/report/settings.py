"""The `report` section of a recipe."""

from pydantic import NonNegativeInt

from casekit.settings import Settings


class ReportSettings(Settings):
    traces: NonNegativeInt = 100
    """The most traces of each arm that the report embeds. With 0 it holds no text of the data."""
