"""Each token's surprisal, rank and entropy, from one forward pass whose logits are never all in memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from casekit.engines.base import TokenStatistics
from casekit.engines.transformers.hardware import reading_whole
from casekit.engines.transformers.sinks import fused_attention
from casekit.errors import CasekitError

# The output head needs many rows to be fast, and the passes over its result need few, to stay in a CPU's cache.
_HEAD_ROWS, _CPU_ROWS = 512, 4


def token_statistics(model: Any, tokens: Sequence[int], positions: Sequence[int]) -> TokenStatistics:
    with reading_whole(model.name_or_path, len(tokens)):
        wanted_at, head = torch.tensor(positions), model.get_output_embeddings()
        states, targets = _final_states(model, tokens[:-1])[wanted_at - 1], torch.tensor(tokens)[wanted_at]
        found = []
        for some, their_targets in zip(states.split(_HEAD_ROWS), targets.split(_HEAD_ROWS), strict=True):
            outputs = head(some)
            rows = _CPU_ROWS if outputs.is_cpu else _HEAD_ROWS
            for part, wanted in zip(outputs.split(rows), their_targets.to(outputs.device).split(rows), strict=True):
                found.append(_statistics(scaled_logits(part, model.config).float(), wanted[:, None]))
    if not (statistics := torch.cat(found, 1).cpu()).isfinite().all():
        raise CasekitError(f"The output of {model.name_or_path} is not finite. Set its dtype to float32.")
    return TokenStatistics(*statistics.double().numpy())


def _final_states(model: Any, tokens: Sequence[int]) -> Tensor:
    """Return what the output head reads at each position, having checked that this gives the model's own logits."""
    states: list[Tensor] = []
    head = model.get_output_embeddings()

    def pass_on_the_last(head: Any, inputs: tuple[Tensor]) -> Tensor:
        states.append(inputs[0][0])
        return inputs[0][:, -1:]

    with head.register_forward_pre_hook(pass_on_the_last), fused_attention(model.config.get_text_config()):
        own = model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0, -1].float()
    ours = scaled_logits(head(states[0][-1:]), model.config)[0].to(own)
    if ours.shape != own.shape or (ours - own).norm() > 0.01 * own.norm():
        raise CasekitError(
            f"{model.name_or_path} changes its logits in a way that casekit does not know, so its likelihoods "
            "would be wrong. Use another model."
        )
    return states[0]


def scaled_logits(outputs: Tensor, config: Any) -> Tensor:
    """Scale and cap the head's outputs, as Granite, Cohere, Falcon-H1 and Gemma do."""
    text = config.get_text_config()
    if divisor := getattr(text, "logits_scaling", None):
        outputs = outputs * divisor if text.model_type == "hyperclovax" else outputs / divisor
    factors = (getattr(text, key, None) for key in ("logit_scale", "output_multiplier", "lm_head_multiplier"))
    if factor := next(filter(None, factors), None):
        outputs = outputs * factor
    cap = getattr(text, "final_logit_softcapping", None)
    return torch.tanh(outputs / cap) * cap if cap else outputs


def _statistics(logits: Tensor, targets: Tensor) -> Tensor:
    """Return [3, row]: the surprisal, the rank and the entropy. The logits are overwritten."""
    # Summing floats is several times as fast as summing booleans.
    scratch = torch.gt(logits, logits.gather(1, targets), out=torch.empty_like(logits))
    ranks = scratch.sum(1) + 1
    logits -= logits.amax(1, keepdim=True)
    total = torch.exp(logits, out=scratch).sum(1)
    entropies = total.log() - scratch.mul_(logits).sum(1) / total
    return torch.stack([total.log() - logits.gather(1, targets)[:, 0], ranks, entropies])
