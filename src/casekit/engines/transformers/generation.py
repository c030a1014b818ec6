"""Batched decoding in which a finished row's place is refilled, and no row's draws depend on its neighbours.

`model.generate` would do neither: it shares one random stream, carries finished rows to the end of the batch, keeps
whole logits to give one probability, and takes top-k and penalties from the checkpoint's generation config.
"""

import gc
import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import torch
from transformers import PreTrainedModel

from casekit.data.tokens import ChatTokenizer
from casekit.engines.base import (
    NOT_FINITE,
    Engine,
    Failure,
    Generation,
    Prompt,
    Sampling,
    prompt_too_long,
    reply_text,
    turn_ends,
)
from casekit.engines.transformers.batch import Batch
from casekit.engines.transformers.projection import PackedModel
from casekit.engines.transformers.scorers import rotary_switch
from casekit.errors import CasekitError

logger = logging.getLogger(__name__)

# Without it, a row that has just made way would be read in again at once.
_ROOM_TO_GROW = 64
# After the memory has run out, the limit on a batch falls by the first factor, and rises by the second in each step
# that it holds a row back. It rises slowly, as running out again costs reading the whole batch anew.
_SHRINK, _REGROW = 0.85, 1.00003


@dataclass
class _Row:
    index: int
    tokens: list[int]
    """The prompt, then the reply so far."""
    start: int
    end: int
    """The length at which there is no more room."""
    continues_text: bool
    generator: torch.Generator
    probabilities: list[float] = field(default_factory=list)


def generate(
    engine: Engine, load: Callable[[], PackedModel], batch_size: int, prompts: Sequence[Prompt], sampling: Sampling
) -> Iterator[tuple[int, Generation | Failure]]:
    """Yield each prompt's index and reply. `load` is called only if some prompt fits."""
    rows = []
    for index, prompt in enumerate(prompts):
        tokens = engine.prompt_tokens(prompt)
        if (room := engine.room(prompt, len(tokens))) < 1:
            yield index, prompt_too_long(len(tokens), engine.context)
            continue
        generator = torch.Generator(load().model.device).manual_seed(prompt.seed)
        rows.append(_Row(index, tokens, len(tokens), len(tokens) + room, bool(prompt.prefill), generator))
    if rows:
        yield from _Decoder(load(), engine.chat, sampling).run(rows, batch_size)


def end_tokens(model: PreTrainedModel, chat: ChatTokenizer) -> set[int]:
    configured = model.generation_config.eos_token_id
    ends = configured if isinstance(configured, list) else [configured]
    return turn_ends(chat) | {token for token in ends if token is not None}


def draw(logits: torch.Tensor, generators: Sequence[torch.Generator], sampling: Sampling) -> torch.Tensor:
    """Sample a token for each row of logits, from that row's own generator."""
    if sampling.temperature == 0:
        return logits.argmax(-1)
    weights = torch.softmax(logits / sampling.temperature, -1)
    tokens = _gumbel_max(weights, generators)
    # Drawing again whenever a token falls outside the nucleus is exact, and spares sorting the vocabulary.
    while sampling.top_p < 1:
        likelier = (weights * (weights > weights.gather(1, tokens[:, None]))).sum(-1)
        if not (outside := (likelier >= sampling.top_p).nonzero()[:, 0].tolist()):
            break
        tokens[outside] = _gumbel_max(weights[outside], [generators[row] for row in outside])
    return tokens


def _gumbel_max(weights: torch.Tensor, generators: Sequence[torch.Generator]) -> torch.Tensor:
    """Sample by the Gumbel-max trick, which unlike a cumulative sum hardly feels the rounding of a batch's shape."""
    uniform = torch.stack([torch.rand(weights.shape[1], generator=each, device=weights.device) for each in generators])
    return (weights / -uniform.log_()).argmax(-1)


def _cached_tokens(rows: Sequence[_Row], growth: int = 0) -> int:
    return len(rows) * (max(len(row.tokens) for row in rows) + growth)


class _Decoder:
    def __init__(self, packed: PackedModel, chat: ChatTokenizer, sampling: Sampling) -> None:
        self.packed = packed
        self.chat = chat
        self.sampling = sampling
        self.ends = end_tokens(packed.model, chat)
        # A token holds at least a byte.
        self.stop_tokens = max((len(stop.encode()) for stop in sampling.stop), default=0) + 1
        # Longrope rotates a whole batch otherwise once its longest row passes this length, which voids the cache.
        self.switch = rotary_switch(packed.model.config) or math.inf
        self.cached_tokens = math.inf
        """The most tokens that a batch may cache, padding included. It is learnt when the memory runs out."""

    def run(self, rows: list[_Row], batch_size: int) -> Iterator[tuple[int, Generation | Failure]]:
        short = [row for row in rows if len(row.tokens) <= self.switch]
        long = [row for row in rows if len(row.tokens) > self.switch]
        for group in (short, long):
            # Like lengths waste little padding, and the samples of one prompt meet.
            waiting = deque(sorted(group, key=lambda row: (len(row.tokens), row.tokens), reverse=True))
            while waiting:
                running: list[_Row] = []
                with suppress(torch.OutOfMemoryError):
                    for row, generation in self._decode(waiting, running, batch_size):
                        if generation:
                            yield row.index, generation
                        else:
                            long.append(row)
                # Outside the handler, whose traceback would keep the failed batch's tensors.
                if running:
                    self._shrink(running)
                    waiting.extendleft(reversed(running))

    def _shrink(self, running: list[_Row]) -> None:
        longest = max(len(row.tokens) for row in running)
        if len(running) == 1:
            raise CasekitError(
                f"The GPU's memory runs out on one response alone, at {longest:,} tokens. The finished ones are kept. "
                "Lower `max_tokens`, or use more GPUs or engine=vllm."
            )
        if self.cached_tokens == math.inf:
            logger.warning(
                "The GPU's memory ran out at %d tokens; going on with smaller batches.", _cached_tokens(running)
            )
        self.cached_tokens = min(self.cached_tokens, _cached_tokens(running)) * _SHRINK
        gc.collect()
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def _decode(
        self, waiting: deque[_Row], running: list[_Row], batch_size: int
    ) -> Iterator[tuple[_Row, Generation | Failure | None]]:
        """Yield each row as it leaves: with its result, or None if it must be read again as a long one.

        `running` always holds the rows that are neither waiting nor finished, so that an error loses none.
        """
        batch: Batch | None = None
        while waiting or running:
            if (batch is None or batch.can_grow) and (new := self._admit(waiting, running, batch_size)):
                batch = Batch(self.packed, [row.tokens for row in new], len(new[0].tokens) > self.switch).after(batch)
            assert batch
            if waiting and len(running) < batch_size:
                self.cached_tokens *= _REGROW
            tokens = draw(batch.logits, [row.generator for row in running], self.sampling)
            chosen = batch.logits.softmax(-1).gather(1, tokens[:, None])[:, 0]
            staying = []
            for place, (row, token, probability) in enumerate(
                zip(running, tokens.tolist(), chosen.tolist(), strict=True)
            ):
                row.tokens.append(token)
                row.probabilities.append(probability)
                if math.isnan(probability):
                    yield row, NOT_FINITE
                elif finish := self._finish(row):
                    yield row, self._generation(row, finish)
                elif len(row.tokens) == self.switch + 1:
                    yield row, None
                else:
                    staying.append(place)
            # The newest rows make way, as they are the cheapest to read again.
            while len(staying) > 1 and _cached_tokens([running[place] for place in staying]) > self.cached_tokens:
                waiting.appendleft(running[staying.pop()])
            running[:] = [running[place] for place in staying]
            if not staying:
                batch = None
                continue
            if len(staying) < len(tokens):
                batch.keep(staying)
            batch.step(tokens[staying])

    def _admit(self, waiting: deque[_Row], running: list[_Row], batch_size: int) -> list[_Row]:
        """Move as many waiting rows to the batch as fit, with room to grow, and return them."""
        before = len(running)
        while waiting and len(running) < batch_size:
            if running and _cached_tokens([*running, waiting[0]], growth=_ROOM_TO_GROW) > self.cached_tokens:
                break
            running.append(waiting.popleft())
        return running[before:]

    def _finish(self, row: _Row) -> Literal["end", "stop", "length"] | None:
        if row.tokens[-1] in self.ends:
            return "end"
        if self.sampling.stop:
            tail = reply_text(self.chat, [], row.tokens[max(row.start, len(row.tokens) - self.stop_tokens) :], ())
            if any(stop in tail for stop in self.sampling.stop):
                return "stop"
        return "length" if len(row.tokens) >= row.end else None

    def _generation(self, row: _Row, finish: Literal["end", "stop", "length"]) -> Generation:
        reply = row.tokens[row.start : -1 if finish == "end" else None]
        before = row.tokens[row.start - 1 : row.start] if row.continues_text else []
        text = reply_text(self.chat, before, reply, self.sampling.stop)
        probabilities = row.probabilities if self.sampling.probabilities else None
        return Generation(text, finish, len(row.tokens) - row.start, probabilities)
