"""When too many of an arm's responses are unfinished, unread or unjudged for its figures to be trusted."""

from collections.abc import Mapping, Sequence
from typing import Any

from casekit.benchmarks.grading import choice_letter
from casekit.evaluation.samples import Sample

Metrics = Mapping[str, Any]
"""Of one arm on one benchmark."""

MAX_UNDECIDED = 0.05
"""Long responses are the likeliest to lack a verdict, so leaving out more than this share would bias a pass rate."""
# Past this share, a measure mostly shows which model stops in time.
_MAX_UNFINISHED = 0.5
_MAX_UNREAD = 0.05
_EXAMPLES, _EXAMPLE_LENGTH = 3, 100


def are_many_unread(samples: Sequence[Sample]) -> bool:
    """Whether so many finished responses have no answer that we can find, that the fault may be ours."""
    finished = [sample for sample in samples if sample.outcome != "cut_off"]
    unread = sum(sample.outcome == "unparseable" for sample in finished)
    # One or two are not many, unless they are most of a small set.
    return unread > _MAX_UNREAD * len(finished) and (unread > 2 or 2 * unread >= len(finished))


def unread(samples: Sequence[Sample], from_file: bool, may_quote: bool) -> str:
    """Say how many of a benchmark's responses have no answer that we can find, how some end, and what to set."""
    missed = [sample for sample in samples if sample.outcome == "unparseable"]
    endings = dict.fromkeys(" ".join(sample.attempt[-_EXAMPLE_LENGTH:].split()) for sample in missed)
    examples = "; ".join(f'"{ending}"' for ending in list(endings)[:_EXAMPLES])
    if not from_file:
        remedy = "To ask for a boxed answer, set evaluate.guidance=baseline."
    elif any(choice_letter(sample.gold) and not sample.choices for sample in missed):
        remedy = "Add a `choices` column, so that an option may be named by its text."
    else:
        remedy = "If that is not how the responses end, set evaluate.columns.response or evaluate.delimiters."
    return (
        f"No answer was found in {len(missed):,} of {len(samples):,} responses on {samples[0].benchmark}. They count "
        f"as wrong, so the true accuracy may be higher. {f'They end in: {examples}. ' * may_quote}{remedy} "
        "In samples.parquet their `outcome` is `unparseable`."
    )


def unfinished(arm: str, benchmark: str, metrics: Metrics) -> str:
    """Say how many responses did not finish, and why, as far as that was recorded."""
    limit, unclosed = metrics["at_token_limit"], metrics["thinking_unclosed"]
    causes = {"reached the token limit": limit, "stopped without a write-up": unclosed}
    known = " and ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    said = f"{metrics['truncated']:,} of {metrics['responses']:,} responses of {arm} on {benchmark} did not finish"
    return f"{said}: {known}." if known else f"{said}."


def unanswered(arm: str, benchmark: str, metrics: Metrics) -> str:
    count = f"{metrics['outcomes']['unparseable']:,} of {metrics['responses']:,}"
    return f"{count} responses of {arm} on {benchmark} have no answer that could be found, and count as wrong."


def why_void(arm: str, benchmark: str, measure: str, metrics: Metrics) -> str | None:
    """Say why accuracy, an aspect or `frs` would tell of what is missing and not of the model, if it would."""
    if metrics["truncated"] > _MAX_UNFINISHED * metrics["responses"]:
        return unfinished(arm, benchmark, metrics) + " Raise evaluate.max_tokens." * bool(metrics["at_token_limit"])
    if measure == "frs" and 2 * (frs := metrics["frs"])["failed"] > frs["kept"]:
        return (
            f"the judge did not rate {frs['failed']:,} of the {frs['kept']:,} kept responses of {arm} on {benchmark}."
        )
    if (aspect := metrics.get("aspects", {}).get(measure)) and aspect["solutions"]["value"] is None:
        return (
            f"the judge gave no verdict on {metrics['steps_without_verdict']:,} steps of {arm} on {benchmark}. "
            "Evaluate again, which asks only for those and logs why any fail."
        )
    if aspect and metrics["responses_without_steps"] == metrics["responses"]:
        return f"no response of {arm} on {benchmark} has a step to judge. Check evaluate.part."
    return None
