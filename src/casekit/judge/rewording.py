"""Rule-based paraphrase of a step, for injecting repeats that are not verbatim."""

import random
import re

_SYNONYMS = (
    ("so", "therefore", "thus", "hence"),
    ("we get", "we obtain", "we have", "we find"),
    ("gives", "yields", "results in"),
    ("calculate", "compute", "work out"),
    ("find", "determine"),
    ("since", "because"),
    ("is equal to", "equals", "comes to"),
    ("need to", "have to"),
    ("find out", "discover"),
    ("we know", "we are told", "it is given"),
    ("substitute", "plug in"),
    ("substituting", "plugging in"),
    ("simplifies to", "reduces to", "becomes"),
    ("means", "implies", "tells us"),
    ("use", "apply"),
    ("using", "applying"),
    ("total", "overall"),
    ("number of", "count of"),
    ("expression", "formula"),
    ("problem", "question"),
)
_ALTERNATIVES = {word: [other for other in group if other != word] for group in _SYNONYMS for word in group}
_SYNONYM = re.compile(rf"(?<!\\)\b(?a:{'|'.join(sorted(_ALTERNATIVES, key=len, reverse=True))})\b", re.IGNORECASE)
# Half of the paraphrases get no opening, so that a judge cannot rely on one.
_OPENINGS = ("In other words, ", "That is, ", "Again, ", "As before, ", "So ", "Then ", "Now, ", "Thus, ")
_LIST_MARK = re.compile(r"^[ \t]*(?:#+ )?(?:\*\*)?(?:step \d+[:.]|\d+[.)] |[-*] )", re.IGNORECASE | re.MULTILINE)
_CONNECTIVE = re.compile(r"^(?:first|next|then|now|so|thus|therefore|finally|okay|wait|but)\b,? ", re.IGNORECASE)
_SENTENCE_GAP = re.compile(r"(?<=[a-z)$][.?!]) (?=[A-Z])")
_FORMULA = re.compile(r"\\[(\[](.+?)\\[)\]]|\$\$?(.+?)\$\$?")


def reword(step: str, draw: random.Random) -> str:
    """Say the same thing with other words, layout and order. Numbers are never changed or added."""
    text = " ".join(_LIST_MARK.sub("", step).replace("**", "").split())
    sentences = _SENTENCE_GAP.split(text)
    text = _CONNECTIVE.sub("", " ".join(sentences[draw.randrange(len(sentences)) :]))
    text = _SYNONYM.sub(lambda match: _synonym(match[0], draw), text)
    text = _FORMULA.sub(lambda match: _reword_formula(match[1] or match[2], draw), text)
    if draw.random() < 0.5:
        return draw.choice(_OPENINGS) + re.sub(r"^[A-Z](?=[a-z])", lambda match: match[0].lower(), text)
    return text[:1].upper() + text[1:]


def _synonym(word: str, draw: random.Random) -> str:
    other = draw.choice(_ALTERNATIVES[word.casefold()])
    return other.capitalize() if word[0].isupper() else other


def _reword_formula(formula: str, draw: random.Random) -> str:
    """Keep the two ends of a chain of equalities, and sometimes exchange them."""
    sides = [side.strip() for side in formula.rstrip(" .,").split("=")]
    if len(sides) > 1 and "\\begin" not in formula and all(side.count("{") == side.count("}") for side in sides):
        sides = draw.sample([sides[0], sides[-1]], 2)
        return f"${sides[0]} = {sides[1]}$"
    return f"${formula.strip()}$"
