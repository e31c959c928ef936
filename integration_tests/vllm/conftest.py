"""The test model and the one server that the usual tests share."""

import importlib.util

import pytest


class WithoutVllm(pytest.Module):
    def collect(self):
        pytest.skip("vLLM is not installed here; `ci/test vllm` builds an environment that has it")


def pytest_itemcollected(item):
    # The `openai` client deprecates the completions route, the only one that takes token ids.
    item.add_marker(pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning"))


def pytest_pycollect_makemodule(module_path, parent):
    if importlib.util.find_spec("vllm") is None:
        return WithoutVllm.from_parent(parent, path=module_path)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """The conformance suite's model: about 270 tokens, and traps in its generation_config.json."""
    from integration_tests.conformance import model

    return model.write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def pretrained():
    """The arguments of `LLM` for a small model that writes English."""
    # It is the same function as the model's gelu_new, for which the rig has no compiled kernel.
    overrides = {"activation_function": "gelu_pytorch_tanh"}
    return {"model": "distilbert/distilgpt2", "hf_overrides": overrides}


@pytest.fixture(scope="session")
def server(model_folder, tmp_path_factory):
    """`vllm serve` with the processor and the middleware. `.url` has no `/v1` at its end."""
    from integration_tests.vllm import serving

    with serving.serve(model_folder, tmp_path_factory.mktemp("server"), *serving.USUAL) as server:
        yield server
