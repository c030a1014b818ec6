"""Attention over a tree, a block at a time, with no mask the size of the trace.

Every row of a block sees all the trunk before the block, so that part needs no mask and runs on the fastest kernel.
Only the block's own rows are masked. The two softmaxes are then merged by their log-sum-exps, which is exact.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from casekit.engines.transformers.blocks import Block

# Up to this many earlier keys, a wider mask costs less than a second kernel and a merge.
_MERGE_FROM = 384


@dataclass(frozen=True)
class Sight:
    """The keys that a block attends to: all of `first:masked`, and from `masked` on as `bias` allows."""

    first: int
    masked: int
    bias: Tensor

    @classmethod
    def of(cls, block: Block, window: int | None, like: Tensor) -> "Sight":
        if window is not None and max(block.positions) >= window:
            first = masked = max(0, min(block.positions) - window + 1)
        else:
            first, masked = 0, block.start if block.start >= _MERGE_FROM else 0
        return cls(first, masked, _as_bias(block.visibility(masked, window), like))

    def only(self, rows: list[int]) -> "Sight":
        return Sight(self.first, self.masked, _as_bias(self.bias[rows] == 0, self.bias))


def _as_bias(visible: Tensor, like: Tensor) -> Tensor:
    rows, keys = visible.shape
    # CUDA's kernel wants each row of a bias to start on a 16-byte boundary.
    bias = like.new_zeros(rows, -(-keys // 8) * 8)[:, :keys]
    return bias.masked_fill_(~visible.to(like.device), -torch.inf)


def attend(queries: Tensor, keys: Tensor, values: Tensor, sight: Sight, scale: float) -> Tensor:
    """queries and the result are [key head, group, row, width]; keys and values are [key head, key, width]."""
    heads, groups, rows, width = queries.shape
    near = slice(sight.masked, sight.masked + sight.bias.shape[1])
    near_keys, near_values = (part[:, None, near].expand(-1, groups, -1, -1) for part in (keys, values))
    result, near_weight = _kernel(queries, near_keys, near_values, sight.bias.expand(heads, groups, -1, -1), scale)
    if sight.first == sight.masked:
        return result
    far = slice(sight.first, sight.masked)
    # The heads of a group share their keys, so they go through as one long run of queries.
    folded = queries.reshape(1, heads, groups * rows, width)
    far_result, far_weight = _kernel(folded, keys[None, :, far], values[None, :, far], None, scale)
    far_share = torch.sigmoid(far_weight.reshape(heads, groups, rows) - near_weight)
    return torch.lerp(result, far_result.reshape(queries.shape), far_share[..., None].to(result.dtype))


def _kernel(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """The kernels behind `scaled_dot_product_attention`, which does not hand out their log-sum-exp."""
    aten = torch.ops.aten
    if queries.device.type == "cpu":
        return aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values, attn_mask=bias, scale=scale)
    if bias is None and queries.dtype != torch.float32 and torch.cuda.get_device_capability(queries.device)[0] >= 8:
        return aten._scaled_dot_product_flash_attention(queries, keys, values, scale=scale)[:2]
    result, weight = aten._scaled_dot_product_efficient_attention(queries, keys, values, bias, True, scale=scale)[:2]
    return result, weight[..., : queries.shape[2]]
