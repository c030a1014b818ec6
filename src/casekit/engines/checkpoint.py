"""A model's files, on the Hub or in a folder: what can be known of it without loading weights.

transformers' Auto classes import torch, which takes seconds. So what they find is remembered in the user's cache.
"""

import copy
import json
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from casekit.data.hub import once
from casekit.data.shards import cache_folder
from casekit.data.templates import loses_text
from casekit.data.tokens import ChatTokenizer
from casekit.errors import CasekitError
from casekit.runs.files import atomic_write
from casekit.runs.keys import file_hash, fingerprint

_DECISIVE_FILES = (
    "*.safetensors",
    "pytorch_model*.bin",
    "adapter*.bin",
    "*config.json",
    "tokenizer*",
    "*.jinja",
    "*.py",
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        # It may come from arguments that no settings class checks, and transformers takes any text for yes.
        if not isinstance(self.trust_remote_code, bool):
            raise CasekitError(f"trust_remote_code is {self.trust_remote_code!r}. Set it to true or false.")

    @property
    def arguments(self) -> dict[str, Any]:
        """For `from_pretrained`, which reads the files of a known commit from the cache without asking the Hub."""
        revision = self.revision if Path(self.name).is_dir() else self.version
        return {"revision": revision, "trust_remote_code": self.trust_remote_code}

    @property
    def weight_arguments(self) -> dict[str, Any]:
        """For a model's `from_pretrained`, which on CUDA would otherwise fetch kernels from the Hub and run them."""
        return {**self.arguments, "use_kernels": False}

    @cached_property
    def adapter(self) -> dict[str, Any] | None:
        """The configuration of a folder that holds a PEFT adapter and no model."""
        file = Path(self.name) / "adapter_config.json"
        if not file.is_file() or file.with_name("config.json").exists():
            return None
        with self.explaining_errors():
            return dict(json.loads(file.read_bytes()))

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        if self.adapter:
            raise CasekitError(f"{self.name} is an adapter. Set engine=vllm, or give the model merged with it.")
        with self.explaining_errors():
            return AutoConfig.from_pretrained(self.name, **self.arguments)

    @property
    def model_class(self) -> Any:
        """The Auto class that loads it as a language model."""
        import transformers

        return getattr(transformers, self._auto_class or "AutoModelForCausalLM")

    def require_language_model(self) -> None:
        if not self._auto_class:
            raise CasekitError(
                f"{self.name} is a {self.config.model_type} model, which transformers {version('transformers')} cannot "
                "load as a causal language model. Choose another model."
            )
        if self._auto_class != "AutoModelForCausalLM" and loses_text(self.chat.tokenizer):
            raise CasekitError(f"The chat template of {self.name} cannot take plain text. Choose another model.")

    @cached_property
    def _auto_class(self) -> str | None:
        def read() -> str | None:
            from transformers.models.auto import modeling_auto as auto

            kind, own_code = self.config.model_type, getattr(self.config, "auto_map", None) or {}
            if kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or "AutoModelForCausalLM" in own_code:
                return "AutoModelForCausalLM"
            # Some multimodal models, such as Mistral 3, are listed only here, beside some that are not causal.
            listed = auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(kind, "")
            decodes = listed.endswith(("ForConditionalGeneration", "ForCausalLM"))
            return "AutoModelForImageTextToText" if decodes and not self.config.is_encoder_decoder else None

        name: str | None = self._remembered("class", read)
        return name

    def processor_files(self) -> list[Path]:
        """Return the files that say how a multimodal model prepares images and sound."""
        from huggingface_hub import snapshot_download

        folder, pattern = Path(self.name), "*processor_config.json"
        if not folder.is_dir():
            with self.explaining_errors():
                folder = Path(snapshot_download(self.name, revision=self.version, allow_patterns=pattern))
        return sorted(folder.glob(pattern))

    def load_tokenizer(self) -> Any:
        """Load the model's tokenizer in its own class. This is the reference for `chat`."""
        if Path(self.name).is_dir():
            return self._read_tokenizer()
        # Even of a known commit, transformers asks the Hub for a list of the templates.
        key = ("tokenizer", self.name, self.version, str(self.trust_remote_code))
        return copy.deepcopy(once(key, self._read_tokenizer))

    def _read_tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with self.explaining_errors():
            # Beside vLLM, which brings mistral-common, a Mistral's tokenizer would be one without a chat template.
            return AutoTokenizer.from_pretrained(self.name, mistral_format=False, **self.arguments)

    @cached_property
    def chat(self) -> ChatTokenizer:
        """The tokenizer, rebuilt in the generic class from what its own class made of the files."""
        from transformers.tokenization_utils_tokenizers import TokenizersBackend

        def read() -> dict[str, Any] | None:
            own = self.load_tokenizer()
            methods = ("apply_chat_template", "decode", "_decode")
            if any(getattr(type(own), name) is not getattr(TokenizersBackend, name) for name in methods):
                return None
            return {
                "json": own.backend_tokenizer.to_str(),
                "template": own.chat_template,
                "named": own.special_tokens_map,
            }

        if (saved := self._remembered("tokenizer", read)) is None:
            return ChatTokenizer(self.load_tokenizer())
        keys = {"chat_template": saved["template"], "name_or_path": self.name, **saved["named"]}
        return ChatTokenizer(TokenizersBackend(tokenizer_object=Tokenizer.from_str(saved["json"]), **keys))

    @cached_property
    def version(self) -> str:
        """Changes whenever the weights do: a Hub model's commit, or a hash of a folder's content."""
        folder = Path(self.name)
        if folder.is_dir():
            files = {file for pattern in _DECISIVE_FILES for file in folder.glob(pattern)}
            return fingerprint({file.name: content_hash(file) for file in files})
        from transformers.utils import cached_file

        with self.explaining_errors():
            # The Hub's cache keeps a file under snapshots/COMMIT/.
            ask = partial(cached_file, self.name, "config.json", revision=self.revision)
            return Path(once(("config", self.name, self.revision), ask)).parent.name

    @cached_property
    def weights_version(self) -> str:
        """Like `version`, but the same after a Hub commit that changes only a README. Offline it may be the commit."""
        if Path(self.name).is_dir():
            return self.version
        from huggingface_hub import HfApi

        def read() -> str:
            files = HfApi().list_repo_tree(self.name, revision=self.version)
            decisive = (each for each in files if any(fnmatch(each.path, pattern) for pattern in _DECISIVE_FILES))
            return fingerprint({each.path: getattr(each, "blob_id", None) for each in decisive})

        try:
            return str(_memo(["files", self.name, self.version], read))
        except Exception:
            # The Hub's client has errors of several families, and none of them should stop a training.
            return self.version

    def empty_model(self, config: Any = None) -> Any:
        """Build the causal LM without its weights."""
        import torch

        with torch.device("meta"):
            return self.model_class.from_config(
                deepcopy(config or self.config), trust_remote_code=self.trust_remote_code
            )

    @cached_property
    def base(self) -> "Checkpoint":
        """The model that an adapter goes on, or else this one."""
        if not (adapter := self.adapter):
            return self
        if adapter.get("peft_type") != "LORA" or not adapter.get("base_model_name_or_path"):
            raise CasekitError(f"{self.name} is not a LoRA adapter that names its base model. Give the merged model.")
        return replace(self, name=adapter["base_model_name_or_path"], revision=self.revision or adapter.get("revision"))

    @cached_property
    def advised_sampling(self) -> dict[str, float]:
        """The `temperature` and `top_p` of its generation config, if that asks for sampling."""
        if self.adapter:
            return self.base.advised_sampling
        from transformers.utils import cached_file

        # A file of a known commit is read from the cache, without asking the Hub again.
        commit = None if Path(self.name).is_dir() else self.version
        try:
            file = cached_file(self.name, "generation_config.json", revision=commit)
            config = json.loads(Path(file).read_bytes())
        except (OSError, ValueError):
            # The file is optional, also to transformers.
            return {}
        return {key: config.get(key) or 1.0 for key in ("temperature", "top_p")} if config.get("do_sample") else {}

    @property
    def quantised_bytes(self) -> float | None:
        """The size of a weight, if they are stored quantised."""
        if not (given := getattr(self.config, "quantization_config", None)):
            return None
        return 1 if given.get("bits") == 8 or given.get("load_in_8bit") or given.get("quant_method") == "fp8" else 0.5

    @property
    def stated_context(self) -> int | None:
        limit: int | None = self._limits["context"]
        return limit

    def context(self, wanted: int | None) -> int:
        """Return the context to use: the wanted one, or else the model's limit."""
        limit = self.stated_context
        if wanted and limit and wanted > limit:
            raise CasekitError(f"context={wanted} is more than the {limit} tokens that {self.name} can read. Lower it.")
        if context := wanted or limit:
            return int(context)
        raise CasekitError(f"{self.name} does not state how many tokens it can read. Set `context`.")

    def dtype(self, wanted: str) -> str:
        """Return the name of the precision to use. It does not depend on the machine, so neither does a score's key."""
        own: str = self._limits["dtype"]
        return own if wanted == "auto" else wanted

    @cached_property
    def _limits(self) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            text = self.config.get_text_config()
            dtype = str(self.config.dtype or text.dtype or "float32").removeprefix("torch.")
            return {"dtype": dtype, "context": getattr(text, "max_position_embeddings", None)}

        return self._remembered("limits", read)

    def _remembered(self, what: str, compute: Callable[[], Any]) -> Any:
        """Compute something from the model's files once for each state of them. A model's own code is always run."""
        if self.trust_remote_code:
            return compute()
        folder = Path(self.name)
        state = sorted(map(_file_state, filter(Path.is_file, folder.iterdir()))) if folder.is_dir() else self.version
        return _memo([what, self.name, state, version("transformers"), version("tokenizers")], compute)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except CasekitError:
            raise
        except pickle.UnpicklingError as error:
            raise CasekitError(
                f"The weights of {self.name!r} are damaged, or are a pickle that holds more than tensors and could run "
                "code. Use a copy in safetensors."
            ) from error
        except (OSError, ValueError) as error:
            if "trust_remote_code=True" in str(error):
                raise CasekitError(
                    f"The model {self.name!r} needs to run code of its own. If you have read and trust that code, "
                    "set trust_remote_code=true in the section that names the model."
                ) from error
            raise CasekitError(
                f"Cannot load the model {self.name!r}: {str(error).strip().splitlines()[0]}\n"
                "Check its spelling: it must be a folder or a Hub id. If it is gated or private, run `hf auth login`."
            ) from error


def _file_state(file: Path) -> list[Any]:
    status = file.stat()
    return [str(file.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def content_hash(file: Path) -> str:
    """Hash a file. A large one's hash is remembered until it is next written, as a 32B model takes minutes to read."""
    return _memo(_file_state(file), lambda: file_hash(file)) if file.stat().st_size > 2**28 else file_hash(file)


def _memo(key: list[Any], compute: Callable[[], Any]) -> Any:
    file = cache_folder() / "models" / f"{fingerprint(key)}.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    value = compute()
    # A cache that cannot be written costs only time.
    with suppress(OSError), atomic_write(file) as scratch:
        scratch.write_text(json.dumps(value))
    return value


def rotary_switch(config: Any) -> int | None:
    """Return the prompt length beyond which a longrope model turns every position differently."""
    parameters = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return parameters["original_max_position_embeddings"] if parameters.get("rope_type") == "longrope" else None
