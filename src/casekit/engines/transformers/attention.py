"""Attention over a tree, a block at a time, with no mask the size of the trace.

Every row of a block sees all the trunk before the block, so only the block's own rows are masked.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from casekit.engines.transformers.blocks import Block
from casekit.engines.transformers.cpu_kernels import cpu_kernels

# Up to this many earlier keys, a wider mask costs less than a second kernel and a merge.
_MERGE_FROM = 384
_MAX_FLASH_HEAD_DIM = 256


@dataclass(frozen=True)
class BlockMask:
    """The keys that a block attends to: all of `first:masked`, and from `masked` on as `bias` allows."""

    first: int
    masked: int
    bias: Tensor

    @classmethod
    def of(cls, block: Block, window: int | None, like: Tensor) -> "BlockMask":
        if window is not None and max(block.positions) >= window:
            first = masked = max(0, min(block.positions) - window + 1)
        else:
            first, masked = 0, block.start if block.start >= _MERGE_FROM else 0
        return cls(first, masked, _as_bias(block.visibility(masked, window, like.device), like))

    @cached_property
    def for_cpu_kernel(self) -> Tensor:
        kernels = cpu_kernels(self.bias)
        assert kernels is not None
        return kernels.lay_out_mask(self.bias == 0)


def _as_bias(visible: Tensor, like: Tensor) -> Tensor:
    rows, keys = visible.shape
    # CUDA's kernel wants each row of a bias to start on a 16-byte boundary.
    bias = like.new_zeros(rows, -(-keys // 8) * 8)[:, :keys]
    return bias.masked_fill_(~visible, -torch.inf)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: BlockMask, scale: float, sinks: Tensor | None = None
) -> Tensor:
    """Attend. Queries and the result are [kv head, group, row, dim]; keys and values are [kv head, key, dim].

    `sinks` holds a score for each head that takes part in the softmax and has no value, as in gpt-oss.
    """
    kernels = cpu_kernels(queries)
    if kernels is None or not kernels.should_multiply(queries.shape[-1]):
        return merged_attention(queries, keys, values, mask, scale, sinks)
    seen = slice(mask.first, mask.masked + mask.bias.shape[1])
    return kernels.attend(queries, keys[:, seen], values[:, seen], mask.for_cpu_kernel, scale, sinks)


def merged_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: BlockMask, scale: float, sinks: Tensor | None = None
) -> Tensor:
    """Attend to masked and unmasked keys in separate kernels, and merge them by their log-sum-exps."""
    heads, groups, rows, head_dim = queries.shape
    near = slice(mask.masked, mask.masked + mask.bias.shape[1])
    near_keys, near_values = (part[:, None, near].expand(-1, groups, -1, -1) for part in (keys, values))
    result, weight = _kernel(queries, near_keys, near_values, mask.bias.expand(heads, groups, -1, -1), scale)
    if mask.first < mask.masked:
        far = slice(mask.first, mask.masked)
        # The heads of a group share their keys, so they go through as one long run of queries.
        folded = queries.reshape(1, heads, groups * rows, head_dim)
        far_result, far_weight = _kernel(folded, keys[None, :, far], values[None, :, far], None, scale)
        far_weight = far_weight.reshape(heads, groups, rows)
        far_share = torch.sigmoid(far_weight - weight)
        result = torch.lerp(result, far_result.reshape(queries.shape), far_share[..., None].to(result.dtype))
        weight = weight if sinks is None else torch.logaddexp(weight, far_weight)
    if sinks is None:
        return result
    return result * torch.sigmoid(weight - sinks.view(heads, groups, 1))[..., None].to(result.dtype)


def _kernel(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """Call the kernels behind `scaled_dot_product_attention`, which does not return their log-sum-exp."""
    aten = torch.ops.aten
    if queries.device.type == "cpu":
        return aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values, attn_mask=bias, scale=scale)
    suits_flash = bias is None and queries.dtype != torch.float32 and queries.shape[-1] <= _MAX_FLASH_HEAD_DIM
    if suits_flash and torch.cuda.get_device_capability(queries.device)[0] >= 8:
        return aten._scaled_dot_product_flash_attention(queries, keys, values, scale=scale)[:2]
    result, weight = aten._scaled_dot_product_efficient_attention(queries, keys, values, bias, True, scale=scale)[:2]
    return result, weight[..., : queries.shape[2]]


@contextmanager
def using_attention(config: Any, name: str) -> Iterator[None]:
    """Swap a model's attention for one pass alone, as the same model also generates and serves as the reference."""
    own, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = own
