"""The work of a layer between its matrix products: in one fused kernel each on a CPU, and otherwise in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from casekit.engines.transformers.cpu_kernels import cpu_kernels

Operation = Callable[[Tensor], Tensor]


def rms_norm(module: Any) -> Operation:
    """Return what the RMSNorm module of one of `Decoder`'s architectures computes."""
    if (kernels := cpu_kernels(module.weight)) is None:
        return module
    weight = module.weight.detach().float()
    # Gemma stores its weights less one.
    gemma = type(module).__name__.startswith("Gemma")
    weight, epsilon = (weight + 1, module.eps) if gemma else (weight, module.variance_epsilon)
    return lambda hidden: kernels.rms_norm(hidden, weight, epsilon)


def gated(activation: Operation, like: Tensor) -> Operation:
    """Return activation(gate) * up, for rows that hold both side by side."""
    if (kernels := cpu_kernels(like)) and isinstance(activation, torch.nn.SiLU | type(ACT2FN["silu"])):
        return kernels.swiglu

    def plain(gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        return activation(gate).mul_(up)

    return plain


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply the rotary embedding in place. cos and sin are [row, 1, half of the rotated dim]."""
    if kernels := cpu_kernels(heads):
        kernels.rotate(heads, cos, sin)
        return
    half = cos.shape[-1]
    low, high = heads[..., :half], heads[..., half : 2 * half]
    turned = low * sin
    low.mul_(cos).addcmul_(high, sin, value=-1)
    high.mul_(cos).add_(turned)
