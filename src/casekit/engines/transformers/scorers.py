"""The three ways to get verdicts from a transformers model. All give the same numbers."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import sdpa_kernel
from transformers import PreTrainedModel

from casekit.data.tokens import ChatTokenizer
from casekit.engines.checkpoint import rotary_switch
from casekit.engines.transformers.decoder import Decoder, RopeMode, Unsupported
from casekit.engines.transformers.hardware import ATTENTION_KERNELS
from casekit.engines.transformers.one_pass import OnePass
from casekit.engines.transformers.projection import product_of
from casekit.engines.transformers.token_statistics import scaled_logits
from casekit.engines.tree import Branch, Labels, PromptTree, Span
from casekit.errors import CasekitError


class SeparatePrompts:
    """The reference: the model's own code on one prompt for each step and aspect."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.tokens_computed = 0

    def log_probabilities(self, spans: Sequence[Span], labels: Labels) -> list[Tensor]:
        return [
            torch.tensor(
                [[self.read(prompt, labels) for prompt in span.tree.prompts(branch)] for branch in span.branches]
            )
            for span in spans
        ]

    def resize(self, batch_tokens: int) -> None:
        """Do nothing, as it reads one prompt at a time."""

    def read(self, tokens: Sequence[int], labels: Labels, cache: Any = None) -> list[float]:
        ids = [labels.yes, labels.no]

        def in_float32(head: Any, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            """Recompute the labels' logits in float32, as in half precision many steps would tie."""
            logits = logits.float()
            bias = None if head.bias is None else head.bias[ids].float()
            logits[..., ids] = functional.linear(inputs[0].float(), head.weight[ids].float(), bias)
            return logits

        with self.model.get_output_embeddings().register_forward_hook(in_float32):
            logits = self.forward(tokens, cache, keep=cache is not None).logits[0, -1]
        found: list[float] = logits.log_softmax(-1)[ids].tolist()
        return found

    @torch.inference_mode()
    def forward(self, tokens: Sequence[int], cache: Any, keep: bool) -> Any:
        self.tokens_computed += len(tokens)
        ids = torch.tensor([tokens], device=self.model.device)
        with sdpa_kernel(ATTENTION_KERNELS):
            return self.model(ids, cache=cache, use_cache=keep, logits_to_keep=1)


class CopiedState(SeparatePrompts):
    """For any model: reads the trunk once, and gives each probe a copy of the state."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__(model)
        self._unfinished: WeakKeyDictionary[PromptTree, tuple[Any, int]] = WeakKeyDictionary()
        self._rubric: tuple[list[int], Any] = [], None

    @torch.inference_mode()
    def log_probabilities(self, spans: Sequence[Span], labels: Labels) -> list[Tensor]:
        return [self._span(span, labels) for span in spans]

    def resize(self, batch_tokens: int) -> None:
        self._unfinished.clear()

    def _span(self, span: Span, labels: Labels) -> Tensor:
        cache, read = self._unfinished.pop(span.tree, (None, 0))
        if not 0 < read <= span.branches[0].at:
            cache, read = self._after_rubric(span.tree), span.tree.shared
        found = []
        for branch in span.branches:
            if branch.at > read:
                cache = self.forward(span.tree.trunk[read : branch.at], cache, keep=True).cache
                read = branch.at
            found.append([self.read(branch.stem + leaf, labels, copy.deepcopy(cache)) for leaf in branch.leaves])
        if span.stop < len(span.tree.branches):
            self._unfinished[span.tree] = cache, read
        return torch.tensor(found)

    def _after_rubric(self, tree: PromptTree) -> Any:
        """Return a copy of the state after the rubric, which is read once for all trees that begin with it."""
        if (rubric := tree.trunk[: tree.shared]) != self._rubric[0]:
            self._rubric = rubric, self.forward(rubric, None, keep=True).cache if rubric else None
        return copy.deepcopy(self._rubric[1])


class TreeScorer:
    """The one pass, with the two labels' logits in float32."""

    def __init__(self, model: PreTrainedModel, batch_tokens: int) -> None:
        """Raises `Unsupported` for a model that cannot take the tree."""
        decoder = Decoder(model)
        self.head = model.get_output_embeddings()
        self._scaled = partial(scaled_logits, config=model.config)
        self.switch = rotary_switch(model.config)
        self.short = OnePass(decoder, batch_tokens, RopeMode(below=self.switch))
        self.long = OnePass(decoder, batch_tokens, RopeMode(reaches=self.switch or 0))
        self._check_head(model)
        self._all_logits = product_of(self.head) or self.head

    def resize(self, batch_tokens: int) -> None:
        self.short.resize(batch_tokens)
        self.long.resize(batch_tokens)

    def _logits(self, states: Tensor, ids: list[int]) -> Tensor:
        weight, bias = self.head.weight, None if self.head.bias is None else self.head.bias[ids].float()
        return self._scaled(functional.linear(states.to(weight.device).float(), weight[ids].float(), bias))

    def _log_normaliser(self, states: Tensor) -> Tensor:
        """Return the log of the softmax's denominator. It cancels in the odds, so the model's own precision will do."""
        logits = self._all_logits(states.to(self.head.weight))
        return self._scaled(logits.float()).logsumexp(-1, keepdim=True)

    @torch.inference_mode()
    def _check_head(self, model: PreTrainedModel) -> None:
        """Refuse a model that does more to its logits than `_logits` knows of."""
        if type(self.head) is not torch.nn.Linear:
            raise Unsupported
        ids = list(range(64))
        tokens = torch.tensor([ids[10:18]], device=model.device)
        found = self._logits(model.get_decoder()(tokens, use_cache=False).last_hidden_state[0], ids)
        expected = model(tokens, use_cache=False).logits[0, :, ids].to(found)
        if not (found - expected).norm() <= 0.02 * expected.norm():
            raise Unsupported

    @property
    def tokens_computed(self) -> int:
        return self.short.tokens_computed + self.long.tokens_computed

    def log_probabilities(self, spans: Sequence[Span], labels: Labels) -> list[Tensor]:
        if self.switch is None:
            return self._read(self.short, spans, labels)
        return [self._across_switch(span, labels, self.switch) for span in spans]

    @torch.inference_mode()
    def _read(self, reader: OnePass, spans: Sequence[Span], labels: Labels) -> list[Tensor]:
        states = reader.verdict_states(spans)
        rows = torch.cat(states)
        # In pieces, as each row has a logit for the whole vocabulary.
        normalisers = torch.cat([self._log_normaliser(some) for some in rows.split(128)])
        found = (self._logits(rows, [labels.yes, labels.no]) - normalisers).cpu().split([len(part) for part in states])
        return [part.view(span.stop - span.start, -1, 2) for part, span in zip(found, spans, strict=True)]

    def _across_switch(self, span: Span, labels: Labels, switch: int) -> Tensor:
        """Read each prompt in the rope mode that its own length calls for, so that later steps cannot move it."""
        lengths = torch.tensor(
            [[branch.at + len(branch.stem) + len(leaf) for leaf in branch.leaves] for branch in span.branches]
        )
        found = torch.zeros(*lengths.shape, 2)
        for reader, wanted in ((self.short, lengths <= switch), (self.long, lengths > switch)):
            if rows := wanted.any(1).nonzero().flatten().tolist():
                first, last = rows[0], rows[-1] + 1
                [read] = self._read(reader, [Span(span.tree, span.start + first, span.start + last)], labels)
                found[wanted] = read[wanted[first:last]]
        return found


# Half precision moves a state by a few per cent of its length, and a wrong kernel by about all of it.
_TOLERANCE, _FLOAT32_TOLERANCE = 0.15, 0.005


@torch.inference_mode()
def check_one_pass(one_pass: OnePass, model: PreTrainedModel, chat: ChatTokenizer) -> None:
    # Long enough for the merged attention.
    trunk = chat.encode(" ".join(f"Twice {number} is {2 * number}." for number in range(200)))[:450]
    probe = tuple(trunk[:6])
    tree = PromptTree(trunk, [Branch(at, probe[:2], (probe[2:4], probe[4:])) for at in (20, 440, 450)])
    found = torch.cat([one_pass.verdict_states([Span(tree, *part)])[0] for part in ((0, 2), (2, 3))])
    prompts = [prompt for branch in tree.branches for prompt in tree.prompts(branch)]
    # A quantised layer rounds its inputs, whatever the model's dtype.
    exact = found.dtype == torch.float32 and not getattr(model.config, "quantization_config", None)
    for state, prompt in zip(found, prompts, strict=True):
        expected = model.get_decoder()(torch.tensor([prompt], device=model.device)).last_hidden_state[0, -1].float()
        error = float((state.to(expected) - expected).norm() / expected.norm())
        if not error <= (_FLOAT32_TOLERANCE if exact else _TOLERANCE):
            raise CasekitError(
                f"On this device the one-pass scorer differs from {model.name_or_path}'s own code by {error:.0%}. "
                "Set judge.device=cpu, and please report this."
            )


def tree_scorer(model: PreTrainedModel, batch_tokens: int, chat: ChatTokenizer) -> TreeScorer | None:
    """Return the one pass through the model's own layers, if that gives what the model itself does."""
    try:
        scorer = TreeScorer(model, batch_tokens)
        check_one_pass(scorer.short, model, chat)
    except (Unsupported, CasekitError):
        return None
    return scorer
