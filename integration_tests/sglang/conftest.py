"""The test model and the one server that the usual tests share."""

import importlib.util

import pytest


class WithoutSglang(pytest.Module):
    def collect(self):
        pytest.skip("SGLang is not installed here; `ci/test sglang` builds an environment with it")


def pytest_pycollect_makemodule(module_path, parent):
    if importlib.util.find_spec("sglang") is None:
        return WithoutSglang.from_parent(parent, path=module_path)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    from integration_tests.conformance import model

    return model.write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def server(model_folder, tmp_path_factory):
    """With presets and a reasoning parser, and with the overlap scheduler, as by default."""
    from integration_tests.sglang import serving

    folder, flags = tmp_path_factory.mktemp("server"), ["--reasoning-parser", "deepseek-v3"]
    with serving.serve(model_folder, folder, *flags, SAMPLERS_CONFIG=serving.CONFIG) as server:
        yield server
