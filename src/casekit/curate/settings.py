"""The `curate` section of a recipe."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from casekit.settings import Settings, as_list

Probability = Annotated[float, Field(ge=0, le=1)]


class CurateSettings(Settings):
    strategy: Literal["prune", "mask", "select", "random", "none"] = "prune"
    """Drop failing steps; keep them but out of the loss; keep rows whose every step passes; draw rows; or keep all."""
    size: PositiveInt = 1000
    """The rows that select and random take."""
    threshold: Probability | dict[str, Probability] | None = None
    """The least passing probability, one or per aspect. By default a fitted judge's own, else 0.5."""
    drop_fraction: Probability | None = None
    """In place of a threshold: the share of steps that fail, taken from the lowest scores."""
    aspects: Annotated[Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(as_list)] = None
    """The aspects that a step must pass; by default all that the judge scores."""
    order: Literal["random", "longest", "strongest"] = "random"
    """Which passing rows select takes: a seeded draw, the longest, or those whose weakest step scores highest."""
    seed: int = 0
    """For select's draw and its fully judged sample. The random strategy draws anew for each of `seeds`."""
    lazy: bool = True
    """Let select skip judging that cannot change its choice."""
    sample: NonNegativeInt | None = None
    """Rows that a lazy select judges in full, for the pool's statistics. By default 2%, and at most 500."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.threshold is not None and self.drop_fraction is not None:
            raise ValueError("threshold and drop_fraction both say which steps fail. Set one of them to null.")
        return self
