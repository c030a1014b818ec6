"""A recipe's work over its arms and seeds: the stages, and then the report, W&B and the Hub."""

from casekit.pipeline.curating import Result
from casekit.pipeline.stages import Pipeline, model_of

__all__ = ["Pipeline", "Result", "model_of"]
