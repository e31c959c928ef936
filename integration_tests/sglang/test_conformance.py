"""The conformance suite, through `/generate` and under the overlap scheduler."""

import pytest

from integration_tests.conformance import grammar_rules, history_rules
from integration_tests.conformance.suite import Conformance


@pytest.fixture(scope="module")
def engine(server):
    return server.engine


class TestConformance(Conformance):
    mark = "mark"

    @pytest.fixture
    def trace_file(self, server):
        return server.trace


def test_greedy_output_equals_transformers(server, model_folder):
    assert server.http.get("/server_info").json()["disable_overlap_schedule"] is False
    history_rules.assert_as_in_transformers(server.engine, model_folder)
    grammar_rules.assert_as_in_transformers(server.engine, model_folder)


def test_a_grammar_that_fails_ends_its_request_alone(server):
    grammar_rules.assert_a_failure_ends_one_request(server)
