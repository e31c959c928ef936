"""What a `triton` step asks of the driver and of torch, with real launchers and a fake driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton", reason="Triton is not installed")


@pytest.fixture(scope="module")
def steps():
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    paths = [str(Path(__file__).parent), *map(os.path.abspath, sys.path)]
    variables["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, "-m", "fake_gpu.steps", "256", "1"]
    return json.loads(
        subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
    )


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
