"""Asking a model for responses to questions, for evaluation and for generating data alike."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_serializer

from casekit.data.formats import FORMAT_NOTE, template_format
from casekit.data.settings import Delimiters
from casekit.data.trace import Message
from casekit.engines.base import Engine, Failure, Prompt
from casekit.engines.cached import Reply, Request, may_yet_come
from casekit.engines.checkpoint import Checkpoint
from casekit.engines.reply_reader import ReplyReader
from casekit.engines.settings import EngineSettings
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.runs.keys import fingerprint

TopP = Annotated[float, Field(gt=0, le=1)]

ENGINE_KEYS = {"engine", "device", "batch_size", "outputs"}
"""While none of these is given, casekit chooses the engine."""

_OF_THINKERS = ("enable_thinking", "<｜Assistant｜>")
"""What the templates of Qwen3 and R1 hold. <think> alone is also in those of models that never think."""


class DecodingSettings(EngineSettings):
    """The keys that `evaluate` and `generate` share."""

    samples: PositiveInt = 1
    """The number of responses per question and seed."""
    temperature: NonNegativeFloat = 0.0
    """The sampling temperature. 0 decodes greedily. Left unset, a thinking model gets the `temperature` and `top_p` of
    its generation config."""
    top_p: TopP = 1.0
    """The probability mass for nucleus sampling."""
    max_tokens: PositiveInt = 32768
    """The maximum tokens in a response, thinking included. A full context also ends it."""
    thinking: bool | None = None
    """Switch the model's thinking on or off; by default its template decides. A chat API gets `enable_thinking`."""
    delimiters: Delimiters | None = None
    """An extra pair of thinking tags to recognise; by default `data.delimiters`."""

    def given(self, unused: Collection[str] = ()) -> dict[str, Any]:
        """Written out, the defaults for sampling overrule what a thinking model advises."""
        written = self.model_fields_set.intersection(["temperature", "top_p"]).difference(unused)
        return super().given(unused) | {key: getattr(self, key) for key in sorted(written)}

    @model_serializer(mode="wrap", when_used="json")
    def _without_open_choices(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Keep out of a saved recipe the unset keys that casekit decides, as they would read as the user's choice."""
        unset = {"temperature", "top_p", "max_tokens", *ENGINE_KEYS} - self.model_fields_set
        return {key: value for key, value in dump(self).items() if key not in unset}


class Responder(ReplyReader):
    """A model with its way of decoding. Making one loads no weights."""

    def __init__(self, engine: Engine, settings: DecodingSettings) -> None:
        super().__init__(engine, settings.thinking, settings.delimiters)
        self._settings = settings
        if settings.samples > 1 and not self.sampling["temperature"]:
            raise CasekitError(
                f"{settings.samples} greedy samples would all be the same. Beside `samples`, set `temperature`, "
                "such as 0.6."
            )

    @cached_property
    def sampling(self) -> dict[str, float]:
        """The temperature and top-p. A thinking model gets its makers', since under greedy decoding it may loop."""
        settings = self._settings
        own = {"temperature": settings.temperature, "top_p": settings.top_p}
        if not self.engine.takes_tokens or "temperature" in settings.model_fields_set or settings.thinking is False:
            return own
        checkpoint: Checkpoint | None = getattr(self.engine, "checkpoint", None)
        if not (checkpoint and checkpoint.advised_sampling):
            return own
        # Without casekit's note, as a student must be decoded as its base is.
        template = FORMAT_NOTE.sub("", str(self.engine.chat.tokenizer.chat_template))
        found = template_format(template)
        thinks = self.opens_thinking or (found and (found.name != "think" or any(m in template for m in _OF_THINKERS)))
        unset = checkpoint.advised_sampling.keys() - settings.model_fields_set
        return own | {key: checkpoint.advised_sampling[key] for key in unset if thinks}

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the response to a prompt under a seed."""
        keys = self.sampling | self._settings.model_dump(include={"max_tokens", "thinking"})
        given = {key: value for key, value in keys.items() if value != DecodingSettings.model_fields[key].default}
        return {"engine": self.engine.identity, "context": self.engine.context, **given}

    def prompt(self, messages: Sequence[Message], seed: int = 0) -> Prompt:
        return Prompt(messages, self._settings.max_tokens, seed, thinking=self._settings.thinking)

    def requests(self, messages: Sequence[Message], seed: int, **columns: Any) -> list[Request]:
        """Return a request for each sample of a question. `columns` are stored beside the replies."""
        # Greedy decoding draws nothing, so one model's responses serve every seed.
        start = int(fingerprint([seed if self.sampling["temperature"] else 0, messages[-1]["content"]])[:8], 16)
        # Servers take 31 bits. A question's samples count on from one start, so no two share a seed.
        seeds = ((start + number) % 2**31 for number in range(self._settings.samples))
        return [Request(fingerprint([messages, each]), self.prompt(messages, each), columns) for each in seeds]


def account_for_failures(replies: Sequence[Reply], consequence: str) -> None:
    """Stop if a reply may yet come, and note those that never will, such as what a provider's filter ends."""
    failures = [reply for reply in replies if isinstance(reply, Failure)]
    if missing := list(filter(may_yet_come, failures)):
        raise CasekitError(
            f"{len(missing)} responses could not be generated; the first because {missing[0].reason}\n"
            "The others are stored, so running again asks only for these."
        )
    if failures:
        note("%d responses cannot be generated, and %s. The first: %s.", len(failures), consequence, failures[0].reason)
