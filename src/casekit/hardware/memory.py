"""Estimates of the memory that a model takes in training, in judging and in generation. All results are in GiB."""

import math
from dataclasses import dataclass, replace

from casekit.engines.transformers.engine import MAX_WEIGHT_FRACTION
from casekit.hardware.machine import GIB
from casekit.hardware.settings import Method
from casekit.hardware.shape import Shape

# Bytes for each parameter.
_TRAINED = 16  # a float32 weight, its gradient and Adam's two moments
_CHECKPOINT = 12  # the same without the gradient
_FULL = 4
_HALF = 2  # a frozen weight, or the bf16 copy that a trained one is computed with

_OVERHEAD = 2 * GIB  # the CUDA context, and the tiles of logits that a loss works in
PROCESS_GIB = 3
"""The host memory of a process with its libraries."""


def split_batch(size: int, maximum: int, processes: int) -> tuple[int, int]:
    """Return the rows in a forward pass, and the passes in an optimiser step."""
    passes = math.ceil(size / (maximum * processes))
    return math.ceil(size / (passes * processes)), passes


@dataclass(frozen=True)
class Training:
    """Fine-tuning under bf16 mixed precision with AdamW, when the longest row fills a forward pass."""

    shape: Shape
    longest: int
    adapter: int = 0
    """The parameters of a LoRA adapter, if only those are trained."""
    rows: int = 1
    """The most in a forward pass."""
    masked: bool = False
    """Whether padding or packing calls for a dense attention mask."""
    recomputes: bool = True
    offloads_activations: bool = False
    methods: tuple[Method, ...] = ("ddp", "fsdp", "offload")
    """Those to choose from with several GPUs, the fastest first."""
    global_rows: int | None = None
    """In an optimiser step."""

    def shared_among(self, processes: int) -> "Training":
        """Return it with the rows that a forward pass has on so many processes."""
        return replace(self, rows=split_batch(self.global_rows, self.rows, processes)[0]) if self.global_rows else self

    def on_gpu(self, method: Method, gpus: int) -> float:
        shape = self.shape
        if method in ("one_gpu", "ddp"):
            # Between layers the activations have the precision of the embedding: float32 where that is trained.
            need = self._state + self._trained * _HALF + self._activations(_HALF if self.adapter else _FULL)
            return (need + (self._trained * _FULL if method == "ddp" else 0) + _OVERHEAD) / GIB
        gathered = (2 * shape.parameters // shape.layers + shape.embedding) * (_HALF if self.adapter else _HALF + _FULL)
        return ((self._state / gpus if method == "fsdp" else 0) + gathered + self._activations(_HALF) + _OVERHEAD) / GIB

    def on_host(self, method: Method, gpus: int, nodes: int = 1) -> float:
        """Estimate the first node's memory. Without FSDP each process reads the whole model, and with it only one."""
        processes = gpus // nodes
        whole = self.shape.parameters * (_HALF if self.adapter else _FULL)
        need: float = whole * (processes if method == "ddp" and not self.adapter else 1)
        if method == "offload":
            # Weights and gradients are pinned, in blocks that are rounded up to a power of two.
            need += 1.25 * self._state / nodes
        if self.offloads_activations:
            need += processes * self._layer_inputs(_FULL)
        return need / GIB + processes * PROCESS_GIB

    @property
    def saved(self) -> float:
        return self.shape.parameters * _HALF / GIB

    @property
    def checkpoint(self) -> float:
        return self._trained * _CHECKPOINT / GIB

    @property
    def _trained(self) -> int:
        return self.adapter or self.shape.parameters

    @property
    def _state(self) -> int:
        return self._trained * _TRAINED + (self.shape.parameters * _HALF if self.adapter else 0)

    def _layer_inputs(self, bytes_each: int) -> int:
        return self.shape.layers * self.rows * self.longest * self.shape.hidden * bytes_each

    def _activations(self, bytes_between_layers: int) -> int:
        shape = self.shape
        # What one layer keeps for its backward pass, with fused attention: four wide tensors, and narrow ones.
        layer = self.rows * self.longest * _HALF * (4 * shape.intermediate + 20 * shape.hidden)
        # The model holds the mask as booleans, and each layer's attention keeps a copy in bf16.
        mask = self.rows * self.longest**2 if self.masked else 0
        if not self.recomputes:
            return shape.layers * (layer + mask * _HALF) + layer // 2 + mask
        # Each layer's input, and one layer in full with the gradients that pass through it.
        inputs = 0 if self.offloads_activations else self._layer_inputs(bytes_between_layers)
        return inputs + layer + layer // 2 + mask * (1 + _HALF)


@dataclass(frozen=True)
class Inference:
    """A model that judges or generates."""

    shape: Shape
    longest: int
    """The tokens of the longest trace or response, all of which are cached at once."""
    others: int
    """The tokens that are cached beside those at full speed."""
    batch: int
    """The tokens in a forward pass."""
    bytes_each: int = _HALF
    weight_bytes: float = _HALF
    splits_heads: bool = False
    """Whether several GPUs share out the attention heads, as in vLLM, and not the layers."""
    gpus: int | None = None
    """The GPUs of one copy, if the recipe names them."""

    def on_gpu(self, gpus: int, gpu_gib: float, least: bool = False) -> float:
        """Estimate each GPU's memory at full speed, or the `least` with which the longest trace can be read at all."""
        shape, weights = self.shape, self.shape.parameters * self.weight_bytes
        # The transformers engine spreads a model only if its weights fill most of a GPU.
        spreads = self.splits_heads or weights > MAX_WEIGHT_FRACTION * gpu_gib * GIB
        gpus = (self.gpus or gpus) if spreads else 1
        cache: float = (self.longest + (0 if least else self.others)) * shape.cached * self.bytes_each
        activations = 0 if least else self.batch * self.bytes_each * (3 * shape.intermediate + 6 * shape.hidden)
        # With more GPUs than KV heads, vLLM copies the heads.
        cache /= min(gpus, shape.kv_heads or gpus) if self.splits_heads else gpus
        return (weights / gpus + cache + activations + _OVERHEAD) / GIB

    def runs_on(self, gpus: int) -> bool:
        kv_heads = self.shape.kv_heads or self.shape.heads
        divides = self.shape.heads % gpus == 0 and (kv_heads % gpus == 0 or gpus % kv_heads == 0)
        return gpus >= self.gpus if self.gpus else not self.splits_heads or divides
