"""What a `triton` step asks of the driver and of torch, with real launchers and a fake driver."""

from pathlib import Path

import pytest

import fake_gpu

triton = pytest.importorskip("triton", reason="Triton is not installed")


@pytest.fixture(scope="module")
def steps():
    return fake_gpu.measure("triton", 256, 1, [Path(triton.__file__).parents[1]])


# Chain C edits, for which the scratch holds 128 such rows at a time.
@pytest.mark.parametrize(("chain", "launches"), [("A", 3), ("C", 2 * 6)])
def test_each_kernel_is_launched_once_for_a_slice_and_given_plain_addresses(steps, chain, launches):
    assert {(s["launches"], s["pointer_queries"]) for s in steps[chain].values()} == {(launches, 0)}


# An upload is two calls. A changed slot adds two views and a scatter.
@pytest.mark.parametrize(
    ("situation", "most"),
    [("steady", 0), ("reordered", 2), ("one replaced", 7), ("after extend", 15)],
)
@pytest.mark.parametrize("chain", ["A", "C"])
def test_torch_is_called_only_to_upload_what_has_changed(steps, chain, situation, most):
    assert steps[chain][situation]["torch_calls"] <= most
