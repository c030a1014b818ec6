"""A forward pass over blocks of several trees at once, for the Llama family of architectures."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from casekit.engines.transformers.attention import BlockMask, attend
from casekit.engines.transformers.blocks import Block
from casekit.engines.transformers.elementwise import gated, rms_norm, rotate
from casekit.engines.transformers.projection import project

_ARCHITECTURES = {"llama", "mistral", "qwen2", "qwen3", "phi3", "gemma3_text", "smollm3", "granite"}

KeyValues = list[Tensor]
"""For each layer, [keys or values, key head, position, width]."""


@dataclass(frozen=True)
class RopeMode:
    """Pins a rotary scheme that switches on the highest position in a pass to one side of its switch."""

    reaches: int = 0
    below: int | None = None

    def positions(self, blocks: Sequence[Block]) -> Tensor:
        """Return [1, row]: the blocks' positions, and one more that makes the model choose this side."""
        positions = torch.tensor([[*(position for block in blocks for position in block.positions), self.reaches]])
        return positions if self.below is None else positions.clamp(max=self.below - 1)


def supports(model: PreTrainedModel) -> bool:
    """Whether `Decoder` computes the same function as this model's own code."""
    return (
        model.config.get_text_config().model_type in _ARCHITECTURES
        and type(model).__module__.startswith("transformers.models.")
        and not getattr(model.config, "quantization_config", None)
        and not getattr(model, "peft_config", None)
    )


class Layer:
    """One decoder layer in two halves, so that the second can run on fewer rows than the first."""

    def __init__(self, source: Any, config: Any, int8: bool) -> None:
        attention, mlp = source.self_attn, source.mlp
        self.device = attention.o_proj.weight.device
        self.heads, self.num_kv_heads, self.head_dim = (
            config.num_attention_heads,
            config.num_key_value_heads,
            attention.head_dim,
        )
        self.scale = attention.scaling
        self.rotary = getattr(attention, "use_rope", True)
        self.residual_scale = getattr(source, "residual_multiplier", 1)
        self.kind = getattr(attention, "layer_type", None) if config.model_type == "gemma3_text" else None
        windowed_throughout = config.model_type in ("mistral", "phi3")
        self.window = config.sliding_window if windowed_throughout else getattr(attention, "sliding_window", None)

        fused = config.model_type == "phi3"
        self.qkv = project(
            [attention.qkv_proj] if fused else [attention.q_proj, attention.k_proj, attention.v_proj], int8
        )
        self.out = project([attention.o_proj], int8)
        self.gate_up = project([mlp.gate_up_proj] if fused else [mlp.gate_proj, mlp.up_proj], int8)
        self.down = project([mlp.down_proj], int8)
        self.gated = gated(mlp.activation_fn if fused else mlp.act_fn, attention.o_proj.weight)

        self.before_attention = rms_norm(source.input_layernorm)
        self.head_norms = (
            (rms_norm(attention.q_norm), rms_norm(attention.k_norm)) if hasattr(attention, "q_norm") else None
        )
        sandwiched = hasattr(source, "pre_feedforward_layernorm")
        self.after_attention = rms_norm(source.post_attention_layernorm) if sandwiched else _unchanged
        self.before_mlp = rms_norm(source.pre_feedforward_layernorm if sandwiched else source.post_attention_layernorm)
        self.after_mlp = rms_norm(source.post_feedforward_layernorm) if sandwiched else _unchanged

    def queries_and_key_values(self, hidden: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """Return [kv head, group, row, dim] queries and [keys or values, kv head, row, dim]."""
        heads = self.qkv(self.before_attention(hidden)).view(len(hidden), -1, self.head_dim)
        queries, keys = heads[:, : self.heads], heads[:, self.heads : -self.num_kv_heads]
        if self.head_norms:
            for part, norm in zip((queries, keys), self.head_norms, strict=True):
                part.copy_(norm(part))
        if self.rotary:
            rotate(heads[:, : -self.num_kv_heads], cos, sin)
        return (
            queries.unflatten(1, (self.num_kv_heads, -1)).permute(1, 2, 0, 3),
            heads[:, self.heads :].unflatten(1, (2, self.num_kv_heads)).permute(1, 2, 0, 3),
        )

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden.add(self.after_attention(self.out(attended)), alpha=self.residual_scale)
        activated = self.gated(self.gate_up(self.before_mlp(hidden)))
        return hidden.add_(self.after_mlp(self.down(activated)), alpha=self.residual_scale)


def _unchanged(hidden: Tensor) -> Tensor:
    return hidden


class Decoder:
    def __init__(self, model: PreTrainedModel, int8: bool = False) -> None:
        body = model.get_decoder()
        self.config = body.config
        self.embed, self.rotary = body.embed_tokens, body.rotary_emb
        self.embedding_scale = getattr(body, "embedding_multiplier", 1)
        self.final_norm: Callable[[Tensor], Tensor] = body.norm
        self.layers = [Layer(layer, body.config, int8) for layer in body.layers]
        self.device, self.dtype = self.embed.weight.device, self.embed.weight.dtype

    def allocate(self, positions: int) -> KeyValues:
        return [
            torch.empty(2, layer.num_kv_heads, positions, layer.head_dim, dtype=self.dtype, device=layer.device)
            for layer in self.layers
        ]

    def forward(
        self, work: Sequence[tuple[Block, KeyValues]], rope_mode: RopeMode, verdicts_only: bool
    ) -> Iterator[Tensor]:
        """Yields the hidden rows after each layer; with `verdicts_only`, the last layer has only the verdict rows."""
        blocks = [block for block, _ in work]
        bounds = list(pairwise(accumulate((len(block.tokens) for block in blocks), initial=0)))
        hidden = self.embed(torch.tensor([token for block in blocks for token in block.tokens], device=self.device))
        hidden *= self.embedding_scale
        positions = rope_mode.positions(blocks)
        angles: dict[Any, tuple[Tensor, Tensor]] = {}
        masks: dict[Any, list[BlockMask]] = {}
        for depth, layer in enumerate(self.layers):
            hidden = hidden.to(layer.device)
            sort = (layer.kind, layer.window, layer.device)
            if sort not in angles:
                angles[sort] = self._angles(hidden, positions, layer.kind)
                masks[sort] = [BlockMask.of(block, layer.window, hidden) for block in blocks]
            queries, key_values = layer.queries_and_key_values(hidden, *angles[sort])
            narrow = verdicts_only and depth == len(self.layers) - 1
            attended = []
            for (block, cache), mask, (first, last) in zip(work, masks[sort], bounds, strict=True):
                # The probes land just after the trunk, where the next block overwrites them.
                cache[depth][:, :, block.start : block.start + last - first] = key_values[:, :, first:last]
                asking = queries[:, :, first:last]
                if narrow:
                    if not block.verdict_rows:
                        continue
                    asking, mask = asking[:, :, block.verdict_rows], mask.only(block.verdict_rows)
                keys, values = cache[depth]
                attended.append(attend(asking, keys, values, mask, layer.scale).permute(2, 0, 1, 3))
            if narrow:
                starts = (first for first, _ in bounds)
                hidden = hidden[
                    [start + row for block, start in zip(blocks, starts, strict=True) for row in block.verdict_rows]
                ]
            if attended:
                hidden = layer.finish(hidden, torch.cat(attended).flatten(1))
            yield hidden

    def verdict_states(self, work: Sequence[tuple[Block, KeyValues]], rope_mode: RopeMode) -> Tensor:
        """Return what the output head reads at the blocks' verdict rows."""
        return self.final_norm(deque(self.forward(work, rope_mode, verdicts_only=True), maxlen=1)[0])

    def _angles(self, hidden: Tensor, positions: Tensor, kind: str | None) -> tuple[Tensor, Tensor]:
        cos, sin = self.rotary(hidden[:1], positions.to(hidden.device), *([kind] if kind else []))
        half = cos.shape[-1] // 2
        cos, sin = (part[0, :-1, None, :half].to(hidden.device).contiguous() for part in (cos, sin))
        return cos, sin
