"""The sizes of a model that its memory follows from, read from its config alone."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Shape:
    parameters: int
    embedding: int
    """The parameters of the table of tokens."""
    layers: int
    hidden: int
    intermediate: int
    heads: int
    cached: int
    """The numbers that a token leaves in the cache, as keys and values of all layers."""
    kv_heads: int | None
    """Those of the layer with the fewest, if the config states them."""

    @classmethod
    def of(cls, model: Any) -> Self:
        text = model.config.get_text_config()
        # Sizes may differ from layer to layer, as Gemma 4's heads do.
        layers = list(text.per_layer_config)
        kinds = getattr(text, "layer_types", None) or [None] * len(layers)
        attending = (layer for layer, kind in zip(layers, kinds, strict=False) if kind != "linear_attention")
        return cls(
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            kv_heads=min(getattr(layer, "num_key_value_heads", None) or 0 for layer in text.per_layer_config) or None,
            embedding=model.get_input_embeddings().weight.numel(),
            layers=len(layers),
            hidden=text.hidden_size,
            intermediate=max(map(_mlp_width, layers)),
            heads=_size(layers[0], "num_attention_heads") or 1,
            cached=2 * sum(map(_key_width, attending)),
        )


def _size(layer: Any, name: str) -> int:
    value = getattr(layer, name, None)
    return value if isinstance(value, int) else 0


def _key_width(layer: Any) -> int:
    heads = _size(layer, "num_attention_heads") or 1
    return (_size(layer, "num_key_value_heads") or heads) * (_size(layer, "head_dim") or layer.hidden_size // heads)


def _mlp_width(layer: Any) -> int:
    """Return the width that a token passes through, which in a mixture of experts is that of several."""
    dense = _size(layer, "intermediate_size") or 4 * _size(layer, "hidden_size")
    return max(dense, _size(layer, "num_experts_per_tok") * (_size(layer, "moe_intermediate_size") or dense))
