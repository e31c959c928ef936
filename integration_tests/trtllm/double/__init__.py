"""A test double of TensorRT-LLM, which runs a transformers model on the CPU.

It was written from the source of NVIDIA/TensorRT-LLM, and never compared with the running engine.
Each behaviour names its file, with a release or a development commit where that was recorded.
† marks an inference from the code. Names that no source is given for only carry the examples.
"""

import contextlib
import sys
import types

import pytest

from . import executor, llm, loop, model_runner


@contextlib.contextmanager
def installed(release="1.2", **conditions):
    """Stands in for `tensorrt_llm` of "0.12", "late 2024" or "1.2", and gives the `loop.Rig`."""
    is_early = release == "late 2024"
    contents = {
        "tensorrt_llm": {
            "LLM": llm.EarlyLLM if is_early else llm.TorchLLM,
            "SamplingParams": llm.EarlySamplingParams if is_early else llm.SamplingParams,
        },
        "tensorrt_llm._tensorrt_engine": {"LLM": llm.TensorRtLLM},
        "tensorrt_llm.runtime": {"ModelRunnerCpp": model_runner.ModelRunnerCpp},
        "tensorrt_llm.bindings": {},
        "tensorrt_llm.bindings.executor": executor.names(is_old=release == "0.12"),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, names in contents.items():
            module = types.ModuleType(name)
            vars(module).update(names)
            patch.setitem(sys.modules, name, module)
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], child, module)
        patch.setattr(loop, "rig", loop.Rig(**conditions))
        yield loop.rig
