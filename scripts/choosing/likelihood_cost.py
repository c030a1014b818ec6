"""Times the four likelihood scores against one plain forward pass with its output head, and compares their values.

python scripts/choosing/likelihood_cost.py TRACES.jsonl [--rows 4] [--rounds 3] [--dtype auto] [--model MODEL]

The two take turns on each row, and each counts its fastest round. The scores' time includes tokenising.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import casekit
from casekit.curation.likelihood import SCORES, measure, scores_of, tokenise
from casekit.curation.readings import LikelihoodSettings
from casekit.engines.base import TokenStatistics


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def plain_statistics(logits: torch.Tensor, targets: torch.Tensor) -> TokenStatistics:
    logs = logits.double().log_softmax(1)
    own = logs.gather(1, targets[:, None])
    return TokenStatistics(-own[:, 0].numpy(), (logs > own).sum(1).numpy() + 1, -(logs.exp() * logs).sum(1).numpy())


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    engine: Any = LikelihoodSettings(model=given.model, dtype=given.dtype, device="cpu").open()
    traces = list(casekit.read_traces(given.traces))
    plain = ours = count = 0.0
    gaps = dict.fromkeys(SCORES, 0.0)
    measure(engine, traces[0])
    for trace in traces[:: max(1, len(traces) // given.rows)][: given.rows]:
        [text] = tokenise(trace, engine.chat)
        tokens, rounds = torch.tensor([text.prompt + text.response]), []
        for _ in range(given.rounds):
            theirs, output = timed(partial(engine.model, tokens, use_cache=False))
            seconds, found = timed(partial(measure, engine, trace))
            rounds.append((theirs, seconds))
        fastest = [min(each) for each in zip(*rounds, strict=True)]
        plain, ours, count = plain + fastest[0], ours + fastest[1], count + tokens.numel()
        statistics = plain_statistics(output.logits[0, len(text.prompt) - 1 : -1], torch.tensor(text.response))
        expected = scores_of(statistics, text.sentence_starts)
        gaps = {name: max(gap, abs(found[name] - expected[name])) for name, gap in gaps.items()}
    print(f"{count:.0f} tokens in {engine.model.dtype}: plain {plain:.2f} s, scores {ours:.2f} s, {ours / plain:.2f}x")
    print("largest differences:", ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items()))


if __name__ == "__main__":
    main()
