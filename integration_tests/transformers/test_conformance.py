"""The conformance suite, through `generate`."""

import pytest

from integration_tests.conformance import model, through_transformers
from integration_tests.conformance.suite import Conformance


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return through_transformers.load(model.write(tmp_path_factory.mktemp("model")))


class TestConformance(Conformance):
    pass
