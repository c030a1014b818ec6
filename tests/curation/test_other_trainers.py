"""What plain TRL would train on, given a curated set as it is."""

import json
from pathlib import Path

import pytest
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

import casekit
from casekit.data.settings import DataSettings
from casekit.training.check import check_training
from tests.support.training import settings_for

THINKING, ATTEMPT = "Add them.\n\nCats purr [0.1 0.9].\n\nThat gives 4.", "Dogs bark [0.9 0.1].\n\nSo 4."
ROW = {"id": "a", "question": "Sum?", "thinking": THINKING, "attempt": ATTEMPT}
WHOLE = f"<think>\n{THINKING}\n</think>\n\n{ATTEMPT}"
CURATED = (
    "<|im_start|>user\nSum?<|im_end|>\n<|im_start|>assistant\n"
    "<think>\nAdd them.\n\nThat gives 4.\n</think>\n\nSo 4.<|im_end|>\n"
)
REPLY = [{"role": "assistant", "content": WHOLE}]


def trained_by_trl(rows, model, folder):
    config = SFTConfig(str(folder), use_cpu=True, bf16=False, pad_to_multiple_of=None)
    trainer = SFTTrainer(str(model), config, train_dataset=Dataset.from_list(rows))
    [labels] = next(iter(trainer.get_train_dataloader()))["labels"].tolist()
    return trainer.processing_class.decode([label for label in labels if label != -100])


@pytest.mark.parametrize(
    "columns",
    [
        {"prompt": "Sum?", "completion": WHOLE},
        {"prompt": "Sum?"},
        {"input_ids": [5, 6, 7], "attention_mask": [1, 1, 1]},
        {"labels": [True, False]},
        {"assistant_masks": [0, 1], "seq_lengths": [2]},
        {"text": WHOLE, "chosen": WHOLE, "rejected": "No."},
        {"tools": "a calculator", "chat_template_kwargs": "none"},
        {"image": "figure.png"},
    ],
    ids="+".join,
)
def test_no_column_of_the_source_takes_the_place_of_the_pruned_text(curated, tiny_model, tmp_path, columns):
    [row] = curated([{"question": "Sum?", "response": WHOLE, **columns}], strategy="prune").rows
    assert trained_by_trl([row], tiny_model(), tmp_path) == CURATED
    assert {name: row[f"source_{name}"] for name in columns} == columns


def test_an_export_has_no_unpruned_text_where_an_alpaca_reader_looks(curated):
    source = {"question": "Sum?", "response": WHOLE, "instruction": "Sum?", "output": WHOLE}
    done = curated([source], strategy="prune", export="jsonl")
    row = json.loads(Path(done.summary["exports"][0]).read_text(encoding="utf-8"))
    assert [name for name, value in row.items() if "Cats" in str(value)] == ["source_output"]


def in_the_loss(path, model, **data):
    return check_training(settings_for(model), DataSettings(path=path, **data))["example"].partition("⟦")[2]


@pytest.mark.parametrize("data", [{}, {"columns": {"system": None}}])
def test_of_a_masked_set_trl_gets_no_failing_step_and_casekit_keeps_them_as_context(
    curated, tiny_model, tmp_path, data
):
    done = curated([ROW], strategy="mask")
    assert trained_by_trl(done.rows, tiny_model(), tmp_path) == CURATED
    assert in_the_loss(done.summary["dataset"], tiny_model(), **data) == (
        "<think>\nAdd them.\n\n⟧Cats purr [0.1 0.9].\n\n⟦That gives 4.\n</think>\n\n"
        "⟧Dogs bark [0.9 0.1].\n\n⟦So 4.<|im_end|>⟧"
    )


@pytest.mark.parametrize("part", ["both", "attempt"])
@pytest.mark.parametrize("strategy", ["none", "prune", "mask"])
def test_a_masked_set_keeps_its_masks_when_it_is_curated_again(curated, tmp_path, strategy, part):
    attempt = f"Birds sing [0.6 0.9].\n\nFish swim [0.9 0.9].\n\n{ATTEMPT}"
    first = curated([ROW | {"attempt": attempt}], strategy="mask", aspects=["coherence"], threshold=0.5)
    [row] = curated(first.rows, strategy=strategy, part=part, aspects=["relevance"], threshold=0.7).rows
    masked = [row["attempt"][start:end].split()[0] for start, end in row["masked_attempt"]]
    assert masked == (["Birds", "Dogs"] if strategy == "mask" else ["Dogs"])
    reply = row["messages"][-1]["content"]
    assert ("Dogs" in reply, "Birds" in reply, "Fish" in reply) == (False, strategy == "none", True)


@pytest.mark.parametrize("aspect", ["thinking", "tools", "completion", "step_lengths", "rank_score", "labels", "image"])
def test_an_aspect_cannot_take_the_place_of_a_datasets_column(aspect):
    with pytest.raises(casekit.CasekitError, match=f"'{aspect}' is a column"):
        casekit.curate([{"question": "Why?", "attempt": "So."}], lambda question, steps: {aspect: [1]}, "top")
