"""The conformance suite, through the `openai` client and `vllm serve`."""

import pytest

from integration_tests.conformance import history_rules
from integration_tests.conformance.suite import Conformance


@pytest.fixture(scope="module")
def engine(server):
    return server.engine


class TestConformance(Conformance):
    mark = "mark"

    @pytest.fixture
    def trace_file(self, server):
        return server.trace


def test_greedy_output_under_history_rules_equals_transformers(engine, model_folder):
    history_rules.assert_as_in_transformers(engine, model_folder)
