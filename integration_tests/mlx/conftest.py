"""The conformance suite's model, loaded by mlx-lm."""

import pytest


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    from integration_tests.conformance import model

    return str(model.write(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def load(folder):
    from integration_tests.mlx.engine import mlx_lm

    return lambda: mlx_lm.load(folder)


@pytest.fixture(scope="session")
def model(load):
    return load()[0]


@pytest.fixture(scope="session")
def tokenizer(load):
    return load()[1]


@pytest.fixture(scope="session")
def draft_model(load):
    """The model without its second layer's MLP, so that it is right only some of the time."""
    draft = load()[0]
    draft.layers[1].mlp.down_proj.weight *= 0
    return draft
