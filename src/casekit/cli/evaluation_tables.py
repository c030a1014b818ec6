"""An evaluation's summary as tables for a terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from casekit.cli.terminal import printable
from casekit.evaluation.measures import amount, measure_of
from casekit.stats import POWER, format_estimate

Metrics = Mapping[str, Any]
Row = dict[str, str]

ONLY_ARM = "default"
"""The name of the arm of a recipe that has no `arms`, which its user has never seen."""

_INTERVALS = "The brackets hold 95% confidence intervals over questions."
_ACCURACY = (
    f"{_INTERVALS} The counts are of responses. One that is cut off reached the token limit or never closed its "
    "thinking, and one that is unparseable has no final answer that could be graded."
)
_QUALITY = (
    "A response passes if the judge passes all its steps. The second line of each row gives the share of single "
    "steps that pass. There is no figure where the judge gave too few verdicts."
)
_FRS = (
    "FRS is a judge's mean rating, from 0 to 100, of the responses in which the model was most confident. "
    "Those that the judge failed to rate are left out."
)
_DIFFERENCES = (
    "Each is the first arm minus the second, in percentage points unless it is a length or a loss. The last column is "
    f"the smallest true difference that this run had an {POWER:.0%} chance to detect."
)


def evaluate(summary: Metrics) -> list[Table | str]:
    """Return the tables for which there are metrics, and then what they mean in words."""
    arms, compared = summary["arms"], summary["comparisons"]
    names = dict.fromkeys(name for pooled in arms.values() for name in pooled["benchmarks"])
    cells = [
        ({"benchmark": name, "arm": arm}, pooled["benchmarks"][name])
        for name in names
        for arm, pooled in arms.items()
        if name in pooled["benchmarks"]
    ]
    made = [
        make_table("Accuracy (%)", [label | _accuracy(metrics) for label, metrics in cells], _ACCURACY),
        make_table("Responses", [label | _costs(metrics) for label, metrics in cells]),
        make_table("Several samples and seeds (%)", [label | row for label, each in cells if (row := _samples(each))]),
        make_table(
            "Reasoning quality by CaSE (% that pass)",
            [label | _case(metrics) for label, metrics in cells if "aspects" in metrics],
            _QUALITY,
        ),
        make_table("Held-out loss, in nats per token", list(_held_out(arms)), _INTERVALS),
        make_table(
            "Filtered Reasoning Score (FRS)",
            [label | _frs(each["frs"]) for label, each in cells if "frs" in each],
            _FRS,
        ),
        make_table(
            "FRS by the share of responses kept", [label | row for label, each in cells if len(row := _curve(each)) > 1]
        ),
        *_rankings(summary.get("rankings")),
        make_table(
            "Differences, with 95% intervals over questions and seeds", list(map(_difference, compared)), _DIFFERENCES
        ),
    ]
    # A trade puts the costs in words.
    kinds = [(each, measure_of(each["measure"]).kind) for each in compared]
    in_words = [each for each, kind in kinds if kind == "result" or (kind == "aspect" and each["differs"])]
    sentences = [each["sentence"] for each in (*in_words, *summary["trades"])]
    warnings = dict.fromkeys([*(warning for each in compared for warning in each["warnings"]), *summary["notes"]])
    notes = [*(f"Note: {each}" for each in warnings), *(each["sentence"] for each in summary["out_of_date"])]
    return [*(table for table in made if table.row_count), *sentences, *notes]


def make_table(title: str, rows: Iterable[Mapping[str, Any]], caption: str = "") -> Table:
    """Make a table whose columns are the rows' keys. Cells are `Text`, so that a user's brackets are no markup."""
    cells = [
        {name: f"{value:,}" if isinstance(value, int) else str(value) for name, value in row.items()} for row in rows
    ]
    cells = [{printable(name): printable(value) for name, value in row.items()} for row in cells]
    names = list(dict.fromkeys(name for row in cells for name in row))
    if "arm" in names and "against" not in names and all(row["arm"] == ONLY_ARM for row in cells):
        names.remove("arm")
    table = Table(title=Text(printable(title)), caption=Text(f"{caption}\n") if caption else None, box=box.SIMPLE_HEAD)
    table.title_justify = table.caption_justify = "left"
    table.show_header = bool("".join(names).strip())
    for name in names:
        table.add_column(Text(name), overflow="fold")
    for row in cells:
        table.add_row(*(Text(row.get(name, "")) for name in names))
    return table


def _shown(estimate: Metrics, scale: float = 100, style: str = ".1f") -> str:
    return format_estimate(estimate, style, scale)


def _accuracy(metrics: Metrics) -> Row:
    outcomes = {outcome.replace("_", " "): str(count) for outcome, count in metrics["outcomes"].items()}
    if "graders_differ" in metrics:
        outcomes["grader"] = f"Math-Verify; casekit's differs on {metrics['graders_differ']}"
    return {"accuracy": "at least " * metrics["accuracy_is_lower_bound"] + _shown(metrics["accuracy"]), **outcomes}


def _costs(metrics: Metrics) -> Row:
    unit = "tokens" if "tokens" in metrics["length"] else "characters"
    shares = {f"{name} (%)": _shown(metrics[name]) for name in ("unfinished", "loops") if name in metrics}
    return {"mean length": f"{_shown(metrics['length'][unit], 1, ',.0f')} {unit}", **shares}


def _samples(metrics: Metrics) -> Row:
    row = {}
    if "pass_at" in metrics:
        k, estimate = list(metrics["pass_at"].items())[-1]
        row = {f"pass@{k}": _shown(estimate), "majority vote": _shown(metrics["majority"])}
    if len(by_seed := metrics["accuracy_by_seed"]) > 1:
        row["accuracy by seed"] = " ".join(f"{100 * value:.1f}" for value in by_seed.values())
    return row


def _case(metrics: Metrics) -> Row:
    row = {name: f"{_shown(each['solutions'])}\n{_shown(each['steps'])}" for name, each in metrics["aspects"].items()}
    if lacking := metrics["steps_without_verdict"]:
        row["no verdict"] = f"{lacking:,} steps"
    return row | {"mean steps": f"{metrics['length']['steps']['value']:,.1f}"}


def _held_out(arms: Metrics) -> Iterator[Row]:
    for arm, pooled in arms.items():
        if loss := pooled.get("held_out_loss"):
            by_seed = " ".join(f"{value:.3f}" for value in loss["by_seed"].values())
            yield {"arm": arm, "loss": _shown(loss, 1, ".3f"), "by seed": by_seed}


def _difference(compared: Metrics) -> Row:
    interval = "" if compared["low"] is None else f" [{amount(compared, 'low')}, {amount(compared, 'high')}]"
    return {
        **{key: compared[key] for key in ("arm", "against", "benchmark", "measure")},
        "difference": amount(compared, "value") + interval,
        "smallest detectable": "too little data"
        if compared["detectable"] is None
        else amount(compared, "detectable")[1:],
    }


def _frs(frs: Metrics) -> Row:
    row = {
        f"FRS, top {frs['top_percent']}%": _shown(frs["score"], 1),
        "their accuracy (%)": _shown(frs["high_confidence_accuracy"]),
        "responses kept": str(frs["kept"]),
        "not rated": str(frs["failed"]),
    }
    return row | (
        {"selection gain": _shown(frs["selection_gain"]["score"], 1, "+.1f")} if "selection_gain" in frs else {}
    )


def _curve(metrics: Metrics) -> Row:
    return {
        f"{percent}%": _shown(point["score"], 1) for percent, point in metrics.get("frs", {}).get("curve", {}).items()
    }


def _rankings(rankings: Metrics | None) -> list[Table]:
    if rankings is None:
        return []
    overall = rankings["overall"]
    ranks = [
        {
            "arm": arm,
            "accuracy (%)": _shown(each["accuracy"]),
            "rank": str(each["accuracy_rank"]),
            "FRS": _shown(each["frs"], 1),
            "rank by FRS": str(each["frs_rank"]),
        }
        for arm, each in sorted(overall["arms"].items(), key=lambda item: item[1]["frs_rank"])
    ]
    pairs = [
        dict(zip(("benchmark", "and"), pair["benchmarks"], strict=True), spearman=_shown(pair["correlation"], 1, ".2f"))
        for pair in rankings["frs_between_benchmarks"]
        if pair["correlation"]["value"] is not None
    ]
    caption = f"Rank correlation: {_shown(overall['correlation'], 1, '.2f')}"
    return [
        make_table(f"Ranks, by the mean over {', '.join(rankings['benchmarks'])}", ranks, caption),
        make_table("Rank correlation of FRS between benchmarks", pairs),
    ]
