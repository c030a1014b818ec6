"""gpt-oss's attention on PyTorch's fused kernels, for passes without a cache.

The model's own keeps a score for every head and pair of tokens: 32 GiB a layer, several times over, at 16,384 tokens.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from casekit.engines.transformers.attention import using_attention

_NAME = "casekit_sinks"


def attention_arguments(config: Any) -> dict[str, Any]:
    """For `from_pretrained`."""
    return {"attn_implementation": _NAME} if config.model_type == "gpt_oss" else {}


def fused_attention(config: Any) -> AbstractContextManager[None]:
    """For a model that was not loaded with it."""
    return using_attention(config, _NAME) if attention_arguments(config) else nullcontext()


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scaling: float,
    s_aux: Tensor,
    **options: Any,
) -> tuple[Tensor, None]:
    """Make the sink a first token without a value. Only its key has the added dimension that holds its score."""
    width = query.shape[-1]  # [row, head, token, width]
    # The kernels want a multiple of eight.
    query, key, value = (pad(each, (0, 8, 1, 0)) for each in (query, key, value))
    query[..., width] = s_aux[:, None] / scaling
    key[:, :, 0, width] = 1
    mask = None if mask is None else pad(mask, (1, 0, 1, 0), value=True)
    attended, _ = sdpa_attention_forward(module, query, key, value, mask, scaling=scaling, **options)
    return attended[:, 1:, :, :width], None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, sdpa_mask)
