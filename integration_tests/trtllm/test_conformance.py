"""The conformance suite, through each of the engine's calling conventions."""

import functools

import pytest

from integration_tests.conformance.suite import Conformance
from integration_tests.trtllm import routes


@pytest.fixture(scope="module", params=routes.ROUTES)
def engine(request, folder, tokenizer):
    return functools.partial(routes.run, request.param, folder, tokenizer)


class TestConformance(Conformance):
    pass
