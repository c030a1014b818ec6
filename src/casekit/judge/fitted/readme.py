"""The README of a fitted judge."""

from casekit.intervals import shown
from casekit.judge.fitted.card import Card


def held_out_table(card: Card) -> str:
    rows = [
        "| aspect | labels | steps | AUC | macro-F1 | AUC gain over length and position |",
        "|---|---|---|---|---|---|",
    ]
    for aspect, sources in card.fitting["held_out"].items():
        for source, figures in sources.items():
            gain = shown(figures["baselines"].get("length_and_position", {}), "judge_auc_gain")
            cells = [f"{figures['steps']:,}", shown(figures, "auc"), shown(figures, "macro_f1"), gain]
            name = source.rpartition("/")[2]
            rows.append(f"| {' | '.join([aspect, name, *cells])} |")
    return "\n".join(rows)


def model_card(card: Card, title: str = "A fitted casekit judge") -> str:
    aspects = " and ".join(aspect.name for aspect in card.aspects)
    return f"""---
library_name: casekit
---

# {title}

It scores each step of a reasoning trace for {aspects}, with linear heads on the first {max(card.layers)} layers of \
the frozen `{card.backbone}`. Give this folder, or its Hub id, as `judge.model`.

## Agreement on held-out questions

From {card.fitting["folds"]} folds by question, with 95% intervals by bootstrap over questions.

{held_out_table(card)}
"""
