"""The double under the engine's name, for a process that has this folder on its path."""

from integration_tests.trtllm.double.llm import SamplingParams
from integration_tests.trtllm.double.llm import TorchLLM as LLM

__all__ = ["LLM", "SamplingParams"]
