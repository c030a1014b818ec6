"""vLLM with prefix caching, as a contender. It runs in vLLM's own environment, and needs no casekit.

It is handed finished token ids, so its times leave out templating and tokenising; casekit's include them.
"""

import math
import os
import sys
from pathlib import Path
from typing import Any

from protocol import Measured, serve

# With its default processes and bound threads, vLLM is several times slower on a small CPU.
_CPU_SETTINGS = {
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


class Vllm:
    def __init__(self, model: str, dtype: str, random_weights: bool, options: dict[str, Any]) -> None:
        import torch
        from vllm import LLM

        on_cpu = {"distributed_executor_backend": "uni", "block_size": 32}
        chosen = {"dtype": dtype, **({} if torch.cuda.is_available() else on_cpu), **options}
        load_format = "dummy" if random_weights else "auto"
        self.llm = LLM(model, enable_prefix_caching=True, load_format=load_format, **chosen)

    def __call__(self, work: dict[str, Any]) -> Measured:
        from vllm import SamplingParams

        yes, no = work["labels"]
        self.llm.reset_prefix_cache()
        sampling = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=[yes, no], detokenize=False)
        outputs = self.llm.generate([{"prompt_token_ids": ids} for ids in work["prompts"]], sampling, use_tqdm=False)
        found = [output.outputs[0].logprobs[0] for output in outputs]
        tokens = sum(len(output.prompt_token_ids) - output.num_cached_tokens for output in outputs)
        return Measured(tokens, [1 / (1 + math.exp(each[no].logprob - each[yes].logprob)) for each in found])


if __name__ == "__main__":
    openmp = Path(sys.prefix) / "lib" / "libiomp5.so"
    if openmp.exists() and str(openmp) not in os.environ.get("LD_PRELOAD", ""):
        os.execve(
            sys.executable, [sys.executable, *sys.argv], {**_CPU_SETTINGS, **os.environ, "LD_PRELOAD": str(openmp)}
        )
    serve(Vllm)
