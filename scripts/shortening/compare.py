"""Prints what each way of shortening does to the dependency graphs of some traces, as Markdown tables.

python scripts/shortening/compare.py FOLDER/aime24_gemini.jsonl FOLDER/qwq_preview_human.jsonl

A step checks or explores if it neither helps to derive the first conclusion with the gold answer, nor only restates or
concludes. The main derivation is the conclusion with the most ancestors, and those ancestors. The shares that lose a
premise, and of that derivation, are averaged over traces.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from graphs import Row, measure, read_graphs

import casekit
from casekit.stats import bootstrap_metrics, format_estimate

Measured = list[tuple[Row, dict[str, float]]]


def shortened(rows: Sequence[Row], keys: Mapping[str, Any]) -> Measured:
    data = [{name: row[name] for name in ("id", "question", "thinking", "attempt", "gold")} for row in rows]
    traces = casekit.curate(data, part="thinking", **keys).traces
    return [(row, measure(row, trace.steps, trace.removed)) for row, trace in zip(rows, traces, strict=True)]


def cells(measured: Measured) -> str:
    """Sum up the traces, with intervals from resampling questions. The first two cells weigh them by length."""
    columns = {name: np.array([each[name] for _, each in measured]) for name in measured[0][1]}
    lengths = np.array([len(row["thinking"]) for row, _ in measured])

    def summary(drawn: np.ndarray) -> dict[str, float]:
        removed, aside = (columns[name][drawn] @ lengths[drawn] for name in ("removed", "checking or exploring"))
        means = {name: float(columns[name][drawn].mean()) for name in ("lost a premise", "main derivation lost")}
        return {"removed": removed / lengths[drawn].sum(), "checking or exploring": aside / max(1, removed), **means}

    found = bootstrap_metrics(summary, [row["question"] for row, _ in measured])
    estimates = ({"value": found[name], "low": low, "high": high} for name, (low, high) in found["intervals"].items())
    return " | ".join(format_estimate(estimate, ".1f", 100) for estimate in estimates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--surprisal", metavar="MODEL", help="also run `surprisal`, with this model")
    arguments = parser.parse_args()
    arms: dict[str, dict[str, Any]] = {"shorten": {}, "random_shorten": {}, "first_solution": {}}
    if arguments.surprisal:
        arms["surprisal"] = {"surprisal": {"model": arguments.surprisal, "context": 2048}}
    for path in arguments.files:
        rows = read_graphs(path)
        found = {name: shortened(rows, {"strategy": name, **keys}) for name, keys in arms.items()}
        held_out = [(row, each) for row, each in found["shorten"] if row["held_out"]]
        print(f"\n{path.name}: {len(rows)} traces of {len({row['question'] for row in rows})} questions\n")
        print("| | removed | checking or exploring | lost a premise | main derivation lost |\n|---|---|---|---|---|")
        print(f"| `shorten`, on the {len(held_out)} held-out traces | {cells(held_out)} |")
        for name, measured in found.items():
            print(f"| `{name}` | {cells(measured)} |")


if __name__ == "__main__":
    main()
