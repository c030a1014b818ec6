"""The `evaluate` section of a recipe."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from casekit.benchmarks.grading import Grader
from casekit.data.settings import TraceField
from casekit.data.trace import Part
from casekit.engines.responses import DecodingSettings
from casekit.judge.settings import JudgeSettings
from casekit.settings import Location, Settings, as_entries, as_list, section_or

Entries = Annotated[tuple[str, ...], BeforeValidator(as_entries)]
Percent = Annotated[int, Field(ge=1, le=100)]
Guidance = Literal["baseline", "multi_aspect", "correctness"]

FITTED_ON = "The judge was fitted on solutions to questions of %s, so its scores there may be too high."


class FrsSettings(Settings):
    """The Filtered Reasoning Score: the rubric score of the most confident traces."""

    judge: JudgeSettings | None = None
    """The chat model that rates traces by the rubric; by default `judge`."""
    confidence: Literal["probability", "self_consistency"] = "probability"
    """How a trace's confidence is measured: by the mean probability of its least likely 10% of tokens, or by the share
    of samples with the same answer."""
    top_percent: Percent = 10
    """The percentage of a benchmark's traces to keep, most confident first."""
    curve: Annotated[tuple[Percent, ...], BeforeValidator(as_list)] = ()
    """Other percentages to report, such as 20,30,40,50. 100 gives the unfiltered score, and judges every trace."""
    selection_gain: bool = False
    """Also report each question's most confident trace's score minus a random one's. This judges up to two more traces
    per question."""
    max_tokens: PositiveInt | None = None
    """The maximum tokens in the judge's reply; by default that judge's own `max_tokens`."""

    @property
    def percents(self) -> list[int]:
        return sorted({self.top_percent, *self.curve})


class EvaluateSettings(DecodingSettings):
    model: Location | None = None
    """A Hub id or folder of the model to evaluate when the recipe has no `train` section."""
    benchmarks: Entries = ("math500", "aime24")
    """Any of math500, aime24, aime25, gpqa, gsm8k, svamp, aqua and commonsenseqa, question files, or NAME=FILE."""
    outputs: Entries = ()
    """Files of responses made elsewhere, as FILE or NAME=FILE, to evaluate instead of `model` and `benchmarks`."""
    columns: dict[TraceField, str | None] = Field(default_factory=dict)
    """Like `data.columns`, for the files in `outputs`."""
    grader: Grader = "casekit"
    """`math_verify` grades as open-r1 and lighteval do, and counts the responses on which casekit's grader differs."""
    limit: PositiveInt | None = None
    """Evaluate only the first N questions of each benchmark."""
    system_prompt: str | None = None
    """A system prompt. By default there is none, so a trained model is prompted as in training."""
    guidance: Guidance | None = None
    """Append one of the guided-inference prompts to `system_prompt`."""
    thinking_budget: PositiveInt | None = None
    """Budget forcing: end the thinking after this many tokens, and ask for the final answer."""
    waits: NonNegativeInt = 0
    """Budget forcing: append "Wait" up to this many times when the model tries to stop thinking."""
    thinking_format: Literal["think", "s1"] | None = None
    """Budget forcing: the thinking's delimiters; by default those of the model's training or template."""
    case: bool = True
    """Have the judge score every step of every response. If this is false and `frs` is off, no judge is loaded."""
    part: Part = "both"
    """Which part of a response is judged, as in `data.part`."""
    judge: JudgeSettings | None = None
    """The judge that scores the responses' steps; by default `judge`."""
    frs: Annotated[FrsSettings | None, section_or()] = None
    """Compute the Filtered Reasoning Score. Give `true`, or the keys below."""

    @property
    def needs_probabilities(self) -> bool:
        return self.frs is not None and self.frs.confidence == "probability"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.benchmarks and not self.outputs:
            raise ValueError("there is nothing to evaluate on. Set `benchmarks` or `outputs`.")
        if self.outputs:
            return self
        if self.thinking_budget and self.thinking_budget >= self.max_tokens:
            raise ValueError("thinking_budget leaves no tokens for the answer. Set it below `max_tokens`.")
        if self.waits and not self.thinking_budget:
            raise ValueError("`waits` needs a cap on the thinking that it extends. Set `thinking_budget`.")
        if self.thinking_budget and self.thinking is False:
            raise ValueError("thinking_budget has nothing to cap with thinking=false. Remove one of them.")
        if self.frs and self.samples == 1 and (self.frs.confidence == "self_consistency" or self.frs.selection_gain):
            raise ValueError("self-consistency and selection gain compare samples. Set `samples`, such as 16.")
        return self
