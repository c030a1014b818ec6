"""The model card of a fitted judge."""

from casekit.judge.fitted.config import FittedConfig
from casekit.runs.provenance import redact_paths
from casekit.stats import shown


def held_out_table(config: FittedConfig) -> str:
    rows = [
        "| aspect | labels | steps | AUC | macro-F1 | AUC gain over length and position |",
        "|---|---|---|---|---|---|",
    ]
    for aspect, sources in config.fitting["held_out"].items():
        for source, metrics in sources.items():
            gain = shown(metrics["baselines"].get("length_and_position", {}), "judge_auc_gain")
            cells = [f"{metrics['steps']:,}", shown(metrics, "auc"), shown(metrics, "macro_f1"), gain]
            name = source.rpartition("/")[2]
            rows.append(f"| {' | '.join([aspect, name, *cells])} |")
    return "\n".join(rows)


def model_card(config: FittedConfig, title: str = "A fitted casekit judge") -> str:
    aspects = " and ".join(aspect.name for aspect in config.aspects)
    base = f" It was fitted starting from `{redact_paths(config.fitting['base'])}`." if "base" in config.fitting else ""
    notes = "".join(f"\n\n{note}" for note in config.fitting.get("notes", ()))
    return f"""---
library_name: casekit
---

# {title}

It scores each step of a reasoning trace for {aspects}, with linear heads on the first {max(config.layers)} layers of \
the frozen `{redact_paths(config.backbone)}`. Give this folder, or its Hub id, as `judge.model`.{base}{notes}

## Agreement on held-out questions

From {config.fitting["folds"]} folds by question, with 95% intervals by bootstrap over questions.

{held_out_table(config)}
"""
