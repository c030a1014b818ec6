"""From a recipe file and overrides to validated arms."""

import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from casekit.curation.controls import check_controls
from casekit.curation.filters.contamination import DecontaminateSettings
from casekit.errors import CasekitError
from casekit.recipe.documents import Document, Overrides, merge, parse_overrides, read_document
from casekit.recipe.keys import keys_called
from casekit.recipe.model import Arm, Recipe
from casekit.recipe.trust import marked, refuse_code
from casekit.settings import Bound, Settings, as_list, is_local, suggest

# The key that was most likely meant where a section is given a plain value.
_MAIN_KEYS = {
    "data": "path",
    "generate": "model",
    "judge": "model",
    "curate": "strategy",
    "train": "model",
    "evaluate": "benchmarks",
}
_CURATED_BY = {"data", "generate", "judge", "curate"}


def is_path(word: str) -> bool:
    """Whether a word of a command names a file, and is no KEY=VALUE."""
    return "=" not in word or is_local(word)


def load_recipe(
    path: str | Path | None, overrides: Overrides = (), allow_code: bool = False, opens_models: bool = True
) -> Recipe:
    """Load and validate a recipe. An arm overrides the recipe, and `overrides` override both.

    A command that only reads results opens no model, and so needs no consent to a model's code.
    """
    written = marked(read_document(Path(path).expanduser()), allow_code or not opens_models) if path else {}
    given = parse_overrides(overrides, written)
    whole = merge(written, given)
    for key in whole:
        if key not in (known := [*Arm.model_fields, "arms", "arm"]):
            hint = f"Did you mean {' or '.join(meant)}?" if (meant := keys_called(key)) else suggest(key, known)
            raise CasekitError(f"Unknown recipe key {key!r}. {hint}")
    common, given_to_all = (
        {key: value for key, value in document.items() if key in Arm.model_fields} for document in (whole, given)
    )

    arms, plugins = {}, dict[str, Bound]() if allow_code else None
    for name, own in _arms_of(whole).items():
        # A section that the arm switches off stays off.
        late = {key: value for key, value in given_to_all.items() if own.get(key, {}) is not None}
        document = merge(merge(merge(common, own), late), (given.get("arms") or {}).get(name) or {})
        try:
            places = [each for whose in (written, given) for each in (whose, (whose.get("arms") or {}).get(name) or {})]
            refuse_code(document := _completed(document, reduce(merge, (_section(each, "train") for each in places))))
            arms[name] = Arm.parse(document, plugins=plugins).named(name)
        except CasekitError as error:
            raise CasekitError(f"In arm {name!r}: {error}" if whole.get("arms") else str(error)) from None

    arms = {name: _under_student(arm) for name, arm in arms.items()}
    if opens_models:
        curated = {name: (arm.curate, arm.model_dump(include=_CURATED_BY)) for name, arm in arms.items() if arm.curate}
        check_controls({name: each for name, each in curated.items() if arms[name].data})
        _refuse_unused_keys(arms, given if _sets_strategy(given) else whole)

    chosen = [str(name) for name in as_list(whole.get("arm")) or arms]
    for name in chosen:
        if name not in arms:
            raise CasekitError(f"The recipe has no arm {name!r}. {suggest(name, arms)}")
    return Recipe(arms, chosen)


def _refuse_unused_keys(arms: Mapping[str, Arm], document: Document) -> None:
    """Refuse a `curate` key that no arm to which it applies would read, unless it only repeats the default."""
    places = [(list(arms), document), *(([name], own or {}) for name, own in (document.get("arms") or {}).items())]
    for names, place in places:
        sections = [section for name in names if (section := arms[name].curate)]
        for key in _section(place, "curate") if sections else ():
            given = (key in each.model_dump(include={key}, exclude_defaults=True) for each in sections)
            if any(given) and all(key in each.unused_keys for each in sections):
                strategies = " or ".join(dict.fromkeys(each.strategy for each in sections))
                raise CasekitError(
                    f"curate.{key} is set, but curate.strategy={strategies} would ignore it under these settings. "
                    "Remove it, or choose a strategy that reads it."
                )


def _sets_strategy(given: Document) -> bool:
    """Whether the command tries another strategy, which may well leave some of the file's keys unread."""
    return any("strategy" in _section(each or {}, "curate") for each in (given, *(given.get("arms") or {}).values()))


def _arms_of(document: Document) -> dict[str, Document]:
    arms = document.get("arms") or {"default": {}}
    if not isinstance(arms, Mapping) or not all(isinstance(own or {}, Mapping) for own in arms.values()):
        raise CasekitError(
            "`arms` must map each name to its overrides, as in `arms: {pruned: {curate: {strategy: prune}}}`."
        )
    for name, own in arms.items():
        if not re.fullmatch(r"\w[\w.+ -]*", name):
            raise CasekitError(f"{name!r} cannot name an arm, as it names a folder too. Use letters, digits, - and _.")
        if "output_dir" in (own or {}):
            raise CasekitError(f"Arm {name!r} sets output_dir, but all arms share one. Set it at the top.")
    return {name: own or {} for name, own in arms.items()}


def named_benchmarks(arms: Mapping[str, Arm]) -> tuple[str, ...]:
    """Return all that any arm is evaluated on or decontaminated against."""
    sections = (arm.curate.decontaminate for arm in arms.values() if arm.curate)
    own = (entry for each in sections if isinstance(each, DecontaminateSettings) for entry in each.benchmarks)
    return tuple(dict.fromkeys([*benchmarks_of(arms), *own]))


def benchmarks_of(arms: Mapping[str, Arm]) -> tuple[str, ...]:
    """Return the benchmarks of every arm, so that all are decontaminated alike."""
    asked = (arm.evaluate.benchmarks for arm in arms.values() if arm.evaluate and not arm.evaluate.outputs)
    return tuple(dict.fromkeys(entry for entries in asked for entry in entries))


def _under_student(arm: Arm) -> Arm:
    """Name the model that is trained as that of the likelihood scores, if they need one and no other is named."""
    strategy = arm.curate and arm.curate.built_in
    if not (arm.curate and arm.train and strategy and (wanted := strategy.reader)) or wanted.model:
        return arm
    filled = wanted.model_copy(update=_student(dict(arm.train)))
    return arm.model_copy(update={"curate": arm.curate.model_copy(update={strategy.reading.name: filled})})


def _student(train: Document) -> Document:
    """Return the keys by which another section opens the very checkpoint that is fine-tuned."""
    loading = {**train, **(given if isinstance(given := train.get("model_init_kwargs"), Mapping) else {})}
    return {key: loading[key] for key in ("model", "revision", "trust_remote_code") if key in loading}


def _completed(document: Document, train: Document) -> Document:
    """Fill in the defaults that one section takes from another. `train` is the arm's, also if it is switched off."""
    for name in _MAIN_KEYS:
        _section(document, name)
    judge = _section(document, "judge")
    store = {"store": judge.get("store") or str(Path(str(document.get("output_dir", "out"))) / "scores")}
    judge = {**judge, **store}
    document = {**document, "judge": judge}
    delimiters = _section(document, "data").get("delimiters")
    for name in ("generate", "evaluate") if delimiters else ():
        if (section := document.get(name)) is not None and not section.get("delimiters"):
            document[name] = {**section, "delimiters": delimiters}
    if document.get("evaluate") is None:
        return document

    def judge_for(section: Document) -> Document:
        """Fill in a section's judge. With a model of its own it is another judge; else its keys adjust `judge`."""
        own = {key: value for key, value in _section(section, "judge").items() if value is not None}
        return {**section, "judge": merge(store if own.get("model") else judge, own)}

    evaluate = judge_for(_section(document, "evaluate"))
    if evaluate.get("frs") is True or isinstance(evaluate.get("frs"), Mapping):
        evaluate["frs"] = judge_for({} if evaluate["frs"] is True else evaluate["frs"])
    if document.get("train") is None and not evaluate.get("model") and not evaluate.get("outputs"):
        is_served = evaluate.get("engine") == "openai"
        evaluate |= {
            k: v for k, v in _student(train).items() if not evaluate.get(k) and (k == "model" or not is_served)
        }
    return {**document, "evaluate": evaluate}


def _section(document: Mapping[str, Any], name: str) -> Document:
    section = document.get(name) or {}
    if not isinstance(section, Mapping | Settings):
        hint = f"Did you mean {name}.{_MAIN_KEYS[name]}={section}?"
        raise CasekitError(f"`{name}` is a section of keys, not {section!r}. {hint}")
    return dict(section)
