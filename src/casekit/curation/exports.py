"""Writes a curation again in the forms that other trainers read."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from casekit.curation.candidates import Candidates
from casekit.curation.strategies.prune import failure_rule
from casekit.curation.strategy import Strategy
from casekit.curation.thresholds import ThresholdSettings
from casekit.data.trace import as_json
from casekit.data.values import decoded_rows
from casekit.errors import CasekitError
from casekit.notes import note
from casekit.runs.files import atomic_write
from casekit.runs.folder import EXPORTS
from casekit.runs.reader import StoredCuration
from casekit.settings import as_list

Row = dict[str, Any]
Form = Literal["jsonl", "sharegpt", "stepwise"]

_INFO = "dataset_info.json"
_FILES = {"jsonl": ["train.jsonl"], "sharegpt": ["sharegpt.jsonl", _INFO], "stepwise": ["stepwise.jsonl"]}
_SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}


class ExportSettings(ThresholdSettings):
    export: Annotated[tuple[Form, ...], BeforeValidator(lambda value: as_list(value) or ())] = ()
    """Extra formats to write: `jsonl`, `sharegpt`, or `stepwise` (step labels for training a reward model)."""


def check_exports(settings: ExportSettings, strategy: Strategy[Any], conversations: bool) -> None:
    if (others := sorted(set(settings.export) - {"jsonl"})) and conversations:
        raise CasekitError(f"curate.export={others[0]} cannot hold tools and their results. Use curate.export=jsonl.")
    if "stepwise" in settings.export and not strategy.uses_scores:
        raise CasekitError(
            "curate.export=stepwise writes a judge's verdicts. Use a strategy that judges, such as prune."
        )
    # A conversation's masks are in its messages, as OpenAI's and Mistral's fine-tuning files have them.
    if strategy.masks and not conversations and (forms := [form for form in settings.export if form != "stepwise"]):
        raise CasekitError(
            f"curate.export={forms[0]} is for other trainers, which read no masks. Use curate.strategy=prune, "
            "or leave out the export and use `casekit train`."
        )


def exported_files(settings: ExportSettings) -> list[str]:
    return [name for form in dict.fromkeys(settings.export) for name in _FILES[form]]


def write_exports(
    settings: ExportSettings, failing: ThresholdSettings, curation: StoredCuration, traces: Candidates, name: str
) -> None:
    """Write each form that is asked for. `failing` says which steps fail, and `name` is the set's for LLaMA-Factory."""
    folder = curation.folder / EXPORTS
    for form in dict.fromkeys(settings.export):
        rows = (row for batch in curation.dataset() for row in decoded_rows(batch))
        lines = (
            _stepwise(traces, failing) if form == "stepwise" else map(_sharegpt, rows) if form == "sharegpt" else rows
        )
        _write_lines(folder / _FILES[form][0], lines)
    if "sharegpt" in settings.export:
        entry: Row = {
            "file_name": _FILES["sharegpt"][0],
            "formatting": "sharegpt",
            "columns": {"messages": "conversations"},
        }
        if curation.record.pairs:
            entry |= {
                "ranking": True,
                "columns": {"messages": "conversations", "chosen": "chosen", "rejected": "rejected"},
            }
        with atomic_write(folder / _INFO) as scratch:
            scratch.write_text(json.dumps({name: entry}, indent=2) + "\n", encoding="utf-8")


def _sharegpt(row: Row) -> Row:
    def turns(column: str) -> list[Row]:
        return [{"from": _SPEAKERS[turn["role"]], "value": turn["content"]} for turn in row[column]]

    if "messages" in row:
        return {"id": row["id"], "conversations": turns("messages")}
    return {
        "id": row["id"],
        "conversations": turns("prompt"),
        "chosen": turns("chosen")[0],
        "rejected": turns("rejected")[0],
    }


def _stepwise(traces: Candidates, settings: ThresholdSettings) -> Iterator[Row]:
    """Yield every trace that passed the filters, whole and kept or not: a reward model must see failing steps too."""
    traces.judge_fully()
    rule, incomplete = failure_rule(traces, settings), 0
    for trace in traces:
        if not trace.scores.is_complete(trace.thresholds):
            incomplete += 1
            continue
        failing = {each.step for each in rule.failing(trace.key, trace.scores)}
        labels = [step not in failing for step in range(len(trace.steps))]
        # The trainer puts its own separator after each step.
        yield {
            "id": trace.id,
            "prompt": trace.question,
            "completions": [s.strip() for s in trace.steps],
            "labels": labels,
        }
    if incomplete:
        note("The stepwise export leaves out %d traces with no step, or one without a verdict.", incomplete)


def _write_lines(path: Path, rows: Iterable[Row]) -> None:
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(as_json(row) + "\n" for row in rows)
