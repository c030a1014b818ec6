"""The questions that a judge answers about a step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Aspect:
    name: str
    word: str
    """What the judge writes before its verdict."""
    definition: str
    """What holds of a step that passes."""

    @classmethod
    def define(cls, name: str, definition: str) -> "Aspect":
        word = ASPECTS[name].word if name in ASPECTS else name.replace("_", " ").capitalize()
        return cls(name, word, definition.strip())


ASPECTS = {
    aspect.name: aspect
    for aspect in (
        Aspect(
            "relevance",
            "Relevant",
            "the step is grounded in the question and does a needed part of the solution. "
            "A step that is off the topic or only repeats earlier work is not relevant.",
        ),
        Aspect(
            "coherence",
            "Coherent",
            "the step follows logically from the question and the steps before it. "
            "A step that contradicts them or jumps to something unsupported is not coherent.",
        ),
        Aspect("correctness", "Correct", "the step has no error of calculation, fact or logic."),
    )
}
