"""Each verb's result as a person reads it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.filesize import decimal
from rich.table import Table

from casekit.cli.evaluation_tables import ONLY_ARM, evaluate, make_table
from casekit.cli.hardware_tables import hardware, smoke
from casekit.cli.inspection_tables import inspect
from casekit.judge.faults import FAULTS
from casekit.stats import shown

Result = Mapping[str, Any]
Parts = Iterator[Table | str]


def with_arm_explained(parts: Iterable[Table | str]) -> Parts:
    """Say what an arm is, before the first table that lists any."""
    explained = False
    for part in parts:
        if not explained and isinstance(part, Table) and {"arm", "arms"} & {str(each.header) for each in part.columns}:
            explained = True
            yield "Each arm is one variant of the experiment, as named under `arms` in the recipe.\n"
        yield part


def run(result: Result) -> Parts:
    if result.get("smoke"):
        yield from smoke(result)
        return
    answer = list(report(result["report"])) if result["report"] else []
    for stage, show in (("generate", generate), ("curate", _curation), ("train", train), ("evaluate", evaluate)):
        if result[stage].get("arms"):
            # The report names what is out of date, in every arm, and the warnings that bear on its answer.
            parts = show({**result[stage], "out_of_date": []} if answer else result[stage])
            yield from (part for part in parts if part not in answer)
    yield f"\nAll results are in {result['output_dir']}"
    yield from answer
    if result["push"]:
        yield from push(result["push"])


def generate(result: Result) -> Parts:
    counts = ("questions", "responses", "cut_off", "tokens")
    rows = ({"arm": name} | {key.replace("_", " "): arm[key] for key in counts} for name, arm in result["arms"].items())
    yield make_table("Generation", rows)
    for name, arm in result["arms"].items():
        yield _about(name, f"The responses {'were already' if arm['skipped'] else 'are'} in {arm['dataset']}")


def score(result: Result) -> Parts:
    rows = (
        {
            "arm": name,
            "traces": arm["traces"],
            "newly judged": arm["judged_traces"],
            "steps": arm["steps"],
            **{f"steps passing {aspect}": _percent(rate) for aspect, rate in arm["pass_rates"].items()},
            "judged with truncated context": arm["windowed_steps"],
            "not scored": arm["failed_steps"],
        }
        for name, arm in result["arms"].items()
    )
    yield make_table("Scores", rows)
    yield from dict.fromkeys(f"The scores are in {arm['scores']}" for arm in result["arms"].values())


def curate(result: Result) -> Parts:
    yield from _curation(result)
    yield f"To see what was changed and why, run: casekit report {shlex.quote(result['output_dir'])}"


def _curation(result: Result) -> Parts:
    rows = (
        {
            "arm": name,
            "strategy": arm["strategy"],
            "rows": f"{arm['rows_in']:,} -> {arm['rows_out']:,}",
            "steps": f"{arm['steps_in']:,} -> {arm['steps_out']:,}",
            "characters per row": f"{arm['mean_characters_in']:,.0f} -> {arm['mean_characters_out']:,.0f}",
            "tokens removed or masked": _percent(arm["share_of_tokens_pruned"]),
        }
        for name, arm in result["arms"].items()
    )
    yield make_table("Curation (before -> after)", rows, "Removed tokens are counted within the rows that were kept.")
    for name, arm in result["arms"].items():
        for reason, rows_removed in (pair for each in arm["filters"] for pair in each["removed"].items()):
            yield _about(name, f"Filtered out, {rows_removed:,} of the rows: {reason}.")
        if 0 < (judged := arm["share_of_trained_tokens_judged"]) < 0.9995:
            yield _about(name, f"The judge scored {judged:.1%} of the response tokens that remain for training.")
        if (ranking := arm.get("ranking")) and (correlation := ranking["length_correlation"]) is not None:
            where = "within a question" if ranking["questions"] else "over all rows"
            yield _about(
                name,
                f"Ranking by the {ranking['prefer']} {ranking['by']} has a rank correlation of {correlation:+.2f} "
                f"with length, {where}. At +1 it would always prefer the longer response.",
            )
    for name, arm in result["arms"].items():
        state = "was already up to date" if arm["skipped"] else "is"
        yield _about(name, f"The dataset {state} in {arm['dataset']}")
        yield from (_about(name, f"It is exported to {path}") for path in arm.get("exports", ()))


def _about(arm: str, sentence: str) -> str:
    return sentence if arm == ONLY_ARM else f"{arm}: {sentence}"


def train(result: Result) -> Parts:
    rows = (
        {
            "arm": name,
            "seed": seed,
            "rows": done["rows"],
            "optimiser steps": done["steps"],
            "last loss": f"{done['loss']:.3f}",
            **({"held-out loss": f"{done['held_out_loss']:.3f}"} if "held_out_loss" in done else {}),
            "model": done["model"],
        }
        for name, arm in result["arms"].items()
        for seed, done in arm["seeds"].items()
    )
    yield make_table("Training", rows)
    if reused := sum(done["skipped"] for arm in result["arms"].values() for done in arm["seeds"].values()):
        yield f"Training was skipped for {reused} of these models, as it was already done. Add --force to repeat it.\n"


def report(result: Result) -> Parts:
    if result["out_of_date"] or (result["curated"] and result["has_models"]):
        yield f"Did curation help? {result['answer']} {result['explanation']}"
        yield from (f"Note: {warning}" for warning in result["warnings"])
    elif result["curated"]:
        yield from (_about(name, f"{done}.") for name, done in result["curated"].items())
        yield "The data has been curated, and no model has been trained on it yet."
    elif not result["has_models"]:
        yield "The traces have been scored, but not curated yet."
    yield from (f"Note: {text}" for text in result["notes"])
    yield from (each["sentence"] for each in result["out_of_date"])
    yield f"Open the report in a browser: {result['report']}"
    yield from (f"The W&B dashboard is at {url}" for url in result["dashboards"])
    yield from (f"To upload the W&B runs that are on disk: {command}" for command in result["sync"])
    if result["next"]:
        yield result["next"]


def push(result: Result) -> Parts:
    for repo in result["repos"]:
        what = f"{'private' if repo['private'] else 'PUBLIC'} {repo['type']}"
        if not result["dry_run"]:
            yield f"{'Pushed' if repo['changed'] else 'Up to date'}: {repo['url']} ({what})"
            continue
        yield f"Would push the {what} {repo['repo']}:"
        yield from (f"  {name} ({decimal(size)})" for name, size in repo["files"].items())
        yield from (f"  Note: {warning}" for warning in repo["warnings"])
    if result["dry_run"]:
        for repo in {repo["type"]: repo for repo in result["repos"]}.values():
            yield f"\nThe card of the {repo['type']} {repo['repo']}:\n\n{repo['card']}"
        size = sum(sum(repo["files"].values()) for repo in result["repos"])
        yield f"This was a dry run: nothing was sent of these {decimal(size)}. Add --json to see every card."


def clean(result: Result) -> Parts:
    if not result["entries"]:
        yield "There is nothing to clean: the run folder holds no replaced models, datasets or checkpoints."
        return
    rows = (
        {**{key: entry[key] for key in ("path", "what", "since")}, "size": decimal(entry["bytes"])}
        for entry in result["entries"]
    )
    yield make_table("Deleted" if result["deleted"] else "Replaced, and no longer in use", rows)
    if not result["deleted"]:
        yield f"Add --delete to delete these {decimal(result['bytes'])} for good, with any files of yours among them."


def plan(result: Result) -> Parts:
    arms = result["arms"]
    rows = ({"arm": name, **_judging(arm), "`casekit run` would": _to_do(arm["actions"])} for name, arm in arms.items())
    shared = sum(bool(arm.get("traces_to_judge")) for arm in arms.values()) > 1
    yield make_table("Plan", rows, "Arms with the same judge and traces share their scores." if shared else "")
    if not any(arm["actions"] for arm in arms.values()):
        yield "No curate, train or evaluate section is set, so these figures are for `casekit curate`."
    for name, arm in arms.items():
        causes = (action for action in arm["actions"] if action["cause"])
        yield from dict.fromkeys(f"{name}, {action['stage']}: {action['cause']}." for action in causes)
    for names, work in _alike(arms, "generate"):
        cost = f"{work['responses']:,} responses and at most {work['most_generated_tokens']:,} tokens"
        yield _about(names, f"Answering {work['questions']:,} questions takes {cost}. Plan again for what follows.")
    for names, check in _alike(arms, "train"):
        yield from _training_check(names, check)
    for names, check in _alike(arms, "evaluate"):
        questions = ", ".join(f"{name} ({count:,} questions)" for name, count in check["benchmarks"].items())
        cost = f"{check['responses']:,} responses and at most {check['most_generated_tokens']:,} tokens for each model"
        yield _about(names, f"Evaluating on {questions} takes {cost}.")
    yield from hardware(result["hardware"])


def _alike(arms: Result, stage: str) -> Iterator[tuple[str, Result]]:
    """Yield each distinct check of a stage, with the names of the arms that it holds for."""
    groups: dict[str, list[str]] = {}
    for name, arm in arms.items():
        if arm.get(stage):
            groups.setdefault(repr(arm[stage]), []).append(name)
    return ((", ".join(names), arms[names[0]][stage]) for names in groups.values())


def _judging(arm: Result) -> dict[str, Any]:
    if "rows" not in arm:
        return {}
    bound = "at most " if arm.get("lazy") else "" if arm.get("judge_tokens_exact", True) else "about "
    found = {
        "rows": arm["rows"],
        "steps": arm["steps"],
        "traces to judge": arm["traces_to_judge"],
        "tokens to judge": f"{bound}{arm['judge_tokens']:,}",
    }
    if "lazy_hours" in arm:
        return {**found, "tokens to judge": f"about {arm['lazy_judge_tokens']:,}", "hours": f"{arm['lazy_hours']:.2g}"}
    return {**found, "hours": f"{arm['hours']:.2g}"} if "hours" in arm else found


def _to_do(actions: Iterable[Result]) -> str:
    stages: dict[str, list[str]] = {}
    for action in actions:
        if not action["finished"]:
            stages.setdefault(action["stage"], []).extend([] if action["seed"] is None else [str(action["seed"])])
    return (
        ", ".join(f"{stage} (seed {' '.join(seeds)})" if seeds else stage for stage, seeds in stages.items())
        or "do nothing"
    )


def _training_check(name: str, check: Result) -> Parts:
    rows, thinking = check["rows"], check["rows_with_thinking"]
    too_long = "too long, whole or in part" if check["conversations"] else "rows too long"
    facts = {
        "model to fine-tune": check["student"],
        "thinking format": check["format"],
        "rows": f"{rows:,} usable, {check['unusable_rows']:,} unusable",
        **({"conversations": _conversations(check)} if check["conversations"] else {}),
        too_long: f"{check['overlong_rows']:,} over {check['max_length']:,} tokens",
        "optimiser steps": check["steps"] or "not known until the rows are packed",
        "global batch size": check["global_batch_size"],
        "tokens in the loss": f"{check['trained_tokens']:,} of {check['tokens']:,}",
        "tokens per row": ", ".join(f"{key} {value:,}" for key, value in check["lengths"].items()),
        "thinking in the loss": f"in {check['rows_with_thinking_trained']:,} of the {thinking:,} rows that have any",
        "end token in the loss": f"{check['end_token']} in {check['rows_with_end_token_trained']:,} of {rows:,} rows",
    }
    title = "Training" if name == ONLY_ARM else f"Training {name}"
    caveat = "The data is not curated yet, so these figures are for the uncurated rows." * check["awaits_curation"]
    yield make_table(title, ({"": key, " ": value} for key, value in facts.items()), caveat)
    yield f"Here is one row, with the tokens in the loss between ⟦ and ⟧:\n{check['example']}\n"


def _conversations(check: Result) -> str:
    count, rows = check["conversations"], check["rows_of_conversations"]
    return f"{count:,}" + f", split into {rows:,} rows, as the chat template rewrites earlier turns" * (rows > count)


def agreement(result: Result) -> Parts:
    methods = {"Best-of-N" if result["method"] == "best_of_n" else "CaSE": result["aspects"]}
    if result["best_of_n"]:
        methods["Best-of-N"] = result["best_of_n"]
    steps, solutions, first_errors = [], [], []
    for aspect, own in result["aspects"].items():
        for method, aspects in methods.items():
            metrics, names = aspects[aspect], {"aspect": aspect, "scored by": method}
            steps.append(
                {
                    **names,
                    "steps": metrics["steps"],
                    "not scored": metrics["steps_without_verdict"],
                    **_metrics(metrics),
                }
            )
            solutions.append({**names, "solutions": metrics["solution"]["solutions"], **_metrics(metrics["solution"])})
            if found := metrics.get("processbench"):
                first_errors.append(
                    {
                        "scored by": method,
                        **{
                            key.replace("_", " "): shown(found, key)
                            for key in ("f1", "accuracy_with_error", "accuracy_without_error")
                        },
                    }
                )
        for baseline, metrics in own["baselines"].items():
            steps.append(
                {
                    "aspect": aspect,
                    "scored by": f"baseline: {baseline.replace('_', ' ')}",
                    **_metrics(metrics),
                    "judge's AUC gain": shown(metrics, "judge_auc_gain"),
                }
            )
    yield make_table(f"{result['judge']} against labelled steps, with 95% intervals over questions", steps)
    yield (
        "The baselines use no judge: they pass every step, or go by its length or position. "
        "A judge is useful only if it beats them.\n"
    )
    yield make_table("Whole solutions, which pass if every step does", solutions)
    if first_errors:
        yield make_table("The first wrong step, as ProcessBench scores it", first_errors)
    for basis, found in result["answers"].items():
        words = {True: "yes", False: "no", None: "unknown"}
        cells = (
            {
                "every step correct": words[cell["every_step_correct"]],
                "relevant and coherent": words[cell["relevant_and_coherent"]],
                "solutions": cell["solutions"],
                "right answer": shown(cell, "right_answer"),
            }
            for cell in found["cross_table"]
        )
        yield make_table(f"Final answers, by {basis.replace('_', ' ')}", cells)
    yield from _disagreements(result)
    for aspect, metrics in result["aspects"].items():
        if metrics["steps"] and metrics["auc"] is None:
            yield f"On {aspect}, there is no AUC, as that needs both passing and failing labels."
        elif (interval := metrics["intervals"].get("auc")) and interval[0] <= 0.5:
            yield f"On {aspect}, these labels do not show the judge to be better than chance."


def _disagreements(result: Result) -> Parts:
    worst = [
        {
            "aspect": each["aspect"],
            "the judge": "fails a good step" if each["kind"] == "false_alarm" else "passes a bad step",
            "score": f"{each['score']:.3f}",
            "row": each["row"],
            "step": each["step"],
            "text": _start_of(each["text"]),
        }
        for each in result["disagreements"]
    ]
    if worst:
        yield make_table("The worst disagreements", worst, "Rows and steps count from 0. --json has the whole text.")
    for aspect, metrics in result["aspects"].items():
        if best := metrics["best_threshold"]:
            yield (
                f"On {aspect}, a threshold of {best['threshold']:.4g} in place of {metrics['threshold']:.4g} suits "
                f"these labels best: macro-F1 {best['macro_f1']:.3f}, with {best['caught']:.0%} of bad steps caught "
                f"and {best['false_alarms']:.0%} of good ones failed. Those are cross-validated."
            )


def _start_of(text: str, length: int = 160) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[:length]}…"


def check(result: Result) -> Parts:
    rows = (
        {
            "fault": name.replace("_", " "),
            "aspect": ", ".join(found.get("aspects", "-")),
            "planted": found["planted"],
            "caught": shown(found, "caught"),
            "false alarms": shown(found, "false_alarms"),
            "AUC": shown(found, "auc"),
            "caught at 5% false alarms": shown(found, "caught_at_5_percent_false_alarms"),
        }
        for name, found in result["faults"].items()
    )
    yield make_table(f"{result['judge']} on faults planted in {result['traces']} traces, with 95% intervals", rows)
    yield "The faults were planted in copies of your traces:"
    yield from (f"  {name.replace('_', ' ')}: {FAULTS[name].meaning}" for name in result["faults"])
    yield (
        "`caught` is the fraction of faults that the judge failed, and `false alarms` the fraction of untouched steps "
        "that it failed. An AUC of 0.5 is chance, and 1 is perfect. If the AUC is high but few faults are caught, "
        "set curate.threshold=auto."
    )
    faults = result["faults"].items()
    if unseen := [name for name, found in faults if (auc := found.get("intervals", {}).get("auc")) and auc[0] <= 0.5]:
        yield f"The judge is not clearly better than chance on: {', '.join(unseen).replace('_', ' ')}."


def fit(result: Result) -> Parts:
    rows = (
        {"aspect": aspect, "labels": source, "steps": metrics["steps"], **_metrics(metrics)}
        | ({"rank correlation": f"{metrics['rank_correlation']:.3f}"} if "rank_correlation" in metrics else {})
        | ({"AUC before": shown(metrics, "base_auc")} if "base_auc" in metrics else {})
        for aspect, sources in result["held_out"].items()
        for source, metrics in sources.items()
    )
    yield make_table("Agreement on held-out questions, with 95% intervals", rows)
    yield f"To use the fitted judge, set judge.model={result['judge']}"


def init(result: Result) -> Parts:
    yield f"Wrote {result['recipe']}. Edit it, then run: casekit plan {result['recipe']}"


def _metrics(metrics: Result) -> dict[str, str]:
    return {
        "accuracy": shown(metrics, "accuracy"),
        "macro-F1": shown(metrics, "macro_f1"),
        "AUC": shown(metrics, "auc"),
    }


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


SHOW = {
    each.__name__: each
    for each in (
        inspect,
        run,
        plan,
        generate,
        score,
        curate,
        train,
        evaluate,
        report,
        push,
        clean,
        agreement,
        check,
        fit,
        init,
    )
}
