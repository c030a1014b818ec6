"""The recipe's `wandb` section."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from casekit.settings import Settings, as_list


class WandbSettings(Settings):
    """Logging to Weights & Biases. Without this section nothing is logged. The key comes from `wandb login`."""

    project: str = "casekit"
    """The project that takes the runs."""
    entity: str | None = None
    """A user or team; by default the account's own."""
    group: str | None = None
    """The experiment's name; by default that of output_dir."""
    tags: Annotated[list[str], BeforeValidator(as_list)] = []  # noqa: RUF012
    """Added to every run."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """offline keeps runs in output_dir for `wandb sync`. By default WANDB_MODE decides, or else online."""
