"""The models that write for a curation: a grader, a solver or a rater."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from pydantic import PositiveInt

from casekit.engines.base import Sampling
from casekit.engines.cached import CachedGenerator, Reply, Request, may_yet_come
from casekit.engines.registry import open_engine
from casekit.engines.reply_reader import ReplyReader
from casekit.engines.settings import EngineSettings
from casekit.judge.pool import Pool
from casekit.judge.settings import JudgeSettings
from casekit.runs.keys import fingerprint, text_hash
from casekit.settings import Location

Tag = TypeVar("Tag")
BATCH = 1024
TOKENISED_ROWS = 300
"""An estimate counts the tokens of this many rows, and scales them to all."""


class ModelSettings(EngineSettings):
    """A model that writes."""

    model: Location
    """A Hub id or folder of a chat model."""
    max_tokens: PositiveInt = 4096
    """The maximum tokens in a reply."""


class AuxiliaryModel(ReplyReader):
    """Gives cached greedy replies to a stream of prompts. Making one loads no weights."""

    def __init__(
        self, role: str, settings: ModelSettings | JudgeSettings, pool: Pool, thinking: bool | None, dry_run: bool
    ) -> None:
        """In a dry run it generates nothing, and only counts the prompts that have no cached reply."""
        super().__init__(open_engine(settings.model, settings), thinking)
        self.role, self.settings, self.pool, self.dry_run = role, settings, pool, dry_run
        self.met_failures = False
        """Whether a reply failed that may come on another try."""
        self.unasked: Counter[str] = Counter()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all but the prompt that changes a reply."""
        return fingerprint([self.engine.identity, self.engine.context, self.settings.max_tokens, self.thinking])[:16]

    def stored(self, prompt: str) -> Reply | None:
        return self._generator.cache.get(text_hash(prompt))

    def replies(
        self, requests: Iterable[tuple[Tag, str | None]], batch: int = BATCH
    ) -> Generator[tuple[Tag, Reply | None], None, None]:
        """Yield each request's reply in order; None for one without a prompt, or unanswered in a dry run."""
        cache, waiting, missing = self._generator.cache, list[tuple[Tag, str | None]](), dict[str, str]()

        def answered() -> Iterator[tuple[Tag, Reply | None]]:
            if missing:
                self._count(missing.values()) if self.dry_run else self._generate(missing)
            yield from ((tag, cache.get(key) if key else None) for tag, key in waiting)
            waiting.clear()
            missing.clear()

        cache.repeat_notes()
        try:
            for tag, prompt in requests:
                waiting.append((tag, key := prompt and text_hash(prompt)))
                if prompt and key and cache.get(key) is None:
                    missing[key] = prompt
                if not missing or len(missing) >= batch or len(waiting) >= 64 * BATCH:
                    yield from answered()
            yield from answered()
        finally:
            self.engine.close()

    def cost(self) -> dict[str, Any]:
        """Estimate what the prompts of a dry run would cost."""
        counts = self.unasked
        return {
            "role": self.role,
            "model": self.settings.model,
            "replies": counts["prompts"],
            "prompt_tokens": round(counts["characters"] * counts["tokens"] / max(1, counts["tokenised_characters"])),
            "most_reply_tokens": counts["prompts"] * self.settings.max_tokens,
        }

    @cached_property
    def _generator(self) -> CachedGenerator:
        folder = self.pool.judge.settings.cache_folder("replies", self.fingerprint)
        return CachedGenerator(self.engine, folder, self.settings.executor(self.pool.executor))

    def _count(self, prompts: Iterable[str]) -> None:
        for prompt in prompts:
            self.unasked.update(prompts=1, characters=len(prompt))
            if self.unasked["prompts"] <= TOKENISED_ROWS:
                self.unasked.update(tokens=self.engine.count_tokens(prompt), tokenised_characters=len(prompt))

    def _generate(self, prompts: Mapping[str, str]) -> None:
        requests = [[Request(key, self.asking(text, self.settings.max_tokens))] for key, text in prompts.items()]
        # An earlier arm may have left the judge's weights where this model's must go.
        self.pool.judge.close()
        replies = self._generator.replies(requests, Sampling(), f"Asking the {self.role}")
        self.met_failures |= any(map(may_yet_come, replies))
