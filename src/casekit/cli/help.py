"""The help texts."""

import textwrap

from casekit.cli.verbs import VERBS, Verb

_FORM = "usage: casekit {} [RECIPE.yaml] [section.key=value ...] [--json]"


def overview() -> str:
    verbs = "\n".join(f"  {verb.name:<11}{verb.does}" for verb in VERBS.values())
    return f"""{_FORM.format("VERB")}

Curate reasoning traces for fine-tuning, by judging each step from the steps before it (CaSE).

{verbs}

`casekit VERB --help` lists a verb's keys. --json prints the result as one JSON object.

  casekit curate data.path=traces.jsonl judge.model=Qwen/Qwen3-8B curate.strategy=prune output_dir=out"""


def verb_help(verb: Verb) -> str:
    from casekit.recipe.keys import keys_of

    lines = [" ".join([_FORM.format(verb.name), *(f"[{flag}]" for flag in verb.flags)]), "", verb.does, ""]
    for key in keys_of(verb.reads):
        lines += [f"  {key.name}={key.default}", textwrap.indent(textwrap.fill(key.meaning, 100), " " * 6)]
    return "\n".join(lines)
