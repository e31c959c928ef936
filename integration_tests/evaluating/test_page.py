"""The examples in docs/evaluating.md run, in real batches and with the chain in charge."""

import copy

import pytest

from integration_tests.conformance import outside
from integration_tests.docs.pages import ROOT, blocks

pytest.importorskip("lm_eval", reason="lm-eval is not installed here; `ci/test lm-eval` has it")


@pytest.fixture(scope="module")
def page():
    names = {}
    with outside.visible(), pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        for block in blocks(ROOT / "docs" / "evaluating.md", "python"):
            exec(block, names)
        yield names


def texts(page, chain):
    return [sample["resps"][0][0] for sample in page["evaluate"](chain)["samples"]["sums"]]


def test_requests_run_in_batches(page, monkeypatch):
    network, rows = page["model"].model, []
    generate = network.generate

    def counting(input_ids, **kwargs):
        rows.append(len(input_ids))
        return generate(input_ids, **kwargs)

    monkeypatch.setattr(network, "generate", counting)
    texts(page, "root_p(0.3)")
    assert rows == [4, 4]


def test_the_chain_overrides_the_tasks_temperature_of_0(page):
    letters = 'logit_bias({"x": 60, "y": 60}) | root_p_by_hand(1e-9) | temperature(100)'
    drawn = texts(page, letters)
    assert {*"".join(drawn)} == {"x", "y"}
    assert len({*drawn}) > 3
    assert texts(page, letters) == drawn
    assert len({*texts(page, 'logit_bias({"x": 60}) | temperature(0)')}) == 1


def test_a_greedy_chain_gives_the_tasks_own_answers(page):
    plain = page["lm_eval"].simple_evaluate(page["model"], tasks=[copy.deepcopy(page["task"])])
    assert texts(page, "temperature(0)") == [one["resps"][0][0] for one in plain["samples"]["sums"]]
