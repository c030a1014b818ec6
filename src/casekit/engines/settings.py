"""How a model is run."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from casekit.runs.executors import Executor
from casekit.settings import Incidental, Location, Settings

_ENGINES_OF_KEY = {
    **dict.fromkeys(["device", "batch_size"], ("transformers",)),
    "dtype": ("transformers", "vllm"),
    "tensor_parallel_size": ("vllm",),
    "engine_args": ("vllm", "openai"),
    **dict.fromkeys(["base_url", "tokenizer", "concurrency", "timeout", "token_cap"], ("openai",)),
}
# These arguments of vLLM change a score by no more than rounding. Any other makes another judge.
_ONLY_SPEED = {
    "block_size",
    "compilation_config",
    "cpu_offload_gb",
    "disable_custom_all_reduce",
    "disable_log_stats",
    "distributed_executor_backend",
    "download_dir",
    "enable_chunked_prefill",
    "enable_expert_parallel",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "max_num_batched_tokens",
    "max_num_seqs",
    "pipeline_parallel_size",
}


class EngineSettings(Settings):
    """The keys of every section that runs a model."""

    engine: Literal["transformers", "vllm", "openai"] = "transformers"
    """What runs the model: transformers, vLLM in this process, or any OpenAI-compatible server."""
    revision: str | None = None
    """A branch, tag or commit of a model on the Hub. For a server without `tokenizer`, any label of its weights."""
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    """Precision; auto is the checkpoint's own. A CPU without hardware for it computes in float32."""
    device: Annotated[str, Incidental] = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one, and spreads a large model over all that are visible."""
    context: PositiveInt | None = None
    """The most tokens in a prompt and its reply; by default the model's own limit."""
    batch_tokens: Annotated[PositiveInt | None, Incidental] = None
    """Tokens judged in one batch; by default 4,096 on a CPU and 8,192 on a GPU. Lower it if memory runs out."""
    batch_size: Annotated[PositiveInt, Incidental] = 16
    """Prompts generated in one batch by the transformers engine."""
    trust_remote_code: Annotated[bool, Incidental] = False
    """Allow a model to run code of its own."""
    tensor_parallel_size: Annotated[PositiveInt, Incidental] = 1
    """vllm: the GPUs that one copy of the model is spread over."""
    engine_args: dict[str, Any] = Field(default_factory=dict)
    """vllm: more of vLLM's engine arguments. openai: more fields for each request, where null removes one."""
    base_url: Location | None = None
    """openai: the server, as in http://localhost:8000/v1; by default $OPENAI_BASE_URL. $OPENAI_API_KEY is not sent to
    one that only a recipe file names."""
    tokenizer: Location | None = None
    """openai: the served model's Hub id or folder. With it, prompts are sent as tokens and not as chat messages."""
    concurrency: Annotated[PositiveInt, Incidental] = 32
    """openai: the most requests in flight."""
    timeout: Annotated[PositiveFloat, Incidental] = 300.0
    """openai: seconds to wait for a reply (and 0.2 more for each token asked for), or for the server to come back."""
    token_cap: Annotated[PositiveInt | None, Incidental] = None
    """openai: stop, keeping what is done, before prompts and replies add up to more tokens than this."""

    def executor(self, base: Executor) -> Executor:
        """Return the executor that runs this model, with the GPUs that each copy of it takes."""
        uses_gpus = self.engine != "openai" and self.device != "cpu"
        return base.for_model(self.tensor_parallel_size if uses_gpus else 0, self.token_cap is not None)

    @field_validator("base_url")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        parts = urlsplit(address or "http://host")
        if "@" in parts.netloc or parts.query:
            raise ValueError("a password or query here would be saved with the recipe. Put the key in OPENAI_API_KEY.")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("this is not an address. Write it as http://HOST:PORT/v1.")
        return address

    @property
    def deciding_args(self) -> dict[str, Any]:
        only_speed = _ONLY_SPEED if self.engine == "vllm" else ()
        return {key: value for key, value in self.engine_args.items() if key not in only_speed}

    def deciding(self, unused: Collection[str] = ()) -> dict[str, Any]:
        return Settings.deciding(self.model_copy(update={"engine_args": self.deciding_args}), unused)

    @field_validator("engine_args")
    @classmethod
    def _refuse_secrets(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for name, variable in (("hf_token", "HF_TOKEN"), ("api_key", "OPENAI_API_KEY")):
            if name in arguments:
                raise ValueError(f"{name} would be saved with the recipe. Set {variable} in the environment instead.")
        return arguments

    @model_validator(mode="after")
    def _refuse_ignored_keys(self) -> Self:
        for key, engines in _ENGINES_OF_KEY.items():
            default = type(self).model_fields[key].get_default(call_default_factory=True)
            if self.engine not in engines and getattr(self, key) != default:
                raise ValueError(
                    f"`{key}` is for engine={' or '.join(engines)}, and engine={self.engine} would ignore it. "
                    "Remove it, or change the engine."
                )
        return self
