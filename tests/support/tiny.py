"""Random-weight models of real architectures, small enough to build in a test."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)

CORPUS = [
    "system user assistant think answer Question: Step: Relevant: Coherent: Correct: Yes No yes no",
    "Yes\nNo\nyes\nno\nThe step is a needed part of the solution, and it follows from the earlier steps.",
    "What is the sum of two and three? First we add the numbers, so the final answer is \\boxed{5}.\n\n",
]

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    # Far above the default, so that a leak between steps moves a score by much more than rounding does.
    "initializer_range": 0.2,
}

ARCHITECTURES = {
    "llama": ("llama", {}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "phi3": ("phi3", {}),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 16,
            "sliding_window": 24,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        },
    ),
    "qwen3_5": (
        "qwen3_5_text",
        {
            "head_dim": 32,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        },
    ),
}


@cache
def _trained_backend(*texts):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1024 if texts else 512,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        show_progress=False,
    )
    backend.train_from_iterator([*CORPUS, *texts], trainer)
    backend.add_tokens(["<think>", "</think>"])
    return backend.to_str()


def tiny_tokenizer(chat_template=CHATML, eos_token="<|im_end|>", pad_token="<|endoftext|>", texts=()):
    """It learns the words of `texts` too, which it would otherwise spell out."""
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_backend(*texts)),
        eos_token=eos_token,
        pad_token=pad_token,
        chat_template=chat_template,
    )


def save_tiny_model(folder, architecture="llama", tokenizer=None, seed=0, wrapper=None, **overrides):
    """`wrapper` holds the config keys of a multimodal model around the language model."""
    tokenizer = tokenizer or tiny_tokenizer()
    model_type, particulars = ARCHITECTURES.get(architecture, (architecture, {}))
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    config = AutoConfig.for_model(
        model_type, **{"vocab_size": len(tokenizer), **ids, **SHAPE, **particulars, **overrides}
    )
    torch.manual_seed(seed)
    if wrapper:
        model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(**wrapper, text_config=config))
    else:
        model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Norm weights and biases start at one or zero, where leaving them out would go unnoticed.
        for name, parameter in model.named_parameters():
            if "norm" in name or name.endswith("bias"):
                parameter.add_(0.2 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def longest_prompt(branch):
    """The tokens of the longest of the separate prompts that a tree's branch stands for."""
    return branch.at + len(branch.stem) + max(map(len, branch.leaves))
