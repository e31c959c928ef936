"""What a `cuda` step asks of the driver and of torch, with the real launcher and a fake driver."""

import pytest

import fake_gpu


@pytest.fixture(scope="module")
def steps():
    return fake_gpu.measure("cuda", 256, 1)


@pytest.mark.parametrize("situation", ["steady", "reordered", "one replaced", "after extend"])
@pytest.mark.parametrize("chain", ["A", "C"])
def test_a_step_is_one_launch_and_no_torch_call(steps, chain, situation):
    found = steps[chain][situation]
    assert (found["launches"], found["torch_calls"], found["pointer_queries"]) == (1, 0, 0)
