"""The README of a dataset or model, written from its provenance and its source's licence."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from huggingface_hub import CardData, DatasetCardData, ModelCardData
from yaml import safe_dump

from casekit.runs.files import read_json
from casekit.runs.folder import CURATION
from casekit.runs.provenance import Provenance, notes_of

CARD = "README.md"


@dataclass(frozen=True)
class Licence:
    statement: str
    metadata: dict[str, Any] = field(default_factory=lambda: {"license": "unknown"})
    """For a card's head."""
    restricted: bool = False
    """The original is gated or private."""

    @property
    def is_unknown(self) -> bool:
        return self.metadata["license"] == "unknown"

    @classmethod
    def of_mixture(cls, parts: Sequence[tuple[str, "Licence"]]) -> "Licence":
        """The Hub's field takes one licence for the whole, which sources that differ do not give."""
        statement = "; ".join(f"{_code(name)}: {licence.statement}" for name, licence in parts)
        first, *others = (licence.metadata for _, licence in parts)
        metadata = first if all(each == first for each in others) else {"license": "unknown"}
        return cls(statement, metadata, any(licence.restricted for _, licence in parts))


_TAGS = ["casekit", "reasoning"]
_METHODS = {
    "reasoning": "It judged each step from the question and the earlier steps alone (CaSE), and wrote its reasons.",
    "best_of_n": "It saw the whole trace, and its sampled judgements voted on each step.",
    "function": "It is a function of its user's own, which was given the question and the steps.",
    "rubric": "It rated each whole trace under the rubric of the Filtered Reasoning Score.",
}
_CASE = "It judged each step from the question and the earlier steps alone (CaSE)."
_MASKED_STEPS = (
    "**Failing steps are masked.** `casekit train` reads them in `thinking` and `attempt`, and leaves the spans in "
    "`masked_thinking` and `masked_attempt` out of the loss. `messages` omits them, so a trainer that reads that "
    "column trains as on a pruned set."
)
_MASKED_TURNS = (
    '**Failing turns are masked.** In a conversation, each stays in `messages` with `"weight": 0`. TRL ignores that '
    "key and reads `prompt` and `completion`, in which only the last run of unmasked turns is trained."
)
_COLUMNS = "`messages` holds each row as TRL reads it, and `thinking` and `attempt` the two parts of its response."
_PAIR_COLUMNS = (
    "`prompt`, `chosen` and `rejected` hold each pair as TRL reads it, and `thinking` and `attempt` the two parts of "
    "the chosen response."
)


def write_card(curated: Path, arm: str) -> None:
    """Write the card of a curation's own dataset, by which `load_dataset` finds its rows."""
    folder, provenance = curated / "dataset", read_json(curated / CURATION)["origin"]
    files = sorted(folder.glob("data/*.parquet"))
    names, columns = [f"data/{file.name}" for file in files], pq.read_schema(files[0]).names
    card = dataset_card(arm, provenance, Licence("that of the source", {}), names, columns, 0)
    (folder / CARD).write_text(card, encoding="utf-8")


def dataset_card(
    repo: str, provenance: Provenance, licence: Licence, files: Sequence[str], columns: Sequence[str], left_out: int
) -> str:
    """Write the card of OWNER/NAME, or of a local set under its bare name. It lacks `left_out` gated rows."""
    source = provenance["source"]
    on_hub = [each["name"] for each in source.get("parts", [source]) if each["on_hub"]]
    head = {
        **licence.metadata,
        "task_categories": ["text-generation"],
        "tags": _TAGS,
        **({"source_datasets": on_hub} if on_hub else {}),
        "configs": [{"config_name": "default", "data_files": [{"split": "train", "path": list(files)}]}],
    }
    scores = ""
    if provenance["judge"] and set(provenance["judge"]["aspects"]) & set(columns):
        aspects = " and ".join(map(_code, provenance["judge"]["aspects"]))
        scores = f" Under {aspects} is each step's probability of passing; `step_lengths` gives its characters."
    rows = provenance["counts"]["rows_out"]
    incomplete = (
        f"**This is not the whole set.** Of its {rows:,} rows, {left_out:,} are from a gated benchmark such as GPQA, "
        "whose authors ask that its questions not be published, and are left out here. The figures below, and any "
        "model that was trained on the set, include them. The recipe below rebuilds the whole set."
    )
    loading = f'from datasets import load_dataset\n\nrows = load_dataset("{repo}", split="train")'
    masks = provenance.get("masks", _MASKED_TURNS if "tools" in columns else _MASKED_STEPS)
    paragraphs = [
        f"{rows - left_out:,} reasoning traces, curated with casekit from {_link(source, 'datasets/')}.",
        *([incomplete] if left_out else []),
        *([_block(loading, "python")] if "/" in repo else []),
        f"{_PAIR_COLUMNS if 'chosen' in columns else _COLUMNS} The source's other columns are kept.{scores}",
        *([masks] if provenance["counts"]["steps_masked"] else []),
        *_source(source, licence),
        *_curation(provenance),
        *_notes(provenance),
        *_recipe(provenance, "curate"),
    ]
    return _card(repo, DatasetCardData(**head), paragraphs)


def model_card(
    repo: str, provenance: Provenance, licence: Licence, data_licence: Licence, dataset_repo: str | None
) -> str:
    student, training = provenance["student"], provenance["training"]
    if not provenance["dataset"] and provenance["source"]["on_hub"]:
        dataset_repo = provenance["source"]["name"]
    head = {
        **licence.metadata,
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": [*_TAGS, "sft"],
        **({"base_model": student["name"]} if student["on_hub"] else {}),
        **({"datasets": [dataset_repo]} if dataset_repo else {}),
    }
    source = _link(provenance["source"], "datasets/")
    traces = "curated from" if provenance["dataset"] else "taken without curation from"
    paragraphs = [
        f"{_link(student)}, fine-tuned with casekit on reasoning traces {traces} {source}.",
        "## Training",
        _facts(
            {
                "Student": _link(student),
                "Its revision": student["revision"] and _code(student["revision"]),
                "Its licence": licence.statement,
                "Data": dataset_repo and _link({"name": dataset_repo, "on_hub": True}, "datasets/"),
                "Weights trained": "a LoRA adapter, since merged" if training["lora"] else "all",
                "Rows": f"{training['rows']:,}, with {training['trained_tokens']:,} tokens in the loss of an epoch",
                "Steps": f"{training['steps']:,}, of {training['global_batch_size']} rows",
                "Last training loss": f"{training['loss']:.3f}",
                "Format of responses": _code(training["format"]),
            }
        ),
        *_source(provenance["source"], data_licence),
        *(_curation(provenance["dataset"]) if provenance["dataset"] else ()),
        *_notes(provenance),
        *_recipe(provenance, "train"),
    ]
    return _card(repo, ModelCardData(**head), paragraphs)


def _source(source: Mapping[str, Any], licence: Licence) -> Iterator[str]:
    revision = _code(source["revision"]) if source["revision"] else "unknown" if source["on_hub"] else None
    yield "## Source"
    yield _facts({"Traces": _link(source, "datasets/"), "Revision": revision, "Licence": licence.statement})


def _curation(provenance: Provenance) -> Iterator[str]:
    counts, judge, thresholds = provenance["counts"], provenance["judge"], provenance["thresholds"] or {}
    stepwise = judge and judge["aspects"]
    yield "## Curation"
    yield _facts(
        {
            "Strategy": f"{_code(provenance['recipe']['curate']['strategy'])} ({provenance['strategy']})",
            "Other models": ", ".join(f"{_code(each['name'])} as {each['role']}" for each in provenance["models"]),
            "Rows": f"{counts['rows_out']:,} of {counts['rows_in']:,}",
            "Steps": f"{counts['steps_out']:,} of the {counts['steps_in']:,} in all rows",
            "Steps masked": counts["steps_masked"] and f"{counts['steps_masked']:,}",
            "Steps kept without a verdict": counts["steps_without_verdict"] and f"{counts['steps_without_verdict']:,}",
            "Scores overridden by a label file": counts.get("labels_applied") and f"{counts['labels_applied']:,}",
            "Part judged": stepwise and _code(provenance["recipe"]["data"].get("part", "both")),
            "Threshold": ", ".join(f"{name} {value:.3g}" for name, value in thresholds.items()),
            "Trained tokens that were judged": stepwise and f"{counts['share_of_trained_tokens_judged']:.1%}",
            "Tokens pruned or masked": counts["share_of_tokens_pruned"] and f"{counts['share_of_tokens_pruned']:.1%}",
        }
    )
    yield "\n".join(
        ["| rows | |", "|---:|---|", *(f"| {each['rows']:,} | {each['stage']} |" for each in counts["funnel"])]
    )
    yield from _judge(provenance)


def _judge(provenance: Provenance) -> Iterator[str]:
    yield "## Judge"
    if not (judge := provenance["judge"]):
        yield "No judge scored the steps of this set."
        return
    # Only a set that is drawn anew for each seed records one.
    if "seeds" in provenance["recipe"]:
        yield "This set is a random control. The judge's scores served only to match it to the curated set."
    revision = f" at revision {_code(judge['revision'])}" if judge["revision"] else ""
    if judge["heads"]:
        revision = f", a fitted judge: linear heads ({_code(judge['heads'])}) on a frozen model{revision}"
    yield f"{_code(judge['name'])}{revision}. {_METHODS.get(judge['method'], _CASE)} Its scores are model labels."
    if judge["prompts"]:
        yield "What it read for a question Q with the steps A and B:"
        yield from map(_block, judge["prompts"])
    if judge["probes"]:
        read = "The heads read the hidden states" if judge["heads"] else "A score is P(Yes) / (P(Yes) + P(No))"
        yield f"Its reply is begun with {' or '.join(map(_code, judge['probes']))}. {read} there."


def _notes(provenance: Provenance) -> Iterator[str]:
    if notes := notes_of(provenance):
        yield "## Notes"
        # Notes may quote the user's data, which must stay text.
        yield _block("\n".join(notes))


def _recipe(provenance: Provenance, verb: str) -> Iterator[str]:
    yield "## The recipe that rebuilds it"
    yield (
        f"Save it as `recipe.yaml` and run `casekit {verb} recipe.yaml`, with casekit {provenance['casekit']}. "
        "Local files are named without their folders, and servers' addresses and `engine_args` are left out."
    )
    yield _block(safe_dump(provenance["recipe"], sort_keys=False, allow_unicode=True).rstrip(), "yaml")


def _card(repo: str, head: CardData, paragraphs: Sequence[str]) -> str:
    return "\n\n".join([f"---\n{head.to_yaml()}\n---", f"# {repo.rpartition('/')[2]}", *paragraphs]) + "\n"


def _facts(facts: Mapping[str, Any]) -> str:
    return "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items() if fact)


def _link(original: Mapping[str, Any], prefix: str = "") -> str:
    if parts := original.get("parts"):
        return " and ".join(_link(each, prefix) for each in parts)
    name = original["name"]
    return f"[{name}](https://huggingface.co/{prefix}{name})" if original["on_hub"] else f"the local {_code(name)}"


def _code(text: str) -> str:
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(text: str, language: str = "") -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def _fence(text: str, minimum: int) -> str:
    """Return a run of backticks longer than any in the text, which is the user's and must stay text."""
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])
