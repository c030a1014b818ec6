"""Errors for command lines that are not of casekit's form, each with what was probably meant."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from casekit.cli.verbs import ANY_DATA, VERBS, Verb
from casekit.errors import CasekitError

_COMMON = ("--json", "--allow-code")


def unknown_verb(word: str) -> CasekitError:
    from casekit.curation.settings import STRATEGIES
    from casekit.settings import suggest

    if word in STRATEGIES:
        hint = f"It is a curation strategy: run `casekit curate curate.strategy={word}` with your other settings."
    elif word.startswith("-") or "=" in word or word.endswith((".yaml", ".yml")):
        hint = f"The command comes first, and is one of: {', '.join(VERBS)}."
    else:
        hint = suggest(word, VERBS)
    return CasekitError(f"There is no command {word!r}. {hint}")


def checked_words(verb: Verb, words: Sequence[str]) -> list[str]:
    """Return the words that are not flags. Refuse unknown flags, settings without `=`, and data given as the recipe."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-") and word not in (*verb.flags, *_COMMON):
            raise CasekitError(f"`casekit {verb.name}` has no flag {word}. {_instead_of_flag(verb, word, following)}")
    words = [word for word in words if not word.startswith("-")]
    for place, word in enumerate(words if verb.reads and verb.takes != ANY_DATA else ()):
        if "=" in word:
            continue
        value = next(filter(None, (each.removeprefix("=") for each in words[place + 1 :])), "")
        if value and "=" not in value and not Path(word).exists() and (key := _key(word)):
            raise CasekitError(f"Write each setting as key=value, without spaces: {key}={shlex.quote(value)}")
        if "data" in verb.reads and _is_data_file(word):
            raise CasekitError(f"{word} looks like data, not a recipe. Pass it as data.path={shlex.quote(word)}")
    return words


def _instead_of_flag(verb: Verb, word: str, following: str) -> str:
    flag, _, value = word.partition("=")
    if flag in (*verb.flags, *_COMMON):
        return f"Write {flag} alone."
    if flag == "--dry-run" and "data" in verb.reads:
        return "To see what a recipe would do without doing it, use `casekit plan`."
    if owners := [f"`casekit {other.name}`" for other in VERBS.values() if flag in other.flags]:
        return f"It is a flag of {', '.join(owners)}."
    if key := _key(flag.lstrip("-").replace("-", "_")):
        value = value or ("VALUE" if not following or following.startswith("-") or "=" in following else following)
        return f"Settings take no dashes: write {key}={shlex.quote(value)}"
    return f"Settings are written section.key=value; `casekit {verb.name} --keys` lists them."


def _key(name: str) -> str | None:
    """Return the one recipe key that has this name, with or without its section."""
    from casekit.recipe.keys import keys_called

    found = keys_called(name)
    return found[0] if len(found) == 1 else None


def _is_data_file(word: str) -> bool:
    path = Path(word)
    if path.suffix in ("", ".yaml", ".yml") or path.is_dir():
        return False
    from casekit.data.shards import SUFFIXES
    from casekit.data.text_files import format_suffix

    # JSON is valid YAML, so such a file may be a recipe.
    return format_suffix(path) in SUFFIXES and path.suffix != ".json"
