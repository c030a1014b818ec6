"""What a training run would see and need, found out before any weights load."""

from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np

from casekit.data.mixture import open_traces
from casekit.data.settings import DataSettings
from casekit.hardware.memory import Training
from casekit.hardware.shape import Shape
from casekit.notes import note
from casekit.training.adapter import with_adapter
from casekit.training.batches import BatchLayout, count_steps
from casekit.training.examples import Example, Screen, TrainingSet, read_training_set
from casekit.training.held_out import held_out_examples
from casekit.training.settings import TrainSettings
from casekit.training.student import Student

_SHOWN_TOKENS = 60
"""Of a longer stretch, the example shows this many tokens at each end."""


def check_training(settings: TrainSettings, data: DataSettings, screen: Screen | None = None) -> dict[str, Any]:
    """Raises what `train` would raise on these rows, and otherwise describes them."""
    held_out_examples(settings)
    student = Student(settings)
    if settings.lora:
        with_adapter(student.checkpoint.empty_model(), settings.lora)
    rows = read_training_set(open_traces(data), student, screen)
    note_left_out(rows, student)
    return describe(rows, student, BatchLayout.of(settings, processes=1))


def describe(rows: TrainingSet, student: Student, layout: BatchLayout) -> dict[str, Any]:
    settings, examples = student.settings, rows.examples
    packed = settings.passed_through.get("packing")
    shortest, median, p90, p99, longest = np.percentile(rows.lengths, [0, 50, 90, 99, 100], method="nearest").tolist()
    with_thinking = [example for example in examples if example.thinking]
    turns = Counter(example.id for example in examples if example.in_conversation)
    return {
        "student": settings.model,
        "format": student.format.name,
        "rows": len(examples),
        "conversations": len(turns),
        "rows_of_conversations": turns.total(),
        "unusable_rows": len(rows.unusable),
        "overlong_rows": len(rows.overlong),
        "global_batch_size": layout.global_size,
        "steps": None if packed else count_steps(settings, layout, len(examples)),
        "tokens": sum(map(len, examples)),
        "trained_tokens": sum(int(example.trained.sum()) for example in examples),
        "masked_tokens": sum(map(_masked_tokens, examples)),
        "max_length": student.max_length,
        "lengths": {"min": shortest, "median": median, "p90": p90, "p99": p99, "max": longest},
        "rows_with_thinking": len(with_thinking),
        "rows_with_thinking_trained": sum(bool(example.trained[example.thinking].any()) for example in with_thinking),
        "end_token": student.tokenizer.eos_token,
        "rows_with_end_token_trained": sum(_ends(row, student) for row in examples),
        "example": mark(min(examples, key=_least_telling), student),
    }


def mark(example: Example, student: Student) -> str:
    """Return the row's text with ⟦ and ⟧ around the tokens that are in the loss."""
    thinking_end = example.thinking.stop if example.thinking else 0
    text = ""
    for trained, stretch in groupby(range(len(example)), key=lambda position: example.trained[position]):
        # Shortened on each side of the thinking's end, so that the delimiter there is always seen.
        sides = groupby(stretch, key=lambda position: position < thinking_end)
        shown = "".join(_shorten(example.tokens[list(side)].tolist(), student) for _, side in sides)
        text += f"⟦{shown}⟧" if trained else shown
    return text


def _shorten(tokens: list[int], student: Student) -> str:
    decode, hidden = student.tokenizer.decode, len(tokens) - 2 * _SHOWN_TOKENS
    if hidden < _SHOWN_TOKENS:
        return str(decode(tokens))
    return f"{decode(tokens[:_SHOWN_TOKENS])} [… {hidden:,} tokens …] {decode(tokens[-_SHOWN_TOKENS:])}"


def _ends(example: Example, student: Student) -> bool:
    """Whether the row teaches stopping. A tool call may end with another special token than a reply does."""
    last, tokenizer = int(example.tokens[-1]), student.tokenizer
    is_end = last == tokenizer.eos_token_id or (example.in_conversation and last in tokenizer.added_tokens_decoder)
    return is_end and bool(example.trained[-1])


def _masked_tokens(example: Example) -> int:
    return int((~example.trained[example.prompt_length :]).sum())


def _least_telling(example: Example) -> tuple[bool, bool, int]:
    return not _masked_tokens(example), not example.thinking, len(example)


def note_left_out(rows: TrainingSet, student: Student) -> None:
    if rows.unusable:
        note(f"{len(rows.unusable):,} rows are left out. The first: {rows.unusable[0].reason}")
    dropped = len(rows.lengths) - len(rows.examples)
    if dropped:
        split = f", from {len(rows.overlong):,} conversations," if dropped > len(rows.overlong) else ""
        note(f"{dropped:,} rows{split} are left out for being longer than {student.max_length:,} tokens.")
    if truncated := sum(length > student.max_length for length in rows.lengths) - dropped:
        note(f"{truncated:,} rows are cut at {student.max_length:,} tokens, and so lack the end token.")
    if not rows.shared_system and all(example.system for example in rows.examples):
        note("Every row has a system prompt, and not the same one. Give evaluate.system_prompt to match.")


def training_need(student: Student, longest_row: int) -> Training:
    settings, keys, model = student.settings, student.settings.passed_through, student.checkpoint.empty_model()
    shape, adapter = Shape.of(model), 0
    if settings.lora:
        adapted = with_adapter(model, settings.lora)
        adapter = sum(parameter.numel() for parameter in adapted.parameters() if parameter.requires_grad)
    pads = settings.per_device_train_batch_size > 1 or keys.get("packing") or keys.get("pad_to_multiple_of")
    recomputation = keys.get("activation_checkpointing_kwargs") or keys.get("gradient_checkpointing_kwargs")
    offloads = keys.get("activation_offloading") or (isinstance(recomputation, dict) and recomputation.get("offload"))
    return Training(
        shape,
        student.max_length if keys.get("packing") else longest_row,
        adapter,
        settings.per_device_train_batch_size,
        masked=bool(pads) and "flash" not in str(settings.model_arguments.get("attn_implementation")),
        recomputes=settings.recomputes_activations,
        offloads_activations=bool(offloads),
        global_rows=None if "gradient_accumulation_steps" in keys else BatchLayout.of(settings, 1).global_size,
    )
