"""The engines by name."""

from importlib import import_module

from casekit.engines.base import Engine
from casekit.engines.settings import EngineSettings

# Imported on use: each brings a large library, and some are extras.
_ENGINES = {
    "transformers": ("casekit.engines.transformers.engine", "TransformersEngine"),
    "vllm": ("casekit.engines.vllm.engine", "VllmEngine"),
    "openai": ("casekit.engines.openai.routes", "open_route"),
}


def open_engine(model: str, settings: EngineSettings) -> Engine:
    module, name = _ENGINES[settings.engine]
    engine: Engine = getattr(import_module(module), name)(model, settings)
    return engine
