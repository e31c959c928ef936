"""Imports the modules that need the `transformers` extra."""

from types import ModuleType

from samplers.toolkit import extras


def load(module: str) -> ModuleType:
    return extras.load(f"samplers_transformers.{module}", "transformers", ["torch", "transformers"])
