"""The manual's pages, and the code in them."""

import re
import shlex

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_PROGRAMS = ("casekit", "accelerate", "sbatch", "make", "python", "pytest", "pip")


def blocks(page, *languages):
    return [code for language, code in _FENCE.findall(page.read_text(encoding="utf-8")) if language in languages]


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def commands(page):
    """Those in blocks of their own, as words."""
    lines = [line for code in blocks(page, "", "sh", "bash") for line in code.replace("\\\n", " ").splitlines()]
    return _commands_among(lines)


def mentioned_commands(page):
    """Those in the middle of a sentence, which need not be whole."""
    return _commands_among(re.findall(r"`([^`\n]+)`", prose(page)))


def _commands_among(lines):
    bare = (re.sub(r"^\s*(?:[A-Z_]+=\S*\s+)*", "", line) for line in lines)
    # A form such as `casekit VERB [RECIPE.yaml]` is no command.
    shown = (line for line in bare if line.partition(" ")[0] in _PROGRAMS and not re.search(r"VERB|\.\.\.|…", line))
    return [words for line in shown if len(words := shlex.split(line, comments=True)) > 1]
