"""The one pass for any attention model: its own code, with the tree behind transformers' attention interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from casekit.engines.transformers.attention import BlockMask, attend, using_attention
from casekit.engines.transformers.blocks import Block
from casekit.engines.transformers.delta_rule import Ancestry, DeltaState, delta_layer, is_delta_layer
from casekit.engines.transformers.projection import PackedModel, swapped

_NAME = "casekit_tree"


@dataclass(frozen=True, eq=False)
class Cache:
    """What the layers hold of one tree's trunk."""

    positions: int
    key_values: list[Tensor]
    """For each attention layer, [keys or values, key head, position, width]."""
    states: dict[nn.Module, DeltaState]
    """For each recurrent layer."""


@dataclass(frozen=True)
class RopeMode:
    """Pins a rotary scheme that switches on the highest position in a pass to one side of its switch."""

    reaches: int = 0
    below: int | None = None

    def positions(self, blocks: Sequence[Block]) -> Tensor:
        """Return [1, row]: the blocks' positions, and one more that makes the model choose this side."""
        positions = torch.tensor([[*(position for block in blocks for position in block.positions), self.reaches]])
        return positions if self.below is None else positions.clamp(max=self.below - 1)


class Unsupported(Exception):
    """Tokens of this model meet in some way that no mask of ours would govern."""


@dataclass(frozen=True)
class _Window:
    """Takes the place of a layer's mask, so that the model itself says which layers have a sliding window."""

    size: int | None

    def __getitem__(self, rows: tuple[slice, ...]) -> "_Window":
        """Gemma 4 cuts its masks to the rows that are wanted, which here are all."""
        if not isinstance(rows, tuple):
            raise Unsupported
        return self


class _Attention(Protocol):
    def __call__(self, query: Tensor, key: Tensor, value: Tensor, window: int | None, **options: Any) -> Tensor:
        """Take [head, row, dim] tensors, and return [row, head, dim]."""


_current: ContextVar[_Attention] = ContextVar("attention")


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if not isinstance(mask, _Window) or any(options.get(name) is not None for name in ("softcap", "position_bias")):
        raise Unsupported
    return _current.get()(query[0], key[0], value[0], mask.size, **options)[None], None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, lambda local_size=None, **_: _Window(local_size))


class Decoder:
    """Runs a model over blocks of several trees at once. Making one raises `Unsupported` for other models."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.body = model.get_decoder()
        self.config, self.device = self.body.config, model.get_input_embeddings().weight.device
        kinds = set(getattr(self.config, "layer_types", None) or ())
        self.recurrent: list[Any] = list(filter(is_delta_layer, self.body.modules()))
        convolutions = sum(isinstance(module, nn.Conv1d) for module in self.body.modules())
        if convolutions > len(self.recurrent) or kinds - {"full_attention", "sliding_attention", "linear_attention"}:
            raise Unsupported
        self._packed = PackedModel(self.body)
        self._key_shapes: list[Tensor] = []
        """For each attention layer, an empty tensor like its keys."""

        def note_shape(query: Tensor, key: Tensor, value: Tensor, window: int | None, **_: Any) -> Tensor:
            if value.shape[-1] > key.shape[-1]:
                raise Unsupported
            self._key_shapes.append(key[:, :0])
            return value.new_zeros(query.shape[1], len(query), value.shape[-1])

        try:
            self._run([0, 0], torch.arange(2)[None], note_shape, lambda layer, hidden_states, **_: hidden_states)
        except (AttributeError, TypeError, KeyError) as error:
            # The model has tried to compute with its mask, or to choose its attention from a table of its own.
            raise Unsupported from error
        if len(self._key_shapes) + len(self.recurrent) != self.config.num_hidden_layers:
            raise Unsupported

    def allocate(self, positions: int, start: Cache | None = None) -> Cache:
        """Return a cache with room for so many positions, the first of which are those of `start`."""
        key_values = [keys.new_empty(2, len(keys), positions, keys.shape[-1]) for keys in self._key_shapes]
        if start is None:
            return Cache(positions, key_values, {layer: DeltaState.empty(layer) for layer in self.recurrent})
        for layer, known in zip(key_values, start.key_values, strict=True):
            layer[:, :, : start.positions] = known
        return Cache(positions, key_values, dict(start.states))

    def verdict_states(self, work: Sequence[tuple[Block, Cache]], rope_mode: RopeMode) -> Tensor:
        """Return what the output head reads at the blocks' verdict rows."""
        starts = accumulate((len(block.tokens) for block, _ in work), initial=0)
        rows = [start + row for (block, _), start in zip(work, starts, strict=False) for row in block.verdict_rows]
        return self._read(work, rope_mode)[rows]

    def layer_states(self, work: Sequence[tuple[Block, Cache]], rope_mode: RopeMode, depths: Sequence[int]) -> Tensor:
        """Return [row, depth, width]: the residual stream after each of these numbers of layers."""
        found: dict[int, Tensor] = {}

        def keep(depth: int, layer: Any, inputs: Any, output: Any) -> None:
            found[depth] = (output[0] if isinstance(output, tuple) else output)[0, :-1].float().cpu()

        with ExitStack() as hooks:
            for depth in depths:
                hooks.enter_context(self.body.layers[depth - 1].register_forward_hook(partial(keep, depth)))
            self._read(work, rope_mode)
        return torch.stack([found[depth] for depth in depths], 1)

    def _read(self, work: Sequence[tuple[Block, Cache]], rope_mode: RopeMode) -> Tensor:
        blocks, caches = zip(*work, strict=True)
        bounds = list(pairwise(accumulate((len(block.tokens) for block in blocks), initial=0)))
        layers = zip(*(cache.key_values for cache in caches), strict=True)
        masks: dict[Any, list[BlockMask]] = {}
        ancestries: dict[torch.device, list[Ancestry]] = {}

        def over_trees(query: Tensor, key: Tensor, value: Tensor, window: int | None, **options: Any) -> Tensor:
            if (sort := (window, query.device, query.dtype)) not in masks:
                masks[sort] = [BlockMask.of(block, window, query) for block in blocks]
            scale, sinks, width = options.get("scaling") or key.shape[-1] ** -0.5, options.get("s_aux"), value.shape[-1]
            # The kernels want values as wide as the keys, which under latent attention they are not.
            value = pad(value, (0, key.shape[-1] - width)) if width < key.shape[-1] else value
            queries, result = query.unflatten(0, (len(key), -1)), query.new_empty(query.shape[1], len(query), width)
            result[-1] = 0
            for block, cache, mask, (first, last) in zip(blocks, next(layers), masks[sort], bounds, strict=True):
                rows = slice(block.start, block.start + last - first)
                cache[0, :, rows], cache[1, :, rows] = key[:, first:last], value[:, first:last]
                attended = attend(queries[:, :, first:last], cache[0], cache[1], mask, scale, sinks)
                result[first:last].unflatten(1, (len(key), -1)).copy_(attended[..., :width].permute(2, 0, 1, 3))
            return result

        def through_trees(layer: Any, hidden_states: Tensor, **_: Any) -> Tensor:
            if (device := hidden_states.device) not in ancestries:
                ancestries[device] = [Ancestry.of(block, layer.conv_kernel_size, device) for block in blocks]
            result = torch.zeros_like(hidden_states)
            for cache, ancestry, (first, last) in zip(caches, ancestries[device], bounds, strict=True):
                rows, state = hidden_states[0, first:last], cache.states[layer]
                result[0, first:last], cache.states[layer] = delta_layer(layer, rows, ancestry, state)
            return result

        # The last row only carries the position that chooses the rotary scheme.
        tokens = [*(token for block in blocks for token in block.tokens), 0]
        return self._run(tokens, rope_mode.positions(blocks), over_trees, through_trees)

    @torch.inference_mode()
    def _run(
        self, tokens: list[int], positions: Tensor, attention: _Attention, recurrence: Callable[..., Tensor]
    ) -> Tensor:
        with self._attending(attention), swapped({layer: partial(recurrence, layer) for layer in self.recurrent}):
            ids = torch.tensor([tokens], device=self.device)
            output = self._packed(input_ids=ids, position_ids=positions.to(self.device), use_cache=False)
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    @contextmanager
    def _attending(self, attention: _Attention) -> Iterator[None]:
        token = _current.set(attention)
        try:
            with using_attention(self.config, _NAME):
                yield
        finally:
            _current.reset(token)
