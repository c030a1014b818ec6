"""A model that all engines can run, and the real vLLM on a CPU."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.tiny import save_tiny_model

VLLM_HOME = Path(__file__).parents[2] / ".venv-vllm"
VLLM_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "OMP_NUM_THREADS": "1",
}
VLLM_ARGUMENTS = {"enforce_eager": True, "distributed_executor_backend": "uni", "block_size": 32}
CONTEXT = 2048


def save_peer_model(folder):
    """Its heads are as wide as vLLM needs. It often says Yes or No, with no space before, and sometimes stops."""
    shape = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 2}
    save_tiny_model(folder, **shape, initializer_range=0.08, mlp_bias=True, max_position_embeddings=CONTEXT)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        # Llama's head has no bias, so one dimension of its input is held high to serve as one.
        model.model.layers[-1].mlp.down_proj.bias[0] = 20
        model.model.norm.weight[0] = 1
        model.lm_head.weight[:, 0] = 0
        model.lm_head.weight[:, 1:] *= 2
        for token, lead in (("Yes", 0.6), ("No", 0.6), ("<|im_end|>", 0.3)):
            model.lm_head.weight[tokenizer.convert_tokens_to_ids(token), 0] = lead
    model.save_pretrained(folder)
    return str(folder)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def vllm_serving(model, log):
    """Yields the address of a `vllm serve` that calls the model `served`."""
    port = free_port()
    options = (
        f"--host 127.0.0.1 --port {port} --served-model-name served --dtype float32 --enforce-eager --block-size 32 "
        "--enable-prompt-tokens-details"
    )
    with log.open("w") as output:
        server = subprocess.Popen(
            # What `vllm serve` runs. The command itself looks for a package named vllm, which this build is not.
            [
                VLLM_HOME / "bin/python",
                "-m",
                "vllm.entrypoints.launchers.api_server.entry",
                "--model",
                model,
                *options.split(),
            ],
            env=os.environ | VLLM_ENVIRONMENT,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 900
        while not _answers(f"http://127.0.0.1:{port}/health"):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-6000:]
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(address):
    with suppress(OSError), urllib.request.urlopen(address, timeout=5):
        return True
    return False
