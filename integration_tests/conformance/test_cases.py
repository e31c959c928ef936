"""The cases cover every sampler, and none of them would pass with a sampler left out."""

import dataclasses

import pytest

import samplers
from integration_tests.conformance import cases, checks, traces
from integration_tests.conformance.checks import by_the_oracle
from samplers.chain.registry import known_samplers
from samplers.chain.sampler import with_parts


def test_every_built_in_sampler_has_a_case():
    chains = [
        case.chain for case in [*cases.CASES, cases.MARKED, *map(traces.with_loggers, cases.TRACED)]
    ]
    used = {type(sampler) for chain in chains for sampler in with_parts(samplers.parse(chain))}
    built_in = {
        kind for kind in known_samplers().values() if kind.__module__.startswith("samplers")
    }
    assert used == built_in


@pytest.mark.parametrize("case", cases.CASES, ids=cases.name)
def test_a_case_fails_without_any_one_of_its_samplers(case):
    checks.assert_conforms(case, by_the_oracle(case))
    chain = list(samplers.parse(case.chain))
    for index in range(len(chain)):
        rest = samplers.Chain(*chain[:index], *chain[index + 1 :])
        reply = by_the_oracle(dataclasses.replace(case, chain=str(rest)))
        with pytest.raises(AssertionError):
            checks.assert_conforms(case, reply)
